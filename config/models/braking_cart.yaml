# A cart whose driver pushes at a wall and then reverses, over and over. Times are in seconds.
name: braking_cart
state:
  gap: {range: [0, 4], unit: m, saturate: high, error: 0.01}
  v: {range: [-1.5, 1.5], unit: m/s}    # towards the wall
  clock: {start: 0}
inputs: {cmd: [-1.5, 1.5]}              # the commanded speed
disturbances: {grip: [0.8, 1]}
flow:
  gap: -v
  v: grip * clip(10 * (cmd - v), -2, 2)
  clock: 1
unsafe: gap <= 0
controllers:
  advanced:
    set: {cmd: 1.4 if clock % 10 < 7 else -0.8}
  baseline:
    set: {cmd: 0}
takeover: {latency: 0.2, horizon: 2, given: [cmd]}
missions:
  start: {gap: [0.5, 4], v: 0}
  duration: 20
  period: 0.05
