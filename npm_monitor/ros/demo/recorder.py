"""Record a simulated plant's topics, for the demo."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from sensor_msgs.msg import JointState
from std_msgs.msg import String

from npm_monitor.ros.demo.trace import Trace
from npm_monitor.ros.graph import LATCHED
from npm_monitor.ros.participant import open_participant
from npm_monitor.ros.truth import TRUTH

_QUEUE_DEPTH = 1000
_RECORDED_TYPES = {
    "state": JointState,
    "advanced": JointState,
    "npm_monitor/verdict": DiagnosticArray,
}


class Recorder:
    def __init__(self, node: Any, trace: Trace) -> None:
        self._node, self._executor, self._trace = node, node.executor, trace
        self._driver, self._confidence = "none", float("nan")
        node.create_subscription(String, "driver", self._on_driver, LATCHED)
        for topic, message_type in _RECORDED_TYPES.items():
            node.create_subscription(
                message_type, topic, partial(self._on_message, f"/{topic}"), _QUEUE_DEPTH
            )

    def spin_once(self, timeout: float) -> None:
        """Process at most one message, waiting up to `timeout` seconds."""
        self._executor.spin_once(timeout)

    def subscribe_to_truth(self) -> None:
        """Subscribe to the true state. The plant starts only after this subscription."""
        self._node.create_subscription(JointState, TRUTH, self._on_truth, _QUEUE_DEPTH)

    def has_publisher(self, topic: str) -> bool:
        return bool(self._node.count_publishers(topic))

    def _on_driver(self, message: Any) -> None:
        self._driver, now = message.data, self._node.get_clock().now().nanoseconds
        self._trace.messages.append((now, "/driver", message))

    def _on_truth(self, message: Any) -> None:
        values = dict(zip(message.name, message.position, strict=True))
        self._trace.append_row(values, self._confidence, self._driver == "advanced")

    def _on_message(self, topic: str, message: Any) -> None:
        # Use the header stamp: under load, the receive time includes scheduling delay.
        stamp = message.header.stamp.sec * 1_000_000_000 + message.header.stamp.nanosec
        self._trace.messages.append((stamp, topic, message))
        if isinstance(message, DiagnosticArray):
            values = {pair.key: pair.value for pair in message.status[0].values}
            has_verdict = message.status[0].level != message.status[0].ERROR
            self._confidence = float(values["confidence"] if has_verdict else "nan")


@contextmanager
def open_recorder(namespace: str, trace: Trace) -> Iterator[Recorder]:
    with open_participant("npm_demo", namespace) as node:
        yield Recorder(node, trace)
