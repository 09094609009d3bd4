"""Select the oracle's first resolution and its integration precision, from a fixed sample of states.

For a smooth model, also select a coarse precision that labels states far from the boundary.
The thresholds are heuristics that trade labelling time against margin error.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from npm_monitor.expressions.expressions import find_names, walk
from npm_monitor.model.domain import Domain
from npm_monitor.model.sampling import sample_states
from npm_monitor.oracle.question import Kind
from npm_monitor.oracle.scenario import PROPERTY_RESOLUTION, Scenario, Settings
from npm_monitor.oracle.search import search, survey
from npm_monitor.oracle.starts import create_survey
from npm_monitor.oracle.worst_runs import Effort, WorstRuns
from npm_monitor.simulation.derivatives import PIECEWISE_CONSTANT
from npm_monitor.simulation.enclosures import classify_nodes
from npm_monitor.simulation.kernels.block import Status
from npm_monitor.simulation.simulator import FAILURE_DESCRIPTIONS
from npm_monitor.util.arrays import Floats

# The sample. Work is counted in operations, so that a plan does not depend on the machine's speed.
_SAMPLE_SIZE = 512
_MIN_SAMPLE_SIZE = 16  # overrides the work budget, so that an expensive model is still sampled
_SURVEY_WORK_BUDGET = 2e9  # about 0.1 s, which keeps planning to a few seconds
_LAYOUT_SAMPLE_SIZE = 96
_MIN_LAYOUT_ERROR = 0.25  # of the margin scale; added to twice the largest error in that sample
_COST_SAMPLE_SIZE = 4  # few, because a stiff run takes a million steps to fail

# The first resolution: about one slot for each integration step, so that signals can excite every mode.
_MIN_RESOLUTION, _MAX_RESOLUTION = 8, 1024
_STEPS_PER_SLOT = 1.5
_JUMP_RESOLUTION = 16
_MAX_DECISION_RESOLUTION = 64

# The integration precision. A relative error is relative to the margin scale plus |margin|.
MAX_PRECISION = 4  # a step tolerance of 1e-9; bounds the cost if margins never converge
_SCALE_QUANTILE = 0.25  # of |margin|: the states near the boundary set the margin scale
_MIN_SCALE_TO_MEAN_RATIO = 1e-3  # keeps the scale useful where many margins are 0
_MIN_SCALE = 1e-12  # prevents a division by 0 where all margins are 0
_MAX_RELATIVE_ERROR = 1e-2  # caps each error, so that one discontinuity does not dominate the mean
_TARGET_MEAN_ERROR = 2e-5  # changes about 1 label in 100,000
_MODEL_TOLERANCE_FRACTION = 0.1  # leaves most of the model's `tolerance` to the search
_RELATIVE_TOLERANCE = 2e-3  # a smaller change of a margin justifies no finer step or further search
_TOLERANCE_TO_ERROR_RATIO = 4  # so that integration error is not taken for a search's improvement
# On a sliding mode the work grows much faster than on a smooth run (1.6 times for each precision
# level), and margins do not converge. A larger mean error is then accepted.
_SLIDING_WORK_RATIO = 3
_SLIDING_MEAN_ERROR = 1e-3
ERROR_SAFETY_FACTOR = 64  # unsampled states can have far larger errors than the sample
_CHAOTIC_ERROR = 1 / 8  # of the margin scale
_ERROR_QUANTILE = 0.98  # omits the few states at a discontinuity of the margin

# The coarse pass.
_MIN_PRECISION = -1  # the one float32 level, with 10 times the step tolerance of level 0
_MIN_COARSE_SAMPLE_SIZE = _SAMPLE_SIZE // 2  # fewer states underestimate the maximum error
_COARSE_SEARCH_QUANTILE, _COARSE_SEARCH_TOLERANCES = 0.9, 4  # a search's allowed error
_MAX_COARSE_WORK_RATIO = 0.7  # of both passes to one full pass; a smaller saving is not worth it


class SearchPlan(NamedTuple):
    resolution: int
    precision: int
    search_precision: int  # at most `precision`
    # A worst run is simulated again at `precision` if |margin| is at most this,
    refinement_threshold: float
    convergence_threshold: float  # and at higher ones if its margin is positive and at most this
    scale: float  # the magnitude of the margins near the boundary
    tolerance: float  # in the margin's units
    layout_error: float = 0.0  # of a term in the first layout, from the interpolation of delays
    work: float = 1.0  # operations for one label

    @property
    def is_chaotic(self) -> bool:
        """Whether the sample's errors are comparable to its margins, even at the highest precision."""
        error = self.convergence_threshold / ERROR_SAFETY_FACTOR
        return self.precision == MAX_PRECISION and error > _CHAOTIC_ERROR * self.scale


