# Any joint of an arm, seen from its nearer limit. The baseline is the stop that follows when a
# holding controller takes over. Take the constants from the fastest and the weakest joint.
name: arm_joint
state:
  room: {range: [0, 1.5], unit: rad, saturate: high}   # to the nearer limit
  speed: {range: [-1.6, 1.6], unit: rad/s}             # towards it
constants: {lag: 0.03, brake: 6}
inputs: {demand: [-1.5, 1.5]}           # the joint's velocity limits
flow:
  room: -speed
  speed: clip((demand - speed) / lag, -brake, brake)
unsafe: room <= 0.02
controllers:
  baseline:
    set: {demand: 0}
takeover: {latency: 0.2, horizon: 1}
missions:
  start: {room: [0.5, 1.5], speed: 0}
  driver: random
  duration: 10
  period: 0.01
