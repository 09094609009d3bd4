"""Build the launch description shared by the files in `launch/`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from launch import LaunchDescription
from npm_monitor.io.files import get_config_directory

_BOOLEAN_CHOICES = ["true", "false", "True", "False"]
_TOPIC_DESCRIPTIONS = {
    "advanced": "the advanced controller's output topic",
    "baseline": "the baseline controller's output topic",
    "command": "the command topic that the robot subscribes to",
}


def build_launch_description(plant: str | None = None) -> Any:
    """Return the description for a user's robot, or for the shipped simulated `plant`."""
    params_file = str(get_config_directory() / f"{plant}.yaml") if plant else ""
    arguments = [
        _declare_argument(
            "bundle", "", "a bundle directory or shipped name; default: as in params"
        ),
        _declare_argument("params", params_file, "the parameter file"),
        _declare_argument("namespace", "", "the namespace of all nodes"),
        _declare_argument("use_sim_time", "", "read the time from /clock", ["", *_BOOLEAN_CHOICES]),
        _declare_argument(
            "shadow", "", "always forward the advanced command", ["", *_BOOLEAN_CHOICES]
        ),
    ]
    if not plant:
        arguments += [
            _declare_argument("switch", "false", "also start the switch", _BOOLEAN_CHOICES),
            _declare_argument(
                "controller", "false", "also run the bundle's own baseline", _BOOLEAN_CHOICES
            ),
            *(
                _declare_argument(topic, topic, description)
                for topic, description in _TOPIC_DESCRIPTIONS.items()
            ),
        ]
    return LaunchDescription(
        [*arguments, OpaqueFunction(function=_create_nodes, args=[bool(plant)])]
    )


def _declare_argument(
    name: str, default: str, description: str, choices: list[str] | None = None
) -> Any:
    return DeclareLaunchArgument(
        name, default_value=default, description=description, choices=choices
    )


def _create_nodes(context: Any, simulated: bool) -> list[Any]:
    arguments = context.launch_configurations
    enabled_flags = {name for name, value in arguments.items() if str(value).lower() == "true"}
    # An empty argument does not override the parameter file.
    overrides: dict[str, Any] = {
        name: name in enabled_flags for name in ("use_sim_time", "shadow") if arguments[name]
    }
    if simulated:
        overrides["simulated"] = True
    if arguments["bundle"]:
        overrides["bundle"] = ParameterValue(arguments["bundle"], value_type=str)
    enabled_by_executable = {
        "monitor_node": True,
        "switch_node": simulated or enabled_flags & {"switch", "shadow"},
        "controller_node": simulated or "controller" in enabled_flags,
        "plant_node": simulated,
    }
    # launch_ros only warns about a missing file, and the nodes would run with default parameters.
    params_files = (
        [str(Path(arguments["params"]).resolve(strict=True))] if arguments["params"] else []
    )
    topics = [] if simulated else list(_TOPIC_DESCRIPTIONS)
    remappings = [(topic, arguments[topic]) for topic in topics if arguments[topic] != topic]
    return [
        Node(
            package="npm_monitor",
            executable=executable,
            namespace=arguments["namespace"] or None,
            parameters=[*params_files, *([overrides] if overrides else [])],
            remappings=remappings,
            output="screen",
        )
        for executable, enabled in enabled_by_executable.items()
        if enabled
    ]
