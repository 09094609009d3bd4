"""The directions in which a lidar is blind."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from npm_monitor.bindings.scan import BeamState, Scan, ScanGeometry
from npm_monitor.util.arrays import Bools, Floats

ANGULAR_STEP = math.radians(0.5)  # between the directions at which coverage is sampled
_FULL_CIRCLE = -math.pi + ANGULAR_STEP * (np.arange(720) + 0.5)


def find_runs(mask: Bools) -> Any:
    """Return the start and the end (exclusive) of each run of true entries, one run per row."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


class Coverage:
    """Accumulates scans of one frame. A direction is blind if none of them saw it."""

    def __init__(self) -> None:
        self._is_seen = np.zeros(len(_FULL_CIRCLE), bool)
        self._is_remembered = np.zeros(len(_FULL_CIRCLE), bool)
        self._blind_range = 0.0
        self._latest: Scan | None = None
        self._geometry: ScanGeometry | None = None

    def add_scan(self, scan: Scan) -> None:
        if scan is self._latest:
            return
        self._latest = scan
        if scan.geometry is not self._geometry:
            self._geometry, self._beams = scan.geometry, scan.geometry.find_beams(_FULL_CIRCLE)
        states = scan.get_states(self._beams)
        self._is_seen |= states < BeamState.MISSING
        self._is_remembered |= states == BeamState.VANISHED
        self._blind_range = max(self._blind_range, scan.geometry.range_min)

    def summarize(self) -> dict[str, Any]:
        """Return the figures under their JSON keys. Angles are radians in the robot's frame."""
        return {
            "coverage": round(float(self._is_seen.mean()), 3),
            "blind_angles": _list_intervals(~self._is_seen),
            "blind_range": round(self._blind_range, 3),
            "remembered_angles": _list_intervals(self._is_remembered),
        }


def _list_intervals(mask: Bools) -> list[list[float]]:
    """Return anticlockwise [from, to] pairs. One may wrap, as the arguments of `nearest` may."""
    edges: Floats = -math.pi + ANGULAR_STEP * find_runs(mask)
    intervals: list[list[float]] = edges.round(3).tolist()
    if len(intervals) > 1 and mask[0] and mask[-1]:
        intervals[-1][1] = intervals.pop(0)[1]
    return intervals
