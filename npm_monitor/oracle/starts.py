"""Survey runs with constant signals, and select from them where descents start."""

from __future__ import annotations

from weakref import WeakKeyDictionary

import numpy as np

from npm_monitor.oracle.descent import Descents
from npm_monitor.oracle.jump_starts import adapt_to_jump
from npm_monitor.oracle.layout import Layout
from npm_monitor.oracle.question import Kind
from npm_monitor.oracle.scenario import Scenario, Settings
from npm_monitor.oracle.worst_runs import WorstRuns
from npm_monitor.simulation.enclosures import Degree, classify_nodes
from npm_monitor.util.arrays import Bools, Floats, Ints

_CORNER_BITS = 3  # up to this many unknowns, the survey has every combination of their limits
# For further unknowns, the parity of several bits. Any two of seven take all four combinations.
_CORNER_PARITIES = (1, 2, 4, 7, 3, 5, 6)
_TIME_FRACTIONS = (0.0, 0.25, 0.5, 0.75)
_WINDOW_STARTS = (0, 0.3, 0.6, 1)  # as fractions of the slots
_MAX_ANCHOR_COUNT = 256
_PREDICTION_COUNT = 2
_LINEAR_DECREASES: WeakKeyDictionary[Layout, Floats] = WeakKeyDictionary()  # a cache


def create_survey(scenario: Scenario, layout: Layout) -> Floats:
    """Return decision variables for the nominal run, runs at limits, and earlier takeovers."""
    unknowns = scenario.loop.unknowns
    varied = [i for i, u in enumerate(unknowns) if u.kind not in (Kind.TIME, Kind.AGE)]
    varied.sort(key=lambda i: unknowns[i].row not in scenario.model.inputs)
    corner_count = 2 ** min(len(varied), _CORNER_BITS) if varied else 0
    fractions = _TIME_FRACTIONS if any(u.kind == Kind.TIME for u in unknowns) else ()
    runs = np.tile(layout.nominal, (1 + corner_count + len(fractions), 1))
    for position, index in enumerate(varied):
        parity = _CORNER_PARITIES[position % len(_CORNER_PARITIES)]
        bits = [(corner & parity).bit_count() % 2 for corner in range(corner_count)]
        runs[1 : 1 + corner_count, layout.unknown_indices == index] = np.array(bits)[:, None]
    runs[1 + corner_count :, layout.select_kinds(Kind.TIME)] = np.array(fractions)[:, None]
    return runs


