"""Find the receive times that are outliers, and estimate them from their neighbours."""

from __future__ import annotations

import numpy as np

from npm_monitor.util.arrays import Bools, Ints

_SECOND = 10**9
_JUMP_FACTOR = 20  # a jump is over a second, and over this many median steps
_MAX_EDGE_GAP = 600 * _SECOND  # before the first few messages, or the last few
_MAX_ISOLATED = 10  # consecutive outliers, unless the clock resumes after them
_MAX_BURST = 100  # consecutive outliers, other than zeros


def correct_outliers(times: Ints, channels: Ints) -> Ints:
    """Return the times (nanoseconds, in recorded order) with an estimate in place of each outlier."""
    is_outlier = _find_unset_times(times)
    valid = np.flatnonzero(~is_outlier)
    is_outlier[valid] = _find_displaced_times(times[valid], channels[valid])
    if not is_outlier.any():
        return times
    valid, corrected = np.flatnonzero(~is_outlier), times.copy()
    steps = np.abs(np.diff(times[valid])) // np.diff(valid)
    steps = steps[steps <= _get_jump_threshold(steps)]
    period = int(steps.mean()) if len(steps) else 0
    for start, stop in _find_ranges(is_outlier):
        count = stop - start
        ordinals = np.arange(1, count + 1)
        if stop == len(times):
            corrected[start:] = times[start - 1] + period * ordinals
        elif start and times[start - 1] <= times[stop]:
            step = (times[stop] - times[start - 1]) // (count + 1)
            corrected[start:stop] = times[start - 1] + step * ordinals
        else:
            corrected[start:stop] = times[stop] - period * ordinals[::-1]
    return corrected


def _find_unset_times(times: Ints) -> Bools:
    """Mark the times of 0, except where a clock really starts from 0."""
    is_unset: Bools = times == 0
    if is_unset.all() or not is_unset.any():
        return np.zeros(len(times), bool)
    threshold = _get_jump_threshold(np.abs(np.diff(times[~is_unset])))
    for start, stop in _find_ranges(is_unset):
        if stop < len(times) and times[stop] <= threshold:
            is_unset[start:stop] = start > 0 and times[start - 1] <= times[stop]
    return is_unset


def _find_displaced_times(times: Ints, channels: Ints) -> Bools:
    """Mark short segments between jumps that lie outside the time range of the long segments."""
    steps = np.abs(np.diff(times))
    threshold = _get_jump_threshold(steps)
    bounds = np.concatenate([[0], np.flatnonzero(steps > threshold) + 1, [len(times)]])
    lengths = np.diff(bounds)
    is_short = np.repeat((lengths <= _MAX_BURST) & (3 * lengths <= lengths.max()), lengths)
    is_displaced = np.zeros(len(times), bool)
    if not is_short.any():
        return is_displaced
    trusted = np.flatnonzero(~is_short)
    low, high = times[trusted].min(), times[trusted].max()
    distances = np.maximum(low - times, times - high)
    trusted_channels = np.unique(channels[trusted])
    for start, stop in _find_ranges(distances > threshold):
        following = int(np.searchsorted(trusted, start))
        is_leading, is_trailing = following == 0, following == len(trusted)
        is_in_order = is_leading if times[start] < low else is_trailing
        # Messages of other topics may have been written separately, with correct times.
        breaks_order = not is_in_order and np.isin(channels[start:stop], trusted_channels).any()
        is_far = distances[start:stop].min() > max(_MAX_EDGE_GAP, high - low)
        resumes = not (is_leading or is_trailing) and (
            abs(times[trusted[following]] - times[trusted[following - 1]])
            <= threshold * (stop - start)
            and times[trusted[following]] >= times[trusted[following - 1]]
        )
        is_displaced[start:stop] = (breaks_order or is_far) and (
            resumes or stop - start <= _MAX_ISOLATED
        )
    return is_displaced


def _get_jump_threshold(steps: Ints) -> float:
    median = (
        float(np.partition(steps, middle := (len(steps) - 1) // 2)[middle]) if len(steps) else 0
    )
    return max(_SECOND, _JUMP_FACTOR * median)


def _find_ranges(mask: Bools) -> list[list[int]]:
    """Return the start and stop of each range of true values."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return edges.reshape(-1, 2).tolist()
