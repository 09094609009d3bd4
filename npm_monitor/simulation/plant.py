"""Simulated plants: random starts, parameters, disturbances, reading errors and optional jumps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from npm_monitor.model.domain import Domain, Variable
from npm_monitor.model.sampling import sample_states
from npm_monitor.model.spec import Controller, Interval, Model
from npm_monitor.simulation.delays import InputQueue
from npm_monitor.simulation.jumps import DISABLED_JUMP_TIME
from npm_monitor.simulation.parameters import sample_plant_parameters
from npm_monitor.simulation.signals import RandomSignals
from npm_monitor.simulation.simulator import Runs, Simulator
from npm_monitor.util.arrays import Bools, Floats


def get_error_names(model: Model) -> dict[str, str]:
    """Return, for each variable with a reading error, the name of the signal that holds it."""
    return {name: f"error of {name}" for name, variable in model.read.items() if variable.error}


def compile_plant(model: Model, controller: Controller | None = None) -> Simulator:
    """Return a simulator for `Plant`. The continuous `controller` may read the error signals."""
    return Simulator(replace(model, disturbances=_get_signal_ranges(model)), controller)


class Plant:
    """`count` independent plants, with one array row each. Instances may share a `simulator`.

    `values` replace the sampled initial state and parameters, by name.
    """

    def __init__(
        self,
        model: Model,
        count: int,
        rng: np.random.Generator,
        values: Mapping[str, Any] | None = None,
        simulator: Simulator | None = None,
    ) -> None:
        self.model, self.time = model, 0.0
        missions = model.require_missions()
        sampled_values = dict(
            zip(model.state, _sample_initial_states(model, count, rng).T, strict=True)
        ) | sample_plant_parameters(model, count, rng)
        time_scale = (
            model.takeover.horizon if model.takeover else model.horizon or missions.duration
        )
        self.runs = Runs(
            simulator or compile_plant(model),
            count,
            {**sampled_values, **(values or {})},
            time_scale,
            precision=1,
        )
        self._input_queue = InputQueue(model.input_delays)
        self.set_inputs(np.array([[np.clip(0.0, *limits) for limits in model.inputs.values()]]))
        self._optional_jump_indices = [
            index for index, jump in enumerate(model.jumps) if jump.optional
        ]
        self._error_names, self._signal_ranges = get_error_names(model), _get_signal_ranges(model)
        ranges = [*self._signal_ranges.values(), *[(-1.0, 1.0)] * len(self._optional_jump_indices)]
        self._random_signals = RandomSignals(model, ranges, count, rng)
        self._update_signals()

    @property
    def state(self) -> Floats:
        """The true state, with a column for each of `model.state`."""
        return self._stack_columns(self.model.state)

    @property
    def margin(self) -> Floats:
        """The minimum margin so far. At most 0 means that the unsafe set was entered."""
        return self.runs.margin

    def get_readings(self) -> Floats:
        """Return the sensor readings, with a column for each of `model.read`."""
        readings = self._stack_columns(list(self.model.read))
        for name, column in zip(self.model.read, readings.T, strict=True):
            if name in self._error_names:
                column += self.runs[self._error_names[name]]
        return readings

    def set_inputs(self, inputs: Floats) -> None:
        """Set the inputs without delay. They act until the next command arrives."""
        for name, column in zip(self.model.inputs, inputs.T, strict=True):
            self.runs[name] = column

    def advance(self, command: Floats, end_time: float, closed_loop: Bools | bool = False) -> None:
        """Send `command`, whose inputs act after their delays, and simulate until `end_time`.

        Where `closed_loop`, the simulator's controller sets the inputs instead.
        """
        self._input_queue.append(self.time, command)
        self.runs.set_closed_loop(closed_loop)
        while self.time < end_time:
            for name, column in self._input_queue.pop_arrived(self.time):
                self.runs[name] = column
            self.time = self._input_queue.get_next_arrival(end_time)
            self.runs.advance(self.time)
        self._update_signals()

    def _update_signals(self) -> None:
        signals = iter(self._random_signals.sample_values(self.time).T)
        for name in self._signal_ranges:
            self.runs[name] = next(signals)
        for index in self._optional_jump_indices:
            self.runs.enable_jump(index, np.where(next(signals) > 0, self.time, DISABLED_JUMP_TIME))

    def _stack_columns(self, names: Sequence[str]) -> Floats:
        return np.array([self.runs[name] for name in names]).T


def _get_signal_ranges(model: Model) -> dict[str, Interval]:
    """Return the ranges of the disturbances and of the reading errors."""
    errors = {error: model.read[name].error for name, error in get_error_names(model).items()}
    return {**model.disturbances, **{name: (-error, error) for name, error in errors.items()}}


def _sample_initial_states(model: Model, count: int, rng: np.random.Generator) -> Floats:
    variables = []
    for name, (low, high) in model.require_missions().start.items():
        variable = Variable(name, low, high)
        if name in model.read and model.read[name].values:
            values = tuple(value for value in model.read[name].values if low <= value <= high)
            if not values:
                raise model.create_error(
                    f"missions.start.{name}",
                    f"[{low:g}, {high:g}] contains none of the variable's values",
                )
            variable = replace(variable, values=values)
        variables.append(variable)
    return sample_states(Domain(variables, model.start_invariant), count, rng)
