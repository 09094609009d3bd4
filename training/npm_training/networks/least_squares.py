"""The squared-error objective, and the output variance that a fit to it leaves."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from npm_monitor.util.arrays import Floats
from npm_training.networks.marquardt import (
    DIAGONAL_INFLATION,
    Objective,
    Solver,
    apply_step,
    minimize_loss,
)
from npm_training.networks.mlp import Mlp, create_jacobian_factors, expand_jacobian
from npm_training.networks.threads import open_thread_pool

OutputTransform = Callable[[Tensor], Tensor]
_MAX_SHARD_ROWS = 8192  # fixed, so that the order of summation does not depend on the core count
_JACOBIAN_BLOCK_ROWS = 1024  # a block stays in the CPU cache
# Relative sensitivities below which examples are subsampled for J'J.
_SUBSAMPLING_THRESHOLD = 0.2
_NEGLIGIBLE_SENSITIVITY = 1e-4  # its square is below float32's resolution
_POSTERIOR_DRAWS = 32  # a relative standard error of 25% suffices to rank candidates
_DIFFERENCE_STEP = 0.25  # fraction of a step, for the second difference along it


class _Shard:
    """The examples that one thread processes."""

    def __init__(
        self, x: Floats, targets: Floats, transform: OutputTransform, overestimate_weight: float
    ) -> None:
        self._x = torch.from_numpy(np.ascontiguousarray(x.T, np.float32))
        self._targets = torch.from_numpy(targets.astype(np.float32))
        self._transform, self._overestimate_weight = transform, overestimate_weight

    def _compute_residuals(self, network: Mlp) -> Tensor:
        return self._transform(network(self._x)) - self._targets

    def _compute_weights(self, residuals: Tensor) -> Tensor:
        return torch.where(residuals < 0, 1.0, self._overestimate_weight)

    def compute_loss(self, network: Mlp) -> Tensor:
        residuals = self._compute_residuals(network)
        return (self._compute_weights(residuals) * residuals).double().square().sum()

    def _linearize(self, network: Mlp) -> Tensor:
        """Store the Jacobian's factors. Return each residual's relative sensitivity to its output."""
        output, inputs, preactivations = network.trace_layers(self._x.detach().requires_grad_())
        residuals = self._transform(output) - self._targets
        self._residuals, self._weights = residuals.detach(), self._compute_weights(residuals)
        # Examples are independent, so the gradient of their sum contains each example's gradient.
        *gradients, sensitivity = torch.autograd.grad(
            (self._weights * residuals).sum(), [*preactivations, output]
        )
        self._factors = create_jacobian_factors(inputs, gradients)
        return (sensitivity / sensitivity.max()).nan_to_num()

    def _compute_jacobian(self, rows: Tensor, scales: Tensor | float = 1.0) -> Floats:
        """Return the scaled gradient of the residual of each of `rows`, as columns."""
        return expand_jacobian([(a[:, rows], b[:, rows] * scales) for a, b in self._factors])

    def _multiply_transposed(self, values: Tensor) -> Tensor:
        """Return J' times `values`, which has one entry per example."""
        parts = [(left @ (right * values).T).flatten() for left, right in self._factors]
        return torch.cat(parts).double()

    def compute_gram(self, network: Mlp, threshold: float = _SUBSAMPLING_THRESHOLD) -> Tensor:
        """Return J'J, for the Jacobian J of the residuals.

        Examples with a sensitivity below `threshold` contribute little, and are importance-sampled.
        """
        probability = (self._linearize(network) / threshold).clamp(max=1)
        selected = probability.double().cumsum(0).floor().diff(prepend=torch.zeros(1))
        gram = np.zeros((len(network.weights),) * 2, np.float32)
        for rows in torch.nonzero(selected)[:, 0].split(_JACOBIAN_BLOCK_ROWS):
            matrix = self._compute_jacobian(rows, probability[rows].rsqrt())
            gram += matrix @ matrix.T  # numpy exploits the symmetry, which halves the work
        return torch.from_numpy(gram).double()

    def compute_gradient(self) -> Tensor:
        """Return J' times the residuals, at the network of the last `compute_gram`."""
        return self._multiply_transposed(self._weights * self._residuals)

    def compute_curvature(self, forward: Mlp, backward: Mlp) -> Tensor:
        """Return J' times the residuals' central second difference around that network."""
        total = self._compute_residuals(forward) + self._compute_residuals(backward)
        return self._multiply_transposed(self._weights * (total - 2 * self._residuals))

    def compute_variance(self, network: Mlp, directions: Tensor) -> Floats:
        """Return each output's summed squared derivatives along `directions` in weight space."""
        self._linearize(network)
        blocks = torch.arange(len(self._targets)).split(_JACOBIAN_BLOCK_ROWS)
        jacobians = (torch.from_numpy(self._compute_jacobian(rows)) for rows in blocks)
        derivatives = torch.cat([directions @ jacobian for jacobian in jacobians], dim=1)
        return derivatives.square().sum(dim=0).numpy()


