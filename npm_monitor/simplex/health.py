"""Statistics and warnings from a run of decisions. They have no part in any decision."""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from npm_monitor.expressions import expressions
from npm_monitor.expressions.evaluation import create_scalar_evaluator
from npm_monitor.monitor.bundle import Bundle
from npm_monitor.simplex.supervisor import Decision

_WINDOW = 10  # reports over which the rejection share is taken
_MIN_VERDICTS = 50  # in that window, for a warning


class HealthReport(NamedTuple):
    figures: dict[str, float]
    warnings: list[str]


@dataclass
class _Counts:
    verdicts: int = 0
    rejections: int = 0


class Health:
    def __init__(self, bundle: Bundle) -> None:
        manifest, model = bundle.manifest, bundle.model
        self.last_takeover = ""  # its reason
        self._names, self._expected_share = bundle.domain.names, manifest.rejection_share
        self._validity_horizon = (manifest.latency or 0) + (manifest.horizon or 0)  # seconds
        self._parameters = model.defaults if model else {}
        unsafe, known = model.unsafe if model else None, {*self._names, *self._parameters}
        is_observable = unsafe is not None and expressions.find_names(unsafe) <= known
        self._evaluate_unsafe = (
            create_scalar_evaluator(unsafe) if unsafe and is_observable else None
        )
        self._durations = dict.fromkeys(("advanced", "baseline", "inactive"), 0.0)
        self._counts = deque([_Counts()], _WINDOW)
        self._phase, self._time, self._last_safe_time = "baseline", math.inf, -math.inf
        self._max_latency, self._takeover_count, self._violation_count = 0.0, 0, 0
        self._was_unsafe = False
        self._takeover_fault = ""  # a fault that caused a takeover since the last report

    def record_decision(self, decision: Decision, sent_time: float) -> None:
        """Count a decision whose switch command was published at `sent_time`."""
        phase = decision.controller if decision.active else "inactive"
        if phase == "baseline" != self._phase:
            self._takeover_count += 1
            self.last_takeover = decision.reason
            self._takeover_fault = decision.fault or self._takeover_fault
        self._advance_time(decision.time)
        self._phase = phase
        if decision.fault or not decision.active:
            return
        self._counts[-1].verdicts += 1
        self._counts[-1].rejections += decision.verdict.rejected
        self._max_latency = max(self._max_latency, sent_time - decision.time)
        if self._evaluate_unsafe:
            values = dict(zip(self._names, decision.state, strict=True), **self._parameters)
            is_unsafe = self._evaluate_unsafe(values) == 1
            if decision.verdict.safe:
                self._last_safe_time = decision.time
            is_covered = 0 <= decision.time - self._last_safe_time <= self._validity_horizon
            self._violation_count += is_unsafe and is_covered and not self._was_unsafe
            self._was_unsafe = is_unsafe

    def create_report(self, now: float, interval: float) -> HealthReport:
        """Close the reporting interval, which lasted `interval` seconds."""
        self._advance_time(now)
        verdict_count = sum(counts.verdicts for counts in self._counts)
        share = sum(counts.rejections for counts in self._counts) / max(verdict_count, 1)
        figures = {
            "rate": self._counts[-1].verdicts / interval,
            "latency": self._max_latency,
            "rejection_share": share,
            "takeovers": self._takeover_count,
            "unsafe_after_safe": self._violation_count,
            **{f"{phase}_time": seconds for phase, seconds in self._durations.items()},
        }
        warnings = []
        if self._takeover_fault:
            warnings.append(f"a fault caused a takeover: {self._takeover_fault}")
        self._counts.append(_Counts())
        self._max_latency, self._takeover_fault = 0.0, ""
        # A robot that works near the boundary is rejected more often than calibration's samples.
        max_share = min(max(10 * self._expected_share, 0.2), (1 + self._expected_share) / 2)
        if verdict_count >= _MIN_VERDICTS and share > max_share:
            warnings.append(
                f"far more states are rejected than the {self._expected_share:.1%} of calibration; "
                "check the bindings' units and the model's ranges"
            )
        if self._violation_count:
            warnings.append(
                "the unsafe set was entered after a safe verdict; "
                "unless this is shadow mode, check the model against the robot"
            )
        return HealthReport(figures, warnings)

    def _advance_time(self, now: float) -> None:
        self._durations[self._phase] += max(now - self._time, 0)
        self._time = now
