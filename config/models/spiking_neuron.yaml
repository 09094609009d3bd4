# Izhikevich's neuron, which must not undershoot. Times are in milliseconds.
name: spiking_neuron
state:
  v: {range: [-68.5, 30], unit: mV}
  u: {range: [0, 25]}
flow:
  v: 0.04 * v**2 + 5 * v + 140 - u + 40
  u: 0.02 * (0.2 * v - u)
jumps:
  - {when: v >= 30, set: {v: -65, u: u + 8}}
unsafe: v <= -68.5
horizon: 20
