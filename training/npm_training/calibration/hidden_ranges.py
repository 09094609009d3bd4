"""Check that hidden variables stay within their `start` ranges, as every verdict assumes."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from npm_monitor.expressions.expressions import create_number
from npm_monitor.model.premises import list_persistent_hidden_names
from npm_monitor.model.spec import Missions, Model
from npm_monitor.monitor.monitor import Monitor
from npm_monitor.simulation.missions import MissionResults, run_missions
from npm_monitor.util.arrays import Floats

RUN_COUNT = 2000
_DURATION_FACTOR = 3  # of latency + horizon
_PERIODS_PER_LATENCY = 4
_MAX_PERIOD_COUNT = 4000  # bounds the run time where the horizon is many latencies
_RANGE_TOLERANCE = 1e-4  # of a range's width; covers the integration error


def check_hidden_ranges(model: Model, results: MissionResults, description: str) -> None:
    """Raise an error if a hidden variable left its range in `results`, before any violation."""
    for name in list_persistent_hidden_names(model):
        variable, column = model.hidden[name], list(model.hidden).index(name)
        minima, maxima = results.hidden_min[:, column], results.hidden_max[:, column]
        tolerance = _RANGE_TOLERANCE * (variable.high - variable.low)
        is_outside = (minima < variable.low - tolerance) | (maxima > variable.high + tolerance)
        if is_outside.any():
            raise model.create_error(
                f"state.{name}.start",
                f"every verdict assumes that '{name}' is within [{variable.low:g}, "
                f"{variable.high:g}], but it left that range in {is_outside.sum():,} of "
                f"{len(is_outside):,} {description}, and took values from {minima.min():.5g} to "
                f"{maxima.max():.5g}. Widen the range; if no range holds, measure the variable, "
                "with {range: [low, high]}",
            )


def check_random_runs(model: Model, monitor: Monitor, states: Floats, seed: int) -> int:
    """`check_hidden_ranges` on monitored runs with a random driver. Return the number of runs.

    They start at the `states` with a safe verdict. Hidden variables start at their midpoints,
    since a corner of their ranges may be unreachable.
    """
    assert model.takeover
    if not list_persistent_hidden_names(model):
        return 0
    if not len(states := states[monitor.check_many(states).safe]):
        return 0
    period = model.takeover.latency / _PERIODS_PER_LATENCY
    duration = _DURATION_FACTOR * (model.takeover.latency + model.takeover.horizon)
    start = {name: (variable.low, variable.high) for name, variable in model.read.items()}
    start |= {name: (variable.nominal,) * 2 for name, variable in model.hidden.items()}
    missions = Missions(
        start=start,
        random_driver=True,
        duration=min(duration, _MAX_PERIOD_COUNT * period),
        period=period,
        delay=create_number(0),
        release=create_number(0),
    )
    starts = np.resize(states, (RUN_COUNT, states.shape[1]))
    initial_values = {name: starts[:, monitor.variables.index(name)] for name in model.read}
    results = run_missions(
        replace(model, missions=missions), RUN_COUNT, seed, monitor, initial_values
    )
    check_hidden_ranges(model, results, "monitored runs with a random driver")
    return RUN_COUNT
