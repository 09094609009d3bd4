"""The bounds and the paper's formulas, against closed forms and naive versions."""

import numpy as np
import pytest
from scipy import stats

from handmade import create_faces_network, parse_model_text
from npm_monitor.monitor.conformal import compute_margin_intervals
from npm_monitor.oracle.oracle import Oracle
from npm_training.calibration import bounds
from npm_training.calibration.calibration import sample_calibration_set
from npm_training.labelling.labeller import Labeller
from npm_training.methods import paper
from npm_training.networks.least_squares import estimate_output_variance
from npm_training.networks.mlp import Mlp
from npm_training.networks.predictor import Predictor


@pytest.mark.parametrize(("samples", "rate"), [(300, 1e-4), (3000, 0.01)])
def test_the_miss_bound_fails_no_more_often_than_stated(samples, rate):
    rng, failures, trial_count = np.random.default_rng(0), 0, 2000
    for _ in range(trial_count):
        threshold, bound = bounds.compute_safe_threshold(rng.normal(3, 1, samples), rate, 0.01)
        failures += stats.norm.cdf(threshold, 3) > bound
    assert 5 <= failures <= 35  # 20 are expected, so it is neither wrong nor wasteful
    assert (bound <= rate) == (samples >= bounds.compute_required_trials(rate, 0.01))


def test_the_binomial_bound_is_exact():
    reference = stats.binomtest(3, 500, alternative="less").proportion_ci(0.99, "exact").high
    assert bounds.upper_bound(3, 500, 0.01) == pytest.approx(reference)
    required_count = bounds.compute_required_trials(1e-4, 0.01)
    assert (
        bounds.upper_bound(0, required_count, 0.01)
        <= 1e-4
        < bounds.upper_bound(0, required_count - 1, 0.01)
    )


def test_margin_intervals_cover_even_when_the_network_is_biased():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 15, 20_000)
    margins = -0.3 * logits + rng.exponential(0.1 + np.abs(logits))
    low, high = compute_margin_intervals(
        logits[5000:], np.column_stack([logits, margins])[:5000], 0.1, 0.9
    )
    assert ((low <= margins[5000:]) & (margins[5000:] <= high)).mean() == pytest.approx(
        0.9, abs=0.015
    )


def test_leave_one_out_is_equation_1_on_the_other_examples():
    logits = np.random.default_rng(0).normal(0, 2, 60).round().astype(np.float32)
    scores = np.where(np.arange(60) % 7, -np.abs(logits), np.abs(logits))
    actual = paper.compute_leave_one_out_measures(logits, scores, np.random.default_rng(1))
    for index, theta in enumerate(np.random.default_rng(1).random(60)):
        others, size = np.delete(scores, index), abs(logits[index])
        p = [((others > s).sum() + theta * ((others == s).sum() + 1)) / 60 for s in (size, -size)]
        assert (actual[0][index], actual[1][index]) == pytest.approx((1 - p[0], p[1]))


def test_a_higher_penalty_rejects_more_and_no_errors_reject_nothing():
    rng = np.random.default_rng(0)
    measure = rng.random(2000)
    errors = rng.random(2000) < 0.5 * np.exp(-20 * measure)
    low, middle, high = (
        paper.compute_svc_threshold(measure, errors, ratio) for ratio in (0.5, 1, 3)
    )
    assert 0 < low < middle < high < 0.5
    assert paper.compute_svc_threshold(measure, np.zeros(2000, bool), 1) == 0


def test_nguyen_widrow_spreads_the_units():
    layer = paper.initialize_nguyen_widrow(2, 16, np.random.default_rng(0))
    np.testing.assert_allclose(np.linalg.norm(layer[:-1], axis=0), 0.7 * 4)
    np.testing.assert_allclose(np.abs(layer[-1]), 2.8 * np.abs(np.linspace(-1, 1, 16)))


def test_output_variance_is_high_where_there_are_no_examples():
    rng = np.random.default_rng(0)
    network, training_states = Mlp.create_random(1, (6,), 2, rng), rng.uniform(-1, 0, (400, 1))
    candidates = np.linspace(-1, 1, 101)[:, None]
    variances = estimate_output_variance(
        network, training_states, lambda output: output, candidates, rng
    )
    assert variances[-10:].min() > 10 * variances[5:45].max()


def test_a_loose_rate_is_calibrated_on_spare_labels_too():
    line = parse_model_text(
        "{state: {x: {range: [0, 1]}}, flow: {x: 0}, unsafe: x <= 0.5, horizon: 1}"
    )
    predictor = Predictor(create_faces_network([[-1, 0.5]]), 1)

    def count_unsafe(spare_labels):
        labeller = Labeller(Oracle(line), np.random.default_rng(0))
        return len(
            sample_calibration_set(predictor, labeller, 500, 1e6, spare_labels).unsafe_logits
        )

    assert (
        count_unsafe(0) < 11_000 < 24_000 < count_unsafe(50_000) < 26_000
        and 46_050 <= count_unsafe(1e6) < 48_000
    )
