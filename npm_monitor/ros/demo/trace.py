"""The record of one demo run: a row for each simulation step, and messages for a bag."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from npm_monitor.ros.truth import MARGIN, TIME
from npm_monitor.util.arrays import Floats


@dataclass
class Trace:
    title: str
    rows: list[Mapping[str, float]] = field(default_factory=list)  # the plant's true state
    confidence: list[float] = field(default_factory=list)
    advanced: list[bool] = field(default_factory=list)
    messages: list[tuple[int, str, Any]] = field(default_factory=list)  # nanoseconds, topic

    def append_row(self, truth: Mapping[str, float], confidence: float, advanced: bool) -> None:
        """Append a row, unless simulated time has not advanced since the last one."""
        if truth[TIME] > self.time:
            self.rows.append(truth)
            self.confidence.append(confidence)
            self.advanced.append(advanced)

    def get_column(self, name: str) -> Floats:
        return np.array([row[name] for row in self.rows])

    @property
    def time(self) -> float:
        return self.rows[-1][TIME] if self.rows else 0.0

    @property
    def margin(self) -> float:
        return self.rows[-1][MARGIN]

    @property
    def violation(self) -> float | None:
        """The time of the first entry into the unsafe set, or None."""
        if not self.rows or self.margin > 0:
            return None
        return next(row[TIME] for row in self.rows if row[MARGIN] <= 0)

    @property
    def takeovers(self) -> int:
        return sum(before and not after for before, after in pairwise(self.advanced))

    def format_summary(self) -> str:
        if self.violation is not None:
            outcome = f"UNSAFE after {self.violation:.1f} s"
        else:
            outcome = f"safe for all {self.time:.0f} s"
        share = sum(self.advanced) / len(self.advanced)
        return (
            f"{self.title}: {outcome} (minimum margin {self.margin:.3g}). The advanced controller "
            f"drove {share:.0%} of the time, with {self.takeovers} takeovers."
        )
