import math
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from npm_monitor import InputError
from npm_training.parametric import Experiment, estimate, estimation, gillespie

PEAK, EXTINCTION = "G[35,45] (I > 30)", "(I >= 1) U[100,200] (I <= 0)"


@pytest.fixture
def write_model(tmp_path):
    def write(start, *reactions, extra=""):
        lines = [f"  r{i}: {{change: {{X: {n}}}, rate: {r}}}" for i, (n, r) in enumerate(reactions)]
        text = "\n".join([f"species: {{X: {start}}}", extra, "reactions:", *lines])
        (tmp_path / "model.yaml").write_text(text)
        return tmp_path / "model.yaml"

    return write


@pytest.mark.parametrize(("formula", "exact"), [(PEAK, 0.288758), (EXTINCTION, 0.886523)])
def test_sir_matches_its_exact_probabilities(formula, exact):
    result = estimate(Experiment("sir", formula), 200_000, confidence=0.999)
    assert result.low < exact < result.high < result.low + 0.008


@pytest.mark.parametrize(
    ("start", "reactions", "formula", "exact"),
    [
        (0, [(1, 3)], "F[0,2] X >= 8", stats.poisson.sf(7, 6)),
        (0, [(1, 0.001)], "F[0,2] X >= 1", 1 - math.exp(-0.002)),
        (0, [(1, 3)], "G[0,2] X < 1", math.exp(-6)),
        (10, [(-1, "X")], "F[0,3] X == 0", (1 - math.exp(-3)) ** 10),
        (0, [(1, 9), (-1, "X")], "G[1,1] X <= 4", stats.poisson.cdf(4, 9 * (1 - math.exp(-1)))),
        (3, [(1, "0 < X < 10"), (-1, "0 < X < 10")], "X > 0 U[0,1e4] X == 10", 0.3),
    ],
)
def test_closed_forms_lie_within_the_interval(write_model, start, reactions, formula, exact):
    result = estimate(Experiment(write_model(start, *reactions), formula), confidence=0.999)
    assert result.low < exact < result.high


def test_the_intervals_are_clopper_pearson_and_cover_the_mean(write_model):
    result = estimate(Experiment(write_model(0, (1, 3)), "F[0,2] X > 4"), 500)
    exact = stats.binomtest(round(result.probability * 500), 500).proportion_ci()
    assert (result.low, result.high) == pytest.approx(exact)
    assert result.robustness_low < 6 - 4 < result.robustness_high < result.robustness_low + 0.5


@pytest.mark.parametrize(("formula", "successes"), [("X < 0", 0), ("X >= 0", 50)])
def test_the_interval_is_exact_at_probabilities_0_and_1(write_model, formula, successes):
    result = estimate(Experiment(write_model(0, (1, 3)), f"G[0,1] {formula}"), 50)
    expected = stats.binomtest(successes, 50).proportion_ci()
    assert (result.low, result.high) == pytest.approx(expected)


def test_estimate_does_not_import_torch():
    code = "import sys, npm_training.parametric.estimation; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_batches_add_up_to_the_same_estimate(monkeypatch):
    sir = Experiment("sir", PEAK)
    expected = estimate(sir, 100)
    monkeypatch.setattr(estimation, "_BATCH_SIZE", 7)
    batched = estimate(sir, 100)
    assert batched.probability == expected.probability
    assert (batched.robustness, batched.robustness_low) == pytest.approx(
        (expected.robustness, expected.robustness_low)
    )


def test_waiting_times_are_exponential(write_model):
    times, _ = Experiment(write_model(0, (1, 2)), "G[0,2e4] X >= 0").trace(
        np.empty(0), np.random.default_rng(0)
    )
    assert stats.kstest(np.diff(times[:-1]), "expon", (0, 0.5)).pvalue > 0.01


def test_the_draws_are_those_of_numpys_sfc64():
    generator = np.random.SFC64(5)
    *state, counter = generator.state["state"]["state"]
    streams, drawn = np.array(state)[:, None].copy(), np.empty((1000, 2, 1))
    for step, (draws, waits) in enumerate(drawn):
        gillespie._draw_variates(streams, counter + np.uint64(2 * step), draws, waits)
    uniform = (generator.random_raw((1000, 2)) >> np.uint64(12)) / 2**52
    assert (drawn[:, 0, 0] == uniform[:, 0]).all()
    assert drawn[:, 1, 0] == pytest.approx(-np.log1p(-uniform[:, 1]), rel=1e-14, abs=1e-15)


def test_a_seed_gives_one_result_whatever_the_cores_and_lanes(monkeypatch):
    sir = Experiment("sir", PEAK)
    expected = estimate(sir, 10_000, seed=3)
    assert estimate(sir, 10_000, seed=4) != expected
    monkeypatch.setattr(gillespie, "map_in_parallel", map)
    monkeypatch.setattr(gillespie, "_MAX_HISTORY_VALUES", 1000)  # forces a single lane
    assert estimate(sir, 10_000, seed=3) == expected


def test_the_toggle_switch_settles_on_either_side_equally_often():
    side = estimate(Experiment("toggle_switch", "F[0,10] G[0,10] (A > B + 10)"), 4000)
    assert 0.47 < side.probability < 0.53


def test_a_rate_that_reaches_zero_exactly_is_not_negative(write_model):
    logistic = Experiment(write_model(90, (1, "X * (1 - X / 100)")), "F[0,50] X / 100 >= 1")
    assert estimate(logistic, 100).probability == 1


@pytest.mark.parametrize(
    ("reactions", "formula", "message"),
    [
        ([(1, 1), (1, "2.5 - X")], "G[0,99] X > 0", r"reactions.r1: the rate is -0.5 .*X = 3"),
        ([(1, 0.1), (-1, 5)], "G[0,99] X > 0", "reactions.r1: it made the count of X negative"),
        ([(-1, "1 / X")], "G[0,99] X > 0", "reactions.r0: the rate is inf"),
        ([(1, "X * X")], "G[0,99] X > 0", "limit of 5,000 reactions .* exploding"),
        ([(1, 1)], "G[0,99] sqrt(3 - X) > 0", r"'sqrt\(3 - X\) > 0' evaluated to NaN"),
        ([(0.5, 1)], "X > 0", "r0.change.X: expected an integer"),
        ([(1, "k")], "X > 0", "r0.rate: unknown name 'k'"),
        ([(1, 1)], "F X > 9", "give --duration"),
    ],
)
def test_an_error_names_its_cause(write_model, reactions, formula, message):
    with pytest.raises(InputError, match=message):
        estimate(Experiment(write_model(1, *reactions, extra="max_events: 5000"), formula), 100)


def test_an_invalid_state_after_the_horizon_is_ignored(write_model):
    result = estimate(Experiment(write_model(1, (-1, 1e-9)), "G X > 0", duration=1), 100)
    assert result.probability == 1
