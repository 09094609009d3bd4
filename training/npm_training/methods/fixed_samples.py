"""Fit a fixed set of samples, to their margins or their labels, whichever validates better."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from npm_monitor.model.domain import Domain, Variable
from npm_monitor.util.progress import log_message
from npm_training.labelling.data import LabelledData
from npm_training.methods.ensemble import fit_labels
from npm_training.methods.margin import (
    FINAL_MARGIN_QUANTILE,
    INITIAL_MARGIN_QUANTILE,
    MarginLearner,
)
from npm_training.networks.features import create_features
from npm_training.networks.predictor import Predictor

MAX_ROWS = 50_000  # bounds the fitting time and memory
_VALIDATION_FRACTION = 0.15
_MAX_MARGIN_ERROR_RATE = 1e-3  # a fit to labels alone seldom does better, so it is not tried
_ITERATIONS = 25


def fit_data(
    variables: Sequence[Variable], data: LabelledData, rng: np.random.Generator
) -> Predictor:
    """Return a predictor for shuffled data. Every choice is made on this data alone."""
    data, features = _subsample_data(data), create_features(variables)
    if data.samples.labels_only or data.unsafe_count < 2:
        return fit_labels(features, data, rng)[0]
    training, validation = data.split(_VALIDATION_FRACTION, rng)
    learner = MarginLearner(Domain(variables), features, training.samples, rng)
    for margin_quantile in np.geomspace(INITIAL_MARGIN_QUANTILE, FINAL_MARGIN_QUANTILE, 3).tolist():
        predictor = learner.fit(margin_quantile, _ITERATIONS)
    error_rate = (
        (predictor.compute_logits(validation.samples.states) > 0) != validation.samples.unsafe
    ).mean()
    if error_rate > _MAX_MARGIN_ERROR_RATE:
        label_predictor, label_error_rate = fit_labels(features, data, rng)
        if label_error_rate < error_rate:
            log_message("The labels alone predict better than the margins do, so they are used")
            return label_predictor
    learner.add(validation.samples)
    return learner.fit(FINAL_MARGIN_QUANTILE, _ITERATIONS)


def _subsample_data(data: LabelledData) -> LabelledData:
    """Return at most MAX_ROWS samples. The rarer label loses none while it has under half of them."""
    unsafe = data.samples.unsafe
    minority = unsafe if 2 * unsafe.sum() < len(unsafe) else ~unsafe
    selected = minority & (np.cumsum(minority) <= MAX_ROWS // 2)
    return data.take(selected | (~minority & (np.cumsum(~minority) <= MAX_ROWS - selected.sum())))
