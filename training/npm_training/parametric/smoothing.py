"""Smoothed model checking: the probability or the mean robustness, as a function of the parameters."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from npm_monitor.errors import InputError
from npm_monitor.util.arrays import Floats
from npm_monitor.util.progress import create_progress_bar
from npm_training.parametric.experiment import Experiment, validate_run_budget
from npm_training.parametric.gaussian_process import GaussianProcess
from npm_training.parametric.sample_set import MAX_POINTS, SampleSet

_ROUND_FRACTIONS = (0.35, 0.65, 1)  # cumulative fraction of the budget after each round


class Band(NamedTuple):
    """The posterior mean at some points, and a credible interval at each."""

    value: Floats
    low: Floats
    high: Floats


@dataclass(frozen=True)
class Surface:
    """A fitted probability, or mean robustness. A point is a row in the order of `ranges`."""

    samples: SampleSet
    process: GaussianProcess
    is_robustness: bool
    confidence: float

    @property
    def experiment(self) -> Experiment:
        return self.samples.experiment

    @property
    def runs(self) -> int:
        return self.samples.total_runs

    @property
    def points(self) -> Floats:
        """The sampled parameter points."""
        return self.experiment.from_unit_cube(self.samples.points)

    @property
    def summary(self) -> str:
        _, low, high = self.predict_normalized(self.samples.generate_uniform_points(1024))
        return (
            f"{self.runs:,} runs at {len(self.points):,} points. The {100 * self.confidence:g}% band "
            f"is {np.mean(high - low):.2g} wide on average, and up to {np.max(high - low):.2g}."
        )

    def at(self, points: ArrayLike) -> Band:
        return self.predict_normalized(self.experiment.to_unit_cube(points))

    def predict_normalized(self, points: Floats) -> Band:
        mean, deviation = self.process.predict(points)
        half_width = ndtri((1 + self.confidence) / 2) * deviation
        if self.is_robustness:
            return Band(mean, mean - half_width, mean + half_width)
        low, high = ndtr(mean - half_width), ndtr(mean + half_width)
        # Far in a tail, the mean of so skewed a posterior can lie outside its central interval.
        value = ndtr(mean / np.sqrt(1 + deviation**2))
        return Band(value, np.minimum(low, value), np.maximum(high, value))


def smooth(
    experiment: Experiment,
    runs: int | None = None,
    *,
    points: int | None = None,
    robustness: bool = False,
    confidence: float = 0.95,
    seed: int = 0,
) -> Surface:
    """Distribute `runs` over `points` points: first uniformly, then where the band is wide."""
    runs = (50_000 if experiment.is_plant else 1_000_000) if runs is None else runs
    validate_run_budget(runs, 24, confidence)
    if points is None:
        points = max(min(runs // 8, 300 * len(experiment.get_free_parameters()), 2000), 12)
    max_points = min(runs // 2 if robustness else runs, MAX_POINTS)
    if not 3 <= points <= max_points:
        raise InputError(f"with {runs:,} runs, give between 3 and {max_points:,} points")
    with create_progress_bar("smooth", runs, "runs") as bar:
        samples = SampleSet(experiment, seed, bar.update)
        fit, weight = samples.fit_robustness if robustness else samples.fit_probability, None
        for fraction in _ROUND_FRACTIONS:
            count = round(fraction * points)
            new_points = samples.select_points(count - len(samples.points), weight)
            samples.sample(new_points, runs * count // points - samples.total_runs)
            surface = Surface(samples, fit(), robustness, confidence)
            weight = partial(_compute_sampling_weights, surface)
    return surface


def _compute_sampling_weights(surface: Surface, points: Floats) -> Floats:
    """Return the band's width plus a floor, so that an overconfident region is still sampled."""
    _, low, high = surface.predict_normalized(points)
    return high - low + float(np.mean(high - low)) / 10
