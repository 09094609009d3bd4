"""The adversarial driver: it chooses commands, disturbances, reading errors and a monitor failure.

Every choice is within the takeover question, so a correct monitor has no violation under it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import numpy as np

from npm_monitor.model.spec import Interval
from npm_monitor.simulation.plant import Plant, get_error_names
from npm_monitor.simulation.sensitivity import Sensitivity
from npm_monitor.simulation.signals import RandomSignals
from npm_monitor.simulation.switching import BatchSimplex
from npm_monitor.util.arrays import Bools, Floats, Ints

# Shares of the missions. The strategy of the others is bang-bang.
_CONSTANT_SHARE, _PUMPING_SHARE = 0.15, 0.35
_SECOND_TERM_SHARE = 0.5  # these aim at an intersection of two terms
_REDUCED_AMPLITUDE_SHARE = 0.4  # these add a bias to the baseline's command, and approach slowly
_BOUNDARY_SHARE = 0.5  # these adjust a command so that the last safe verdict is at the boundary
_FAILURE_SHARE = 0.25  # in these the monitor fails early; in the others, when the duration ends
_MIN_AMPLITUDE = 0.05
_LOOKAHEAD_COUNT = 3
_MAX_LOOKAHEAD_LATENCIES = 16
_MIN_REFRESH_PERIODS = 16  # bounds the cost of predictions relative to that of the mission
_BISECTION_STEPS = 7


class Adversary:
    """The adversary of one batch of missions. Each mission draws its own target and strategy."""

    def __init__(self, plant: Plant, sensitivity: Sensitivity, rng: np.random.Generator) -> None:
        model, count = plant.model, plant.runs.count
        assert model.takeover
        latency, horizon = model.takeover.latency, model.takeover.horizon
        missions = model.require_missions()
        self._plant, self._sensitivity, self._period = plant, sensitivity, missions.period

        self._weights = _sample_term_weights(sensitivity.term_count, count, rng)
        max_lookahead = np.clip(horizon / 2, latency, _MAX_LOOKAHEAD_LATENCIES * latency)
        self._lookaheads = np.geomspace(latency, max_lookahead, _LOOKAHEAD_COUNT).tolist()
        self._lookahead_indices = rng.integers(_LOOKAHEAD_COUNT, size=count)
        strategies = rng.random(count)
        self._is_constant = strategies < _CONSTANT_SHARE
        self._is_pumping = strategies > 1 - _PUMPING_SHARE
        self._half_periods = _sample_log_uniform(latency, latency + horizon, count, rng)
        self._phases = rng.uniform(0, 2, count)
        self._amplitudes = np.where(
            rng.random(count) < _REDUCED_AMPLITUDE_SHARE,
            _sample_log_uniform(_MIN_AMPLITUDE, 1, count, rng),
            1,
        )
        self._seeks_boundary = rng.random(count) < _BOUNDARY_SHARE
        self.fails_early = rng.random(count) < _FAILURE_SHARE
        self._failure_times = np.where(
            self.fails_early, rng.uniform(0, missions.duration, count), np.inf
        )
        self.has_failed = np.zeros(count, bool)

        self._low, self._high = np.reshape(list(model.inputs.values()), (-1, 2)).T[:, :, None]
        self._random_inputs = RandomSignals(model, list(model.inputs.values()), count, rng)
        self._planned_directions = np.zeros((sensitivity.group_ends[-1], count))
        self._directions = sensitivity.split_directions(self._planned_directions)
        self._error_ranges = dict(
            zip(get_error_names(model).values(), sensitivity.errors.values(), strict=True)
        )
        self._command = self._random_inputs.sample_values(0.0).T
        self._was_approved, self._is_restricted = np.zeros((2, count), bool)
        self._decision_count = 0
        self.has_plant_signals = bool(sensitivity.disturbances or sensitivity.errors)

    def update_directions(self) -> None:
        """Refresh the predictions that are due. Call once a period."""
        for index, lookahead in enumerate(self._lookaheads):
            interval = max(math.ceil(lookahead / self._period), _MIN_REFRESH_PERIODS)
            if self._decision_count % interval == 0:
                is_held = self._is_constant & (self._decision_count > 0)
                self._refresh_directions((self._lookahead_indices == index) & ~is_held, lookahead)
        self._decision_count += 1
        half_cycles = (self._plant.time / self._half_periods + self._phases).astype(int)
        signs = 1 - 2 * (half_cycles & self._is_pumping)
        self._directions = self._sensitivity.split_directions(self._planned_directions * signs)

    def apply_errors(self) -> None:
        self._apply_signals(self._error_ranges, self._directions.errors)

    def apply_disturbances(self, is_advanced: Bools) -> None:
        directions = self._directions
        self._apply_signals(
            self._sensitivity.disturbances,
            np.where(
                is_advanced, directions.advanced_disturbances, directions.baseline_disturbances
            ),
        )

    def propose_extreme_command(self) -> Floats:
        """Return each mission's most harmful command. An input without an effect is random."""
        random_command = self._random_inputs.sample_values(self._plant.time).T
        self._command = _select_limits(
            self._directions.inputs, self._low, self._high, random_command
        )
        return self._command.T

    def propose_command(
        self, baseline_command: Floats, simplex: BatchSimplex, judges_commands: bool
    ) -> Floats:
        """Return a command between the baseline's and the most harmful one, for each mission."""
        offsets = self.propose_extreme_command() - baseline_command
        commands = baseline_command + self._amplitudes[:, None] * offsets
        if judges_commands:
            self._restrict_commands(commands, baseline_command, simplex)
        else:
            is_at_boundary = self._is_restricted | ~self._was_approved
            self._approach_boundary(commands, baseline_command, simplex)
            commands[is_at_boundary] = self._command.T[is_at_boundary]
        return np.asarray(commands.clip(self._low.T, self._high.T))

    def observe_approval(self, is_approved: Bools, judges_commands: bool) -> None:
        """Fail each monitor whose failure is due and whose last safe verdict was at the boundary.

        That verdict was followed by a takeover, or was for a restricted command.
        """
        is_at_boundary = np.where(
            is_approved, self._is_restricted & judges_commands, self._was_approved
        )
        self.has_failed |= is_at_boundary & (self._plant.time >= self._failure_times)
        self._was_approved = is_approved

    def _restrict_commands(self, commands: Floats, origins: Floats, simplex: BatchSimplex) -> None:
        """Move each command without a safe verdict towards its origin, until it has one."""
        rows = np.flatnonzero(~self.has_failed)
        rows = rows[~simplex.check_readings(simplex.readings[rows], commands[rows])]
        readings, origins = simplex.readings[rows], origins[rows]
        offsets = commands[rows] - origins
        fractions = _bisect_fractions(
            lambda fractions: simplex.check_readings(readings, origins + fractions * offsets),
            len(rows),
        )
        commands[rows] = origins + fractions * offsets
        self._is_restricted[:] = False
        self._is_restricted[rows] = True

    def _approach_boundary(self, commands: Floats, origins: Floats, simplex: BatchSimplex) -> None:
        """Reduce each command that would end the safe verdicts, so that the next is barely safe.

        The extreme command then has the whole latency, from the boundary.
        """
        rows = np.flatnonzero(self._seeks_boundary & self._was_approved & ~self._is_restricted)
        self._is_restricted[:] = False
        if not len(rows):
            return
        self.apply_disturbances(self._was_approved)
        readings = self._predict_readings(commands, rows)
        is_unsafe = ~simplex.check_readings(readings, commands[rows])
        if not len(rows := rows[is_unsafe]):
            return
        origin_readings, origins = self._predict_readings(origins, rows), origins[rows]
        offsets = readings[is_unsafe] - origin_readings
        fractions = _bisect_fractions(
            lambda fractions: simplex.check_readings(
                origin_readings + fractions * offsets, origins
            ),
            len(rows),
        )
        is_reachable = fractions[:, 0] > 0
        reduced = origins + fractions * (commands[rows] - origins)
        commands[rows] = np.where(is_reachable[:, None], reduced, self._command.T[rows])
        self._is_restricted[rows] = is_reachable

    def _predict_readings(self, commands: Floats, rows: Ints) -> Floats:
        """Return the next readings of the missions `rows` under `commands`."""
        model, runs = self._plant.model, self._plant.runs
        values = runs.get_values() | dict(zip(model.inputs, commands.T, strict=True))
        values = {name: row[rows] for name, row in values.items()}
        predicted = self._sensitivity.predict_state(values, self._period)
        changes = np.array([predicted[name] - values[name] for name in model.read])
        return np.asarray(self._plant.get_readings()[rows] + changes.T)

    def _refresh_directions(self, is_selected: Bools, lookahead: float) -> None:
        if not (is_selected.any() and len(self._planned_directions)):
            return
        values = self._plant.runs.get_values()
        values |= dict(zip(self._plant.model.inputs, self._command, strict=True))
        values = {name: row[is_selected] for name, row in values.items()}
        for name in self._error_ranges:
            values[name] = np.zeros(is_selected.sum())
        self._planned_directions[:, is_selected] = self._sensitivity.compute_directions(
            values, self._weights[:, is_selected], lookahead
        )

    def _apply_signals(self, ranges: Mapping[str, Interval], directions: Floats) -> None:
        runs = self._plant.runs
        for (name, (low, high)), row in zip(ranges.items(), directions, strict=True):
            runs[name] = _select_limits(row, low, high, runs[name])


def _bisect_fractions(is_safe: Callable[[Floats], Bools], count: int) -> Floats:
    """Return a column with the largest fraction in [0, 1) that is safe in each row, or else 0."""
    fractions = np.zeros((count, 1))
    for step in 0.5 ** np.arange(1, _BISECTION_STEPS + 1):
        fractions += step * is_safe(fractions + step)[:, None]
    return fractions


def _select_limits(
    directions: Floats, low: Floats | float, high: Floats | float, default: Floats
) -> Floats:
    return np.where(directions > 0, high, np.where(directions < 0, low, default))


def _sample_term_weights(term_count: int, count: int, rng: np.random.Generator) -> Floats:
    """Return (terms, missions): 1 for each mission's target, and sometimes less for a second."""
    weights, missions = np.zeros((term_count, count)), np.arange(count)
    second_weights = rng.random(count) * (rng.random(count) < _SECOND_TERM_SHARE)
    weights[rng.integers(term_count, size=count), missions] = second_weights
    weights[rng.integers(term_count, size=count), missions] = 1
    return weights


def _sample_log_uniform(low: float, high: float, count: int, rng: np.random.Generator) -> Floats:
    return np.exp(rng.uniform(math.log(low), math.log(high), count))
