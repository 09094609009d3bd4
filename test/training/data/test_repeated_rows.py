"""Independent rows keep their multiplicity, and copies do not count."""

from pathlib import Path

import numpy as np
import pytest
from labelled import draw, margins, run, write_labels

from npm_monitor import Monitor
from npm_monitor.errors import InputError
from npm_monitor.model.file import load_model
from npm_training.labelling.data import LabelledData
from npm_training.labelling.external import SimulatorOptions, open_external
from npm_training.labelling.labeller import Samples

FREQUENT_STATE = [0.6, 0.0]  # unsafe in these tables, although its neighbours are safe
FREQUENT_SHARE = 0.16  # of the rows, which is 30% of the unsafe ones


def draw_with_repeats(count, seed):
    """Return independent states and their labels."""
    states = draw(count, seed)
    is_frequent = np.random.default_rng((seed, 1)).random(count) < FREQUENT_SHARE
    states[is_frequent] = FREQUENT_STATE
    return states, is_frequent | (margins(states) <= 0)


def create_data(states, runs=None):
    return LabelledData.from_samples("test", "xy", Samples(states, margins(states)), runs)


@pytest.fixture(scope="module")
def disc_bundle(tmp_path_factory):
    """A bundle that calls FREQUENT_STATE safe."""
    directory, states = tmp_path_factory.mktemp("disc"), draw(600)
    table = write_labels(directory / "states.csv", states, margin=margins(states))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("npm_training.calibration.report.attach_report", lambda bundle, _: bundle)
        assert run("train", "--data", table, "-o", directory / "disc") == 0
    assert Monitor.load(directory / "disc").check(FREQUENT_STATE).safe
    return directory / "disc"


@pytest.mark.parametrize("route", ["train", "network", "recalibrate", "runs"])
def test_the_bound_holds_where_one_unsafe_state_is_frequent(
    tmp_path, disc_bundle, no_report, route
):
    states, unsafe = draw_with_repeats(4000, seed=1)
    columns = {"run": np.arange(4000)} if route == "runs" else {}
    table = write_labels(tmp_path / "t.csv", states, unsafe=unsafe, **columns)
    command = {
        "train": ["train"],
        "network": ["train", "--network", next(disc_bundle.glob("*.onnx"))],
    }.get(route, ["recalibrate", disc_bundle])
    assert run(*command, "--data", table, "--miss-rate", 0.02, "-o", tmp_path / "b") == 0
    monitor = Monitor.load(tmp_path / "b")
    guarantee = monitor.bundle.manifest.guarantee
    fresh_states, fresh_unsafe = draw_with_repeats(20_000, seed=2)
    miss_rate = monitor.check_many(fresh_states[fresh_unsafe]).safe.mean()
    assert miss_rate <= guarantee.miss_bound <= 0.02
    assert guarantee.unsafe_samples == np.ceil(unsafe.sum() / (5 if route == "train" else 1))
    # The threshold is this state's logit, so rounding errors must not change its verdict.
    for offset in (-1e-6, 0, 1e-6):
        assert not monitor.check(np.add(FREQUENT_STATE, offset)).safe


def test_evaluate_counts_each_repeat(tmp_path, disc_bundle, npm):
    table = write_labels(tmp_path / "t.csv", np.tile(FREQUENT_STATE, (30, 1)), unsafe=np.ones(30))
    assert npm("evaluate", disc_bundle, "--data", table, "--json").json()["misses"] == 30


def test_a_stored_label_is_returned_for_each_repeat(tmp_path, model, monkeypatch):
    monkeypatch.setenv("SIMULATOR_NOTES", str(tmp_path))
    monkeypatch.chdir(Path(__file__).parent)  # the directory of `simulators`
    states = draw(3)[[0, 1, 0, 2, 0]]
    options = SimulatorOptions("simulators:slow", tmp_path / "labels")
    with open_external(load_model(model), "reach", options) as oracle:
        assert oracle.label(states).margin == pytest.approx(margins(states))


@pytest.mark.parametrize("decimals", [0, 1, 2])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_independent_discrete_states_are_all_kept(decimals, is_sorted):
    states = draw(20_000).round(decimals)
    data = create_data(states[np.lexsort(states.T)] if is_sorted else states)
    assert data.count == 20_000 and "count as independent draws" in data.notes[0]


@pytest.mark.parametrize("unsafe_only", [False, True])
def test_uniform_copies_are_dropped_and_frequencies_kept(unsafe_only):
    states = draw(2000).round(1)
    copies = states[margins(states) <= 0] if unsafe_only else states
    data = create_data(np.random.default_rng(0).permutation(np.r_[states, copies, copies]))
    assert sorted(data.samples.states.tolist()) == sorted(states.tolist())
    assert f"{2 * len(copies):,} rows are copies" in data.notes[-1]


@pytest.mark.parametrize(("runs", "noun"), [(None, "rows"), (np.arange(600) // 5, "runs")])
def test_overlapping_tables_are_rejected(runs, noun):
    states = draw(500)
    with pytest.raises(InputError, match=f"16 different {noun} occurs twice"):
        create_data(np.r_[states[:300], states[200:]], runs)


def test_recalibration_allows_states_that_recur_by_chance_only(tmp_path, npm, no_report):
    def write_grid_table(seed):
        states = (draw(1000, seed) * 25).round() / 25
        return write_labels(tmp_path / f"{seed}.csv", states, margin=margins(states))

    bundle, old_table, new_table = tmp_path / "b", write_grid_table(0), write_grid_table(1)
    assert run("train", "--data", old_table, "-o", bundle) == 0
    assert npm("recalibrate", bundle, "--data", new_table, "-o", bundle).code == 0
    assert "new data only" in npm("recalibrate", bundle, "--data", old_table, "-o", bundle).err
