# A Westland Lynx near hover (x1 to x8), its controller (x9 to x28) and its altitude. Times are in seconds.
name: helicopter
state:
  x1: {range: [-10, 10]}
  x2: {range: [-10, 10]}
  x3: {range: [-20, 20]}
  x4: {range: [-10, 10]}
  x5: {range: [-10, 10]}
  x6: {range: [-300, 300]}
  x7: {range: [-350, 350]}
  x8: {range: [-100, 100], unit: ft/s}   # climb rate
  x9: {range: [-20, 20]}
  x10: {range: [-20, 20]}
  x11: {range: [-40, 40]}
  x12: {range: [-30, 30]}
  x13: {range: [-30, 30]}
  x14: {range: [-600, 600]}
  x15: {range: [-600, 600]}
  x16: {range: [-200, 200]}
  x17: {range: [-10, 10]}
  x18: {range: [-130, 130]}
  x19: {range: [-50, 50]}
  x20: {range: [-25, 25]}
  x21: {range: [-20, 20]}
  x22: {range: [-10, 10]}
  x23: {range: [-30, 30]}
  x24: {range: [-10, 10]}
  x25: {range: [-15, 15]}
  x26: {range: [-30, 30]}
  x27: {range: [-15, 15]}
  x28: {range: [-35, 35]}
  z: {range: [0, 100], unit: ft, saturate: high}
inputs: {climb: [-40, 40]}              # the demanded climb rate, ft/s
linear: {matrix: helicopter.csv}        # a column for each state variable, then one for climb
unsafe: z <= 0
horizon: 5
controllers:
  advanced:
    set: {climb: 0}
  baseline:
    # Full rate up to 40 ft, then settle at 80 ft. It never descends, since z saturates.
    set: {climb: "max(80 - z, 0)"}
# From some states a slow mode dominates the maximum climb command for most of a minute, hence the long horizon.
takeover: {latency: 0.2, horizon: 60}
missions:
  start:
    {x1: 0, x2: 0, x3: 0, x4: 0, x5: 0, x6: 0, x7: 0, x8: 0, x9: 0, x10: 0, x11: 0, x12: 0, x13: 0, x14: 0,
     x15: 0, x16: 0, x17: 0, x18: 0, x19: 0, x20: 0, x21: 0, x22: 0, x23: 0, x24: 0, x25: 0, x26: 0, x27: 0, x28: 0,
     z: [20, 100]}
  driver: random
  duration: 30
  period: 0.04
