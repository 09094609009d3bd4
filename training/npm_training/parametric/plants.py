"""Missions of a plant as the runs of an experiment. The formula is sampled once per period."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from dataclasses import replace

import numpy as np

import npm_monitor
from npm_monitor.errors import InputError
from npm_monitor.model.file import MAX_PERIODS
from npm_monitor.model.spec import Model
from npm_monitor.simulation.missions import MissionResults, run_missions
from npm_monitor.stl import Formula, check, check_many
from npm_monitor.stl.semantics import EvaluationPlan
from npm_monitor.stl.signals import STRICT_EPSILON
from npm_monitor.util.arrays import Floats
from npm_monitor.util.progress import log_message

_MAX_RECORDED_VALUES = 2**26  # values in memory at a time


class PlantSimulator:
    def __init__(
        self,
        model: Model,
        formula: Formula,
        duration: float | None,
        bundle: str | os.PathLike[str] | None,
    ) -> None:
        missions = model.require_missions()
        duration = duration or missions.duration
        try:
            EvaluationPlan(formula, duration)
        except InputError:
            problem = f"missions last {duration:g}, but the formula needs {formula.horizon:.12g}"
            raise model.create_error("missions.duration", f"{problem}; give --duration") from None
        required_duration = formula.horizon if formula.bounded else duration
        periods = max(math.ceil(required_duration / missions.period - 1e-9), 1)
        if periods > MAX_PERIODS:
            raise model.create_error(
                "missions", f"a mission may have at most {MAX_PERIODS:,} periods"
            )
        self.model = replace(model, missions=replace(missions, duration=periods * missions.period))
        self._formula, self._monitor = formula, npm_monitor.Monitor.load(bundle) if bundle else None
        self._warned = False
        signals = (model.state, model.inputs, model.disturbances, model.parameters)
        self._batch_size = max(_MAX_RECORDED_VALUES // (periods * sum(map(len, signals))), 1)

    def compute_margins(
        self, parameters: Floats, rng: np.random.Generator, on_progress: Callable[[int], object]
    ) -> Floats:
        """Return the formula's margin in one mission for each row of parameter values."""
        margins = []
        for start in range(0, len(parameters), self._batch_size):
            outcomes = self._run_missions(
                parameters[start : start + self._batch_size], rng, on_progress
            )
            margin = check_many(self._formula, outcomes.times, outcomes.trace).margin
            margins.append(np.where(outcomes.failure != 0, np.fmax(margin, STRICT_EPSILON), margin))
            for run in np.flatnonzero(np.isnan(margins[-1]))[:1]:  # to raise, with the atom's name
                check(self._formula, outcomes.times, {k: v[run] for k, v in outcomes.trace.items()})
            if outcomes.failure.any() and not self._warned:
                self._warned = True
                failures = "; ".join(outcomes.describe_failures())
                log_message(f"{failures}. Such missions count as violating the formula.")
        return np.concatenate(margins)

    def trace(
        self, parameters: Floats, rng: np.random.Generator
    ) -> tuple[Floats, dict[str, Floats]]:
        outcomes = self._run_missions(parameters[None], rng, None)
        return outcomes.times, {name: outcomes.trace[name][0] for name in self.model.read}

    def _run_missions(
        self,
        parameters: Floats,
        rng: np.random.Generator,
        on_progress: Callable[[int], object] | None,
    ) -> MissionResults:
        values = dict(zip(self.model.parameters, parameters.T, strict=True))
        seed = int(rng.integers(2**63))
        return run_missions(
            self.model,
            len(parameters),
            seed,
            self._monitor,
            parameters=values,
            record=True,
            on_progress=on_progress,
        )
