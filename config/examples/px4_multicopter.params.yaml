# For monitor_node and switch_node, beside the uXRCE-DDS agent and with px4_msgs sourced.
# The topics are those of PX4 1.18. Other releases have other suffixes; see `ros2 topic list`:
#   1.17: vehicle_local_position_v1, vehicle_status_v1
#   1.16: vehicle_local_position, vehicle_status_v1
/**:
  ros__parameters:
    bundle: px4_multicopter
    state:                              # PX4's z points down
      altitude:
        topic: fmu/out/vehicle_local_position_v1
        value: -z
        valid: z_valid
        stamp: timestamp * 1e-6         # the agent converts it to this computer's clock
      climb:
        topic: fmu/out/vehicle_local_position_v1
        value: -vz
        valid: v_z_valid
        stamp: timestamp * 1e-6
    active_when:                        # armed and in Offboard mode: not in Takeoff, Hold or Land
      topic: fmu/out/vehicle_status_v4
      value: arming_state == 2 and nav_state == 14
      timeout: 1.5
    actuation_delay: 0.1
    # DO_SET_MODE: custom mode, Auto, Loiter. It is resent while active_when is true.
    on_takeover:
      topic: fmu/in/vehicle_command
      type: px4_msgs/msg/VehicleCommand
      timeout: 0.05
      retries: 20                       # a second, before a failure is reported
      message: >-
        {timestamp: now * 1e6, command: 176, param1: 1, param2: 4, param3: 3,
         target_system: 0, target_component: 1, source_system: 1, source_component: 1,
         from_external: true}
