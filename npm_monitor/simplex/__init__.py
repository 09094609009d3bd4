"""Verdicts to the command that goes out. No ROS import, and time is an argument."""
