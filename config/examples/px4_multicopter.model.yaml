# A multicopter that must stay above a floor in Offboard mode. The baseline is PX4's Hold mode.
name: px4_multicopter
state:
  altitude: {range: [0, 12], unit: m, saturate: high, error: 0.3}
  climb: {range: [-2, 4], unit: m/s, error: 0.1}
constants: {floor: 2}
inputs: {demand: [-1.5, 3]}             # the climb rates that your PX4 parameters allow
disturbances: {lag: [0.3, 0.6]}         # of the velocity loop, in seconds; measure it in a flight log
flow:
  altitude: climb
  climb: (demand - climb) / lag
unsafe: altitude <= floor
controllers:
  baseline:
    set: {demand: 0}
takeover: {latency: 0.5, horizon: 6}
missions:
  start: {altitude: [4, 8], climb: 0}
  driver: random
  duration: 30
  period: 0.02
