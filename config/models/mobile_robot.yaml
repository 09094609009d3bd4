# A round differential-drive robot with a lidar, among obstacles that stand still. SI units.
# To adapt it, change the first block of constants and train again; see docs/gazebo.md.
name: mobile_robot
constants:
  radius: 0.2                 # of the circle around the turning axis that holds the robot
  top_speed: 1.0
  top_reverse: 0.4
  top_turn: 1.5
  braking: 0.475              # the base changes its speed at least this fast,
  acceleration: 0.525         # and at most this fast
  turn_braking: 1.9           # the same for the turn rate
  turn_acceleration: 2.1
  # A lidar stamps its first ray, so a scan is a period old when it arrives, and two when the next does.
  scan_period: 0.1
  age: 2.7 * scan_period      # those two periods, transport, and the actuation delay
  latency: age + 0.1          # the heartbeat timeout
  speed_error: 0.015          # of odometry
  turn_error: 0.055
  position_error: 0.025       # the lidar's error, plus slip during one stop

  # Sector edges, on either side of straight ahead. The parameter file must use the same.
  edge1: radians(12)
  edge2: radians(21)
  edge3: radians(32)
  edge4: radians(46)
  edge5: radians(64)          # the side sectors run from here to 180 degrees minus this
  r: radius + position_error
  # Nothing further away than this affects safety; includes a margin.
  sight: 2 * (r + top_speed * latency + top_speed**2 / (2 * braking))
  rear_sight: 2 * (r + top_reverse * latency + top_reverse**2 / (2 * braking))
  stop_time: 1.3 * max(top_speed / braking, top_turn / turn_braking)

state:
  speed: {range: [-top_reverse, top_speed], error: speed_error, unit: m/s}
  turn: {range: [-top_turn, top_turn], error: turn_error, unit: rad/s}
  # One scan: the distance from the turning axis to the nearest return in each sector.
  front: {range: [radius, sight], saturate: high, unit: m}
  left1: {range: [radius, sight], saturate: high, unit: m}
  left2: {range: [radius, sight], saturate: high, unit: m}
  left3: {range: [radius, sight], saturate: high, unit: m}
  left4: {range: [radius, sight], saturate: high, unit: m}
  left: {range: [radius, sight], saturate: high, unit: m}
  right1: {range: [radius, sight], saturate: high, unit: m}
  right2: {range: [radius, sight], saturate: high, unit: m}
  right3: {range: [radius, sight], saturate: high, unit: m}
  right4: {range: [radius, sight], saturate: high, unit: m}
  right: {range: [radius, sight], saturate: high, unit: m}
  rear: {range: [radius, rear_sight], saturate: high, unit: m}
  # The pose, from where that scan was taken.
  x: {start: 0, reset: true, unit: m}
  y: {start: 0, reset: true, unit: m}
  heading: {start: 0, reset: true, unit: rad}
inputs:
  cmd_speed: [-top_reverse, top_speed]
  cmd_turn: [-top_turn, top_turn]
disturbances:
  speed_rate: [braking, acceleration]
  turn_rate: [turn_braking, turn_acceleration]

flow:
  # Maximum rate, reduced near the commanded value.
  speed: speed_rate * clip((cmd_speed - speed) / (0.05 * top_speed), -1, 1)
  turn: turn_rate * clip((cmd_turn - turn) / (0.1 * top_turn), -1, 1)
  x: speed * cos(heading)
  y: speed * sin(heading)
  heading: turn
  front: 0
  left1: 0
  left2: 0
  left3: 0
  left4: 0
  left: 0
  right1: 0
  right2: 0
  right3: 0
  right4: 0
  right: 0
  rear: 0

define:
  travel: hypot(x, y)
  bearing: atan2(y, x)
  # How far the robot's centre has come along the ray of each sector that passes closest to it.
  along_front: travel * cos(bearing - clip(bearing, -edge1, edge1))
  along_left1: travel * cos(bearing - clip(bearing, edge1, edge2))
  along_left2: travel * cos(bearing - clip(bearing, edge2, edge3))
  along_left3: travel * cos(bearing - clip(bearing, edge3, edge4))
  along_left4: travel * cos(bearing - clip(bearing, edge4, edge5))
  along_left: travel * cos(max(abs(wrap(bearing - pi / 2)) - (pi / 2 - edge5), 0))
  along_right1: travel * cos(bearing - clip(bearing, -edge2, -edge1))
  along_right2: travel * cos(bearing - clip(bearing, -edge3, -edge2))
  along_right3: travel * cos(bearing - clip(bearing, -edge4, -edge3))
  along_right4: travel * cos(bearing - clip(bearing, -edge5, -edge4))
  along_right: travel * cos(max(abs(wrap(bearing + pi / 2)) - (pi / 2 - edge5), 0))
  along_rear: travel * cos(max(pi - edge5 - abs(bearing), 0))
  # How far its body reaches on that ray. With q = (the centre's distance from the ray / r)**2, it
  # adds r * sqrt(1 - q). This series is never less, and stays smooth where the ray misses the body.
  reach_front: along_front + r * (1.5 - (2 + (travel**2 - along_front**2) / r**2)**2 / 8)
  reach_left1: along_left1 + r * (1.5 - (2 + (travel**2 - along_left1**2) / r**2)**2 / 8)
  reach_left2: along_left2 + r * (1.5 - (2 + (travel**2 - along_left2**2) / r**2)**2 / 8)
  reach_left3: along_left3 + r * (1.5 - (2 + (travel**2 - along_left3**2) / r**2)**2 / 8)
  reach_left4: along_left4 + r * (1.5 - (2 + (travel**2 - along_left4**2) / r**2)**2 / 8)
  reach_left: along_left + r * (1.5 - (2 + (travel**2 - along_left**2) / r**2)**2 / 8)
  reach_right1: along_right1 + r * (1.5 - (2 + (travel**2 - along_right1**2) / r**2)**2 / 8)
  reach_right2: along_right2 + r * (1.5 - (2 + (travel**2 - along_right2**2) / r**2)**2 / 8)
  reach_right3: along_right3 + r * (1.5 - (2 + (travel**2 - along_right3**2) / r**2)**2 / 8)
  reach_right4: along_right4 + r * (1.5 - (2 + (travel**2 - along_right4**2) / r**2)**2 / 8)
  reach_right: along_right + r * (1.5 - (2 + (travel**2 - along_right**2) / r**2)**2 / 8)
  reach_rear: along_rear + r * (1.5 - (2 + (travel**2 - along_rear**2) / r**2)**2 / 8)

# Everything in a sector beyond its nearest return may be an obstacle.
unsafe: >-
  front <= reach_front or left <= reach_left or right <= reach_right or rear <= reach_rear or
  left1 <= reach_left1 or left2 <= reach_left2 or left3 <= reach_left3 or left4 <= reach_left4 or
  right1 <= reach_right1 or right2 <= reach_right2 or right3 <= reach_right3 or right4 <= reach_right4
tolerance: 0.003              # of the oracle's margins, in metres

controllers:
  baseline:
    set: {cmd_speed: 0, cmd_turn: 0}
takeover: {latency: latency, age: age, horizon: stop_time, given: [cmd_speed, cmd_turn]}
