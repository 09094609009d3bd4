"""ROS time and steady time together, and the detection of a stalled process or a stopped clock."""

from __future__ import annotations

import math
import statistics
from collections import deque
from typing import NamedTuple

# The heartbeat timeout has two halves. One lets a lease reach the switch (see `lease.py`). The
# other covers the longest time for which a message can wait in a queue without a detected stall.
MAX_GAP_SHARE = 0.5
TICK_SHARE = 0.25
MAX_TICK_PERIOD = 0.1  # seconds
_MAX_RECOVERY = 0.25  # seconds; enough to read the middleware's socket buffers and queues
_RATE_WINDOW = 0.1  # ROS seconds over which one sample of the rate of ROS time is measured
_RATE_SAMPLES = 7
_MAX_RATE = 100.0  # bounds the tick rate


class Instant(NamedTuple):
    """One time on both clocks, in seconds. A deadline has passed once either clock reaches it."""

    ros: float
    steady: float

    def add_seconds(self, seconds: float) -> Instant:
        return Instant(self.ros + seconds, self.steady + seconds)

    def is_before(self, deadline: Instant) -> bool:
        return self.ros < deadline.ros and self.steady < deadline.steady


DISTANT_PAST = Instant(-math.inf, -math.inf)
DISTANT_FUTURE = Instant(math.inf, math.inf)


def get_earlier(first: Instant, second: Instant) -> Instant:
    """Return the deadline that has passed once either of the two has."""
    return Instant(min(first.ros, second.ros), min(first.steady, second.steady))


def get_later(first: Instant, second: Instant) -> Instant:
    """Return the later of the two times on each clock."""
    return Instant(max(first.ros, second.ros), max(first.steady, second.steady))


class ClockTracker:
    """Infers from the times of a process's callbacks whether it has stalled.

    The process calls `update` in each callback, and at least once per `get_tick_period`. After a
    longer gap, its queues hold messages of unknown age. Simulation time is such a message too.
    """

    def __init__(self) -> None:
        self.is_recovering = False  # messages from before a stall may still be queued
        self.earliest_arrival = DISTANT_PAST  # of the message that is being handled
        self.max_ros_time = -math.inf  # after a gap too short for a stall, `/clock` may be queued
        self.has_jumped_back = False  # ROS time, at the latest update
        self.stopped_duration = 0.0  # steady seconds since ROS time last changed
        self.stalled_duration = 0.0  # ROS seconds, summed over all stalls
        self._previous: Instant | None = None
        self._remaining_recovery = 0.0  # steady seconds; it decreases only between stalls
        self._window_start = DISTANT_PAST
        self._rate_samples: deque[float] = deque(maxlen=_RATE_SAMPLES)
        self._rate = 1.0  # ROS seconds per steady second; at least 1

    def update(self, now: Instant, heartbeat_timeout: float) -> None:
        if self._previous is None:
            self._previous = self._window_start = now
        previous, self._previous = self._previous, now
        gap = now.steady - previous.steady
        self.has_jumped_back = now.ros < previous.ros
        self.stopped_duration = self.stopped_duration + gap if now.ros == previous.ros else 0.0
        ros_gap, max_gap = gap * self._rate, MAX_GAP_SHARE * heartbeat_timeout
        self.max_ros_time = max(self.max_ros_time, now.ros, previous.ros + min(ros_gap, max_gap))
        if self.has_jumped_back:
            self.max_ros_time = now.ros
        if ros_gap > max_gap:
            # A backlog takes less time to read than it took to accumulate.
            self._remaining_recovery = min(self._remaining_recovery + gap, _MAX_RECOVERY)
            self.stalled_duration += ros_gap
        else:
            self._remaining_recovery = max(self._remaining_recovery - gap, 0.0)
        self.is_recovering = self._remaining_recovery > 0
        if self.is_recovering:  # the last callback before the stall, unless ROS time jumped back
            self.earliest_arrival = get_earlier(self.earliest_arrival, now)
        else:
            self.earliest_arrival = now
        self._update_rate(now)

    def get_tick_period(self, heartbeat_timeout: float) -> float:
        """Return the maximum steady seconds until the next call of `update`."""
        return min(TICK_SHARE * heartbeat_timeout / self._rate, MAX_TICK_PERIOD)

    def _update_rate(self, now: Instant) -> None:
        """Take the median rate, since a pause, a jump or a backlog of `/clock` is an outlier."""
        start = self._window_start
        if start.ros == 0:  # simulation time is 0 until the first `/clock`
            self._rate_samples.clear()
        if start.ros == 0 or now.ros < start.ros:
            self._window_start = now
        elif now.ros - start.ros >= _RATE_WINDOW and now.steady > start.steady:
            self._rate_samples.append((now.ros - start.ros) / (now.steady - start.steady))
            self._rate = min(max(statistics.median_low(self._rate_samples), 1.0), _MAX_RATE)
            self._window_start = now
