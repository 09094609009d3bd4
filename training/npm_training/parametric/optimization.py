"""System design: GP-UCB (Srinivas and others) on the mean robustness."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from npm_monitor.util.arrays import Floats
from npm_monitor.util.progress import create_progress_bar
from npm_training.parametric.estimation import Estimate, estimate_at
from npm_training.parametric.experiment import Experiment, validate_run_budget
from npm_training.parametric.gaussian_process import GaussianProcess
from npm_training.parametric.sample_set import SampleSet
from npm_training.parametric.smoothing import Surface

_VALIDATION_FRACTION = 0.2  # of the runs, reserved for the estimate at the optimum
_CANDIDATE_COUNT = 256  # per iteration of the search on the Gaussian process


@dataclass(frozen=True)
class Optimum:
    """The best point found. `estimate` uses independent runs, to avoid selection bias."""

    point: Floats
    estimate: Estimate
    surface: Surface

    @property
    def parameters(self) -> dict[str, float]:
        return self.estimate.parameters

    @property
    def robustness(self) -> float:
        return self.estimate.robustness

    @property
    def runs(self) -> int:
        return self.surface.runs + self.estimate.runs

    @property
    def summary(self) -> str:
        search = f"{self.surface.runs:,} runs at {len(self.surface.points):,} points"
        return f"The best point, after {search}, confirmed by fresh runs:\n{self.estimate.summary}"


def optimize(
    experiment: Experiment, runs: int | None = None, *, confidence: float = 0.95, seed: int = 0
) -> Optimum:
    """Find the parameters with the highest mean robustness, with a total budget of `runs`."""
    runs = 5000 if runs is None else runs
    validate_run_budget(runs, 50, confidence)
    search_runs = runs - int(_VALIDATION_FRACTION * runs)
    with create_progress_bar("optimize", search_runs, "runs") as bar:
        samples = SampleSet(experiment, seed, bar.update)
        point_count = min(40 + 30 * samples.dimension_count, search_runs // 4)
        samples.sample(
            samples.select_points(point_count // 2), search_runs * (point_count // 2) // point_count
        )
        for count in range(point_count // 2 + 1, point_count + 1):
            # GP-UCB's β grows with log t. It is scaled by 1/5, as in the paper's experiments.
            beta = 2 * math.log(samples.dimension_count * count**2 * math.pi**2 / 0.6) / 5
            point = _maximize_ucb(samples, samples.fit_robustness(), math.sqrt(beta))
            samples.sample(point[None], search_runs * count // point_count - samples.total_runs)
        process = samples.fit_robustness()
    best = experiment.from_unit_cube(_maximize_ucb(samples, process, 0))
    confirmed = estimate_at(experiment, best, runs - search_runs, confidence, samples.rng)
    return Optimum(best, confirmed, Surface(samples, process, True, confidence))


def _maximize_ucb(
    samples: SampleSet, process: GaussianProcess, exploration_weight: float
) -> Floats:
    """Maximise mean + `exploration_weight` * deviation by random search with a shrinking radius."""
    candidates = np.concatenate([samples.points, samples.select_points(2 * _CANDIDATE_COUNT)])
    for radius in (0.2, 0.06, 0.02, 0.005, 0):
        mean, deviation = process.predict(candidates)
        best_candidates = candidates[np.argsort(-mean - exploration_weight * deviation)[:8]]
        steps = samples.rng.normal(0, radius, (_CANDIDATE_COUNT, samples.dimension_count))
        candidates = np.concatenate(
            [best_candidates, (np.resize(best_candidates, steps.shape) + steps).clip(0, 1)]
        )
    return np.asarray(best_candidates[0])
