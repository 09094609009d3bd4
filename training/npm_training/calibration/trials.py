"""Test a takeover bundle on fresh closed-loop missions, and diagnose any violations."""

from __future__ import annotations

from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from npm_monitor.model.spec import Model
from npm_monitor.monitor.bundle import Bundle
from npm_monitor.monitor.monitor import Monitor
from npm_monitor.simulation.default_missions import (
    add_default_missions,
    list_reset_names,
    sample_safe_starts,
)
from npm_monitor.simulation.missions import Driver, MissionResults, run_missions
from npm_monitor.simulation.switching import BatchMonitor
from npm_monitor.simulation.timing import compute_sensor_delay
from npm_monitor.util.arrays import Floats
from npm_monitor.util.progress import create_progress_bar, log_message
from npm_training.calibration.bounds import upper_bound
from npm_training.calibration.feedback import diagnose_feedback
from npm_training.calibration.hidden_ranges import check_hidden_ranges
from npm_training.labelling.labeller import Labeller, Samples

_MAX_STUCK_FRACTION = 0.01  # of missions; a few may end in a long takeover by chance
_HISTORY_LENGTH = 32  # safe verdicts before each violation
_TIME_TOLERANCE = 1e-9  # seconds
_DESCRIPTIONS = {"model": "missions", "adversarial": "adversarial missions"}


class _BaselineOnly:
    def __init__(self, variables: list[str]) -> None:
        self.variables = variables

    def check_many(self, states: Floats) -> Any:
        return SimpleNamespace(safe=np.zeros(len(states), bool))


def has_missions(model: Model) -> bool:
    """Return whether a takeover model has missions: its own, or the default ones."""
    return add_default_missions(model).missions is not None


