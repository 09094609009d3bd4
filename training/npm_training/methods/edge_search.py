"""Search the edge of a network's safe verdicts for the states with the lowest true margin.

Uniform samples miss thin regions and corners, and a robot under a monitor lives at that edge. The
search starts on the domain's faces and corners, and then moves its lowest states along the edge,
against the margin's gradient.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from npm_monitor.model.sampling import sample_states
from npm_monitor.oracle.oracle import Oracle
from npm_monitor.util.arrays import Bools, Floats, Ints
from npm_monitor.util.progress import create_progress_bar
from npm_training.calibration.saturation import move_beyond_limits
from npm_training.labelling.labeller import Labeller
from npm_training.networks.predictor import Predictor

_START_FRACTION = 0.4  # of the labels
_GENERATION_COUNT = 8
_CANDIDATE_FACTOR = 12  # states at the edge for each start; half of the starts are the best of them
_MAX_POOLS = 8  # of as many states as are needed; many do not reach the edge
_INTERIOR_FRACTION = 0.1  # of the starts, which stay wherever they get a safe verdict
# Lengths are fractions of the ranges.
_INITIAL_RADIUS, _MAX_RADIUS = 0.1, 0.5
_RADIUS_GROWTH, _RADIUS_SHRINKAGE = 1.6, 0.4
_NOISE_RATIO = 0.3  # of a step; it leaves saddle points, and serves where there is no gradient
_DIFFERENCE_STEP = 1e-3
_PROJECTION_STEPS = 8
_EDGE_OFFSET = 2e-3  # logits; projection aims this far inside the safe verdicts


class Findings(NamedTuple):
    """States with a safe verdict, their true margins, and the margins' gradients."""

    states: Floats
    margins: Floats
    gradients: Floats

    def take(self, rows: Bools | Ints) -> Findings:
        return Findings(*(array[rows] for array in self))


