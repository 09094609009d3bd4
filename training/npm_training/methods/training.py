"""Train a bundle from an oracle by the default method: active rounds, checks and calibration."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from npm_monitor.errors import Failure
from npm_monitor.monitor.bundle import Bundle
from npm_monitor.oracle.oracle import Oracle
from npm_monitor.util.arrays import Floats
from npm_monitor.util.progress import log_message
from npm_training.calibration.assemble import BundleSpecification, add_training_metadata
from npm_training.calibration.bounds import CONFIDENCE
from npm_training.calibration.calibration import CalibrationSet, compute_min_band_width
from npm_training.calibration.usefulness import require_useful_monitor
from npm_training.labelling.labeller import Labeller, Samples
from npm_training.methods.certification import Certification, TrainingOptions
from npm_training.methods.duration import DurationEstimate
from npm_training.methods.edge_search import EdgeSearch
from npm_training.methods.hardening import LEARNING_ROUNDS, Hardening
from npm_training.methods.margin import (
    FINAL_MARGIN_QUANTILE,
    INITIAL_MARGIN_QUANTILE,
    MarginLearner,
)
from npm_training.networks.features import create_features, find_switching_surfaces
from npm_training.networks.predictor import Predictor
from npm_training.networks.shifts import compute_margin_slopes

ROUNDS = 8
_ITERATIONS_PER_ROUND = 14  # each round continues from the previous fit, so it need not converge
# In this round the network grows if it misclassifies more of the uniform states than this.
_GROWTH_ROUND, _MAX_ERROR_RATE = 3, 0.004
_POOL_FACTOR = 800  # pool states per fitted state in the last round; more get nearer logit 0
_MAX_LABELS_PER_FITTED_STATE = 6  # limits the labels that are computed and then discarded
_ATTEMPT_RISK_FRACTIONS = (0.9, 0.07, 0.03)  # sum to 1, for a union bound over mission attempts
_MIN_LABELS_PER_ATTEMPT = 50  # fewer cannot calibrate another attempt
_MIN_INITIAL_LABELS = 400  # active rounds only refine a boundary that the initial set reveals
# The fitting time is linear in the training set, which grows with the variables beyond the sixth.
_BASE_TRAINING_SIZE, _TRAINING_SIZE_PER_VARIABLE, _MAX_TRAINING_SIZE = 13_000, 1200, 40_000
_TRAINING_BUDGET_FRACTION = 0.55  # of the labels; checks and calibration need the rest
_ATTEMPT_BUDGET_FRACTION = 0.8  # of the remaining labels; later attempts need the rest
_BAND_GROWTH = 1.5  # after failed missions, in case refitting alone does not remove the misses
# The labels of one search for false safes: a fraction of the cheap ones, and at most one of the rest.
_SEARCH_FRACTION, _SEARCH_BUDGET_FRACTION = 0.04, 0.03
_MIN_SEARCH_LABELS, _SEARCH_LABELS_PER_VARIABLE = 1000, 800
_MAX_MAGNITUDE = 1e30  # replaces the infinite margin of a failed run, which JSON cannot hold
_SURFACE_SAMPLE_COUNT = 2000  # enough to fit a plane and to distinguish two planes


def train(
    specification: BundleSpecification, labeller: Labeller, options: TrainingOptions
) -> tuple[Bundle, CalibrationSet]:
    """Return a bundle without its report, and its calibration set."""
    certification = Certification(specification, labeller, options)
    trial, cheap_label_count = certification.trial, certification.cheap_label_count
    risks = [
        fraction * (1 - CONFIDENCE) for fraction in (_ATTEMPT_RISK_FRACTIONS if trial else (1,))
    ]
    extra_size = _TRAINING_SIZE_PER_VARIABLE * max(0, len(specification.variables) - 6)
    target_size = min(_BASE_TRAINING_SIZE + extra_size, _MAX_TRAINING_SIZE)
    training_size = int(
        min(target_size, cheap_label_count, _TRAINING_BUDGET_FRACTION * labeller.remaining_budget)
    )

    initial_count = max(training_size // 5, min(training_size // 2, _MIN_INITIAL_LABELS))
    uniform = certification.sample_initial_set(initial_count)
    calibration_count = certification.require_labels(risks[0], reserved=0.9 * training_size)
    oracle = labeller.source if isinstance(labeller.source, Oracle) else None
    is_hardened = bool(oracle) and specification.question == "takeover" and not uniform.labels_only
    certification.check_model(uniform, training_size // 20, is_hardened)
    learner = _create_learner(specification, labeller, uniform)
    # Labelling costs less than fitting, so with a large budget only informative samples are kept.
    active_count = training_size - initial_count
    candidate_count = np.clip(
        min(cheap_label_count, labeller.remaining_budget - 2 * calibration_count) / 2,
        active_count,
        _MAX_LABELS_PER_FITTED_STATE * active_count,
    )
    rounds = ROUNDS if options.rounds is None else options.rounds
    other_label_count = min(2 * candidate_count, labeller.remaining_budget - candidate_count)
    estimate = DurationEstimate(labeller, candidate_count + other_label_count, rounds)
    history = _run_active_rounds(
        learner, labeller, int(candidate_count), active_count, rounds, estimate
    )
    certification.complete_horizon_check(
        learner.predictor, learner.samples.take(slice(uniform.size, None)), training_size // 20
    )

    search_count = _plan_search_count(labeller, cheap_label_count)

    def measure_band_width(fraction: float = 1) -> float:
        count = fraction * min(training_size // 7, labeller.remaining_budget // 4)
        return certification.measure_band_width(learner.predictor, int(count))

    hardening = (
        Hardening(oracle, labeller, learner, search_count) if oracle and is_hardened else None
    )
    for _ in range(min(LEARNING_ROUNDS, rounds)):
        if not (hardening and hardening.add_counterexamples(measure_band_width(1 / 4))):
            break
        predictor = learner.fit(FINAL_MARGIN_QUANTILE, 2 * _ITERATIONS_PER_ROUND)
        history.append((labeller.used_count, predictor))

    for attempt, risk in enumerate(risks, 1):
        is_last, predictor = attempt == len(risks), learner.predictor
        width = max(measure_band_width(), certification.min_band_width)
        if hardening:
            with labeller.reserve(labeller.remaining_budget / 2):  # for the calibration
                predictor, width = hardening.reject_counterexamples(width)
        certification.min_band_width = width
        with labeller.reserve(min(search_count, labeller.remaining_budget / 4) if oracle else 0):
            bundle, calibration_set = certification.calibrate(
                predictor, 0, risk, 1 if is_last else _ATTEMPT_BUDGET_FRACTION
            )
        if attempt == 1:  # later, labels can run out because of failed missions, the true cause
            require_useful_monitor(bundle.manifest, calibration_set)
        if oracle:
            level = bundle.manifest.thresholds.safe_below
            search = EdgeSearch(oracle, labeller, predictor, level, learner.sort_by_variance)
            bundle = _add_worst_false_safe(bundle, search.run(search_count).margins, labeller)
        bundle = add_training_metadata(
            bundle, rounds=calibration_set.count_errors_by_round(history)
        )
        if not trial:
            return bundle, calibration_set
        if certified_bundle := trial.run(bundle, risk):
            require_useful_monitor(bundle.manifest, calibration_set)
            return certified_bundle, calibration_set
        counterexamples = trial.label_counterexamples(
            int(min(training_size // 5, labeller.remaining_budget // 3))
        )
        if is_last or labeller.remaining_budget < _MIN_LABELS_PER_ATTEMPT:
            break
        log_message(f"Learning from {counterexamples.size:,} states of those missions")
        learner.add(counterexamples)
        history.append(
            (labeller.used_count, learner.fit(FINAL_MARGIN_QUANTILE, 3 * _ITERATIONS_PER_ROUND))
        )
        certification.min_band_width = max(
            _BAND_GROWTH * certification.min_band_width,
            compute_min_band_width(learner.predictor, counterexamples),
        )
    assert trial
    raise Failure(trial.diagnose_failure())


def _plan_search_count(labeller: Labeller, cheap_label_count: int) -> int:
    """Return the number of labels for each search of the edge."""
    count = max(_SEARCH_FRACTION * cheap_label_count, _MIN_SEARCH_LABELS)
    count = min(count, _SEARCH_LABELS_PER_VARIABLE * len(labeller.domain.names))
    return int(min(count, _SEARCH_BUDGET_FRACTION * labeller.remaining_budget))


def _add_worst_false_safe(bundle: Bundle, margins: Floats, labeller: Labeller) -> Bundle:
    """Record the `margins` of a last search, from which nothing is learned."""
    worst = float(margins.min().clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE)) if len(margins) else None
    manifest = replace(bundle.manifest, worst_false_safe=worst, labels=labeller.used_count)
    return replace(bundle, manifest=manifest)


def _create_learner(
    specification: BundleSpecification, labeller: Labeller, uniform: Samples
) -> MarginLearner:
    """Return a learner with the features and margin slopes derived from the model's equations."""
    model, question, source = specification.model, specification.question, labeller.source
    surfaces = (
        find_switching_surfaces(model, question, uniform.states[:_SURFACE_SAMPLE_COUNT])
        if model
        else []
    )
    slopes = compute_margin_slopes(source.model, question) if isinstance(source, Oracle) else None
    features = create_features(specification.variables, surfaces, slopes)
    conservative = question == "takeover"
    return MarginLearner(labeller.domain, features, uniform, labeller.rng, slopes, conservative)


