"""The HTML page of a replay. Its size and memory use are bounded, whatever the bags' size."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np

from npm_monitor.bags.bag import Run
from npm_monitor.io.page import render_page
from npm_monitor.monitor.bundle import Bundle
from npm_monitor.replay.decisions import Decisions
from npm_monitor.replay.hindsight import MAX_LISTED_VIOLATIONS
from npm_monitor.replay.summary import collect_notes, format_figures
from npm_monitor.util.arrays import Bools

# Over all bags. Together these keep the page under 5 MB.
_MAX_CELLS = 130_000  # slices of time, times variables: 11 bytes each
_MAX_TAKEOVERS = (
    150_000  # listed with their times; about 12 bytes each, and later ones mark a slice
)
_MAX_REASONS = 100
_MAX_SLICES, _MIN_SLICE_DURATION = 40_000, 0.001  # for one run; seconds
# The bits of a slice's byte, which timeline.js reads.
_ADVANCED, _BASELINE, _TAKEOVER, _UNSAFE, _FAULT, _ENDS_ADVANCED = (1 << bit for bit in range(6))


class _Track:
    """One run: each variable's minimum and maximum in each time slice, and its takeovers."""

    def __init__(self, run: Run, slices: int, variable_count: int) -> None:
        self.name, self.duration = run.name, max(run.end - run.start, _MIN_SLICE_DURATION)
        slices = max(min(slices, _MAX_SLICES, int(self.duration / _MIN_SLICE_DURATION)), 1)
        self.low, self.high = np.full((2, slices, variable_count), np.nan, np.float32)
        self.flags = np.zeros(slices, np.uint8)
        self.takeovers: list[Any] = []  # rows of milliseconds and reason

    def add_decisions(self, decisions: Decisions, unsafe: Bools | None) -> None:
        slice_count = len(self.flags)
        slices = (
            (decisions.time * (slice_count / self.duration)).astype(int).clip(0, slice_count - 1)
        )
        slice_indices, starts = np.unique(slices, return_index=True)
        is_plotted = np.isfinite(decisions.states) & ~decisions.fault[:, None]
        states = np.where(is_plotted, decisions.states, np.nan).clip(-1e38, 1e38)
        self.low[slice_indices] = np.fmin(self.low[slice_indices], np.fmin.reduceat(states, starts))
        self.high[slice_indices] = np.fmax(
            self.high[slice_indices], np.fmax.reduceat(states, starts)
        )
        bits = np.where(decisions.advanced, _ADVANCED, _BASELINE) + _TAKEOVER * decisions.takeover
        bits += _FAULT * decisions.fault + (0 if unsafe is None else _UNSAFE * unsafe)
        ends = decisions.advanced[np.append(starts[1:], len(slices)) - 1] * _ENDS_ADVANCED
        previous_flags = self.flags[slice_indices] & (255 - _ENDS_ADVANCED)
        self.flags[slice_indices] = previous_flags | np.bitwise_or.reduceat(bits, starts) | ends

    def serialize(self) -> dict[str, Any]:
        takeovers = np.concatenate([np.empty((0, 2), int), *self.takeovers])
        return {
            "name": self.name,
            "duration": self.duration,
            "flags": _encode_base64(self.flags),
            "low": _encode_base64(self.low.T.astype("<f4")),
            "high": _encode_base64(self.high.T.astype("<f4")),
            "steps": np.diff(takeovers[:, 0], prepend=0).tolist(),
            "reasons": takeovers[:, 1].tolist(),
        }


class Timeline:
    def __init__(self, bundle: Bundle, bag_count: int) -> None:
        self._bundle, self._bag_count = bundle, bag_count
        self._tracks: list[_Track] = []
        self._run: Run | None = None
        self._reasons = {"other": 0}
        self._remaining_takeovers = _MAX_TAKEOVERS

    def add_decisions(self, run: Run, decisions: Decisions, unsafe: Bools | None) -> None:
        if run is not self._run:
            self._run, variable_count = run, decisions.states.shape[1]
            slices = _MAX_CELLS // (variable_count * self._bag_count * len(run.bag.runs))
            self._tracks.append(_Track(run, slices, variable_count))
        track = self._tracks[-1]
        track.add_decisions(decisions, unsafe)
        if len(rows := np.flatnonzero(decisions.takeover)[: self._remaining_takeovers]):
            self._remaining_takeovers -= len(rows)
            reasons = [self._intern_reason(reason) for reason in decisions.verdicts.reason[rows]]
            times = (decisions.time[rows] * 1000).round().astype(int)
            track.takeovers.append(np.column_stack([times, reasons]))

    def render_html(self, result: Mapping[str, Any]) -> str:
        """Return the page for the result of the replay whose decisions were added."""
        violations = [
            {"bag": index, **violation}
            for index, bag in enumerate(result["bags"])
            for violation in bag["violations"]
        ]
        violations.sort(key=lambda violation: violation["fate"] != "missed")
        return render_page(
            "npm_monitor.replay",
            "replay.html",
            title=f"Replay of {self._bundle.manifest.name}",
            figures=format_figures(result),
            notes=collect_notes(result),
            result=result,
            violations=violations[:MAX_LISTED_VIOLATIONS],
            listed=_MAX_TAKEOVERS - self._remaining_takeovers,
            data={
                "variables": [
                    {"name": variable.name, "unit": variable.unit, "range": variable.span}
                    for variable in self._bundle.domain.variables
                ],
                "reasons": list(self._reasons),
                "tracks": [track.serialize() for track in self._tracks],
            },
        )

    def _intern_reason(self, reason: str) -> int:
        if len(self._reasons) < _MAX_REASONS:
            self._reasons.setdefault(reason, len(self._reasons))
        return self._reasons.get(reason, 0)


def _encode_base64(array: Any) -> str:
    return base64.b64encode(array.tobytes()).decode()
