"""Show the monitor's verdict in RViz, as a disc and a caption on the robot. It decides nothing."""

from __future__ import annotations

import sys
import time
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.node import Node
from std_msgs.msg import ColorRGBA
from visualization_msgs.msg import Marker, MarkerArray

from npm_monitor.ros import clocks, graph
from npm_monitor.ros.node import run_node

_COLOURS = {"safe": (0.1, 0.7, 0.2), "unsafe": (0.9, 0.1, 0.1), "unknown": (1.0, 0.7, 0.0)}
_GREY = (0.5, 0.5, 0.5)
_PERIOD, _VERDICT_TIMEOUT = 0.1, 1.0  # seconds


class MarkerNode(Node):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("npm_marker")
        self._frame = self.declare_parameter("base_frame", "base_link").value
        self._verdict: dict[str, str] = {}
        self._receive_time = -_VERDICT_TIMEOUT
        self._publisher = self.create_publisher(MarkerArray, "~/markers", 1)
        self.create_subscription(
            DiagnosticArray,
            "npm_monitor/verdict",
            self._on_verdict,
            graph.create_best_effort_qos(1),
        )
        clocks.create_steady_timer(self, _PERIOD, self._publish_markers)

    def _on_verdict(self, message: Any) -> None:
        for status in message.status:
            self._verdict = {pair.key: pair.value for pair in status.values}
            self._verdict["reason"], self._receive_time = status.message, time.monotonic()

    def _publish_markers(self) -> None:
        if time.monotonic() - self._receive_time < _VERDICT_TIMEOUT:
            colour = _COLOURS.get(self._verdict.get("verdict", ""), _GREY)
            text = f"{self._verdict.get('controller')}: {self._verdict['reason']}"
        else:
            colour, text = _GREY, "no recent verdict"
        disc = self._create_marker(Marker.CYLINDER, colour, (0.5, 0.5, 0.02), 0.2)
        caption = self._create_marker(Marker.TEXT_VIEW_FACING, colour, (0.0, 0.0, 0.15), 0.6)
        caption.text = text
        self._publisher.publish(MarkerArray(markers=[disc, caption]))

    def _create_marker(
        self, marker_type: int, colour: tuple[float, ...], scale: tuple[float, ...], height: float
    ) -> Any:
        red, green, blue = colour
        marker = Marker(ns="verdict", id=marker_type, type=marker_type, frame_locked=True)
        marker.header.frame_id, marker.pose.position.z = self._frame, height
        marker.color = ColorRGBA(r=red, g=green, b=blue, a=0.9)
        marker.scale.x, marker.scale.y, marker.scale.z = scale
        marker.lifetime.sec = 1  # so that a green disc does not outlive this node
        return marker

    def destroy_node(self) -> None:
        self._publisher.publish(MarkerArray(markers=[Marker(action=Marker.DELETEALL)]))
        super().destroy_node()


def main() -> int:
    return run_node(MarkerNode)


if __name__ == "__main__":
    sys.exit(main())
