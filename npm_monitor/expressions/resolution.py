"""Resolve a parsed expression: replace its names, and expand the functions that take lists."""

from __future__ import annotations

import math
from collections.abc import Mapping

from npm_monitor.errors import InputError, suggest_name
from npm_monitor.expressions.evaluation import create_scalar_evaluator
from npm_monitor.expressions.expressions import (
    CONSTANTS,
    LIST_PARAMETERS,
    Node,
    create_number,
    find_names,
    walk,
)
from npm_monitor.expressions.piecewise import build_interpolation, build_polygon_distance
from npm_monitor.expressions.polygons import Point


def resolve(root: Node, scope: Mapping[str, Node]) -> Node:
    """Replace every name by its node in `scope` or in CONSTANTS; any other name is an InputError.

    The result has no `list`, `interp` or `polygon_distance` node.
    """
    for unknown in sorted(find_names(root) - scope.keys() - CONSTANTS.keys()):
        raise InputError(f"unknown name '{unknown}'; {suggest_name(unknown, scope)}")
    values = {name: create_number(value) for name, value in CONSTANTS.items()} | dict(scope)
    resolved: dict[Node, Node] = {}

    def require_scalar(node: Node) -> None:
        if resolved[node].op == "list":
            raise InputError(
                f"'{node.value}' is a list, not a number; only {' and '.join(LIST_PARAMETERS)} "
                "take lists, after their coordinates"
            )

    for node in walk(root):
        args = tuple(resolved[arg] for arg in node.args)
        for index, arg in enumerate(node.args):
            if node.op != "list" and index not in LIST_PARAMETERS.get(node.op, ()):
                require_scalar(arg)
        if node.op == "name":
            resolved[node] = values[node.value]
        elif node.op in LIST_PARAMETERS:
            resolved[node] = _expand_call(node.op, args)
        else:
            resolved[node] = node if args == node.args else Node(node.op, args, node.value)
    require_scalar(root)
    return resolved[root]


def _expand_call(function: str, args: tuple[Node, ...]) -> Node:
    try:
        if function == "interp":
            knots = _evaluate_numbers(args[1], "the knots")
            return build_interpolation(args[0], knots, _evaluate_numbers(args[2], "the values"))
        return build_polygon_distance(args[0], args[1], _evaluate_points(args[2]))
    except InputError as error:
        raise InputError(f"{function}: {error}") from None


def _evaluate_points(polygon: Node) -> list[Point]:
    if polygon.op != "list" or any(p.op != "list" or len(p.args) != 2 for p in polygon.args):
        raise InputError("expected the polygon as a list of points, as in [[0, 0], [1, 0], [0, 1]]")
    return [(x, y) for x, y in (_evaluate_numbers(p, "the coordinates") for p in polygon.args)]


def _evaluate_numbers(node: Node, description: str) -> list[float]:
    if node.op != "list" or any(element.op == "list" for element in node.args):
        raise InputError(f"expected {description} as a list of numbers, as in [0, 1, 2]")
    for name in sorted(find_names(node)):
        raise InputError(f"{description} must be constant, but they depend on '{name}'")
    try:
        numbers = [float(create_scalar_evaluator(element)({})) for element in node.args]
    except (KeyError, AttributeError, TypeError, ValueError):  # the operations on a message
        raise InputError(f"{description} must be constant numbers") from None
    for number in numbers:
        if not math.isfinite(number):
            raise InputError(f"{description} must be finite, not {number}")
    return numbers
