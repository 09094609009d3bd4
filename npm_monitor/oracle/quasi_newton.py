"""Steps of a damped limited-memory BFGS method on the unit cube, for many descents at once.

A step minimizes a quadratic model over the cube. The model's Hessian is a multiple of the variables'
weights, plus two terms of rank one for each recent step. Before any curvature is known it is 0, and the
step sets each variable to a limit.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from npm_monitor.io.jit import compile_cached
from npm_monitor.util.arrays import Floats, Ints

_MEMORY = 6  # steps
_MIN_CURVATURE_RATIO = 1e-6  # of the predicted decrease; less curvature along a step is noise
_LINEAR_RATIO = 0.98  # of the predicted decrease
_DAMPING_FACTOR = 4
_MAX_SHORTFALL = 8  # of a predicted decrease; a larger one is a discontinuity, not curvature
_SIGNS = np.resize([1.0, -1.0], 2 * _MEMORY)  # of the Hessian's terms of rank one
_MAX_SWEEPS = 40
_SWEEP_TOLERANCE = 1e-2  # of the model's decrease so far
_compile: Callable[[Callable[..., Any]], Any] = compile_cached(
    nogil=True, error_model="numpy", fastmath={"reassoc", "contract"}
)


class Models(NamedTuple):
    """The quadratic model of each descent. Only its first `lengths` variables have an effect."""

    weights: Floats  # of the variables in the norm
    lengths: Ints
    gradients: Floats
    gaps: Floats  # the decrease that the gradient predicts for the best limits
    predicted: Floats  # the decrease that it predicts for the last step
    dampings: Floats  # added curvature, which grows when a step fails
    step_counts: Ints
    memory_indices: Ints
    memory: Floats  # (_MEMORY, memory indices, 2, variables): a ring of steps and gradient changes

    @classmethod
    def create(cls, weights: Floats, lengths: Ints) -> Models:
        count, width = len(lengths), lengths.max(initial=0)
        return cls(
            weights,
            lengths,
            gradients=np.empty((count, width)),
            gaps=np.full(count, np.inf),
            predicted=np.zeros(count),
            dampings=np.zeros(count),
            step_counts=np.zeros(count, np.int64),
            memory_indices=np.zeros(count, np.int64),
            memory=np.empty((_MEMORY, 0, 2, width)),
        )

    def allocate_memory(self, rows: Ints) -> Models:
        """Most descents end after their first gradient, so only the others get memory."""
        self.memory_indices[rows] = np.arange(len(rows))
        width = self.lengths[rows].max(initial=0)
        return self._replace(memory=np.empty((_MEMORY, len(rows), 2, width)))


@_compile
def update_models(
    models: Models, rows: Any, variables: Any, trials: Any, gradients: Any, decreases: Any
) -> None:
    """Learn from each trial, and move `variables` to the trials that decreased the value."""
    for index, row in enumerate(rows):
        current, trial, gradient = (
            variables[row],
            trials[index],
            gradients[index, : models.lengths[row]],
        )
        for i in range(len(gradient)):
            gradient[i] = gradient[i] if np.isfinite(gradient[i]) else 0.0
        is_first = models.gaps[row] == np.inf
        if not is_first:
            _learn_curvature(models, row, current, trial, gradient, decreases[index])
        if is_first or decreases[index] > 0:
            gap = 0.0
            for i in range(len(trial)):
                current[i] = trial[i]
            for i in range(len(gradient)):
                models.gradients[row, i] = gradient[i]
                gap += max(gradient[i] * trial[i], gradient[i] * (trial[i] - 1))
            models.gaps[row] = gap


@_compile
def _learn_curvature(
    models: Models, row: int, current: Any, trial: Any, gradient: Any, decrease: float
) -> None:
    previous_gradient, predicted = models.gradients[row], models.predicted[row]
    curvature = squared_length = 0.0
    for i in range(len(gradient)):
        curvature += (trial[i] - current[i]) * (gradient[i] - previous_gradient[i])
        squared_length += models.weights[i] * (trial[i] - current[i]) ** 2
    if curvature > _MIN_CURVATURE_RATIO * predicted:
        pair = models.memory[models.step_counts[row] % _MEMORY, models.memory_indices[row]]
        for i in range(len(gradient)):
            pair[0, i], pair[1, i] = trial[i] - current[i], gradient[i] - previous_gradient[i]
        models.step_counts[row] += 1
    if decrease > _LINEAR_RATIO * predicted:
        # The curvature that limited this step was that of a kink elsewhere.
        for number in range(min(models.step_counts[row], _MEMORY)):
            models.memory[number, models.memory_indices[row], 1, : len(gradient)] /= _DAMPING_FACTOR
    if decrease > 0:
        models.dampings[row] /= _DAMPING_FACTOR
    elif squared_length > 0:
        shortfall = min(predicted - decrease, _MAX_SHORTFALL * predicted)
        unexplained = (2 * shortfall - max(curvature, 0.0)) / squared_length
        models.dampings[row] = max(_DAMPING_FACTOR * models.dampings[row], unexplained)


@_compile
def take_steps(models: Models, rows: Any, trials: Any) -> None:
    """Move each of `trials` from its descent's current variables to its model's minimum."""
    factors = np.empty((2 * _MEMORY, trials.shape[1]))
    for index, row in enumerate(rows):
        gradient, trial = models.gradients[row], trials[index, : models.lengths[row]]
        scale, rank = _factor_hessian(models, row, factors)
        previous, curvature = _dot(trial, gradient), scale + models.dampings[row]
        if curvature > 0:
            _minimize_model(trial, gradient, curvature, models.weights, factors[:rank])
        else:
            for i in range(len(trial)):
                trial[i] = 1.0 if gradient[i] < 0 else 0.0 if gradient[i] > 0 else trial[i]
        models.predicted[row] = previous - _dot(trial, gradient)


@_compile
def _factor_hessian(models: Models, row: int, factors: Any) -> tuple[float, int]:
    """Return the weights' multiple and the number of `factors`, each a term of rank one."""
    count, length, weights = models.step_counts[row], models.lengths[row], models.weights
    if count == 0:
        return 0.0, 0
    latest = models.memory[(count - 1) % _MEMORY, models.memory_indices[row]]
    step, change, rank = latest[0, :length], latest[1, :length], 0
    scale = _dot(step, change) / _dot(step * step, weights)
    for number in range(max(count - _MEMORY, 0), count):
        pair = models.memory[number % _MEMORY, models.memory_indices[row]]
        step, change = pair[0, :length], pair[1, :length]
        added, subtracted = factors[rank], factors[rank + 1]
        for i in range(length):
            subtracted[i] = scale * weights[i] * step[i]
        for k in range(rank):
            coefficient = _dot(step, factors[k]) * _SIGNS[k]
            for i in range(length):
                subtracted[i] += coefficient * factors[k, i]
        norms = np.sqrt(_dot(step, change)), np.sqrt(_dot(step, subtracted))
        for i in range(length):
            added[i], subtracted[i] = change[i] / norms[0], subtracted[i] / norms[1]
        rank += 2 if norms[1] > 0 else 0
    return scale, rank


