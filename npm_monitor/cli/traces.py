"""Read the signals of a formula from a CSV file."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from npm_monitor.errors import InputError
from npm_monitor.io.tables import Table, read_chunks
from npm_monitor.io.tables.header import find_columns
from npm_monitor.io.tables.times import (
    PLOTJUGGLER_TIME,
    TimeParser,
    find_time_columns,
    is_plotjuggler_export,
)
from npm_monitor.util.arrays import Floats

Trace = tuple[Floats, dict[str, Floats]]
_RECEIVE_TIME_COLUMNS = ("%time", PLOTJUGGLER_TIME)  # of exports, where each row is a message
_MAX_STEP = 1e-6  # seconds


def read_csv_trace(path: Path, names: Sequence[str]) -> Trace:
    """Read the times in seconds, and these signals. A signal may be infinite, but not missing."""
    signal_names = [name for name in names if name != "time"]
    time_parser, previous_time = None, -np.inf
    time_chunks, value_chunks = [], []
    for chunk in read_chunks(path, ["time", *signal_names], finder=_find_trace_columns):
        if not chunk:
            raise InputError(f"{path}: the file has no rows under its header")
        time_parser = time_parser or TimeParser(chunk)
        times = time_parser.parse_seconds(chunk)
        for row in np.flatnonzero(np.diff(times, prepend=previous_time) < 0)[:1]:
            raise chunk.create_error(
                int(row), "time", "is before the row above; sort the rows by time"
            )
        previous_time = times[-1]
        time_chunks.append(times)
        value_chunks.append(_parse_signals(chunk, signal_names))
    times, values = np.concatenate(time_chunks), np.concatenate(value_chunks)
    del time_chunks, value_chunks
    if np.isnan(values).any():
        times, values = _hold_samples(path, signal_names, times, values)
    if any(name.casefold() in _RECEIVE_TIME_COLUMNS for name in chunk.header.names):
        times = _separate_equal_times(times)
    signals = dict(zip(signal_names, values.T, strict=True)) | {"time": times}
    return times, {name: signals[name] for name in names}


def _separate_equal_times(times: Floats) -> Floats:
    """Delay each row that repeats a time by a tiny step, since a row that lasts no time is lost."""
    intervals = np.diff(times)
    if intervals.all():
        return times
    repeat_counts = np.arange(len(times)) - np.searchsorted(times, times)
    min_interval = intervals[intervals > 0].min(initial=np.inf)
    step = min(_MAX_STEP, min_interval / (2 * repeat_counts.max()))
    return np.asarray(times + step * repeat_counts)


def _find_trace_columns(header: Sequence[str], name: str) -> list[int]:
    """Match a column's name, or else its whole field path, or else the end of that path."""
    if name == "time":
        return find_time_columns(header)
    if indices := find_columns(header, name):
        return indices
    header = [column.casefold() for column in header]
    paths = [
        (index, path)
        for index, column in enumerate(header)
        if column.startswith(("/", "field.")) or PLOTJUGGLER_TIME in header
        for path in _normalize_field_path(column)
    ]
    name = name.casefold()
    exact_matches = {index for index, parts in paths if "_".join(parts) == name}
    suffix_matches = {
        index
        for index, parts in paths
        if any("_".join(parts[start:]) == name for start in range(1, len(parts)))
    }
    return sorted(exact_matches or suffix_matches)


def _normalize_field_path(column: str) -> list[list[str]]:
    """Return the parts of `/gap/data` or `field.gap.data`, with and without std_msgs' `data`."""
    parts = re.findall(r"\w+", column.removeprefix("field."))
    return [parts, parts[:-1]] if parts[-1:] == ["data"] else [parts]


def _parse_signals(chunk: Table, names: Sequence[str]) -> Floats:
    """Return a column for each name. NaN marks a row of PlotJuggler's that is another topic's."""
    values = chunk.parse_numbers(names, finite=False)
    is_invalid = np.isnan(values)
    if is_plotjuggler_export(chunk):
        for index, name in enumerate(names):
            is_invalid[:, index] &= (chunk.get_text(name) != "").to_numpy()
    for row, index in np.argwhere(is_invalid)[:1]:
        raise chunk.create_error(int(row), names[index], "has no value; fill it or delete the row")
    return values


def _hold_samples(
    path: Path, names: Sequence[str], times: Floats, values: Floats
) -> tuple[Floats, Floats]:
    """Fill NaN forward, from the first row where all signals have a value to their last sample."""
    is_sampled = ~np.isnan(values)
    for index, name in enumerate(names):
        samples = values[is_sampled[:, index], index]
        if not samples.size:
            raise InputError(f"{path}: the column for '{name}' is empty in every row")
        values[:, index] = samples[np.cumsum(is_sampled[:, index]) - 1]
    rows = slice(is_sampled.argmax(axis=0).max(), np.flatnonzero(is_sampled.any(axis=1))[-1] + 1)
    return times[rows], values[rows]
