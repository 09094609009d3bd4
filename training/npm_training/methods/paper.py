"""The method of "Neural Predictive Monitoring" (Bortolussi, Cairoli, Paoletti, Smolka and Stoller).

Sections and equations are that paper's.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np
import torch
from sklearn.svm import SVC

from npm_monitor.errors import Failure
from npm_monitor.model.domain import Domain, Variable
from npm_monitor.monitor import conformal
from npm_monitor.monitor.bundle import Bundle
from npm_monitor.monitor.conformal import Calibration, Thresholds
from npm_monitor.util.arrays import Bools, Floats
from npm_monitor.util.progress import log_message
from npm_training.calibration.assemble import BundleSpecification, assemble_bundle
from npm_training.calibration.bounds import CONFIDENCE, upper_bound
from npm_training.calibration.calibration import CalibrationSet, compute_acceptance_mask
from npm_training.labelling.labeller import Labeller, Samples
from npm_training.methods.certification import Certification, TrainingOptions, require_both_labels
from npm_training.networks.export import export_onnx
from npm_training.networks.features import create_linear_features
from npm_training.networks.least_squares import fit_least_squares
from npm_training.networks.mlp import Mlp
from npm_training.networks.predictor import Predictor

HIDDEN_SIZES = (10, 10, 10)
TRAINING_FRACTION = 0.7
_HIGH_DIMENSION = 15
_TEST_SET_SIZE = 10_000
_DIAGNOSIS_SIZE = 2000  # states of failed missions, labelled to find the cause
_MAX_STARTS = 5  # random initializations, in case a fit saturates
# the defaults of MATLAB's `train`
_MAX_EPOCHS = 1000
_VALIDATION_FRACTION = 0.15
_MAX_VALIDATION_FAILURES = 6


@dataclass(frozen=True)
class Penalties:
    """Equation 5's ratios, and the kind of error that the rule is to reject."""

    r_fn: float = 1.0
    r_fp: float = 1.0
    reject: Literal["both", "fn", "fp"] = "both"


@dataclass(frozen=True)
class Rule:
    """A predictor with its calibration scores and the thresholds learnt from them."""

    predictor: Predictor
    scores: Floats
    thresholds: Thresholds

    def compute_rejection_mask(self, states: Floats) -> Bools:
        return ~compute_acceptance_mask(
            self.thresholds, self.scores, self.predictor.compute_logits(states)
        )


@dataclass(frozen=True)
class Learner:
    """One state of the algorithm of Section 5.2: its two sets, and the rule learnt from them."""

    labeller: Labeller
    penalties: Penalties
    training: Samples
    calibration: Samples
    rule: Rule

    @classmethod
    def from_samples(cls, labeller: Labeller, penalties: Penalties, samples: Samples) -> Learner:
        return cls._fit_rule(labeller, penalties, *_split_samples(samples, labeller.rng))

    @classmethod
    def _fit_rule(
        cls, labeller: Labeller, penalties: Penalties, training: Samples, calibration: Samples
    ) -> Learner:
        log_message(f"Fitting {training.size:,} states")
        predictor = _fit_classifier(labeller.domain.variables, training, labeller.rng)
        rule = learn_rule(predictor, calibration, penalties, labeller.rng)
        return cls(labeller, penalties, training, calibration, rule)

    def query(self, max_labels: float = math.inf) -> tuple[int, Floats]:
        """Refine the query strategy. Return the label count used, and the selected states."""
        labeller, rule = self.labeller, self.rule
        _, query_pool, active_pool = get_set_sizes(labeller.domain)
        pool = labeller.sample_states(query_pool)
        query = labeller.label(
            pool[rule.compute_rejection_mask(pool)][: int(min(max_labels / 2, query_pool))]
        )
        calibration = self.calibration.join(query)
        refined = learn_rule(rule.predictor, calibration, self.penalties, labeller.rng)
        pool = labeller.sample_states(active_pool)
        chosen = pool[refined.compute_rejection_mask(pool)]
        return query.size, chosen[: int(min(max_labels - query.size, active_pool))]

    def extend_and_refit(self, chosen: Floats, passive: bool) -> Learner:
        """Refit with the chosen states added; if `passive`, with as many random ones."""
        labeller = self.labeller
        new_samples = labeller.label(labeller.sample_states(len(chosen)) if passive else chosen)
        training, calibration = _split_samples(new_samples, labeller.rng)
        sets = self.training.join(training), self.calibration.join(calibration)
        return self._fit_rule(labeller, self.penalties, *sets)


