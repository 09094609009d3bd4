# A quadrotor in the vertical plane, inside a room 4 m wide and 3 m high. Times are in seconds.
name: planar_quadrotor
constants: {m: 1.0, J: 0.01, l: 0.15, g: 9.81}   # kg, kg m^2, m (rotor arm), m/s^2
state:
  x: {range: [-2, 2], unit: m}
  z: {range: [0, 3], unit: m}
  th: {range: [-0.8, 0.8], unit: rad}
  vx: {range: [-3, 3], unit: m/s}
  vz: {range: [-3, 3], unit: m/s}
  w: {range: [-6, 6], unit: rad/s}
inputs: {f1: [0, 10], f2: [0, 10]}               # rotor thrusts, N
disturbances: {wx: [-0.5, 0.5], wz: [-0.5, 0.5]} # acceleration by wind, m/s^2
flow:
  x: vx
  z: vz
  th: w
  vx: -(f1 + f2) * sin(th) / m + wx
  vz: (f1 + f2) * cos(th) / m - g + wz
  w: l * (f1 - f2) / J
unsafe: abs(x) >= 2 or z <= 0 or z >= 3
define:
  col: m * g / 2 - 1.732 * (z - 1.5) - 1.798 * vz       # collective thrust per rotor
  dif: 1.0 * x - 5.673 * th + 1.469 * vx - 0.793 * w    # differential thrust
controllers:
  baseline:                                      # an onboard controller that hovers at the centre
    feedback: true_state
    set: {f1: col + dif, f2: col - dif}
takeover: {latency: 0.06, horizon: 3}
missions: {start: {x: [-1, 1], z: [1, 2], th: 0, vx: 0, vz: 0, w: 0}, driver: random, duration: 10, period: 0.01}
