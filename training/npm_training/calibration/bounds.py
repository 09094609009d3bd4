"""Exact binomial bounds, and the logit threshold that achieves one."""

from __future__ import annotations

import math

import numpy as np
from scipy.special import bdtr, betaincinv

from npm_monitor.util.arrays import Floats

DEFAULT_MISS_RATE = 1e-4
CONFIDENCE = 0.99


def upper_bound(events: int, trials: int, risk: float) -> float:
    """Return the Clopper-Pearson bound on a probability, which is too low with probability `risk`."""
    return 1.0 if events >= trials else float(betaincinv(events + 1, trials - events, 1 - risk))


def compute_required_trials(rate: float, risk: float) -> int:
    """Return the fewest trials, with no event in them, that bound a probability by `rate`."""
    return math.ceil(math.log(risk) / math.log1p(-rate))


def compute_safe_threshold(unsafe_logits: Floats, rate: float, risk: float) -> tuple[float, float]:
    """Return the highest logit below which to accept "safe", and the bound on misses that results.

    The threshold is the (k + 1)-th lowest logit of n fresh unsafe states. The fraction of all unsafe
    states below it follows Beta(k + 1, n - k) whatever the network, and k depends on n alone, so
    choosing the threshold on these samples adds no bias. Any lower threshold keeps the bound.
    Where n cannot support `rate`, k is 0.
    """
    count = len(unsafe_logits)
    if not count:
        return 0.0, 1.0
    misses = max(
        0, int(np.count_nonzero(bdtr(np.arange(int(rate * count) + 1), count, rate) <= risk)) - 1
    )
    return float(np.partition(unsafe_logits, misses)[misses]), upper_bound(misses, count, risk)
