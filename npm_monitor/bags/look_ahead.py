"""Label each sample by what the recording shows within its horizon, for replay and training."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from npm_monitor.util.arrays import Bools, Floats, Ints


class Outcome(IntEnum):
    VIOLATION = 0
    CLEAR = 1
    UNKNOWN = 2


class NextEvents(NamedTuple):
    """For each sample, the time of the first event at or after it; infinity if there is none."""

    violation: Floats  # a state in the unsafe set
    censoring: Floats  # an unobserved state, or the start of a recorded takeover


def find_next_events(
    times: Floats, is_unsafe: Bools, is_unobserved: Bools, takeover_times: Floats
) -> NextEvents:
    """Search forwards from each of the sorted `times`."""
    censoring_times = np.append(np.union1d(times[is_unobserved], takeover_times), np.inf)
    return NextEvents(
        np.minimum.accumulate(np.where(is_unsafe, times, np.inf)[::-1])[::-1],
        censoring_times[np.searchsorted(censoring_times, times)],
    )


def classify_outcomes(
    events: NextEvents, deadlines: Floats, end_time: float, tolerance: float = 0.0
) -> Ints:
    """Return each sample's `Outcome` up to its deadline. `tolerance` is for rounding, in seconds.

    A violation always counts. An outcome is clear only if the recording, which stops at `end_time`,
    reaches the deadline with no censoring event.
    """
    is_violation = events.violation <= deadlines + tolerance
    is_observed = (events.censoring > deadlines) & (deadlines <= end_time + tolerance)
    return np.select(
        [is_violation, is_observed], [Outcome.VIOLATION, Outcome.CLEAR], Outcome.UNKNOWN
    )
