"""The baseline in missions: on its readings or on the true state, sampled and delayed."""

from __future__ import annotations

import numpy as np

from npm_monitor.expressions.expressions import create_name, substitute
from npm_monitor.model.spec import Controller, Model
from npm_monitor.simulation.delays import TIME_TOLERANCE, DelayLine
from npm_monitor.simulation.drivers import ControllerInputSource
from npm_monitor.simulation.parameters import substitute_plant_defaults
from npm_monitor.simulation.plant import Plant, get_error_names
from npm_monitor.simulation.timing import MissionTiming
from npm_monitor.util.arrays import Floats


def build_feedback_controller(model: Model) -> Controller | None:
    """Return the baseline as a continuous controller on a `Plant`'s values, errors included."""
    if not model.baseline:
        return None
    baseline = substitute_plant_defaults(model, model.baseline)
    error_names = get_error_names(model) if baseline.feedback == "readings" else {}
    readings = {name: create_name(name) + create_name(error) for name, error in error_names.items()}
    return Controller(
        {name: substitute(node, readings) for name, node in baseline.outputs.items()}, period=None
    )


class DelayedBaseline:
    """The baseline of each mission. As on the robot, it also runs while it is not in control."""

    def __init__(self, plant: Plant, controller: Controller, timing: MissionTiming) -> None:
        self._plant, self._timing, self._sample_count = plant, timing, 0
        self._source = ControllerInputSource(plant.model, controller, plant.runs.count)
        command = self._evaluate_controller()
        plant.set_inputs(command)
        self._delay_line = (
            DelayLine(command, timing.baseline_delay, period, timing.baseline_origin)
            if (period := timing.baseline_period)
            else None
        )

    @property
    def is_continuous(self) -> bool:
        """Whether the integrator evaluates the baseline, in place of holding its command."""
        return not self._delay_line

    def update_command(self) -> Floats:
        """Take a sample if one is due, and return the command in force. Call it at every event."""
        if not (self._delay_line and (period := self._timing.baseline_period)):
            return self._evaluate_controller()
        elapsed_periods = (self._plant.time - self._timing.baseline_origin) / period
        while self._sample_count <= np.floor(elapsed_periods + TIME_TOLERANCE):
            self._delay_line.append(self._evaluate_controller())
            self._sample_count += 1
        return self._delay_line.get_output(self._plant.time)

    def _evaluate_controller(self) -> Floats:
        return self._source(self._plant.time, self._plant.runs.get_values())
