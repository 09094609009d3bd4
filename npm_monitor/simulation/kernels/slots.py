"""Start a slot of a run: load its decision variables, and look up delayed values. And the reverse."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from npm_monitor.simulation.kernels.block import compile_kernel


class Schedule(NamedTuple):
    """What happens at the start of each slot.

    A load sets a row to `offset + width * variable`, or adds that to it. A tap interpolates a
    variable's history at its delay plus the age, before the slot's start and before its end. The
    total is at least the slot's length, since the history ends at the slot's start.
    """

    times: Any  # the slots' boundaries
    load_starts: Any  # for each boundary, the index of its first load
    # Indices are unsigned, so that numba need not handle negative ones.
    loads: Any  # columns: row, index of the decision variable, whether it adds
    load_values: Any  # columns: offset, width
    taps: Any  # columns: the variable's row, and the two rows that are set
    tap_continuities: Any  # 1, or 0 for a variable that only jumps change
    tap_starts: Any  # for each of the distinct delays, the index of its first tap
    tap_delays: Any
    age_row: int
    slot_start_row: int
    slot_length_row: int


@compile_kernel
def start_slot(
    block: Any, lane: int, slot: int, schedule: Schedule, variables: Any, history: Any
) -> None:
    """`history` has a row for each slot: the tapped variables, and then the age."""
    loads, taps, times = schedule.loads, schedule.taps, schedule.times
    for index in range(schedule.load_starts[slot], schedule.load_starts[slot + 1]):
        offset, width = schedule.load_values[index, 0], schedule.load_values[index, 1]
        base = block[loads[index, 0], lane] if loads[index, 2] else 0.0
        block[loads[index, 0], lane] = base + offset + width * variables[loads[index, 1]]
    if not len(taps):
        return
    history[slot, len(taps)] = age = block[schedule.age_row, lane]
    block[schedule.slot_start_row, lane] = times[slot]
    block[schedule.slot_length_row, lane] = times[slot + 1] - times[slot]
    for tap in range(len(taps)):
        history[slot, tap] = block[taps[tap, 0], lane]
    for group in range(len(schedule.tap_delays)):
        first_tap, end_tap = schedule.tap_starts[group], schedule.tap_starts[group + 1]
        for side in range(2):
            before, after, weight = _locate(times, slot, side, schedule.tap_delays[group] + age)
            earlier, later = history[before], history[after]
            for tap in range(first_tap, end_tap):
                change = (later[tap] - earlier[tap]) * schedule.tap_continuities[tap]
                block[taps[tap, 1 + side], lane] = earlier[tap] + weight * change


@compile_kernel
def reverse_slot(
    adjoints: Any,
    lane: int,
    slot: int,
    schedule: Schedule,
    gradient: Any,
    history: Any,
    history_adjoints: Any,
) -> None:
    """Propagate `adjoints`, which are indexed like the block's rows, back through `start_slot`."""
    loads, taps, times = schedule.loads, schedule.taps, schedule.times
    for group in range(len(schedule.tap_delays)):
        delay = schedule.tap_delays[group] + history[slot, len(taps)]
        for side in range(2):
            before, after, weight = _locate(times, slot, side, delay)
            total = 0.0
            for tap in range(schedule.tap_starts[group], schedule.tap_starts[group + 1]):
                adjoint = adjoints[taps[tap, 1 + side], lane]
                adjoints[taps[tap, 1 + side], lane] = 0
                history_adjoints[before, tap] += adjoint * (1 - weight)
                history_adjoints[after, tap] += adjoint * weight
                total += adjoint * (history[after, tap] - history[before, tap])
            if after > before and delay > times[slot + 1] - times[slot]:
                adjoints[schedule.age_row, lane] -= total / (times[after] - times[before])
    for tap in range(len(taps)):
        adjoints[taps[tap, 0], lane] += history_adjoints[slot, tap]
        history_adjoints[slot, tap] = 0
    for index in range(schedule.load_starts[slot], schedule.load_starts[slot + 1]):
        gradient[loads[index, 1]] += (
            adjoints[loads[index, 0], lane] * schedule.load_values[index, 1]
        )
        adjoints[loads[index, 0], lane] = 0


@compile_kernel
def _locate(times: Any, slot: int, side: int, delay: float) -> tuple[Any, Any, float]:
    """Return the boundaries around a past time, and the later one's weight. Before 0 is as at 0."""
    time = times[slot + side] - max(delay, times[slot + 1] - times[slot])
    if time <= 0 or not slot:
        return np.uint64(0), np.uint64(0), 0.0
    after = slot
    while times[after - 1] > time:
        after -= 1
    weight = (time - times[after - 1]) / (times[after] - times[after - 1])
    return np.uint64(after - 1), np.uint64(after), weight
