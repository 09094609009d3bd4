"""The supervisor's decisions on a batch of samples, as arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any

import numpy as np

from npm_monitor.bindings.bindings import Sample
from npm_monitor.monitor.monitor import Verdicts
from npm_monitor.simplex.supervisor import (
    Supervisor,
    create_fault_verdict,
    select_controller_reason,
)
from npm_monitor.util.arrays import Bools, Floats


@dataclass(frozen=True)
class Decisions:
    time: Floats  # seconds from the bag's start
    states: Floats
    fault: Bools  # there was no complete, fresh state to check
    active: Bools
    verdicts: Verdicts
    advanced: Bools
    latched: Bools
    takeover: Bools  # the advanced controller lost control here
    release_block: str = ""

    def build_columns(self) -> dict[str, Any]:
        """Return the columns of `check`, then the selected controller and the reason."""
        verdicts = self.verdicts
        controller_reasons = map(
            select_controller_reason,
            self.active.tolist(),
            self.advanced.tolist(),
            self.latched.tolist(),
            verdicts.safe.tolist(),
            verdicts.reason.tolist(),
            repeat(self.release_block),
        )
        return {
            "verdict": verdicts.label.tolist(),
            "predicted_unsafe": verdicts.predicted_unsafe,
            "confidence": verdicts.confidence,
            "credibility": verdicts.credibility,
            "reason": verdicts.reason.tolist(),
            "controller": np.array(["baseline", "advanced"], object)[self.advanced * 1].tolist(),
            "controller_reason": list(controller_reasons),
        }


def decide_batch(supervisor: Supervisor, samples: Sequence[Sample], start_time: float) -> Decisions:
    """Apply `Supervisor.decide` to each sample in order, with one network evaluation."""
    sample_count = len(samples)
    times, _, rows, faults, active, _ = zip(*samples, strict=True)
    states = np.fromiter(chain.from_iterable(rows), float).reshape(sample_count, -1)
    fault = np.fromiter(map(bool, faults), bool, sample_count)
    # The monitor does not score NaN states, so their confidence and credibility are 0.
    verdicts = supervisor.monitor.check_many(np.where(fault[:, None], np.nan, states))
    for index in np.flatnonzero(fault).tolist():
        verdict = create_fault_verdict(faults[index])
        verdicts.safe[index], verdicts.rejected[index] = verdict.safe, verdict.rejected
        verdicts.predicted_unsafe[index] = verdict.predicted_unsafe
        verdicts.reason[index] = verdict.reason

    step, advanced, latched = supervisor.step, [supervisor.simplex.advanced], []
    for sample, safe in zip(samples, verdicts.safe.tolist(), strict=True):
        simplex = step(sample, safe)
        advanced.append(simplex.advanced)
        latched.append(simplex.latched)
    advanced_flags = np.array(advanced, bool)
    return Decisions(
        # A float64 Unix time has microsecond precision.
        (np.array(times) - start_time).round(6),
        states,
        fault,
        np.array(active, bool),
        verdicts,
        advanced_flags[1:],
        np.array(latched, bool),
        advanced_flags[:-1] & ~advanced_flags[1:],
        supervisor.release_block,
    )
