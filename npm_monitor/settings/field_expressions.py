"""Parse expressions on a message's fields, and find what they read."""

from __future__ import annotations

import math

from npm_monitor.errors import InputError
from npm_monitor.expressions import expressions
from npm_monitor.expressions.evaluation import create_scalar_evaluator
from npm_monitor.expressions.expressions import CONSTANTS, Node
from npm_monitor.expressions.resolution import resolve
from npm_monitor.io.documents import Entry

FieldPath = tuple[str | int, ...]  # field names, array indices and joint names
_ARITIES = {"yaw": (1, 4), "pitch": (1, 4), "roll": (1, 4), "nearest": (2,)}


def parse_field_expression(entry: Entry) -> Node:
    if isinstance(entry.value, bool):
        entry.fail("ROS reads y, n, on, off, true and false as flags; put the expression in quotes")
    text = entry.as_text() if not isinstance(entry.value, int | float) else str(entry.value)
    try:
        root = expressions.parse(text, _ARITIES)
    except InputError as error:
        hint = "; put an expression with commas in quotes" * (text.count("(") > text.count(")"))
        entry.fail(f"{error}{hint}")
    for node in expressions.walk(root):
        if node.op in _ARITIES and len(node.args) not in _ARITIES[node.op]:
            expected = (
                "two angles" if node.op == "nearest" else "a quaternion, or its x, y, z and w"
            )
            entry.fail(f"{node.op} takes {expected}")
        if node.op == "name" and node.value.startswith("_"):
            entry.fail(f"'{node.value}' is not a field")
    field_names = expressions.find_names(root) - CONSTANTS.keys()
    try:
        return resolve(root, {name: expressions.create_name(name) for name in field_names})
    except InputError as error:
        entry.fail(error)


def reads_lidar(root: Node) -> bool:
    return any(node.op == "nearest" for node in expressions.walk(root))


def find_joints(root: Node) -> set[str]:
    """Return the joints that an expression selects by name, as in `position['elbow']`."""
    items = (node for node in expressions.walk(root) if node.op == "item")
    return {node.args[1].value for node in items if node.args[1].op == "text"}


def find_paths(*roots: Node) -> list[FieldPath]:
    """Return the fields that expressions read. With a computed index, that is the whole array."""
    nodes = list(expressions.walk(*roots))
    operands = [*roots, *(arg for node in nodes if not get_path(node) for arg in node.args)]
    return [path for path in map(get_path, operands) if path]


def get_path(node: Node) -> FieldPath:
    """Return the path of an expression such as `points[0].positions['a']`, and () for any other."""
    if node.op == "name":
        return (node.value,)
    if node.op not in ("field", "item") or not (parent := get_path(node.args[0])):
        return ()
    if node.op == "field":
        return (*parent, node.value)
    key = node.args[1]
    if key.op == "text":
        return (*parent, key.value)
    index = float(create_scalar_evaluator(key)({})) if is_constant(key) else math.nan
    return (*parent, int(index)) if index.is_integer() else ()


def is_constant(root: Node) -> bool:
    return all(node.op in ("number", "neg", "mul", "div") for node in expressions.walk(root))
