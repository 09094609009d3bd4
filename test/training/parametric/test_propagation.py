import numpy as np
import pytest
from scipy.special import log_ndtr

from npm_training.parametric.propagation import (
    compute_tilted_moments,
    initialize_sites,
    run_expectation_propagation,
)

COUNTS = np.array([0.0, 7.0]), np.array([5.0, 10.0])
COVARIANCE = np.array([[2.0, 1.2], [1.2, 2.0]])


def compute_log_likelihood(f, k, n):
    return k * log_ndtr(f) + (n - k) * log_ndtr(-f)


@pytest.mark.parametrize(("k", "n"), [(0, 1), (3, 10), (0, 500), (500, 500), (40_000, 100_000)])
@pytest.mark.parametrize(
    ("cavity_mean", "cavity_variance"), [(0, 1), (-6, 9), (4, 0.01), (1, 1e-4)]
)
def test_tilted_moments_match_a_fine_grid(k, n, cavity_mean, cavity_variance):
    f = np.linspace(-30, 30, 120_001)
    density = compute_log_likelihood(f, k, n) - (f - cavity_mean) ** 2 / (2 * cavity_variance)
    weights = np.exp(density - density.max())
    mean = np.average(f, weights=weights)
    variance = np.average((f - mean) ** 2, weights=weights)
    mass = density.max() + np.log(
        weights.sum() * (f[1] - f[0]) / np.sqrt(2 * np.pi * cavity_variance)
    )
    actual = np.ravel(
        compute_tilted_moments(*np.array([[cavity_mean], [cavity_variance], [k], [n]], float))
    )
    assert actual[0] == pytest.approx(mass, abs=0.01)
    assert actual[1] == pytest.approx(mean, abs=0.01 * variance**0.5)
    assert actual[2] == pytest.approx(variance, rel=0.02)


def test_the_posterior_and_evidence_match_integration():
    f = np.mgrid[-8:8:0.04, -8:8:0.04].reshape(2, -1).T
    prior = -np.sum((f - 0.3) @ np.linalg.inv(COVARIANCE) * (f - 0.3), axis=1) / 2
    weights = np.exp(prior + compute_log_likelihood(f, *COUNTS).sum(axis=1))
    posterior, evidence = run_expectation_propagation(
        COVARIANCE, 0.3, *COUNTS, initialize_sites(*COUNTS)
    )
    assert evidence == pytest.approx(np.log(weights.sum() / np.exp(prior).sum()), abs=0.01)
    mean = np.average(f, axis=0, weights=weights)
    assert 0.3 + COVARIANCE @ posterior.weights == pytest.approx(mean, abs=0.01)


def test_the_gradient_matches_differences_of_the_evidence():
    def fit(scale):
        return run_expectation_propagation(
            scale * COVARIANCE, 0.3, *COUNTS, initialize_sites(*COUNTS)
        )

    slope = np.sum(fit(1)[0].compute_evidence_gradient() * COVARIANCE)
    assert slope == pytest.approx((fit(1.05)[1] - fit(0.95)[1]) / 0.1, abs=0.02)
