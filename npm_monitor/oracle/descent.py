"""Minimize terms over the decision variables, from their gradients.

The first step sets each variable to the limit that its derivative favours, which is exact for a linear
plant and an affine term. A descent's gap is the decrease that its gradient still allows: for a linear
plant and a convex term, no run is lower by more at that time.
"""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from npm_monitor.oracle.quasi_newton import Models, hold_signals, take_steps, update_models
from npm_monitor.oracle.worst_runs import WorstRuns
from npm_monitor.util.arrays import Bools, Floats, Ints

MAX_ITERATIONS = 60
_MAX_UNSAFE_ITERATIONS = 3  # far below 0, where only the margin's magnitude is in question
_GAP_SAFETY_FACTOR = 2  # a nonlinear plant can fall further than its gradient predicts
_GUIDE_TOLERANCE, _MIN_GUIDE_TOLERANCE = 0.02, 1e-6  # relative to a guide's value, and absolute
# A guide that stalls below this value has not converged if its gap still reaches 0.
_GUIDE_RESOLUTION = 1e-3
_MAX_STALLS = 4  # consecutive steps that predict and achieve less than
_STALL_FRACTION = 1 / 8  # this fraction of the tolerance


@dataclass
class Descents:
    """Minimizations, each of one term from one state, with a row in each array."""

    indices: Ints  # of the states
    targets: Ints  # columns: the term, and the first and last slot of its minimum; see `Request`
    variables: Floats
    value: Floats
    slot: Ints  # of the minimum
    remainder: Floats  # an estimate of the decrease that is left
    gap: Floats
    step_counts: Floats

    @classmethod
    def create(
        cls, indices: Ints, terms: Any, first: Any, last: Any, variables: Floats
    ) -> Descents:
        targets = np.column_stack(np.broadcast_arrays(terms, first, last, indices)[:3])
        value, *others = np.zeros((4, len(indices)))
        return cls(indices, targets, variables, value, targets[:, 2].copy(), *others)

    @property
    def terms(self) -> Ints:
        return self.targets[:, 0]

    def take(self, rows: Ints | Bools) -> Descents:
        return Descents(*(getattr(self, field.name)[rows] for field in fields(self)))

    def take_states(self, is_kept: Bools) -> Descents:
        """Return the descents of some states, with indices into those states alone."""
        kept = self.take(is_kept[self.indices])
        kept.indices = (np.cumsum(is_kept) - 1)[kept.indices]
        return kept

    def keep_lower(self, rows: Ints, others: Descents) -> Floats:
        """Replace each of `rows` by its lowest of `others`. Return the decreases."""
        previous_values = self.value[rows]
        np.fmin.at(self.value, rows, others.value)
        is_kept = (others.value < previous_values) & (others.value == self.value[rows])
        for field in fields(self):
            getattr(self, field.name)[rows[is_kept]] = getattr(others, field.name)[is_kept]
        return np.subtract(previous_values, others.value, np.zeros(len(rows)), where=is_kept)

    def select_lowest(self) -> Descents:
        """Return the lowest descent of each state and term."""
        order = np.lexsort((self.value, self.terms, self.indices))
        is_first = np.ones(len(order), bool)
        is_first[1:] = (np.diff(self.indices[order]) != 0) | (np.diff(self.terms[order]) != 0)
        return self.take(order[is_first])

    def join(self, other: Descents) -> Descents:
        names = [field.name for field in fields(self)]
        return Descents(*(np.concatenate([getattr(self, n), getattr(other, n)]) for n in names))


def _is_guide(worst: WorstRuns, terms: Ints) -> Bools:
    return terms >= len(worst.scenario.terms.margin) + len(worst.scenario.terms.atoms)