@_compile
def _minimize_model(
    variables: Any, gradient: Any, scale: float, weights: Any, factors: Any
) -> None:
    """Minimize by coordinate descent."""
    start, projections, total = variables.copy(), np.zeros(len(factors)), 0.0
    for _ in range(_MAX_SWEEPS):
        decrease = 0.0
        for i in range(len(variables)):
            slope = gradient[i] + scale * weights[i] * (variables[i] - start[i])
            for k in range(len(factors)):
                slope += factors[k, i] * projections[k]
            if not (variables[i] > 0 if slope > 0 else slope < 0 and variables[i] < 1):
                continue
            curvature = scale * weights[i]
            for k in range(len(factors)):
                curvature += _SIGNS[k] * factors[k, i] * factors[k, i]
            if curvature > 0:
                change = min(max(-slope / curvature, -variables[i]), 1 - variables[i])
                variables[i] += change
                decrease -= change * (slope + curvature * change / 2)
                for k in range(len(factors)):
                    projections[k] += _SIGNS[k] * change * factors[k, i]
        total += decrease
        if decrease <= _SWEEP_TOLERANCE * total:
            return


@_compile
def _dot(left: Any, right: Any) -> float:
    """`right` may be longer."""
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@_compile
def hold_signals(trials: Any, last_slots: Any, slots: Any, predecessors: Any) -> None:
    """Hold each signal after its descent's last slot, so that the minimum can move later."""
    for index in range(len(trials)):
        for i in range(np.searchsorted(slots, last_slots[index] + 1), len(slots)):
            if predecessors[i] >= 0:
                trials[index, i] = trials[index, predecessors[i]]
