"""Derivatives of expressions, as expressions."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable

from npm_monitor.expressions.expressions import Node, create_call, create_number, walk
from npm_monitor.simulation.operations import ONE, ZERO, add_all, is_equal, select

PREDICATES = frozenset({"lt", "le", "eq", "ne", "and", "or", "not"})
PIECEWISE_CONSTANT = PREDICATES | {"floor", "ceil", "sign"}
_TOTAL = PIECEWISE_CONSTANT | set("name number add sub mul neg abs min max if sin cos tanh".split())


def build_partials(node: Node) -> list[Node]:
    """Return the derivative of a smooth operation or `abs` by each of its arguments."""
    a, b = node.args[0], node.args[-1]
    match node.op:
        case "add":
            return [ONE, ONE]
        case "sub":
            return [ONE, create_number(-1)]
        case "mul":
            return [b, a]
        case "div":
            return [ONE / b, -(node / b)]
        case "pow":
            exponent = create_number(b.value - 1) if b.op == "number" else b - 1
            power = a if exponent.value == 1 else create_call("pow", a, exponent)
            return [b * power, node * create_call("log", a)]
        case "atan2":
            radius_squared = a * a + b * b
            return [b / radius_squared, -(a / radius_squared)]
    return [_build_derivative(node, a)]


def _build_derivative(node: Node, a: Node) -> Node:
    match node.op:
        case "neg":
            return create_number(-1)
        case "abs":
            return create_call("sign", a)
        case "sqrt":
            return create_number(0.5) / node
        case "exp":
            return node
        case "log" | "log2" | "log10":
            return create_number(1 / math.log(float(node.op[3:] or math.e))) / a
        case "sin" | "sinh" | "cosh":
            return create_call({"sin": "cos", "sinh": "cosh", "cosh": "sinh"}[node.op], a)
        case "cos":
            return -create_call("sin", a)
        case "tan":
            return node * node + 1
        case "tanh":
            return ONE - node * node
        case "asin" | "acos":
            return create_number(1 if node.op == "asin" else -1) / create_call("sqrt", ONE - a * a)
        case "atan":
            return ONE / (a * a + 1)
    raise ValueError(f"'{node.op}' has no derivative")


def build_gradient(
    weighted_roots: Iterable[tuple[Node, Node]], names: Collection[str]
) -> dict[str, Node]:
    """Return the derivative of sum(root * weight) by each of `names` that it depends on.

    This is reverse-mode differentiation. A branch that is not selected contributes exactly 0, even
    where its value or derivative is not finite.
    """
    contributions: dict[Node, list[Node]] = defaultdict(list)
    for root, weight in weighted_roots:
        contributions[root].append(weight)
    nodes = list(walk(*contributions))
    dependent: set[Node] = set()
    partial: set[Node] = set()  # may be infinite or NaN for finite names
    for node in nodes:
        is_name = node.op == "name" and node.value in names
        if is_name or (node.op not in PIECEWISE_CONSTANT and not dependent.isdisjoint(node.args)):
            dependent.add(node)
        is_total = node.op in _TOTAL or (node.op == "div" and node.args[1].op == "number")
        if not is_total or not partial.isdisjoint(node.args):
            partial.add(node)

    gradient: dict[str, Node] = {}
    for node in reversed(nodes):
        if node not in dependent or not contributions[node]:
            continue
        adjoint = add_all(*contributions[node])
        if node.op == "name":
            gradient[node.value] = add_all(gradient.get(node.value, ZERO), adjoint)
            continue
        for arg, contribution in _propagate(node, adjoint, node in partial):
            contributions[arg].append(contribution)
    return gradient


def _propagate(node: Node, adjoint: Node, is_partial: bool) -> list[tuple[Node, Node]]:
    if node.op in ("if", "min", "max"):
        a, b = node.args[-2:]
        is_first = node.args[0] if node.op == "if" else a < b if node.op == "min" else a > b
        return [(a, select(is_first, adjoint, 0)), (b, select(is_first, 0, adjoint))]
    results = []
    for arg, derivative in zip(node.args, build_partials(node), strict=True):
        product = adjoint if derivative is ONE else adjoint * derivative
        is_masked = is_partial and derivative.op != "number"
        results.append((arg, select(is_equal(adjoint, 0), 0, product) if is_masked else product))
    return results
