"""The takeovers that occurred during a recording, according to its topics."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from npm_monitor.bags.bag import Run
from npm_monitor.bags.samples import Listeners, resolve_topic
from npm_monitor.settings.settings import Settings
from npm_monitor.util.arrays import Bools, Floats


class RecordedTakeovers:
    """Listens to the switch's `driver`, or else to each monitor's `~/switch`."""

    def __init__(
        self, run: Run, settings: Settings, namespace: str, heartbeat_timeout: float
    ) -> None:
        def is_recorded(topic: str, type_name: str) -> bool:
            channel = run.bag.topics.get(topic)
            return bool(
                channel and channel.message_count and channel.type == f"std_msgs/msg/{type_name}"
            )

        driver = resolve_topic("driver", namespace)
        switches = [resolve_topic(f"{monitor}/switch", namespace) for monitor in settings.monitors]
        self.listeners: Listeners = {}
        if is_recorded(driver, "String"):
            self.listeners = {driver: self._on_driver}
        elif not settings.shadow:
            self.listeners = {
                topic: partial(self._on_switch, topic)
                for topic in switches
                if is_recorded(topic, "Bool")
            }
        self._start_time, self._heartbeat_timeout = run.start, heartbeat_timeout
        self._permit_expiries: dict[str, float] = {}  # by monitor: when its permit expires
        self._next_expiry = math.inf  # the minimum of those
        self._transitions = [(-math.inf, False)]

    def consume_activity(self, times: Floats) -> tuple[Bools, Floats]:
        """Return whether a takeover is active at each of `times`, and the takeover start times.

        Transitions up to `times[-1]` are discarded, so successive calls need increasing times.
        """
        if (end := times[-1]) >= self._next_expiry - self._start_time:
            self._record_transition(self._next_expiry, True)
        transition_times, is_active = (
            np.array(column) for column in zip(*self._transitions, strict=True)
        )
        elapsed_count = np.searchsorted(transition_times, end, "right")
        del self._transitions[: elapsed_count - 1]
        start_times = transition_times[1:elapsed_count][is_active[1:elapsed_count]]
        return is_active[np.searchsorted(transition_times, times, "right") - 1], start_times

    def _on_driver(self, now: float, message: Any) -> None:
        self._record_transition(now, message.data != "advanced")

    def _on_switch(self, topic: str, now: float, message: Any) -> None:
        if self._next_expiry < now:
            self._record_transition(self._next_expiry, True)
        self._permit_expiries[topic] = now if message.data else now + self._heartbeat_timeout
        self._next_expiry = min(self._permit_expiries.values())
        self._record_transition(now, self._next_expiry <= now)

    def _record_transition(self, now: float, is_active: bool) -> None:
        if is_active != self._transitions[-1][1]:
            self._transitions.append((round(now - self._start_time, 6), is_active))
