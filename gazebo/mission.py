"""One seeded mission of the reckless driver, scored from the robot's true poses."""

from __future__ import annotations

import math
from typing import NamedTuple

from arena import CONTACT_DISTANCE, TICK, Arena, Simulator
from guards import Guard
from npm_monitor.ros.demo.reckless import Pose, RecklessDriver

MISSION_DURATION = 30
# A temporary stop is not a deadlock: the next few goals may all lie behind a wall. So the driver
# continues after each mission, and is stuck unless it moves this distance (m) within this timeout
# (s). A robot that was blocked for all of the mission's last quarter is stuck regardless.
_ESCAPE_DISTANCE, _ESCAPE_TIMEOUT = 0.25, 60


class Outcome(NamedTuple):
    clearance: float  # the minimum, including the escape phase
    goal_count: int
    blocked_time: float  # seconds; each tick is weighted by 1 - the guard's scale factor
    stuck: bool
    path: list[Pose]  # one pose a tick

    @property
    def collided(self) -> bool:
        return self.clearance <= CONTACT_DISTANCE


def run_mission(simulator: Simulator, arena: Arena, guard: Guard, seed: int) -> Outcome:
    """Drive for the mission's duration and then the escape phase, or until a collision."""
    reading, driver = simulator.restart(arena.sample_start_pose(seed), seed), RecklessDriver(seed)
    clearance, goal_count, scales, path = math.inf, 0, [], [reading.pose]
    end_tick, stuck = round(MISSION_DURATION / TICK), False
    for tick in range(end_tick + round(_ESCAPE_TIMEOUT / TICK)):
        speed, turn = driver.compute_command(tick * TICK, reading.pose)
        scale = guard(reading, (speed, turn))
        reading = simulator.tick((scale * speed, scale * turn))
        path.append(reading.pose)
        if (clearance := min(clearance, arena.compute_clearance(reading.pose))) <= CONTACT_DISTANCE:
            stuck = False
            break
        if tick < end_tick:
            goal_count = len(driver.reached_goals)
            scales.append(scale)
            continue
        is_blocked = not any(scales[end_tick * 3 // 4 :])
        stuck = is_blocked or math.dist(path[end_tick][:2], reading.pose[:2]) < _ESCAPE_DISTANCE
        if is_blocked or not stuck:
            break
    return Outcome(clearance, goal_count, (len(scales) - sum(scales)) * TICK, stuck, path)