class MissionTrial:
    """Runs `count` missions with the model's driver, and `count` with the adversarial one.

    A bundle must pass both, so the bound holds for each driver without a division of the risk.
    """

    def __init__(self, model: Model, labeller: Labeller, count: int) -> None:
        self._model, self._labeller, self._count = add_default_missions(model), labeller, count
        self._has_default_missions = not model.missions
        self._driver: Driver = "model"  # of the latest missions
        self._false_safe_count: int | None = None  # None: no counterexample was labelled

    def run(self, bundle: Bundle, risk: float) -> Bundle | None:
        """Return the bundle with its bound for missions, or None if a mission had a violation."""
        self._monitor = Monitor(bundle)
        self._seed = int(self._labeller.rng.integers(2**32, 2**63))  # none that `simulate` takes
        self._starts = (
            sample_safe_starts(self._monitor, self._count, self._seed)
            if self._has_default_missions
            else None
        )
        if not ((outcomes := self._test_driver("model")) and self._test_driver("adversarial")):
            return None
        manifest, stuck = bundle.manifest, int(outcomes.stuck.sum())
        guarantee = replace(
            manifest.guarantee,
            mission_bound=upper_bound(0, self._count, risk),
            missions=self._count,
        )
        notes = list(manifest.training.get("notes", []))
        if stuck > _MAX_STUCK_FRACTION * self._count:
            remedy = (
                "Its driver may never propose a safe command."
                if manifest.age
                else "If a safe way out exists, let the monitor judge the command: list the inputs "
                "in 'takeover.given'."
            )
            notes.append(
                f"{stuck:,} of {self._count:,} missions ended stuck on the baseline. {remedy}"
            )
        share = float(outcomes.advanced_share.mean())
        training = manifest.training | {
            "advanced_share": share,
            "stuck": stuck,
            "notes": notes,
            "adversarial_missions": self._count,
            "default_missions": self._has_default_missions,
        }
        return replace(bundle, manifest=replace(manifest, guarantee=guarantee, training=training))

    def label_counterexamples(self, count: int) -> Samples:
        """Label the states with safe verdicts before each violation, the latest first."""
        outcomes = self._simulate_missions(self._monitor, _HISTORY_LENGTH)
        last = outcomes.last_safe_states
        states = last.swapaxes(0, 1).reshape(-1, last.shape[2])
        if self._starts:  # a violation may precede the first release
            starts = np.column_stack([self._starts[name] for name in self._monitor.variables])
            states = np.concatenate([starts[outcomes.violated], states])
        states = states[np.isfinite(states).all(axis=1)][:count]
        samples = self._labeller.label(self._monitor.domain.normalize_states(states))
        self._false_safe_count = int(samples.unsafe.sum()) if samples.size else None
        return samples

    def diagnose_failure(self) -> str:
        cause = self._diagnose_baseline() or self._diagnose_timing() or self._diagnose_verdicts()
        violation_count = self._outcomes.violated.sum()
        description = _DESCRIPTIONS[self._driver]
        result = (
            f"{violation_count:,} of {self._count:,} {description} still entered the unsafe set."
        )
        failures = self._outcomes.describe_failures()
        return " ".join([result, cause, *failures, "No bundle was written."])

    def _test_driver(self, driver: Driver) -> MissionResults | None:
        """Return the results of the missions with `driver`, or None if one had a violation."""
        log_message(f"Running {self._count:,} {_DESCRIPTIONS[driver]}")
        self._driver = driver
        self._outcomes = outcomes = self._simulate_missions(self._monitor)
        check_hidden_ranges(self._model, outcomes, _DESCRIPTIONS[driver])
        if outcomes.violated.any():
            log_message(f"{outcomes.violated.sum():,} of them entered the unsafe set")
            return None
        return outcomes

    def _diagnose_baseline(self) -> str | None:
        def count_violations(model: Model) -> int:
            monitor = _BaselineOnly(self._monitor.variables)
            return int(self._simulate_missions(monitor, model=model).violated.sum())

        def describe_recovery(variant: Model) -> str | None:
            count = count_violations(variant)
            return f"it fails in {count:,}" if 2 * count < violation_count else None

        # A default mission starts at a safe verdict, so a failure from there is that verdict's.
        if self._has_default_missions and self._false_safe_count:
            return None
        if not (violation_count := count_violations(self._model)):
            return None
        remedy = (
            diagnose_feedback(self._model, describe_recovery)
            or "Strengthen it, or narrow missions.start to states that it can save."
        )
        return (
            f"The baseline cannot hold the plant: driving alone, it fails in {violation_count:,} "
            f"missions. {remedy}"
        )

    def _diagnose_timing(self) -> str | None:
        model, manifest = self._model, self._monitor.bundle.manifest
        delay = float(compute_sensor_delay(model, model.defaults, 1)[0])
        required_latency = model.require_missions().period + delay
        if manifest.latency and required_latency > manifest.latency + _TIME_TOLERANCE:
            return (
                f"missions.period and delay come to {required_latency:g} s, over the "
                f"takeover.latency of {manifest.latency:g} s. Shorten them, or raise the latency."
            )
        if manifest.age and delay > manifest.age + _TIME_TOLERANCE:
            return (
                f"missions.delay comes to {delay:g} s, over the takeover.age of "
                f"{manifest.age:g} s. Shorten it, or raise the age."
            )
        return None

    def _diagnose_verdicts(self) -> str:
        model = self._model
        if self._false_safe_count is None:
            return "No labels were left to find the cause. Allow more --labels."
        if self._false_safe_count:
            return (
                "The network still takes unsafe states of these missions for safe. Allow more "
                "--labels or --rounds, or ask for a lower --miss-rate."
            )
        if names := list_reset_names(model):
            return (
                f"The oracle agrees with every verdict before the violations, but it restarts "
                f"{', '.join(names)} at each reading ('reset: true'), and missions do not. Remove "
                "'reset' if the robot does not either; otherwise remove 'missions'."
            )
        return (
            "The oracle agrees with every verdict before the violations, so the missions do what "
            "the question leaves out: the baseline may fail after takeover.horizon, or a "
            "saturating variable may matter beyond its range. Lengthen the horizon, or widen the "
            "range."
        )

    def _simulate_missions(
        self, monitor: BatchMonitor, history_length: int = 0, model: Model | None = None
    ) -> MissionResults:
        with create_progress_bar("missions", self._count) as bar:
            return run_missions(
                model or self._model,
                self._count,
                self._seed,
                monitor,
                self._starts,
                driver=self._driver,
                history_length=history_length,
                on_progress=bar.update,
            )
