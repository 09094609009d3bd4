"""The same robot and world without physics: a fast substitute for Gazebo, in tests and tuning."""

from __future__ import annotations

import math

import numpy as np

from arena import (
    ACCELERATION,
    BEAMS,
    NOISE,
    STEP,
    STEPS_PER_TICK,
    STOP,
    TICKS_PER_SCAN,
    Arena,
    Reading,
    Simulator,
)
from npm_monitor.ros.demo.reckless import Command, Pose


class KinematicSimulator(Simulator):
    def __init__(self) -> None:
        self._arena = Arena()

    def restart(self, pose: Pose, seed: int) -> Reading:
        self._pose, self._velocity = pose, np.zeros(2)
        self._rng, self._steps = np.random.default_rng(seed), -STEPS_PER_TICK
        return self.tick(STOP)

    def advance(self, command: Command, steps: int) -> Reading | None:
        seconds = steps * STEP
        change = np.clip(command - self._velocity, -ACCELERATION * seconds, ACCELERATION * seconds)
        distance, angle = ((self._velocity + change / 2) * seconds).tolist()
        x, y, heading = self._pose
        course = heading + angle / 2
        pose = x + distance * math.cos(course), y + distance * math.sin(course), heading + angle
        self._pose, self._velocity, self._steps = pose, self._velocity + change, self._steps + steps
        ticks, remainder = divmod(self._steps, STEPS_PER_TICK)
        if remainder:
            return None
        ranges = None
        if ticks % TICKS_PER_SCAN == 0:
            ranges = self._arena.compute_ranges(pose) + self._rng.normal(0, NOISE, BEAMS)
        speed, turn = self._velocity.tolist()
        return Reading(1 + self._steps * STEP, pose, pose, (speed, turn), ranges)