def _run_active_rounds(
    learner: MarginLearner,
    labeller: Labeller,
    label_count: int,
    active_count: int,
    rounds: int,
    estimate: DurationEstimate,
) -> list[tuple[int, Predictor]]:
    """Alternate labelling and fitting. Return each round's cumulative label count and predictor."""
    log_message(f"Fitting {learner.samples.size:,} uniform states")
    with estimate.measure_first_fit(1 + active_count / learner.samples.size):
        learner.fit(INITIAL_MARGIN_QUANTILE, 2 * _ITERATIONS_PER_ROUND)
    # The margin quantile decreases in four steps. In fewer, the network can saturate on one label.
    quantiles = np.geomspace(INITIAL_MARGIN_QUANTILE, FINAL_MARGIN_QUANTILE, 5).tolist()[1:]
    while len(quantiles) > rounds // 2:
        learner.fit(quantiles.pop(0), _ITERATIONS_PER_ROUND)
    history = [(labeller.used_count, learner.predictor)]
    for round_number in range(1, rounds + 1):
        count, selected_count = math.ceil(label_count / rounds), math.ceil(active_count / rounds)
        pool_size = int(
            max(2 * count, selected_count * _POOL_FACTOR * (round_number / rounds) ** 2)
        )
        samples = labeller.label(learner.propose_states(count, pool_size))
        error_count = np.count_nonzero(
            (learner.predictor.compute_logits(samples.states) > 0) != samples.unsafe
        )
        log_message(
            f"Round {round_number} of {rounds}: {samples.size:,} hard states, "
            f"{error_count:,} of them misclassified"
        )
        learner.add(learner.select_informative(samples, selected_count))
        if (
            round_number == _GROWTH_ROUND
            and learner.measure_error_rate() > _MAX_ERROR_RATE
            and learner.grow()
        ):
            log_message(
                f"Widening the network, which misclassifies {learner.measure_error_rate():.1%}"
            )
        margin_quantile = quantiles.pop(0) if quantiles else FINAL_MARGIN_QUANTILE
        iterations = _ITERATIONS_PER_ROUND * (2 if round_number == rounds else 1)
        history.append((labeller.used_count, learner.fit(margin_quantile, iterations)))
    return history
