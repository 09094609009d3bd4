"""Checks of a command message's numeric fields: from rclpy, from a bag, or any plain object."""

from __future__ import annotations

import array
import ctypes
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from npm_monitor.settings.field_expressions import FieldPath

_NUMBER = (float, int, np.number, np.bool_)
_ARRAY = (list, bytes, array.array, np.ndarray, ctypes.Array)
_METADATA = ("header", "layout", "stamp", "timestamp")  # fields that command nothing


class _Field(NamedTuple):
    name: str
    value: float


def find_non_finite_field(message: Any, unchecked: Sequence[FieldPath]) -> str:
    """Describe the first NaN or infinite field outside `unchecked`, or return ''."""
    match = _find_field(message, math.isfinite, unchecked, ())
    return f"{match.name.lstrip('.')} is {match.value}" if match else ""


def find_unjudged_field(message: Any, covered: Sequence[FieldPath]) -> str:
    """Describe the first field outside `covered` that is not 0, or return ''."""
    if not (match := _find_field(message, operator.not_, covered, ())):
        return ""
    remedy = "; bind it, or add it to unchecked_fields" if math.isfinite(match.value) else ""
    return f"no binding reads the command's {match.name.lstrip('.')}, which is not 0{remedy}"


def find_input_out_of_range(message: Any, ranges: Mapping[str, tuple[float, float]]) -> str:
    """Describe the first input outside its range, or return ''.

    This covers the default layout, a JointState with the inputs in `position`. In any other
    message only a binding identifies an input, and then the monitor checks its range.
    """
    if not (hasattr(message, "position") and isinstance(getattr(message, "name", None), list)):
        return ""
    for name, value in zip(message.name, message.position, strict=False):
        low, high = ranges.get(name, (-math.inf, math.inf))
        if value < low or value > high:
            return f"position['{name}'] is {value:g}, outside {low:g} to {high:g}"
    return ""


def _find_field(
    parent: Any,
    is_valid: Callable[[Any], bool],
    skipped: Sequence[FieldPath],
    joints: Sequence[str],
) -> _Field | None:
    """Return the first invalid number in a message or an array. `skipped` is relative to it."""
    children: Iterable[tuple[str | int, Any]]
    if isinstance(parent, _ARRAY):
        children = enumerate(parent)
    else:
        children = [(key, getattr(parent, key)) for key in _get_field_names(parent)]
        names = getattr(parent, "joint_names", None) or getattr(parent, "name", None)
        joints = names if isinstance(names, list) else joints
    for key, value in children:
        is_number = isinstance(value, _NUMBER)
        if is_valid(value) if is_number else isinstance(value, str):
            continue
        aliases = [key]
        if isinstance(key, int):
            is_joint = is_number and len(parent) == len(joints)
            aliases = [joints[key] if is_joint else key, key, key - len(parent)]
        inner = [path[1:] for path in skipped if path[0] in aliases]
        if () in inner:
            continue
        match = (
            _Field("", float(value)) if is_number else _find_field(value, is_valid, inner, joints)
        )
        if match:
            prefix = f"[{aliases[0]!r}]" if isinstance(key, int) else f".{key}"
            return _Field(prefix + match.name, match.value)
    return None


def _get_field_names(message: Any) -> list[str]:
    if hasattr(message, "get_fields_and_field_types"):
        names = message.get_fields_and_field_types()
    else:
        names = getattr(message, "__field_names__", None) or vars(message)
    # A message from a bag may list its constants too, which ROS names in upper case.
    return [name for name in names if name[0].islower() and name not in _METADATA]
