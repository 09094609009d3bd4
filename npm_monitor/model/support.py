"""The part of the variables' ranges that a bundle's data covers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from npm_monitor.errors import InputError
from npm_monitor.util.arrays import Bools, Floats, Ints

ARRAYS = ("support_pairs", "support_grids", "support_metric", "support_centres")
_CHUNK_ROWS = 512  # rows at once, so that their distances to the centres stay in the cache


class Support:
    """Two tests on a state whose variables are scaled to [0, 1]. It is covered if it passes both.

    Each of `support_pairs` is two variables and the cell count of each; the state's cell
    in that pair's grid must be marked. And the state times `support_metric` must be within 1 of one
    of `support_centres`, unless there are none. Grids detect gaps that distances miss in many
    dimensions, and distances detect dependencies among three or more variables.
    """

    def __init__(self, spans: Sequence[tuple[float, float]], arrays: Mapping[str, Floats]) -> None:
        pairs, grids, metric, centres = (np.asarray(arrays.get(n, ()), float) for n in ARRAYS)
        variable_count = len(spans)
        if not (
            grids.ndim == 3
            and pairs.shape == (len(grids), 4)
            and metric.shape == (variable_count, variable_count)
            and centres.shape[1:] == (variable_count,)
            and (
                (pairs >= (0, 0, 1, 1))
                & (pairs <= (variable_count - 1, variable_count - 1, *grids.shape[1:]))
            ).all()
        ):
            raise InputError("the bundle's support arrays do not fit its variables; train it again")
        self._low, high = np.transpose(spans)
        self._scale = 1 / np.where(high > self._low, high - self._low, 1)
        self._axes = [(low, scale) for low, scale in np.c_[self._low, self._scale].tolist()]
        self._grids = [
            (*pair, grid > 0) for pair, grid in zip(pairs.astype(int).tolist(), grids, strict=True)
        ]
        self._metric, self._doubled_centres = metric, np.ascontiguousarray(2 * centres.T)
        self._squared_norms = np.square(centres).sum(axis=1)

    def covers(self, state: Sequence[float]) -> bool:
        """Return whether a state that is within the ranges is near the data."""
        scaled = [
            (value - low) * scale for value, (low, scale) in zip(state, self._axes, strict=True)
        ]
        for row_variable, column_variable, row_count, column_count, grid in self._grids:
            row = min(int(scaled[row_variable] * row_count), row_count - 1)
            column = min(int(scaled[column_variable] * column_count), column_count - 1)
            if not grid[row, column]:
                return False
        return not len(self._squared_norms) or bool(self._is_near_centre(np.array(scaled)))

    def compute_coverage_mask(self, states: Floats) -> Bools:
        """`covers`, on one state per row. The result is undefined for a state outside the ranges."""
        covered = np.ones(len(states), bool)
        if not self._grids and not len(self._squared_norms):
            return covered
        with np.errstate(over="ignore"):
            scaled = np.nan_to_num((states - self._low) * self._scale).clip(0, 1)
        for row_variable, column_variable, row_count, column_count, grid in self._grids:
            covered &= grid[
                compute_cell_indices(scaled[:, row_variable], row_count),
                compute_cell_indices(scaled[:, column_variable], column_count),
            ]
        if len(self._squared_norms):
            for start in range(0, len(scaled), _CHUNK_ROWS):
                covered[start : start + _CHUNK_ROWS] &= self._is_near_centre(
                    scaled[start : start + _CHUNK_ROWS]
                )
        return covered

    def _is_near_centre(self, scaled: Floats) -> Bools:
        """Return whether min |p - c|^2 <= 1, expanded as |c|^2 - 2 p.c + |p|^2 over centres c."""
        point = scaled @ self._metric
        squared_distance = (self._squared_norms - point @ self._doubled_centres).min(axis=-1)
        squared_distance += (point * point).sum(axis=-1)
        return squared_distance <= 1  # type: ignore[no-any-return]


def compute_cell_indices(scaled: Floats, cell_count: int) -> Ints:
    """Return each value's index among `cell_count` equal cells of [0, 1]."""
    return np.minimum((scaled * cell_count).astype(np.intp), cell_count - 1)