@dataclass
class _SquaredError(Objective):
    pool: ThreadPoolExecutor
    shards: list[_Shard]
    weight_decay: float
    accelerate: bool
    initial_damping: float = 1e-3  # the default of MATLAB's `trainlm`, which the paper uses

    def _sum_shards(self, method: Callable[[_Shard], Tensor]) -> Tensor:
        return sum(self.pool.map(method, self.shards), torch.zeros((), dtype=torch.double))

    def compute_loss(self, network: Mlp) -> float:
        penalty = self.weight_decay * network.weights.double().square().sum()
        return float(self._sum_shards(partial(_Shard.compute_loss, network=network)) + penalty)

    def linearize(self, network: Mlp) -> tuple[Floats, Floats]:
        threshold = _SUBSAMPLING_THRESHOLD if self.accelerate else _NEGLIGIBLE_SENSITIVITY
        gram = self._sum_shards(partial(_Shard.compute_gram, network=network, threshold=threshold))
        gram.diagonal().mul_(DIAGONAL_INFLATION).add_(self.weight_decay)
        gradient = self._sum_shards(_Shard.compute_gradient) + self.weight_decay * network.weights
        return gram.numpy(), gradient.numpy()

    def refine_step(self, network: Mlp, step: Floats, solve: Solver) -> Floats:
        if not self.accelerate:
            return step
        forward, backward = (apply_step(network, s * _DIFFERENCE_STEP * step) for s in (1, -1))
        curvature = partial(_Shard.compute_curvature, forward=forward, backward=backward)
        return step + solve(self._sum_shards(curvature).numpy()) / (2 * _DIFFERENCE_STEP**2)


def fit_least_squares(
    network: Mlp,
    x: Floats,
    targets: Floats,
    transform: OutputTransform,
    max_iterations: int,
    weight_decay: float = 0.0,
    overestimate_weight: float = 1.0,
    accelerate: bool = True,
    should_stop: Callable[[Mlp, float, float], bool] | None = None,
) -> Mlp:
    """Minimize the squared error of transform(output) on `x`, plus weight_decay * |weights|^2.

    A positive residual is multiplied by `overestimate_weight`. With `accelerate`, steps use
    Transtrum and Sethna's geodesic acceleration, and J'J is subsampled where `transform` is flat.
    """
    shards = _create_shards(x, targets, transform, overestimate_weight)
    with open_thread_pool() as pool:
        objective = _SquaredError(pool, shards, weight_decay, accelerate)
        return minimize_loss(network, objective, max_iterations, should_stop)


def estimate_output_variance(
    network: Mlp,
    x: Floats,
    transform: OutputTransform,
    candidates: Floats,
    rng: np.random.Generator,
) -> Floats:
    """Return the variance at each candidate under the Laplace approximation of the fit to `x`.

    It is estimated from random draws of the weights, up to a constant factor.
    """
    training_shards, candidate_shards = (
        _create_shards(rows, np.zeros(len(rows)), transform) for rows in (x, candidates)
    )
    noise = torch.from_numpy(rng.normal(size=(len(network.weights), _POSTERIOR_DRAWS)))
    with open_thread_pool() as pool:
        grams = pool.map(partial(_Shard.compute_gram, network=network), training_shards)
        gram = sum(grams, torch.zeros(()))
        # The ridge term keeps the matrix positive definite despite float32 rounding.
        gram.diagonal().mul_(1 + 1e-5).add_(1e-7 * gram.diagonal().mean() + 1e-20)
        factor = torch.linalg.cholesky_ex(gram).L
        draws = torch.linalg.solve_triangular(factor.T, noise, upper=True).T.float()
        variances = np.empty(len(candidates))
        results = pool.map(lambda shard: shard.compute_variance(network, draws), candidate_shards)
        for index, result in enumerate(results):
            variances[index :: len(candidate_shards)] = result
    return variances


def _create_shards(
    x: Floats, targets: Floats, transform: OutputTransform, overestimate_weight: float = 1.0
) -> list[_Shard]:
    count = 2 * -(-len(x) // (2 * _MAX_SHARD_ROWS))  # even, to balance two cores
    return [
        _Shard(x[i::count], targets[i::count], transform, overestimate_weight) for i in range(count)
    ]
