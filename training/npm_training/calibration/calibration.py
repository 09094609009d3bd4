"""From a network and fresh samples to scores, thresholds and a bound on misses."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from npm_monitor.errors import InputError
from npm_monitor.monitor import conformal
from npm_monitor.monitor.conformal import Thresholds
from npm_monitor.util.arrays import Bools, Floats
from npm_training.calibration.bounds import (
    CONFIDENCE,
    DEFAULT_MISS_RATE,
    compute_required_trials,
    compute_safe_threshold,
)
from npm_training.labelling.labeller import Labeller, Samples
from npm_training.networks.predictor import Predictor

MAX_SCORES = 20_000  # stored in a bundle: p-values then step by 1 / 20,001
MAX_MARGINS = 5_000  # stored for margin intervals
_BATCH_SIZE = 250_000  # bounds the memory
_MIN_REJECTED_QUANTILE = 0.02  # of boundary samples: the band has a width even without errors
_DISCONTINUITY_ERROR = 0.5  # logits; a larger error is attributed to a jump of the margin
# The band covers a multiple of a quantile of the errors, since fresh states have larger extremes.
_REGRESSION_ERROR_FACTOR, _REGRESSION_ERROR_QUANTILE = 4, 0.9
_MISCLASSIFICATION_FACTOR, _MISCLASSIFICATION_QUANTILE = 2, 0.98
_DEFAULT_UNSAFE_COUNT = compute_required_trials(DEFAULT_MISS_RATE, 1 - CONFIDENCE)


@dataclass(frozen=True)
class CalibrationSet:
    """Uniform samples that played no part in choosing the predictor."""

    predictor: Predictor
    samples: Samples  # at most MAX_SCORES; the first MAX_MARGINS have exact margins
    unsafe_logits: Floats  # of all the unsafe ones

    @classmethod
    def from_samples(cls, predictor: Predictor, samples: Samples) -> CalibrationSet:
        return cls(
            predictor,
            samples.take(slice(MAX_SCORES)),
            predictor.compute_logits(samples.states[samples.unsafe]),
        )

    @cached_property
    def logits(self) -> Floats:
        return self.predictor.compute_logits(self.samples.states)

    def count_errors_by_round(
        self, history: Sequence[tuple[int, Predictor]]
    ) -> list[dict[str, int]]:
        """Return each round's cumulative label count, and its predictor's errors on `samples`."""
        states, unsafe = self.samples.states, self.samples.unsafe
        return [
            {
                "labels": labels,
                "errors": int(((predictor.compute_logits(states) > 0) != unsafe).sum()),
            }
            for labels, predictor in history
        ]

    @cached_property
    def arrays(self) -> dict[str, Floats]:
        """Return the arrays that a bundle stores."""
        arrays = {"scores": np.sort(conformal.compute_scores(self.logits, self.samples.unsafe))}
        if self.predictor.margin_scale and not self.samples.labels_only:
            pairs = np.column_stack([self.logits, self.samples.margins.clip(-1e30, 1e30)])
            arrays["margins"] = pairs[:MAX_MARGINS].astype(np.float32)
        return arrays


def sample_calibration_set(
    predictor: Predictor,
    labeller: Labeller,
    min_unsafe_count: int,
    max_labels: float,
    spare_labels: float = 0,
) -> CalibrationSet:
    """Label fresh states until `min_unsafe_count` are unsafe, or `max_labels` are used.

    Within `spare_labels` it continues to the count that the default rate requires. The threshold for a
    higher rate then depends on many states, not on the single worst, and rejects less.
    """
    max_labels = int(min(max_labels, labeller.remaining_budget))
    samples = labeller.sample_and_label(min(MAX_MARGINS, max_labels), sign_only=False)
    samples = samples.join(labeller.sample_and_label(min(MAX_SCORES, max_labels) - samples.size))
    logits = [predictor.compute_logits(samples.states[samples.unsafe])]
    unsafe_count, label_count = len(logits[0]), samples.size
    # Stopping depends on the labels alone, so the unsafe states' logits stay independent draws.
    for target_count, limit in (
        (min_unsafe_count, max_labels),
        (_DEFAULT_UNSAFE_COUNT, int(min(spare_labels, max_labels))),
    ):
        while unsafe_count < target_count and label_count < limit:
            batch = labeller.sample_and_label(
                min(
                    _BATCH_SIZE,
                    limit - label_count,
                    (target_count - unsafe_count) * label_count / max(unsafe_count, 1) + 100,
                )
            )
            logits.append(predictor.compute_logits(batch.states[batch.unsafe]))
            unsafe_count, label_count = unsafe_count + len(logits[-1]), label_count + batch.size
    return CalibrationSet(predictor, samples, np.concatenate(logits))


def compute_min_band_width(predictor: Predictor, boundary_samples: Samples) -> float:
    """Return the minimum half-width of the rejection band, from fresh states near the boundary.

    An accurate network seldom misclassifies, so the band also reflects its regression error.
    """
    if not boundary_samples.size:
        return 0.0
    logits = predictor.compute_logits(boundary_samples.states)
    magnitudes = np.abs(logits)
    misclassified = ((logits > 0) != boundary_samples.unsafe) & (
        boundary_samples.unsafe | (not predictor.conservative)
    )
    min_width = float(np.quantile(magnitudes, _MIN_REJECTED_QUANTILE))
    if predictor.margin_scale and not boundary_samples.labels_only:
        overestimates = -logits - boundary_samples.margins / predictor.margin_scale
        errors = overestimates.clip(min=0) if predictor.conservative else np.abs(overestimates)
        # Across a discontinuity, the size of an error does not locate the boundary.
        if (smooth := errors < _DISCONTINUITY_ERROR).any():
            error_width = _REGRESSION_ERROR_FACTOR * float(
                np.quantile(errors[smooth], _REGRESSION_ERROR_QUANTILE)
            )
            min_width = max(min_width, min(error_width, float(np.median(magnitudes))))
            # A false alarm there is no reason to reject elsewhere.
            misclassified &= smooth | boundary_samples.unsafe
    return (
        max(
            min_width,
            _MISCLASSIFICATION_FACTOR
            * float(np.quantile(magnitudes[misclassified], _MISCLASSIFICATION_QUANTILE)),
        )
        if misclassified.any()
        else min_width
    )


def compute_rejection_band(
    calibration_set: CalibrationSet, min_width: float, rate: float, risk: float
) -> tuple[Thresholds, float]:
    """Return the narrowest band of at least `min_width` that bounds misses, and that bound."""
    threshold, bound = compute_safe_threshold(calibration_set.unsafe_logits, rate, risk)
    return Thresholds(safe_below=min(threshold, -min_width), unsafe_above=min_width), bound


def compute_acceptance_mask(thresholds: Thresholds, scores: Floats, logits: Floats) -> Bools:
    measures = conformal.Calibration(scores).compute_confidence_credibility_many(logits)
    return np.asarray(thresholds.accept(logits.astype(float), *measures))


def create_miss_rate_error(
    rate: float, risk: float, unsafe_fraction: float, available: str
) -> InputError:
    """Return the error for a `rate` that needs more calibration samples than are `available`."""
    required_count = compute_required_trials(rate, risk)
    return InputError(
        f"--miss-rate {rate:g} takes {required_count:,} unsafe calibration samples, which is about "
        f"{math.ceil(required_count / unsafe_fraction):,} samples in all, but {available}; "
        "allow more, or a higher rate"
    )
