"""Publishers and subscriptions, and what the ROS graph shows about their peers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rclpy.exceptions import InvalidTopicNameException
from rclpy.node import PublisherEventCallbacks, SubscriptionEventCallbacks
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from npm_monitor.errors import InputError

LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
_INFINITE = 10**18  # nanoseconds; middlewares represent it in several ways, all above this
_PARTICIPANT_BYTES = 12  # of an endpoint's GID; DDS's GUID prefix
_UNKNOWN_NODE = "_NODE_NAME_UNKNOWN_"  # between the discovery of an endpoint and of its node
_OBSERVER_PREFIXES = ("rosbag2_recorder", "_ros2cli_")  # nodes that act on no message


def create_best_effort_qos(depth: int) -> QoSProfile:
    """Return the QoS that matches every publisher, and that never blocks one."""
    return QoSProfile(depth=depth, reliability=ReliabilityPolicy.BEST_EFFORT)


# These two omit rclpy's QoS event handlers, each of which slows every wait of the executor.
# Mismatches are found in the graph instead.


def create_publisher(node: Any, message_type: Any, topic: str, qos: Any) -> Any:
    events = PublisherEventCallbacks(use_default_callbacks=False)
    return node.create_publisher(message_type, topic, qos, event_callbacks=events)


def create_subscription(
    node: Any,
    message_type: Any,
    topic: str,
    callback: Callable[[Any], None],
    qos: Any,
    raw: bool = False,
) -> Any:
    events = SubscriptionEventCallbacks(use_default_callbacks=False)
    return node.create_subscription(
        message_type, topic, callback, qos, event_callbacks=events, raw=raw
    )


def resolve_topic(node: Any, topic: str) -> str:
    """Return a topic's full name, after remapping."""
    try:
        return str(node.resolve_topic_name(topic))
    except (RuntimeError, ValueError, InvalidTopicNameException):
        raise InputError(
            f"'{topic}' is not a valid ROS name; use letters, digits, _ and /"
        ) from None


def get_type_name(message_type: Any) -> str:
    return f"{message_type.__module__.split('.')[0]}/msg/{message_type.__name__}"


def count_publishers(node: Any, subscription: Any) -> int:
    if hasattr(subscription, "get_publisher_count"):  # Humble has only the slower graph query
        return int(subscription.get_publisher_count())
    return int(node.count_publishers(subscription.topic_name))


def find_publishers(node: Any, topic: str) -> dict[bytes, str]:
    """Return the full name of each node that publishes a topic, by the GID of its first publisher."""
    first_gids: dict[tuple[bytes, str], bytes] = {}  # by participant and node name
    endpoints = node.get_publishers_info_by_topic(topic)
    for gid, name in sorted((bytes(e.endpoint_gid), _get_node_name(e)) for e in endpoints):
        participant = gid[:_PARTICIPANT_BYTES]
        # An unnamed endpoint beside a named one is usually the same node's second publisher.
        if not (name.endswith(_UNKNOWN_NODE) and any(key[0] == participant for key in first_gids)):
            first_gids.setdefault((participant, name), gid)
    return {gid: name for (_, name), gid in first_gids.items()}


def find_publisher_mismatch(node: Any, subscription: Any) -> str:
    """Return why no publisher can reach a subscription, or '' if one can."""
    topic, expected = subscription.topic_name, get_type_name(subscription.msg_type)
    mismatch = f"nobody publishes {topic}"
    for publisher in node.get_publishers_info_by_topic(topic):
        if publisher.topic_type != expected:
            mismatch = f"{topic} is {publisher.topic_type}, not {expected}"
        elif policy := _find_qos_conflict(publisher.qos_profile, subscription.qos_profile):
            mismatch = f"the QoS of {topic} does not match: {policy}"
        else:
            return ""
    return mismatch


def find_incompatible_subscribers(node: Any, publisher: Any) -> list[str]:
    """Return why some subscribers of a topic cannot receive from this publisher."""
    topic, expected, errors = publisher.topic_name, get_type_name(publisher.msg_type), []
    for endpoint in node.get_subscriptions_info_by_topic(topic):
        if endpoint.topic_type != expected:
            errors.append(
                f"{topic} is {expected}, but {endpoint.topic_type} at {endpoint.node_name}"
            )
        elif policy := _find_qos_conflict(publisher.qos_profile, endpoint.qos_profile):
            errors.append(f"the QoS of {topic} does not match at {endpoint.node_name}: {policy}")
    return errors


def has_consumer(node: Any, publisher: Any) -> bool:
    """Return whether a subscriber is matched that is not a recorder or `ros2 topic`."""
    endpoints = node.get_subscriptions_info_by_topic(publisher.topic_name)
    observer_count = sum(e.node_name.startswith(_OBSERVER_PREFIXES) for e in endpoints)
    return bool(publisher.get_subscription_count() > observer_count)


def find_other_publishers(node: Any, publisher: Any) -> str:
    """Return an error if another node publishes on this publisher's topic, or ''.

    A node of the same name may be a killed predecessor, so it does not count.
    """
    topic = publisher.topic_name
    if node.count_publishers(topic) < 2:
        return ""
    names = sorted(
        {e.node_name for e in node.get_publishers_info_by_topic(topic)} - {_UNKNOWN_NODE}
    )
    error = f"{topic} should have one publisher, but has: {', '.join(names)}"
    return error if len(names) > 1 else ""


def _get_node_name(endpoint: Any) -> str:
    return f"{endpoint.node_namespace.rstrip('/')}/{endpoint.node_name}"


def _find_qos_conflict(offered: Any, requested: Any) -> str:
    """Return the policy in which two profiles are incompatible, or ''.

    rclpy's own check treats the graph's infinite durations as requests.
    """
    if requested.reliability == ReliabilityPolicy.RELIABLE != offered.reliability:
        return "reliability"
    if requested.durability == DurabilityPolicy.TRANSIENT_LOCAL != offered.durability:
        return "durability"
    for policy in ("deadline", "liveliness_lease_duration"):
        # 0 selects the default, which is infinite.
        offered_duration, requested_duration = (
            getattr(profile, policy).nanoseconds or _INFINITE for profile in (offered, requested)
        )
        if requested_duration < min(offered_duration, _INFINITE):
            return policy
    return ""
