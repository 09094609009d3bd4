"""Readings that only shift the margin, such as an altitude or the distance to an obstacle.

Where nothing in the plant depends on a reading, a run from another value of it is the same run,
shifted. If each failure mode (a term of the unsafe set) is linear in it, the margin is the minimum of
`slope * reading + rest`, and only the rest is left to learn.
"""

from __future__ import annotations

import numpy as np

from npm_monitor.expressions.expressions import Node, build_margin, find_names, walk
from npm_monitor.model.domain import Variable
from npm_monitor.model.spec import Model, Question
from npm_monitor.simulation.system import split_margin_terms
from npm_monitor.util.arrays import Floats

_MAX_FAILURE_MODES = 32


def compute_margin_slopes(model: Model, question: Question) -> Floats | None:
    """Return the margin's slope in each variable (a row), for each distinct failure mode (a column).

    The row of a variable that does more than shift is 0. Return None where all do.
    """
    if not model.unsafe or not model.flow:
        return None
    terms = split_margin_terms(build_margin(model.unsafe))
    dependencies = _find_dynamics_dependencies(model, question)

    def compute_row(variable: Variable) -> list[float]:
        if not (
            variable.name in dependencies or variable.input or variable.wrap or variable.values
        ):
            slopes = [_compute_constant_slope(term, variable.name) for term in terms]
            if np.isfinite(slopes).all():
                return slopes
        return [0.0] * len(terms)

    slopes = np.unique(
        [compute_row(variable) for variable in model.get_variables(question)], axis=1
    )
    return slopes if slopes.any() and slopes.shape[1] <= _MAX_FAILURE_MODES else None


def _find_dynamics_dependencies(model: Model, question: Question) -> set[str]:
    """Return the names that a trajectory depends on, and those that jumps reset."""
    controller = model.baseline if question == "takeover" else model.advanced
    roots = [*model.flow.values(), *(controller.outputs.values() if controller else ())]
    roots += [node for jump in model.jumps for node in (jump.guard, *jump.resets.values())]
    roots += [model.invariant] if model.invariant else []
    return {*find_names(*roots), *(name for jump in model.jumps for name in jump.resets)}


def _compute_constant_slope(term: Node, name: str) -> float:
    """Return the derivative by a name if it is constant, and otherwise NaN."""
    slopes: dict[Node, float] = {}
    for node in walk(term):
        args = [slopes[arg] for arg in node.args]
        factors = [arg.value if arg.op == "number" else np.nan for arg in node.args]
        if not any(args):
            slopes[node] = float(node.op == "name" and node.value == name)
        elif node.op in ("add", "sub"):
            slopes[node] = args[0] + (args[1] if node.op == "add" else -args[1])
        elif node.op == "neg":
            slopes[node] = -args[0]
        elif node.op == "mul":
            slopes[node] = args[0] * factors[1] if args[0] else args[1] * factors[0]
        elif node.op == "div" and factors[1]:
            slopes[node] = args[0] / factors[1]
        else:
            slopes[node] = np.nan
    return slopes[term]
