"""The cross-entropy objective, for fitting a network to labels alone."""

from __future__ import annotations

import math

import numpy as np
import torch
from scipy.special import expit

from npm_monitor.util.arrays import Floats
from npm_training.networks.marquardt import DIAGONAL_INFLATION, Objective, minimize_loss
from npm_training.networks.mlp import EXP_LIMIT, Mlp, create_jacobian_factors, expand_jacobian

_MIN_ERROR_PROBABILITY = 1e-5  # an example below it barely affects a step, and is skipped
_MIN_VARIANCE = 1e-8  # prevents division by 0 for a confidently misclassified example
_COVARIANCE_RIDGE = 1e-3  # keeps the adaptive prior's covariance invertible
# A fit has converged after this many consecutive steps below this relative decrease in loss.
_CONVERGED_STEPS, _LOSS_TOLERANCE = 4, 2e-3


class _CrossEntropy(Objective):
    initial_damping = 1.0  # equal to the prior's precision

    def __init__(self, x: Floats, signs: Floats, gain: float, precision: Floats) -> None:
        self._x, self._signs, self._gain, self._precision = x, signs, gain, precision
        self._cached_network: Mlp | None = None
        self._error_logits: Floats

    def _compute_error_logits(self, network: Mlp) -> Floats:
        """Return each example's logit of the wrong label. `linearize` reuses the loss's pass."""
        if network is not self._cached_network:
            outputs = network(torch.from_numpy(self._x)).numpy()
            self._cached_network, self._error_logits = network, -self._gain * self._signs * outputs
        return self._error_logits

    def compute_cross_entropy(self, network: Mlp) -> float:
        logits = self._compute_error_logits(network)
        negligible = logits < -EXP_LIMIT  # false for NaN, which must reach the sum
        return float(np.logaddexp(0, logits[~negligible]).sum(dtype=float))

    def compute_loss(self, network: Mlp) -> float:
        weights = network.weights.numpy().astype(float)
        return self.compute_cross_entropy(network) + float(weights @ self._precision @ weights) / 2

    def linearize(self, network: Mlp) -> tuple[Floats, Floats]:
        logits = self._compute_error_logits(network)
        rows = np.flatnonzero(logits > math.log(_MIN_ERROR_PROBABILITY))
        probability = expit(logits[rows])
        deviation = np.sqrt(probability * (1 - probability) + _MIN_VARIANCE)
        jacobian = compute_jacobian(network, self._x.take(rows, axis=1), self._gain * deviation)
        gradient = self._precision @ network.weights.numpy().astype(float)
        gradient -= jacobian @ (self._signs[rows] * probability / deviation)
        hessian = jacobian @ jacobian.T + self._precision
        np.fill_diagonal(hessian, hessian.diagonal() * DIAGONAL_INFLATION)
        return hessian, gradient


def compute_jacobian(network: Mlp, x: Floats, scales: Floats) -> Floats:
    """Return the derivatives of scales * output: a row per weight and a column per state."""
    output, inputs, preactivations = network.trace_layers(torch.from_numpy(x).requires_grad_())
    # A sum, because passing `grad_outputs` makes torch import sympy.
    gradients = torch.autograd.grad((output * torch.from_numpy(scales)).sum(), preactivations)
    return expand_jacobian(create_jacobian_factors(inputs, gradients))


def fit_logistic(
    network: Mlp, x: Floats, signs: Floats, gain: float, max_iterations: int, adapt_prior: bool
) -> tuple[Mlp, float]:
    """Minimize the cross-entropy of the logit gain * output, with a Gaussian prior on the weights.

    Return the network and its cross-entropy. `signs` is 1 where unsafe and -1 elsewhere. A higher
    `gain` weights the labels more. With `adapt_prior`, the first layer's prior takes the covariance
    of its current weights: unused directions of the state are penalized, so that fewer labels
    determine the others.
    """
    precision = np.eye(len(network.weights))
    if adapt_prior:
        first = network.copy_layers()[0][:-1]
        covariance = first @ first.T / first.shape[1] + _COVARIANCE_RIDGE * np.eye(len(first))
        block = np.kron(np.linalg.inv(covariance), np.eye(first.shape[1]))
        precision[: first.size, : first.size] = block
    small_step_count = 0

    def has_converged(_: Mlp, previous_loss: float, loss: float) -> bool:
        nonlocal small_step_count
        is_small = previous_loss - loss < _LOSS_TOLERANCE * previous_loss
        small_step_count = small_step_count + 1 if is_small else 0
        return small_step_count == _CONVERGED_STEPS

    objective = _CrossEntropy(np.ascontiguousarray(x), signs, gain, precision)
    network = minimize_loss(network, objective, max_iterations, has_converged)
    return network, objective.compute_cross_entropy(network)
