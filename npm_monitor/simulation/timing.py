"""The timing of each mission, drawn from what the budget and the takeover question allow."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from npm_monitor.expressions.evaluation import create_array_evaluator
from npm_monitor.expressions.expressions import find_names
from npm_monitor.model.spec import Model
from npm_monitor.settings.budget import get_default_release_delay
from npm_monitor.simulation.delays import TIME_TOLERANCE
from npm_monitor.util.arrays import Bools, Floats

WORST_CASE_FRACTION = 0.5  # of the missions; in these, every delay is at its maximum
_MAX_BASELINE_SAMPLES = 16  # per mission period, for a baseline without a period of its own
_MERGE_TOLERANCE = 1e-9  # of the mission period; closer event times differ only by rounding


@dataclass(frozen=True)
class MissionTiming:
    """Durations in seconds. An array has an entry for each mission."""

    sensor_delay: Floats  # from a reading to its verdict; a multiple of the mission period
    command_delay: Floats  # from a safe verdict to the effect of its judged command
    takeover_delay: Floats  # from the first verdict that is not safe to the baseline's effect
    release_delay: Any
    baseline_period: float | None  # None: continuous feedback
    baseline_origin: float  # the time of the baseline's first sample; at most 0
    baseline_delay: Floats  # from a sample to the effect of the baseline's command

    def list_event_times(self, period: float, step_count: int) -> Floats:
        """Return every time at which a mission takes a reading or changes its command."""
        duration = period * step_count
        delays = np.concatenate([self.command_delay, self.takeover_delay])
        times = _list_periodic_times(0.0, period, delays, duration)
        if self.baseline_period:
            times += _list_periodic_times(
                self.baseline_origin, self.baseline_period, self.baseline_delay, duration
            )
        merged = np.unique(np.concatenate(times).clip(0, duration))
        return np.asarray(merged[np.diff(merged, prepend=-np.inf) > _MERGE_TOLERANCE * period])


def sample_timing(
    model: Model,
    values: Mapping[str, Any],
    count: int,
    judges_commands: bool,
    rng: np.random.Generator,
    forces_worst_case: Bools | bool = False,
) -> MissionTiming:
    """Draw the timing of `count` missions, whose parameters are in `values`.

    Sensor delay + period + takeover delay <= latency, and sensor delay + command delay <= age,
    unless `missions.delay` and `missions.period` alone exceed these.
    """
    missions, takeover = model.require_missions(), model.takeover
    is_worst_case = (rng.random(count) < WORST_CASE_FRACTION) | forces_worst_case

    def sample_delays(max_delay: Any, step: float) -> Floats:
        """Subtract whole steps from `max_delay`, so that the missions share their event times."""
        choice_count = np.ceil(np.maximum(max_delay, 0) / step - TIME_TOLERANCE) + 1
        step_counts = np.floor(rng.random(count) * choice_count) * ~is_worst_case
        return np.asarray(np.maximum(max_delay - step * step_counts, 0))

    sensor_delay = compute_sensor_delay(model, values, count)
    latency = takeover.latency if takeover else 0.0
    age = takeover.age if takeover and takeover.age and judges_commands else 0.0
    max_takeover_delay = latency - sensor_delay - missions.period
    # A command that arrived later than `max_takeover_delay` would expire before its successor.
    command_delay = sample_delays(
        np.minimum(age - sensor_delay, max_takeover_delay), missions.period
    )
    takeover_delay = np.maximum(sample_delays(max_takeover_delay, missions.period), command_delay)
    baseline_period, max_baseline_delay = plan_baseline_sampling(model)
    own_period = model.baseline.period if model.baseline else None
    return MissionTiming(
        sensor_delay=sensor_delay,
        command_delay=command_delay,
        takeover_delay=takeover_delay,
        release_delay=create_array_evaluator(missions.release)(values)
        if missions.release
        else get_default_release_delay(takeover.latency if takeover else None),
        baseline_period=baseline_period,
        baseline_origin=-rng.uniform(0, own_period) if own_period else 0.0,
        baseline_delay=sample_delays(max_baseline_delay, baseline_period or missions.period),
    )


def compute_sensor_delay(model: Model, values: Mapping[str, Any], count: int) -> Floats:
    """Return `missions.delay` for each mission, rounded up to periods."""
    missions = model.require_missions()
    delay = np.broadcast_to(create_array_evaluator(missions.delay)(values), count)
    if not (delay >= 0).all():
        raise model.create_error("missions.delay", f"must not be negative, but is {delay.min():g}")
    max_delay = missions.duration + 2 * missions.period  # no later reading arrives in the mission
    lag = np.ceil(np.minimum(delay, max_delay) / missions.period - TIME_TOLERANCE)
    return np.asarray(lag * missions.period)


def plan_baseline_sampling(model: Model) -> tuple[float | None, float]:
    """Return the baseline's sampling period (None: continuous) and its maximum transport delay.

    Without a period of its own, the two add up to `controllers.baseline.delay`.
    """
    baseline, period = model.baseline, model.require_missions().period
    if not baseline:
        return None, 0.0
    if baseline.period:
        return baseline.period, baseline.delay
    if not find_names(*baseline.outputs.values()):  # a constant command has no age
        return period, 0.0
    min_period = period / _MAX_BASELINE_SAMPLES
    if baseline.delay < min_period:
        # The integrator has no history, so a command must be sampled to be delayed.
        return (min_period if any(model.input_delays.values()) else None), 0.0
    sampling_period = period / max(math.ceil(period / baseline.delay - TIME_TOLERANCE), 1)
    return sampling_period, baseline.delay - sampling_period


def _list_periodic_times(
    origin: float, period: float, delays: Floats, duration: float
) -> list[Floats]:
    """Return `origin` plus multiples of `period`, and these times shifted by each of `delays`."""
    times = origin + period * np.arange(math.ceil((duration - origin) / period) + 1)
    offsets = np.unique(np.round(np.append(delays, 0) / period, 10) % 1) * period
    return [times + offset for offset in offsets]
