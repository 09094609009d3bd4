"""Input sources of a simulated plant: a controller from the model file, or random signals."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from npm_monitor.expressions.evaluation import create_array_evaluator
from npm_monitor.model.spec import Controller, Model
from npm_monitor.simulation.parameters import substitute_plant_defaults
from npm_monitor.simulation.signals import RandomSignals
from npm_monitor.util.arrays import Bools, Floats

# Maps the time and the values by name to a command for each plant: (plants, inputs).
InputSource = Callable[[float, Mapping[str, Any]], Floats]


def create_driver(model: Model, plant_count: int, rng: np.random.Generator) -> InputSource:
    """Return the driver that `missions.driver` selects."""
    if model.advanced and not model.require_missions().random_driver:
        controller = substitute_plant_defaults(model, model.advanced)
        return ControllerInputSource(model, controller, plant_count)
    return RandomInputSource(model, plant_count, rng)


class RandomInputSource:
    def __init__(self, model: Model, plant_count: int, rng: np.random.Generator) -> None:
        self._signals = RandomSignals(model, list(model.inputs.values()), plant_count, rng)

    def __call__(self, time: float, values: Mapping[str, Any]) -> Floats:
        return self._signals.sample_values(time)


class ControllerInputSource:
    """Evaluates a controller, and holds its command if it has a period.

    A name without a value counts as its start, its default or the middle of its range.
    """

    def __init__(self, model: Model, controller: Controller, plant_count: int) -> None:
        midpoints = {name: (low + high) / 2 for name, (low, high) in model.disturbances.items()}
        self._nominal = midpoints | model.nominal_values
        self._outputs = [create_array_evaluator(node) for node in controller.outputs.values()]
        self._period = controller.period or 0.0
        self._command = np.zeros((plant_count, len(self._outputs)))
        self._next_decision_times = np.full(plant_count, np.nan)

    def __call__(self, time: float, values: Mapping[str, Any]) -> Floats:
        now = time + 1e-6 * self._period  # so that a rounding error skips no decision
        is_due = np.isnan(self._next_decision_times) | (self._next_decision_times <= now)
        if is_due.any():
            values = {**self._nominal, **values}
            for column, output in zip(self._command.T, self._outputs, strict=True):
                np.copyto(column, output(values), where=is_due)
            if self._period:
                previous_times = np.where(
                    np.isnan(self._next_decision_times), time, self._next_decision_times
                )
                self._next_decision_times = previous_times + is_due * self._period * (
                    1 + (now - previous_times) // self._period
                )
        return self._command.copy()

    def restart(self, plants: Bools) -> None:
        """Make these plants' controllers decide at the next call, and count periods from then."""
        self._next_decision_times[plants] = np.nan
