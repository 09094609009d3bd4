"""Remembers obstacles that moved inside a lidar's range_min, where they give no return."""

from __future__ import annotations

import numpy as np

from npm_monitor.bindings.scan import BeamState, Box, Scan, compute_inside_mask
from npm_monitor.util.arrays import Bools, Floats, Ints

_EDGE_TOLERANCE = (
    0.06  # metres; a return this near range_min may cross it through noise or a small motion
)
_MAX_APPROACH = 0.3  # metres per scan; a larger change of range is another object
_APPROACH_FACTOR = 2  # allows for acceleration, and for one lost scan
_MAX_SUSPECT_DISTANCE = _EDGE_TOLERANCE + _APPROACH_FACTOR * _MAX_APPROACH


class BlindZoneTracker:
    """Follows the scans of one frame.

    A beam has VANISHED if its return was about to cross range_min and it then has none. It stays
    so until it has a return again. An obstacle cannot enter the robot, so a blind zone inside
    `body`, or within `body_radius` of the origin, is not tracked.
    """

    def __init__(self, body: Box | None, body_radius: float) -> None:
        self._body, self._body_radius = body, body_radius
        self._previous: Scan | None = None
        self._suspects: Bools | None = None  # beams of `_previous` that may hide an obstacle next

    def update(self, scan: Scan) -> None:
        """Mark the vanished beams of the next scan."""
        geometry = scan.geometry
        previous, suspects = self._previous, self._suspects
        self._previous, self._suspects = scan, None
        if suspects is None and scan.min_free_range > geometry.range_min + _MAX_SUSPECT_DISTANCE:
            return
        if abs(geometry.origin) + geometry.range_min <= self._body_radius:
            return
        approach: Floats | float = 0.0
        if previous:
            beams = _match_beams(previous, scan)
            was_hit = previous.get_states(beams) == BeamState.HIT
            change = np.where(was_hit, previous.free_ranges[beams], 0) - scan.free_ranges
            approach = np.where((change > 0) & (change < _MAX_APPROACH), change, 0)
            if suspects is not None:
                scan.mark_vanished(_find_vanished(scan, suspects[beams] & (beams >= 0), was_hit))
        next_ranges = scan.free_ranges - _APPROACH_FACTOR * approach - _EDGE_TOLERANCE
        suspects = (scan.states == BeamState.HIT) & (next_ranges <= geometry.range_min)
        suspects |= (scan.states == BeamState.TOO_CLOSE) | (scan.states == BeamState.VANISHED)
        if self._body:
            suspects &= ~compute_inside_mask(
                geometry.compute_points(geometry.range_min), self._body
            )
        self._suspects = suspects if suspects.any() else None


def _match_beams(previous: Scan, scan: Scan) -> Ints:
    """Return, for each beam of `scan`, the beam of `previous` in the same direction."""
    if previous.geometry is scan.geometry:
        return np.arange(len(scan.ranges))
    return previous.geometry.find_beams(scan.geometry.bearings)


def _find_vanished(scan: Scan, was_suspect: Bools, was_hit: Bools) -> Bools:
    """Return the suspect beams without a return, and adjacent ones that have just lost theirs.

    An obstacle covers more beams as it comes nearer, and other beams as the robot turns.
    """
    is_lost = ~scan.compute_return_mask() & (was_suspect | was_hit)
    run_ids = np.cumsum(~is_lost)
    return np.asarray(is_lost & np.isin(run_ids, run_ids[is_lost & was_suspect]))
