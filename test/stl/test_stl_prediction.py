"""A bundle trained on a `property`, against the robustness of the closed-form solution."""

import numpy as np
import pytest

from npm_monitor import Monitor

MODEL = """
state: {x: {range: [-2, 2]}, v: {range: [-2, 2]}}
flow: {x: v, v: -x}
property: G[0,2] (x < 1.5) and F[0,1] (x > -0.5)
"""


def compute_robustness(states):
    """The solution is r cos(t - phase), so its maximum is at an endpoint or at t = phase."""
    x, v = states.T
    phase = np.arctan2(v, x) % (2 * np.pi)

    def compute_maximum(end):
        return np.where(
            phase <= end, np.hypot(x, v), np.maximum(x, x * np.cos(end) + v * np.sin(end))
        )

    return np.minimum(1.5 - compute_maximum(2), compute_maximum(1) + 0.5)


def test_robustness_intervals_have_the_stated_coverage(npm, tmp_path):
    (model := tmp_path / "swing.yaml").write_text(MODEL)
    trained = npm("train", model, "-o", tmp_path / "swing", "--labels", 12_000, "--rounds", 1)
    assert trained.code == 0, trained.err
    monitor = Monitor.load(tmp_path / "swing")
    states = np.random.default_rng(1).uniform(-2, 2, (100_000, 2))
    expected, verdicts = compute_robustness(states), monitor.check_many(states)
    assert verdicts.safe[expected > 0].mean() > 0.97
    assert verdicts.safe[expected < 0].mean() <= monitor.bundle.manifest.guarantee.miss_bound

    example_count = len(monitor.bundle.arrays["margins"])
    for coverage in (0.8, 0.95):
        low, high = monitor.margin_intervals(states, coverage).T
        tolerance = 3 * np.sqrt(coverage * (1 - coverage) / example_count)
        assert np.mean((low <= expected) & (expected <= high)) == pytest.approx(
            coverage, abs=tolerance
        )
        assert np.median((high - low)[np.abs(expected) < 0.05]) < 0.2
