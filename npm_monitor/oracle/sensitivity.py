"""The margin's gradient by the state, along each state's worst run."""

from __future__ import annotations

import copy
from dataclasses import replace

import numpy as np

from npm_monitor.oracle.question import Kind, Unknown, get_given_row
from npm_monitor.oracle.worst_runs import WorstRuns
from npm_monitor.util.arrays import Floats


def compute_state_gradients(worst: WorstRuns) -> Floats:
    """Return a row for each state. It is 0 where there is no gradient."""
    scenario, layout = worst.scenario, worst.layout
    gradients = np.zeros(worst.states.shape)
    if not scenario.has_gradient or scenario.property or not len(gradients):
        return gradients
    settings, terms = worst.settings._replace(margin_floor=-np.inf), scenario.terms.margin
    minima = scenario.simulate(settings, worst.states, worst.variables, has_minima=True).minima
    slots, columns = np.divmod(
        minima[:, :, terms].reshape(len(minima), -1).argmin(axis=1), len(terms)
    )

    # An offset of each variable, over a range of width 1, is one more unknown that stays at 0.
    rows = [get_given_row(v.name) if v.input else v.name for v in scenario.variables]
    is_used = np.array([row in scenario.system.variables for row in rows])
    offsets = [Unknown(Kind.ERROR, row, -0.5, 0.5) for row in np.array(rows)[is_used].tolist()]
    extended = copy.copy(scenario)
    extended.loop = replace(scenario.loop, unknowns=[*offsets, *scenario.loop.unknowns])
    result = extended.differentiate(
        settings._replace(layout=extended.create_layout(layout.times)),
        worst.states,
        np.hstack([np.full((len(slots), len(offsets)), 0.5), worst.variables]),
        np.column_stack([terms[columns], slots, slots]),
    )
    gradients[:, is_used] = np.nan_to_num(result.gradient[:, : len(offsets)], posinf=0, neginf=0)
    return gradients
