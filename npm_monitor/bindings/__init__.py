"""ROS messages to a state, or to the fault that prevents one. No ROS import, and no clock."""
