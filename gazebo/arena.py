"""The obstacles in the world file, as plane geometry, and what a simulator reports of the robot."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from npm_monitor.io.files import get_config_directory
from npm_monitor.ros.demo.reckless import AREA, Command, Pose
from npm_monitor.util.arrays import Floats

EXAMPLE = get_config_directory() / "examples" / "gazebo"
WORLD, PARAMETERS = EXAMPLE / "world.sdf", EXAMPLE / "monitor.yaml"

# These repeat the world file.
RADIUS = 0.2
ACCELERATION = np.array([0.5, 2.0])  # of the speed and the turn rate
STEP, STEPS_PER_TICK, TICKS_PER_SCAN = 0.005, 10, 2  # the periods of physics, odometry and lidar
TICK = STEP * STEPS_PER_TICK
BEAMS, RANGE, NOISE = 360, (0.1, 10.0), 0.005
ANGLES = -math.pi + np.arange(BEAMS) * math.tau / BEAMS

CONTACT_DISTANCE = (
    0.002  # metres; poses come once a tick, so a gap this small counts as a collision
)
STOP = (0.0, 0.0)


def get_planar_pose(pose: Any) -> Pose:
    """Return x, y and heading of a level pose message, Gazebo's or ROS's."""
    return pose.position.x, pose.position.y, 2 * math.atan2(pose.orientation.z, pose.orientation.w)


class Reading(NamedTuple):
    time: float
    pose: Pose  # the true one
    odometry: Pose
    velocity: Command  # by odometry
    ranges: Floats | None  # at the ticks that have a scan


class Simulator(ABC):
    @abstractmethod
    def restart(self, pose: Pose, seed: int) -> Reading:
        """Place the robot at rest at `pose`, and return a reading that has a scan."""

    @abstractmethod
    def advance(self, command: Command, steps: int) -> Reading | None:
        """Run some steps of the physics. Return a reading if that ends on a tick."""

    def tick(self, command: Command) -> Reading:
        reading = self.advance(command, STEPS_PER_TICK)
        assert reading
        return reading


class Arena:
    """Boxes along the axes (x, y, half length, half width) and round posts (x, y, radius)."""

    def __init__(self) -> None:
        boxes, posts = [], []
        for shape in ElementTree.parse(WORLD).iterfind(".//model[@name='obstacles']//collision"):
            x, y, *_ = map(float, shape.findtext("pose", "").split())
            if size := shape.findtext("geometry/box/size"):
                boxes.append([x, y, *(float(side) / 2 for side in size.split()[:2])])
            else:
                posts.append([x, y, float(shape.findtext("geometry/cylinder/radius", ""))])
        self.boxes, self.posts = np.array(boxes), np.array(posts)

    def compute_clearance(self, pose: Pose) -> float:
        """Return the gap between the robot's body and the nearest obstacle."""
        outside = np.maximum(np.abs(self.boxes[:, :2] - pose[:2]) - self.boxes[:, 2:], 0)
        posts = np.hypot(*(self.posts[:, :2] - pose[:2]).T) - self.posts[:, 2]
        return float(min(np.hypot(*outside.T).min(), posts.min())) - RADIUS

    def compute_ranges(self, pose: Pose) -> Any:
        """Return the ranges that a perfect lidar would measure."""
        angles = ANGLES + pose[2]
        rays = np.array([np.cos(angles), np.sin(angles)])
        centres = (self.boxes[:, :2] - pose[:2])[:, :, None]
        half_sizes = np.copysign(self.boxes[:, 2:, None], rays)
        with np.errstate(divide="ignore", invalid="ignore"):
            entry_distance, exit_distance = (
                ((centres - half_sizes) / rays).max(1),
                ((centres + half_sizes) / rays).min(1),
            )
            centres = self.posts[:, :2] - pose[:2]
            projections = centres @ rays
            excess = (centres**2).sum(1) - self.posts[:, 2] ** 2
            posts = projections - np.sqrt(projections**2 - excess[:, None])
        hits = np.concatenate(
            [np.where(entry_distance <= exit_distance, entry_distance, np.inf), posts]
        )
        return np.where(hits > 0, hits, np.inf).min(0)

    def sample_start_pose(self, seed: int) -> Pose:
        """Return a random pose with a clearance of at least 0.5 m."""
        rng, limits = np.random.default_rng(seed), np.array([*AREA, math.pi])
        while True:
            x, y, heading = rng.uniform(-limits, limits).tolist()
            if self.compute_clearance((x, y, heading)) >= 0.5:
                return x, y, heading
