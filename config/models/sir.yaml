# An epidemic among 100 people: susceptible, infected and recovered.
name: sir
species: {S: 95, I: 5, R: 0}
parameters:
  ki: {default: 0.2, range: [0.005, 0.3]}
  kr: {default: 0.05, range: [0.005, 0.2]}
reactions:
  infection: {change: {S: -1, I: 1}, rate: ki * S * I / 100}
  recovery: {change: {I: -1, R: 1}, rate: kr * I}
