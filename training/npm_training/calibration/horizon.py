"""Check that the takeover horizon is long enough for the baseline to settle."""

from __future__ import annotations

import numpy as np

from npm_monitor.errors import InputError
from npm_monitor.oracle.oracle import Oracle
from npm_monitor.util.arrays import Floats
from npm_training.calibration.checks import ConclusiveOracle, format_state
from npm_training.calibration.feedback import diagnose_unsafe_states
from npm_training.labelling.labeller import Labeller, Samples
from npm_training.networks.predictor import Predictor

HORIZON_FACTOR = 3
MIN_STATE_COUNT = 100  # safe states from the whole domain, and as many again near the boundary
_POOL_SIZE = 5000  # predicted safe states, from which the candidates are taken
_POOL_BATCH_SIZE, _MAX_POOL_BATCHES = 20_000, 100
_MAX_SAMPLING_ROUNDS = 6
_MAX_EXPLAINED_STATES = 16  # of those that flip, the lowest


class HorizonCheck:
    """Relabels safe states at a longer horizon, and counts those with a conclusive result."""

    def __init__(self, oracle: Oracle, labeller: Labeller) -> None:
        assert oracle.model.takeover
        self._model, self._labeller = oracle.model, labeller
        self._horizon = oracle.model.takeover.horizon
        extended_oracle = Oracle(oracle.model, "takeover", HORIZON_FACTOR * self._horizon)
        self._extended_oracle, self._source = extended_oracle, ConclusiveOracle(extended_oracle)
        self._tolerance = max(oracle.plan.tolerance, extended_oracle.plan.tolerance)
        self.state_count = self.boundary_count = 0  # the first includes the second

    def check(self, samples: Samples, count: int, near_boundary: bool = False) -> None:
        """Raise an error if one of `count` safe states flips by more than the oracle's tolerance."""
        safe = samples.take(~samples.unsafe)
        safe = safe.take(self._labeller.rng.permutation(safe.size)[:count])
        relabelled = self._labeller.label(safe.states, source=self._source)
        flipped_rows = np.argsort(relabelled.margins)[:_MAX_EXPLAINED_STATES]
        flipped_rows = flipped_rows[relabelled.margins[flipped_rows] < -self._tolerance]
        if any(self._is_violated_late(state) for state in safe.states[flipped_rows]):
            raise self._create_flip_error(safe, relabelled)
        conclusive_count = int(np.count_nonzero(~np.isnan(relabelled.margins)))
        self.state_count += conclusive_count
        self.boundary_count += conclusive_count if near_boundary else 0

    def check_remaining(self, predictor: Predictor) -> None:
        """Check new safe states until each kind has MIN_STATE_COUNT, or else raise an error."""
        for near_boundary in (False, True):
            for round_index in range(_MAX_SAMPLING_ROUNDS):
                missing_count = self._count_missing(near_boundary)
                if missing_count <= 0 or not self._labeller.remaining_budget:
                    break
                # Later rounds label more, since the network has been wrong about some candidates.
                candidates = self._sample_candidates(predictor, near_boundary, round_index)
                samples = self._labeller.label(candidates[: missing_count * (1 + round_index)])
                self.check(samples, missing_count, near_boundary)
            if self._count_missing(near_boundary) > 0:
                raise self._create_count_error()

    def _is_violated_late(self, state: Floats) -> bool:
        """Whether the worst run is lowest after the horizon. Otherwise the two searches just differ."""
        run = self._extended_oracle.explain(state)
        is_late = run["time"] > run["time"][-1] - (HORIZON_FACTOR - 1) * self._horizon
        early_margin = run["margin"][~is_late].min(initial=np.inf)
        return bool(early_margin > 0 or run["margin"].min() < early_margin - self._tolerance)

    def _count_missing(self, near_boundary: bool) -> int:
        uniform_count = self.state_count - self.boundary_count
        return MIN_STATE_COUNT - (self.boundary_count if near_boundary else uniform_count)

    def _sample_candidates(
        self, predictor: Predictor, near_boundary: bool, round_index: int
    ) -> Floats:
        """Return predicted safe states: uniform ones, or a band that widens with `round_index`."""
        batches: list[Floats] = []
        safe_count = 0
        while safe_count < _POOL_SIZE and len(batches) < _MAX_POOL_BATCHES:
            states = self._labeller.sample_states(_POOL_BATCH_SIZE)
            batches.append(states[predictor.compute_logits(states) <= 0])
            safe_count += len(batches[-1])
        pool = np.concatenate(batches)[:_POOL_SIZE]
        if not (near_boundary and len(pool)):
            return pool
        nearest_rows = np.argsort(-predictor.compute_logits(pool))
        band_size = MIN_STATE_COUNT * 2**round_index
        return self._labeller.rng.permutation(pool[nearest_rows[:band_size]])

    def _create_flip_error(self, safe: Samples, relabelled: Samples) -> InputError:
        flipped = relabelled.take(relabelled.margins < -self._tolerance)
        row, extended_horizon = (
            int(np.nanargmin(relabelled.margins)),
            HORIZON_FACTOR * self._horizon,
        )
        cause = diagnose_unsafe_states(self._model, flipped.states, 0.5, extended_horizon)
        return self._model.create_error(
            "takeover.horizon",
            f"{self._horizon:g} is too short for the baseline to settle: {flipped.size} of "
            f"{relabelled.size} states that are safe within it are unsafe within "
            f"{extended_horizon:g}. From {format_state(self._source.domain.names, safe.states[row])} "
            f"the margin falls from {safe.margins[row]:.3g} to {relabelled.margins[row]:.3g}; see "
            f"that run with 'label --explain --horizon {extended_horizon:g}'. Lengthen the horizon; "
            f"if none is long enough, the baseline cannot hold the plant. {cause or ''}".rstrip(),
        )

    def _create_count_error(self) -> InputError:
        remedy = (
            "Safe states are too rare, or the network finds none: narrow the ranges, or "
            "strengthen the baseline."
            if self._labeller.remaining_budget
            else "Allow more --labels."
        )
        problem = (
            f"its check needs {MIN_STATE_COUNT} safe states from the whole domain and "
            f"{MIN_STATE_COUNT} near the boundary, but got {self.state_count - self.boundary_count} "
            f"and {self.boundary_count}. {remedy}"
        )
        return self._model.create_error(
            "takeover.horizon", " ".join([problem, *self._labeller.describe_failures()])
        )
