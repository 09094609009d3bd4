# The base of nav2_base.params.yaml behind twist_mux. Give this file to twist_mux, and after that one
# to switch_node, with command:=cmd_vel_baseline.
twist_mux:
  ros__parameters:
    topics:
      navigation:
        topic: npm_monitor/command      # only judged commands; without `given`, Nav2's own topic
        timeout: 0.5
        priority: 10
      baseline:                         # above the lock, which masks only lower priorities
        topic: cmd_vel_baseline
        timeout: 0.15
        priority: 60
      joystick:                         # above both: a person can always drive, unprotected
        topic: joy_vel
        timeout: 0.5
        priority: 100
    locks:
      npm_monitor:
        topic: npm_monitor/switch
        timeout: 0.2                    # the heartbeat timeout; with 0, a dead monitor never locks
        priority: 50

/**/npm_switch:
  ros__parameters:
    forward_advanced: false             # publish only while the baseline must drive
