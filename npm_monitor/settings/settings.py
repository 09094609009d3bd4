"""The parameter file, read from disk or from a node's parameters into one validated object."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from npm_monitor.expressions import expressions
from npm_monitor.expressions.expressions import Node
from npm_monitor.io.documents import Entry, read_yaml
from npm_monitor.settings.field_expressions import (
    FieldPath,
    get_path,
    parse_field_expression,
    reads_lidar,
)
from npm_monitor.settings.parameters import ACTION, BINDING, PARAMETERS, read_section

JOINT_STATE = "sensor_msgs/msg/JointState"
_ROS_PARAMETERS = ("use_sim_time", "qos_overrides", "start_type_description_service")
_MAX_DEPTH = 32


@dataclass(frozen=True)
class Binding:
    """Where one value comes from. `parameters.BINDING` describes the fields."""

    name: str
    entry: Entry  # where it was written, for messages
    value: Node
    topic: str | None  # with neither this nor `tf`, it is derived from other bindings
    type: str | None
    tf: tuple[str, str] | None
    timeout: float | None
    delay: float | None
    stamp: Node | None
    valid: Node | None
    frame: str | None
    mount: tuple[float, float, float, float, float, float] | None  # x, y, z, roll, pitch, yaw
    body: tuple[float, float, float, float] | None
    missing_is_clear: bool
    allow_empty_scans: bool
    allow_partial_coverage: bool
    world_twist: bool
    publishers: int

    @property
    def source(self) -> str:
        """The topic or the transform, as messages name it; empty if derived."""
        return self.topic or (f"tf {self.tf[0]} to {self.tf[1]}" if self.tf else "")


@dataclass(frozen=True)
class Action:
    """What to publish or call at a takeover or release. `parameters.ACTION` describes the fields."""

    entry: Entry
    topic: str | None
    service: str | None
    type: str
    message: Entry | None
    success: Node | None
    timeout: float
    retries: float
    repeat: float | None
    resend_while: Binding | None


@dataclass(frozen=True)
class Settings:
    """The parameters of all nodes. `parameters.PARAMETERS` describes the fields."""

    entry: Entry
    bundle: str | None
    heartbeat_timeout: float | None
    command_timeout: float | None
    advanced_timeout: float | None
    latch: bool
    unchecked_fields: tuple[FieldPath, ...]
    state: Mapping[str, Binding]
    signals: Mapping[str, Binding]
    active_when: Binding | None
    base_frame: str
    actuation_delay: float | None
    release_delay: float | None
    autostart: bool
    allow_reach_bundle: bool
    monitors: tuple[str, ...]
    shadow: bool
    command_type: str | None
    safe_command: Entry | None
    safe_period: float
    forward_advanced: bool
    on_takeover: Action | None
    on_release: Action | None
    controllers: tuple[str, ...]
    simulated: bool
    output: Entry | None
    seed: float
    duration: float | None
    audience: float


def read_settings(path: Path | None, node: str = "npm_monitor") -> Settings:
    """Read the parameters of `node` from a file. No file gives the defaults."""
    if path is None:
        return parse_settings({})
    sections = dict(iterate_node_sections(read_yaml(path)))
    matching = [
        entry for name, entry in sections.items() if name.split("/")[-1] in ("*", "**", node)
    ]
    if not matching:
        hint = f"; it has only {', '.join(sections)}" if sections else ""
        Entry(None, str(path)).fail(
            f"no parameters for '{node}'{hint}; put them under '/**:', then 'ros__parameters:'"
        )
    return parse_settings(
        dict(pair for entry in matching for pair in _flatten_section(entry)), str(path)
    )


def iterate_node_sections(document: Entry, prefix: str = "") -> Iterator[tuple[str, Entry]]:
    """Yield each `ros__parameters` of a file, with the node name or pattern that heads it."""
    for key, entry in document.items():
        if key == "ros__parameters":
            yield prefix, entry
        elif isinstance(entry.value, dict):
            yield from iterate_node_sections(entry, f"{prefix}/{key.strip('/')}")
        else:
            entry.fail("parameters belong under '/**:', then 'ros__parameters:'")


def parse_settings(parameters: Mapping[str, Any], source: str = "parameters") -> Settings:
    """Validate parameters, whose names may be dotted as a node's are: `state.speed.topic`."""
    entry = _nest_parameters(dict(_flatten_section(Entry(dict(parameters), source))), source)
    values = read_section(entry, PARAMETERS)
    for key in ("state", "signals"):
        values[key] = {name: parse_binding(name, item) for name, item in entry[key].items()}
    for name in sorted(values["signals"].keys() & values["state"].keys()):
        entry["signals"][name].fail("this name is also in 'state'; rename it")
    values["active_when"] = _parse_condition("active_when", entry["active_when"])
    values["on_takeover"] = _parse_action(entry["on_takeover"], values["active_when"])
    values["on_release"] = _parse_action(entry["on_release"], None)
    if entry["on_release"]["resend_while"]:
        entry["on_release"]["resend_while"].fail("this applies only to on_takeover")
    values["unchecked_fields"] = tuple(map(_parse_path, entry["unchecked_fields"].as_elements()))
    if values["latch"] is None:
        values["latch"] = bool(entry["on_takeover"])
    if not values["monitors"]:
        entry["monitors"].fail("name at least one")
    for controller in entry["controllers"].as_elements():
        controller.as_choice(("baseline", "advanced"))
    return Settings(entry, **values)


