"""The latest scan of each frame on one LaserScan topic, such as the layers or echoes of a lidar."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

from npm_monitor.bindings.blind_zone import BlindZoneTracker
from npm_monitor.bindings.frames import Frames, Pose
from npm_monitor.bindings.scan import BeamState, Scan
from npm_monitor.bindings.sectors import Sector
from npm_monitor.settings.settings import Binding

_MAX_POSE_AGE = 2.0  # seconds; how long a lidar's pose is valid if it comes from /tf
_MAX_SECTORS = 1024  # that are cached; an expression may compute its angles
_MAX_ECHOES = 16  # scans of one frame with one stamp
# A `mount` is measured manually, and tf may have the housing or the optical centre.
_MAX_MOUNT_OFFSET = 0.12  # metres, in the x-y plane
_MAX_MOUNT_ROTATION = math.radians(5)


class Lidar:
    """`body_radius` is a distance from the origin that is known to be inside the robot, or 0."""

    def __init__(self, options: Binding, frames: Frames, base_frame: str, body_radius: float):
        self.scans: dict[str, list[Scan]] = {}  # by frame: those with its latest stamp
        self._options, self._frames, self._base_frame = options, frames, base_frame
        self._body_radius = body_radius
        self._mount = options.mount and Pose.from_euler(*options.mount)
        self._current: list[Scan] = []  # of all frames
        self._blind_zones: dict[str, BlindZoneTracker] = {}
        self._sectors: dict[tuple[float, float], Sector] = {}
        self._has_had_return = False

    def read(self, message: Any, now: float, is_echo: bool) -> None:
        """Store a scan, or raise ValueError. An echo has the stamp of its frame's previous scan."""
        options = self._options
        frame = options.frame or message.header.frame_id
        scan = Scan(message, self._find_pose(frame, now), options.body, options.missing_is_clear)
        if frame not in self._blind_zones:
            self._blind_zones[frame] = BlindZoneTracker(options.body, self._body_radius)
        echoes = self.scans.get(frame, [])[1 - _MAX_ECHOES :] if is_echo else []
        if not echoes:
            self._blind_zones[frame].update(scan)
        self.scans[frame] = [*echoes, scan]
        self._current = [scan for scans in self.scans.values() for scan in scans]
        if not scan.is_empty() or not all(map(Scan.is_empty, echoes)):
            self._has_had_return = True
        elif not options.allow_empty_scans:
            raise ValueError(self._describe_empty_scan(scan))

    def find_nearest(self, start: float, end: float) -> float:
        if (sector := self._sectors.get((start, end))) is None:
            if len(self._sectors) == _MAX_SECTORS:
                del self._sectors[next(iter(self._sectors))]
            allow_partial = self._options.allow_partial_coverage
            sector = self._sectors[start, end] = Sector(
                start, end, self._body_radius, allow_partial
            )
        return sector.find_nearest(self._current)

    def clear(self) -> None:
        """Discard the scans, but not the obstacles in the blind zones."""
        self.scans, self._current = {}, []

    def reset(self, stopped_frames: Collection[str]) -> None:
        """Discard the obstacles in the blind zones, and the scans of `stopped_frames`."""
        self._blind_zones.clear()
        self.scans = {key: scans for key, scans in self.scans.items() if key not in stopped_frames}

    def _describe_empty_scan(self, scan: Scan) -> str:
        text = "no beam has a return, so the lidar may have failed"
        # After a return, or with unseen beams, the setting could hide a failure or would not help.
        if not self._has_had_return and (scan.states == BeamState.CLEAR).all():
            text += (
                f"; if nothing is within {scan.geometry.range_max:g} m of it, see allow_empty_scans"
            )
        return text

    def _find_pose(self, frame: str, now: float) -> Pose:
        mount = self._mount
        # A scan that is labelled with the base frame says nothing about where its lidar is.
        if mount and (not self._frames.has_links() or frame.lstrip("/") == self._base_frame):
            return mount
        try:
            pose, moving_links = self._frames.find_pose(self._base_frame, frame)
        except LookupError as error:
            if mount:
                return mount
            raise ValueError(f"{error}; publish it, or set the binding's mount") from None
        if mount:
            _check_mount(mount, pose, frame)
            return mount
        if any(now - (link.arrival or 0) > _MAX_POSE_AGE for link in moving_links):
            raise ValueError(f"the pose of '{frame}' in tf is stale")
        return pose


def _check_mount(mount: Pose, tf_pose: Pose, frame: str) -> None:
    offset = math.dist(mount.translation[:2], tf_pose.translation[:2])
    cosine = abs(sum(a * b for a, b in zip(mount.rotation, tf_pose.rotation, strict=True)))
    if offset > _MAX_MOUNT_OFFSET or cosine < math.cos(_MAX_MOUNT_ROTATION / 2):
        values = ", ".join(f"{value:.3f}" for value in tf_pose.to_euler())
        raise ValueError(
            f"the binding's mount contradicts tf, which has '{frame}' at [{values}]; "
            "correct whichever is wrong"
        )
