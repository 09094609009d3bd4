"""ROS bags to samples, without ROS."""
