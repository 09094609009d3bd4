"""Bound expressions over a whole step, on which each moving variable is a polynomial.

A polynomial lies within the hull of its Bernstein control points, and so does an affine function of
several. Interval arithmetic continues from there. The mean value theorem then tightens a bound, which
makes its excess quadratic in the step size, and 0 where the expression is provably monotone.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple

from npm_monitor.expressions.expressions import Node, create_name, walk
from npm_monitor.expressions.simplification import simplify
from npm_monitor.simulation import intervals
from npm_monitor.simulation.derivatives import PIECEWISE_CONSTANT, build_partials
from npm_monitor.simulation.intervals import Bounds
from npm_monitor.simulation.operations import FALSE, ZERO, any_of, maximum, minimum, select

POINT_COUNT = 5  # the dense output is a quartic
_NO_SLOPE = Bounds(ZERO, ZERO)


class Degree(IntEnum):
    CONSTANT = 0
    AFFINE = 1
    NONLINEAR = 2


class _Slope(NamedTuple):
    bounds: Bounds  # of the derivative by the fraction of the step
    may_jump: Node  # where true, `bounds` do not hold


def classify_nodes(
    roots: Iterable[Node], moving: Collection[str], degrees: dict[Node, Degree] | None = None
) -> dict[Node, Degree]:
    """Return each node's degree in the `moving` names. A given `degrees` is extended."""
    degrees = {} if degrees is None else degrees
    for node in walk(*roots, known=degrees):
        args = [degrees[arg] for arg in node.args]
        if not args:
            degree = Degree(node.op == "name" and node.value in moving)
        elif (
            not any(args)
            or node.op in ("add", "sub", "neg")
            or (node.op == "mul" and not all(args))
            or (node.op == "div" and not args[1])
            or (node.op == "if" and not args[0])
        ):
            degree = max(args)
        else:
            degree = Degree.NONLINEAR
        degrees[node] = degree
    return degrees


def hoist_constants(flow: Mapping[str, Node]) -> tuple[dict[str, Node], list[Node]]:
    """Return rows for what is constant within a step, and the flow that reads those rows."""
    degrees = classify_nodes(flow.values(), flow)
    operands = [arg for node in walk(*flow.values()) if degrees[node] for arg in node.args]
    constants = [n for n in dict.fromkeys([*operands, *flow.values()]) if n.args and not degrees[n]]
    rows = {node: create_name(f"#constant {index}") for index, node in enumerate(constants)}
    return {row.value: node for node, row in rows.items()}, simplify(flow.values(), rows)


class Enclosures:
    """Bounds over one step. `control_points` has POINT_COUNT nodes for each moving variable."""

    def __init__(self, control_points: Mapping[str, Sequence[Node]]) -> None:
        self._control_points = control_points
        self._degrees: dict[Node, Degree] = {}
        self._values: list[dict[Node, Node]] = [{} for _ in range(POINT_COUNT)]
        self._bounds: dict[Node, Bounds] = {}
        self._slopes: dict[Node, _Slope] = {}

    def get_degree(self, node: Node) -> Degree:
        return classify_nodes([node], self._control_points, self._degrees)[node]

    def evaluate(self, root: Node, index: int) -> Node:
        """Return the value at a control point. The first and the last are the step's ends."""
        values = self._values[index]
        for node in walk(root, known=values):
            if not self.get_degree(node):
                values[node] = node
            elif node.op == "name":
                values[node] = self._control_points[node.value][index]
            else:
                values[node] = Node(node.op, tuple(values[arg] for arg in node.args))
        return values[root]

    def bound(self, root: Node) -> Bounds:
        """Return bounds by interval arithmetic alone."""
        for node in walk(root, known=self._bounds):
            if not (degree := self.get_degree(node)):
                bounds = Bounds(node, node)
            elif degree == Degree.AFFINE:
                bounds = intervals.bound_values(self._evaluate_all(node))
            else:
                bounds = intervals.bound_operation(node, [self._bounds[a] for a in node.args])
            self._bounds[node] = bounds
        return self._bounds[root]

    def bound_tightly(self, node: Node, start: Node, end: Node) -> Bounds:
        """Return bounds that also use the node's values at the step's `start` and `end`."""
        low, high = bounds = self.bound(node)
        if self._is_hull_exact(node):
            return bounds
        (fall, rise), may_jump = self._bound_slope(node)
        fall, rise = minimum(fall, 0), maximum(rise, 0)
        # The steepest lines from the two ends meet at the extremes. Each formula is exact for the
        # end that it starts from, so rounding cannot move the bound of a monotone function.
        change, spread = end - start, rise - fall
        lowest = select(
            change > 0,
            start + fall * ((rise - change) / spread),
            end - rise * ((change - fall) / spread),
        )
        highest = select(
            change > 0,
            end - fall * ((rise - change) / spread),
            start + rise * ((change - fall) / spread),
        )
        return Bounds(
            select(may_jump, low, maximum(lowest, low)),
            select(may_jump, high, minimum(highest, high)),
        )

    def _is_hull_exact(self, node: Node) -> bool:
        """Whether the node is a function of one affine expression that occurs once."""
        while self.get_degree(node) == Degree.NONLINEAR:
            moving_args = [arg for arg in node.args if self.get_degree(arg)]
            if len(moving_args) > 1:
                return False
            node = moving_args[0]
        return True

    def _evaluate_all(self, node: Node) -> list[Node]:
        return [self.evaluate(node, index) for index in range(POINT_COUNT)]

    def _bound_slope(self, root: Node) -> _Slope:
        for node in walk(root, known=self._slopes):
            if not (degree := self.get_degree(node)):
                slope = _Slope(_NO_SLOPE, FALSE)
            elif degree == Degree.AFFINE:
                low, high = intervals.bound_values(
                    [after - before for before, after in pairwise(self._evaluate_all(node))]
                )
                slope = _Slope(Bounds(low * (POINT_COUNT - 1), high * (POINT_COUNT - 1)), FALSE)
            else:
                slope = self._apply_chain_rule(node)
            self._slopes[node] = slope
        return self._slopes[root]

    def _apply_chain_rule(self, node: Node) -> _Slope:
        if node.op in PIECEWISE_CONSTANT:
            low, high = self.bound(node)
            return _Slope(_NO_SLOPE, low < high)
        args = [self.bound(arg) for arg in node.args]
        slopes = [self._slopes[arg] for arg in node.args]
        may_jump = any_of(*(slope.may_jump for slope in slopes))
        if node.op in ("if", "min", "max"):
            a, b = args[-2:] if node.op == "min" else args[:-3:-1]
            is_first = Bounds(a.high <= b.low, a.low < b.high)
            if node.op == "if":
                is_first = intervals.bound_truth(args[0])
                may_jump = any_of(may_jump, ~is_first.low & is_first.high)
            bounds = intervals.select_bounds(is_first, slopes[-2].bounds, slopes[-1].bounds)
            return _Slope(bounds, may_jump)
        if node.op in ("pow", "tan", "atan2") or (node.op == "div" and not args[1].is_point):
            may_jump = any_of(may_jump, intervals.has_singularity(node, args))
        total = _NO_SLOPE
        for derivative, slope in zip(build_partials(node), slopes, strict=True):
            if slope.bounds is not _NO_SLOPE:
                product = intervals.multiply_bounds(self.bound(derivative), slope.bounds)
                total = product if total is _NO_SLOPE else intervals.add_bounds(total, product)
        return _Slope(total, may_jump)
