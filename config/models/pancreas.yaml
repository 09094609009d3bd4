# Hovorka's glucose model at rest, on basal insulin. Times are in minutes.
name: pancreas
state:
  Q1: {range: [54, 108], unit: mmol}
  Q2: {range: [54, 108], unit: mmol}
  Q1a: {range: [0, 2000], unit: mU}
  Q2i: {range: [0, 2000], unit: mU}
  Q1b: {range: [0, 2000], unit: mU}
  Q3: {range: [0, 2000], unit: mU}
  x1: {start: 0.02791680492769835}
  x2: {start: 0.003641322381873697}
  x3: {start: 0.2330446324399166}
constants: {u: 16.014609643827168}
define:
  G: Q1 / 13.4775                       # blood glucose, mmol/L
  I: Q3 / 10.8225                       # plasma insulin
flow:
  Q1: -0.78 * min(1, G / 4.5) - x1 * Q1 + 0.0793 * Q2 - 0.003 * 13.4775 * max(0, G - 9) + 1.185 * (1 - x3)
  Q2: x1 * Q1 - (0.0793 + x2) * Q2
  Q1a: 0.7958 * u - 0.0113 * Q1a - 2.9639 * Q1a / (47.5305 + Q1a)
  Q2i: 0.0113 * (Q1a - Q2i)
  Q1b: 0.2042 * u - 0.0197 * Q1b - 2.9639 * Q1b / (47.5305 + Q1b)
  Q3: 0.0113 * Q2i + 0.0197 * Q1b - 0.1735 * Q3
  x1: 0.007 * (0.0046 * I - x1)
  x2: 0.0331 * (0.0006 * I - x2)
  x3: 0.0308 * (0.0384 * I - x3)
unsafe: G <= 3.9
horizon: 240
