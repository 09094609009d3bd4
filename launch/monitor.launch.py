"""The monitor for your own robot; with `switch:=true` or `shadow:=true`, the switch too."""

from npm_monitor.ros.launching import build_launch_description


def generate_launch_description():
    return build_launch_description()
