"""The order of one source's stamps."""

from __future__ import annotations

import math

_RESTART_DURATION = 1.0  # seconds


class StampOrder:
    """Rejects a stamp that is older than the newest one, unless the source's clock has restarted.

    A restart shows as older stamps that keep increasing, with no newer one in between. Two
    alternating stamps never qualify.
    """

    def __init__(self) -> None:
        self.newest: float = -math.inf  # nanoseconds
        self._previous_older: float = math.inf
        self._older_since = math.inf  # when the current run of increasing older stamps began

    def accept_stamp(self, stamp: int, now: float) -> bool:
        """Return whether a message with this stamp may replace the stored reading."""
        if stamp < self.newest:
            if stamp < self._previous_older:
                self._older_since = now
            is_increasing, self._previous_older = stamp > self._previous_older, stamp
            if not (is_increasing and now - self._older_since >= _RESTART_DURATION):
                return False
        self.newest, self._previous_older = stamp, math.inf
        return True
