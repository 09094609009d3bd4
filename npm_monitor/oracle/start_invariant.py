"""Keep reading errors, hidden variables and parameters from starting a run outside the invariant."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from npm_monitor.expressions.evaluation import create_array_evaluator
from npm_monitor.expressions.expressions import find_names
from npm_monitor.model.spec import Model
from npm_monitor.oracle.layout import Layout
from npm_monitor.oracle.question import Unknown
from npm_monitor.util.arrays import Bools, Floats

_BISECTION_COUNT = 16


class StartInvariant:
    def __init__(self, model: Model) -> None:
        assert model.invariant
        self._names, self._nominal_values = find_names(model.invariant), model.nominal_values
        self._evaluate = create_array_evaluator(model.invariant)

    def project_starts(
        self, layout: Layout, readings: Mapping[str, Floats], variables: Floats
    ) -> Floats:
        """Return `variables`, with each start that is outside the invariant moved to its boundary.

        Each unknown in turn moves from its nominal value as far toward its own as the invariant allows.
        """
        indices = [
            i for i, u in enumerate(layout.unknowns) if u.row in self._names and not u.is_signal
        ]
        if not indices:
            return variables
        columns, unknowns = layout.indices[0, indices], [layout.unknowns[i] for i in indices]
        rows = np.flatnonzero(~self._contains_starts(readings, unknowns, variables[:, columns]))
        if not len(rows):
            return variables
        readings, variables = {x: column[rows] for x, column in readings.items()}, variables.copy()
        nominal = [
            (self._nominal_values.get(u.row, 0) - u.low) / (u.high - u.low) for u in unknowns
        ]
        starts = np.tile(nominal, (len(rows), 1))
        for start, column in zip(starts.T, columns, strict=True):
            inside, outside = start.copy(), variables[rows, column]
            for iteration in range(_BISECTION_COUNT):
                start[:] = (inside + outside) / 2 if iteration else outside
                is_inside = self._contains_starts(readings, unknowns, starts)
                inside[is_inside], outside[~is_inside] = start[is_inside], start[~is_inside]
            start[:] = variables[rows, column] = inside
        return variables

    def _contains_starts(
        self, readings: Mapping[str, Floats], unknowns: Sequence[Unknown], starts: Floats
    ) -> Bools:
        values = {**self._nominal_values, **readings}
        for u, start in zip(unknowns, starts.T, strict=True):
            values[u.row] = readings.get(u.row, 0.0) + u.low + (u.high - u.low) * start
        return np.asarray(self._evaluate(values) == 1)
