# mobile_robot on a Neato, whose lidar faces backwards and marks open space with 0, in every beam on open ground:
#   npm-monitor replay mobile_robot BAG --params neato.yaml
# Its scans come at 5 Hz, which leaves no time for their delay. To drive it, train with scan_period: 0.2.
/**:
  ros__parameters:
    bundle: mobile_robot
    state:
      speed: {topic: /odom, value: twist.twist.linear.x}
      turn: {topic: /odom, value: twist.twist.angular.z}
      # Teleoperation sends a command only when it changes, and that stays in force.
      cmd_speed: {topic: /cmd_vel, value: linear.x, timeout: 2.5}
      cmd_turn: {topic: /cmd_vel, value: angular.z, timeout: 2.5}
      front: {topic: /scan, value: "nearest(radians(-12), radians(12))", mount: [0.0, 0.0, 3.1416], missing_is_clear: true, allow_empty_scans: true}
      left1: {topic: /scan, value: "nearest(radians(12), radians(21))", mount: [0.0, 0.0, 3.1416], missing_is_clear: true, allow_empty_scans: true}
      left2: {topic: /scan, value: "nearest(radians(21), radians(32))", mount: [0.0, 0.0, 3.1416], missing_is_clear: true, allow_empty_scans: true}
      left3: {topic: /scan, value: "nearest(radians(32), radians(46))", mount: [0.0, 0.0, 3.1416], missing_is_clear: true, allow_empty_scans: true}
      left4: {topic: /scan, value: "nearest(radians(46), radians(64))", mount: [0.0, 0.0, 3.1416], missing_is_clear: true, allow_empty_scans: true}
      left: {topic: /scan, value: "nearest(radians(64), radians(116))", mount: [0.0, 0.0, 3.1416], missing_is_clear: true, allow_empty_scans: true}
      right1: {topic: /scan, value: "nearest(radians(-21), radians(-12))", mount: [0.0, 0.0, 3.1416], missing_is_clear: true, allow_empty_scans: true}
      right2: {topic: /scan, value: "nearest(radians(-32), radians(-21))", mount: [0.0, 0.0, 3.1416], missing_is_clear: true, allow_empty_scans: true}
      right3: {topic: /scan, value: "nearest(radians(-46), radians(-32))", mount: [0.0, 0.0, 3.1416], missing_is_clear: true, allow_empty_scans: true}
      right4: {topic: /scan, value: "nearest(radians(-64), radians(-46))", mount: [0.0, 0.0, 3.1416], missing_is_clear: true, allow_empty_scans: true}
      right: {topic: /scan, value: "nearest(radians(-116), radians(-64))", mount: [0.0, 0.0, 3.1416], missing_is_clear: true, allow_empty_scans: true}
      rear: {topic: /scan, value: "nearest(radians(116), radians(244))", mount: [0.0, 0.0, 3.1416], missing_is_clear: true, allow_empty_scans: true}
    release_delay: 0.0
