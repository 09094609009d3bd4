"""Measure each binding's rate, gaps and range in a bag, and the latency that they allow."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from npm_monitor.bags.bag import Bag, Run
from npm_monitor.bags.samples import describe_bag, describe_clocks, read_samples, track_progress
from npm_monitor.bindings.bindings import Bindings, Sample
from npm_monitor.bindings.coverage import Coverage
from npm_monitor.errors import InputError
from npm_monitor.model.file import DEFAULT_BASELINE_DELAY_SHARE
from npm_monitor.settings.budget import (
    ACTUATION_SHARE,
    BASELINE_ACTUATION_SHARE,
    HEARTBEAT_SHARE,
    MIN_HEARTBEAT_SHARE,
)
from npm_monitor.settings.settings import Binding, Settings

_STOP_THRESHOLD = 1.0  # seconds past its longest gap, after which a source counts as having stopped


@dataclass
class _BindingStatistics:
    binding: Binding
    count: int = 0
    unreadable: int = 0
    fault: str = ""
    last_arrival: float | None = None  # the latest arrival in this run
    gap_count: int = 0
    gap_sum: float = 0.0
    stamp: int | None = None  # of the newest reading
    measurement_time: float = math.nan  # of the newest reading
    max_gap: float = 0.0
    max_delay: float = 0.0
    max_age: float = 0.0  # of a reading when the next one arrived
    low: float = math.inf
    high: float = -math.inf

    def record_arrival(self, now: float, measurement_time: float) -> None:
        if self.last_arrival is not None:
            self.max_gap, self.max_age = (
                max(self.max_gap, now - self.last_arrival),
                max(self.max_age, now - self.measurement_time),
            )
            self.gap_count, self.gap_sum = (
                self.gap_count + 1,
                self.gap_sum + now - self.last_arrival,
            )
        self.count += 1
        self.last_arrival, self.measurement_time, self.max_delay = (
            now,
            measurement_time,
            max(self.max_delay, now - measurement_time),
        )

    def record_value(self, value: float, fault: str) -> None:
        if math.isfinite(value):
            self.low, self.high = min(self.low, value), max(self.high, value)
        else:
            self.unreadable += 1
            self.fault = fault or f"{self.binding.name} is not finite"

    def summarize(self) -> dict[str, Any]:
        has_intervals, has_values = self.gap_sum > 0, self.low <= self.high
        return {
            "source": self.binding.source or None,
            "messages": self.count,
            "unreadable": self.unreadable,
            "rate": self.gap_count / self.gap_sum if has_intervals else None,
            "longest_gap": round(self.max_gap, 6) if has_intervals else None,
            "longest_delay": round(self.max_delay + (self.binding.delay or 0), 6)
            if has_intervals
            else None,
            "least_timeout": round(self.max_age, 6) if has_intervals else None,
            "min": self.low if has_values else None,
            "max": self.high if has_values else None,
        }


def probe_bag(bag: Bag, settings: Settings, namespace: str = "") -> dict[str, Any]:
    """Return the statistics of each binding, under their JSON keys."""
    statistics = [_BindingStatistics(binding) for binding in Bindings(settings).bindings]
    notes, lidars = [], defaultdict[tuple[str, str], Coverage](Coverage)
    for run in bag.runs:
        bindings = Bindings(settings, arrival_fallback=True)
        notes += _measure_run(run, bindings, statistics, lidars, namespace)
    notes[:0] = describe_bag(bag)
    for slot, entry in enumerate(statistics):
        name, source = entry.binding.name, entry.binding.source
        if entry.unreadable:
            notes.append(
                f"{name} is not a finite number in {entry.unreadable:,} of its readings ({entry.fault})"
            )
        elif source and not entry.count:
            cause = bindings.store.faults.get(slot, f"no message on {source} carries it")
            notes.append(f"{name} was never read ({cause})")
    if not any(entry.low <= entry.high for entry in statistics):
        raise InputError("; ".join([f"{bag.path}: no binding gives a number", *notes]))
    required_ages = [
        entry.max_age + (entry.binding.delay or 0) for entry in statistics if entry.gap_sum > 0
    ]
    return {
        "duration": round(sum(run.end - run.start for run in bag.runs), 6),
        "bindings": {entry.binding.name: entry.summarize() for entry in statistics},
        "lidars": [
            {"topic": topic, "frame": frame, **coverage.summarize()}
            for (topic, frame), coverage in lidars.items()
        ],
        "least_latency": _solve_latency(max(required_ages), settings, MIN_HEARTBEAT_SHARE)
        if required_ages
        else None,
        "default_latency": _solve_latency(max(required_ages), settings, HEARTBEAT_SHARE)
        if required_ages
        else None,
        "least_baseline_delay": _solve_budget(
            max(required_ages), (settings.actuation_delay, BASELINE_ACTUATION_SHARE)
        )
        if required_ages
        else None,
        "notes": list(dict.fromkeys(notes)),
    }


def _measure_run(
    run: Run,
    bindings: Bindings,
    statistics: list[_BindingStatistics],
    lidars: Mapping[tuple[str, str], Coverage],
    namespace: str,
) -> list[str]:
    """Add one run to `statistics`, and return the notes on it."""
    for entry in statistics:
        entry.last_arrival = entry.stamp = None
    for sample in track_progress(run, read_samples(run, bindings, namespace)):
        _record_sample(sample, bindings, statistics)
        for key, scan in bindings.get_scans().items():
            lidars[key].add_scan(scan)
    run_label = "the bag" if len(run.bag.runs) == 1 else f"run {run.number}"
    return describe_clocks(bindings) + [
        f"{entry.binding.source} stops {run.end - entry.last_arrival:.1f} s before {run_label} ends"
        for entry in statistics
        if entry.last_arrival is not None
        and entry.gap_count
        and run.end - entry.last_arrival > entry.max_gap + _STOP_THRESHOLD
    ]


def _get_measurement_time(
    statistics: _BindingStatistics, slot: int, bindings: Bindings, now: float
) -> float:
    """Return the time from which the newest reading's timeout runs. A postdated stamp is clipped."""
    binding, store = statistics.binding, bindings.store
    is_dated = binding.delay is None and binding.source not in store.arrival_timed_sources
    if math.isnan(store.values[slot]):
        return now
    if binding.tf:  # a pose is as old as its oldest link, which need not be the one that arrived
        _, links = store.frames.find_pose(*binding.tf)
        times = [link.arrival for link in links if link.arrival is not None]
        return min([now, *times, *(link.stamp * 1e-9 for link in links if is_dated)])
    is_repeated, statistics.stamp = statistics.stamp == store.stamp, store.stamp
    if is_repeated:
        return statistics.measurement_time
    return min(store.stamp * 1e-9, now) if is_dated else now


