"""Leave local minima by restarting a descent with a signal mirrored in its range.

In a nonlinear plant both limits of a signal can be locally worst, as when any roll costs lift.
The age of the baseline's feedback has no gradient where the baseline saturates, so it restarts from 0.
"""

from __future__ import annotations

import numpy as np

from npm_monitor.oracle.descent import Descents, compute_tolerances, descend
from npm_monitor.oracle.question import Kind
from npm_monitor.oracle.scenario import Scenario
from npm_monitor.oracle.worst_runs import WorstRuns
from npm_monitor.simulation.enclosures import Degree, classify_nodes

_MAX_SIGNALS = 6
_PARTS = ((0.0, 1.0), (0.0, 0.5), (0.5, 1.0))  # of a signal's slots before the minimum
_MAX_SCALES = 3  # of the margin scale; a higher margin is not in doubt
_MAX_ROUNDS = 3


def restart_mirrored(worst: WorstRuns, descents: Descents) -> None:
    """Replace each descent by a lower one that starts from a mirrored copy, if there is one."""
    layout, indices = worst.layout, descents.indices
    is_near = ~worst.is_far_unsafe & (worst.margin < _MAX_SCALES * worst.effort.scale)
    rows = np.flatnonzero(is_near[indices] & worst.is_open[indices])
    for _ in range(_MAX_ROUNDS if (moves := _list_moves(worst.scenario)) else 0):
        if not len(rows):
            return
        masks = []
        for unknown_index, start, end in moves:
            is_used = (layout.unknown_indices == unknown_index) & (
                layout.slots <= descents.slot[rows, None]
            )
            fractions = (is_used.cumsum(axis=1) - 0.5) / is_used.sum(axis=1, keepdims=True).clip(1)
            masks.append(is_used & (start <= fractions) & (fractions < end))
        rows, is_mirrored = np.tile(rows, len(moves)), np.concatenate(masks)
        restarts = descents.take(rows)
        # A signal that is still at its midpoint had no gradient, as behind a rate limit.
        limits = np.repeat([float(end == 1) for *_, end in moves], len(rows) // len(moves))
        mirrored = np.where(restarts.variables == 0.5, limits[:, None], 1 - restarts.variables)
        mirrored[:, layout.select_kinds(Kind.AGE)] = 0
        restarts.variables = np.where(is_mirrored, mirrored, restarts.variables)
        descend(worst, restarts, ceilings=descents.value[rows])
        tolerances = compute_tolerances(worst, descents, rows)
        rows = np.unique(rows[descents.keep_lower(rows, restarts) > tolerances])


def _list_moves(scenario: Scenario) -> list[tuple[int, float, float]]:
    """Return unknowns with the parts to mirror: none for a linear plant, and fewer for disturbances."""
    system, model = scenario.system, scenario.model
    signals = {u.row: i for i, u in enumerate(scenario.loop.unknowns) if u.kind == Kind.SIGNAL}
    roots = [*system.flow.values(), *system.terms[: system.margin_term_count]]
    degrees = classify_nodes(roots, {*system.flow, *signals})
    if not system.resets and all(degrees[root] <= Degree.AFFINE for root in roots):
        return []
    inputs = [name for name in model.inputs if name in signals]
    disturbances = [name for name in model.disturbances if name in signals]
    ages = [(i, *_PARTS[0]) for i, u in enumerate(scenario.loop.unknowns) if u.kind == Kind.AGE]
    return ages + [
        (signals[name], *part)
        for name in [*inputs, *disturbances][:_MAX_SIGNALS]
        for part in (_PARTS if name in inputs or not inputs else _PARTS[:1])
    ]
