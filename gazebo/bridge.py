"""A minimal substitute for ros_gz_bridge and `ros2 bag record`: a simulator's robot on ROS topics."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from builtin_interfaces.msg import Time
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import Twist
from nav_msgs.msg import Odometry
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import LaserScan
from std_msgs.msg import String
from visualization_msgs.msg import MarkerArray

from arena import ANGLES, RANGE, STEP, STOP, Reading, Simulator
from npm_monitor.ros.demo.reckless import Pose
from npm_monitor.ros.graph import LATCHED
from npm_monitor.ros.participant import open_participant

_STEPS_PER_POLL = 2  # physics steps per command poll; /clock then runs at 100 Hz
_PUBLISHED_TYPES = {"/clock": Clock, "/odom": Odometry, "/scan": LaserScan, "/true_pose": Odometry}
_SUBSCRIBED_TYPES = {
    "/cmd_vel": Twist,
    "/cmd_vel_nav": Twist,
    "/driver": String,
    "/npm_monitor/verdict": DiagnosticArray,
    "/npm_marker/markers": MarkerArray,
}


class Bridge:
    """Like Gazebo's own drive, it keeps the last command in force however old that is."""

    def __init__(self, node: Any, simulator: Simulator, start: float) -> None:
        self._node, self._simulator = node, simulator
        self._executor = node.executor
        self._now = round(start * 1e9)  # simulated nanoseconds
        self._next_deadline = 0.0  # steady seconds
        self._publishers = {
            t: node.create_publisher(message_type, t, 10)
            for t, message_type in _PUBLISHED_TYPES.items()
        }
        for topic, message_type in _SUBSCRIBED_TYPES.items():
            qos = LATCHED if topic == "/driver" else 10
            node.create_subscription(message_type, topic, partial(self._on_message, topic), qos)
        self.command, self.driver, self.is_lidar_enabled = STOP, "none", True
        self.messages: list[tuple[int, str, Any]] = []  # with the simulated receive time

    def poll_connections(self) -> bool:
        self._executor.spin_once(0.05)
        subscriber_counts = (
            self._publishers[topic].get_subscription_count() for topic in _PUBLISHED_TYPES
        )
        publisher_counts = map(self._node.count_publishers, _SUBSCRIBED_TYPES)
        return all(publisher_counts) and all(subscriber_counts)

    def tick(self) -> Reading:
        """Simulate up to the next odometry, and publish it. The nodes are never waited for."""
        while True:
            # At most real time, so that the nodes keep up.
            while (timeout := self._next_deadline - time.monotonic()) > 0:
                self._executor.spin_once(timeout)
            self._drain_messages()
            self._next_deadline = time.monotonic() + _STEPS_PER_POLL * STEP
            reading = self._simulator.advance(self.command, _STEPS_PER_POLL)
            self._now += round(_STEPS_PER_POLL * STEP * 1e9)
            stamp = Time(sec=self._now // 10**9, nanosec=self._now % 10**9)
            self._publishers["/clock"].publish(Clock(clock=stamp))
            if reading:
                self._publish(reading, stamp)
                return reading

    def _drain_messages(self) -> None:
        """Process all pending messages. On a slow machine a backlog would delay the commands."""
        message_count = -1
        while message_count < (message_count := len(self.messages)):
            self._executor.spin_once(0)

    def _publish(self, reading: Reading, stamp: Any) -> None:
        odometry = _create_odometry(reading.odometry, "odom")
        odometry.twist.twist.linear.x, odometry.twist.twist.angular.z = reading.velocity
        messages = {"/odom": odometry}
        if reading.ranges is not None and self.is_lidar_enabled:
            messages["/scan"] = _create_scan(reading.ranges)
        messages["/true_pose"] = _create_odometry(reading.pose, "map")
        for topic, message in messages.items():
            message.header.stamp = stamp
            self._publishers[topic].publish(message)
            self.messages.append((self._now, topic, message))

    def _on_message(self, topic: str, message: Any) -> None:
        self.messages.append((self._now, topic, message))
        if topic == "/cmd_vel":
            self.command = message.linear.x, message.angular.z
        elif topic == "/driver":
            self.driver = message.data


@contextmanager
def open_bridge(simulator: Simulator, start: float) -> Iterator[Bridge]:
    with open_participant("gazebo_bridge") as node:
        yield Bridge(node, simulator, start)


def _create_odometry(pose: Pose, frame: str) -> Any:
    message = Odometry(child_frame_id="base_link")
    position, rotation = message.pose.pose.position, message.pose.pose.orientation
    message.header.frame_id, (position.x, position.y, heading) = frame, pose
    rotation.z, rotation.w = math.sin(heading / 2), math.cos(heading / 2)
    return message


def _create_scan(ranges: Any) -> Any:
    scan = LaserScan(ranges=ranges.tolist(), range_min=RANGE[0], range_max=RANGE[1])
    scan.angle_min, scan.angle_max = ANGLES[[0, -1]].tolist()
    scan.angle_increment, scan.header.frame_id = float(ANGLES[1] - ANGLES[0]), "base_link"
    return scan
