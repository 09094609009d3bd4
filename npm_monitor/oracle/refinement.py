"""Divide the slots of each state's lowest descents, until its margin converges."""

from __future__ import annotations

import numpy as np

from npm_monitor.oracle.descent import Descents, can_matter, compute_tolerances, descend
from npm_monitor.oracle.jump_starts import restart_with_earlier_jumps
from npm_monitor.oracle.layout import Layout
from npm_monitor.oracle.restarts import restart_mirrored
from npm_monitor.oracle.worst_runs import WorstRuns
from npm_monitor.simulation.kernels.block import Status
from npm_monitor.util.arrays import Bools, Floats

_REFINEMENT_FACTOR = 4
# Of the last change: what further refinement can add. It is 1/15 where the error is of second order
# in a slot's length, as is usual, and 1/3 where it is of first order.
_REMAINING_FRACTION = 1 / 6
_OBSERVED_SCALES = 4  # of the margin scale: the values whose changes estimate the layout error
_MAX_SLOT_COUNT = 32_768
_MAX_VARIABLE_COUNT = 262_144
_MAX_STEPS_PER_SLOT = 4  # longer slots can hide dynamics that a faster signal would excite
_MAX_STEP_BASED_SLOT_COUNT = 1024  # beyond it, many steps mean stiffness or a sliding mode
# A descent is refined if it is this near to the margin, relative to the margin scale; for a guide, to 0.
_REFINED_DISTANCE = 0.03
_WINDOW_EXTENSION = 1 / 16  # of the slots: how far a refined descent's minimum may move later
_SHIFT_SLOT_COUNT = 2
_MAX_SHIFTS = 12
_PROPERTY_ROUNDS = 3


def refine(worst: WorstRuns, descents: Descents, resolution: int) -> list[WorstRuns]:
    """Refine until no descent changes by more than its tolerance. Group the states by their layout."""
    descents = descents.join(_locate_margins(worst)).select_lowest()
    is_margin = descents.terms < len(worst.scenario.terms.margin)
    distances = _REFINED_DISTANCE * np.where(
        is_margin, worst.effort.scale + np.abs(descents.value), 1
    )
    is_near = can_matter(worst, descents, distances + descents.remainder)
    descents, reserve = descents.take(is_near), descents.take(~is_near & is_margin)
    restart_mirrored(worst, _widen_windows(descents, worst.layout))
    _descend_in_time(worst, descents)
    groups, effort = [], worst.effort
    changes: Floats = np.zeros(len(descents.value))
    is_unconverged = _has_signals(worst.layout) & np.isfinite(descents.value)
    is_unconverged &= ~worst.is_deeply_unsafe[descents.indices]
    while True:
        is_unconverged &= worst.is_open[descents.indices]
        is_refined = np.zeros(len(worst.states), bool)
        is_refined[descents.indices[is_unconverged]] = _can_refine(worst.layout)
        unresolved = np.where(
            is_unconverged, np.abs(changes), changes.clip(0) * _REMAINING_FRACTION
        )
        _set_remainders(worst, descents, descents.remainder + unresolved, ~is_refined)
        groups.append(worst.take(~is_refined))
        if not is_refined.any():
            return groups
        resolution *= _REFINEMENT_FACTOR
        coarse = worst.layout
        worst = worst.take(is_refined).refine(worst.scenario.get_layout(resolution))
        descents, changes = _descend_finer(worst, descents.take_states(is_refined), coarse)
        if len(groups) == 1:
            # The other terms may have been as wrong in the first layout as the lowest ones.
            errors = np.full(len(worst.states), effort.layout_error)
            reserve = reserve.take_states(is_refined)
            np.maximum.at(errors, descents.indices, np.abs(changes))
            reserve = reserve.take(
                can_matter(worst, reserve, reserve.gap + errors[reserve.indices])
            )
            reserve, reserve_changes = _descend_finer(worst, reserve, coarse)
            descents, changes = descents.join(reserve), np.concatenate([changes, reserve_changes])
            is_observed = np.abs(descents.value) < _OBSERVED_SCALES * effort.scale
            is_observed &= descents.terms < len(worst.scenario.terms.margin)
            effort.max_layout_change = float(changes[is_observed].max(initial=0))
        is_unconverged = _find_unconverged(worst, descents, changes)


