"""Statistical model checking at one point in parameter space."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from npm_monitor.util.arrays import Floats
from npm_monitor.util.progress import create_progress_bar
from npm_training.calibration.bounds import upper_bound
from npm_training.parametric.experiment import Experiment, validate_run_budget

_BATCH_SIZE = 2**20  # runs in memory at a time


@dataclass(frozen=True)
class Estimate:
    """A probability with its exact (Clopper–Pearson) interval, and a mean with its t-interval."""

    probability: float
    low: float
    high: float
    robustness: float
    robustness_low: float
    robustness_high: float
    runs: int
    confidence: float
    parameters: dict[str, float]

    @property
    def summary(self) -> str:
        values = ", ".join(f"{name} = {value:.6g}" for name, value in self.parameters.items())
        interval = f"{100 * self.confidence:g}% interval"
        return (
            f"Probability {self.probability:.6g} ({interval}: {self.low:.6g} to {self.high:.6g})\n"
            f"Mean robustness {self.robustness:.5g} "
            f"({interval}: {self.robustness_low:.5g} to {self.robustness_high:.5g})\n"
            f"From {self.runs:,} runs{' at ' if values else ''}{values}"
        )


def estimate(
    experiment: Experiment, runs: int | None = None, *, confidence: float = 0.95, seed: int = 0
) -> Estimate:
    """Estimate the probability and the mean robustness, with free parameters at their defaults."""
    runs = (10_000 if experiment.is_plant else 100_000) if runs is None else runs
    validate_run_budget(runs, 1, confidence)
    return estimate_at(
        experiment, experiment.defaults, runs, confidence, np.random.default_rng(seed)
    )


def estimate_at(
    experiment: Experiment, point: Floats, runs: int, confidence: float, rng: np.random.Generator
) -> Estimate:
    batches, successes, tail = [], 0, (1 - confidence) / 2
    with (
        create_progress_bar("estimate", runs, "runs") as bar,
        np.errstate(invalid="ignore", over="ignore"),
    ):
        for start in range(0, runs, _BATCH_SIZE):
            points = np.broadcast_to(point, (min(_BATCH_SIZE, runs - start), len(point)))
            results = experiment.run(points, rng, bar.update)
            successes, robustness = successes + int(results.satisfied.sum()), results.robustness
            batches.append((len(points) / runs, robustness.mean(), robustness.var()))
        weights, means, variances = np.array(batches).T
        mean = float(weights @ means)
        deviation = math.sqrt(weights @ (variances + (means - mean) ** 2))
    half_width = (
        stdtrit(runs - 1, 1 - tail) * deviation / math.sqrt(runs - 1) if runs > 1 else math.inf
    )
    values = {**dict(zip(experiment.ranges, point.tolist(), strict=True)), **experiment.fixed}
    return Estimate(
        probability=successes / runs,
        low=1.0 - upper_bound(runs - successes, runs, tail),
        high=upper_bound(successes, runs, tail),
        robustness=mean,
        robustness_low=mean - float(half_width),
        robustness_high=mean + float(half_width),
        runs=runs,
        confidence=confidence,
        parameters={name: values[name] for name in experiment.model.parameters},
    )
