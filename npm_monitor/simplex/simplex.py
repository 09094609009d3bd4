"""Controller selection: one pure step of the Simplex logic, on scalars or on numpy arrays alike."""

from __future__ import annotations

from typing import Any, NamedTuple

# Differences of clock readings are rounded, and must not delay a release by a whole period.
_ROUNDING = 1 - 1e-6


class Simplex(NamedTuple):
    """The logic's state. `Simplex()` is start-up, and also a reset: the baseline drives."""

    advanced: Any = False  # the advanced controller drives
    safe: Any = False  # the last step had a fresh, accepted, safe verdict
    safe_duration: Any = 0.0  # seconds since the first of the current run of such verdicts
    latched: Any = False  # a takeover holds until a reset


def step_simplex(
    previous: Simplex, safe: Any, elapsed: Any, release_delay: Any, latch: bool = False
) -> Simplex:
    """Advance by one decision, `elapsed` seconds after the previous one.

    `safe` is true only for a fresh, accepted, safe verdict. Anything else hands over to the baseline
    at once. The advanced controller regains control after `release_delay` seconds of only safe
    verdicts; with `latch`, only after a reset.
    """
    # `&`, `|` and `== 0` are and, or and not, on booleans and on arrays of them.
    safe_duration = (previous.safe_duration + elapsed) * (safe & previous.safe)
    is_takeover = previous.advanced & (safe == 0)
    latched = previous.latched | (is_takeover & latch)
    is_released = previous.advanced | (safe_duration >= release_delay * _ROUNDING)
    return Simplex(safe & is_released & (latched == 0), safe, safe_duration, latched)
