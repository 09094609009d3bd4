# For monitor_node and switch_node, at the end of Nav2's chain of commands. Set the collision monitor's
# cmd_vel_out_topic to cmd_vel_advanced, and launch with advanced:=cmd_vel_advanced command:=cmd_vel.
/**:
  ros__parameters:
    bundle: nav2_base
    state:
      front: {topic: scan, value: "nearest(-0.7, 0.7)"}   # the lidar's pose comes from tf
      rear: {topic: scan, value: "nearest(pi - 0.7, pi + 0.7)"}
      speed: {topic: odom, value: twist.twist.linear.x}
      cmd: {topic: cmd_vel_advanced, value: twist.linear.x}   # linear.x, if cmd_vel is a Twist
    unchecked_fields: [twist.angular.z]   # this model does not judge turning; angular.z in a Twist
    safe_command: "{}"                  # the baseline: all zeros, of whichever type cmd_vel has
