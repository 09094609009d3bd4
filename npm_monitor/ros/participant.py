"""A node that shares nothing with the other nodes of its process."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import rclpy
from rclpy.context import Context
from rclpy.executors import SingleThreadedExecutor

from npm_monitor.ros.transport import udp_transport


@contextmanager
def open_participant(name: str, namespace: str | None = None) -> Iterator[Any]:
    """Yield a node with a context and an `executor` of its own."""
    context = Context()
    try:
        with udp_transport():
            context.init([], initialize_logging=False)
            node = rclpy.create_node(
                name, context=context, namespace=namespace, enable_rosout=False
            )
        executor = SingleThreadedExecutor(context=context)  # the node's reference is weak
        executor.add_node(node)
        yield node
    finally:
        context.try_shutdown()
