"""Gazebo's server inside this process, stepped explicitly, so that load never changes a result."""

from __future__ import annotations

import math
import os
import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any
from xml.etree import ElementTree

import numpy as np
from gz.msgs.boolean_pb2 import Boolean
from gz.msgs.laserscan_pb2 import LaserScan
from gz.msgs.odometry_pb2 import Odometry
from gz.msgs.pose_pb2 import Pose as PoseMessage
from gz.msgs.twist_pb2 import Twist
from gz.sim import Server, ServerConfig
from gz.transport import Node

from arena import (
    BEAMS,
    NOISE,
    STEP,
    STEPS_PER_TICK,
    STOP,
    TICKS_PER_SCAN,
    WORLD,
    Reading,
    Simulator,
    get_planar_pose,
)
from npm_monitor.errors import Failure
from npm_monitor.ros.demo.reckless import Command, Pose

_TOPICS = {"/odom": Odometry, "/true_pose": Odometry, "/scan": LaserScan}
_REST_VELOCITY = 1e-4  # m/s and rad/s
_TIMEOUT = 60  # seconds; the first scan waits for the shaders to compile


@contextmanager
def open_gazebo() -> Iterator[Gazebo]:
    # On loopback, and isolated from any other Gazebo on this machine.
    os.environ.update(GZ_IP="127.0.0.1", GZ_PARTITION=f"npm_monitor_{os.getpid()}")
    os.environ.setdefault("LP_NUM_THREADS", "0")  # Mesa's threads slow down an image this small
    with tempfile.TemporaryDirectory() as directory:
        config = ServerConfig()
        config.set_sdf_file(str(_write_unthrottled_world(Path(directory))))
        server, node = Server(config), Node()
        # The server installs its own handlers.
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, signal.default_int_handler)
        try:
            yield Gazebo(server, node)
        finally:
            for topic in _TOPICS:  # a callback during Python's exit would abort the process
                node.unsubscribe(topic)


def _write_unthrottled_world(directory: Path) -> Path:
    """Write the world without its pacing, its GUI feed, or the noise that Python cannot seed."""
    tree: Any = ElementTree.parse(WORLD)
    tree.find(".//real_time_factor").text = "0"
    tree.find("world").remove(tree.find(".//plugin[@name='gz::sim::systems::SceneBroadcaster']"))
    tree.find(".//sensor").remove(tree.find(".//gz_frame_id"))  # for ros_gz; it causes a warning
    tree.find(".//lidar").remove(tree.find(".//lidar/noise"))
    tree.write(path := directory / WORLD.name)
    return path


class Gazebo(Simulator):
    def __init__(self, server: Any, node: Any) -> None:
        self._server, self._node, self._steps = server, node, 0
        self._rng = np.random.default_rng(0)
        self._publisher = node.advertise("/cmd_vel", Twist)
        self._queues: dict[str, SimpleQueue[Any]] = {topic: SimpleQueue() for topic in _TOPICS}
        for topic, message_type in _TOPICS.items():
            node.subscribe(message_type, topic, self._queues[topic].put)
        while self._queues["/scan"].empty() or self._steps % STEPS_PER_TICK:
            if self.time > _TIMEOUT:
                raise Failure("Gazebo's lidar gives no scan; see Requirements in docs/gazebo.md")
            self._run_steps(1)

    @property
    def time(self) -> float:
        return self._steps * STEP

    def restart(self, pose: Pose, seed: int) -> Reading:
        while max(map(abs, self.tick(STOP).velocity)) > _REST_VELOCITY:
            pass
        request = PoseMessage(name="robot")
        request.position.x, request.position.y, heading = pose
        request.orientation.z, request.orientation.w = math.sin(heading / 2), math.cos(heading / 2)
        service = "/world/rooms/set_pose"
        if not self._node.request(service, request, PoseMessage, Boolean, _TIMEOUT * 1000)[0]:
            raise Failure(f"Gazebo did not answer on {service}")
        for _ in range(4):
            self.tick(STOP)
        self._rng = np.random.default_rng(seed)
        while (reading := self.tick(STOP)).ranges is None:
            pass
        return reading

    def advance(self, command: Command, steps: int) -> Reading | None:
        twist = Twist()
        twist.linear.x, twist.angular.z = command
        self._publisher.publish(twist)  # within one process, this returns once it is delivered
        self._run_steps(steps)
        ticks, remainder = divmod(self._steps, STEPS_PER_TICK)
        if remainder:
            return None
        odometry, ranges = self._wait_for_message("/odom"), None
        if ticks % TICKS_PER_SCAN == 0:
            scan = self._wait_for_message("/scan")
            ranges = np.array(scan.ranges) + self._rng.normal(0, NOISE, BEAMS)
        velocity = odometry.twist.linear.x, odometry.twist.angular.z
        true_pose = get_planar_pose(self._wait_for_message("/true_pose").pose)
        return Reading(self.time, true_pose, get_planar_pose(odometry.pose), velocity, ranges)

    def _run_steps(self, steps: int) -> None:
        if not self._server.run(True, steps, False):
            raise Failure("Gazebo has stopped")
        self._steps += steps

    def _wait_for_message(self, topic: str) -> Any:
        while True:
            try:
                message = self._queues[topic].get(timeout=_TIMEOUT)
            except Empty:
                raise Failure(
                    f"Gazebo published no message on {topic} at {self.time:g} s"
                ) from None
            if message.header.stamp.sec + message.header.stamp.nsec * 1e-9 > self.time - STEP / 2:
                return message
