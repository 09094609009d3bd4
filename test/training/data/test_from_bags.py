"""`train --bags` and `recalibrate --bags`."""

import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npm_monitor import Monitor
from npm_training.labelling.recordings import compute_labels
from recordings import create_joint_state, write_bag

PARAMS = """
/**:
  ros__parameters:
    state:
      x: {topic: /joints, value: "position['x']", timeout: 0.2}
      v: {topic: /joints, value: "position['v']", timeout: 0.2}
"""
LABELS = "--unsafe", "x >= 1", "--horizon", 1


def write_runs(directory, count, seed):
    """Write carts at steady speeds. Within a horizon of 1, x + v >= 1 is unsafe."""
    rng, times = np.random.default_rng(seed), np.arange(50) / 10
    return [
        write_bag(
            directory / f"run{seed}_{index}",
            [(t, "/joints", create_joint_state(t, x=x + v * t, v=v)) for t in times.tolist()],
        )
        for index, (x, v) in enumerate(rng.uniform((-0.5, 0.1), (0, 0.6), (count, 2)).tolist())
    ]


@pytest.fixture
def params(tmp_path):
    (path := tmp_path / "params.yaml").write_text(PARAMS)
    return "--params", path


def test_runs_give_a_bundle_whose_bound_counts_runs(tmp_path, npm, params, no_report):
    bags, bundle = write_runs(tmp_path, 40, 0), tmp_path / "cart"
    result = npm("train", "--bags", *bags, *params, *LABELS, "-o", bundle)
    assert result.code == 0 and "unsafe runs has a state wrongly called safe" in result.out
    monitor = Monitor.load(bundle)
    guarantee = monitor.bundle.manifest.guarantee
    assert guarantee.over == "runs" and 8 < guarantee.unsafe_samples <= 16
    assert guarantee.miss_bound == pytest.approx(1 - 0.01 ** (1 / guarantee.unsafe_samples))
    verdicts = monitor.check_many([[0.3, 0.5], [0.7, 0.5], [0.55, 0.3], [0.85, 0.3]])
    assert verdicts.safe.tolist() == [True, False, True, False]
    assert monitor.check([1.7, 0.12]).rejected  # no slow cart came so far

    new_bags = write_runs(tmp_path, 12, 1)
    hindsight = npm("replay", bundle, *new_bags, *params, "--json").json()["hindsight"]
    assert hindsight["warned"] > 5 and hindsight["missed"] == 0
    assert npm("recalibrate", bundle, "--bags", *new_bags, *params, "-o", bundle).code == 0
    recalibrated = Monitor.load(bundle).bundle.manifest
    assert recalibrated.guarantee.over == "runs" and recalibrated.horizon == 1
    assert recalibrated.guarantee.unsafe_samples == hindsight["warned"]
    assert "new data only" in npm("recalibrate", bundle, "--bags", *bags, *params, "-o", bundle).err


def test_equal_runs_count_unless_their_times_show_a_copy(tmp_path, npm, params, no_report):
    times = (np.arange(30) / 10).tolist()
    bags = [
        write_bag(
            tmp_path / f"run{start}",
            [(start + t, "/joints", create_joint_state(start + t, x=t / 2, v=0.5)) for t in times],
        )
        for start in range(0, 50, 10)
    ]
    arguments = *params, *LABELS, "-o", tmp_path / "b"
    assert npm("train", "--bags", *bags, *arguments).code == 0
    assert Monitor.load(tmp_path / "b").bundle.manifest.guarantee.unsafe_samples == 2  # of 5 runs
    result = npm("train", "--bags", *bags, shutil.copytree(bags[0], tmp_path / "copy"), *arguments)
    assert result.code == 2 and "copy has the same times and states as" in result.err


def test_unsupported_bag_options_are_rejected(tmp_path, npm, params):
    (bag,) = write_runs(tmp_path, 1, 1)
    for arguments, message in [
        ((bag, *params, *LABELS[:2]), "need --horizon"),
        ((bag, *LABELS), "needs --params"),
        ((bag, *params, *LABELS), "at least 2 unsafe runs"),
        ((bag, bag, *params, *LABELS), "give each recording once"),
        ((bag, *params, "--unsafe", "x > 9", "--horizon", 60), "no whole horizon"),
        ((bag, *params, "--unsafe", "z > 1", "--horizon", 1), "'z'"),
        ((bag, *params, *LABELS, "--question", "takeover"), "only what happened"),
    ]:
        result = npm("train", "--bags", *arguments, "-o", tmp_path / "b")
        assert result.code == 2 and message in result.err
    result = npm("recalibrate", "water_tank", "--bags", bag, "-o", tmp_path / "b")
    assert result.code == 2 and "takeover bundle" in result.err


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.integers(1, 40), st.integers(1, 12), st.integers(0, 1000))
def test_labels_match_a_naive_loop(count, horizon, seed):
    rng = np.random.default_rng(seed)
    time = np.cumsum(rng.integers(1, 4, count)).astype(float)
    margins, is_usable = rng.normal(1.5, 1, count), rng.random(count) > 0.05
    takeovers = rng.uniform(0, time[-1], rng.integers(2))
    expected = []
    for start, fresh in zip(time, is_usable, strict=True):
        within = (time >= start) & (time <= start + horizon)
        has_takeover = ((takeovers >= start) & (takeovers <= start + horizon)).any()
        is_observed = is_usable[within].all() and not has_takeover and start + horizon <= time[-1]
        min_margin = margins[within].min()
        expected.append(
            np.sign(min_margin) if fresh and (is_observed or min_margin <= 0) else np.nan
        )
    np.testing.assert_array_equal(
        compute_labels(time, margins, is_usable, takeovers, horizon), expected
    )


def test_each_run_of_a_bag_with_clock_resets_is_labelled_separately(tmp_path, npm, params):
    rows = [
        (t / 10, "/joints", create_joint_state(t / 10, x=x, v=0.1))
        for x in (0, 2)
        for t in range(50)
    ]
    bag = write_bag(tmp_path / "bag", rows)
    log = npm("train", "--bags", bag, *params, *LABELS, "-o", tmp_path / "cart").err
    assert "(run 1): 40 of 50 states labelled, 0 unsafe" in log
    assert "(run 2): 50 of 50 states labelled, 50 unsafe" in log
