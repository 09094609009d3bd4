"""Inductive conformal prediction for a binary classifier, and the rule that rejects predictions.

Equations and sections are those of Bortolussi et al., "Neural Predictive Monitoring" (RV 2019).
A logit above 0 predicts unsafe. The nonconformity score of a label is minus that label's logit.
It orders examples as Equation 3, 1 - P(label), does, but does not saturate in float32.
"""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass
from typing import Any

import numpy as np

from npm_monitor.monitor.score_index import ScoreIndex
from npm_monitor.util.arrays import Bools, Floats

_BAND_EDGES = (-16, -4, 4, 16)  # logits; the Mondrian categories of the margin intervals


def compute_scores(logits: Floats, unsafe: Bools) -> Floats:
    """Return the nonconformity scores alpha_i of labelled examples (Equation 3)."""
    return np.where(unsafe, -logits, logits)


class Calibration:
    """The scores of a calibration set, and the p-values that they give."""

    def __init__(self, calibration_scores: Floats) -> None:
        self.scores = np.sort(calibration_scores).astype(np.float32)
        # `bisect` reads Python floats from a memoryview; numpy's search has a higher call overhead.
        self._score_view = self.scores.data
        self._negative_count = int(np.searchsorted(self.scores, 0))
        self._denominator = len(self.scores) + 1  # q + 1 in Equation 1
        self._index = ScoreIndex(self.scores)

    def __reduce__(self) -> tuple[Any, ...]:
        return Calibration, (self.scores,)  # a memoryview cannot be serialized

    def p_values(self, test_scores: Floats, theta: Floats | float = 1.0) -> Floats:
        """Return Equation 1 for each test score alpha, given the q calibration scores alpha_i:

            p(alpha) = (#{alpha_i > alpha} + theta * (#{alpha_i = alpha} + 1)) / (q + 1)

        A `theta` drawn uniformly from [0, 1] smooths it; 1 makes it deterministic.
        """
        left = np.searchsorted(self.scores, test_scores, "left")
        right = np.searchsorted(self.scores, test_scores, "right")
        greater_count, equal_count = len(self.scores) - right, right - left
        return (greater_count + theta * (equal_count + 1)) / self._denominator

    def compute_confidence_credibility(self, logit: float) -> tuple[float, float]:
        """Return the confidence 1 - gamma and the credibility c of Section 3.3.

        The predicted label has the score -|logit|, and the other label |logit|. With theta = 1,
        Equation 1 is p(alpha) = (q + 1 - #{alpha_i < alpha}) / (q + 1), so

            confidence  = 1 - p(|logit|) = #{alpha_i < |logit|} / (q + 1)
            credibility = p(-|logit|)    = (q + 1 - #{alpha_i < -|logit|}) / (q + 1)
        """
        # Every negative score is below |logit|, so that search starts after them.
        below_other = bisect_left(self._score_view, abs(logit), lo=self._negative_count)
        below_predicted = bisect_left(self._score_view, -abs(logit))
        confidence = below_other / self._denominator
        credibility = (self._denominator - below_predicted) / self._denominator
        return confidence, credibility

    def compute_confidence_credibility_many(self, logits: Floats) -> tuple[Floats, Floats]:
        """`compute_confidence_credibility` on an array."""
        magnitudes, denominator = np.abs(logits), self._denominator
        # Most magnitudes exceed the maximum score, and need no search.
        below_other = np.full(len(magnitudes), float(len(self.scores)))
        (indices,) = np.nonzero(magnitudes <= self.scores[-1])
        below_other[indices] = np.searchsorted(self.scores, magnitudes[indices])
        below_predicted = self._index.count_below(-magnitudes)
        return below_other / denominator, (denominator - below_predicted) / denominator


def compute_margin_intervals(
    logits: Floats, examples: Floats, scale: float, coverage: float
) -> tuple[Floats, Floats]:
    """Return Mondrian conformal intervals for the margin, from rows of (logit, margin) examples.

    The network is most accurate near the boundary, so each band of logits is calibrated
    separately. A band with too few examples for `coverage` gives an unbounded interval.
    """
    low, high = np.full(len(logits), -np.inf), np.full(len(logits), np.inf)
    bands, example_bands = (np.searchsorted(_BAND_EDGES, z) for z in (logits, examples[:, 0]))
    errors = examples[:, 1] + scale * examples[:, 0].astype(float)
    for band in np.unique(bands):
        ordered, rows = np.sort(errors[example_bands == band]), bands == band
        if rank := int((len(ordered) + 1) * (1 - coverage) / 2):
            low[rows], high[rows] = (ordered[i] - scale * logits[rows] for i in (rank - 1, -rank))
    return low, high


@dataclass(frozen=True)
class Thresholds:
    """The rejection rule: Equation 4, and a band of logits around the decision boundary.

    Equation 4 rejects a prediction whose confidence or credibility is below its threshold. The band
    is not in the paper: it also rejects where safe_below <= logit <= unsafe_above.
    """

    confidence: float = 0.0
    credibility: float = 0.0
    safe_below: float = 0.0
    unsafe_above: float = 0.0

    def accept(self, logit: Any, confidence: Any, credibility: Any) -> Any:
        """Return whether a prediction, or each of an array, is accepted. A NaN logit never is."""
        outside_band = (logit < self.safe_below) | (logit > self.unsafe_above)
        return outside_band & (confidence >= self.confidence) & (credibility >= self.credibility)