def _descend_finer(worst: WorstRuns, descents: Descents, coarse: Layout) -> tuple[Descents, Floats]:
    """Continue descents from the `coarse` layout. Also return how far each fell, or may yet fall."""
    descents.variables = worst.layout.convert(descents.variables, coarse)
    descents.slot = worst.layout.find_slots(coarse.times[descents.slot + 1])
    previous_values = descents.value.copy()
    _descend_in_time(worst, descents)
    decreases = restart_with_earlier_jumps(worst, descents)
    with np.errstate(invalid="ignore"):
        changes = np.nan_to_num(previous_values - descents.value, posinf=0, neginf=0)
    return descents, np.where(decreases > np.abs(changes), decreases, changes)


def _find_unconverged(worst: WorstRuns, descents: Descents, changes: Floats) -> Bools:
    is_unconverged = np.abs(changes) * _REMAINING_FRACTION > compute_tolerances(worst, descents)
    is_unconverged &= can_matter(worst, descents, np.abs(changes))
    is_unconverged &= ~worst.is_far_unsafe[descents.indices]
    if worst.layout.slot_count < _MAX_STEP_BASED_SLOT_COUNT:
        is_coarse = descents.step_counts > _MAX_STEPS_PER_SLOT * (descents.targets[:, 2] + 1)
        is_unconverged |= is_coarse & (worst.margin[descents.indices] > 0)
    return np.asarray(is_unconverged)


def refine_property(
    worst: WorstRuns, resolution: int, approaches: Descents | None = None
) -> list[WorstRuns]:
    """Refine until the lower bound of the robustness converges, and its sign is certain.

    `approaches` are descents that came near to an event. They continue in the second layout.
    """
    groups, previous_margins = [], np.full(len(worst.states), np.inf)
    while True:
        indices = np.arange(len(worst.states))
        for _ in range(_PROPERTY_ROUNDS * worst.scenario.has_gradient):
            descend(worst, descents := _locate_margins(worst))
            worst.simulate(descents.indices, descents.variables)
        upper_margins = worst.simulate(indices, worst.variables.copy()).upper_margin
        with np.errstate(invalid="ignore"):
            changes = previous_margins - worst.margin
        is_undecided = np.where(worst.margin > 0, changes > worst.margin, upper_margins > 0)
        is_inaccurate = np.abs(changes) > worst.effort.compute_tolerances(worst.margin)
        is_inaccurate &= np.abs(worst.margin) < worst.effort.max_magnitude
        is_refined = (is_undecided | is_inaccurate) & _can_refine(worst.layout)
        worst.failure[is_undecided & ~is_refined] = Status.SEARCH_UNCONVERGED
        worst.remainder = np.where(is_undecided & ~is_refined, worst.margin.clip(0), 0)
        groups.append(worst.take(~is_refined))
        if not is_refined.any():
            return groups
        resolution, previous_margins = resolution * _REFINEMENT_FACTOR, worst.margin[is_refined]
        coarse = worst.layout
        worst = worst.take(is_refined).refine(worst.scenario.get_layout(resolution))
        if approaches:
            approaches = approaches.take_states(is_refined)
            is_near = approaches.value <= 2 * (_REFINED_DISTANCE + approaches.remainder)
            _descend_finer(worst, approaches.take(is_near), coarse)
            approaches = None


