"""Detection of a second publisher on a state topic, such as a bag player or another robot."""

from __future__ import annotations

import math
from collections.abc import Mapping

# Fast DDS lists a killed process for 20 s. One that is listed for longer is running.
_GRAPH_RETENTION = 25.0  # seconds


class PublisherTracker:
    """The nodes that publish one topic. Each is identified by its participant and its name."""

    def __init__(self, topic: str, max_count: int, timeout: float) -> None:
        self.error = ""
        self._topic, self._max_count, self._timeout = topic, max_count, timeout
        self._trusted: dict[bytes, str] = {}  # the publishers before any conflict
        self._replaced: dict[bytes, float] = {}  # presumed killed: until when each is ignored
        self._successors: set[bytes] = set()  # first seen after the latest silence
        self._conflicting: set[str] = set()
        self._last_message = -math.inf

    def on_message(self, publishers: Mapping[bytes, str], now: float) -> None:
        """Record the node names by participant, as the graph has them at a message's arrival."""
        was_silent, self._last_message = now - self._last_message > self._timeout, now
        if publishers == self._trusted and not self.error:
            return
        if was_silent and not self.error:
            self._successors = publishers.keys() - self._trusted.keys()
        self._detect_restart(publishers, now)
        self._replaced = {key: end for key, end in self._replaced.items() if now < end}
        running = {key: name for key, name in publishers.items() if key not in self._replaced}
        names = sorted(running.values())
        if len(running) > self._max_count:
            self._conflicting.update(names)
            self.error = (
                f"{self._topic} has {len(names)} publishers: {', '.join(names)}; stop the wrong "
                "one, or set the binding's 'publishers' if each carries other joints or frames"
            )
        elif self.error and not (running and self._is_trusted(running)):
            self.error = (
                f"{self._topic} was published by {', '.join(sorted(self._conflicting))} at once, "
                f"and now by {', '.join(names) or 'none'}; if that is the sensor, call ~/reset"
            )
        else:
            self._trusted, self.error = running, ""
            self._conflicting.clear()

    def reset(self) -> None:
        """Trust whichever publishers remain after a conflict."""
        self.error = ""

    def _is_trusted(self, running: Mapping[bytes, str]) -> bool:
        # By name too, since a driver that was restarted quickly overlaps its predecessor.
        names = self._trusted.values()
        return all(key in self._trusted or name in names for key, name in running.items())

    def _detect_restart(self, publishers: Mapping[bytes, str], now: float) -> None:
        """Presume a publisher killed if it fell silent and a new one has its name."""
        new_names = {name for key, name in publishers.items() if key in self._successors}
        for key, name in self._trusted.items():
            if name in new_names and key not in self._successors:
                self._replaced.setdefault(key, now + _GRAPH_RETENTION)
