"""Which end of each signal's range lowers a term of the margin, from short simulated takeovers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from npm_monitor.expressions.evaluation import create_array_evaluator
from npm_monitor.expressions.expressions import build_margin
from npm_monitor.model.influence import find_influential_names
from npm_monitor.model.spec import Interval, Model
from npm_monitor.simulation.simulator import Runs, Simulator
from npm_monitor.simulation.system import split_margin_terms
from npm_monitor.util.arrays import Floats

_PRECISION = -1  # only the sign of a difference is used
_TIME_SCALE_FACTOR = 4  # of a prediction's duration; allows steps of half that duration
_TIE_TOLERANCE = 1e-3  # of the largest effect; a smaller one may be integration error


class Directions(NamedTuple):
    """Arrays of shape (signals, missions): 1 for the upper limit, -1 for the lower, 0 for a tie."""

    inputs: Floats
    advanced_disturbances: Floats  # before the takeover
    baseline_disturbances: Floats  # after it
    errors: Floats  # with these the state appears safer than it is


class Sensitivity:
    """Finite differences through the flow. `simulator` has the baseline compiled in."""

    def __init__(self, model: Model, simulator: Simulator) -> None:
        assert model.takeover and model.unsafe
        self._simulator, self._latency = simulator, model.takeover.latency
        terms = split_margin_terms(build_margin(model.unsafe))
        self._terms = [create_array_evaluator(term) for term in terms]
        self.term_count = len(terms)
        names = find_influential_names(model, model.baseline, [model.unsafe])
        self.inputs = model.inputs
        self.disturbances = {k: limits for k, limits in model.disturbances.items() if k in names}
        self.errors = {k: (-v.error, v.error) for k, v in model.read.items() if v.error}
        groups = (self.inputs, self.disturbances, self.disturbances, self.errors)
        self.group_ends = np.cumsum([len(group) for group in groups])

    def compute_directions(
        self, values: Mapping[str, Floats], weights: Floats, lookahead: float
    ) -> Floats:
        """Return the concatenated `Directions` that lower the sum of terms times `weights`.

        The inputs in `values` act for the latency, and then the baseline for `lookahead` seconds.
        Each signal has one run at either limit. `weights` has the shape (terms, missions).
        """
        shape = (self.group_ends[-1], 2, weights.shape[1])
        time_scale = _TIME_SCALE_FACTOR * (self._latency + lookahead)
        runs = Runs(self._simulator, int(np.prod(shape)), {}, time_scale, _PRECISION)

        def get_rows(name: str) -> Floats:
            return runs[name].reshape(shape)

        def vary_signals(ranges: Mapping[str, Interval], start: int) -> None:
            for index, (name, limits) in enumerate(ranges.items(), start):
                get_rows(name)[:] = values[name]
                get_rows(name)[index] = np.array(limits)[:, None]

        for name, row in values.items():
            get_rows(name)[:] = row
        for index, (name, (low, high)) in enumerate(self.errors.items(), self.group_ends[2]):
            get_rows(name)[index] -= np.array([[low], [high]])  # true state = reading - error
        vary_signals(self.inputs, 0)
        vary_signals(self.disturbances, self.group_ends[0])
        runs.advance(self._latency)
        vary_signals(self.disturbances, self.group_ends[1])
        runs.set_closed_loop(True)
        runs.advance(self._latency + lookahead)

        final_values = {name: get_rows(name) for name in values}
        with np.errstate(all="ignore"):
            objective = np.zeros(shape)
            for weight, term in zip(weights, self._terms, strict=True):
                objective += np.where(weight > 0, weight * term(final_values), 0)
            effects = np.nan_to_num(objective[:, 0] - objective[:, 1])
        is_significant = np.abs(effects) > _TIE_TOLERANCE * np.abs(effects).max(axis=0)
        return np.asarray(np.sign(effects) * is_significant)

    def predict_state(self, values: Mapping[str, Floats], duration: float) -> dict[str, Floats]:
        """Return `values` after `duration` seconds with every signal held."""
        count, time_scale = len(next(iter(values.values()))), 2 * _TIME_SCALE_FACTOR * duration
        runs = Runs(self._simulator, count, values, time_scale, _PRECISION)
        runs.advance(duration)
        return runs.get_values()

    def split_directions(self, directions: Floats) -> Directions:
        first, second, third, _ = self.group_ends
        return Directions(
            directions[:first],
            directions[first:second],
            directions[second:third],
            directions[third:],
        )