def get_set_sizes(domain: Domain) -> tuple[int, int, int]:
    """Return the sizes of the first data set and of the two phases' pools (Section 6)."""
    high = len(domain.names) > _HIGH_DIMENSION
    return (100_000, 250_000, 500_000) if high else (20_000, 100_000, 200_000)


def train(
    specification: BundleSpecification,
    labeller: Labeller,
    options: TrainingOptions,
    penalties: Penalties,
) -> tuple[Bundle, CalibrationSet]:
    """Return a bundle by the method `paper` or `passive`, and the test set for its bound."""
    certification = Certification(specification, labeller, options)
    rounds = 1 if options.rounds is None else options.rounds
    reserve = min(_TEST_SET_SIZE, labeller.remaining_budget / 20)
    samples = labeller.sample_and_label(
        min(get_set_sizes(labeller.domain)[0], labeller.remaining_budget * 0.8)
    )
    require_both_labels(labeller, samples, samples.size)
    certification.check_model(samples, samples.size // 40)
    learner = Learner.from_samples(labeller, penalties, samples)
    certification.complete_horizon_check(learner.rule.predictor)
    history, queried, added = [(labeller.used_count, learner.rule.predictor)], 0, 0
    for round_index in range(rounds):
        labels, chosen = learner.query(
            (labeller.remaining_budget - reserve) / (rounds - round_index)
        )
        log_message(
            f"Round {round_index + 1}: {labels:,} labels to refine the query, {len(chosen):,} to add"
        )
        learner = learner.extend_and_refit(chosen, passive=specification.method == "passive")
        history.append((labeller.used_count, learner.rule.predictor))
        queried, added = queried + labels, added + len(chosen)
    rule = learner.rule

    # The calibration set chose the thresholds and holds chosen states, so only fresh ones give a bound.
    calibration_set = CalibrationSet.from_samples(
        rule.predictor, labeller.sample_and_label(_TEST_SET_SIZE)
    )
    unsafe = calibration_set.unsafe_logits
    misses = np.count_nonzero(
        compute_acceptance_mask(rule.thresholds, rule.scores, unsafe) & (unsafe <= 0)
    )
    bound = upper_bound(int(misses), len(unsafe), 1 - CONFIDENCE)
    label_counts = {
        "first": samples.size,
        "query": queried,
        "added": added,
        "test": calibration_set.samples.size,
    }
    metadata = {
        "rounds": calibration_set.count_errors_by_round(history),
        "notes": labeller.describe_failures(),
        "labels": label_counts,
    }
    bundle = assemble_bundle(
        specification,
        calibration_set,
        rule.thresholds,
        bound,
        labeller.used_count,
        metadata,
        rule.scores,
    )
    bundle = certification.check_bundle(bundle)
    if trial := certification.trial:
        if not (certified_bundle := trial.run(bundle, 1 - CONFIDENCE)):
            trial.label_counterexamples(int(min(_DIAGNOSIS_SIZE, labeller.remaining_budget)))
            raise Failure(trial.diagnose_failure())
        bundle = certified_bundle
    return bundle, calibration_set


def _split_samples(samples: Samples, rng: np.random.Generator) -> tuple[Samples, Samples]:
    first = rng.random(samples.size) < TRAINING_FRACTION
    return samples.take(first), samples.take(~first)


def _fit_classifier(
    variables: Sequence[Variable], samples: Samples, rng: np.random.Generator
) -> Predictor:
    """Fit the network of Section 6, and keep the epoch that did best on a validation part."""
    features = create_linear_features(variables)
    x, y = features(samples.states), samples.unsafe.astype(np.float32)
    held_out = rng.random(samples.size) < _VALIDATION_FRACTION
    validation, expected = torch.from_numpy(x[held_out].T), torch.from_numpy(y[held_out])
    widths = [features.count, *HIDDEN_SIZES, 1]
    epochs: list[tuple[float, Mlp]] = []

    def should_stop(network: Mlp, *_: float) -> bool:
        epochs.append(
            (float((torch.sigmoid(network(validation)) - expected).square().sum()), network)
        )
        return (
            len(epochs) - 1 - int(np.argmin([error for error, _ in epochs]))
            >= _MAX_VALIDATION_FAILURES
        )

    # Where one label is rare, a first step can saturate the network on the other. Then restart.
    for _ in range(_MAX_STARTS):
        start = Mlp.from_layers(
            [initialize_nguyen_widrow(inputs, units, rng) for inputs, units in pairwise(widths)]
        )
        epochs[:] = [(np.inf, start)]
        fit_least_squares(
            start,
            x[~held_out],
            y[~held_out],
            torch.sigmoid,
            _MAX_EPOCHS,
            accelerate=False,
            should_stop=should_stop,
        )
        error, best = min(epochs, key=lambda epoch: epoch[0])
        if error < 0.5 * held_out.sum() * y.var():  # half the error of a constant predictor
            break
    return Predictor(export_onnx(features, [best]), len(variables))


def initialize_nguyen_widrow(inputs: int, units: int, rng: np.random.Generator) -> Floats:
    """Return a layer whose units' active regions are spread evenly over inputs in [-1, 1]."""
    size = 0.7 * units ** (1 / inputs)
    weights = rng.uniform(-1, 1, (inputs, units))
    weights *= size / np.linalg.norm(weights, axis=0)
    biases = size * np.linspace(-1, 1, units) * np.sign(weights[0]) if units > 1 else np.zeros(1)
    return np.vstack([weights, biases])


def compute_leave_one_out_measures(
    logits: Floats, scores: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return each calibration example's confidence and credibility among the others (Section 4)."""
    count, theta, calibration = len(scores), rng.random(len(scores)), Calibration(scores)

    def compute_p_values(tested: Floats) -> Floats:
        self_counts = (scores > tested) + theta * (scores == tested)
        return np.asarray((calibration.p_values(tested, theta) * (count + 1) - self_counts) / count)

    return 1 - compute_p_values(np.abs(logits)), compute_p_values(-np.abs(logits))


def learn_rule(
    predictor: Predictor, calibration: Samples, penalties: Penalties, rng: np.random.Generator
) -> Rule:
    """Learn the thresholds of Equation 4 with four linear SVCs, or two for one kind of error."""
    logits, unsafe = predictor.compute_logits(calibration.states), calibration.unsafe
    scores = conformal.compute_scores(logits, unsafe)
    kinds = {
        "fn": ((logits <= 0) & unsafe, penalties.r_fn),
        "fp": ((logits > 0) & ~unsafe, penalties.r_fp),
    }
    chosen = [kind for name, kind in kinds.items() if penalties.reject in (name, "both")]
    confidence, credibility = (
        max(compute_svc_threshold(measure, errors, ratio) for errors, ratio in chosen)
        for measure in compute_leave_one_out_measures(logits, scores, rng)
    )
    # Above this, confidences differ by the smoothing alone, and the monitor would reject everything.
    highest = 1 - 1 / len(scores)
    return Rule(predictor, np.sort(scores), Thresholds(min(confidence, highest), credibility))


def compute_svc_threshold(measure: Floats, errors: Bools, ratio: float) -> float:
    """Return the value below which an SVC with the penalties of Equation 5 expects an error."""
    total, count = len(errors), int(errors.sum())
    if count in (0, total):
        return float(count > 0)
    weights = {0: total / (2 * ratio * (total - count)), 1: ratio * total / (2 * count)}
    centre, deviation = measure.mean(), measure.std()
    svc = SVC(kernel="linear", class_weight=weights)
    svc.fit((measure[:, None] - centre) / deviation, errors.astype(int))
    slope, intercept = svc.coef_[0, 0], svc.intercept_[0]
    # Errors that are not at the low end cannot be caught by a threshold.
    return float(np.clip(centre - deviation * intercept / slope, 0, 1)) if slope < -1e-6 else 0.0
