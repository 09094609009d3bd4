# One switch_node, and a monitor_node for each joint, all with the same bundle:
#   ros2 run npm_monitor monitor_node --ros-args --params-file FILE -r __node:=elbow_monitor
# Load and configure hold_controller first: a second JointTrajectoryController for the same joints,
# which gets no trajectories, and so holds the position at which it is activated.
/**:
  ros__parameters:
    bundle: arm_joint
    monitors: [shoulder_monitor, elbow_monitor]
    actuation_delay: 0.05               # a service call, and a cycle of the controller manager
    on_takeover:
      service: controller_manager/switch_controller
      type: controller_manager_msgs/srv/SwitchController
      # In one call, since a joint with an effort interface falls while no controller is active.
      message: >-
        {deactivate_controllers: [joint_trajectory_controller],
         activate_controllers: [hold_controller], strictness: 1}
    on_release:                         # at start-up, and after a reset
      service: controller_manager/switch_controller
      type: controller_manager_msgs/srv/SwitchController
      message: >-
        {deactivate_controllers: [hold_controller],
         activate_controllers: [joint_trajectory_controller], strictness: 1}

/**/shoulder_monitor:                   # limits: -2.0 and 2.0
  ros__parameters:
    state:
      room: {topic: joint_states, value: "2.0 - abs(position['shoulder'])"}
      speed: {topic: joint_states, value: "sign(position['shoulder']) * velocity['shoulder']"}

/**/elbow_monitor:                      # limits: 0.0 and 2.6
  ros__parameters:
    state:
      room: {topic: joint_states, value: "1.3 - abs(position['elbow'] - 1.3)"}
      speed: {topic: joint_states, value: "sign(position['elbow'] - 1.3) * velocity['elbow']"}
