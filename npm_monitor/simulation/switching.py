"""The monitor, the Simplex logic and the switch of each mission, with their delays."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np

from npm_monitor.simplex import simplex
from npm_monitor.simulation.delays import TIME_TOLERANCE, DelayLine
from npm_monitor.simulation.plant import Plant
from npm_monitor.simulation.timing import MissionTiming
from npm_monitor.util.arrays import Bools, Floats


class BatchMonitor(Protocol):
    """A `Monitor`, or any object whose `check_many` result has a boolean array `safe`."""

    variables: list[str]

    def check_many(self, states: Floats) -> Any: ...


class BatchSimplex:
    """The monitor and the Simplex logic. Until the first reading arrives, the state is NaN."""

    def __init__(
        self, plant: Plant, monitor: BatchMonitor, timing: MissionTiming, history_length: int
    ) -> None:
        model, count = plant.model, plant.runs.count
        self._plant, self._monitor, self._release_delay = plant, monitor, timing.release_delay
        self._period, self._simplex_state = model.require_missions().period, simplex.Simplex()
        self._sensors = DelayLine(
            np.full((count, len(model.read)), np.nan), timing.sensor_delay, self._period
        )
        self._columns = [[*model.read, *model.inputs].index(name) for name in monitor.variables]
        self.last_safe_states = np.full((count, history_length, len(self._columns)), np.nan)

    def update_readings(self) -> None:
        """Take a reading, and receive the delayed one. Call once a period, before any verdict."""
        self._sensors.append(self._plant.get_readings())
        self.readings = self._sensors.get_output(self._plant.time)

    def check_readings(self, readings: Floats, commands: Floats) -> Bools:
        """Return the mask of the rows that would get a safe verdict."""
        if not len(readings):
            return np.zeros(0, bool)
        return np.asarray(self._monitor.check_many(self._build_states(readings, commands)).safe)

    def judge_command(self, command: Floats, is_alive: Bools | bool = True) -> Bools:
        """Return the mask of the missions that approve the advanced controller. Call once a period.

        Outside `is_alive` the monitor has failed, and approves nothing.
        """
        states = self._build_states(self.readings, command)
        safe = self._monitor.check_many(states).safe & is_alive
        self._simplex_state = simplex.step_simplex(
            self._simplex_state, safe, self._period, self._release_delay
        )
        if self.last_safe_states.size:
            rows = self._simplex_state.advanced & (self._plant.margin > 0)
            self.last_safe_states[rows] = np.concatenate(
                [states[rows, None], self.last_safe_states[rows, :-1]], 1
            )
        return np.asarray(self._simplex_state.advanced)

    def _build_states(self, readings: Floats, commands: Floats) -> Floats:
        return np.asarray(np.concatenate([readings.T, commands.T])[self._columns].T)


class DelayedSwitch:
    """Forwards the advanced controller's commands until the latest approval expires.

    With `judges_commands`, it holds the latest approved command and forwards no other.
    """

    def __init__(self, plant: Plant, timing: MissionTiming, judges_commands: bool) -> None:
        count, period = plant.runs.count, plant.model.require_missions().period
        self._judges_commands = judges_commands
        self._approval_duration = period * (1 - TIME_TOLERANCE) + timing.takeover_delay
        # The columns are the inputs, then the time at which the approval expires.
        self._message = np.full((count, len(plant.model.inputs) + 1), -np.inf)
        self._delay_line = DelayLine(self._message, timing.command_delay, period)

    def submit_command(self, time: float, command: Floats, is_approved: Bools) -> None:
        """Take the command and the decision of one period."""
        is_forwarded = is_approved[:, None] if self._judges_commands else True
        np.copyto(self._message[:, :-1], command, where=is_forwarded)
        np.copyto(self._message[:, -1], time + self._approval_duration, where=is_approved)
        self._delay_line.append(self._message)

    def select_command(self, time: float, baseline_command: Floats) -> tuple[Floats, Bools]:
        """Return the command in force, and the mask of the missions where it is the advanced one."""
        message = self._delay_line.get_output(time)
        is_advanced = time < message[:, -1]
        return np.where(is_advanced[:, None], message[:, :-1], baseline_command), is_advanced
