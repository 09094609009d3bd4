"""Start descents whose signals lead to a jump, and then switch to what is worst after it.

A gradient misses those runs. Until the signals switch, the jump may be harmless, so a step avoids it.
And a signal is constant within the jump's slot, so a descent delays the jump to that slot's end.
"""

from __future__ import annotations

import numpy as np

from npm_monitor.oracle.descent import Descents, descend
from npm_monitor.oracle.worst_runs import WorstRuns
from npm_monitor.util.arrays import Bools, Floats, Ints


def adapt_to_jump(worst: WorstRuns, descents: Descents, event: int, jump: int) -> Floats:
    """Enable `jump`, whose guide is the term `event`, and set each later signal to its worst limit.

    Return the effect of the slot after the jump: an estimate of what a switch at the jump could add.
    """
    layout = worst.layout
    is_enabling = [u.row == f"#enable_time {jump}" for u in worst.scenario.loop.unknowns]
    descents.variables[:, np.array(is_enabling)[layout.unknown_indices]] = 1
    offsets = layout.slots - _find_jump_slots(worst, descents, event)[:, None]
    gradient = _move_to_limits(worst, descents, descents.terms, descents.slot, offsets > 0)
    return np.asarray(np.nansum(np.abs(gradient), axis=1, where=offsets == 1))


def restart_with_earlier_jumps(worst: WorstRuns, descents: Descents) -> Floats:
    """Replace each descent by one that reaches a jump as early as possible, if that is lower.

    Return how far each may fall with shorter slots, or 0 if that cannot change its sign.
    """
    terms, decreases = worst.scenario.terms, np.zeros(len(descents.value))
    for event, jump in zip(terms.events, terms.guided_jumps, strict=False):
        rows = np.flatnonzero(worst.margin[descents.indices] > 0)
        slots = _find_jump_slots(worst, descents.take(rows), event)
        is_jumping = (slots > 0) & (slots <= descents.slot[rows])
        if not is_jumping.any():
            continue
        rows, slots = rows[is_jumping], slots[is_jumping]
        restarts = descents.take(rows)
        _move_to_limits(worst, restarts, np.full(len(rows), event), slots - 1, True)
        decreases[rows] += adapt_to_jump(worst, restarts, event, jump)
        descend(worst, restarts, ceilings=descents.value[rows])
        descents.keep_lower(rows, restarts)
    return np.where(decreases >= np.abs(descents.value), decreases, 0)


def _find_jump_slots(worst: WorstRuns, descents: Descents, event: int) -> Ints:
    """Return the first slot in which each run reaches the term `event`, or 0 if it never does."""
    minima = worst.simulate(descents.indices, descents.variables, has_minima=True).minima
    return np.asarray((minima[:, :, event] <= 0).argmax(axis=1))


def _move_to_limits(
    worst: WorstRuns, descents: Descents, terms: Ints, slots: Ints, is_free: Bools | bool
) -> Floats:
    """Set the free variables to the limits that lower `terms` after `slots`. Return the gradient."""
    targets = np.column_stack([terms, slots + 1, slots])
    gradient = worst.differentiate(descents.indices, descents.variables, targets).gradient
    is_moved = is_free & (np.abs(gradient) > 0)
    descents.variables[is_moved] = gradient[is_moved] < 0
    return gradient