def _record_sample(
    sample: Sample, bindings: Bindings, statistics: list[_BindingStatistics]
) -> None:
    store, now = bindings.store, sample.time
    for slot in store.updated_slots:
        entry = statistics[slot]
        entry.record_arrival(now, _get_measurement_time(entry, slot, bindings, now))
        entry.record_value(store.values[slot], store.faults.get(slot, ""))
    if store.updated_slots and not sample.fault:
        for slot, entry in enumerate(statistics):
            if not entry.binding.source:
                entry.count += 1
                entry.record_value(store.values[slot], "")
    store.updated_slots = []  # the next sample may be a timeout's, which writes nothing


def _solve_latency(age: float, settings: Settings, heartbeat_share: float) -> float:
    return _solve_budget(
        age,
        (settings.heartbeat_timeout, heartbeat_share),
        (settings.actuation_delay, ACTUATION_SHARE),
    )


def _solve_budget(age: float, *terms: tuple[float | None, float]) -> float:
    """Return the minimum limit that fits `age` and `terms`.

    A term is a duration, and the share of the limit that replaces a duration of None.
    """
    fixed = sum(duration for duration, _ in terms if duration is not None)
    shares = sum(share for duration, share in terms if duration is None)
    # Round up to the next millisecond, since a reading is stale exactly at its timeout.
    return math.floor(1000 * (age + fixed) / (1 - shares) + 1.01) / 1000


def format_summary(result: Mapping[str, Any]) -> str:
    formats = {"source": "", "messages": ",", "rate": ".2f", "longest_gap": ".4f"}
    formats |= {"longest_delay": ".4f", "least_timeout": ".4f", "min": ".6g", "max": ".6g"}
    rows = [["binding", *(key.replace("_", " ") for key in formats)]]
    for name, summary in result["bindings"].items():
        cells = (
            "-" if summary[key] is None else format(summary[key], spec)
            for key, spec in formats.items()
        )
        rows.append([name, *cells])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    for lidar in result["lidars"]:
        angles = ", ".join(f"{low:.2f} to {high:.2f} rad" for low, high in lidar["blind_angles"])
        lines.append(
            f"\n{lidar['topic']}, frame '{lidar['frame']}': coverage {lidar['coverage']:.0%}, "
            f"blind range {lidar['blind_range']:g} m, blind angles {angles or 'none'}"
        )
    lines += ["", f"Rates are in Hz and times in seconds, over {result['duration']:,.1f} s."]
    if result["least_latency"]:
        lines.append(
            f"Minimum latency: {result['least_latency']:g} s with each timeout just above its minimum, "
            f"or {result['default_latency']:g} s with the default timeouts."
        )
        lines.append(
            "A baseline that uses these readings also needs a controllers.baseline.delay of "
            f"{result['least_baseline_delay']:g} s; the default is "
            f"{DEFAULT_BASELINE_DELAY_SHARE:.0%} of the latency."
        )
    return "\n".join([*lines, *(f"Note: {note}" for note in result["notes"])])
