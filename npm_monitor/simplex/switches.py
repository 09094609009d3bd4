"""The monitor's view of the switches that subscribe to it: their clocks, and whether they work."""

from __future__ import annotations

from collections import deque

from npm_monitor.simplex.protocol import SwitchStatus

STATUS_PERIOD = 0.1  # seconds between two messages of a switch
STATUS_TIMEOUT = 1.0  # seconds
_OFFSET_SAMPLES = 10  # few enough that drift between two computers' clocks is negligible
_OFFSET_LIFETIME = 5.0  # seconds


class SwitchRegistry:
    """Times are steady seconds on the monitor's clock."""

    def __init__(self) -> None:
        self._by_name: dict[str, tuple[SwitchStatus, float]] = {}  # latest status, and its arrival
        self._samples: dict[str, deque[tuple[float, float]]] = {}  # by instance: (sent, arrival)

    def on_status(self, status: SwitchStatus, now: float) -> None:
        self._samples = {
            instance: samples
            for instance, samples in self._samples.items()
            if now - samples[-1][1] < _OFFSET_LIFETIME
        }
        samples = self._samples.setdefault(status.instance, deque(maxlen=_OFFSET_SAMPLES))
        if not samples or status.steady_time > samples[-1][0]:
            samples.append((status.steady_time, now))
            self._by_name[status.name] = status, now

    def reset(self, now: float) -> None:
        """Remove the switches that have stopped."""
        for name in self._find_silent(now):
            del self._by_name[name]

    def get_clock_offsets(self, now: float) -> dict[str, float]:
        """Return, by instance, a lower bound on the switch's steady clock minus the monitor's.

        A status is sent before it arrives, so a delay makes a lease expire earlier, never later.
        The two clocks need no synchronisation.
        """
        return {
            instance: max(sent - arrival for sent, arrival in samples)
            for instance, samples in self._samples.items()
            if now - samples[-1][1] < _OFFSET_LIFETIME
        }

    def get_running_names(self, now: float) -> list[str]:
        return sorted(self._by_name.keys() - self._find_silent(now))

    def find_errors(self, now: float) -> list[str]:
        return [_describe_silence(name) for name in self._find_silent(now)]

    def find_multiplexer_error(self, now: float) -> str:
        """Return why a multiplexer that obeys `~/switch` would have no fallback, or ''."""
        for name, (status, arrival) in self._by_name.items():
            if not status.forwards_advanced and now - arrival >= STATUS_TIMEOUT:
                return _describe_silence(name)
            if not status.forwards_advanced and status.fallback_error:
                return f"{name}: {status.fallback_error}"
        return ""

    def _find_silent(self, now: float) -> list[str]:
        return [n for n, (_, arrival) in self._by_name.items() if now - arrival >= STATUS_TIMEOUT]


def _describe_silence(name: str) -> str:
    return f"the switch {name} has stopped: no message on ~/switch_status, so none on 'command'"
