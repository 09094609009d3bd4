"""Read CDR payloads in place, where they are laid out like one that rosbags has decoded.

Decoding dominates a replay's run time, though bindings read few fields. A topic's messages nearly
always repeat their strings and lengths (the signature), so every number keeps its offset.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from rosbags.interfaces import Nodetype
from rosbags.serde import SerdeError
from rosbags.typesys.store import Typestore

_MAX_LAYOUTS = 16  # of one topic; rosbags decodes the messages that fit none of them
_MAX_PARTS = 2000  # fields and elements in one layout
_MAX_TRAILING_WORDS = 16  # 4-byte words after a message
_LITTLE_ENDIAN = b"\x00\x01"
_HEADER_SIZE = 4  # bytes; alignment counts from its end
_NUMERIC_TYPES: dict[str, Any] = {
    "bool": ctypes.c_bool,
    "byte": ctypes.c_int8,
    "char": ctypes.c_uint8,
    "float32": ctypes.c_float,
    "float64": ctypes.c_double,
    **{f"{u}int{n}": getattr(ctypes, f"c_{u}int{n}") for u in ("", "u") for n in (8, 16, 32, 64)},
}


def create_cdr_decoder(store: Typestore, name: str) -> Callable[[bytes], Any]:
    """Return a decoder whose messages have the same fields and values as those of rosbags."""
    layouts: dict[int, list[Any]] = {}  # by the payload's size
    remaining_layouts = _MAX_LAYOUTS

    def decode(data: bytes) -> Any:
        nonlocal remaining_layouts
        for unpack_signature, signature, view in layouts.get(len(data), ()):
            if unpack_signature(data) == signature:
                return view(data)
        message, payload = _deserialize_payload(store, name, data)
        if remaining_layouts and data.startswith(_LITTLE_ENDIAN):
            remaining_layouts -= 1
            if layout := _LayoutBuilder(store).build_layout(name, message, payload):
                layouts.setdefault(len(data), []).append(layout)
        return message

    return decode


def _deserialize_payload(store: Typestore, name: str, data: bytes) -> tuple[Any, bytes]:
    """Return the message and its part of the payload.

    rclpy's `serialize_message` may append 4 extra bytes for each empty array, which rosbags rejects.
    """
    for trailing_words in range(_MAX_TRAILING_WORDS + 1):
        with suppress(SerdeError):
            message = store.deserialize_cdr(payload := data[: len(data) - 4 * trailing_words], name)
            if not trailing_words or trailing_words <= _count_empty_arrays(message):
                return message, payload
    raise SerdeError(name)


def _count_empty_arrays(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return int(not value.size)
    if isinstance(value, list):
        return sum(map(_count_empty_arrays, value))
    return sum(map(_count_empty_arrays, getattr(value, "__dict__", {}).values()))


class _LayoutBuilder:
    """Computes the offset of each field of a decoded message in its payload."""

    def __init__(self, store: Typestore) -> None:
        self._store, self._part_count = store, 0
        self._offset = self._signature_end = _HEADER_SIZE
        self._signature_format = "<2s2x"  # a struct format that extracts the strings and lengths

    def build_layout(self, name: str, message: Any, data: bytes) -> tuple[Any, Any, Any] | None:
        try:
            view = self._build_structure(name, message, start=0)
        except ValueError:
            return None
        if not 0 <= len(data) - self._offset < _HEADER_SIZE:
            return None
        unpack_signature = struct.Struct(self._signature_format).unpack_from
        return unpack_signature, unpack_signature(data), view.from_buffer_copy

    def _build_structure(self, name: str, message: Any, start: int) -> Any:
        """Return a structure with the field offsets of `message`."""
        fields: list[tuple[str, Any]] = []
        members: dict[str, Any] = {"_pack_": 1, "_layout_": "ms", "_fields_": fields}

        def add_field(key: str, part: Any) -> None:
            nonlocal start
            padding = self._offset - ctypes.sizeof(part) - start
            fields.extend(
                [(f"_before_{key}", ctypes.c_char * padding)] * bool(padding) + [(key, part)]
            )
            start = self._offset

        field_definitions: Any = self._store.get_msgdef(name).fields
        members["__field_names__"] = [key for key, _ in field_definitions]
        for key, (kind, detail) in field_definitions:
            value, count = getattr(message, key), None
            if kind in (Nodetype.ARRAY, Nodetype.SEQUENCE):
                if kind == Nodetype.SEQUENCE:
                    self._add_signature_field(4)
                (kind, detail), count = detail[0], len(value)
            self._reserve_parts(key, 1)
            if kind == Nodetype.NAME and count is None:
                add_field(key, self._build_structure(detail, value, self._offset))
            elif kind == Nodetype.NAME:
                keys = [f"_{key}_{index}" for index in range(self._reserve_parts(key, len(value)))]
                for element_key, element in zip(keys, value, strict=True):
                    add_field(element_key, self._build_structure(detail, element, self._offset))
                members[key] = property(lambda view, keys=keys: [getattr(view, k) for k in keys])  # type: ignore[misc]
            elif detail[0] == "string":
                for text in [value] if count is None else value[: self._reserve_parts(key, count)]:
                    self._add_signature_field(4 + len(text.encode()) + 1)
                members[key] = value
            elif numeric_type := _NUMERIC_TYPES.get(detail[0]):
                if count != 0:
                    self._align_offset(ctypes.sizeof(numeric_type))
                part = numeric_type if count is None else numeric_type * count
                self._offset += ctypes.sizeof(part)
                add_field(key, part)
            else:
                raise ValueError(detail)
        add_field("_end", ctypes.c_char * 0)
        return type("Message", (ctypes.LittleEndianStructure,), members)

    def _reserve_parts(self, key: str, parts: int) -> int:
        self._part_count += parts
        if self._part_count > _MAX_PARTS or key.startswith("_"):
            raise ValueError(key)
        return parts

    def _align_offset(self, size: int) -> None:
        self._offset += (_HEADER_SIZE - self._offset) % size

    def _add_signature_field(self, size: int) -> None:
        """Advance over a length, or a string with its length, that a payload must match."""
        self._align_offset(4)
        self._signature_format += f"{self._offset - self._signature_end}x{size}s"
        self._offset = self._signature_end = self._offset + size
