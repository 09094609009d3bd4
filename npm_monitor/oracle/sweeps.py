"""Search without a gradient: over optional jumps, constants, and signals that enter comparisons."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from npm_monitor.oracle.question import Kind
from npm_monitor.oracle.worst_runs import WorstRuns
from npm_monitor.util.arrays import Bools, Floats, Ints

_CONSTANT_VALUES = np.linspace(0, 1, 17)
# For a signal, by the number of blocks of time in which it is set separately.
_BLOCK_VALUES = {1: (0, 0.25, 0.5, 0.75, 1), 4: (0, 0.5, 1), 16: (0, 1), 64: (0, 1)}
_MAX_SPECULATIVE_BLOCKS = 16  # more are tried only if these lowered the margin
_MAX_REPEATS = 6
_JUMP_VALUES = (0.5, 1.0)  # of a single jump: enabled from the middle of a slot, or from its start
_JUMP_SHIFTS = (1 / 4, 1 / 16, 1 / 64)  # of a slot
_SHIFT_MULTIPLES = (-2, -1, 1, 2)
_MAX_VALUES_PER_CALL = 1 << 22  # bounds the memory of the moves


def sweep_unknowns(worst: WorstRuns, indices: Ints) -> None:
    """Set each swept unknown to other values, in ever shorter blocks of time."""
    layout, swept = worst.layout, worst.scenario.swept_unknowns
    longest = max(np.count_nonzero(layout.unknown_indices == index) for index in swept)
    for block_count, values in _BLOCK_VALUES.items():
        moves = _list_moves(worst, block_count, values)
        improved = _repeat(worst, indices, partial(_apply_moves, worst, *moves))
        if block_count >= longest:
            return
        indices = improved if block_count >= _MAX_SPECULATIVE_BLOCKS else indices


def sweep_jumps(worst: WorstRuns, indices: Ints) -> None:
    """Enable and disable each optional jump in each slot where its guard holds, then shift it."""
    _toggle_jumps(worst, indices, np.tile(worst.layout.nominal, (len(indices), 1)), _JUMP_VALUES)
    indices = indices[worst.variables[indices][:, worst.layout.is_jump].any(axis=1)]
    _repeat(worst, indices, lambda rows: _toggle_jumps(worst, rows, worst.variables[rows], (0, 1)))
    is_possible = _find_possible_jumps(worst, indices, worst.variables[indices])
    for shift in _JUMP_SHIFTS:
        is_possible[~_shift_jumps(worst, indices, is_possible, shift)] = False


def _repeat(worst: WorstRuns, indices: Ints, sweep: Callable[[Ints], None]) -> Ints:
    """Repeat `sweep` for the states that it improves. Return those that it ever improved."""
    improved = indices[:0]
    for repeat in range(_MAX_REPEATS):
        if not len(indices := indices[worst.is_open[indices]]):
            break
        margins = worst.margin[indices]
        sweep(indices)
        with np.errstate(invalid="ignore"):
            decreases = margins - worst.margin[indices]
        indices = indices[decreases > worst.effort.compute_tolerances(margins)]
        improved = improved if repeat else indices
    return improved


def _list_moves(
    worst: WorstRuns, block_count: int, values: Sequence[float]
) -> tuple[Bools, Floats]:
    """Return for each move the variables that it sets, and their value."""
    layout, masks, move_values = worst.layout, [], []
    for unknown_index in worst.scenario.swept_unknowns:
        (variables,) = np.nonzero(layout.unknown_indices == unknown_index)
        is_signal = worst.scenario.loop.unknowns[unknown_index].is_signal
        for block in np.array_split(variables, min(block_count, len(variables))):
            for value in values if is_signal else _CONSTANT_VALUES:
                masks.append(np.isin(np.arange(layout.variable_count), block))
                move_values.append(value)
    return np.array(masks, bool), np.array(move_values)


def _apply_moves(worst: WorstRuns, masks: Bools, values: Floats, indices: Ints) -> None:
    """Try each move alone, and then all improving ones together."""
    for part in np.array_split(indices, 1 + len(indices) * masks.size // _MAX_VALUES_PER_CALL):
        combined, margins = worst.variables[part], worst.margin[part]
        moved = np.where(masks, values[:, None], combined[:, None]).reshape(-1, masks.shape[1])
        results = worst.simulate(np.repeat(part, len(masks)), moved).margin.reshape(-1, len(masks))
        is_improving = results < margins[:, None]
        rows = np.flatnonzero(is_improving.sum(axis=1) > 1)
        for moves in np.argsort(-results[rows], axis=1, kind="stable").T:  # the best one last
            is_set = masks[moves] & is_improving[rows, moves, None]
            combined[rows] = np.where(is_set, values[moves, None], combined[rows])
        worst.simulate(part[rows], combined[rows])


def _find_possible_jumps(worst: WorstRuns, indices: Ints, variables: Floats) -> Bools:
    """Return for each run and variable whether it is a jump whose guard holds within its slot."""
    layout, scenario = worst.layout, worst.scenario
    minima = worst.simulate(indices, variables, has_minima=True, is_exact=True).minima
    jump_numbers = np.cumsum([unknown.kind == Kind.JUMP for unknown in scenario.loop.unknowns]) - 1
    terms = scenario.terms.optional_guards[jump_numbers[layout.unknown_indices]]
    return np.asarray(layout.is_jump & (minima[:, layout.slots, terms] <= 0))


def _toggle_jumps(
    worst: WorstRuns, indices: Ints, variables: Floats, values: Sequence[float]
) -> None:
    is_possible = _find_possible_jumps(worst, indices, variables)
    for value in values:
        rows, columns = np.nonzero(is_possible & (variables != value))
        moved = variables[rows]
        moved[np.arange(len(rows)), columns] = value
        worst.simulate(indices[rows], moved)


def _shift_jumps(worst: WorstRuns, indices: Ints, is_possible: Bools, shift: float) -> Bools:
    """Move each time from which a jump is enabled by multiples of `shift` slots.

    Return for each of `indices` whether that changed a margin, in either direction.
    """
    layout = worst.layout
    variables = worst.variables[indices]
    rows, columns = np.nonzero(is_possible & (variables > 0))
    rows, columns = (np.repeat(x, len(_SHIFT_MULTIPLES)) for x in (rows, columns))
    offsets = np.resize(_SHIFT_MULTIPLES, len(rows)) * shift
    positions = layout.slots[columns] + 1 - variables[rows, columns] + offsets
    slots = np.floor(positions).astype(int).clip(0, layout.slot_count - 1)
    new_columns = layout.indices[slots, layout.unknown_indices[columns]]
    moved, moves = variables[rows], np.arange(len(rows))
    moved[moves, columns] = 0
    moved[moves, new_columns] = (slots + 1 - positions).clip(0, 1)
    is_possible[rows, new_columns] = True
    margins = worst.margin[indices[rows]]
    with np.errstate(invalid="ignore"):
        changes = np.abs(worst.simulate(indices[rows], moved).margin - margins)
    return np.isin(
        np.arange(len(indices)), rows[changes > worst.effort.compute_tolerances(margins)]
    )
