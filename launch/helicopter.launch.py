"""The simulated helicopter with its controllers, the switch and the monitor."""

from npm_monitor.ros.launching import build_launch_description


def generate_launch_description():
    return build_launch_description(plant="helicopter")