class EdgeSearch:
    """The verdict is safe where the predictor's logit is below `level`.

    `prioritize` sorts candidate starts, from the one where the network is most likely to be wrong.
    """

    def __init__(
        self,
        oracle: Oracle,
        labeller: Labeller,
        predictor: Predictor,
        level: float,
        prioritize: Callable[[Floats], Floats] | None = None,
    ) -> None:
        self._oracle, self._labeller, self._rng = oracle, labeller, labeller.rng
        self._predictor, self._level, self._domain = predictor, level, oracle.domain
        self._prioritize = prioritize
        self._low, self._high = np.transpose([v.span for v in self._domain.variables])
        is_continuous = [not variable.values for variable in self._domain.variables]
        self._widths = (self._high - self._low) * is_continuous

    def run(self, label_count: int) -> Findings:
        """Return every state that was labelled."""
        label_count = int(min(label_count, self._labeller.remaining_budget))
        start_count = int(_START_FRACTION * label_count)
        parent_count = (label_count - start_count) // _GENERATION_COUNT
        with create_progress_bar("searching", label_count, "state") as bar:
            generations = [self._label(self._select_starts(start_count))]
            best = Findings(*(array.copy() for array in generations[0]))
            radii = np.full(len(best.margins), _INITIAL_RADIUS)
            for _ in range(_GENERATION_COUNT):
                bar.update(len(generations[-1].margins))
                rows = np.argsort(best.margins, kind="stable")[:parent_count]
                moved = self._project(self._move(best.take(rows), radii[rows]))
                is_safe = self._has_safe_verdict(moved)
                generations.append(children := self._label(moved[is_safe]))
                is_lower = children.margins < best.margins[rows[is_safe]]
                improved = rows[is_safe][is_lower]
                for array, values in zip(best, children.take(is_lower), strict=True):
                    array[improved] = values
                radii[rows] *= np.where(np.isin(rows, improved), _RADIUS_GROWTH, _RADIUS_SHRINKAGE)
                radii = radii.clip(max=_MAX_RADIUS)
        return Findings(*map(np.concatenate, zip(*generations, strict=True)))

    def _label(self, states: Floats) -> Findings:
        """A saturated reading stands for every state beyond it, so some of those are labelled."""
        self._labeller.used_count += len(states)
        true_states = move_beyond_limits(self._oracle, states, self._rng)
        labels, gradients = self._oracle.linearize(true_states)
        return Findings(states, labels.margin, gradients)

    def _select_starts(self, count: int) -> Floats:
        if not self._prioritize:
            return self._sample_starts(count)
        random, candidates = np.split(self._sample_starts(_CANDIDATE_FACTOR * count), [count // 2])
        prioritized = self._prioritize(candidates) if len(candidates) > count else candidates
        return np.concatenate([random, prioritized])[:count]

    def _sample_starts(self, count: int) -> Floats:
        starts, pool_size = np.empty((0, len(self._widths))), 3 * count // 2
        for _ in range(_MAX_POOLS):
            states = sample_states(self._domain, pool_size, self._rng)
            # From none of the readings to all of them are at a limit.
            is_moved = self._rng.random(states.shape) < self._rng.uniform(-0.2, 1.1, (pool_size, 1))
            limits = np.where(self._rng.random(states.shape) < 0.5, self._low, self._high)
            states = np.where(is_moved & (self._widths > 0), limits, states)
            is_projected = self._rng.random(pool_size) > _INTERIOR_FRACTION
            states[is_projected] = self._project(states[is_projected])
            starts = np.concatenate([starts, states[self._has_safe_verdict(states)]])
            _, firsts = np.unique(starts, axis=0, return_index=True)
            if len(starts := starts[np.sort(firsts)]) >= count:
                break
        return starts[:count]

    def _move(self, parents: Findings, radii: Floats) -> Floats:
        """Step against the part of the margin's gradient that is along the edge."""
        _, normals = self._differentiate_logits(parents.states)
        descent = step = -parents.gradients * self._widths
        for _ in range(2):  # the second time without the directions that a limit blocks
            is_free = self._find_free(parents.states, step)
            free_normals = normals * is_free
            along_normal = _dot(descent, free_normals) / _dot(free_normals, free_normals).clip(
                1e-30
            )
            step = descent - along_normal * normals
        step = _normalize(step * self._find_free(parents.states, step))
        step = _normalize(step + _NOISE_RATIO * self._rng.normal(size=step.shape))
        moved: Floats = parents.states + step * radii[:, None] * self._widths
        return moved.clip(self._low, self._high)

    def _project(self, states: Floats) -> Floats:
        """Move states to the edge by Newton's method."""
        states, rows = states.copy(), np.arange(len(states))
        for _ in range(_PROJECTION_STEPS):
            logits, normals = self._differentiate_logits(states[rows])
            excess = logits[:, None] - (self._level - _EDGE_OFFSET)
            normals *= self._find_free(states[rows], -excess * normals)
            step = (-excess * normals / _dot(normals, normals).clip(1e-30)).clip(
                -_MAX_RADIUS, _MAX_RADIUS
            )
            is_off_edge = np.abs(excess[:, 0]) >= _EDGE_OFFSET
            rows, step = rows[is_off_edge], step[is_off_edge]
            states[rows] = np.clip(states[rows] + step * self._widths, self._low, self._high)
        return states

    def _differentiate_logits(self, states: Floats) -> tuple[Floats, Floats]:
        """Return the logits, and their gradients by the fractions of the ranges."""
        offsets = np.vstack([np.zeros(len(self._widths)), np.diag(_DIFFERENCE_STEP * self._widths)])
        points = (states[:, None] + offsets).reshape(-1, len(self._widths))
        logits = (
            self._predictor.compute_logits(points).reshape(len(states), len(offsets)).astype(float)
        )
        return logits[:, 0], (logits[:, 1:] - logits[:, :1]) / _DIFFERENCE_STEP

    def _find_free(self, states: Floats, directions: Floats) -> Bools:
        return np.asarray(np.where(directions > 0, states < self._high, states > self._low))

    def _has_safe_verdict(self, states: Floats) -> Bools:
        is_safe = (
            self._predictor.compute_logits(self._domain.normalize_states(states)) < self._level
        )
        for is_outside, _ in self._domain.find_faults(states):
            is_safe &= ~is_outside
        return is_safe


def _dot(left: Floats, right: Floats) -> Floats:
    return np.asarray((left * right).sum(axis=1, keepdims=True))


def _normalize(steps: Floats) -> Floats:
    """Scale each row to a root mean square of 1, unless it is 0."""
    return np.asarray(steps / np.sqrt(_dot(steps, steps) / steps.shape[1]).clip(1e-30))