def parse_binding(name: str, entry: Entry, default_topic: str = "state") -> Binding:
    values = read_section(entry, BINDING)
    if values["topic"] == "":
        entry["topic"].fail("must not be empty")
    if values["topic"] and values["tf"]:
        entry.fail("give 'topic' or 'tf', not both")
    if values["mount"] and len(values["mount"]) == 3:
        x, y, yaw = values["mount"]
        values["mount"] = x, y, 0.0, 0.0, 0.0, yaw
    for key, size in (("tf", 2), ("mount", 6), ("body", 4)):
        if values[key] is not None and len(values[key]) != size:
            entry[key].fail(f"wrong number of values. {BINDING[key].description}")
    if (body := values["body"]) and not (body[0] < body[1] and body[2] < body[3]):
        entry["body"].fail(f"each minimum must come first. {BINDING['body'].description}")
    for key in ("value", "stamp", "valid"):
        values[key] = parse_field_expression(entry[key]) if entry[key] else None
    if values["value"] is None:
        if values["tf"]:
            entry["value"].fail("missing; for instance translation.x, or yaw(rotation)")
        joint = Node("text", value=name)
        values["value"] = expressions.create_call(
            "item", expressions.create_name("position"), joint
        )
        values["topic"] = values["topic"] or default_topic
        values["type"] = values["type"] or JOINT_STATE
    if not values["topic"]:
        allowed = ("value", "tf", "timeout", "delay") if values["tf"] else ("value",)
        for key, option in entry.items():
            if key not in allowed:
                option.fail("this applies only with a 'topic'")
    if not reads_lidar(values["value"]):
        for key in (
            "mount",
            "body",
            "missing_is_clear",
            "allow_empty_scans",
            "allow_partial_coverage",
        ):
            if entry[key]:
                entry[key].fail("this applies only where the value uses 'nearest'")
    elif not values["topic"]:
        entry["value"].fail("'nearest' needs the 'topic' of a LaserScan")
    values["publishers"] = int(values["publishers"])
    return Binding(name, entry, **values)


def _parse_condition(name: str, entry: Entry) -> Binding | None:
    if entry and not (entry["topic"] and entry["value"]):
        entry.fail("give a 'topic' and a 'value'")
    return parse_binding(name, entry) if entry else None


def _parse_path(entry: Entry) -> FieldPath:
    if not (path := get_path(parse_field_expression(entry))):
        entry.fail("expected a field, such as angular.z or effort['elbow']")
    return path


def _parse_action(entry: Entry, default_condition: Binding | None) -> Action | None:
    if not entry:
        return None
    values = read_section(entry, ACTION)
    if bool(values["topic"]) == bool(values["service"]):
        entry.fail("give either a 'topic' or a 'service'")
    if values["success"] and values["topic"]:
        entry["success"].fail("only a service has a response")
    if values["resend_while"] and values["service"]:
        entry["resend_while"].fail("a service's response shows its effect; use 'success'")
    if values["topic"]:
        condition = _parse_condition("resend_while", entry["resend_while"])
        values["resend_while"] = condition or default_condition
    values["type"] = entry["type"].as_text()
    values["success"] = parse_field_expression(entry["success"]) if entry["success"] else None
    return Action(entry, **values)


def _flatten_section(section: Entry, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, entry in section.items():
        if isinstance(entry.value, dict) and entry.value:
            yield from _flatten_section(entry, f"{prefix}{key}.")
        elif not entry:
            entry.fail("has no value; give one, or remove it")
        else:
            yield prefix + key, entry.value


def _nest_parameters(flat: Mapping[str, Any], source: str) -> Entry:
    root: dict[str, Any] = {}
    for name, value in flat.items():
        *path, key = name.split(".", _MAX_DEPTH)
        if (path or [key])[0] in _ROS_PARAMETERS:
            continue
        section = root
        for part in path:
            if not isinstance(section := section.setdefault(part, {}), dict):
                break
        if not isinstance(section, dict) or key in section:
            Entry(None, source, name).fail("is given both as a value and as a section")
        section[key] = {} if isinstance(value, dict) else value
    return Entry(root, source)
