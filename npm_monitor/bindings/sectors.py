"""`nearest`: the distance from the robot's origin within which scans show a sector to be free."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from npm_monitor.bindings.coverage import ANGULAR_STEP, find_runs
from npm_monitor.bindings.scan import MAX_RANGE, UNSEEN_CAUSES, BeamState, Scan, ScanGeometry
from npm_monitor.util.arrays import Floats, Ints

# Single beams drop out on every lidar. A gap of this angle can hide 10 cm at a distance of 1 m.
MAX_GAP = 0.1  # radians
MAX_UNSEEN_SHARE = 0.5
_MAX_VIEWS = 128  # some lidars change their number of beams with each scan
_EDGE = 1e-6  # radians; a scan's angles are float32, and a beam on a sector's edge is inside it


class Sector:
    """The sector that runs anticlockwise from `start` to `end`, in the robot's frame."""

    def __init__(self, start: float, end: float, body_radius: float, allow_partial: bool) -> None:
        width = min(end - start, math.tau) if end >= start else (end - start) % math.tau
        if not math.isfinite(start + width):
            raise ValueError(f"the sector from {start:.3g} to {end:.3g} rad is not finite")
        self._start, self._width = start, width
        self._body_radius, self._allow_partial = body_radius, allow_partial
        sample_count = max(math.ceil(width / ANGULAR_STEP), 1)
        self._step = width / sample_count
        self._bearings = start + self._step * (np.arange(sample_count) + 0.5)
        # A gap that is too wide, as the bytes of a boolean mask over `_bearings`.
        self._wide_gap = b"\1" * (math.floor(MAX_GAP / max(self._step, _EDGE)) + 1)
        self._views: dict[ScanGeometry, _SectorView] = {}

    def find_nearest(self, scans: Sequence[Scan]) -> float:
        """Return the minimum over `scans`, or raise ValueError if they do not cover the sector."""
        nearest, is_covered = math.inf, self._allow_partial
        for scan in scans:
            view = self._views.get(scan.geometry) or self._add_view(scan.geometry)
            is_covered = is_covered or (scan.is_complete and view.is_in_field_of_view)
            if (distance := view.compute_distance(scan)) < nearest:
                nearest = distance
        if not is_covered or nearest == math.inf:
            self._check_coverage(scans)
        if nearest == math.inf:
            end = self._start + self._width
            raise ValueError(f"no beam lies between {self._start:.3g} and {end:.3g} rad")
        return nearest

    def _add_view(self, geometry: ScanGeometry) -> _SectorView:
        if len(self._views) == _MAX_VIEWS:
            del self._views[next(iter(self._views))]
        radius = max(self._body_radius, abs(geometry.origin) + geometry.range_min)
        view = _SectorView(geometry, self._start, self._width, self._bearings, radius)
        self._views[geometry] = view
        return view

    def _check_coverage(self, scans: Sequence[Scan]) -> None:
        states = None
        for scan in scans:
            view = self._views.get(scan.geometry) or self._add_view(scan.geometry)
            own_states = scan.get_states(view.required_beams)
            states = own_states if states is None else np.minimum(states, own_states)
        assert states is not None
        for index, is_unseen in enumerate(states >= BeamState.MISSING):
            has_wide_gap = self._wide_gap in is_unseen.tobytes()
            if has_wide_gap or np.count_nonzero(is_unseen) > MAX_UNSEEN_SHARE * len(is_unseen):
                raise ValueError(self._describe_gap(states[index], has_wide_gap))

    def _describe_gap(self, states: Ints, has_wide_gap: bool) -> str:
        runs = find_runs(states >= BeamState.MISSING)
        first, end = (
            runs[np.argmax(runs[:, 1] - runs[:, 0])] if has_wide_gap else runs.flat[[0, -1]]
        )
        cause = max(UNSEEN_CAUSES, key=lambda state: int(np.sum(states[first:end] == state)))
        low, high = self._start + first * self._step, self._start + end * self._step
        return (
            f"the lidar is blind from {low:.2f} to {high:.2f} rad "
            f"({math.degrees(low):.0f} to {math.degrees(high):.0f} degrees): {UNSEEN_CAUSES[cause]}"
        )


class _SectorView:
    """How the beams of one geometry cross one sector."""

    def __init__(
        self, geometry: ScanGeometry, start: float, width: float, bearings: Floats, radius: float
    ) -> None:
        self._geometry = geometry
        # A ray crosses a convex sector in one interval of ranges, so a wide sector is split.
        edges = np.linspace(start, start + width, math.floor(width / (math.pi / 2)) + 2)
        parts = [
            _intersect_rays(geometry, low - _EDGE, high + _EDGE) for low, high in pairwise(edges)
        ]
        beams, entry, exit_ = map(np.concatenate, zip(*parts, strict=True))
        self._exit = np.minimum(exit_, MAX_RANGE)  # excludes the infinite range of an unseen beam
        # A slice selects without a copy.
        is_contiguous = len(beams) > 0 and (np.diff(beams) == 1).all()
        self._beams = slice(int(beams[0]), int(beams[-1]) + 1) if is_contiguous else beams
        self._directions = geometry.directions[beams]
        closest = -(geometry.origin * self._directions.conj()).real / abs(self._directions) ** 2
        self._closest = np.clip(closest, entry, exit_)  # the range nearest to the origin
        # The beams that must see each bearing: far away, and at `radius`, where an off-centre
        # lidar looks in another direction.
        near_bearings = np.angle(radius * np.exp(1j * bearings) - geometry.origin)
        self.required_beams = np.stack([geometry.find_beams(b) for b in (bearings, near_bearings)])
        self.is_in_field_of_view = bool((self.required_beams >= 0).all())

    def compute_distance(self, scan: Scan) -> float:
        """Return the distance of the nearest return or shadow in the sector, or else infinity.

        A shadow is the part of a beam beyond its free range.
        """
        distances = ranges = scan.free_ranges[self._beams]
        if not self._geometry.is_centred:
            lengths = np.maximum(np.minimum(ranges, MAX_RANGE), self._closest)
            distances = np.abs(self._geometry.origin + lengths * self._directions)
            distances[ranges == 0] = 0
            distances[ranges > self._exit] = math.inf
        return distances.item(distances.argmin()) if len(distances) else math.inf


def _intersect_rays(geometry: ScanGeometry, low: float, high: float) -> tuple[Any, Any, Any]:
    """Return the beams that cross a convex sector, and the ranges at which they enter and exit."""
    entry, exit_ = np.zeros(len(geometry.directions)), np.full(len(geometry.directions), np.inf)
    for normal in (1j * np.exp(1j * low), -1j * np.exp(1j * high)):  # of each edge, pointing inward
        offset = (geometry.origin * normal.conjugate()).real
        slope = (geometry.directions * normal.conjugate()).real
        with np.errstate(divide="ignore", invalid="ignore"):
            crossing = -offset / slope
        entry = np.where(slope > 0, np.maximum(entry, crossing), entry)
        exit_ = np.where(slope < 0, np.minimum(exit_, crossing), exit_)
        exit_[(slope == 0) & (offset < 0)] = -np.inf
    # A vertical beam has no extent in the plane.
    beams = np.flatnonzero((entry < exit_) & (abs(geometry.directions) > _EDGE))
    return beams, entry[beams], exit_[beams]
