"""Divide time into slots, and the unknowns into decision variables in [0, 1].

A signal has a variable for each slot: its position in its range or, for an optional jump, the final
fraction of the slot in which the jump is enabled. Every other unknown has one variable.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from npm_monitor.oracle.question import AGE, SLOT_LENGTH, SLOT_START, ClosedLoop, Kind
from npm_monitor.simulation.kernels.slots import Schedule
from npm_monitor.util.arrays import Bools, Floats, Ints

# After a takeover, the first slots have this fraction of the mean length: transients matter most.
_FIRST_SLOT_FRACTION = 0.25
_NOMINAL_VALUES = {Kind.TIME: 1.0, Kind.AGE: 1.0, Kind.JUMP: 0.0}  # otherwise 0.5


def create_times(loop: ClosedLoop, resolution: int, is_graded: bool) -> Floats:
    """Divide each interval of `loop` into a power of two of slots, about `resolution` in all."""
    times, duration = [np.zeros(1)], loop.breakpoints[-1]
    for start, end in pairwise(loop.breakpoints):
        count = 2 ** max(0, round(math.log2(resolution * math.sqrt((end - start) / duration))))
        fractions = np.arange(1, count) / count
        if is_graded and end == duration:
            fractions *= _FIRST_SLOT_FRACTION + (1 - _FIRST_SLOT_FRACTION) * fractions
        times += [start + (end - start) * fractions, np.array([end])]
    return np.concatenate(times)


class Layout:
    """The decision variables for slots with the boundaries `times`, in the order of their slots."""

    def __init__(self, loop: ClosedLoop, times: Floats, rows: Mapping[str, int]) -> None:
        self.times, self.slot_count, self.unknowns = times, len(times) - 1, loop.unknowns
        # A run would end at a slot that rounding makes empty.
        self.supports_float32 = bool(np.diff(times.astype(np.float32)).all())
        middles = (times[:-1] + times[1:]) / 2
        has_variable = np.zeros((self.slot_count, len(loop.unknowns)), bool)
        for column, u in zip(has_variable.T, loop.unknowns, strict=True):
            column[:] = (u.start < middles) & (middles < u.end) if u.is_signal else times[:-1] == 0
        self.slots, self.unknown_indices = np.nonzero(has_variable)  # for each variable
        self.variable_count = len(self.slots)
        # By slot and unknown; -1 where there is no variable.
        self.indices = np.where(
            has_variable, has_variable.cumsum().reshape(has_variable.shape) - 1, -1
        )
        self.is_jump = self.select_kinds(Kind.JUMP)
        self.is_signal = self.select_kinds(Kind.SIGNAL, Kind.AGE, Kind.JUMP)
        self.weights = np.where(self.is_signal, np.diff(times)[self.slots] / times[-1], 1.0)
        previous = self.indices[self.slots - 1, self.unknown_indices]
        self.predecessors = np.where((self.slots > 0) & ~self.is_jump, previous, -1)
        self.nominal = self.expand([_NOMINAL_VALUES.get(u.kind, 0.5) for u in loop.unknowns])
        self.schedule = self._create_schedule(loop, rows)

    def select_kinds(self, *kinds: Kind) -> Bools:
        return np.array([u.kind in kinds for u in self.unknowns], bool)[self.unknown_indices]

    def expand(self, values: Floats | list[float]) -> Floats:
        """Convert a value for each unknown, on the last axis, to constant signals."""
        return np.asarray(values, float)[..., self.unknown_indices]

    def find_slots(self, times: Floats) -> Ints:
        """Return the slot of each time. A boundary belongs to the slot that it ends."""
        return np.asarray(np.searchsorted(self.times, times) - 1).clip(0, self.slot_count - 1)

    def convert(self, variables: Floats, coarse: Layout) -> Floats:
        """Return the same runs as `variables` in the `coarse` layout, whose slots this one divides."""
        parents = coarse.find_slots((self.times[:-1] + self.times[1:]) / 2)[self.slots]
        converted = variables[:, coarse.indices[parents, self.unknown_indices]]
        if self.is_jump.any():
            slots, parents = self.slots[self.is_jump], parents[self.is_jump]
            enable_times = (
                coarse.times[parents + 1]
                - converted[:, self.is_jump] * np.diff(coarse.times)[parents]
            )
            fractions = (self.times[slots + 1] - enable_times) / np.diff(self.times)[slots]
            converted[:, self.is_jump] = fractions.clip(0, 1)
        return converted

    def _create_schedule(self, loop: ClosedLoop, rows: Mapping[str, int]) -> Schedule:
        loads = np.empty((self.variable_count, 3), np.uint64)
        loads[:, 0] = self.expand([rows[u.row] for u in loop.unknowns])
        loads[:, 1], loads[:, 2] = np.arange(self.variable_count), self.select_kinds(Kind.ERROR)
        lows = self.expand([u.low for u in loop.unknowns])
        highs = self.expand([u.high for u in loop.unknowns])
        offsets = np.where(self.is_jump, self.times[self.slots + 1], lows)
        widths = np.where(self.is_jump, -np.diff(self.times)[self.slots], highs - lows)
        taps = [[rows[row] for row in (tap.variable, *tap.rows)] for tap in loop.taps]
        delays, tap_starts = np.unique([tap.delay for tap in loop.taps], return_index=True)
        return Schedule(
            self.times,
            np.searchsorted(self.slots, np.arange(len(self.times))),
            loads,
            np.column_stack([offsets, widths]),
            np.array(taps, np.uint64).reshape(-1, 3),
            np.array([tap.is_continuous for tap in loop.taps], float),
            np.append(tap_starts, len(taps)).astype(np.uint64),
            delays,
            *(rows[row] if taps else 0 for row in (AGE, SLOT_START, SLOT_LENGTH)),
        )
