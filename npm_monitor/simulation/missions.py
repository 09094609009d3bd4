"""Closed-loop missions, through the same Simplex logic and with the same timing as on the robot."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal

import numpy as np

from npm_monitor.model.spec import Controller, Model
from npm_monitor.simulation.adversary import Adversary
from npm_monitor.simulation.baseline import DelayedBaseline, build_feedback_controller
from npm_monitor.simulation.delays import TIME_TOLERANCE
from npm_monitor.simulation.drivers import InputSource, create_driver
from npm_monitor.simulation.parameters import sample_extreme_parameters
from npm_monitor.simulation.plant import Plant, compile_plant
from npm_monitor.simulation.sensitivity import Sensitivity
from npm_monitor.simulation.simulator import describe_failures
from npm_monitor.simulation.switching import BatchMonitor, BatchSimplex, DelayedSwitch
from npm_monitor.simulation.timing import plan_baseline_sampling, sample_timing
from npm_monitor.util.arrays import Bools, Floats, Ints
from npm_monitor.util.parallel import map_in_parallel

Driver = Literal["model", "adversarial"]

# Missions per random stream. Fixed, so that results do not depend on the core count.
# The adversary makes more calls per period, so its batches are larger.
_BATCH_SIZES = {"model": 2048, "adversarial": 8192}
# Of the duration. A mission without advanced control after it is stuck.
_STUCK_START_FRACTION = 0.75


@dataclass(frozen=True)
class MissionResults:
    """The results, with an entry for each mission."""

    margin: Floats  # the minimum over time
    failure: Ints
    advanced_share: Floats
    takeovers: Ints
    stuck: Bools  # the baseline was in control throughout the last quarter, with a live monitor
    times: Floats
    trace: dict[str, Floats]  # if recorded: (missions, times) for each name
    # For each mission with a violation: the last `history_length` states judged safe, latest first.
    last_safe_states: Floats
    # (missions, hidden variables): the extremes at the readings before any violation.
    hidden_min: Floats
    hidden_max: Floats

    @property
    def violated(self) -> Bools:
        return self.margin <= 0

    def describe_failures(self) -> list[str]:
        return describe_failures(Counter(self.failure.tolist()), len(self.failure))


def run_missions(
    model: Model,
    count: int,
    seed: int,
    monitor: BatchMonitor | None = None,
    parameters: Mapping[str, Any] | None = None,
    record: bool = False,
    history_length: int = 0,
    on_progress: Callable[[int], object] | None = None,
    driver: Driver = "model",
) -> MissionResults:
    """Run missions on all cores.

    `parameters` has one value, or one for each mission, by the name of a parameter or of a state
    variable to start from. Other parameters are sampled if the plant uses them, or else default.

    With a monitor, adversarial missions continue for the latency and the horizon after their
    duration, with the monitor failed. Only `margin` and `failure` include that time.
    """
    missions = model.require_missions()
    if monitor and not model.baseline:
        raise model.create_error("controllers.baseline", "missing; missions with a monitor need it")
    for name in monitor.variables if monitor else ():
        if name not in model.read and name not in model.inputs:
            raise model.create_error("state", f"the bundle reads '{name}', which this model lacks")
    baseline = build_feedback_controller(model) if monitor else None
    baseline_period, _ = plan_baseline_sampling(model)
    simulator = compile_plant(model, None if baseline_period else baseline)
    sensitivity = _create_sensitivity(model) if driver == "adversarial" else None
    values = {name: np.broadcast_to(value, count) for name, value in (parameters or {}).items()}
    times = np.arange(round(missions.duration / missions.period) + 1) * missions.period
    batch_size = _BATCH_SIZES[driver]

    def run_batch(start: int) -> MissionResults:
        rng, size = np.random.default_rng((seed, start)), min(batch_size, count - start)
        batch_values = {name: value[start : start + size] for name, value in values.items()}
        if sensitivity:
            batch_values = sample_extreme_parameters(model, size, rng) | batch_values
        plant = Plant(model, size, rng, batch_values, simulator)
        source = (
            Adversary(plant, sensitivity, rng) if sensitivity else create_driver(model, size, rng)
        )
        recorder = _Recorder(plant, times, record)
        if monitor and baseline:
            return _simulate_with_monitor(
                plant, source, recorder, monitor, baseline, history_length, rng
            )
        return _simulate_without_monitor(plant, source, recorder)

    batches = []
    for batch in map_in_parallel(run_batch, range(0, count, batch_size)):
        batches.append(batch)
        if on_progress:
            on_progress(len(batch.margin))
    concatenated = {
        field.name: np.concatenate([getattr(batch, field.name) for batch in batches])
        for field in fields(MissionResults)
        if field.name not in ("times", "trace")
    }
    trace = {k: np.concatenate([batch.trace[k] for batch in batches]) for k in batches[0].trace}
    return MissionResults(**concatenated, times=times, trace=trace)


def _create_sensitivity(model: Model) -> Sensitivity:
    if not (model.takeover and model.unsafe):
        key = "unsafe" if model.takeover else "takeover"
        raise model.create_error(key, "missing; the adversarial driver needs it")
    return Sensitivity(model, compile_plant(model, build_feedback_controller(model)))


def _simulate_without_monitor(
    plant: Plant, driver: InputSource | Adversary, recorder: _Recorder
) -> MissionResults:
    is_advanced = np.ones(plant.runs.count, bool)
    for end_time in [*recorder.times[1:].tolist(), None]:
        if isinstance(driver, Adversary):
            driver.update_directions()
            driver.apply_disturbances(is_advanced)
            command = driver.propose_extreme_command()
        else:
            command = driver(plant.time, plant.runs.get_values())
        recorder.record_state(command)
        if end_time:
            recorder.record_control(is_advanced, end_time)
            plant.advance(command, end_time)
    return recorder.create_results(np.empty((plant.runs.count, 0, 0)))


def _simulate_with_monitor(
    plant: Plant,
    driver: InputSource | Adversary,
    recorder: _Recorder,
    monitor: BatchMonitor,
    controller: Controller,
    history_length: int,
    rng: np.random.Generator,
) -> MissionResults:
    model, period = plant.model, plant.model.require_missions().period
    judges_commands = not model.inputs.keys().isdisjoint(monitor.variables)
    adversary = driver if isinstance(driver, Adversary) else None
    # An early takeover can be the worst, so missions with an early failure also draw short delays.
    forces_worst_case = ~adversary.fails_early if adversary else False
    timing = sample_timing(
        model, plant.runs.get_values(), plant.runs.count, judges_commands, rng, forces_worst_case
    )
    simplex = BatchSimplex(plant, monitor, timing, history_length)
    switch = DelayedSwitch(plant, timing, judges_commands)
    baseline = DelayedBaseline(plant, controller, timing)
    step_count = len(recorder.times) - 1
    if adversary and model.takeover:
        step_count += math.ceil((model.takeover.latency + model.takeover.horizon) / period)
    event_times, decision_count = timing.list_event_times(period, step_count), 0
    proposal: Floats = np.empty(0)
    is_approved: Bools = np.zeros(plant.runs.count, bool)
    for end_time in [*event_times[1:].tolist(), None]:
        is_decision = plant.time / period >= decision_count - TIME_TOLERANCE
        is_monitored = is_decision and decision_count < len(recorder.times)
        if adversary:
            if is_monitored or (is_decision and adversary.has_plant_signals):
                adversary.update_directions()
            adversary.apply_errors()
        baseline_command = baseline.update_command()
        if is_monitored:
            simplex.update_readings()
            if isinstance(driver, Adversary):
                proposal = driver.propose_command(baseline_command, simplex, judges_commands)
                is_approved = simplex.judge_command(proposal, ~driver.has_failed)
                driver.observe_approval(is_approved, judges_commands)
            else:
                proposal = driver(plant.time, plant.runs.get_values())
                is_approved = simplex.judge_command(proposal)
        if is_decision:
            switch.submit_command(plant.time, proposal, is_approved & is_monitored)
            decision_count += 1
        command, is_advanced = switch.select_command(plant.time, baseline_command)
        if adversary:
            adversary.apply_disturbances(is_advanced)
        if is_monitored:
            recorder.record_state(command)
        if end_time:
            recorder.record_control(is_advanced, end_time)
            plant.advance(command, end_time, baseline.is_continuous and ~is_advanced)
    return recorder.create_results(
        simplex.last_safe_states, adversary.has_failed if adversary else False
    )


class _Recorder:
    """Accumulates the results of one batch. With `record`, also its trace at `times`."""

    def __init__(self, plant: Plant, times: Floats, record: bool) -> None:
        model, count = plant.model, plant.runs.count
        self._plant, self.times, self._row_count = plant, times, 0
        names = [*model.state, *model.inputs, *model.disturbances, *model.parameters]
        self._trace = {name: np.empty((len(times), count)) for name in names if record}
        self._was_advanced, self._stuck = np.zeros(count, bool), np.ones(count, bool)
        self._baseline_duration, self._takeovers = np.zeros(count), np.zeros(count, int)
        self._hidden_min = np.full((len(model.hidden), count), np.inf)
        self._hidden_max = -self._hidden_min

    def record_state(self, command: Floats) -> None:
        """Record the state and the switch's command at the next of `times`."""
        model, runs = self._plant.model, self._plant.runs
        if model.hidden:
            hidden, is_valid = np.array([runs[name] for name in model.hidden]), runs.margin > 0
            np.fmin(self._hidden_min, hidden, out=self._hidden_min, where=is_valid)
            np.fmax(self._hidden_max, hidden, out=self._hidden_max, where=is_valid)
        inputs = dict(zip(model.inputs, command.T, strict=True))
        for name, rows in self._trace.items():
            rows[self._row_count] = inputs[name] if name in inputs else runs[name]
        self._row_count += 1

    def record_control(self, is_advanced: Bools, end_time: float) -> None:
        """Record which controller drives from now until `end_time`, within `times`."""
        if self._row_count == len(self.times):
            return
        self._takeovers += self._was_advanced & ~is_advanced
        self._baseline_duration += ~is_advanced * (end_time - self._plant.time)
        self._was_advanced = is_advanced
        if end_time > _STUCK_START_FRACTION * self.times[-1] + TIME_TOLERANCE * self.times[1]:
            self._stuck &= ~is_advanced

    def create_results(
        self, last_safe_states: Floats, has_failed: Bools | bool = False
    ) -> MissionResults:
        margin = self._plant.margin
        return MissionResults(
            margin=margin,
            failure=self._plant.runs.failure,
            advanced_share=np.maximum(1 - self._baseline_duration / self.times[-1], 0),
            takeovers=self._takeovers,
            stuck=self._stuck & np.logical_not(has_failed),
            times=self.times,
            trace={name: rows.T for name, rows in self._trace.items()},
            last_safe_states=last_safe_states[margin <= 0],
            hidden_min=self._hidden_min.T,
            hidden_max=self._hidden_max.T,
        )
