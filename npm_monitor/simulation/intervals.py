"""Interval arithmetic on expressions: bounds on an operation's value, from bounds on its arguments.

Rounding is not enclosed. A function is bounded over the part of the interval where it is defined.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from npm_monitor.expressions.expressions import Node, create_call, create_number
from npm_monitor.simulation.operations import (
    ONE,
    ZERO,
    absolute,
    is_equal,
    maximum,
    minimum,
    select,
)

UNBOUNDED = 1e30  # finite, so that a product with 0 is 0
_INCREASING = {"exp", "atan", "sinh", "tanh", "floor", "ceil", "sign"}
_INCREASING_FROM_ZERO = {"sqrt", "log", "log2", "log10"}


class Bounds(NamedTuple):
    low: Node
    high: Node

    @property
    def is_point(self) -> bool:
        return self.low is self.high

    def contains_zero(self) -> Node:
        return (self.low <= 0) & (self.high >= 0)


def bound_operation(node: Node, args: Sequence[Bounds]) -> Bounds:
    a, b = args[0], args[-1]
    match node.op:
        case "add":
            return add_bounds(a, b)
        case "sub":
            return Bounds(a.low - b.high, a.high - b.low)
        case "neg":
            return Bounds(-a.high, -a.low)
        case "mul" if node.args[0] is node.args[1]:
            low, high = bound_magnitude(a)
            return Bounds(low * low, high * high)
        case "mul":
            return multiply_bounds(a, b)
        case "div":
            return _divide_bounds(a, b)
        case "pow":
            return _bound_power(a, b)
        case "abs":
            return bound_magnitude(a)
        case "min":
            return Bounds(minimum(a.low, b.low), minimum(a.high, b.high))
        case "max":
            return Bounds(maximum(a.low, b.low), maximum(a.high, b.high))
        case "if":
            return select_bounds(bound_truth(a), args[1], b)
        case "sin" | "cos":
            return _bound_sinusoid(node.op, a)
        case "tan":
            return _widen_where(has_singularity(node, args), _apply("tan", a), UNBOUNDED)
        case "atan2":
            corners = [create_call("atan2", y, x) for y in a for x in b]
            return _widen_where(has_singularity(node, args), bound_values(corners), math.pi)
        case "cosh":
            return _apply("cosh", bound_magnitude(a))
        case "asin" | "acos":
            low, high = _apply(node.op, Bounds(maximum(a.low, -1), minimum(a.high, 1)))
            return Bounds(low, high) if node.op == "asin" else Bounds(high, low)
        case op if op in _INCREASING_FROM_ZERO:
            return _apply(op, Bounds(maximum(a.low, 0), a.high))
        case op if op in _INCREASING:
            return _apply(op, a)
    return _bound_predicate(node.op, a, b)


def has_singularity(node: Node, args: Sequence[Bounds]) -> Node:
    """Return whether `div`, `pow`, `tan` or `atan2` may have a pole or a branch cut in the bounds."""
    a, b = args[0], args[-1]
    match node.op:
        case "div":
            return b.contains_zero()
        case "pow":
            return a.contains_zero() & (b.low < 0)
        case "tan":
            return _contains_phase(a, math.pi / 2, math.pi)
    return (a.low < 0) & (a.high >= 0) & (b.low <= 0) | a.contains_zero() & b.contains_zero()


def bound_values(values: Sequence[Node]) -> Bounds:
    return Bounds(minimum(*values), maximum(*values))


def add_bounds(a: Bounds, b: Bounds) -> Bounds:
    return Bounds(a.low + b.low, a.high + b.high)


def multiply_bounds(a: Bounds, b: Bounds) -> Bounds:
    for factor, other in ((a, b), (b, a)):
        if factor.is_point and factor.low.op == "number":
            low, high = (end if factor.low is ONE else end * factor.low for end in other)
            return Bounds(low, high) if factor.low.value >= 0 else Bounds(high, low)
    return bound_values([x * y for x in dict.fromkeys(a) for y in dict.fromkeys(b)])


def bound_magnitude(a: Bounds) -> Bounds:
    return Bounds(maximum(a.low, -a.high, 0), maximum(absolute(a.low), absolute(a.high)))


def bound_truth(a: Bounds) -> Bounds:
    """Return whether the value is certainly not 0, and whether it is possibly not 0."""
    return Bounds((a.low > 0) | (a.high < 0), (a.low < 0) | (a.high > 0))


def select_bounds(condition: Bounds, a: Bounds, b: Bounds) -> Bounds:
    """Return `a` where the condition is certain, `b` where it is impossible, and else their hull."""
    certain, possible = condition
    return Bounds(
        select(certain, a.low, select(possible, minimum(a.low, b.low), b.low)),
        select(certain, a.high, select(possible, maximum(a.high, b.high), b.high)),
    )


def _bound_predicate(op: str, a: Bounds, b: Bounds) -> Bounds:
    if op in ("lt", "le"):
        return Bounds(create_call(op, a.high, b.low), create_call(op, a.low, b.high))
    if op in ("eq", "ne"):
        certain = is_equal(a.low, b.high) & is_equal(a.high, b.low)
        possible = (a.low <= b.high) & (b.low <= a.high)
        return Bounds(certain, possible) if op == "eq" else Bounds(~possible, ~certain)
    a, b = bound_truth(a), bound_truth(b)
    if op == "not":
        return Bounds(~a.high, ~a.low)
    return Bounds(create_call(op, a.low, b.low), create_call(op, a.high, b.high))


def _divide_bounds(a: Bounds, b: Bounds) -> Bounds:
    if b.is_point and b.low.op == "number":
        low, high = a.low / b.low, a.high / b.low
        return Bounds(low, high) if b.low.value > 0 else Bounds(high, low)
    reciprocal = _widen_where(b.contains_zero(), Bounds(ONE / b.high, ONE / b.low), UNBOUNDED)
    return multiply_bounds(a, reciprocal)


def _bound_power(base: Bounds, exponent: Bounds) -> Bounds:
    """The extrema are at the corners, or at the base nearest 0."""
    nearest = minimum(maximum(base.low, ZERO), base.high)
    # The last value is defined wherever any is, so `minimum` and `maximum` skip the undefined ones.
    *others, low = (
        create_call("pow", x, y)
        for x in (base.low, nearest, base.high)
        for y in dict.fromkeys(exponent)
    )
    high = low
    for value in others:
        low, high = minimum(value, low), maximum(value, high)
    return _widen_where(base.contains_zero() & (exponent.low < 0), Bounds(low, high), UNBOUNDED)


def _bound_sinusoid(op: str, a: Bounds) -> Bounds:
    peak = math.pi / 2 if op == "sin" else 0.0
    low, high = bound_values(_apply(op, a))
    return Bounds(
        select(_contains_phase(a, peak + math.pi, math.tau), -1, low),
        select(_contains_phase(a, peak, math.tau), 1, high),
    )


def _contains_phase(a: Bounds, phase: float, period: float) -> Node:
    low, high = (create_call("floor", (end - phase) * (1 / period)) for end in a)
    return low < high


def _widen_where(condition: Node, a: Bounds, limit: float) -> Bounds:
    return Bounds(select(condition, create_number(-limit), a.low), select(condition, limit, a.high))


def _apply(op: str, a: Bounds) -> Bounds:
    return Bounds(create_call(op, a.low), create_call(op, a.high))
