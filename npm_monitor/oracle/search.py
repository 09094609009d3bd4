"""Find the worst run from each state of a batch.

1. Survey runs with constant signals.
2. Steer into the guards and branches that those runs missed.
3. Sweep the unknowns that a gradient cannot settle.
4. Descend on each term in each window of time, and after each jump.
5. Divide the slots and descend again, until the margin converges.

Every decision rests on the model and on that state's own runs.
"""

from __future__ import annotations

import numpy as np

from npm_monitor.oracle.descent import Descents, descend
from npm_monitor.oracle.refinement import refine, refine_property
from npm_monitor.oracle.starts import StartPool, create_survey
from npm_monitor.oracle.sweeps import sweep_jumps, sweep_unknowns
from npm_monitor.oracle.worst_runs import WorstRuns
from npm_monitor.util.arrays import Floats


def survey(worst: WorstRuns) -> Floats:
    """Simulate the survey's runs. Return the highest of their margins for each state."""
    runs, count = create_survey(worst.scenario, worst.layout), len(worst.states)
    outcome = worst.simulate(np.repeat(np.arange(count), len(runs)), np.tile(runs, (count, 1)))
    return np.asarray(outcome.margin.reshape(count, len(runs)).max(axis=1))


def search(worst: WorstRuns, resolution: int) -> list[WorstRuns]:
    """Search from the layout of `resolution` on. Return the states, grouped by their final layout."""
    scenario, terms = worst.scenario, worst.scenario.terms
    if not scenario.has_gradient:
        _sweep(worst, survey(worst))
        return refine_property(worst, resolution) if scenario.property else [worst]
    pool = StartPool(worst)
    approaches = _steer_into_events(worst, pool)
    if _sweep(worst, pool.highest_margin):
        pool.add(np.arange(len(worst.states)), worst.variables.copy())
    searched_terms = np.concatenate([terms.margin, terms.goals])
    descents = pool.predict_descents(searched_terms).join(pool.create_descents(searched_terms))
    descend(worst, descents)
    for event, jump in zip(terms.events, terms.guided_jumps, strict=False):
        descend(worst, jump_descents := pool.create_jump_descents(searched_terms, event, jump))
        descents = descents.join(jump_descents)
    if scenario.property:
        worst.simulate(descents.indices, descents.variables)
    if len(terms.optional_guards):  # the signals have changed, and with them the worst times
        sweep_jumps(worst, np.flatnonzero(worst.is_open))
    if scenario.property:
        return refine_property(worst, resolution, approaches)
    return refine(worst, descents.join(approaches), resolution)


def _steer_into_events(worst: WorstRuns, pool: StartPool) -> Descents:
    """Add runs that reach an event to the pool. Return the descents that came nearest to the others."""
    terms = worst.scenario.terms.events
    descents = pool.create_descents(terms, pool.get_minima(terms) > 0)
    descend(worst, descents)
    descents = descents.select_lowest()
    for term in terms:
        entering = descents.take((descents.terms == term) & (descents.value <= 0))
        pool.add(entering.indices, entering.variables)
    return descents.take(descents.value > 0)


def _sweep(worst: WorstRuns, highest_margins: Floats) -> bool:
    """Sweep the unknowns that need it. Return whether there are any."""
    scenario, is_open = worst.scenario, worst.is_open
    if has_jumps := len(scenario.terms.optional_guards) > 0:
        sweep_jumps(worst, np.flatnonzero(is_open))
    if scenario.swept_unknowns:
        # A decision that no limit of a signal changes needs no sweep.
        is_sensitive = scenario.has_gradient or highest_margins > worst.margin
        sweep_unknowns(worst, np.flatnonzero(is_open & is_sensitive))
    return has_jumps or bool(scenario.swept_unknowns)
