"""A topic's messages to readings."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from npm_monitor.bindings import fields
from npm_monitor.bindings.fields import READ_ERRORS, Getter
from npm_monitor.bindings.lidar import Lidar
from npm_monitor.bindings.plausibility import (
    TwistChecker,
    depends_on_twist_frame,
    require_available,
)
from npm_monitor.bindings.sources import EXPIRED, ReadingStore, SourceReader, Validity
from npm_monitor.bindings.stamps import StampOrder
from npm_monitor.settings.field_expressions import find_joints, reads_lidar
from npm_monitor.settings.settings import Binding

_MAX_STREAMS = 64  # distinct lists of joints, or frames of scans, on one topic


@dataclass
class _Stream:
    """The messages of a topic that have one list of joints, or the scans of one frame."""

    getters: dict[int, Getter]
    order: StampOrder = field(default_factory=StampOrder)
    stamp: int | None = None
    validity: Validity = (EXPIRED, "")
    error: str = ""  # why the latest message could not be read
    frame: str | None = None  # of the latest message
    frame_conflict: Validity = (EXPIRED, "")


class TopicReader(SourceReader):
    """Reads bindings from the messages of one topic."""

    def __init__(
        self,
        store: ReadingStore,
        bindings: Mapping[int, Binding],
        timeout: float,
        is_command: bool = False,
        body_radius: float = 0.0,
    ) -> None:
        super().__init__(store, bindings, timeout)
        options, self._is_command = self.options, is_command
        has_lidar = any(reads_lidar(binding.value) for binding in bindings.values())
        self.lidar = (
            Lidar(options, store.frames, store.base_frame, body_radius) if has_lidar else None
        )
        reads_twist = any(depends_on_twist_frame(binding.value) for binding in bindings.values())
        self._twist = TwistChecker() if reads_twist and not options.world_twist else None
        self._get_valid = options.valid and fields.create_getter(options.valid)
        self._get_stamp = options.stamp and fields.create_getter(options.stamp)
        self._joints = {slot: find_joints(b.value) for slot, b in bindings.items()}
        self._has_joints = any(self._joints.values())
        self._streams: dict[tuple[str, ...], _Stream] = {}  # by joint names, or by frame

    @property
    def has_partial_messages(self) -> bool:
        """Whether one message may carry only some joints, or only one layer of a scan."""
        return self._has_joints or self.lidar is not None

    def clear(self) -> None:
        self._streams.clear()
        if self.lidar:
            self.lidar.clear()

    def reset(self, now: float) -> None:
        self._twist = self._twist and TwistChecker()
        if self.lidar:
            stopped = [key for key, stream in self._streams.items() if now >= stream.validity[0]]
            for key in stopped:
                del self._streams[key]
            self.lidar.reset([frame for (frame,) in stopped])

    def read(self, message: Any, now: float, arrival: float) -> None:
        stream = None
        try:
            stream = self._find_stream(message)
            if not stream.getters:
                return
            previous_stamp = stream.stamp
            validity: Validity | None
            if self._is_command and self.options.frame:
                self._check_frame(message.header, stream, now)
            if self._is_command:  # it is in force from its arrival, whenever it was computed
                validity = arrival + self.timeout, ""
            else:
                header = getattr(message, "header", None)
                self._check_frame(header, stream, now)
                validity = self._date_message(
                    self._read_stamp(message, header), stream, now, arrival
                )
            if validity is None:
                return
            if self._get_valid or self._twist:
                self._check_content(message)
            if self.lidar:
                is_echo = previous_stamp is not None and stream.stamp == previous_stamp
                self.lidar.read(message, now, is_echo)
        except READ_ERRORS as error:
            for slot in stream.getters if stream else self.bindings:
                self._store_error(slot, error)
            if stream:
                stream.error = self.store.faults[next(iter(stream.getters))]
            return
        getters, stream.error = stream.getters, ""
        if len(self._streams) > 1 and self.lidar:
            validity = min(validity, self._find_oldest_frame())
        elif len(self._streams) > 1 and validity[0] > EXPIRED:
            # A message with another list of joints may have brought a newer value.
            expiries = self.store.expiries
            getters = {s: get for s, get in getters.items() if expiries[s] <= validity[0]}
        self._store_readings(message, getters, validity)

    def _find_oldest_frame(self) -> Validity:
        """Return the validity of the scans of all frames together."""
        validities = []
        for (frame,), stream in self._streams.items():
            expiry, fault = stream.validity
            fault = stream.error or fault or f"stale: {self.name}, frame '{frame}'"
            validities.append((EXPIRED if stream.error else expiry, fault))
        return min(validities)

    def _date_message(
        self, stamp: int | None, stream: _Stream, now: float, arrival: float
    ) -> Validity | None:
        """Return the validity of a message's readings, or None if newer ones are stored."""
        if stamp is None or (stamp == 0 and self._is_timed_by_arrival()):
            self.store.stamp, stream.stamp = round(now * 1e9), None
            stream.validity = (arrival + self.timeout, "")
            return stream.validity
        if stamp == stream.stamp:
            self.store.stamp = stamp
            expiry, fault = stream.validity
            return (expiry, fault or f"stale: {self.name} repeats one stamp")
        validity = self._compute_validity(stamp * 1e-9, now, arrival, self.timeout / 2)
        if validity[0] == EXPIRED:
            # A faulty stamp, such as one in the future, does not take part in the order.
            if stamp < stream.order.newest and now < stream.validity[0]:
                return None
        elif not stream.order.accept_stamp(stamp, now):
            return None
        self.store.stamp = stream.stamp = stamp
        stream.validity = validity
        return validity

    def _is_timed_by_arrival(self) -> bool:
        is_unstamped = self.name in self.store.arrival_timed_sources and not self._shares_clock
        return self._has_delay or is_unstamped

    def _read_stamp(self, message: Any, header: Any) -> int | None:
        if self._get_stamp:
            return round(float(self._get_stamp(message) * 1e9))
        if header is not None:
            stamp = header.stamp
            return stamp.sec * 1_000_000_000 + stamp.nanosec  # type: ignore[no-any-return]
        return None

    def _check_frame(self, header: Any, stream: _Stream, now: float) -> None:
        if expected := self.options.frame:
            frame = header.frame_id
            if frame.lstrip("/") != expected.lstrip("/"):
                raise ValueError(f"its frame is '{frame}', not '{expected}'")
            return
        frame = getattr(header, "frame_id", None)
        if frame != stream.frame:
            if stream.frame is not None:  # several sensors share the topic, and the last would win
                frames = " and ".join(sorted(map(repr, (frame, stream.frame))))
                fault = f"it mixes the frames {frames}; give each sensor its own topic"
                stream.frame_conflict = (now + self.timeout, fault)
            stream.frame = frame
        conflict_end, conflict = stream.frame_conflict
        if now < conflict_end:
            raise ValueError(conflict)

    def _check_content(self, message: Any) -> None:
        if self._get_valid and not abs(value := self._get_valid(message)) > 0:
            expression = self.options.entry["valid"].value
            raise ValueError(f"the message is not valid: '{expression}' evaluated to {value}")
        if self._twist and hasattr(message, "pose"):
            self._twist.check_message(message, self.store.stamp * 1e-9)

    def _find_stream(self, message: Any) -> _Stream:
        key = joint_names = tuple(fields.get_joint_names(message)) if self._has_joints else ()
        if self.lidar:
            key = (self.options.frame or message.header.frame_id,)
        if (stream := self._streams.get(key)) is None:
            if len(self._streams) == _MAX_STREAMS and self.lidar:
                raise ValueError(f"its scans have more than {_MAX_STREAMS} frames")
            if len(self._streams) == _MAX_STREAMS:
                del self._streams[next(iter(self._streams))]
            stream = self._streams[key] = _Stream(self._create_getters(message, joint_names))
        return stream

    def _create_getters(self, message: Any, joint_names: tuple[str, ...]) -> dict[int, Getter]:
        """Return, by slot, the getters of the bindings that a message with these joints fills."""
        indices = {name: index for index, name in enumerate(joint_names)}
        if len(indices) < len(joint_names):
            raise ValueError("it names a joint twice")
        if self._is_command and (missing := set().union(*self._joints.values()) - indices.keys()):
            raise ValueError(f"the command lacks {', '.join(sorted(missing))}")
        nearest = self.lidar.find_nearest if self.lidar else None
        getters = {}
        for slot, binding in self.bindings.items():
            if self._joints[slot] <= indices.keys():
                getter = fields.create_getter(binding.value, indices, nearest)
                getters[slot] = require_available(getter, binding.value, message)
        return getters
