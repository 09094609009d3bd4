"""Transport delays for a batch of plants."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator, Mapping

import numpy as np

from npm_monitor.util.arrays import Floats

TIME_TOLERANCE = 1e-6  # of a period or a delay; times that differ by less are equal


class DelayLine:
    """Delays a signal that is sampled at `origin` plus multiples of `period`.

    `delays` has an entry for each plant, and `initial` a row: the output until a sample arrives.
    """

    def __init__(self, initial: Floats, delays: Floats, period: float, origin: float = 0.0) -> None:
        self._period, self._lags = period, (origin + delays) / period - TIME_TOLERANCE
        size = math.ceil(delays.max() / period - TIME_TOLERANCE) + 1
        self._samples = np.repeat(initial[None], size, axis=0)
        self._plant_indices, self._sample_count = np.arange(len(initial)), 0

    def append(self, sample: Floats) -> None:
        self._samples[self._sample_count % len(self._samples)] = sample
        self._sample_count += 1

    def get_output(self, time: float) -> Floats:
        """Return each plant's latest sample that has arrived. All up to `time` must be appended."""
        size, plant_count, column_count = self._samples.shape
        if size == 1:
            return np.array(self._samples[0])
        indices = np.floor(time / self._period - self._lags).astype(int) % size
        rows = self._samples.reshape(size * plant_count, column_count)
        return np.asarray(rows.take(indices * plant_count + self._plant_indices, axis=0))


class InputQueue:
    """The commands in flight between the switch and the plants. Each input has its own delay."""

    def __init__(self, delays: Mapping[str, float]) -> None:
        self._delays = delays
        self._queues: dict[str, deque[tuple[float, Floats]]] = {name: deque() for name in delays}
        self._tolerance = TIME_TOLERANCE * min(filter(None, delays.values()), default=0.0)

    def append(self, time: float, command: Floats) -> None:
        """Send `command`, which has a row for each plant and a column for each input."""
        for (name, queue), column in zip(self._queues.items(), command.T, strict=True):
            queue.append((time + self._delays[name], column.copy()))

    def pop_arrived(self, time: float) -> Iterator[tuple[str, Floats]]:
        """Remove and yield the name and values of each input that has arrived by `time`."""
        for name, queue in self._queues.items():
            while queue and queue[0][0] <= time + self._tolerance:
                yield name, queue.popleft()[1]

    def get_next_arrival(self, end_time: float) -> float:
        """Return the time of the next arrival before `end_time`, or else `end_time`."""
        times = (queue[0][0] for queue in self._queues.values() if queue)
        return min((t for t in times if t < end_time - self._tolerance), default=end_time)