def compute_tolerances(worst: WorstRuns, descents: Descents, rows: Any = slice(None)) -> Floats:
    values, is_guide = descents.value[rows], _is_guide(worst, descents.terms[rows])
    guide_tolerances = np.maximum(_GUIDE_TOLERANCE * np.abs(values), _MIN_GUIDE_TOLERANCE)
    return np.where(is_guide, guide_tolerances, worst.effort.compute_tolerances(values))


def can_matter(
    worst: WorstRuns, descents: Descents, decrease: Floats, rows: Any = slice(None)
) -> Bools:
    """Return whether each descent could change the result by falling about `decrease`."""
    terms, indices, values = descents.terms[rows], descents.indices[rows], descents.value[rows]
    with np.errstate(invalid="ignore"):
        lowest = values - _GAP_SAFETY_FACTOR * decrease
    margins, roles = worst.margin[indices], worst.scenario.terms
    is_event = terms >= len(roles.margin) + len(roles.atoms) + len(roles.goals)
    if worst.scenario.property:
        is_useful = ~is_event | (values > 0)
    else:
        is_useful = np.where(
            terms < len(roles.margin),
            lowest <= np.minimum(margins, worst.effort.max_magnitude),
            (lowest <= 0) & (values > 0) & ((margins > 0) | is_event),
        )
    return np.asarray(is_useful & np.isfinite(values) & worst.is_open[indices])


def descend(worst: WorstRuns, descents: Descents, ceilings: Floats | None = None) -> None:
    """Improve `descents` in place, until each has converged or cannot matter.

    With `ceilings`, a descent also ends where it cannot get below its own.
    """
    layout = worst.layout
    models = Models.create(layout.weights, layout.schedule.load_starts[descents.targets[:, 2] + 1])
    rows = np.lexsort(
        (descents.step_counts, descents.targets[:, 2])
    )  # SIMD lanes then end together
    trials, stall_counts = descents.variables[rows], np.zeros(len(rows))
    descents.value[:], halfway_values = np.inf, descents.value

    for iteration in range(MAX_ITERATIONS):
        if not len(rows):
            break
        result = worst.differentiate(descents.indices[rows], trials, descents.targets[rows])
        with np.errstate(invalid="ignore"):
            decreases = np.fmax(descents.value[rows] - result.value, -np.inf)
        update_models(models, rows, descents.variables, trials, result.gradient, decreases)
        lowered = rows[is_lower := decreases > 0]
        descents.value[lowered] = result.value[is_lower]
        descents.slot[lowered] = layout.find_slots(result.time[is_lower])
        descents.step_counts[lowered] = result.outcome.step_counts[is_lower]
        if iteration == MAX_ITERATIONS // 2:
            halfway_values = descents.value.copy()

        gaps, tolerances = models.gaps[rows], compute_tolerances(worst, descents, rows)
        is_stalled = np.maximum(models.predicted[rows], decreases) <= _STALL_FRACTION * tolerances
        stall_counts[rows] = (stall_counts[rows] + 1) * is_stalled
        has_converged = gaps <= tolerances / 2
        is_touching = _is_guide(worst, descents.terms[rows]) & (
            descents.value[rows] < _GUIDE_RESOLUTION
        )
        descents.remainder[rows] = np.where(has_converged | is_touching, gaps, 0)
        is_open = ~has_converged & (stall_counts[rows] < _MAX_STALLS)
        if ceilings is not None:
            is_open &= descents.value[rows] - _GAP_SAFETY_FACTOR * gaps < ceilings[rows]
        if iteration >= _MAX_UNSAFE_ITERATIONS:
            is_open &= ~worst.is_far_unsafe[descents.indices[rows]]
        rows = rows[is_open & can_matter(worst, descents, gaps, rows)]
        take_steps(models, rows, trials := descents.variables[rows])
        if not iteration:
            models = models.allocate_memory(rows)
            hold_signals(trials, descents.slot[rows], layout.slots, layout.predecessors)
    descents.gap = models.gaps
    descents.remainder[rows] = np.minimum(
        models.gaps[rows], halfway_values[rows] - descents.value[rows]
    )
