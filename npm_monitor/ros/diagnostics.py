"""A node's status on `/diagnostics` and in its log."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue

from npm_monitor.ros.graph import create_publisher
from npm_monitor.ros.transport import is_shared_memory_mapped

DIAGNOSTICS_PERIOD = 1.0  # seconds
_SHARED_MEMORY = (
    "this process maps Fast DDS shared memory, so its death can delay a takeover by a second"
)


def create_key_values(values: Mapping[str, object]) -> list[Any]:
    return [KeyValue(key=key, value=str(value)) for key, value in values.items()]


class Diagnostics:
    """Publishes a node's status, and logs each problem when it first appears."""

    def __init__(self, node: Any) -> None:
        self._node = node
        self._logged: set[str] = set()
        self._transport_warning = _SHARED_MEMORY if is_shared_memory_mapped() else ""
        self._publisher = create_publisher(node, DiagnosticArray, "/diagnostics", 10)

    def publish(
        self, summary: str, values: Mapping[str, object], warnings: list[str], errors: list[str]
    ) -> None:
        """Empty and repeated entries of `warnings` and `errors` are omitted."""
        node = self._node
        warnings = [*warnings, self._transport_warning]
        problems = [problem for problem in dict.fromkeys([*errors, *warnings]) if problem]
        for problem in problems:
            if problem not in self._logged and problem in errors:
                node.get_logger().error(problem)
            elif problem not in self._logged:
                node.get_logger().warning(problem)
        if self._logged and not problems:
            node.get_logger().info(f"no errors or warnings: {summary}")
        self._logged = set(problems)
        status = DiagnosticStatus(
            name=node.get_fully_qualified_name(),
            message="; ".join(problems) or summary,
            values=create_key_values(values),
        )
        status.level = status.ERROR if any(errors) else status.WARN if problems else status.OK
        array = DiagnosticArray(status=[status])
        array.header.stamp = node.get_clock().now().to_msg()
        self._publisher.publish(array)
