"""The mobile robot's advanced controller: it drives to random goals, and ignores obstacles."""

from __future__ import annotations

import math
import random
from itertools import cycle

Pose = tuple[float, float, float]  # x, y, heading
Command = tuple[float, float]  # speed, turn rate

MAX_SPEED, MAX_TURN_RATE, REVERSE_SPEED = 1.0, 1.5, 0.3
AREA = (3.5, 2.5)  # metres; goals lie within this of the map's origin, in x and y
_GOAL_TOLERANCE = 0.3  # metres
_STEERING_GAIN, _APPROACH_GAIN = 2.5, 1.5  # per second
# The robot is blocked if it moves (m) and turns (rad) less than this within the timeout (s).
_MIN_DISTANCE, _MIN_ROTATION, _PROGRESS_TIMEOUT = 0.1, 0.3, 1.5
_RECOVERIES = ((-REVERSE_SPEED, 0.0), (0.0, MAX_TURN_RATE))  # round robin
_RECOVERY_DURATION = 1.0  # seconds


class RecklessDriver:
    """When blocked, it reverses or turns, as Nav2's recoveries do, and samples a new goal."""

    def __init__(self, seed: int) -> None:
        self._rng, self._recoveries = random.Random(seed), cycle(_RECOVERIES)
        self._progress: tuple[float, Pose] | None = None  # time and pose of the last progress
        self._recovery, self._recovering_until = (0.0, 0.0), -math.inf
        self.goal = self._sample_goal()
        self.reached_goals: list[tuple[float, float]] = []

    def compute_command(self, now: float, pose: Pose) -> Command:
        if now >= self._recovering_until and self._update_is_blocked(now, pose):
            self._recovery = next(self._recoveries)
            self._recovering_until, self.goal = now + _RECOVERY_DURATION, self._sample_goal()
            self._progress = None
        if now < self._recovering_until:
            return self._recovery
        x, y, heading = pose
        while (distance := math.dist(self.goal, (x, y))) < _GOAL_TOLERANCE:
            self.reached_goals.append(self.goal)
            self.goal = self._sample_goal()
        heading_error = math.remainder(
            math.atan2(self.goal[1] - y, self.goal[0] - x) - heading, math.tau
        )
        speed = min(MAX_SPEED, _APPROACH_GAIN * distance) * max(math.cos(heading_error), 0)
        return speed, max(-MAX_TURN_RATE, min(_STEERING_GAIN * heading_error, MAX_TURN_RATE))

    def _sample_goal(self) -> tuple[float, float]:
        return self._rng.uniform(-AREA[0], AREA[0]), self._rng.uniform(-AREA[1], AREA[1])

    def _update_is_blocked(self, now: float, pose: Pose) -> bool:
        progress_time, progress_pose = self._progress = self._progress or (now, pose)
        rotation = abs(math.remainder(progress_pose[2] - pose[2], math.tau))
        if math.dist(progress_pose[:2], pose[:2]) >= _MIN_DISTANCE or rotation >= _MIN_ROTATION:
            self._progress = now, pose
            return False
        return now - progress_time >= _PROGRESS_TIMEOUT
