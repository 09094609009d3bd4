"""Evaluate expressions on a message's fields. A message is any object with those attributes."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from npm_monitor.errors import suggest_name
from npm_monitor.expressions import expressions
from npm_monitor.expressions.evaluation import Evaluator, create_scalar_evaluator
from npm_monitor.expressions.expressions import Node
from npm_monitor.settings.field_expressions import is_constant

Getter = Callable[[Any], Any]
# What a getter raises on a message that does not fit its expression.
READ_ERRORS = (AttributeError, LookupError, TypeError, ValueError, ArithmeticError)


def get_joint_names(message: Any) -> Any:
    return message.joint_names if hasattr(message, "joint_names") else message.name


def create_getter(
    root: Node,
    joints: Mapping[str, int] | None = None,
    nearest: Callable[[float, float], float] | None = None,
) -> Getter:
    """Return a function from a message to the expression's value.

    `joints` gives each joint's index in the message, and `nearest` searches its scan.
    """
    indices = joints or {}
    # The three commonest forms skip the general evaluator, which takes a few microseconds.
    if path := _get_dotted_name(root):
        get_field = attrgetter(path)
        return lambda message: _convert_byte(get_field(message))
    if (
        root.op == "item"
        and (path := _get_dotted_name(root.args[0]))
        and root.args[1].value in indices
    ):
        array, joint = attrgetter(path), root.args[1].value
        index, count = indices[joint], len(indices)
        return lambda m: v[index] if len(v := array(m)) == count else _get_item(indices, v, joint)
    if root.op == "nearest" and nearest and all(map(is_constant, root.args)):
        low, high = (create_scalar_evaluator(end)({}) for end in root.args)
        return lambda _: nearest(low, high)
    evaluate, names = create_evaluator(root, indices, nearest), expressions.find_names(root)
    return lambda message: evaluate({n: _convert_byte(getattr(message, n)) for n in names})


def create_evaluator(
    root: Node,
    joints: Mapping[str, int] | None = None,
    nearest: Callable[[float, float], float] | None = None,
) -> Evaluator:
    """Like `create_getter`, for values by name in place of a message."""
    extra: dict[str, Any] = {
        "item": partial(_get_item, joints or {}),
        "byte": _convert_byte,
        "nearest": nearest or _reject_nearest,
    }
    extra |= {"eq": _compare_equal, "ne": lambda a, b: 1 - _compare_equal(a, b)}
    extra["mul"] = lambda a, b: a * 1.0 * b  # an array times an integer field must not repeat it
    extra |= {"yaw": yaw, "pitch": pitch, "roll": roll}
    return create_scalar_evaluator(_insert_byte_conversions(root), extra)


def describe_error(error: Exception) -> str:
    """Return why a getter failed."""
    if isinstance(error, AttributeError) and error.name:
        known = [n for n in dir(error.obj) if n[0].islower() and n != "get_fields_and_field_types"]
        return f"no field '{error.name}'; {suggest_name(error.name, known)}"
    return "it is not a number" if isinstance(error, TypeError) else str(error)


def yaw(*quaternion: Any) -> float:
    x, y, z, w = normalize_quaternion(*quaternion)
    return math.atan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))


def pitch(*quaternion: Any) -> float:
    x, y, z, w = normalize_quaternion(*quaternion)
    sine = 2 * (w * y - z * x)
    return math.copysign(math.pi / 2, sine) if abs(sine) > 1 else math.asin(sine)


def roll(*quaternion: Any) -> float:
    x, y, z, w = normalize_quaternion(*quaternion)
    return math.atan2(2 * (w * x + y * z), 1 - 2 * (x * x + y * y))


def normalize_quaternion(*parts: Any) -> tuple[float, float, float, float]:
    """Normalise a message, or x, y, z and w. What is no rotation, such as all zeros, gives NaN."""
    x, y, z, w = parts if len(parts) == 4 else (parts[0].x, parts[0].y, parts[0].z, parts[0].w)
    norm = math.hypot(x, y, z, w)
    scale = 1 / norm if 0.5 < norm < 2 else math.nan
    return x * scale, y * scale, z * scale, w * scale


def _compare_equal(a: Any, b: Any) -> float:
    """Compare two texts or two numbers. Any other pair is a mistake, not a difference."""
    if isinstance(a, str) and isinstance(b, str):
        return float(a == b)
    return math.nan if math.isnan(a) or math.isnan(b) else float(a == b)


def _get_item(joints: Mapping[str, int], values: Any, key: Any) -> Any:
    if isinstance(key, str):
        if len(values) != len(joints):
            raise ValueError(f"{len(values)} values for {len(joints)} joints")
        key = joints[key]
    if key != int(key):
        raise ValueError(f"the index {key} is not a whole number")
    value = values[int(key)]
    # Arithmetic on a bag's float32 must round as it does on a live message's float.
    return value.item() if isinstance(value, np.generic) else _convert_byte(value)


def _convert_byte(value: Any) -> Any:
    """Return a `byte` field, which rclpy gives as `bytes` of length 1, as a number from 0 to 255."""
    return value[0] if type(value) is bytes and len(value) == 1 else value


def _insert_byte_conversions(root: Node) -> Node:
    """Return the expression with `_convert_byte` applied to each nested field that it reads."""
    converted: dict[Node, Node] = {}
    for node in expressions.walk(root):
        copy = Node(node.op, tuple(converted[arg] for arg in node.args), node.value)
        converted[node] = Node("byte", (copy,)) if node.op == "field" else copy
    return converted[root]


def _get_dotted_name(node: Node) -> str:
    """Return `a.b.c` for an expression that is just that, and '' for any other."""
    parts = []
    while node.op == "field":
        parts.append(node.value)
        node = node.args[0]
    return ".".join([node.value, *reversed(parts)]) if node.op == "name" else ""


def _reject_nearest(low: float, high: float) -> float:
    raise ValueError("'nearest' applies only in a binding's value")
