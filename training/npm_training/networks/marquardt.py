"""The Levenberg-Marquardt loop, for any loss with a Gauss-Newton approximation."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Protocol

import numpy as np
import torch
from scipy.linalg.lapack import dpotrf, dpotrs

from npm_monitor.util.arrays import Floats
from npm_training.networks.mlp import Mlp

Solver = Callable[[Floats], Floats]  # multiplies by the inverse of the damped Hessian
DIAGONAL_INFLATION = 1 + 1e-6  # exceeds the float32 rounding error of J'J
_DAMPING_INCREASE, _DAMPING_DECREASE = 4, 3  # unequal, so that the damping does not cycle
_MIN_DAMPING = 1e-14  # a damping of 0 could not be increased again
_MAX_DAMPING = 1e10  # beyond it a step no longer changes float32 weights


class Objective(Protocol):
    initial_damping: float

    def compute_loss(self, network: Mlp) -> float: ...

    def linearize(self, network: Mlp) -> tuple[Floats, Floats]:
        """Return the Gauss-Newton Hessian and the gradient, in float64."""

    def refine_step(self, network: Mlp, step: Floats, solve: Solver) -> Floats:
        """Return the step with any higher-order correction."""
        return step


def minimize_loss(
    network: Mlp,
    objective: Objective,
    max_iterations: int,
    should_stop: Callable[[Mlp, float, float], bool] | None = None,
) -> Mlp:
    """Return the fitted network. `should_stop` receives each iterate, the previous loss and its own."""
    loss, damping = objective.compute_loss(network), objective.initial_damping
    for _ in range(max_iterations):
        hessian, gradient = objective.linearize(network)
        diagonal = hessian.diagonal().copy()
        while True:
            np.fill_diagonal(hessian, diagonal + damping)
            factor, singular = dpotrf(hessian.T, lower=True, clean=False)
            if not singular:
                solve = partial(_solve_cholesky, factor)
                step = objective.refine_step(network, solve(gradient), solve)
                candidate = apply_step(network, step)
                if (candidate_loss := objective.compute_loss(candidate)) < loss:
                    break
            damping *= _DAMPING_INCREASE
            if damping > _MAX_DAMPING:
                return network
        if should_stop and should_stop(candidate, loss, candidate_loss):
            return candidate
        network, loss = candidate, candidate_loss
        damping = max(damping / _DAMPING_DECREASE, _MIN_DAMPING)
    return network


def apply_step(network: Mlp, step: Floats) -> Mlp:
    weights = network.weights.numpy() - step.astype(np.float32)
    return replace(network, weights=torch.from_numpy(weights))


def _solve_cholesky(factor: Floats, vector: Floats) -> Floats:
    return np.asarray(dpotrs(factor, vector, lower=True)[0])
