"""The Gazebo example's advanced controller: a Twist on `advanced` for each Odometry on `pose`."""

from __future__ import annotations

import math
import sys
from typing import Any

from geometry_msgs.msg import Twist
from nav_msgs.msg import Odometry
from rclpy.node import Node

from npm_monitor.ros import graph
from npm_monitor.ros.demo.reckless import RecklessDriver
from npm_monitor.ros.node import run_node


class RecklessNode(Node):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("reckless_driver")
        self._driver = RecklessDriver(self.declare_parameter("seed", 0).value)
        self._publisher = self.create_publisher(Twist, "advanced", 1)
        self.create_subscription(Odometry, "pose", self._on_pose, graph.create_best_effort_qos(1))

    def _on_pose(self, message: Any) -> None:
        stamp, pose, twist = message.header.stamp, message.pose.pose, Twist()
        heading = 2 * math.atan2(pose.orientation.z, pose.orientation.w)
        twist.linear.x, twist.angular.z = self._driver.compute_command(
            stamp.sec + stamp.nanosec * 1e-9, (pose.position.x, pose.position.y, heading)
        )
        self._publisher.publish(twist)

    def destroy_node(self) -> None:
        self._publisher.publish(Twist())
        super().destroy_node()


def main() -> int:
    return run_node(RecklessNode)


if __name__ == "__main__":
    sys.exit(main())
