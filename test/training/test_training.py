"""Train on small models whose answers are known."""

import re

import numpy as np
import pytest

from npm_monitor import Monitor
from npm_monitor.io.files import find_model

FALL = """
state: {h: {range: [0, 10]}, v: {range: [0, 4]}}
flow: {h: -v, v: 2}
unsafe: h <= 0
horizon: 1
"""
CART = find_model("braking_cart").read_text()
FAST_OPTIONS = ("--labels", 3000, "--rounds", 3, "--missions", 300)


@pytest.fixture
def train(npm, tmp_path):
    def run(text, *options, name="bundle"):
        (tmp_path / "model.yaml").write_text(text)
        result = npm("train", tmp_path / "model.yaml", "-o", tmp_path / name, *options)
        result.directory = tmp_path / name
        assert result.directory.exists() == (result.code == 0)
        return result

    return run


def test_the_monitor_learns_the_boundary_within_its_labels(train, npm):
    result = train(FALL.replace("state", "name: <b>$x^$</b>\nstate"), *FAST_OPTIONS)
    monitor = Monitor.load(result.directory)
    states = np.random.default_rng(9).uniform((0, 0), (10, 4), (50_000, 2))
    margins = states[:, 0] - states[:, 1] - 1
    verdicts = monitor.check_many(states)
    assert not (verdicts.safe & (margins <= 0)).any() and verdicts.safe[margins > 0.05].all()
    low, high = monitor.margin_intervals(states, 0.9).T
    assert ((low <= margins) & (margins <= high)).mean() > 0.87 and np.median(high - low) < 2

    info = npm("info", result.directory, "--json").json()
    assert (
        info["labels"] <= 3000 and info["question"] == "reach" and 1e-3 < info["miss_bound"] < 0.03
    )
    counts = npm("evaluate", result.directory, "--samples", 20_000, "--json").json()
    assert (
        counts["samples"] == 20_000 and counts["accepted_errors"] == 0 and counts["rejected"] < 100
    )
    page = (result.directory / "report.html").read_text()
    assert (
        "&lt;b&gt;" in page and "<b>" not in page and not re.search('(src|href)="(?!data:)', page)
    )


def test_a_seed_gives_the_same_bundle_on_any_number_of_cores(train, monkeypatch):
    def train_manifest(seed):
        options = ("--labels", 600, "--rounds", 1, "--seed", seed)
        return (train(FALL, *options).directory / "manifest.json").read_text()

    first = train_manifest(1)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0})
    assert train_manifest(1) == first != train_manifest(2)


def test_a_rare_unsafe_set_with_discrete_and_badly_scaled_variables(train):
    result = train(
        """
        state: {x: {range: [0, 1e-6]}, y: {range: [-1e6, 1e6]}, lane: {values: [0, 3, 7]}}
        flow: {x: 0, y: 0}
        unsafe: lane == 3 and hypot(x * 1e6 - 0.4, y / 2e6) <= 0.031
        horizon: 1
        """,
        *("--labels", 150_000, "--rounds", 4),
    )
    states = np.random.default_rng(0).uniform((3e-7, -2e5, 3), (5e-7, 2e5, 3), (20_000, 3))
    radius = np.hypot(states[:, 0] * 1e6 - 0.4, states[:, 1] / 2e6)
    safe = Monitor.load(result.directory).check_many(states).safe
    assert not safe[radius <= 0.031].any() and safe[radius > 0.05].all()


@pytest.mark.parametrize(("limit", "label"), [(-99, "safe"), (99, "unsafe")])
def test_a_model_without_a_boundary_is_rejected(train, limit, label):
    result = train(FALL.replace("h <= 0", f"h <= {limit}"), *FAST_OPTIONS)
    assert result.code == 2 and f"sampled states are {label}" in result.err


def test_a_miss_rate_that_the_labels_cannot_support_is_refused(train):
    result = train(FALL, *FAST_OPTIONS, "--miss-rate", 1e-4)
    assert result.code == 2 and "46,050 unsafe calibration samples" in result.err


def test_a_horizon_too_short_to_stop_in_is_refused(train):
    result = train(CART.replace("horizon: 2", "horizon: 0.2"), *FAST_OPTIONS)
    assert result.code == 2 and "takeover.horizon: 0.2 is too short" in result.err


def test_a_hidden_variable_with_one_start_value_is_refused_before_any_labelling(train):
    result = train(CART.replace("gap: -v", "gap: -v - clock"), *FAST_OPTIONS)
    assert result.code == 2 and "state.clock: " in result.err and "oracle" not in result.err


def test_saturation_that_hides_a_second_wall_is_refused(train):
    result = train(CART.replace("gap <= 0", "gap <= 0 or gap >= 6"), *FAST_OPTIONS)
    assert result.code == 2 and "state.gap.saturate: states beyond the limit 4" in result.err


def test_monitoring_the_command_lets_the_cart_reverse(train, npm):
    options = (*FAST_OPTIONS, "--labels", 8000)  # only 5% of the states are unsafe
    stuck = train(
        CART.replace(", given: [cmd]", "").replace("-0.8", "-0.8 * (clock > 10)"),
        *options,
        name="any",
    )
    assert stuck.code == 0 and "takeover.given" in stuck.err
    result = train(CART, *options)
    missions = npm("simulate", result.directory, "--missions", 500, "--json").json()
    assert "stuck" not in result.err and missions["violations"] == missions["stuck"] == 0
    info = npm("info", result.directory, "--json").json()
    assert info["mission_bound"] == pytest.approx(1 - 0.009 ** (1 / 300))
    checks = info["training"]["checks"]
    assert checks["horizon_states"] - 100 >= checks["horizon_boundary_states"] >= 100
    assert checks["saturation_states"] >= 32


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("v: 0}", "v: 1.5}", "baseline cannot hold"),
        ("period: 0.05", "period: 2", "over the takeover.latency"),
    ],
)
def test_missions_that_keep_failing_are_explained(train, old, new, cause):
    result = train(CART.replace(old, new), "--labels", 8000, "--rounds", 1, "--missions", 200)
    assert result.code == 1 and cause in result.err


@pytest.mark.parametrize("method", ["paper", "passive"])
def test_the_papers_methods_give_bundles_for_the_same_monitor(train, npm, method):
    result = train(FALL, "--method", method, "--labels", 3000, "--r-fn", 2)
    info = npm("info", result.directory, "--json").json()
    assert sum(info["training"]["labels"].values()) == info["labels"] <= 3000
    counts = npm("evaluate", result.directory, "--samples", 5000, "--json").json()
    assert counts["false_positives"] + counts["false_negatives"] < 25 and counts["rejected"] < 1000
