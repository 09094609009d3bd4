"""Filters for the driver's commands: the monitor, or a rule like Nav2's."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace as Message
from typing import Any

import numpy as np

from arena import ANGLES, PARAMETERS, RADIUS, RANGE, STOP, Reading
from npm_monitor import Monitor
from npm_monitor.ros.demo.reckless import Command
from npm_monitor.settings.settings import read_settings
from npm_monitor.simplex.supervisor import Supervisor

# Returns the scale factor for the proposed command: 1 forwards it unchanged, and 0 brakes.
Guard = Callable[[Reading, Command], float]
_RAYS = np.exp(1j * ANGLES)
_read_cached_settings = cache(read_settings)
_PROJECTION_STEP = 0.02  # seconds; finer than Nav2's default of 0.1, which only helps the rule


def allow_command(reading: Reading, command: Command) -> float:
    return 1.0


class MonitorGuard:
    """The monitor node's own decision path and parameter file, without DDS."""

    def __init__(self, monitor: Monitor) -> None:
        self._supervisor = Supervisor(monitor, _read_cached_settings(PARAMETERS))

    def __call__(self, reading: Reading, command: Command) -> float:
        now, receive = reading.time, self._supervisor.receive
        seconds, nanoseconds = divmod(round(now * 1e9), 10**9)
        header = Message(stamp=Message(sec=seconds, nanosec=nanoseconds), frame_id="base_link")
        receive(
            "/odom",
            Message(header=header, twist=Message(twist=_create_twist(reading.velocity))),
            now,
        )
        if reading.ranges is not None:
            scan = Message(header=header, ranges=reading.ranges)
            scan.angle_min, scan.angle_increment = ANGLES[0], ANGLES[1] - ANGLES[0]
            scan.range_min, scan.range_max = RANGE
            receive("/scan", scan, now)
        self.decision = receive("/cmd_vel_nav", _create_twist(command), now)
        return float(bool(self.decision and self.decision.advanced))


def _create_twist(velocity: Command) -> Message:
    return Message(linear=Message(x=velocity[0]), angular=Message(z=velocity[1]))


class _ScanGuard:
    """The last scan's points as x + iy, moved by odometry as Nav2's `base_shift_correction` does."""

    def _update_points(self, reading: Reading) -> Any:
        x, y, heading = reading.odometry
        position, rotation = complex(x, y), complex(math.cos(heading), math.sin(heading))
        if reading.ranges is not None:
            is_finite = np.isfinite(reading.ranges)
            self._odometry_points = (
                position + rotation * reading.ranges[is_finite] * _RAYS[is_finite]
            )
        return (self._odometry_points - position) / rotation


@dataclass
class StopZone(_ScanGuard):
    """Nav2's `stop` action: no motion at all while a point is in a box around the robot."""

    ahead: float  # metres from the robot's centre
    beside: float  # and behind

    def __call__(self, reading: Reading, command: Command) -> float:
        points = self._update_points(reading)
        inside = (points.real < self.ahead) & (points.real > -self.beside)
        return float(not (inside & (np.abs(points.imag) < self.beside)).any())


@dataclass
class DirectedZone(_ScanGuard):
    """`stop` with a `velocity_polygon`: a box in the direction of travel, and none for a spin."""

    ahead: float
    beside: float
    behind: float = RADIUS + 0.15

    def __call__(self, reading: Reading, command: Command) -> float:
        points, speed = self._update_points(reading), command[0]
        longitudinal, length = (
            np.sign(speed) * points.real,
            self.ahead if speed > 0 else self.behind,
        )
        return float(
            not (
                (longitudinal > 0) & (longitudinal < length) & (abs(points.imag) < self.beside)
            ).any()
        )


@dataclass
class TimeToCollision(_ScanGuard):
    """Nav2's `approach` action: slow the command until a collision is `seconds` away."""

    seconds: float
    footprint: float  # a radius

    def __call__(self, reading: Reading, command: Command) -> float:
        (speed, turn), points = command, self._update_points(reading)
        points = points[np.abs(points) < self.footprint + abs(speed) * self.seconds]
        if command == STOP or not len(points):
            return 1.0
        times = np.arange(0, self.seconds, _PROJECTION_STEP)
        path = np.cumsum(speed * _PROJECTION_STEP * np.exp(1j * turn * times))
        hits = (np.abs(points - path[:, None]) < self.footprint).any(axis=1)
        return float(times[hits.argmax()] / self.seconds) if hits.any() else 1.0
