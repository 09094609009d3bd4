# The water tank, with the monitor's sensor delay and release time as parameters. Times are in seconds.
# It has water_tank's variables, so that model's bundle can be put in its loop.
name: delayed_tank
state:                                  # what the monitor reads, in this order; sampled uniformly
  x1: {range: [4.5, 5.5], unit: m}
  x2: {range: [4.5, 5.5], unit: m}
  x3: {range: [4.5, 5.5], unit: m}
constants: {k: 2.2143453}
parameters:
  delay: {default: 0.04, range: [0, 0.2]}
  release: {default: 0.1, range: [0, 1]}
inputs: {p1: [0, 1], p2: [0, 1], p3: [0, 1]}
disturbances: {e1: [-0.02, 0.02], e2: [-0.02, 0.02], e3: [-0.02, 0.02]}   # any value at any moment
define:
  out1: k * sqrt(x1)
  out2: k * sqrt(x2)
  out3: k * sqrt(x3)
flow:
  x1: (5 * p1 - out1) / 2
  x2: (3 * p2 + out1 - out2) / 4
  x3: (4 * p3 + out2 - out3) / 3
unsafe: abs(x1 - 5) >= 0.5 or abs(x2 - 5) >= 0.5 or abs(x3 - 5) >= 0.5
horizon: 1
controllers:
  advanced:
    period: 1                           # decides at 0, 1, 2, … and holds; without it, continuous feedback
    set:
      p1: x1 + e1 < 5
      p2: x2 + e2 < 5
      p3: x3 + e3 < 5
  baseline:
    set:                                # inputs are clipped to their ranges
      p1: 1 + 2 * (5 - x1)
      p2: 2 * (5 - x2)
      p3: 2 * (5 - x3)
takeover: {latency: 0.1, horizon: 2}
missions:                               # for simulate, demo and the plant node
  start: {x1: [4.9, 5.1], x2: [4.9, 5.1], x3: [4.9, 5.1]}
  driver: advanced                      # or random: inputs drawn from their ranges, each held for a random duration
  duration: 20
  period: 0.02
  delay: delay                          # how old the monitor's readings are
  release: release                      # how long verdicts must be safe before the baseline releases control
