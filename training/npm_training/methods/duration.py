"""Tell the user early how long training will take."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from npm_monitor.util.progress import Stopwatch, log_message
from npm_training.labelling.labeller import Labeller

_FIRST_FITS_PER_ROUND = 0.6  # a round's fit, per sample: half the iterations, and the selection
_MAX_RATIO = 4  # a network that grows, and searches that keep finding errors, take this much longer


@dataclass(frozen=True)
class DurationEstimate:
    """Extrapolates from the labels so far and from the first fit."""

    labeller: Labeller
    label_count: float  # still to come
    round_count: int

    @contextmanager
    def measure_first_fit(self, growth: float) -> Iterator[None]:
        """Time the enclosed fit, and log the estimate. The samples will grow by the factor `growth`."""
        with Stopwatch() as stopwatch:
            yield
        round_seconds = stopwatch.seconds * _FIRST_FITS_PER_ROUND * (1 + growth) / 2
        label_seconds = self.labeller.stopwatch.seconds / max(self.labeller.used_count, 1)
        seconds = self.round_count * round_seconds + self.label_count * label_seconds
        unit, length = ("s", 1) if seconds < 60 else ("min", 60)
        low, high = (max(1, round(factor * seconds / length)) for factor in (1, _MAX_RATIO))
        log_message(f"The rest will take about {low} to {high} {unit}")
