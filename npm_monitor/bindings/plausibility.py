"""Values that a standard message carries, although it marks or shows them to be wrong."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from npm_monitor.bindings import fields
from npm_monitor.bindings.fields import Getter
from npm_monitor.bindings.frames import Pose, Quaternion
from npm_monitor.expressions.expressions import Node, find_names
from npm_monitor.settings.field_expressions import find_paths

_LINEAR_TWIST = ("twist", "twist", "linear")
_MIN_PERIOD = 0.04  # seconds between the messages that are compared
_MIN_TRAVEL = 0.05  # metres in one window
_MAX_WINDOW = 0.5  # seconds; slower motion is not compared
# Errors of the integrated twist, as shares of the pose's displacement.
_FITS, _DIFFERS, _CONTRADICTS = 0.1, 0.25, 0.5
# A relocalisation invalidates one window, and a filter's lag the start of a motion.
_MIN_WINDOWS, _MIN_DURATION = 3, 0.5
_WORLD_FRAME = (
    "the twist is in the world frame, not in child_frame_id: it contradicts the pose; "
    "correct the driver, or rotate the twist in the binding's value"
)


def require_available(get_value: Getter, root: Node, example: Any) -> Getter:
    """Make a getter fail where an Imu or a NavSatFix like `example` marks its field as unknown."""
    read_names = find_names(root)
    covariances = [
        f"{n}_covariance" for n in sorted(read_names) if hasattr(example, f"{n}_covariance")
    ]
    needs_fix = hasattr(example, "position_covariance_type") and bool(
        read_names & {"latitude", "longitude", "altitude"}
    )

    def get_available_value(message: Any) -> Any:
        for name in covariances:
            if getattr(message, name)[0] == -1:
                raise ValueError(f"{name}[0] is -1, so the sensor does not measure it")
        if needs_fix and message.status.status < 0:
            raise ValueError("status.status is negative, so the receiver has no fix")
        return get_value(message)

    return get_available_value if covariances or needs_fix else get_value


def depends_on_twist_frame(root: Node) -> bool:
    """Return whether an expression reads just one horizontal component of an Odometry's twist."""
    paths = find_paths(root)
    return ((*_LINEAR_TWIST, "x") in paths) != ((*_LINEAR_TWIST, "y") in paths)


class _Motion(NamedTuple):
    time: float
    position: Sequence[float]
    rotated_twist: Sequence[float]  # the velocity if the twist is in the child frame, as it must be
    twist: Sequence[float]


class TwistChecker:
    """Compares an Odometry's twist with the change of its pose.

    A contradiction holds until motion shows a correct twist, since a robot at rest shows nothing.
    """

    def __init__(self) -> None:
        self._error = ""
        self._window: list[_Motion] = []
        self._evidence: list[tuple[str, float]] = []  # consecutive equal findings, with durations
        self._displacement = [0.0, 0.0, 0.0]  # in the previous window

    def check_message(self, message: Any, time: float) -> None:
        """Raise ValueError if the twist is known to be wrong."""
        if self._window and not 0 <= time - self._window[-1].time < 2 * _MAX_WINDOW:
            self._window = []
        if not self._window or time - self._window[-1].time >= _MIN_PERIOD:
            self._add_motion(_read_motion(message, time))
        if self._error:
            raise ValueError(self._error)

    def _add_motion(self, motion: _Motion) -> None:
        self._window.append(motion)
        first = self._window[0]
        duration = motion.time - first.time
        if math.dist(first.position, motion.position) >= _MIN_TRAVEL:
            self._add_evidence(self._compare_window(), duration)
        elif duration < _MAX_WINDOW:
            return
        else:
            self._evidence = []
        self._window = [motion]

    def _compare_window(self) -> str | None:
        """Return the contradiction, '' if the twist is shown to be right, and None if neither."""
        window, previous = self._window, self._displacement
        displacement = [b - a for a, b in zip(window[0].position, window[-1].position, strict=True)]
        self._displacement, travel = displacement, math.hypot(*displacement)
        child_error, world_error = (
            math.dist(displacement, _integrate(window, field)) / travel
            for field in ("rotated_twist", "twist")
        )
        if child_error > _DIFFERS and world_error < _FITS:
            return _WORLD_FRAME
        # Noise in the pose has no steady direction.
        alignment = sum(a * b for a, b in zip(displacement, previous, strict=True))
        if child_error > _CONTRADICTS and alignment > 0.8 * travel * math.hypot(*previous):
            return "the twist contradicts the change of the pose; check the odometry's driver"
        return "" if child_error < _DIFFERS < world_error else None

    def _add_evidence(self, finding: str | None, duration: float) -> None:
        if finding is None or (self._evidence and self._evidence[-1][0] != finding):
            self._evidence = []
        if finding is None:
            return
        self._evidence.append((finding, duration))
        total = sum(duration for _, duration in self._evidence)
        # Neither a relocalisation nor a lag matches the unrotated twist, so one window suffices.
        if finding == _WORLD_FRAME or (
            len(self._evidence) >= _MIN_WINDOWS and total >= _MIN_DURATION
        ):
            self._error, self._evidence = finding, []


def _read_motion(message: Any, time: float) -> _Motion:
    pose, linear = message.pose.pose, message.twist.twist.linear
    twist = linear.x, linear.y, linear.z
    rotation = Pose(rotation=Quaternion(*fields.normalize_quaternion(pose.orientation)))
    position = pose.position.x, pose.position.y, pose.position.z
    return _Motion(time, position, rotation.rotate(twist), twist)


def _integrate(window: Sequence[_Motion], field: str) -> list[float]:
    """Integrate a velocity by the trapezoidal rule."""
    total = [0.0, 0.0, 0.0]
    for first, second in pairwise(window):
        for axis in range(3):
            mean = (getattr(first, field)[axis] + getattr(second, field)[axis]) / 2
            total[axis] += mean * (second.time - first.time)
    return total
