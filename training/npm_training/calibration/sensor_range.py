"""Find saturating ranges that are too short for the plant's top speed."""

from __future__ import annotations

import math

import numpy as np

from npm_monitor.model.sampling import filter_in_domain
from npm_monitor.oracle.oracle import Oracle
from npm_monitor.simulation.simulator import Runs, Simulator
from npm_monitor.util.arrays import Floats
from npm_training.calibration.checks import ConclusiveOracle, format_state

_DURATION_FACTOR = 2  # of latency + horizon; the plant accelerates about as fast as it brakes
_SAMPLE_COUNT = 8  # per command; the last one that is inside the domain is its top speed
_EXTENSIONS = np.geomspace(0.02, 10, 32)  # beyond the limit, in widths of the range


def describe_short_ranges(oracle: Oracle) -> list[str]:
    """Return a note for each saturating limit that makes an extreme command unsafe in open space.

    Such a state is unsafe with every saturating variable at its limit, and safe beyond the limits.
    """
    variables, notes = oracle.domain.variables, dict[int, str]()
    if not any(variable.saturate for variable in variables):
        return []
    labeller, top_speed_states = ConclusiveOracle(oracle), _simulate_extreme_commands(oracle)
    widths = np.array([variable.high - variable.low for variable in variables])
    high_signs = np.array([{"low": -1, None: 0}.get(v.saturate, 1) for v in variables])
    low_signs = np.array([{"high": 1, None: 0}.get(v.saturate, -1) for v in variables])
    for signs in np.unique([high_signs, low_signs], axis=0):
        limits = [v.clamp[int(sign > 0)] for v, sign in zip(variables, signs, strict=True)]
        samples = [
            filter_in_domain(oracle.domain, np.where(signs, limits, s)) for s in top_speed_states
        ]
        if not (states := [rows[-1] for rows in samples if len(rows)]):
            continue
        margins = labeller.label(np.array(states)).margin
        for row in np.argsort(margins)[: np.count_nonzero(margins < -oracle.plan.tolerance)]:
            extended = states[row] + _EXTENSIONS[:, None] * signs * widths
            if not (is_safe := labeller.label(extended).margin > 0).any():
                continue
            sufficient, indices = extended[is_safe.argmax()], np.flatnonzero(signs)
            # A limit is too short if the state is unsafe with all other ranges extended.
            probes = np.where(np.eye(len(signs), dtype=bool)[indices], states[row], sufficient)
            for index in indices[labeller.label(probes).margin <= 0].tolist():
                notes.setdefault(index, _format_note(oracle, states[row], index, sufficient[index]))
    return list(notes.values())


def _simulate_extreme_commands(oracle: Oracle) -> Floats:
    """Return (commands, samples, variables), from rest, with one input at one limit of its range."""
    model = oracle.model
    assert model.takeover
    values = {name: np.clip(0.0, v.low, v.high) for name, v in model.read.items()}
    values |= {name: v.values[0] for name, v in model.read.items() if v.values}
    values |= {name: (low + high) / 2 for name, (low, high) in model.disturbances.items()}
    values |= {name: np.clip(0.0, *limits) for name, limits in model.inputs.items()}
    duration = _DURATION_FACTOR * (model.takeover.latency + model.takeover.horizon)
    runs = Runs(Simulator(model), 2 * len(model.inputs), values, duration, precision=0)
    for index, (name, limits) in enumerate(model.inputs.items()):
        runs[name][2 * index : 2 * index + 2] = limits
    samples = []
    for time in np.linspace(0, duration, _SAMPLE_COUNT + 1)[1:].tolist():
        runs.advance(time)
        columns = [runs[name] for name in oracle.domain.names]
        samples.append(np.where(runs.failure > 0, math.nan, columns))
    return np.transpose(samples, (2, 0, 1))


def _format_note(oracle: Oracle, state: Floats, index: int, sufficient: float) -> str:
    variables = oracle.domain.variables
    name, unit = variables[index].name, f" {variables[index].unit}".rstrip()
    moving = [column for column, variable in enumerate(variables) if not variable.saturate]
    motion = format_state([variables[column].name for column in moving], state[moving])
    return (
        f"The range of '{name}' is too short for the plant's top speed: it saturates at "
        f"{state[index]:g}{unit}, where {motion or 'an extreme command'} is unsafe, so the monitor "
        f"blocks that motion even in open space. Extend state.{name}.range to "
        f"{sufficient:.3g}{unit} if the sensor covers that, or narrow the inputs' ranges."
    )
