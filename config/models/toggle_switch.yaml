# Two genes that repress each other. The switch is bistable: one protein dominates and represses the other.
# Try: F[0,10] G[0,10] (A > B + 10)
name: toggle_switch
species: {A: 0, B: 0}
constants: {half: 10}                   # the count at which a protein halves the other's production
parameters:
  ka: {default: 40, range: [10, 60]}
  kb: {default: 40, range: [10, 60]}
reactions:
  make_a: {change: {A: 1}, rate: ka / (1 + (B / half) ** 3)}
  make_b: {change: {B: 1}, rate: kb / (1 + (A / half) ** 3)}
  lose_a: {change: {A: -1}, rate: A}
  lose_b: {change: {B: -1}, rate: B}
