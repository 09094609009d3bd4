"""The oracle: the minimum margin over all runs from a state, for either question."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from npm_monitor.model.domain import Domain
from npm_monitor.model.spec import Model, Question
from npm_monitor.oracle.explanation import tabulate_run
from npm_monitor.oracle.planner import ERROR_SAFETY_FACTOR, MAX_PRECISION, SearchPlan, create_plan
from npm_monitor.oracle.scenario import Scenario, Settings
from npm_monitor.oracle.search import search
from npm_monitor.oracle.sensitivity import compute_state_gradients
from npm_monitor.oracle.worst_runs import Effort, WorstRuns
from npm_monitor.simulation.kernels.block import Status
from npm_monitor.simulation.simulator import describe_failures
from npm_monitor.util.arrays import Bools, Floats, Ints
from npm_monitor.util.parallel import map_in_parallel

_BATCH_WORK = 4e9  # operations: about 0.3 s, so that progress and interrupts are prompt
_MIN_BATCH_COUNT = 4  # distributes a small request over the cores
_MIN_BATCH_SIZE = 8  # states
_MAX_BATCH_SIZE = 8192  # states; with the next, it bounds the memory of a batch
_MAX_BATCH_SLOTS = 1 << 16
# With `sign_only`, in units of the plan's scale: where the search stops, and where a run does.
_SIGN_ONLY_MAGNITUDE, _SIGN_ONLY_FLOOR = 2, -16


class Labels(NamedTuple):
    margin: Floats
    failure: Ints  # the worst run's key in FAILURE_DESCRIPTIONS, or 0 if it did not fail

    @property
    def unsafe(self) -> Bools:
        return self.margin <= 0

    def describe_failures(self) -> list[str]:
        return describe_failures(Counter(self.failure.tolist()), len(self.failure))


_NO_LABELS = Labels(np.empty(0), np.empty(0, np.int8))


class Oracle:
    """Labels states, given as rows with columns in the order of `domain.names`."""

    def __init__(
        self,
        model: Model,
        question: Question | None = None,
        horizon: float | None = None,
        planner: Callable[[Scenario, Domain], SearchPlan] = create_plan,
    ) -> None:
        self.model, self.question = model, model.resolve_question(question)
        self.scenario = Scenario(model, self.question, horizon)
        self.domain = Domain(self.scenario.variables, model.start_invariant)
        self.plan = planner(self.scenario, self.domain)
        self.work = self.plan.work

    def label(
        self,
        states: Floats,
        on_progress: Callable[[int], object] | None = None,
        sign_only: bool = False,
    ) -> Labels:
        """Label `states` on all cores, and call `on_progress` with the size of each finished batch.

        With `sign_only`, the search stops once a margin is certainly far from 0, so such margins may
        be too high.
        """
        batch_labels, batches = [_NO_LABELS], self._split_batches(states)
        for labels in map_in_parallel(partial(self._label_batch, sign_only=sign_only), batches):
            batch_labels.append(labels)
            if on_progress:
                on_progress(len(labels.margin))
        return Labels(*map(np.concatenate, zip(*batch_labels, strict=True)))

    def linearize(self, states: Floats) -> tuple[Labels, Floats]:
        """Label `states` as with `sign_only`, and also return each margin's gradient by the state."""
        gradients = np.zeros(states.shape)
        batches = zip(self._split_batches(states), self._split_batches(gradients), strict=True)
        labels = map_in_parallel(
            lambda batch: self._label_batch(batch[0], True, None, batch[1]), batches
        )
        return Labels(*map(np.concatenate, zip(_NO_LABELS, *labels, strict=True))), gradients

    def explain(self, state: Floats, sample_count: int = 200) -> dict[str, Floats]:
        """Return the worst run from a state: time, state, inputs, disturbances and margin."""
        groups = self._search(state[None], max(self.plan.search_precision, 0), sign_only=False)
        return tabulate_run(groups[-1], self.plan.precision, sample_count)

    def _split_batches(self, states: Floats) -> list[Floats]:
        max_size = min(
            _MAX_BATCH_SIZE, _MAX_BATCH_SLOTS / self.plan.resolution, _BATCH_WORK / self.work
        )
        size = int(max(_MIN_BATCH_SIZE, min(max_size, np.ceil(len(states) / _MIN_BATCH_COUNT))))
        return [states[start : start + size] for start in range(0, len(states), size)]

    def _label_batch(
        self,
        states: Floats,
        sign_only: bool,
        precision: int | None = None,
        gradients: Floats | None = None,
    ) -> Labels:
        precision = self.plan.search_precision if precision is None else precision
        margin, failure = np.empty(len(states)), np.empty(len(states), np.int8)
        for worst in self._search(states, precision, sign_only):
            self._check_convergence(worst)
            margin[worst.batch_indices] = worst.margin - worst.remainder - self.model.tolerance
            failure[worst.batch_indices] = worst.failure
            if gradients is not None:
                gradients[worst.batch_indices] = compute_state_gradients(worst)
        if precision < self.plan.precision and (has_failed := ~np.isfinite(margin)).any():
            labels = self._label_batch(states[has_failed], sign_only, self.plan.precision)
            margin[has_failed], failure[has_failed] = labels
        return Labels(margin, np.where(margin <= 0, failure, 0))

    def _search(self, states: Floats, precision: int, sign_only: bool) -> list[WorstRuns]:
        plan = self.plan
        effort = Effort(plan.tolerance, plan.scale, layout_error=plan.layout_error)
        settings = Settings(self.scenario.get_layout(plan.resolution), precision)
        if sign_only:
            errors = self.model.tolerance + min(plan.layout_error, plan.scale)
            effort.max_magnitude = _SIGN_ONLY_MAGNITUDE * plan.scale + errors
            if self.scenario.has_gradient:
                settings = settings._replace(margin_floor=_SIGN_ONLY_FLOOR * plan.scale - errors)
        return search(WorstRuns.create(self.scenario, settings, effort, states), plan.resolution)

    def _check_convergence(self, worst: WorstRuns) -> None:
        """Simulate the worst runs near the boundary with smaller steps, until their sign is certain."""
        plan, offsets = self.plan, worst.remainder + self.model.tolerance

        def simulate_again(indices: Ints, precision: int) -> None:
            settings = worst.settings._replace(precision=precision)
            outcome = self.scenario.simulate(
                settings, worst.states[indices], worst.variables[indices]
            )
            worst.margin[indices] = outcome.margin
            worst.failure[indices] = np.where(
                outcome.failure, outcome.failure, worst.failure[indices]
            )

        if worst.settings.precision < plan.precision:
            is_near = np.abs(worst.margin - offsets) <= plan.refinement_threshold
            simulate_again(np.flatnonzero(is_near), plan.precision)
        distances = worst.margin - offsets
        indices = np.flatnonzero((distances > 0) & (distances < plan.convergence_threshold))
        if plan.is_chaotic:  # two margins may then be close by chance
            margins, errors = worst.margin[indices], np.zeros(len(indices))
            for precision in (MAX_PRECISION - 1, MAX_PRECISION + 1):
                simulate_again(indices, precision)
                errors = np.maximum(errors, np.abs(worst.margin[indices] - margins))
            indices = indices[ERROR_SAFETY_FACTOR * errors > distances[indices]]
        else:
            for precision in range(plan.precision + 1, MAX_PRECISION + 2):
                if not len(indices):
                    return
                previous_margins = worst.margin[indices]
                simulate_again(indices, precision)
                distances = worst.margin[indices] - offsets[indices]
                changes = np.abs(worst.margin[indices] - previous_margins)
                indices = indices[(distances > 0) & (2 * changes > distances)]
        worst.margin[indices] = offsets[indices].clip(max=self.model.tolerance)
        worst.failure[indices] = Status.INTEGRATION_UNCONVERGED
