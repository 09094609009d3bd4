"""Expectation propagation for a Gaussian process with the binomial probit likelihood.

It follows Rasmussen and Williams, section 3.6, but updates all sites at once, with damping.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cholesky, lapack
from scipy.special import log_ndtr, ndtri

from npm_monitor.util.arrays import Floats

_GRID = np.linspace(0, 1, 40)
_LOG_DENSITY_CUTOFF = 16  # the quadrature omits log densities this far below the peak
_MAX_SWEEPS = 40
_MIN_SITE_PRECISION = 1e-8  # keeps `1 / precision` finite


@dataclass(frozen=True)
class Sites:
    """Gaussian approximations of the likelihood terms: pseudo-observations with a precision."""

    mean: Floats
    precision: Floats


class Posterior:
    """The process given Gaussian sites, through B = I + S K S, where S² holds their precisions."""

    def __init__(self, covariance: Floats, prior_mean: float, sites: Sites) -> None:
        self.sites, self.root = sites, np.sqrt(sites.precision)
        matrix = covariance * self.root
        matrix *= self.root[:, None]
        matrix.flat[:: len(matrix) + 1] += 1
        factor = cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)
        log_determinant = 2 * np.log(factor.diagonal()).sum()
        self.whitener: Floats = lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]
        whitened = self.whitener @ (self.root * (sites.mean - prior_mean))
        self.weights: Floats = self.root * (whitened @ self.whitener)
        # Up to the sites' own normalisers.
        self.log_evidence = float(-(log_determinant + whitened @ whitened) / 2)
        self._covariance, self._prior_mean = covariance, prior_mean

    def compute_cavities(self) -> tuple[Floats, Floats]:
        """Return the mean and variance at each point, given all the other points."""
        inverse_diagonal = np.einsum(
            "ij,ij->j", self.whitener, self.whitener
        )  # the diagonal of B's inverse
        variance = np.maximum((1 / inverse_diagonal - 1) / self.sites.precision, 1e-12)
        return (
            self._prior_mean + self._covariance @ self.weights - variance * self.weights,
            variance,
        )

    def compute_evidence_gradient(self) -> Floats:
        """Return the log evidence's gradient in the covariance (their equations 5.9 and 5.27)."""
        inverse = lapack.dlauum(self.whitener, lower=True)[0]
        inverse += np.tril(inverse, -1).T
        inverse *= np.outer(self.root, self.root)
        return np.asarray((np.outer(self.weights, self.weights) - inverse) / 2)


def initialize_sites(successes: Floats, runs: Floats) -> Sites:
    """Return initial sites: the probit of each frequency, with the delta method's precision."""
    frequency = (successes + 0.5) / (runs + 1)
    mean = ndtri(frequency)
    return Sites(mean, runs * np.exp(-(mean**2)) / (2 * np.pi * frequency * (1 - frequency)))


def run_expectation_propagation(
    covariance: Floats, prior_mean: float, successes: Floats, runs: Floats, sites: Sites
) -> tuple[Posterior, float]:
    """Refine the sites until they converge. Return the posterior, and the log evidence."""
    damping, previous_error = 1.0, np.inf
    for _ in range(_MAX_SWEEPS):
        posterior = Posterior(covariance, prior_mean, sites)
        cavity_mean, cavity_variance = posterior.compute_cavities()
        log_mass, mean, variance = compute_tilted_moments(
            cavity_mean, cavity_variance, successes, runs
        )
        marginal_variance = 1 / (1 / cavity_variance + sites.precision)
        mean_error = mean - marginal_variance * (
            cavity_mean / cavity_variance + sites.precision * sites.mean
        )
        error = np.abs(mean_error) / np.sqrt(variance) + np.abs(marginal_variance / variance - 1)
        mean_squared_error = float(np.mean(error**2))
        if mean_squared_error < 1e-4 and error.max() < 0.1:
            break
        # Parallel updates of correlated sites can overshoot.
        damping = (
            max(damping / 2, 0.1)
            if mean_squared_error > previous_error
            else min(damping * 1.2, 0.8)
        )
        previous_error = mean_squared_error
        precision = np.maximum(1 / variance - 1 / cavity_variance, _MIN_SITE_PRECISION)
        shift = mean * (precision + 1 / cavity_variance) - cavity_mean / cavity_variance
        precision = damping * precision + (1 - damping) * sites.precision
        shift = damping * shift + (1 - damping) * sites.precision * sites.mean
        sites = Sites(shift / precision, precision)
    final_sites = posterior.sites
    ratio = 1 + final_sites.precision * cavity_variance
    normalisers = (
        log_mass
        + (np.log(ratio) + final_sites.precision * (cavity_mean - final_sites.mean) ** 2 / ratio)
        / 2
    )
    return posterior, posterior.log_evidence + float(normalisers.sum())


def compute_tilted_moments(
    cavity_mean: Floats, cavity_variance: Floats, successes: Floats, runs: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return the log mass, mean and variance of cavity(f) Φ(f)^k Φ(-f)^(n - k).

    Either factor may be far narrower than the other, so the grid is refined around the mode.
    """
    peak, half_width = initialize_sites(successes, runs).mean, 6 * np.sqrt(cavity_variance)
    low, high = (
        np.minimum(cavity_mean, peak - 3) - half_width,
        np.maximum(cavity_mean, peak + 3) + half_width,
    )
    low = np.where(successes == runs, cavity_mean - half_width, low)
    high = np.where(successes == 0, cavity_mean + half_width, high)
    grid, density = np.empty((2, len(cavity_mean), len(_GRID)))
    rows = np.arange(len(cavity_mean))
    while len(rows):
        f = grid[rows] = low[:, None] + (high - low)[:, None] * _GRID
        log_tail = log_ndtr(-np.abs(f))
        count = np.where(f < 0, successes[rows, None], (runs - successes)[rows, None])
        value = count * log_tail + (runs[rows, None] - count) * np.log1p(-np.exp(log_tail))
        value = density[rows] = value - (f - cavity_mean[rows, None]) ** 2 / (
            2 * cavity_variance[rows, None]
        )
        inside = value > value.max(axis=1, keepdims=True) - _LOG_DENSITY_CUTOFF
        first = np.maximum(inside.argmax(axis=1) - 1, 0)
        last = np.minimum(len(_GRID) - inside[:, ::-1].argmax(axis=1), len(_GRID) - 1)
        unresolved = np.flatnonzero(last - first < len(_GRID) // 2)
        rows, low, high = (
            rows[unresolved],
            f[unresolved, first[unresolved]],
            f[unresolved, last[unresolved]],
        )
    max_density = density.max(axis=1)
    weights = np.exp(density - max_density[:, None])
    mass = weights.sum(axis=1)
    mean = (weights * grid).sum(axis=1) / mass
    variance = (weights * (grid - mean[:, None]) ** 2).sum(axis=1) / mass
    step = grid[:, 1] - grid[:, 0]
    return max_density + np.log(mass * step / np.sqrt(2 * np.pi * cavity_variance)), mean, variance
