from pathlib import Path

import numpy as np
import pytest
from scipy.stats import poisson

from npm_training.parametric import Experiment, optimize, smooth, synthesize

EXACT = np.loadtxt(Path(__file__).with_name("sir_exact.csv"), delimiter=",", skiprows=1)
GRID, PEAK = EXACT[:, :2], EXACT[:, 2]


def create_poisson_experiment(directory, rate, formula, names="ab"):
    """Return an experiment on a Poisson process, whose rate has parameters in [0, 1]."""
    parameters = ", ".join(f"{name}: {{default: 0.5, range: [0, 1]}}" for name in names)
    (directory / "arrivals.yaml").write_text(
        f"species: {{X: 0}}\nparameters: {{{parameters}}}\n"
        f"reactions:\n  arrive: {{change: {{X: 1}}, rate: {rate}}}"
    )
    return Experiment(directory / "arrivals.yaml", formula)


@pytest.fixture(scope="module")
def peak():
    return Experiment("sir", "G[35,45] (I > 30)")


def test_smoothing_is_close_to_the_exact_surface_and_its_bands_cover_it(peak):
    covered = []
    for seed in range(5):
        surface = smooth(peak, 2560, seed=seed)
        value, low, high = surface.at(GRID)
        assert surface.runs == 2560
        assert np.sqrt(np.mean((value - PEAK) ** 2)) < 0.021
        assert np.mean(high - low) < 0.06
        covered.append(((low <= PEAK) & (high >= PEAK))[(PEAK > 0.01) & (PEAK < 0.99)])
    assert np.mean(covered) > 0.9


def test_smoothing_finds_the_relevant_parameters_among_six(tmp_path):
    six = create_poisson_experiment(tmp_path, "4 * a + 8 * b * c", "F[0,1] X > 3", "abcdef")
    points = np.random.default_rng(0).random((200, 6))
    exact = poisson.sf(3, 4 * points[:, 0] + 8 * points[:, 1] * points[:, 2])
    value = smooth(six, 40_000, points=300).at(points).value
    assert np.sqrt(np.mean((value - exact) ** 2)) < 0.02


def test_the_mean_robustness_is_smoothed(tmp_path):
    experiment = create_poisson_experiment(tmp_path, "20 * a * a", "F[0,1] X > 3", "a")
    a = np.linspace(0, 1, 21)
    value, low, high = smooth(experiment, 20_000, points=60, robustness=True).at(a[:, None])
    exact = 20 * a * a - 3
    assert value == pytest.approx(exact, abs=0.4)
    assert np.mean((low <= exact) & (exact <= high)) > 0.8


def test_a_formula_that_never_holds_gives_a_flat_surface(tmp_path):
    experiment = create_poisson_experiment(tmp_path, "a + b", "G[0,1] X < 0")
    assert smooth(experiment, 1000).at([0.5, 0.5]).high < 0.02
    assert smooth(experiment, 200, robustness=True).at([0, 0]).value == pytest.approx(0, abs=0.5)
    assert synthesize(experiment, 0.1).volumes["below"] > 0.95


def test_optimisation_finds_the_higher_of_two_peaks(tmp_path):
    bumps = "30 * exp(-20 * ((a - 0.8)**2 + (b - 0.3)**2)) + 20 * exp(-9 * (a**2 + (b - 1)**2))"
    best = optimize(create_poisson_experiment(tmp_path, bumps, "F[0,1] X > 0"), 2000)
    assert best.parameters == pytest.approx({"a": 0.8, "b": 0.3}, abs=0.04)
    assert best.robustness == pytest.approx(30, abs=1.2)
    assert (best.runs, best.estimate.runs) == (2000, 400)


def test_synthesis_classifies_the_grid_and_samples_near_the_threshold(peak):
    regions = synthesize(peak, 0.1)
    predicted = regions.at(GRID)
    assert regions.converged and regions.runs < 2000
    assert np.mean(predicted == np.where(PEAK > 0.1, "below", "above")) <= 0.01
    assert np.mean(predicted == "uncertain") <= 0.05
    assert np.mean(regions.at(regions.surface.points) == "uncertain") > 0.2


def test_synthesis_reports_an_exhausted_run_budget(peak):
    regions = synthesize(peak, 0.1, runs=300, tolerance=0.001)
    assert (regions.runs, regions.converged) == (300, False)
    assert "give more --runs" in regions.summary
