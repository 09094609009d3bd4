"""The Dormand-Prince 5(4) pair, and its dense output: a quartic for each moving variable.

A variable x has the rows `#k0 x` to `#k5 x` for the stages' slopes, `#y x` and `#dy x` for the latest
stage's value and slope, and `#middle x` for the quartic's middle Bernstein control point.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise

from npm_monitor.expressions.expressions import Node, create_name, fold_nodes
from npm_monitor.simulation.kernels.block import Row

STAGE_WEIGHTS = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
ERROR_WEIGHTS = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)
# The dense output is the cubic Hermite interpolant, plus s**2 * (1 - s)**2 times this combination.
_QUARTIC_WEIGHTS = (
    -12715105075 / 11282082432,
    0,
    87487479700 / 32700410799,
    -10690763975 / 1880347072,
    701980252875 / 199316789632,
    -1453857185 / 822651844,
    69997945 / 29380423,
)
MIDDLE_WEIGHTS = tuple(
    final / 2 + (quartic + (stage == 0) - (stage == 6)) / 6
    for stage, (final, quartic) in enumerate(
        zip((*STAGE_WEIGHTS[-1], 0), _QUARTIC_WEIGHTS, strict=True)
    )
)
DENSE_KINDS = ("k0", "middle", "y", "dy")  # with x and the step size, they define the quartic
_DEGREE = 4
_H = Row.H.node


def get_row(kind: str, name: str | int) -> Node:
    return create_name(f"#{kind} {name}")


def sum_slopes(name: str, weights: Sequence[float]) -> Node:
    """Sum the stages' slopes with `weights`. The latest, unless it is the first, is in `dy`."""
    kinds = ["k0", *(f"k{stage}" for stage in range(1, len(weights) - 1)), "dy"]
    pairs = zip(kinds, weights, strict=False)
    return fold_nodes("add", (get_row(kind, name) * weight for kind, weight in pairs if weight))


def build_control_points(name: str) -> list[Node]:
    start, end, quarter = create_name(name), get_row("y", name), _H * (1 / _DEGREE)
    return [
        start,
        start + quarter * get_row("k0", name),
        get_row("middle", name),
        end - quarter * get_row("dy", name),
        end,
    ]


def build_value(name: str, fraction: Node) -> Node:
    return _evaluate_polynomial(_build_coefficients(name), fraction)


def build_rate(name: str, fraction: Node) -> Node:
    """Return the derivative by the fraction of the step."""
    coefficients = _build_coefficients(name)
    return _evaluate_polynomial([c * k for k, c in enumerate(coefficients) if k], fraction)


def build_part_control_points(name: str, start: Node, end: Node) -> list[Node]:
    """Return the control points of the part of the step between two fractions."""
    coefficients = _build_coefficients(name)
    last = _evaluate_polynomial(coefficients, end)
    for first in range(_DEGREE - 1):  # shift the origin to `start`, by Horner's rule
        for k in reversed(range(first, _DEGREE)):
            coefficients[k] = coefficients[k] + start * coefficients[k + 1]
    width = end - start
    linear, quadratic = coefficients[1] * width, coefficients[2] * (width * width)
    return [
        coefficients[0],
        coefficients[0] + linear * (1 / 4),
        coefficients[0] + (linear * (1 / 2) + quadratic * (1 / 6)),
        last - build_rate(name, end) * (width * (1 / 4)),
        last,
    ]


def _build_coefficients(name: str) -> list[Node]:
    """Return the quartic's coefficients in the fraction of the step, from the constant one on."""
    differences, coefficients = build_control_points(name), []
    for k in range(_DEGREE + 1):
        coefficients.append(differences[0] * math.comb(_DEGREE, k) if k else differences[0])
        differences = [b - a for a, b in pairwise(differences)]
    return coefficients


def _evaluate_polynomial(coefficients: Sequence[Node], x: Node) -> Node:
    total = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total
