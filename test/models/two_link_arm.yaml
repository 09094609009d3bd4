# A two-link arm with joint limits and a round obstacle. The baseline brakes both joints.
name: two_link_arm
constants: {m1: 2, m2: 1, l1: 0.5, l2: 0.4, c1: 0.25, c2: 0.2, I1: 0.04, I2: 0.015, g: 9.81, b: 0.1}
state:
  q1: {range: [-1.5, 1.5]}
  q2: {range: [-2.5, 2.5]}
  w1: {range: [-4, 4]}
  w2: {range: [-8, 8]}
inputs: {t1: [-25, 25], t2: [-6, 6]}
define:
  M11: I1 + I2 + m1*c1**2 + m2*(l1**2 + c2**2 + 2*l1*c2*cos(q2))
  M12: I2 + m2*(c2**2 + l1*c2*cos(q2))
  M22: I2 + m2*c2**2
  det: M11*M22 - M12**2
  h: m2*l1*c2*sin(q2)
  G2: m2*c2*g*cos(q1 + q2)
  G1: (m1*c1 + m2*l1)*g*cos(q1) + G2
  r1: t1 + h*(2*w1*w2 + w2**2) - G1 - b*w1
  r2: t2 - h*w1**2 - G2 - b*w2
  ex: l1*cos(q1) + l2*cos(q1 + q2)
  ey: l1*sin(q1) + l2*sin(q1 + q2)
flow:
  q1: w1
  q2: w2
  w1: (M22*r1 - M12*r2) / det
  w2: (M11*r2 - M12*r1) / det
unsafe: abs(q1) >= 1.5 or abs(q2) >= 2.5 or hypot(ex - 0.6, ey - 0.4) <= 0.15
controllers:
  baseline:
    feedback: true_state
    set: {t1: G1 - 15*(M11*w1 + M12*w2), t2: G2 - 15*(M12*w1 + M22*w2)}
takeover: {latency: 0.02, horizon: 1, given: [t1, t2]}
missions: {start: {q1: [-0.8, -0.4], q2: [-0.5, 0.3], w1: 0, w2: 0}, driver: random, duration: 5, period: 0.005}
