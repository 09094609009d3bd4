# A cruise controller with two brakes, which must not fall below its set speed. Times are in seconds.
name: cruise_control
state:
  mode: {values: [1, 2, 3, 4, 5]}
  v: {range: [-1, 40], unit: m/s}       # above the set speed
  x: {range: [-500, 500], unit: m}      # the integral of v
  ramp: {range: [0, 2.5]}
flow: {x: 0, ramp: 0}                   # unless a mode overrides it
modes:
  - when: mode == 1                     # hard brake, ramping
    flow: {v: -ramp - 2.5, ramp: 1}
    invariant: 15 <= v <= 40 and ramp <= 2.5
  - when: mode == 2                     # hard brake
    flow: {v: -5}
    invariant: 15 <= v <= 40
  - when: mode == 3                     # soft brake
    flow: {v: -2.5}
    invariant: 5 <= v <= 20
  - when: mode == 4                     # soft brake, ramping
    flow: {v: -ramp - 1.2, ramp: 0.5}
    invariant: 5 <= v <= 20 and ramp <= 1.3
  - when: mode == 5                     # PI control
    flow: {v: -0.001 * x - 0.052 * v, x: v}
    invariant: -15 <= v <= 15 and -500 <= x <= 500
jumps:
  - {may: mode == 1 and ramp >= 2.5, set: {mode: 2}}
  - {may: mode == 4 and ramp >= 1.3, set: {mode: 3}}
  - {may: (mode == 1 or mode == 2) and 15 <= v <= 16, set: {mode: 4, ramp: 0}}
  - {may: (mode == 3 or mode == 4) and 18 <= v <= 20, set: {mode: 1, ramp: 0}}
  - {may: (mode == 3 or mode == 4) and 5 <= v <= 11, set: {mode: 5, x: 0}}
  - {may: mode == 5 and 13 <= v <= 15, set: {mode: 4, ramp: 0}}
blocked: ends
unsafe: v <= -1
horizon: 10