class StartPool:
    """For each state, term and window of time, the lowest of some complete runs."""

    def __init__(self, worst: WorstRuns) -> None:
        self._worst, slot_count = worst, worst.layout.slot_count
        # The horizon's end is a window of its own, where signals have had the longest to act.
        self._firsts = np.unique((np.array(_WINDOW_STARTS) * slot_count).astype(int))
        self._lasts = np.append(self._firsts[1:], slot_count) - 1
        survey, count = create_survey(worst.scenario, worst.layout), len(worst.states)
        indices = np.arange(count)
        if worst.layout not in _LINEAR_DECREASES:
            _LINEAR_DECREASES[worst.layout] = _compute_linear_decreases(
                worst.scenario, worst.layout
            )
        self._decreases = _LINEAR_DECREASES[worst.layout]
        is_predicted = bool(np.isfinite(self._decreases).any())
        nominal = worst.simulate(
            indices, worst.variables.copy(), has_minima=True, is_exact=is_predicted
        )
        self._nominal_minima = nominal.minima
        self._values = self._reduce_to_windows(nominal.minima)
        self._variables, self._rows = survey, np.zeros(self._values.shape, np.int64)
        self.highest_margin = nominal.margin
        self._step_counts = nominal.step_counts.copy()
        order = np.argsort(self._step_counts, kind="stable")  # SIMD lanes then end together
        for row in range(1, len(survey)):
            indices = order[(worst.is_open & ~worst.is_deeply_unsafe)[order]]
            self._add(indices, np.tile(survey[row], (len(indices), 1)), np.full(len(indices), row))

    def add(self, indices: Ints, variables: Floats) -> None:
        """Simulate a run for each of the states' `indices`, which must differ."""
        rows = len(self._variables) + np.arange(len(indices))
        self._variables = np.concatenate([self._variables, variables])
        self._add(indices, variables, rows)

    def get_minima(self, terms: Ints) -> Floats:
        """Return the lowest value of each of `terms`, for each state."""
        return np.asarray(self._values[:, :, terms].min(axis=1))

    def create_descents(self, terms: Ints, is_selected: Bools | bool = True) -> Descents:
        """Return a descent for each open state, window and term. `is_selected` is by state and term."""
        is_started = np.isfinite(self._values[:, :, terms]) & self._worst.is_open[:, None, None]
        is_started &= np.broadcast_to(is_selected, is_started[:, 0].shape)[:, None]
        values = self._values[:, :, terms]
        is_lowest = values == values.min(axis=(1, 2), keepdims=True, initial=np.inf)
        is_started &= is_lowest | ~self._worst.is_far_unsafe[:, None, None]
        indices, windows, columns = np.nonzero(is_started)
        variables = self._variables[self._rows[indices, windows, terms[columns]]]
        first, last = self._firsts[windows], self._lasts[windows]
        descents = Descents.create(indices, terms[columns], first, last, variables)
        descents.step_counts[:] = self._step_counts[indices]
        return descents

    def predict_descents(self, terms: Ints) -> Descents:
        """Return descents from the nominal run, at the slots where a linear plant would be lowest."""
        worst = self._worst
        predicted = self._nominal_minima[:, :, terms] - self._decreases[:, terms]
        lowest = predicted.min(axis=1, initial=np.inf)
        ranks = lowest.argsort(axis=1, kind="stable").argsort(axis=1)
        is_started = (ranks < _PREDICTION_COUNT) & np.isfinite(lowest) & worst.is_open[:, None]
        is_started &= (ranks == 0) | ~worst.is_far_unsafe[:, None]
        indices, columns = np.nonzero(is_started)
        slots = predicted[indices, :, columns].argmin(axis=1)
        variables = np.tile(worst.layout.nominal, (len(indices), 1))
        return Descents.create(indices, terms[columns], slots, slots, variables)

    def create_jump_descents(self, terms: Ints, event: int, jump: int) -> Descents:
        """Return descents from a run that takes a jump, in each window from then on."""
        has_entered = np.logical_or.accumulate(self._values[:, :, event] <= 0, axis=1)
        is_started = has_entered & (self._worst.margin > 0)[:, None]
        indices, windows, columns = np.nonzero(is_started[:, :, None].repeat(len(terms), axis=2))
        variables = self._variables[self._rows[indices, has_entered[indices].argmax(axis=1), event]]
        first, last = self._firsts[windows], self._lasts[windows]
        descents = Descents.create(indices, terms[columns], first, last, variables)
        adapt_to_jump(self._worst, descents, event, jump)
        return descents

    def _reduce_to_windows(self, minima: Floats) -> Floats:
        return np.minimum.reduceat(minima, self._firsts.clip(max=minima.shape[1] - 1), axis=1)

    def _add(self, indices: Ints, variables: Floats, rows: Ints) -> None:
        outcome = self._worst.simulate(indices, variables, has_minima=True)
        values = self._reduce_to_windows(outcome.minima)
        self._step_counts[indices] += outcome.step_counts
        is_lower = values < self._values[indices]
        self._values[indices] = np.where(is_lower, values, self._values[indices])
        self._rows[indices] = np.where(is_lower, rows[:, None, None], self._rows[indices])
        self.highest_margin[indices] = np.maximum(self.highest_margin[indices], outcome.margin)


def _compute_linear_decreases(scenario: Scenario, layout: Layout) -> Floats:
    """Return by slot and term the first-order decrease that is possible from the domain's centre.

    For a linear plant and an affine term, that is the same from every state. Other terms get -inf.
    """
    system = scenario.system
    degrees = classify_nodes(system.terms, system.flow)
    decreases = np.full((layout.slot_count, len(system.terms)), -np.inf)
    centre = [v.values[0] if v.values else (v.low + v.high) / 2 for v in scenario.variables]
    slots = np.unique(np.linspace(0, layout.slot_count - 1, _MAX_ANCHOR_COUNT).round().astype(int))
    states, variables = (np.tile(row, (len(slots), 1)) for row in (centre, layout.nominal))
    for index, term in enumerate(system.terms):
        if degrees[term] == Degree.AFFINE:
            targets = np.column_stack([np.full(len(slots), index), slots + 1, slots])
            result = scenario.differentiate(Settings(layout, 0), states, variables, targets)
            gradient = np.nan_to_num(result.gradient, posinf=0, neginf=0)
            gaps = np.maximum(gradient * variables, gradient * (variables - 1)).sum(axis=1)
            decreases[:, index] = np.interp(np.arange(layout.slot_count), slots, gaps)
    return decreases
