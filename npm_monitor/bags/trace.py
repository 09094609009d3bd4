"""Read the signals of a formula from a bag."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from npm_monitor.bags.bag import Run, open_bag
from npm_monitor.bags.samples import describe_bag, describe_clocks, read_samples, track_progress
from npm_monitor.bindings.bindings import Bindings
from npm_monitor.errors import InputError, suggest_name
from npm_monitor.settings.settings import read_settings
from npm_monitor.util.arrays import Floats
from npm_monitor.util.progress import log_message

Trace = tuple[Floats, dict[str, Floats]]
_MIN_STEP = 1e-6  # seconds between rows that share a receive time and a stamp


def read_bag_traces(path: Path, params: Path, names: Sequence[str]) -> dict[str, Trace]:
    """Return the trace of each run, by its name. A bag that cannot be read completely is an error.

    Times are seconds from the run's start, and so is the signal `time` unless a binding has that name.
    """
    settings = read_settings(params)
    for name in sorted({*names} - {"time", *settings.state}):
        settings.entry["state"].fail(
            f"nothing binds '{name}'; {suggest_name(name, settings.state)}"
        )
    bound_names = [name for name in names if name in settings.state] or list(settings.state)
    traces = {}
    with open_bag(path) as bag:
        try:
            for run in bag.runs:
                bindings = Bindings(settings, arrival_fallback=True, only=bound_names)
                if trace := _read_trace(run, bindings, params):
                    traces[run.name] = trace
        except InputError as error:
            raise InputError("; ".join([str(error), *bag.losses])) from None
        if bag.losses:
            raise InputError(
                f"{path}: a formula cannot be checked on a recording that was read in part: "
                + "; ".join(bag.losses)
            )
        for note in describe_bag(bag):
            log_message(f"{path}: {note}")
    if not traces:
        raise InputError(f"{path}: the variables never all have a value (no messages)")
    return traces


def _read_trace(run: Run, bindings: Bindings, params: Path) -> Trace | None:
    """Read from when all variables have arrived until they stop. A gap in between is an error."""
    rows, fault = array("d"), None
    width, row_time = 2 + len(bindings.variables), None
    row_slots: set[int] = set()  # those whose readings are new in the last row
    for sample in track_progress(run, read_samples(run, bindings)):
        slots = bindings.store.updated_slots
        is_simultaneous = sample.time == row_time and row_slots.isdisjoint(slots)
        row_time, row_slots = sample.time, {*slots, *(row_slots if is_simultaneous else ())}
        if sample.fault:
            fault = fault if fault and rows else sample
            continue
        if fault and rows and sample.time > fault.time:
            raise InputError(
                f"{run.name}: the trace has a gap from {fault.time - run.start:.3f} s to "
                f"{sample.time - run.start:.3f} s ({fault.fault}); to hold the last value "
                f"through a silence, raise that binding's timeout in {params}"
            )
        if is_simultaneous and not fault:
            del rows[-width:]  # simultaneous readings of different variables are one row
        rows.extend((sample.time - run.start, sample.stamp * 1e-9, *sample.state))
        fault = None
    for note in describe_clocks(bindings):
        log_message(f"{run.name}: {note}")
    if not rows and fault:
        raise InputError(f"{run.name}: the variables never all have a value ({fault.fault})")
    if not rows:
        return None
    receive_times, stamps, *columns = np.reshape(rows, (-1, width)).T
    times = _separate_times(receive_times, stamps)
    suffix = f", and ends early ({fault.fault})" if fault else ""
    log_message(f"{run.name}: the trace runs from {times[0]:.3f} s to {times[-1]:.3f} s{suffix}")
    return times, {"time": times, **dict(zip(bindings.variables, columns, strict=True))}


def _separate_times(times: Floats, stamps: Floats) -> Floats:
    """Return increasing times, since a row that lasts no time would not count.

    Rows with one receive time are spaced as their stamps are, if those fit before the next one.
    """
    distinct, first_rows, groups = np.unique(times, return_index=True, return_inverse=True)
    if len(distinct) == len(times):
        return times
    intervals = np.diff(distinct)
    limits = np.append(intervals, intervals.max() if len(intervals) else np.inf)
    offsets = (stamps - stamps[first_rows][groups]).round(6)
    times = times + np.where((offsets > 0) & (offsets < limits[groups]), offsets, 0.0)
    ramp = _MIN_STEP * np.arange(len(times))
    separated: Floats = np.maximum.accumulate(times - ramp) + ramp
    return separated
