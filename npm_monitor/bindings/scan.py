"""What one LaserScan saw, what it could not see, and why, in the robot's frame (REP 117).

Along each beam, space is free up to the beam's free range and unknown beyond it. A beam without
a measurement shows no free space at all.
"""

from __future__ import annotations

import math
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from npm_monitor.bindings.frames import Pose
from npm_monitor.util.arrays import Bools, Floats, Ints

Box = tuple[float, float, float, float]  # x_min, x_max, y_min, y_max
MAX_RANGE = 1000.0  # metres; replaces a larger or infinite range_max
MAX_BEAMS = 100_000
_MAX_ERROR_CODE = 0.02  # metres; drivers report error codes as ranges of a few millimetres
_MIN_RANGE = 1e-3  # metres; less than any lidar can measure


class BeamState:
    """Plain integers, since numpy is slow on the members of an enum."""

    HIT = 0  # a return, also one below range_min
    TOO_CLOSE = 1  # -inf: an obstacle nearer than range_min
    CLEAR = 2  # no return up to range_max
    VANISHED = 3  # no return since an obstacle moved inside range_min
    # In the remaining states the beam shows nothing.
    MISSING = 4  # 0 or NaN
    ERROR_CODE = 5  # negative, or a few millimetres
    BODY = 6  # a return from the robot itself
    OUTSIDE = 7  # a direction outside the field of view


UNSEEN_CAUSES = {
    BeamState.MISSING: "ranges of 0 or NaN",
    BeamState.ERROR_CODE: "error codes",
    BeamState.BODY: "the robot's body is in the way",
    BeamState.OUTSIDE: "outside the field of view",
}


class ScanGeometry:
    """The beams of a lidar, projected onto the robot's x-y plane."""

    def __init__(
        self,
        angle_min: float,
        increment: float,
        beam_count: int,
        range_min: float,
        range_max: float,
        pose: Pose,
    ) -> None:
        self.range_min, self.range_max = max(range_min, _MIN_RANGE), min(range_max, MAX_RANGE)
        if not self.range_min < self.range_max:
            raise ValueError(f"the scan's limits are {range_min:g} and {range_max:g}")
        if not 0 < beam_count <= MAX_BEAMS:
            raise ValueError(f"the scan has {beam_count:,} ranges; expected 1 to {MAX_BEAMS:,}")
        if not np.isfinite([angle_min, increment, *pose.translation, *pose.rotation]).all():
            raise ValueError("the scan's angles or the lidar's pose are not finite")
        angles = angle_min + increment * np.arange(beam_count)
        x, y, _ = pose.rotate((np.cos(angles), np.sin(angles), np.zeros(beam_count)))
        # Points and directions are complex numbers, x + iy.
        self.origin = complex(pose.translation.x, pose.translation.y)
        self.directions: Any = x + 1j * y  # shorter than 1 where the lidar is tilted
        self.bearings: Any = np.angle(self.directions)
        # From a level lidar above the robot's origin, a range is a distance from that origin.
        is_level = np.allclose(np.abs(self.directions), 1, rtol=1e-9, atol=0)
        self.is_centred = is_level and self.origin == 0
        self._half_width = 0.5001 * abs(increment)

    def find_beams(self, bearings: Floats) -> Ints:
        """Return the index of the beam in each direction, and -1 outside the field of view."""
        order = self.bearings.argsort()
        after = np.searchsorted(self.bearings[order], np.angle(np.exp(1j * bearings)))
        neighbours = order[np.stack([after - 1, after % len(order)])]
        offsets = np.abs(np.angle(np.exp(1j * (self.bearings[neighbours] - bearings))))
        nearest = np.where(offsets[0] <= offsets[1], *neighbours)
        return np.where(offsets.min(axis=0) <= self._half_width, nearest, -1)

    def compute_points(self, ranges: Floats | float) -> Any:
        return self.origin + ranges * self.directions


get_geometry = lru_cache(maxsize=64)(ScanGeometry)


def compute_inside_mask(points: Any, box: Box) -> Bools:
    x, y = points.real, points.imag
    return np.asarray((x >= box[0]) & (x <= box[1]) & (y >= box[2]) & (y <= box[3]))


class Scan:
    """`free_ranges` has an entry per beam: 0 for an obstacle inside range_min, infinite if unseen."""

    def __init__(
        self, message: Any, pose: Pose, body: Box | None = None, missing_is_clear: bool = False
    ) -> None:
        self.ranges = ranges = np.asarray(message.ranges)
        self.geometry = geometry = get_geometry(
            message.angle_min,
            message.angle_increment,
            len(ranges),
            message.range_min,
            message.range_max,
            pose,
        )
        self._body, self._missing_is_clear = body, missing_is_clear
        self.min_free_range = float(ranges.item(ranges.argmin()))  # NaN if any range is
        # In the common case every beam is HIT or CLEAR, and `states` is not needed.
        self.is_complete = (
            geometry.range_min <= self.min_free_range < geometry.range_max and not body
        )
        self.free_ranges: Floats
        if self.is_complete:
            self.free_ranges = np.minimum(ranges, geometry.range_max)
        else:
            self._update_free_ranges()

    @property
    def states(self) -> Ints:
        """The BeamState of each beam."""
        return self._padded_states[:-1]

    def get_states(self, beams: Ints) -> Ints:
        """Return the states of beams from `ScanGeometry.find_beams`."""
        return self._padded_states[beams]

    def is_empty(self) -> bool:
        """Return whether no beam has a return, as from a lidar that has failed."""
        return not (self.is_complete or self.compute_return_mask().any())

    def compute_return_mask(self) -> Bools:
        states = self.states
        return np.asarray((states <= BeamState.TOO_CLOSE) | (states == BeamState.BODY))

    def mark_vanished(self, mask: Bools) -> None:
        self.states[mask] = BeamState.VANISHED
        self.is_complete = False
        self._update_free_ranges()

    @cached_property
    def _padded_states(self) -> Ints:
        """`states`, and then OUTSIDE for the beam index -1."""
        ranges, geometry = self.ranges, self.geometry
        padded = np.full(len(ranges) + 1, BeamState.HIT)
        states, padded[-1] = padded[:-1], BeamState.OUTSIDE
        states[ranges < min(geometry.range_min, _MAX_ERROR_CODE)] = BeamState.ERROR_CODE
        is_missing = (ranges == 0) | np.isnan(ranges)
        states[is_missing] = BeamState.CLEAR if self._missing_is_clear else BeamState.MISSING
        states[ranges >= geometry.range_max] = BeamState.CLEAR
        states[ranges == -math.inf] = BeamState.TOO_CLOSE
        if self._body:
            lengths = np.where(states == BeamState.HIT, ranges, geometry.range_min)
            is_inside = compute_inside_mask(geometry.compute_points(lengths), self._body)
            states[is_inside & (states <= BeamState.TOO_CLOSE)] = BeamState.BODY
        return padded

    def _update_free_ranges(self) -> None:
        by_state = np.full(BeamState.OUTSIDE, math.inf)
        by_state[BeamState.CLEAR] = self.geometry.range_max
        by_state[BeamState.TOO_CLOSE] = by_state[BeamState.VANISHED] = 0
        states = self.states
        self.free_ranges = np.where(states == BeamState.HIT, self.ranges, by_state[states])
        self.min_free_range = float(self.free_ranges[self.free_ranges.argmin()])
