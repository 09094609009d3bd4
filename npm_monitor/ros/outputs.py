"""The topics on which the monitor explains its decisions. None takes part in a takeover."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from std_msgs.msg import Bool, Float64

from npm_monitor.ros.diagnostics import create_key_values
from npm_monitor.ros.graph import create_publisher
from npm_monitor.simplex.supervisor import Decision

_KEYS = (
    "verdict",
    "predicted_unsafe",
    "confidence",
    "credibility",
    "reason",
    "controller",
    "active",
)


class VerdictPublishers:
    """Publishes each decision on those of its topics that have a subscriber."""

    def __init__(self, node: Any) -> None:
        self._verdict = create_publisher(node, DiagnosticArray, "~/verdict", 100)
        self._unsafe = create_publisher(node, Bool, "~/unsafe", 10)
        self._confidence = create_publisher(node, Float64, "~/confidence", 10)
        self._credibility = create_publisher(node, Float64, "~/credibility", 10)
        self._status = DiagnosticStatus(name=node.get_fully_qualified_name())
        self._array = DiagnosticArray(status=[self._status])

    def set_variables(self, variables: Sequence[str]) -> None:
        keys = [*_KEYS, *(f"state.{name}" for name in variables)]
        self._status.values = create_key_values(dict.fromkeys(keys, ""))

    def publish(self, decision: Decision) -> None:
        verdict = decision.verdict
        if self._verdict.get_subscription_count():
            status, stamp = self._status, self._array.header.stamp
            # A `stamp:` expression can give any number, and the field holds 31 bits of seconds.
            stamp.sec, stamp.nanosec = divmod(min(max(decision.stamp, 0), 2**31 * 10**9 - 1), 10**9)
            status.level = (
                status.OK if verdict.safe else status.ERROR if decision.fault else status.WARN
            )
            status.message = decision.reason
            values = (
                verdict.label,
                verdict.predicted_unsafe,
                verdict.confidence,
                verdict.credibility,
                verdict.reason,
                decision.controller,
                decision.active,
                *decision.state,
            )
            for pair, value in zip(status.values, values, strict=True):
                pair.value = str(value)
            self._verdict.publish(self._array)
        if self._unsafe.get_subscription_count():
            self._unsafe.publish(Bool(data=not verdict.safe))
        if self._confidence.get_subscription_count():
            self._confidence.publish(Float64(data=verdict.confidence))
        if self._credibility.get_subscription_count():
            self._credibility.publish(Float64(data=verdict.credibility))
