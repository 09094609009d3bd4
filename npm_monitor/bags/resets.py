"""Find where a recorder's clock was reset, as opposed to messages written out of order."""

from __future__ import annotations

import numpy as np

from npm_monitor.util.arrays import Ints

_MAX_JITTER = 10**8  # nanoseconds by which a topic's time may go back without a reset
_MAX_GAP = 86_400 * 10**9  # nanoseconds; a longer step forwards is a clock being set
_MAX_DELAYED = 8  # consecutive messages of one topic that may be written early or late
_RETURN_SHARE = 0.75  # of a step back; a step forwards of this size near it cancels it
_SHUFFLED_SHARE, _SHUFFLED_COUNT = 0.35, 5  # of steps back, from which a topic has no order


def find_resets(times: Ints, channels: Ints) -> list[int]:
    """Return the index of the first message after each reset. `times` are in recorded order.

    A reset makes a topic's own time go back and continue from there. A bag that was written one
    topic after another has none.
    """
    steps = np.diff(times)
    resets = set((np.flatnonzero(steps > _MAX_GAP) + 1).tolist())
    if (steps >= 0).all():
        return sorted(resets)
    for channel in np.unique(channels):
        indices = np.flatnonzero(channels == channel)
        for step in _find_backward_steps(np.diff(times[indices])):
            # Another topic's message may be the first after the reset.
            before, after = indices[step : step + 2]
            resets.add(int(before + steps[before:after].argmin()) + 1)
    return sorted(resets)


def _find_backward_steps(steps: Ints) -> list[int]:
    backward = np.flatnonzero(steps < -_MAX_JITTER).tolist()
    if len(backward) >= max(_SHUFFLED_COUNT, _SHUFFLED_SHARE * len(steps)):
        return []
    return [
        index
        for index in backward
        if steps[max(index - _MAX_DELAYED, 0) : index + _MAX_DELAYED + 1].max()
        < -_RETURN_SHARE * steps[index]
    ]
