"""The default learner: regression on the softsign of the margin, which weights the boundary most."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
import torch

from npm_monitor.model.domain import Domain
from npm_monitor.model.sampling import filter_in_domain, sample_states
from npm_monitor.util.arrays import Floats
from npm_monitor.util.parallel import map_in_parallel
from npm_training.labelling.labeller import Samples
from npm_training.networks.export import export_onnx
from npm_training.networks.features import Features
from npm_training.networks.least_squares import estimate_output_variance, fit_least_squares
from npm_training.networks.mlp import Mlp
from npm_training.networks.predictor import Predictor

HIDDEN_SIZES, HEAD_COUNT = (12, 12, 12), 12
MAX_WEIGHT_COUNT = 2500  # the fitting time is quadratic in it
# The quantile of |margin| that is the softsign's scale. It decreases during training.
INITIAL_MARGIN_QUANTILE, FINAL_MARGIN_QUANTILE = 0.3, 0.02
# With more variables the network's error is larger, so the scale must stay wider.
_MIN_QUANTILE_PER_VARIABLE = 0.005
# In units of that scale. A soft maximum smooths the margin's kinks, so it is annealed and exported as
# a hard maximum. A conservative fit stalls on sharp kinks, and keeps the initial temperature.
_INITIAL_TEMPERATURE, _FINAL_TEMPERATURE = 0.25, 0.02
# In units of the squared scale. Without a strong initial decay, early steps saturate the network.
_INITIAL_WEIGHT_DECAY, _FINAL_WEIGHT_DECAY = 0.1, 1e-5
# Of the median |margin|; keeps the scale positive where many margins tie.
_MIN_RELATIVE_SCALE = 1e-3
_MIN_MAGNITUDE = 1e-200  # a smaller |margin| carries only a sign, so it must not set the scale
_MAX_MAGNITUDE = 1e30  # replaces infinite margins, whose softsign would be NaN
# Final weight of an error towards unsafe, for a conservative network.
_ASYMMETRIC_LOSS_WEIGHT = 0.15
# A fit has collapsed, and is discarded, if its error rate is this far above a multiple of the best.
_COLLAPSE_FACTOR, _COLLAPSE_ERROR_RATE = 2, 0.02
_POOL_BATCH_SIZE = 65_536  # fixed, so that the random streams do not depend on the core count
_NEAR_ERROR_FRACTION, _HIGH_VARIANCE_FRACTION = 0.2, 0.6  # of the states of a round
_CANDIDATES_PER_SELECTION = 30  # per high-variance state; each candidate costs a Jacobian row
_PERTURBATIONS_PER_SELECTION = 8  # per near-error state; most perturbations leave the boundary
_PERTURBATION_EXPONENTS = (-3, -1)  # log10 of a range's fraction: an error region's size is unknown
_MISCLASSIFICATION_PRIORITY = 4  # a wrong sign changes the verdict; a wrong magnitude does not
_UNSAFE_ERROR_WEIGHT = 0.1  # a correctly classified unsafe state still indicates possible misses
_SAMPLING_WEIGHT_DECAY = 0.5  # per round, since later fits correct earlier errors
_LIMIT_DEVIATION = 0.05  # of a range: covers the neighbourhood of a limit, not just the limit


class MarginLearner:
    """Holds the samples and the network. `uniform` are the first samples; they set the scales.

    `slopes` come from `compute_margin_slopes`. A `conservative` network is biased towards unsafe by
    about its local error, so that one difficult region does not widen the rejection band everywhere.
    """

    def __init__(
        self,
        domain: Domain,
        features: Features,
        uniform: Samples,
        rng: np.random.Generator,
        slopes: Floats | None = None,
        conservative: bool = False,
    ) -> None:
        self._conservative = conservative
        self.domain, self._features, self._rng = domain, features, rng
        self.samples, self._labels_only = uniform, uniform.labels_only
        magnitudes = np.abs(uniform.margins)
        magnitudes = magnitudes[np.isfinite(magnitudes) & (magnitudes > _MIN_MAGNITUDE)]
        self._margin_magnitudes = magnitudes if len(magnitudes) else np.ones(1)
        self._median_magnitude = float(np.median(self._margin_magnitudes))
        mode_count = 1 if slopes is None else slopes.shape[1]
        heads_per_mode = max(2, HEAD_COUNT // mode_count)
        # Heads of different failure modes share little, so the last hidden layer grows with them.
        hidden = (
            *HIDDEN_SIZES[:-1],
            int(np.clip(heads_per_mode * mode_count, HIDDEN_SIZES[-1], 2 * HIDDEN_SIZES[-1])),
        )
        self._network = Mlp.create_random(features.count, hidden, heads_per_mode * mode_count, rng)
        self._slopes = (
            None if slopes is None else np.tile(-slopes / self._median_magnitude, heads_per_mode)
        )
        self._sampling_weights, self._uniform_count = np.zeros(uniform.size), uniform.size
        self._min_error_rate = math.inf
        self.predictor: Predictor

    def fit(self, margin_quantile: float, iterations: int) -> Predictor:
        """Continue fitting. Margins whose magnitude exceeds `margin_quantile` are down-weighted."""
        progress = math.log(margin_quantile / INITIAL_MARGIN_QUANTILE) / math.log(
            FINAL_MARGIN_QUANTILE / INITIAL_MARGIN_QUANTILE
        )
        weight_decay = (
            _INITIAL_WEIGHT_DECAY * (_FINAL_WEIGHT_DECAY / _INITIAL_WEIGHT_DECAY) ** progress
        )
        margin_quantile = max(
            margin_quantile,
            min(_MIN_QUANTILE_PER_VARIABLE * len(self.domain.names), INITIAL_MARGIN_QUANTILE / 2),
        )
        quantile_value = (
            float(np.quantile(self._margin_magnitudes, margin_quantile)) / self._median_magnitude
        )
        scale = margin_quantile if self._labels_only else max(quantile_value, _MIN_RELATIVE_SCALE)
        self._scale = scale * self._median_magnitude
        self._output_transform = lambda output: scale * torch.nn.functional.softsign(output / scale)
        hard_maximum = not self._conservative
        temperature = _INITIAL_TEMPERATURE * (_FINAL_TEMPERATURE / _INITIAL_TEMPERATURE) ** (
            progress if hard_maximum else 0
        )
        previous_network = self._network
        self._network = fit_least_squares(
            replace(self._network, temperature=temperature * scale),
            self._compute_inputs(self.samples.states),
            scale * self._compute_targets(self.samples),
            self._output_transform,
            iterations,
            weight_decay * scale**2,
            _ASYMMETRIC_LOSS_WEIGHT**progress if self._conservative else 1.0,
        )
        self._export(scale, hard_maximum)
        error_rate = self.measure_error_rate()
        if error_rate > _COLLAPSE_FACTOR * self._min_error_rate + _COLLAPSE_ERROR_RATE:
            self._network = previous_network
            self._export(scale, hard_maximum)
        self._min_error_rate = min(self._min_error_rate, error_rate)
        return self.predictor

    def _export(self, scale: float, hard_maximum: bool) -> None:
        onnx = export_onnx(self._features, [self._network], 1 / scale, self._slopes, hard_maximum)
        margin_scale = None if self._labels_only else self._scale
        self.predictor = Predictor(onnx, len(self.domain.names), margin_scale, self._conservative)

    def measure_error_rate(self) -> float:
        """Return the fraction of the uniform samples that the network misclassifies."""
        uniform = self.samples.take(slice(self._uniform_count))
        return float(((self.predictor.compute_logits(uniform.states) > 0) != uniform.unsafe).mean())

    def grow(self) -> bool:
        """Add a unit to each layer for each feature, and double the heads, within MAX_WEIGHT_COUNT."""
        for unit_count in range(min(self._features.count, HIDDEN_SIZES[0]), 0, -1):
            network = self._network.widen(unit_count, 2, self._rng)
            if len(network.weights) <= MAX_WEIGHT_COUNT:
                self._network = network
                self._slopes = None if self._slopes is None else np.tile(self._slopes, 2)
                return True
        return False

    def add(self, samples: Samples) -> None:
        self._sampling_weights = np.concatenate(
            [self._sampling_weights * _SAMPLING_WEIGHT_DECAY, self._compute_error_weights(samples)]
        )
        self.samples = self.samples.join(samples)

    def select_informative(self, samples: Samples, count: int) -> Samples:
        """Return `count` of the samples: half the worst fitted, and half the nearest the boundary."""
        predicted = _apply_softsign(self.predictor.compute_logits(samples.states))
        priorities = np.where((predicted > 0) == samples.unsafe, 1, _MISCLASSIFICATION_PRIORITY)
        errors = np.abs(predicted - self._compute_targets(samples)) * priorities
        worst, rest = np.split(np.argsort(-errors, kind="stable"), [count // 2])
        nearest = rest[np.argsort(np.abs(predicted[rest]), kind="stable")]
        return samples.take(np.concatenate([worst, nearest])[:count])

    def propose_states(self, count: int, pool_size: int) -> Floats:
        """Return `count` states to label: near recent errors, and near the boundary.

        Of the latter, some have the lowest |logit|, and the rest the highest output variance.
        """
        near_errors = self._sample_near_errors(int(count * _NEAR_ERROR_FRACTION))
        high_variance_count = int(count * _HIGH_VARIANCE_FRACTION)
        nearest_count = count - len(near_errors) - high_variance_count
        candidates = sample_near_boundary(
            self.predictor,
            self.domain,
            nearest_count + _CANDIDATES_PER_SELECTION * high_variance_count,
            pool_size,
            self._rng,
            randomize=True,
        )
        nearest, rest = np.split(self._sort_by_uncertainty(candidates), [nearest_count])
        high_variance = self.sort_by_variance(rest)[:high_variance_count]
        return np.concatenate([nearest, high_variance, near_errors])

    def sort_by_variance(self, states: Floats) -> Floats:
        """Return the states, from the one whose output the samples determine least."""
        inputs, candidates = self._compute_inputs(self.samples.states), self._compute_inputs(states)
        variances = estimate_output_variance(
            self._network, inputs, self._output_transform, candidates, self._rng
        )
        return states[np.argsort(-variances, kind="stable")]

    def _sample_near_errors(self, count: int) -> Floats:
        """Perturb misclassified samples. At a discontinuity of the margin, few logits are near 0."""
        weights = self._sampling_weights + self._compute_error_weights(self.samples) + 1e-9
        rows = self._rng.choice(
            len(weights), _PERTURBATIONS_PER_SELECTION * count, p=weights / weights.sum()
        )
        widths = [0 if v.values else v.high - v.low for v in self.domain.variables]
        scales = 10 ** self._rng.uniform(*_PERTURBATION_EXPONENTS, (len(rows), 1))
        steps = self._rng.normal(size=(len(rows), len(widths))) * scales * widths
        near_errors = filter_in_domain(self.domain, self.samples.states[rows] + steps)
        return self._sort_by_uncertainty(self.domain.normalize_states(near_errors))[:count]

    def _sort_by_uncertainty(self, states: Floats) -> Floats:
        """Return the states in ascending order of |logit| times a uniform random factor."""
        factors = self._rng.random(len(states))
        confidence = np.abs(_apply_softsign(self.predictor.compute_logits(states))) * factors
        return states[np.argsort(confidence, kind="stable")]

    def _compute_inputs(self, states: Floats) -> Floats:
        x = self._features(states)
        if self._slopes is None:
            return x
        return np.hstack([x, (states - self._features.centre) @ self._slopes])

    def _compute_targets(self, samples: Samples) -> Floats:
        return _apply_softsign(-samples.margins.clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE) / self._scale)

    def _compute_error_weights(self, samples: Samples) -> Floats:
        """Return the absolute error of misclassified samples, plus a fraction of it for unsafe ones."""
        predicted = _apply_softsign(self.predictor.compute_logits(samples.states))
        expected = self._compute_targets(samples)
        return np.abs(predicted - expected) * (
            (predicted * expected < 0) + _UNSAFE_ERROR_WEIGHT * samples.unsafe
        )


def _apply_softsign(logits: Floats) -> Floats:
    return np.asarray(logits / (1 + np.abs(logits)))


def move_to_limits(domain: Domain, states: Floats, rng: np.random.Generator) -> Floats:
    """Move some readings of each state close to 0 or to an end, or to where they saturate.

    A controller mostly operates at zero or at its limits. Uniform states seldom have several readings
    there at once, so the network would be optimistic in exactly those regions.
    """
    count = len(states)
    probabilities = rng.random(count)
    for column, v in zip(states.T, domain.variables, strict=True):
        if not (v.values or v.wrap):
            limits = [end for end in v.clamp if math.isfinite(end)]
            limits = limits or [v.low, v.high, *([0.0] if v.low < 0 < v.high else [])]
            values = rng.choice(limits, count) + rng.normal(
                0, _LIMIT_DEVIATION * (v.high - v.low), count
            )
            np.copyto(column, values.clip(*v.span), where=rng.random(count) < probabilities)
    return filter_in_domain(domain, states)


def sample_near_boundary(
    predictor: Predictor,
    domain: Domain,
    count: int,
    pool_size: int,
    rng: np.random.Generator,
    randomize: bool = False,
) -> Floats:
    """Return the states of a fresh pool whose logits are nearest 0; with `randomize`, others too."""
    batch_sizes = [
        min(_POOL_BATCH_SIZE, pool_size - start) for start in range(0, pool_size, _POOL_BATCH_SIZE)
    ]

    def select_nearest(states: Floats, distances: Floats, max_count: int) -> tuple[Floats, Floats]:
        rows = (
            np.argpartition(distances, max_count)[:max_count]
            if max_count < len(states)
            else slice(None)
        )
        return states[rows], distances[rows]

    def sample_batch(job: tuple[int, np.random.Generator]) -> tuple[Floats, Floats]:
        size, batch_rng = job
        states = sample_states(domain, size, batch_rng)
        if randomize and any(variable.input for variable in domain.variables):
            states = move_to_limits(domain, states, batch_rng)
        distances = np.abs(predictor.compute_logits(states)) * (
            batch_rng.random(size) if randomize else 1
        )
        # Well above the batch's expected contribution.
        max_count = 2 * count * size // pool_size + 50
        return select_nearest(states, distances, max_count)

    batches = zip(
        *map_in_parallel(sample_batch, zip(batch_sizes, rng.spawn(len(batch_sizes)), strict=True)),
        strict=True,
    )
    states, distances = map(np.concatenate, batches)
    return select_nearest(states, distances, count)[0]
