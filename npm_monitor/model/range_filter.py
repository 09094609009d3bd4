"""A fast test of a whole batch, which lets `Domain.faults` skip the columns that are in range."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from npm_monitor.util.arrays import Bools, Floats

_GROUP_ROWS = 64  # states reshaped into one row, since numpy reduces short rows slowly


class RangeFilter:
    def __init__(self, limits: Sequence[tuple[float, float]]) -> None:
        with np.errstate(over="ignore"):
            rounded = np.array(limits, np.float32).reshape(-1, 2)
        # One float32 step inwards, so that rounding cannot move a value into range.
        self._low, self._high = np.nextafter(rounded, np.array([np.inf, -np.inf], np.float32)).T

    def compute_in_range_mask(self, states: Floats) -> Bools:
        """Return which columns are certainly in range in all rows, which may be float32-rounded."""
        minima, maxima = _compute_column_extrema(states)
        return np.asarray((self._low <= minima) & (maxima <= self._high))


def _compute_column_extrema(states: Floats) -> tuple[Floats, Floats]:
    """Return each column's minimum and maximum, or NaN where it has one."""
    if states.flags.c_contiguous and (row_count := len(states) // _GROUP_ROWS * _GROUP_ROWS):
        grouped = states[:row_count].reshape(row_count // _GROUP_ROWS, -1)
        extrema = np.reshape([grouped.min(axis=0), grouped.max(axis=0)], (2 * _GROUP_ROWS, -1))
        states = np.concatenate([extrema, states[row_count:]])
    return states.min(0, initial=np.inf), states.max(0, initial=-np.inf)