def create_plan(scenario: Scenario, domain: Domain) -> SearchPlan:
    states = sample_states(domain, _SAMPLE_SIZE, np.random.default_rng(0))
    cost = _run_survey(scenario, _select_resolution(scenario), 0, states[:_COST_SAMPLE_SIZE])
    if (cost.failure == Status.TOO_STIFF).all():
        description = FAILURE_DESCRIPTIONS[Status.TOO_STIFF]
        raise scenario.model.create_error("flow", f"every run tried {description}")
    work_per_state = max(cost.effort.work / _COST_SAMPLE_SIZE, 1)
    states = states[: int(max(_MIN_SAMPLE_SIZE, _SURVEY_WORK_BUDGET / work_per_state))]
    resolution = _select_resolution(scenario, states)
    near_states = (
        _omit_far_unsafe(scenario, resolution, states) if scenario.has_gradient else states
    )
    plan, reference = _select_precision(scenario, resolution, near_states)
    plan = _select_coarse_pass(plan, reference)

    settings = Settings(scenario.get_layout(plan.resolution), plan.search_precision)
    if scenario.loop.taps:
        near_states = reference.states[np.argsort(np.abs(reference.margin))[:_LAYOUT_SAMPLE_SIZE]]
        effort = Effort(plan.tolerance, plan.scale, layout_error=np.inf)
        search(WorstRuns.create(scenario, settings, effort, near_states), plan.resolution)
        plan = plan._replace(
            layout_error=2 * effort.max_layout_change + _MIN_LAYOUT_ERROR * plan.scale
        )
    states = states[: max(_MIN_SAMPLE_SIZE, len(states) // 16)]
    effort = Effort(plan.tolerance, plan.scale, plan.scale, plan.layout_error)
    search(WorstRuns.create(scenario, settings, effort, states), plan.resolution)
    return plan._replace(work=max(effort.work / len(states), 1.0))


def _run_survey(scenario: Scenario, resolution: int, precision: int, states: Floats) -> WorstRuns:
    settings = Settings(scenario.get_layout(resolution), precision)
    survey(worst := WorstRuns.create(scenario, settings, Effort(0, 0), states))
    return worst


def _select_resolution(scenario: Scenario, states: Floats | None = None) -> int:
    """Return the resolution for the steps that runs from `states` take, or else the minimum."""
    loop, kinds = scenario.loop, {unknown.kind for unknown in scenario.loop.unknowns}
    if scenario.property:
        return PROPERTY_RESOLUTION
    resolution = _JUMP_RESOLUTION if Kind.JUMP in kinds else 1
    if kinds.isdisjoint((Kind.SIGNAL, Kind.AGE)) and not loop.taps:
        return max(resolution, _MIN_RESOLUTION) if scenario.has_gradient else resolution
    if not scenario.has_gradient:
        period = loop.controller.period if loop.controller else None
        decision_count = scenario.duration / period if period else _JUMP_RESOLUTION
        return max(
            resolution,
            min(2 ** max(math.ceil(math.log2(decision_count)), 0), _MAX_DECISION_RESOLUTION),
        )
    resolution = max(resolution, _MIN_RESOLUTION)
    if states is None:
        return resolution
    layout = scenario.get_layout(resolution)
    variables = np.resize(create_survey(scenario, layout), (len(states), layout.variable_count))
    step_counts = scenario.simulate(Settings(layout, 0), states, variables).step_counts
    slot_count = max(float(np.median(step_counts)) / _STEPS_PER_SLOT, resolution)
    return int(min(2 ** round(math.log2(slot_count)), _MAX_RESOLUTION))


def _select_precision(
    scenario: Scenario, resolution: int, states: Floats
) -> tuple[SearchPlan, WorstRuns]:
    """Raise the precision until the margins converge. Also return the survey at that precision."""
    model_tolerance, current = (
        scenario.model.tolerance,
        _run_survey(scenario, resolution, 0, states),
    )
    for precision in range(MAX_PRECISION + 1):
        finer, scale = (
            _run_survey(scenario, resolution, precision + 1, states),
            _compute_scale(current.margin),
        )
        errors = _compute_errors(current.margin, finer.margin)
        with np.errstate(invalid="ignore"):
            relative_errors = np.nan_to_num(errors / (scale + np.abs(finer.margin)), nan=np.inf)
        mean_error = float(relative_errors.clip(max=_MAX_RELATIVE_ERROR).mean())
        allowed_error = min(
            _MODEL_TOLERANCE_FRACTION * model_tolerance / scale, _RELATIVE_TOLERANCE
        )
        is_sliding = (
            finer.effort.work > _SLIDING_WORK_RATIO * current.effort.work
            and mean_error < _SLIDING_MEAN_ERROR
        )
        if (
            mean_error <= max(_TARGET_MEAN_ERROR, allowed_error)
            or is_sliding
            or precision == MAX_PRECISION
        ):
            break
        current = finer
    relative_tolerance = max(_RELATIVE_TOLERANCE, _TOLERANCE_TO_ERROR_RATIO * mean_error)
    tolerance = max(scale * relative_tolerance, model_tolerance)
    threshold = ERROR_SAFETY_FACTOR * float(np.quantile(errors, _ERROR_QUANTILE, method="higher"))
    return SearchPlan(resolution, precision, precision, 0.0, threshold, scale, tolerance), current


def _select_coarse_pass(plan: SearchPlan, reference: WorstRuns) -> SearchPlan:
    """Select the lowest precision that meets the tolerance and reduces the total work, if any."""
    scenario = reference.scenario
    is_sample_large = len(reference.margin) >= _MIN_COARSE_SAMPLE_SIZE
    if not _is_smooth(scenario) or not (is_sample_large or scenario.has_gradient):
        return plan
    for precision in range(_MIN_PRECISION, plan.precision):
        coarse = _run_survey(scenario, plan.resolution, precision, reference.states)
        errors = _compute_errors(coarse.margin, reference.margin)
        threshold = ERROR_SAFETY_FACTOR * float(errors.max())
        if scenario.has_gradient:
            # Only the choice of the worst run is coarse, since simulating it again costs little.
            if (
                np.quantile(errors, _COARSE_SEARCH_QUANTILE, method="higher")
                <= _COARSE_SEARCH_TOLERANCES * plan.tolerance
            ):
                threshold = float(
                    np.clip(threshold, plan.scale, max(2 * plan.scale, threshold / 4))
                )
                return plan._replace(search_precision=precision, refinement_threshold=threshold)
        elif errors.max() <= plan.tolerance:
            refined = np.abs(reference.margin - scenario.model.tolerance) <= threshold
            if coarse.effort.work / reference.effort.work + refined.mean() < _MAX_COARSE_WORK_RATIO:
                return plan._replace(search_precision=precision, refinement_threshold=threshold)
    return plan


def _omit_far_unsafe(scenario: Scenario, resolution: int, states: Floats) -> Floats:
    """A search stops early on those states, and their runs can be much harder to integrate."""
    worst = _run_survey(scenario, resolution, 0, states)
    worst.effort.scale = _compute_scale(worst.margin)
    return states if worst.is_far_unsafe.all() else states[~worst.is_far_unsafe]


def _compute_scale(margins: Floats) -> float:
    magnitudes = np.abs(margins[np.isfinite(margins)])
    if not len(magnitudes):
        return 1.0
    quantile, median = np.quantile(magnitudes, (_SCALE_QUANTILE, 0.5))
    return float(
        max(quantile, _MIN_SCALE_TO_MEAN_RATIO * (median or magnitudes.mean()), _MIN_SCALE)
    )


def _compute_errors(margins: Floats, reference: Floats) -> Floats:
    """A run that fails at only one of the two precisions has an infinite error."""
    with np.errstate(invalid="ignore"):
        return np.where(margins == reference, 0, np.abs(margins - reference))


def _is_smooth(scenario: Scenario) -> bool:
    """Return whether the margin is continuous in the state."""
    system = scenario.system
    if system.events or scenario.property:
        return False
    roots = [*system.flow.values(), *system.terms[: system.margin_term_count]]
    roots += [node for resets in system.resets for node in resets.values()]
    degrees = classify_nodes(roots, find_names(*roots) & system.flow.keys())
    return not any(node.op in PIECEWISE_CONSTANT and degrees[node] for node in walk(*roots))
