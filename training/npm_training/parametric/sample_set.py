"""Run statistics at sampled parameter points: the training set of a Gaussian process."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from torch.quasirandom import SobolEngine

from npm_monitor.errors import InputError
from npm_monitor.util.arrays import Floats, Ints
from npm_training.parametric.experiment import Experiment
from npm_training.parametric.gaussian_process import GaussianProcess, fit_classifier, fit_regressor

MAX_POINTS = 10_000  # the process takes n² memory and n³ time
_MIN_CANDIDATE_COUNT = 2048


class SampleSet:
    """The sampled points, in the unit cube, and the statistics of their runs."""

    def __init__(
        self, experiment: Experiment, seed: int, on_progress: Callable[[int], object]
    ) -> None:
        self.dimension_count = len(experiment.get_free_parameters())
        self.experiment, self.rng, self._on_progress = (
            experiment,
            np.random.default_rng(seed),
            on_progress,
        )
        # The extra coordinate decides which candidates are kept.
        self._sobol = SobolEngine(self.dimension_count + 1, scramble=True, seed=seed)
        self.points: Floats = np.empty((0, self.dimension_count))
        self.runs, self.successes, self.means, self._squared_deviations = np.empty((4, 0))
        self._process: GaussianProcess | None = None
        self._runs_at_last_tuning = 0

    @property
    def total_runs(self) -> int:
        return int(self.runs.sum())

    def generate_uniform_points(self, count: int) -> Floats:
        """Return `count` Sobol points, identical at every call."""
        return np.asarray(
            SobolEngine(self.dimension_count, True, seed=0).draw(count).double().numpy()
        )

    def select_points(self, count: int, weight: Callable[[Floats], Floats] | None = None) -> Floats:
        """Return low-discrepancy points, with a density in proportion to `weight`.

        More lie near the faces, where the process has data on one side only.
        """
        candidates = (
            self._sobol.draw(max(4 * count, _MIN_CANDIDATE_COUNT) if weight else count)
            .double()
            .numpy()
        )
        points, acceptance = candidates[:, :-1], candidates[:, -1]
        points = points + ((1 - np.cos(np.pi * points)) / 2 - points) / self.dimension_count
        if weight:
            points = points[np.argsort(acceptance / (weight(points) + 1e-12))[:count]]
        return np.asarray(points)

    def sample(self, points: Floats, total_runs: int) -> None:
        """Distribute `total_runs` evenly over new `points`, and record the results."""
        runs: Ints = total_runs // len(points) + (np.arange(len(points)) < total_runs % len(points))
        values = np.repeat(self.experiment.from_unit_cube(points), runs, axis=0)
        results = self.experiment.run(values, self.rng, self._on_progress)
        starts, robustness = np.cumsum(runs) - runs, results.robustness
        with np.errstate(invalid="ignore", over="ignore"):
            means = np.add.reduceat(robustness, starts) / runs
            squares = np.add.reduceat((robustness - np.repeat(means, runs)) ** 2, starts)
        self.points = np.concatenate([self.points, points])
        self.runs = np.append(self.runs, runs)
        self.successes = np.append(self.successes, np.add.reduceat(1.0 * results.satisfied, starts))
        self.means, self._squared_deviations = (
            np.append(self.means, means),
            np.append(self._squared_deviations, squares),
        )

    def fit_probability(self) -> GaussianProcess:
        """Return the process for the probit of the probability."""
        self._process = fit_classifier(
            self.points, self.successes, self.runs, self._process, self._schedule_tuning()
        )
        return self._process

    def fit_robustness(self) -> GaussianProcess:
        """Return the process for the mean robustness."""
        if not np.isfinite(self._squared_deviations).all():
            raise InputError("the robustness is infinite in some runs; avoid dividing by 0")
        # A few runs may agree by chance, so each point's variance is shrunk toward the pooled one.
        pooled = self._squared_deviations.sum() / (self.runs - 1).sum()
        variances = (self._squared_deviations + 2 * pooled) / (self.runs + 1) / self.runs
        self._process = fit_regressor(
            self.points, self.means, variances, self._process, self._schedule_tuning()
        )
        return self._process

    def _schedule_tuning(self) -> bool:
        """Return whether the run count grew by 40% since the last tuning, and if so record it."""
        is_due = self.total_runs >= 1.4 * self._runs_at_last_tuning
        self._runs_at_last_tuning = self.total_runs if is_due else self._runs_at_last_tuning
        return is_due
