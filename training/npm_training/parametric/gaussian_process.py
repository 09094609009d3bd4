"""Gaussian processes on the unit cube, with hyperparameters that maximise the evidence."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gpytorch
import numpy as np
import torch
from scipy.linalg import blas
from scipy.optimize import minimize
from threadpoolctl import ThreadpoolController

from npm_monitor.util.arrays import Floats, Ints
from npm_training.parametric.propagation import (
    Posterior,
    Sites,
    initialize_sites,
    run_expectation_propagation,
)

_SMOOTHNESS = 1.5  # at 2.5 the mean is a little closer, but the bands are too narrow at steep edges
_MAX_TUNING_POINTS = 768  # for the hyperparameters; the posterior uses all points
_BLOCK_ROWS = 512  # rows of a covariance at a time, as the kernel makes many temporary copies
_THREADS = ThreadpoolController()  # threads are slower at this size, and not deterministic

# From the covariance and prior mean at some rows of the data, to the posterior and log evidence.
_Inference = Callable[[Floats, float, Ints], tuple[Posterior, float]]


class _Prior(torch.nn.Module):
    """A constant mean, and a Matérn kernel on axes that may be stretched at either end.

    A rate often acts through its logarithm, which one length scale for a whole axis cannot follow.
    """

    def __init__(self, dimension_count: int) -> None:
        super().__init__()
        logarithmic = gpytorch.constraints.Positive(torch.exp, torch.log)
        self.kernel = gpytorch.kernels.MaternKernel(
            _SMOOTHNESS, ard_num_dims=dimension_count, lengthscale_constraint=logarithmic
        )
        self.log_scale = torch.nn.Parameter(torch.ones(()))
        self.mean = torch.nn.Parameter(torch.zeros(()))
        self.log_offsets = torch.nn.Parameter(torch.zeros(2, dimension_count))
        self.double()

    def forward(self, points: Floats, other_points: Floats) -> Any:
        correlation = self.kernel.forward(self._warp(points), self._warp(other_points))
        return (2 * self.log_scale).exp() * correlation

    def _warp(self, points: Floats) -> Any:
        low, high = self.log_offsets.exp()
        x = torch.from_numpy(points)
        span = torch.log1p(1 / low) + torch.log1p(1 / high)
        return (torch.log1p(x / low) - torch.log1p((1 - x) / high)) / span

    def compute_penalty(self) -> Any:
        """Return minus the log density of wide normal priors, which matter where data are few."""
        scores = self.kernel.raw_lengthscale / 1.5, self.log_scale - 1, self.mean / 3
        return sum(score.square().sum() for score in (*scores, self.log_offsets / 2)) / 2

    @torch.no_grad()
    def compute_covariance(self, points: Floats, other_points: Floats) -> Floats:
        return np.concatenate(
            [self(block, other_points).numpy() for block in _split_blocks(points)]
        )


@dataclass(frozen=True)
class GaussianProcess:
    """A fitted Gaussian process. Its values are `offset + scale * latent`."""

    points: Floats
    prior: _Prior
    posterior: Posterior
    offset: float = 0.0
    scale: float = 1.0

    def predict(self, points: Floats) -> tuple[Floats, Floats]:
        """Return the posterior mean and standard deviation."""
        means, explained, posterior = [], [], self.posterior
        with _THREADS.limit(limits=1):
            for block in _split_blocks(points):
                covariance = self.prior.compute_covariance(block, self.points)
                means.append(self.prior.mean.item() + covariance @ posterior.weights)
                scaled = (covariance * posterior.root).T
                whitened = blas.dtrmm(1.0, posterior.whitener, scaled, lower=True)
                explained.append(np.einsum("ij,ij->j", whitened, whitened))
        variance = np.exp(2 * self.prior.log_scale.item()) - np.concatenate(explained)
        deviation = np.sqrt(np.maximum(variance, 1e-12))
        return self.offset + self.scale * np.concatenate(means), self.scale * deviation


def fit_classifier(
    points: Floats,
    successes: Floats,
    runs: Floats,
    previous: GaussianProcess | None = None,
    tune: bool = True,
) -> GaussianProcess:
    """Fit the probit of a probability. A `previous` fit to a prefix of `points` is a warm start."""
    sites = initialize_sites(successes, runs)

    def store_sites(rows: Ints, posterior: Posterior) -> None:
        sites.mean[rows], sites.precision[rows] = posterior.sites.mean, posterior.sites.precision

    def infer(covariance: Floats, mean: float, rows: Ints) -> tuple[Posterior, float]:
        start = Sites(sites.mean[rows], sites.precision[rows])
        posterior, evidence = run_expectation_propagation(
            covariance, mean, successes[rows], runs[rows], start
        )
        store_sites(rows, posterior)
        return posterior, evidence

    if previous:
        store_sites(np.arange(len(previous.points)), previous.posterior)
    return GaussianProcess(points, *_fit(points, infer, previous, tune))


def fit_regressor(
    points: Floats,
    means: Floats,
    variances: Floats,
    previous: GaussianProcess | None = None,
    tune: bool = True,
) -> GaussianProcess:
    """Fit a function to noisy values of it, each with a known variance."""
    offset, scale = float(means.mean()), float(np.sqrt(means.var() + variances.mean())) or 1.0
    if previous and not tune:
        offset, scale = previous.offset, previous.scale
    values, precisions = (means - offset) / scale, 1 / (variances / scale**2 + 1e-6)

    def infer(covariance: Floats, mean: float, rows: Ints) -> tuple[Posterior, float]:
        posterior = Posterior(covariance, mean, Sites(values[rows], precisions[rows]))
        return posterior, posterior.log_evidence

    return GaussianProcess(points, *_fit(points, infer, previous, tune), offset, scale)


def _fit(
    points: Floats, infer: _Inference, previous: GaussianProcess | None, tune: bool
) -> tuple[_Prior, Posterior]:
    prior = copy.deepcopy(previous.prior) if previous else _Prior(points.shape[1])
    with _THREADS.limit(limits=1):
        if tune:
            _tune_hyperparameters(prior, points, infer)
        covariance = prior.compute_covariance(points, points)
        return prior, infer(covariance, prior.mean.item(), np.arange(len(points)))[0]


def _tune_hyperparameters(prior: _Prior, points: Floats, infer: _Inference) -> None:
    rows = np.random.default_rng(0).permutation(len(points))[:_MAX_TUNING_POINTS]
    parameters, flatten = list(prior.parameters()), torch.nn.utils.parameters_to_vector

    def assign(vector: Floats) -> None:
        # A line search may exceed these limits, where the covariance is numerically indefinite.
        torch.nn.utils.vector_to_parameters(torch.from_numpy(vector.clip(-8, 6)), parameters)

    def compute_loss(vector: Floats) -> tuple[float, Floats]:
        assign(vector)
        covariance, penalty = prior(points[rows], points[rows]), prior.compute_penalty()
        posterior, evidence = infer(covariance.detach().numpy(), prior.mean.item(), rows)
        # This surrogate has the evidence's gradient, since the sites are at a stationary point.
        linear = (covariance * torch.from_numpy(posterior.compute_evidence_gradient())).sum()
        linear = linear + prior.mean * float(posterior.weights.sum())
        gradient = flatten(torch.autograd.grad(penalty - linear, parameters))
        return penalty.item() - evidence, gradient.numpy()

    start = flatten(parameters).detach().numpy()
    options = {"maxfun": 30, "maxls": 4, "gtol": 0.3}
    assign(minimize(compute_loss, start, jac=True, method="L-BFGS-B", options=options).x)


def _split_blocks(points: Floats) -> list[Floats]:
    return np.array_split(points, 1 + len(points) // (_BLOCK_ROWS + 1))
