"""Convert a table's time column to seconds."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from npm_monitor.io.tables.header import find_columns
from npm_monitor.io.tables.table import Table
from npm_monitor.util.arrays import Floats

PLOTJUGGLER_TIME = "__time"
_ROSTOPIC_TIME = "%time"
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "µs": 10**6, "ns": 10**9}
_NAME_WITH_UNIT = re.compile(r"time[ _]*[ _(\[](s|ms|us|µs|ns)[)\]]?")
_MIN_EPOCH_SECONDS = 10**8  # 1973; a smaller time counts from a boot or a simulation's start
_MAX_EPOCH_SECONDS = 10**11  # the year 5138, or 1973 in milliseconds
_MAX_DURATION_SECONDS = 10**9  # 32 years, or 1 s in nanoseconds
_UNIT_REMEDY = "; rename the column to state its unit: time_s, time_ms, time_us or time_ns"
_ISO_START = r"\d{4}-\d\d-\d\d|\d{8}T"
_ISO_FORMATS = ("%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%dT%H:%M", "%Y%m%dT%H%M%S%.f")
_UTC_OFFSET = r"T.*[-+]\d\d(:?\d\d)?$"


def find_time_columns(names: Sequence[str]) -> list[int]:
    """Return the indices of the first that exists of `time`, `%time`, `__time` and `time_UNIT`."""
    return (
        find_columns(names, "time")
        or find_columns(names, _ROSTOPIC_TIME)
        or find_columns(names, PLOTJUGGLER_TIME)
        or [index for index, name in enumerate(names) if _NAME_WITH_UNIT.fullmatch(name.lower())]
    )


def is_plotjuggler_export(table: Table) -> bool:
    return table.get_name("time").lower() == PLOTJUGGLER_TIME


class TimeParser:
    """Parses `time` in each chunk of a file, in the format of the first row.

    Numbers under a plain `time` are returned as written. Other epoch times, and ISO 8601 times,
    count from the first row, since a float cannot hold an epoch time to the nanosecond.
    """

    def __init__(self, first_chunk: Table) -> None:
        first_cell = first_chunk.get_text("time").head(1)
        self._is_iso = bool(re.match(_ISO_START, first_cell[0]))
        self._has_offset = bool(_normalize_iso(first_cell).str.contains(_UTC_OFFSET)[0])
        self._unit = "ns" if self._is_iso else _get_declared_unit(first_chunk)
        self._first: int | float | None = None  # in the file's unit

    def parse_seconds(self, chunk: Table) -> Floats:
        ticks = self._parse_iso(chunk) if self._is_iso else _parse_ticks(chunk)
        if self._first is None:
            self._first = ticks[0].item()
        if self._unit is None:
            seconds = ticks.astype(float)
            _reject_implausible_seconds(chunk, seconds, self._first)
            if not is_plotjuggler_export(chunk):
                return seconds
        rate = _TICKS_PER_SECOND[self._unit or "s"]
        if not self._is_iso and self._first < _MIN_EPOCH_SECONDS * rate:
            return np.asarray(ticks / rate)
        elapsed = np.asarray((ticks - self._first) / rate)
        # A float resolves an epoch time to 0.24 µs; further digits are rounding error.
        return elapsed if ticks.dtype.kind == "i" else elapsed.round(6)

    def _parse_iso(self, chunk: Table) -> Floats:
        text = _normalize_iso(chunk.get_text("time"))
        suffix = "%#z" if self._has_offset else ""
        ticks = pl.Series([None], dtype=pl.Int64).new_from_index(0, len(text))
        for pattern in _ISO_FORMATS:
            parsed = text.str.to_datetime(pattern + suffix, time_unit="ns", strict=False)
            ticks = ticks.zip_with(ticks.is_not_null(), parsed.cast(pl.Int64))
            if not ticks.has_nulls():
                return ticks.to_numpy()
        example = "2027-01-08T10:00:00.5" + ("Z" if self._has_offset else "")
        raise chunk.create_error(
            ticks.is_null().arg_true()[0],
            "time",
            f"is not an ISO 8601 time like {example}; give every row a UTC offset, or none",
        )


def _normalize_iso(text: pl.Series) -> pl.Series:
    text = text.str.to_uppercase().str.replace(" ", "T", literal=True)
    return text.str.replace_many([" ", ",", "Z", "UTC"], ["", ".", "+00:00", "+00:00"])


def _parse_ticks(chunk: Table) -> Floats:
    """Return the times in the file's unit: exact, as int64, if all are integers."""
    numbers = chunk.parse_numbers(["time"])[:, 0]
    integers = chunk.get_text("time").cast(pl.Int64, strict=False)
    return numbers if integers.has_nulls() else integers.to_numpy()


def _get_declared_unit(chunk: Table) -> str | None:
    if match := _NAME_WITH_UNIT.fullmatch(chunk.get_name("time").lower()):
        return match[1]
    # `rostopic echo -p` writes `%time,field.NAME` over integers. Otherwise `%` marks a comment.
    if _ROSTOPIC_TIME in chunk.header.text.lower():
        has_fields = any(re.match(r"(?i)field(\.|\d*$)", name) for name in chunk.header.names)
        is_epoch = chunk.parse_numbers(["time"])[0, 0] >= _MIN_EPOCH_SECONDS * 1e9
        if is_epoch or (has_fields and chunk.get_text("time").str.contains(r"^\d+$").all()):
            return "ns"
    return None


def _reject_implausible_seconds(chunk: Table, seconds: Floats, first: float) -> None:
    for row in np.flatnonzero(np.abs(seconds) >= _MAX_EPOCH_SECONDS)[:1]:
        size = abs(seconds[row]) / _MAX_EPOCH_SECONDS
        unit = "milliseconds" if size < 1e3 else "microseconds" if size < 1e6 else "nanoseconds"
        problem = f"is too large for seconds, and may be epoch {unit}"
        raise chunk.create_error(int(row), "time", problem + _UNIT_REMEDY)
    for row in np.flatnonzero(seconds - first >= _MAX_DURATION_SECONDS)[:1]:
        problem = "is over 30 years after the first row in seconds, and may be nanoseconds"
        raise chunk.create_error(int(row), "time", problem + _UNIT_REMEDY)
