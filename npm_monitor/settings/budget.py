"""The timing budget: the durations that keep a robot within the assumptions of its bundle.

    sensor delay + timeout + heartbeat timeout + actuation delay <= latency
    reading age + command timeout + actuation delay <= controllers.baseline.delay

The reading age is that of the baseline's oldest reading, sensor delay included, when it publishes.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from npm_monitor.io.documents import Entry
from npm_monitor.monitor.manifest import Manifest
from npm_monitor.settings.settings import Binding, Settings

NOMINAL_LATENCY = 0.5  # seconds; gives the defaults for a bundle without a latency
# Default shares of the latency. The readings' timeouts get the remainder.
ACTUATION_SHARE = 0.1
HEARTBEAT_SHARE = 0.4
MIN_HEARTBEAT_SHARE = 0.2
_MIN_TIMEOUT_SHARE = 0.1
# Default shares of the baseline's delay. The first equals ACTUATION_SHARE at the default delay.
BASELINE_ACTUATION_SHARE = 1 / 6
_BASELINE_COMMAND_SHARE = 2 / 3  # of what the actuation delay and the sensor delay leave
_MIN_BASELINE_TERM = 0.001  # seconds; for the command timeout, and to compute a command
_BASELINE_DELAY = "controllers.baseline.delay"


@dataclass(frozen=True)
class Budget:
    """Every effective duration, in seconds."""

    timeouts: dict[str, float]  # by binding
    heartbeat_timeout: float
    command_timeout: float
    advanced_timeout: float
    actuation_delay: float
    release_delay: float
    max_reading_age: float  # when the baseline publishes; infinite if the bundle sets no limit

    def __str__(self) -> str:
        timeouts = ", ".join(f"{seconds:g}" for seconds in sorted(set(self.timeouts.values())))
        age_limit = f"; the baseline may publish on readings up to {self.max_reading_age:g} s old"
        return (
            f"timeouts {timeouts} s, heartbeat timeout {self.heartbeat_timeout:g} s, "
            f"command timeout {self.command_timeout:g} s, "
            f"actuation delay {self.actuation_delay:g} s, release delay {self.release_delay:g} s"
        ) + age_limit * math.isfinite(self.max_reading_age)


def plan_budget(
    settings: Settings,
    manifest: Manifest | None,
    sensors: Sequence[Binding],
    baseline_sensors: Collection[str] = (),
) -> Budget:
    """Fill in the durations that the settings omit, and reject a sum above its limit.

    `baseline_sensors` names those of `sensors` from which the baseline's variables come.
    """
    limit, age = (manifest.latency, manifest.age) if manifest else (None, None)
    latency = limit or NOMINAL_LATENCY
    baseline = manifest.baseline if manifest else None
    baseline_delay = baseline.delay if baseline and baseline.uses_readings else math.inf
    actuation = _get_or_default(
        settings.actuation_delay,
        min(ACTUATION_SHARE * latency, BASELINE_ACTUATION_SHARE * baseline_delay),
    )
    requests = [
        settings.command_timeout or 0,
        *((b.delay or 0) + (b.timeout or 0) for b in sensors),
    ]
    # The heartbeat timeout shrinks for longer timeouts, and for the age that the bundle allows.
    remainder = latency - max(actuation + max(requests), age or 0) if limit else latency
    heartbeat = _get_or_default(
        settings.heartbeat_timeout,
        min(max(remainder, MIN_HEARTBEAT_SHARE * latency), HEARTBEAT_SHARE * latency),
    )
    fixed_terms = {"actuation delay": actuation, "heartbeat timeout": heartbeat}
    min_timeout = _MIN_TIMEOUT_SHARE * latency
    max_age = min(latency - heartbeat, age or latency) - actuation if limit else latency / 2
    timeouts = {}
    for binding in sensors:
        delay = (binding.delay or 0) if limit else 0
        # The advanced controller is not released on readings that are too old for the baseline.
        feedback_limit = baseline_delay if binding.name in baseline_sensors else math.inf
        max_timeout = max(feedback_limit - actuation - delay, _MIN_BASELINE_TERM)
        timeout = _get_or_default(
            binding.timeout, min(max(max_age - delay, min_timeout), max_timeout)
        )
        terms = {"sensor delay": delay, "timeout": timeout, "actuation delay": actuation}
        _check_sum(binding.entry, terms | fixed_terms, limit, "latency")
        _check_sum(binding.entry, terms, age, "takeover.age")
        _check_sum(binding.entry, terms, feedback_limit, _BASELINE_DELAY)
        timeouts[binding.name] = timeout
    sensor_delay = max((b.delay or 0 for b in sensors if b.name in baseline_sensors), default=0)
    baseline_share = _BASELINE_COMMAND_SHARE * (baseline_delay - actuation - sensor_delay)
    command = _get_or_default(
        settings.command_timeout,
        min(
            max(latency - heartbeat - actuation, min_timeout) if limit else latency,
            max(baseline_share, _MIN_BASELINE_TERM),
        ),
    )
    entry = settings.entry["command_timeout"]
    _check_sum(entry, {"command timeout": command} | fixed_terms, limit, "latency")
    baseline_terms = {
        "sensor delay": sensor_delay,
        "minimum reading age": _MIN_BASELINE_TERM,
        "command timeout": command,
        "actuation delay": actuation,
    }
    _check_sum(entry, baseline_terms, baseline_delay, _BASELINE_DELAY)
    max_reading_age = round(baseline_delay - command - actuation, 9)
    advanced = settings.advanced_timeout or settings.command_timeout or latency
    release = _get_or_default(settings.release_delay, get_default_release_delay(limit))
    return Budget(timeouts, heartbeat, command, advanced, actuation, release, max_reading_age)


def get_default_release_delay(latency: float | None) -> float:
    """Return the release delay in seconds for a bundle with this latency (a reach bundle has none)."""
    return 0.1 if latency is None else latency


def _get_or_default(value: float | None, default: float) -> float:
    return round(default, 9) if value is None else value


def _check_sum(entry: Entry, terms: dict[str, float], limit: float | None, name: str) -> None:
    if limit is not None and (total := sum(terms.values())) > limit + 1e-8:
        addition = " + ".join(f"{term} {seconds:g}" for term, seconds in terms.items())
        entry.fail(
            f"{addition} = {total:g} s, which exceeds the bundle's {name} of {limit:g} s; "
            f"shorten these, or train with a longer {name}"
        )
