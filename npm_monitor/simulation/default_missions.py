"""Missions for a takeover model whose file has no `missions`."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from npm_monitor.errors import InputError
from npm_monitor.expressions.expressions import create_number
from npm_monitor.model.influence import find_influential_names
from npm_monitor.model.sampling import sample_states
from npm_monitor.model.spec import Missions, Model
from npm_monitor.monitor.monitor import Monitor
from npm_monitor.util.arrays import Floats

_PERIODS_PER_LATENCY = 4
_DURATION_FACTOR = 3  # of latency + horizon
_MAX_PERIOD_COUNT = 1000  # bounds the run time where the horizon is many latencies
_SAMPLE_BATCH_SIZE = 16_384
_MAX_SAMPLE_COUNT = 2**22  # if fewer of these are safe than there are missions, starts repeat


def list_reset_names(model: Model) -> list[str]:
    """Return the `reset` variables that influence the unsafe set. Missions do not restart them."""
    influential = find_influential_names(model, model.baseline, filter(None, [model.unsafe]))
    return [name for name, v in model.hidden.items() if v.reset and name in influential]


def add_default_missions(model: Model) -> Model:
    """Return `model` with default missions, unless it has missions or cannot have default ones.

    Their starts must come from `sample_safe_starts`. Hidden variables start at their midpoints,
    since a corner of their ranges may be unreachable.
    """
    takeover = model.takeover
    if model.missions or not (takeover and model.flow and model.unsafe) or list_reset_names(model):
        return model
    period = takeover.latency / _PERIODS_PER_LATENCY
    duration = _DURATION_FACTOR * (takeover.latency + takeover.horizon)
    start = {name: (variable.low, variable.high) for name, variable in model.read.items()}
    start |= {name: (variable.nominal,) * 2 for name, variable in model.hidden.items()}
    missions = Missions(
        start=start,
        random_driver=not model.advanced,
        duration=period * min(round(duration / period), _MAX_PERIOD_COUNT),
        period=period,
        delay=create_number(0),
        release=None,
    )
    return replace(model, missions=missions)


def sample_safe_starts(monitor: Monitor, count: int, seed: int) -> dict[str, Floats]:
    """Return `count` uniformly distributed states with a safe verdict, by `monitor.variables`."""
    rng, batches, safe_count = np.random.default_rng(seed), [], 0
    for _ in range(_MAX_SAMPLE_COUNT // _SAMPLE_BATCH_SIZE):
        states = sample_states(monitor.domain, _SAMPLE_BATCH_SIZE, rng)
        batches.append(states[monitor.check_many(states).safe])
        if (safe_count := safe_count + len(batches[-1])) >= count:
            break
    if not safe_count:
        raise InputError(
            f"none of {_MAX_SAMPLE_COUNT:,} sampled states has a safe verdict, so the default "
            "missions have no start"
        )
    columns = dict(zip(monitor.variables, np.concatenate(batches).T, strict=True))
    return {name: np.resize(column, count) for name, column in columns.items()}
