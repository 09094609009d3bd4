"""A bucket index that replaces most binary searches of the calibration scores in large batches."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from npm_monitor.util.arrays import Floats, Ints

_MIN_BATCH_SIZE = 2000  # smaller batches use binary search
_BUCKET_COUNT = 2**17


class ScoreIndex:
    def __init__(self, sorted_scores: Floats) -> None:
        self.scores = sorted_scores

    def count_below(self, values: Floats) -> Ints:
        """Return `np.searchsorted(scores, values)`, for values <= 0."""
        if len(values) < _MIN_BATCH_SIZE:
            return np.searchsorted(self.scores, values)
        starts, scores = self._table
        counts = starts.take(self._compute_buckets(values))
        counts += scores.take(counts) < values
        (unresolved,) = np.nonzero(~(scores.take(counts) >= values))
        counts[unresolved] = np.searchsorted(self.scores, values[unresolved])
        return counts

    @cached_property
    def _table(self) -> tuple[Ints, Floats]:
        """The index of each bucket's first score, and the scores followed by an inf sentinel."""
        starts = np.searchsorted(self._compute_buckets(self.scores), np.arange(_BUCKET_COUNT + 1))
        return starts.astype(np.int32), np.append(self.scores, np.float32(np.inf))

    def _compute_buckets(self, values: Floats) -> Ints:
        """Return bucket indices, monotonic in `values`, with the median score in the middle bucket."""
        median_magnitude = np.float32(np.clip(-self.scores[len(self.scores) // 2], 1e-9, 1e9))
        return np.asarray(
            _BUCKET_COUNT * median_magnitude / (median_magnitude - np.fmin(values, 0)), np.int32
        )
