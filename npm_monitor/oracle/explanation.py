"""Tabulate a state's worst run."""

from __future__ import annotations

import numpy as np

from npm_monitor.expressions.evaluation import create_array_evaluator
from npm_monitor.expressions.expressions import build_margin, find_names
from npm_monitor.oracle.scenario import Settings
from npm_monitor.oracle.worst_runs import WorstRuns
from npm_monitor.simulation.system import STEP_START
from npm_monitor.util.arrays import Floats

_TIME_RESOLUTION = 1e-9  # of the duration; closer sample times differ only by rounding


def tabulate_run(worst: WorstRuns, precision: int, sample_count: int) -> dict[str, Floats]:
    """Return time, state, inputs, disturbances and margin for the first state of `worst`."""
    scenario, model = worst.scenario, worst.scenario.model
    samples = np.linspace(0, scenario.duration, sample_count + 1)
    if model.unsafe:
        settings = worst.settings._replace(precision=precision)
        samples = np.append(
            samples, scenario.locate_margin(settings, worst.states[0], worst.variables[0])
        )
    distances = np.abs(samples[:, None] - worst.layout.times).min(axis=1)
    times = np.union1d(
        samples[distances > _TIME_RESOLUTION * scenario.duration], worst.layout.times
    )
    layout = scenario.create_layout(times)
    variables = layout.convert(worst.variables, worst.layout)[0]
    system = scenario.system
    ends = scenario.record(
        Settings(layout, precision), worst.states[0], variables, system.variables
    )
    is_reached = np.isfinite(ends[model.state[0]])  # a run can end early
    times, ends = times[is_reached], {name: row[is_reached] for name, row in ends.items()}
    # What holds during a slot is recorded at its end, and belongs to its start.
    values = {
        name: row if name in system.flow or name in model.state else np.append(row[1:], row[-1:])
        for name, row in ends.items()
    }
    values[STEP_START.value] = times
    table = {"time": times} | {
        x: values[x] for x in (*model.state, *model.inputs, *model.disturbances)
    }
    functions = dict(scenario.loop.connections.inputs)
    functions |= {"margin": build_margin(model.unsafe)} if model.unsafe else {}
    for name, node in functions.items():
        unused = dict.fromkeys(
            find_names(node) - values.keys(), np.nan
        )  # of an input without effect
        table[name] = np.broadcast_to(create_array_evaluator(node)(values | unused), times.shape)
    return table
