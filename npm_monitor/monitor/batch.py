"""`Monitor.check` on arrays: vectorized, chunked and multithreaded. No node runs this code."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from npm_monitor.model.domain import Domain
from npm_monitor.monitor.conformal import Calibration, Thresholds
from npm_monitor.monitor.network import Network
from npm_monitor.monitor.verdict import SAFE, UNCERTAIN, UNSAFE
from npm_monitor.util.arrays import Bools, Floats, Ints
from npm_monitor.util.parallel import Result, get_core_count, map_in_parallel

_REASONS = np.array([SAFE, UNSAFE, UNCERTAIN, UNCERTAIN], dtype=object)
_MIN_TASK_ROWS, _MAX_TASK_ROWS = 16_384, 131_072  # states in one thread-pool task
_CHUNK_VALUES = 2**18  # converted to float32 and evaluated at a time, to stay in the CPU cache


@dataclass(frozen=True)
class Verdicts:
    """The fields of `Verdict`, as arrays. The informational ones are computed on first access."""

    safe: Bools
    predicted_unsafe: Bools
    rejected: Bools
    _logits: Floats = field(repr=False)
    _calibration: Calibration = field(repr=False)
    _faults: list[tuple[Ints, str]] = field(repr=False)  # a row's first fault is its reason

    def __len__(self) -> int:
        return len(self.safe)

    def __bool__(self) -> bool:
        raise TypeError("verdicts have no single truth value; use verdicts.safe.all()")

    @property
    def confidence(self) -> Floats:
        return np.asarray(self._measures[0])

    @property
    def credibility(self) -> Floats:
        return np.asarray(self._measures[1])

    @cached_property
    def _measures(self) -> Floats:
        measures = np.empty((2, len(self)))

        def fill_slice(row_slice: slice) -> None:
            measures[0, row_slice], measures[1, row_slice] = (
                self._calibration.compute_confidence_credibility_many(self._logits[row_slice])
            )

        _map_slices(fill_slice, len(self))
        for rows, _ in self._faults:
            measures[:, rows] = 0
        return measures

    @cached_property
    def reason(self) -> NDArray[np.object_]:
        reasons = _REASONS.take(self.predicted_unsafe + 2 * self.rejected.view(np.int8))
        for rows, fault in reversed(self._faults):
            reasons[rows] = fault
        return reasons

    @property
    def label(self) -> NDArray[np.object_]:
        return np.array(["unsafe", "safe", "unknown"], dtype=object)[self.safe + 2 * self.rejected]


@dataclass(frozen=True)
class BatchEvaluator:
    """Evaluates an array of states, one per row, with the components of a `Monitor`."""

    domain: Domain
    network: Network
    calibration: Calibration
    thresholds: Thresholds

    def check_states(self, states: Floats) -> Verdicts:
        logits = np.empty(len(states), np.float32)
        unsafe, rejected = np.empty((2, len(states)), bool)

        def check_slice(rows: slice) -> list[tuple[Ints, str]]:
            logits[rows], masks = self.compute_logits_and_faults(states[rows])
            unsafe[rows] = ~(logits[rows] <= 0)  # true for NaN
            rejected[rows] = ~self._compute_accepted_mask(logits[rows])
            return [(rows.start + np.flatnonzero(mask), fault) for mask, fault in masks]

        faults = [fault for result in _map_slices(check_slice, len(states)) for fault in result]
        for indices, _ in faults:
            unsafe[indices] = rejected[indices] = True
        return Verdicts(~(unsafe | rejected), unsafe, rejected, logits, self.calibration, faults)

    def compute_logits_and_faults(self, states: Floats) -> tuple[Floats, list[tuple[Bools, str]]]:
        """Return the logit of every state, and each domain fault with its row mask."""
        logits, in_range = np.empty(len(states), np.float32), np.ones(states.shape[1], bool)
        chunk_rows = _CHUNK_VALUES // states.shape[1]
        for start in range(0, len(states), chunk_rows):
            chunk = states[start : start + chunk_rows]
            with np.errstate(over="ignore"):
                rounded = chunk.astype(np.float32, order="C")
            in_range &= self.domain.range_filter.compute_in_range_mask(rounded)
            inputs = self.domain.normalize_states(chunk, rounded)
            logits[start : start + chunk_rows] = self.network.compute_logits(inputs)
        return logits, self.domain.find_faults(states, in_range)

    def _compute_accepted_mask(self, logits: Floats) -> Bools:
        # Thresholds of 0 accept any confidence and credibility, so those need not be computed.
        measures = (
            self.calibration.compute_confidence_credibility_many(logits)
            if self.thresholds.confidence or self.thresholds.credibility
            else (0.0, 0.0)
        )
        accepted = self.thresholds.accept(logits.astype(float), *measures)
        return np.asarray(np.isfinite(logits) & accepted)


def _map_slices(function: Callable[[slice], Result], row_count: int) -> list[Result]:
    """Map over slices of `row_count` rows, in parallel if there are several."""
    task_rows = min(max(math.ceil(row_count / get_core_count()), _MIN_TASK_ROWS), _MAX_TASK_ROWS)
    slices = [slice(start, start + task_rows) for start in range(0, row_count, task_rows)]
    return list(map_in_parallel(function, slices) if len(slices) > 1 else map(function, slices))
