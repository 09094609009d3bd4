"""The simulated water tank with its controllers, the switch and the monitor."""

from npm_monitor.ros.launching import describe


def generate_launch_description():
    return describe(plant="water_tank")
