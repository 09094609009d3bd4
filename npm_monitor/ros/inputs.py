"""Subscriptions to the topics of some bindings, with their types from the graph."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.serialization import deserialize_message

from npm_monitor.bindings.bindings import Bindings
from npm_monitor.bindings.frames import TF, TF_STATIC
from npm_monitor.errors import InputError
from npm_monitor.ros import graph
from npm_monitor.ros.clocks import create_steady_timer
from npm_monitor.ros.messages import load_type
from npm_monitor.simplex.monitor_loop import Command

_QUEUE_DEPTH = 32
_STATIC_QOS = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
_DISCOVERY_PERIOD = 0.05  # seconds


class Inputs:
    """Calls `on_message(topic, message, command)`. `command` is None but on the command topic."""

    def __init__(
        self, node: Any, bindings: Bindings, on_message: Callable[[str, Any, Command | None], None]
    ) -> None:
        self._node, self._bindings, self._on_message = node, bindings, on_message
        self._names = {topic: graph.resolve_topic(node, topic) for topic in bindings.topics}
        self._types = {topic: load_type(name) for topic, name in bindings.topics.items() if name}
        self._subscriptions: dict[str, Any] = {}
        self._discovery_errors: dict[str, str] = {}  # by topic without a subscription
        self._publishers: dict[str, dict[bytes, str]] = {}
        self._timer = create_steady_timer(node, _DISCOVERY_PERIOD, self._discover_topics)
        self._discover_topics()

    def get_publishers(self, topic: str) -> dict[bytes, str]:
        """Return the nodes that publish a topic now."""
        # Counting is much faster than listing, and suffices while there is one publisher.
        count = graph.count_publishers(self._node, self._subscriptions[topic])
        if count != 1 or len(self._publishers.get(topic, {})) != 1:
            self._publishers[topic] = graph.find_publishers(self._node, self._names[topic])
        return self._publishers[topic]

    def refresh_publishers(self) -> None:
        """List the publishers again, since one may have replaced another."""
        for topic in self._publishers:
            self._publishers[topic] = graph.find_publishers(self._node, self._names[topic])

    def find_graph_errors(self, now: float) -> list[str]:
        """Return what in the graph may explain a fault. Many robots have only one tf topic."""
        lacks_transform = self._bindings.lacks_transform(now)
        errors = self._discovery_errors | {
            topic: graph.find_publisher_mismatch(self._node, subscription)
            for topic, subscription in self._subscriptions.items()
        }
        return [
            error
            for topic, error in errors.items()
            if error and (topic not in (TF, TF_STATIC) or lacks_transform)
        ]

    def close(self) -> None:
        self._node.destroy_timer(self._timer)
        for subscription in self._subscriptions.values():
            self._node.destroy_subscription(subscription)

    def _discover_topics(self) -> None:
        self._discovery_errors.clear()
        for topic, name in self._names.items():
            if topic not in self._subscriptions:
                try:
                    self._subscribe(topic, self._types.get(topic) or self._find_type(name))
                except InputError as error:
                    self._discovery_errors[topic] = str(error)
        if not self._discovery_errors:
            self._timer.cancel()

    def _find_type(self, name: str) -> Any:
        types = {info.topic_type for info in self._node.get_publishers_info_by_topic(name)}
        if len(types) > 1:
            raise InputError(
                f"{name} has the types {', '.join(sorted(types))}; pin one with 'type'"
            )
        if not types:
            raise InputError(f"nobody publishes {name}")
        return load_type(types.pop())

    def _subscribe(self, topic: str, message_type: Any) -> None:
        is_command, type_name = (
            topic == self._bindings.command_topic,
            graph.get_type_name(message_type),
        )

        def on_state(message: Any) -> None:
            self._on_message(topic, message, None)

        def on_command(data: bytes) -> None:
            self._on_message(
                topic, deserialize_message(data, message_type), Command(data, type_name)
            )

        has_header = "header" in message_type.get_fields_and_field_types()
        depth = _QUEUE_DEPTH if self._bindings.needs_queue(topic, has_header) else 1
        qos = _STATIC_QOS if topic == TF_STATIC else graph.create_best_effort_qos(depth)
        callback = on_command if is_command else on_state
        self._subscriptions[topic] = graph.create_subscription(
            self._node, message_type, topic, callback, qos, raw=is_command
        )
