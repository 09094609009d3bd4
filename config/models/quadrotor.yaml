# A rigid-body quadrotor inside a room of 4 x 4 x 3 m. Times are in seconds.
name: quadrotor
constants: {m: 1.0, Jx: 0.01, Jy: 0.01, Jz: 0.02, g: 9.81}   # kg, kg m^2, m/s^2
state:
  x: {range: [-2, 2], unit: m}
  y: {range: [-2, 2], unit: m}
  z: {range: [0, 3], unit: m}
  vx: {range: [-2, 2], unit: m/s}
  vy: {range: [-2, 2], unit: m/s}
  vz: {range: [-2, 2], unit: m/s}
  ph: {range: [-0.5, 0.5], unit: rad}   # roll
  th: {range: [-0.5, 0.5], unit: rad}   # pitch
  ps: {range: [-0.5, 0.5], unit: rad}   # yaw
  p: {range: [-3, 3], unit: rad/s}   # p, q, r: body rates
  q: {range: [-3, 3], unit: rad/s}
  r: {range: [-1, 1], unit: rad/s}
inputs: {T: [0, 20], tx: [-0.5, 0.5], ty: [-0.5, 0.5], tz: [-0.1, 0.1]}   # thrust, N; torques, N m
disturbances: {wx: [-0.5, 0.5], wy: [-0.5, 0.5], wz: [-0.5, 0.5]}   # acceleration by wind, m/s^2
flow:
  x: vx
  y: vy
  z: vz
  vx: T / m * (cos(ph) * sin(th) * cos(ps) + sin(ph) * sin(ps)) + wx
  vy: T / m * (cos(ph) * sin(th) * sin(ps) - sin(ph) * cos(ps)) + wy
  vz: T / m * cos(ph) * cos(th) - g + wz
  ph: p + (q * sin(ph) + r * cos(ph)) * tan(th)
  th: q * cos(ph) - r * sin(ph)
  ps: (q * sin(ph) + r * cos(ph)) / cos(th)
  p: (tx + (Jy - Jz) * q * r) / Jx
  q: (ty + (Jz - Jx) * p * r) / Jy
  r: (tz + (Jx - Jy) * p * q) / Jz
unsafe: abs(x) >= 2 or abs(y) >= 2 or z <= 0 or z >= 3
controllers:
  baseline:   # an onboard controller that hovers at the centre
    feedback: true_state
    set:
      T: m * (g - 3.5 * (z - 1.5) - 3.6 * vz)
      tx: Jx * (100 * (clip((2 * y + 2.8 * vy) / g, -0.5, 0.5) - ph) - 18 * p)
      ty: Jy * (100 * (clip(-(2 * x + 2.8 * vx) / g, -0.5, 0.5) - th) - 18 * q)
      tz: Jz * (-16 * ps - 8 * r)
takeover: {latency: 0.06, horizon: 3}
missions: {start: {x: [-1, 1], y: [-1, 1], z: [1, 2], vx: 0, vy: 0, vz: 0, ph: 0, th: 0, ps: 0, p: 0, q: 0, r: 0}, driver: random, duration: 10, period: 0.01}
