"""Counts of one run's decisions, and their aggregation over runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from npm_monitor.model.domain import Domain
from npm_monitor.replay.decisions import Decisions
from npm_monitor.replay.hindsight import OUTCOMES, VERDICTS, VIOLATION_RESULTS, Hindsight

_OUTSIDE_PREFIX = "outside the domain: "  # omitted from the keys of `outside_domain`
_MAX_REASONS = 100  # a reason may quote a message, so their number is unbounded


class ReplayStatistics:
    def __init__(self, bag: str, domain: Domain, hindsight: Hindsight | None) -> None:
        self.bag, self._domain, self.hindsight = bag, domain, hindsight
        self.decisions = self.faults = 0
        self.duration = self.advanced_time = 0.0  # seconds, from the first decision on
        self.verdicts, self.rejections = Counter[str](), Counter[str]()
        self.takeovers, self.outside_domain = Counter[str](), Counter[str]()
        self.notes: list[str] = []
        self.losses: list[str] = []  # the parts of the bag that could not be read
        self.stateless_reason = ""  # set if no decision had a complete, fresh state
        self._last_time: float | None = None
        self._is_advanced = False

    def add_decisions(self, decisions: Decisions) -> None:
        time, verdicts = decisions.time, decisions.verdicts
        self.decisions += len(time)
        self.faults += int(decisions.fault.sum())
        self.advance_time(time[0])
        self.duration += float(time[-1] - time[0])
        self.advanced_time += float(np.diff(time)[decisions.advanced[:-1]].sum())
        self._last_time, self._is_advanced = float(time[-1]), bool(decisions.advanced[-1])
        safe, rejected = int(verdicts.safe.sum()), int(verdicts.rejected.sum())
        self.verdicts.update(safe=safe, unsafe=len(time) - safe - rejected, unknown=rejected)
        _count_reasons(self.rejections, verdicts.reason[verdicts.rejected])
        _count_reasons(self.takeovers, verdicts.reason[decisions.takeover])
        # A state that is not finite is a rejection, but is not outside the domain.
        is_counted = ~decisions.fault & np.isfinite(decisions.states).all(axis=1)
        for rows, reason in self._domain.find_faults(decisions.states[is_counted]):
            self.outside_domain[reason] += int(rows.sum())

    def advance_time(self, end_time: float) -> None:
        """Attribute the time up to `end_time` to the last decision."""
        if self._last_time is not None:
            elapsed = max(float(end_time) - self._last_time, 0.0)
            self.duration += elapsed
            self.advanced_time += elapsed * self._is_advanced


def aggregate_statistics(runs: Sequence[ReplayStatistics]) -> dict[str, Any]:
    """Return the combined statistics of `runs`, under their JSON keys."""
    duration = sum(run.duration for run in runs)
    takeovers = sum(run.takeovers.total() for run in runs)
    hindsights = [run.hindsight for run in runs if run.hindsight]
    return {
        "decisions": sum(run.decisions for run in runs),
        "takeovers": takeovers,
        "advanced_share": min(sum(run.advanced_time for run in runs) / (duration or 1), 1.0),
        "duration": round(duration, 6),
        "takeovers_per_hour": 3600 * takeovers / duration if duration else 0.0,
        "verdicts": {label: sum(run.verdicts[label] for run in runs) for label in VERDICTS},
        "faults": sum(run.faults for run in runs),
        "takeover_reasons": _merge_counters(run.takeovers for run in runs),
        "rejections": _merge_counters(run.rejections for run in runs),
        "outside_domain": {
            reason.removeprefix(_OUTSIDE_PREFIX): count
            for reason, count in _merge_counters(run.outside_domain for run in runs).items()
        },
        "hindsight": _aggregate_hindsight(hindsights) if hindsights else None,
    }


def _aggregate_hindsight(hindsights: Sequence[Hindsight]) -> dict[str, Any]:
    violation_results = {
        result: sum(hindsight.violation_results[result] for hindsight in hindsights)
        for result in VIOLATION_RESULTS
    }
    outcomes = np.sum([hindsight.outcomes for hindsight in hindsights], axis=0).tolist()
    warning = None
    if violation_results["warned"]:
        warning = {
            "shortest": min(hindsight.min_warning_time for hindsight in hindsights),
            "mean": round(
                sum(hindsight.total_warning_time for hindsight in hindsights)
                / violation_results["warned"],
                6,
            ),
            "longest": max(hindsight.max_warning_time for hindsight in hindsights),
        }
    return {
        "violations": sum(violation_results.values()),
        **violation_results,
        "warning_time": warning,
        "outcomes": {
            label: dict(zip(OUTCOMES, row, strict=True))
            for label, row in zip(VERDICTS, outcomes, strict=True)
        },
    }


def _count_reasons(counts: Counter[str], reasons: Any) -> None:
    for reason, count in Counter(reasons.tolist()).items():
        counts[reason if reason in counts or len(counts) < _MAX_REASONS else "other"] += count


def _merge_counters(counters: Iterable[Counter[str]]) -> dict[str, int]:
    return dict(sum(counters, Counter()).most_common())
