"""Random signals over a mission: disturbances, reading errors and a random driver's inputs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from npm_monitor.model.spec import Interval, Model
from npm_monitor.util.arrays import Floats

_MAX_HOLD_FRACTION = 1 / 8  # of a mission's duration


class RandomSignals:
    """Piecewise constant signals, with uniformly distributed values and hold durations."""

    def __init__(
        self, model: Model, ranges: Sequence[Interval], plant_count: int, rng: np.random.Generator
    ) -> None:
        self._low, self._high = np.reshape(ranges, (-1, 2)).T
        self._max_hold_duration, self._rng = (
            model.require_missions().duration * _MAX_HOLD_FRACTION,
            rng,
        )
        self._values = np.zeros((plant_count, len(ranges)))
        self._expiry_times = np.full((plant_count, len(ranges)), -np.inf)

    def sample_values(self, time: float) -> Floats:
        plants, signals = np.nonzero(self._expiry_times <= time)
        self._values[plants, signals] = self._rng.uniform(self._low[signals], self._high[signals])
        self._expiry_times[plants, signals] = time + self._rng.uniform(
            0, self._max_hold_duration, len(plants)
        )
        return self._values.copy()
