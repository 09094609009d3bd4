"""The newest transform of each link of a tf tree, and the poses that follow from them."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from npm_monitor.bindings import fields
from npm_monitor.bindings.stamps import StampOrder

TF, TF_STATIC = "/tf", "/tf_static"
_MAX_LINKS = 10_000


class Vector(NamedTuple):
    x: float = 0.0
    y: float = 0.0
    z: float = 0.0


class Quaternion(NamedTuple):
    x: float = 0.0
    y: float = 0.0
    z: float = 0.0
    w: float = 1.0


class Pose(NamedTuple):
    """A child frame in its parent's, with the fields of geometry_msgs/Transform."""

    translation: Vector = Vector()
    rotation: Quaternion = Quaternion()

    @classmethod
    def from_euler(
        cls, x: float, y: float, z: float, roll: float, pitch: float, yaw: float
    ) -> Pose:
        """The angles are about the parent's fixed x, y and z axes, in that order, as in URDF."""
        pose = cls(Vector(x, y, z))
        for axis, angle in (("z", yaw), ("y", pitch), ("x", roll)):
            rotation = Quaternion(**{axis: math.sin(angle / 2), "w": math.cos(angle / 2)})
            pose = pose.compose(cls(rotation=rotation))
        return pose

    def to_euler(self) -> tuple[float, ...]:
        angles = (get_angle(self.rotation) for get_angle in (fields.roll, fields.pitch, fields.yaw))
        return (*self.translation, *angles)

    def rotate(self, vector: Any) -> Vector:
        """Rotate a vector, whose components may be arrays, from the child's axes to the parent's."""
        (x, y, z, w), (a, b, c) = self.rotation, vector
        i, j, k = 2 * (y * c - z * b), 2 * (z * a - x * c), 2 * (x * b - y * a)
        return Vector(
            a + w * i + y * k - z * j, b + w * j + z * i - x * k, c + w * k + x * j - y * i
        )

    def compose(self, child: Pose) -> Pose:
        (x, y, z, w), (a, b, c, d) = self.rotation, child.rotation
        offset = self.rotate(child.translation)
        return Pose(
            Vector(*(p + q for p, q in zip(self.translation, offset, strict=True))),
            Quaternion(
                w * a + x * d + y * c - z * b,
                w * b - x * c + y * d + z * a,
                w * c + x * b - y * a + z * d,
                w * d - x * a - y * b - z * c,
            ),
        )

    def invert(self) -> Pose:
        x, y, z, w = self.rotation
        inverse = Pose(rotation=Quaternion(-x, -y, -z, w))
        return Pose(inverse.rotate([-part for part in self.translation]), inverse.rotation)


class Link(NamedTuple):
    parent: str
    pose: Pose
    stamp: int  # nanoseconds
    arrival: float | None  # of the first message with this stamp; None for a static link


class Frames:
    def __init__(self) -> None:
        self._links: dict[str, Link] = {}
        self._orders: dict[str, StampOrder] = {}  # by the child of a moving link

    def add_transforms(self, message: Any, arrival: float | None) -> None:
        """Process a TFMessage, or one TransformStamped. `arrival` is None for static transforms."""
        for stamped in getattr(message, "transforms", (message,)):
            child, offset = stamped.child_frame_id.lstrip("/"), stamped.transform.translation
            rotation = Quaternion(*fields.normalize_quaternion(stamped.transform.rotation))
            stamp = stamped.header.stamp.sec * 1_000_000_000 + stamped.header.stamp.nanosec
            previous, link_arrival = self._links.get(child), arrival
            if not previous and len(self._links) >= _MAX_LINKS:
                continue
            if arrival is not None:
                if not self._orders.setdefault(child, StampOrder()).accept_stamp(stamp, arrival):
                    continue
                if previous and previous.arrival is not None and previous.stamp == stamp:
                    link_arrival = previous.arrival
            pose = Pose(Vector(offset.x, offset.y, offset.z), rotation)
            parent = stamped.header.frame_id.lstrip("/")
            self._links[child] = Link(parent, pose, stamp, link_arrival)

    def has_links(self) -> bool:
        return bool(self._links)

    def discard_moving_links(self) -> None:
        self._links = {name: link for name, link in self._links.items() if link.arrival is None}
        self._orders.clear()

    def find_pose(self, parent: str, child: str) -> tuple[Pose, list[Link]]:
        """Return the child's pose in the parent frame, and the moving links that it depends on."""
        (up, top), (down, root) = self._find_ancestors(parent), self._find_ancestors(child)
        if top != root:
            raise LookupError(f"tf has no transform from '{parent}' to '{child}'")
        while up and down and up[-1] is down[-1]:
            del up[-1], down[-1]
        pose = Pose()
        for link in up:
            pose = pose.compose(link.pose.invert())
        for link in reversed(down):
            pose = pose.compose(link.pose)
        return pose, [link for link in up + down if link.arrival is not None]

    def _find_ancestors(self, frame: str) -> tuple[list[Link], str]:
        chain: list[Link] = []
        frame = frame.lstrip("/")
        while link := self._links.get(frame):
            if len(chain) == len(self._links):
                raise LookupError(f"tf has a loop at '{frame}'")
            chain.append(link)
            frame = link.parent
        return chain, frame
