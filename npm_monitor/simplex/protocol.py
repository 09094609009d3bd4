"""The three messages between a monitor and a switch. Decoding raises ValueError on anything unclear.

Fields are read by key, and unknown keys are ignored.
"""

from __future__ import annotations

import base64
import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from npm_monitor.simplex.clocks import Instant


class MonitorConfig(NamedTuple):
    """`~/terms`: what a monitor's budget and settings require of the switch. Times are seconds."""

    revision: str  # identifies the monitor instance, and one configure transition of it
    heartbeat_timeout: float
    command_timeout: float
    advanced_timeout: float
    judges: bool  # only the commands in its leases may go out
    latches: bool  # it holds its own takeovers until it is reset
    input_ranges: Mapping[str, tuple[float, float]]
    max_reading_age: float  # when the baseline publishes; infinite if the bundle sets no limit

    def encode(self) -> dict[str, str]:
        values = {key: str(value) for key, value in self._asdict().items()}
        return values | {"input_ranges": json.dumps(self.input_ranges)}

    @classmethod
    def decode(cls, values: Mapping[str, str]) -> MonitorConfig:
        ranges = _parse_object(_get_field(values, "input_ranges", str))
        return cls(
            _get_field(values, "revision", str),
            _parse_timeout(values, "heartbeat_timeout"),
            _parse_timeout(values, "command_timeout"),
            _parse_timeout(values, "advanced_timeout"),
            _parse_flag(values, "judges"),
            _parse_flag(values, "latches"),
            {name: _get_pair(ranges, name) for name in ranges},
            _parse_limit(values, "max_reading_age"),
        )


class Lease(NamedTuple):
    """`~/lease`: one monitor's permission for the advanced controller to drive, or its denial.

    Steady times are on the monitor's clock. ROS times are infinite unless they are simulated.
    """

    instance: str  # random, for each start of the monitor
    sequence: int  # increases with each lease of that instance
    revision: str  # of the MonitorConfig under which it was issued
    is_granted: bool
    is_protected: bool  # false while `active_when` has protection off
    takeover_count: int  # reveals a denial that was lost in transport
    issued: Instant
    readings_expiry: Instant  # when the oldest reading behind the verdict times out
    clock_offsets: Mapping[str, float]  # by switch instance: converts steady times to its clock
    command: bytes | None  # the judged command, serialised
    command_sequence: int  # increases with each command that the monitor receives
    command_type: str

    def encode(self) -> str:
        command = None if self.command is None else base64.b64encode(self.command).decode()
        return json.dumps(self._asdict() | {"command": command})

    @classmethod
    def decode(cls, text: str) -> Lease:
        document = _parse_object(text)
        offsets = _get_field(document, "clock_offsets", dict)
        command = _get_field(document, "command", str | None)
        return cls(
            _get_field(document, "instance", str),
            _get_field(document, "sequence", int),
            _get_field(document, "revision", str),
            _get_field(document, "is_granted", bool),
            _get_field(document, "is_protected", bool),
            _get_field(document, "takeover_count", int),
            Instant(*_get_pair(document, "issued")),
            Instant(*_get_pair(document, "readings_expiry")),
            {instance: _get_finite(offsets, instance) for instance in offsets},
            None if command is None else base64.b64decode(command, validate=True),
            _get_field(document, "command_sequence", int),
            _get_field(document, "command_type", str),
        )


class SwitchStatus(NamedTuple):
    """`~/switch_status` of a monitor: the heartbeat and the steady clock of one switch."""

    name: str  # of its node
    instance: str  # random, for each start of the switch
    steady_time: float
    forwards_advanced: bool  # otherwise a multiplexer does, under the monitor's `~/switch`
    fallback_error: str  # why it could not take over; empty if it could

    def encode(self) -> str:
        return json.dumps(self._asdict())

    @classmethod
    def decode(cls, text: str) -> SwitchStatus:
        document = _parse_object(text)
        return cls(
            _get_field(document, "name", str),
            _get_field(document, "instance", str),
            _get_finite(document, "steady_time"),
            _get_field(document, "forwards_advanced", bool),
            _get_field(document, "fallback_error", str),
        )


def _parse_object(text: str) -> dict[str, Any]:
    try:
        document = json.loads(text)
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    if not isinstance(document, dict):
        raise ValueError("expected a JSON object")
    return document


def _get_field(document: Mapping[str, Any], key: str, expected_type: Any) -> Any:
    if key not in document or not isinstance(document[key], expected_type):
        raise ValueError(f"'{key}' is missing or has the wrong type")
    return document[key]


def _get_finite(document: Mapping[str, Any], key: str) -> float:
    value: float = _get_field(document, key, float)
    if not math.isfinite(value):
        raise ValueError(f"'{key}' is {value}")
    return value


def _get_pair(document: Mapping[str, Any], key: str) -> tuple[float, float]:
    match document.get(key):
        case [float(first), float(second)] if not (math.isnan(first) or math.isnan(second)):
            return first, second
    raise ValueError(f"'{key}' is not a pair of floats")


def _parse_timeout(values: Mapping[str, str], key: str) -> float:
    if not 0 < (seconds := float(_get_field(values, key, str))) < math.inf:
        raise ValueError(f"'{key}' is {seconds}, not a positive duration")
    return seconds


def _parse_limit(values: Mapping[str, str], key: str) -> float:
    return math.inf if _get_field(values, key, str) == "inf" else _parse_timeout(values, key)


def _parse_flag(values: Mapping[str, str], key: str) -> bool:
    if (text := _get_field(values, key, str).strip().lower()) not in ("true", "false"):
        raise ValueError(f"'{key}' is '{text}', neither true nor false")
    return bool(text == "true")