def _locate_margins(worst: WorstRuns) -> Descents:
    """Return a descent for the term and the slot that give each open state's margin."""
    indices, terms = np.flatnonzero(worst.is_open), worst.scenario.terms
    variables = worst.variables[indices]
    outcome = worst.simulate(indices, variables, has_minima=True)
    candidates = terms.atoms[: len(terms.atoms) // 2] if worst.scenario.property else terms.margin
    with np.errstate(invalid="ignore"):
        distances = np.abs(outcome.minima[:, :, candidates] - outcome.margin[:, None, None])
    flat_distances = distances.reshape(len(indices), worst.layout.slot_count * len(candidates))
    slots, columns = np.divmod(flat_distances.argmin(axis=1), len(candidates))
    descents = Descents.create(indices, candidates[columns], slots, slots, variables)
    descents.value[:] = outcome.margin
    return descents


def _widen_windows(descents: Descents, layout: Layout) -> Descents:
    last = descents.slot + 1 + int(_WINDOW_EXTENSION * layout.slot_count)
    descents.targets[:, 1], descents.targets[:, 2] = 0, np.minimum(last, layout.slot_count - 1)
    return descents


def _descend_in_time(worst: WorstRuns, descents: Descents) -> None:
    """Descend with the time of the minimum free, and then at earlier and later times.

    Where signals switch, a run has its minimum at the time that it was optimized for. A better time
    needs all switches to move together, which no single gradient step shows.
    """
    layout = worst.layout
    descend(worst, _widen_windows(descents, layout))
    is_before_minimum = (layout.predecessors >= 0) & (layout.slots <= descents.slot[:, None])
    changes = descents.variables != descents.variables[:, layout.predecessors]
    rows = np.flatnonzero((changes & is_before_minimum).any(axis=1))
    rows = rows[~worst.is_far_unsafe[descents.indices[rows]]]
    rows, shifts = (
        np.repeat(rows, 2),
        np.resize([-_SHIFT_SLOT_COUNT, _SHIFT_SLOT_COUNT], 2 * len(rows)),
    )
    for _ in range(_MAX_SHIFTS):
        slots = (descents.slot[rows] + shifts).clip(0, layout.slot_count - 1)
        is_useful = can_matter(worst, descents, np.abs(descents.value[rows]), rows)
        is_useful &= slots != descents.slot[rows]
        if not is_useful.any():
            break
        rows, shifts, slots = rows[is_useful], shifts[is_useful], slots[is_useful]
        shifted = descents.take(rows)
        shifted.targets[:, 1], shifted.targets[:, 2] = slots + 1, slots
        descend(worst, shifted, ceilings=descents.value[rows])
        tolerances = compute_tolerances(worst, descents, rows)
        is_continued = descents.keep_lower(rows, shifted) > tolerances / 4
        rows, shifts = rows[is_continued], shifts[is_continued]
    has_entered = np.isin(descents.terms, worst.scenario.terms.events) & (descents.value <= 0)
    worst.simulate(descents.indices[has_entered], descents.variables[has_entered])


def _set_remainders(
    worst: WorstRuns, descents: Descents, remainders: Floats, is_final: Bools
) -> None:
    """Lower each final margin by what its descents may have left, and report it where that decides."""
    is_margin, lowest = descents.terms < len(worst.scenario.terms.margin), worst.margin.copy()
    bounds = descents.value - remainders
    is_in_reach = ~is_margin & (bounds <= 0) & (descents.value > 0)
    bounds = np.where(is_margin, bounds, np.where(is_in_reach, 0, np.inf))
    np.minimum.at(lowest, descents.indices, bounds)
    with np.errstate(invalid="ignore"):
        worst.remainder = np.where(is_final & (lowest < worst.margin), worst.margin - lowest, 0)
    is_undecided = (worst.margin > 0) & (lowest <= 0) & (worst.remainder > worst.effort.tolerance)
    worst.failure[is_undecided] = Status.SEARCH_UNCONVERGED


def _has_signals(layout: Layout) -> bool:
    return bool((layout.is_signal & ~layout.is_jump).any() or len(layout.schedule.taps))


def _can_refine(layout: Layout) -> bool:
    return (
        layout.slot_count * _REFINEMENT_FACTOR <= _MAX_SLOT_COUNT
        and layout.variable_count * _REFINEMENT_FACTOR <= _MAX_VARIABLE_COUNT
    )
