# The monitor and the switch for the robot in world.sdf. `npm-monitor replay` reads this file too.
/**:
  ros__parameters:
    bundle: mobile_robot
    state:
      speed: {topic: /odom, value: twist.twist.linear.x}
      turn: {topic: /odom, value: twist.twist.angular.z}
      # The command to judge: where the advanced controller publishes, not the robot's command topic.
      cmd_speed: {topic: /cmd_vel_nav, value: linear.x}
      cmd_turn: {topic: /cmd_vel_nav, value: angular.z}
      # The sectors of the model file. Without `mount`, the lidar's pose comes from tf.
      front: {topic: /scan, value: "nearest(radians(-12), radians(12))", mount: [0.0, 0.0, 0.0]}
      left1: {topic: /scan, value: "nearest(radians(12), radians(21))", mount: [0.0, 0.0, 0.0]}
      left2: {topic: /scan, value: "nearest(radians(21), radians(32))", mount: [0.0, 0.0, 0.0]}
      left3: {topic: /scan, value: "nearest(radians(32), radians(46))", mount: [0.0, 0.0, 0.0]}
      left4: {topic: /scan, value: "nearest(radians(46), radians(64))", mount: [0.0, 0.0, 0.0]}
      left: {topic: /scan, value: "nearest(radians(64), radians(116))", mount: [0.0, 0.0, 0.0]}
      right1: {topic: /scan, value: "nearest(radians(-21), radians(-12))", mount: [0.0, 0.0, 0.0]}
      right2: {topic: /scan, value: "nearest(radians(-32), radians(-21))", mount: [0.0, 0.0, 0.0]}
      right3: {topic: /scan, value: "nearest(radians(-46), radians(-32))", mount: [0.0, 0.0, 0.0]}
      right4: {topic: /scan, value: "nearest(radians(-64), radians(-46))", mount: [0.0, 0.0, 0.0]}
      right: {topic: /scan, value: "nearest(radians(-116), radians(-64))", mount: [0.0, 0.0, 0.0]}
      rear: {topic: /scan, value: "nearest(radians(116), radians(244))", mount: [0.0, 0.0, 0.0]}
    command_type: geometry_msgs/msg/Twist
    safe_command: "{}"      # the baseline: a Twist of zeros, which brakes
    release_delay: 0.0      # each command is judged, so a safe one is forwarded immediately
