"""Every key of the parameter file, declared once. Checks, descriptors and docs come from here."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from npm_monitor.io.documents import Entry

Kind = Literal["text", "flag", "number", "names", "numbers", "expression", "message", "section"]
MAX_DURATION = 3600.0  # seconds
_MIN_DURATION = 0.001  # seconds; so 0 never turns a timeout off
# ROS reads parameter files as YAML 1.1, where these are booleans too.
_YAML_1_1_BOOLEANS = dict.fromkeys(("y", "yes", "on"), True) | dict.fromkeys(
    ("n", "no", "off"), False
)


@dataclass(frozen=True)
class ParameterDeclaration:
    kind: Kind
    description: str
    default: Any = None  # None: absent, or derived as the description says
    low: float = _MIN_DURATION
    high: float = MAX_DURATION

    def read(self, entry: Entry) -> Any:
        """Return the entry's validated value. Sections, messages and expressions stay entries."""
        if not entry:
            return self.default
        match self.kind:
            case "number":
                if not self.low <= (value := entry.as_number()) <= self.high:
                    entry.fail(f"must be from {self.low:g} to {self.high:g}, not {value:g}")
                return value
            case "flag":
                spelling = str(entry.value).lower()
                return (
                    _YAML_1_1_BOOLEANS[spelling]
                    if spelling in _YAML_1_1_BOOLEANS
                    else entry.as_flag()
                )
            case "text":
                return entry.as_text()
            case "names":
                return tuple(element.as_text() for element in entry.as_elements())
            case "numbers":
                return tuple(element.as_number() for element in entry.as_elements())
        return entry


def read_section(section: Entry, declared: Mapping[str, ParameterDeclaration]) -> dict[str, Any]:
    """Return a value for each declared key, and reject any other key by name."""
    section.reject_unknown_keys(*declared)
    return {key: parameter.read(section[key]) for key, parameter in declared.items()}


SHARED = {
    "bundle": ParameterDeclaration("text", "A bundle's directory, or the name of a shipped one."),
    "heartbeat_timeout": ParameterDeclaration(
        "number",
        "Seconds for which a lease is valid: after that much silence, the baseline drives. "
        "Default: 40% of the latency, or down to 20% where the timeouts or `takeover.age` need more.",
    ),
    "command_timeout": ParameterDeclaration(
        "number",
        "Seconds after which the baseline controller counts as silent. "
        "Default and maximum: the latency less `heartbeat_timeout` and `actuation_delay`. "
        "For a baseline on readings, it shares the baseline's `delay` with their age.",
    ),
    "actuation_delay": ParameterDeclaration(
        "number",
        "Seconds from a decision to its effect on the plant. Default: 10% of the latency, "
        "and at most a sixth of the `delay` of a baseline on readings.",
        low=0,
    ),
    "advanced_timeout": ParameterDeclaration(
        "number",
        "Seconds after which the advanced controller counts as silent. "
        "Default: `command_timeout` if that is set, and otherwise the latency.",
    ),
    "unchecked_fields": ParameterDeclaration(
        "names",
        "Numeric fields of a command that may hold anything, NaN included. In a judged command, "
        "any other field that no binding reads must be 0.",
    ),
    "latch": ParameterDeclaration(
        "flag",
        "A takeover holds until `~/reset` is called, through restarts too. "
        "Default: true if `on_takeover` is set.",
    ),
}
MONITOR = {
    "state": ParameterDeclaration(
        "section",
        "A binding for each of the bundle's variables. Default: `position` by name, in the "
        "JointState topics `state` and (for judged inputs) `advanced`.",
    ),
    "signals": ParameterDeclaration(
        "section", "More bindings, from which variables in `state` are derived."
    ),
    "active_when": ParameterDeclaration(
        "section",
        "A binding. Protection is off while it is fresh and false. Its timeout defaults to 1 s.",
    ),
    "base_frame": ParameterDeclaration(
        "text", "The robot's frame, for lidar poses from tf.", "base_link"
    ),
    "release_delay": ParameterDeclaration(
        "number",
        "Seconds of nothing but safe verdicts before the advanced controller drives again. "
        "Default: the latency.",
        low=0,
    ),
    "autostart": ParameterDeclaration(
        "flag", "Configure and activate without a lifecycle manager.", True
    ),
    "allow_reach_bundle": ParameterDeclaration(
        "flag", "Let a reach bundle without a mission bound release the advanced controller.", False
    ),
}
SWITCH = {
    "monitors": ParameterDeclaration(
        "names", "The monitor nodes. Any of them can force the baseline.", ("npm_monitor",)
    ),
    "shadow": ParameterDeclaration(
        "flag", "Always forward the advanced command: nothing is protected.", False
    ),
    "command_type": ParameterDeclaration(
        "text", "The commands' message type. Default: that of `advanced` or `baseline`."
    ),
    "safe_command": ParameterDeclaration(
        "message", "Sent when the baseline must drive and is silent or absent. '{}' is all zeros."
    ),
    "safe_period": ParameterDeclaration("number", "Seconds between two safe commands.", 0.05),
    "forward_advanced": ParameterDeclaration(
        "flag", "False where a multiplexer forwards the advanced command instead.", True
    ),
    "on_takeover": ParameterDeclaration("section", "An action, run when the baseline must drive."),
    "on_release": ParameterDeclaration(
        "section", "An action, run when the advanced controller may drive."
    ),
}
CONTROLLER = {
    "controllers": ParameterDeclaration(
        "names",
        "What to run, each on the topic of its name: the model's `baseline`, and its missions' "
        "driver as `advanced`.",
        ("baseline",),
    ),
    "simulated": ParameterDeclaration(
        "flag",
        "The plant is `plant_node`, so a baseline with `feedback: true_state` can read `truth`.",
        False,
    ),
    "output": ParameterDeclaration(
        "message",
        "The command, of `command_type`, as expressions of the model's inputs and state. "
        "Default: a JointState with the inputs in `position`.",
    ),
}
PLANT = {
    "seed": ParameterDeclaration(
        "number", "Of the start, disturbances and random driver.", 0, 0, 2**32 - 1
    ),
    "duration": ParameterDeclaration(
        "number", "Seconds to simulate. Default: without end.", high=1e9
    ),
    "audience": ParameterDeclaration(
        "number", "Stand still until `truth` has this many subscribers.", 0, 0, 99
    ),
}
NODES = {
    "All nodes": SHARED,
    "monitor_node": MONITOR,
    "switch_node": SWITCH,
    "controller_node": CONTROLLER,
    "plant_node": PLANT,
}
PARAMETERS = {key: parameter for group in NODES.values() for key, parameter in group.items()}

