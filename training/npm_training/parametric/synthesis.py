"""Parameter synthesis: learn actively where the probability is above a threshold, and where below."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtr, ndtri

from npm_monitor.errors import InputError
from npm_monitor.util.arrays import Floats
from npm_monitor.util.progress import create_progress_bar
from npm_training.parametric.experiment import Experiment, validate_run_budget
from npm_training.parametric.sample_set import SampleSet
from npm_training.parametric.smoothing import Surface

REGIONS = ("below", "uncertain", "above")
_GROWTH_FRACTION = 0.2  # of the runs so far, added by each round
_INITIAL_POINTS_PER_PARAMETER = 32  # before active sampling starts
_MIN_ROUNDS = 10  # a fit to the first few runs can be overconfident
_VOLUME_POINT_COUNT = 4096  # quasi-Monte Carlo points for the volume estimates


@dataclass(frozen=True)
class Regions:
    """A point is above or below where its whole credible interval is, and uncertain otherwise."""

    surface: Surface
    threshold: float
    tolerance: float

    @property
    def runs(self) -> int:
        return self.surface.runs

    @cached_property
    def volumes(self) -> dict[str, float]:
        """Each region's share of the parameter box."""
        regions = self.predict_normalized(
            self.surface.samples.generate_uniform_points(_VOLUME_POINT_COUNT)
        )
        return {region: float(np.mean(regions == region)) for region in REGIONS}

    @property
    def converged(self) -> bool:
        return self.volumes["uncertain"] <= self.tolerance

    @property
    def summary(self) -> str:
        volumes = self.volumes
        warning = f"\nRun budget exhausted above tolerance {self.tolerance:g}; give more --runs."
        return (
            f"The probability is above {self.threshold:g} in {volumes['above']:.1%} of the parameter "
            f"box, below it in {volumes['below']:.1%}, and uncertain in {volumes['uncertain']:.1%}.\n"
            f"{self.runs:,} runs at {len(self.surface.points):,} points."
            f"{'' if self.converged else warning}"
        )

    def at(self, points: ArrayLike) -> NDArray[np.str_]:
        return self.predict_normalized(self.surface.experiment.to_unit_cube(points))

    def predict_normalized(self, points: Floats) -> NDArray[np.str_]:
        score, critical_value = (
            self.compute_z_scores(points),
            ndtri((1 + self.surface.confidence) / 2),
        )
        return np.asarray(
            np.array(REGIONS)[1 + (score > critical_value) - (score < -critical_value)]
        )

    def compute_z_scores(self, points: Floats) -> Floats:
        """Return by how many standard deviations the process is above the threshold."""
        mean, deviation = self.surface.process.predict(points)
        return np.asarray((mean - ndtri(self.threshold)) / deviation)

    def compute_sampling_weights(self, points: Floats) -> Floats:
        """Return the misclassification probability, squared to concentrate the samples."""
        return np.asarray(ndtr(-np.abs(self.compute_z_scores(points))) ** 2)


def synthesize(
    experiment: Experiment,
    threshold: float,
    *,
    tolerance: float = 0.045,
    runs: int | None = None,
    confidence: float = 0.95,
    seed: int = 0,
) -> Regions:
    """Sample until at most `tolerance` of the volume is uncertain, or `runs` are spent."""
    runs = (500_000 if experiment.is_plant else 5_000_000) if runs is None else runs
    validate_run_budget(runs, 50, confidence)
    if not (0 < threshold < 1 and 0 < tolerance < 1):
        raise InputError(
            f"threshold {threshold:g} and tolerance {tolerance:g} must be between 0 and 1"
        )
    with create_progress_bar("synthesize", unit="runs") as bar:
        samples = SampleSet(experiment, seed, bar.update)
        # Enough to sample a small region, and to distinguish the threshold from 0 and 1.
        initial_count = min(_INITIAL_POINTS_PER_PARAMETER * samples.dimension_count, runs // 4)
        runs_per_point = max(2, round(0.2 / min(threshold, 1 - threshold)))
        samples.sample(
            samples.select_points(initial_count), min(initial_count * runs_per_point, runs // 2)
        )
        rounds = 0
        while True:
            surface = Surface(samples, samples.fit_probability(), False, confidence)
            regions = Regions(surface, threshold, tolerance)
            bar.set_postfix_str(f"{regions.volumes['uncertain']:.1%} uncertain", refresh=False)
            if (regions.converged and rounds >= _MIN_ROUNDS) or samples.total_runs == runs:
                return regions
            round_runs = min(int(_GROWTH_FRACTION * samples.total_runs), runs - samples.total_runs)
            count = min(16 * samples.dimension_count, 96, round_runs)
            samples.sample(
                samples.select_points(count, regions.compute_sampling_weights), round_runs
            )
            rounds += 1