BINDING = {
    "topic": ParameterDeclaration("text", "Where the messages come from."),
    "value": ParameterDeclaration(
        "expression", "Of the message's fields; without `topic` and `tf`, of other bindings."
    ),
    "type": ParameterDeclaration("text", "The message type. Default: from the graph or the bag."),
    "tf": ParameterDeclaration(
        "names", "[parent, child]: `value` reads the child's `translation` and `rotation`."
    ),
    "timeout": ParameterDeclaration(
        "number", "The maximum age of a reading, in seconds. Default: what the budget leaves."
    ),
    "delay": ParameterDeclaration(
        "number",
        "The maximum seconds from measurement to arrival. Ages then count from arrival, not from "
        "the stamp, and this is charged to the budget.",
        low=0,
    ),
    "stamp": ParameterDeclaration(
        "expression", "The time of measurement in seconds. Default: the header's."
    ),
    "valid": ParameterDeclaration("expression", "A message for which this is false is a fault."),
    "frame": ParameterDeclaration("text", "A message with another `header.frame_id` is a fault."),
    "publishers": ParameterDeclaration(
        "number", "How many nodes publish the topic. One more is a fault.", 1, 1, 99
    ),
    "mount": ParameterDeclaration(
        "numbers",
        "The lidar's [x, y, yaw] or [x, y, z, roll, pitch, yaw] on the robot. Default: from tf.",
    ),
    "body": ParameterDeclaration(
        "numbers", "[x_min, x_max, y_min, y_max]: lidar returns in this box are the robot's own."
    ),
    "missing_is_clear": ParameterDeclaration(
        "flag", "Lidar ranges of 0 or NaN mean open space.", False
    ),
    "allow_empty_scans": ParameterDeclaration(
        "flag",
        "A scan without any return is open ground. A failed lidar then goes unnoticed.",
        False,
    ),
    "allow_partial_coverage": ParameterDeclaration(
        "flag", "Judge a sector by the part that the lidar sees. The rest is unprotected.", False
    ),
    "world_twist": ParameterDeclaration(
        "flag",
        "The variable is a world-frame velocity, and this Odometry's twist is one too.",
        False,
    ),
}
ACTION = {
    "topic": ParameterDeclaration("text", "Publish here, or:"),
    "service": ParameterDeclaration("text", "Call this service."),
    "type": ParameterDeclaration("text", "The message or service type."),
    "message": ParameterDeclaration("message", "The message or request. Default: all zeros."),
    "success": ParameterDeclaration(
        "expression", "Of the response. Default: its `success` or `ok`, if it has one."
    ),
    "timeout": ParameterDeclaration("number", "Seconds that each attempt may take.", 0.25),
    "retries": ParameterDeclaration(
        "number", "Attempts after the first, before failure is reported.", 3, 0
    ),
    "repeat": ParameterDeclaration(
        "number", "Run again this often while it applies. Default: once."
    ),
    "resend_while": ParameterDeclaration(
        "section",
        "For `on_takeover` on a topic: a binding that is true while the advanced controller "
        "still has control. Default: `active_when`.",
    ),
}
