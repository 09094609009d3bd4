"""`train --data` and `recalibrate --data`."""

import shutil

import numpy as np
import pytest
import torch
from labelled import assert_good, draw, margins, run, write_labels

from npm_monitor import Monitor
from npm_monitor.errors import InputError
from npm_monitor.model.file import load_model
from npm_monitor.monitor.bundle import read_bundle
from npm_training.labelling.csv_data import read_data
from npm_training.labelling.data import LabelledData
from npm_training.labelling.labeller import Samples
from npm_training.networks.logistic import compute_jacobian
from npm_training.networks.marquardt import apply_step
from npm_training.networks.mlp import Activation, Mlp


@pytest.fixture(scope="module")
def trained_bundle(tmp_path_factory):
    """A bundle from labels with a hole at the origin. `states.csv` is in its parent directory."""
    directory, states = tmp_path_factory.mktemp("trained"), draw(2500)
    table = write_labels(directory / "states.csv", states[margins(states) < 0.7])
    assert run("train", "--data", table, "-o", directory / "disc") == 0
    return directory / "disc"


def test_labels_alone_give_a_good_bundle_that_rejects_what_they_do_not_cover(trained_bundle):
    monitor, states = Monitor.load(trained_bundle), draw(50_000, seed=1)
    states = states[margins(states) < 0.7]
    verdicts, unsafe = monitor.check_many(states), margins(states) <= 0
    assert (verdicts.predicted_unsafe != unsafe).mean() < 0.005
    assert verdicts.safe[unsafe].mean() <= monitor.bundle.manifest.guarantee.miss_bound < 0.03
    assert verdicts.safe[~unsafe].mean() > 0.95
    assert monitor.check({"y": 0, "x": 0.6}).safe
    assert monitor.check([0, 0]).reason == "outside the domain: far from the data"
    assert "fresh unsafe states" in (trained_bundle / "report.html").read_text()


def test_margins_are_used_and_a_model_gives_names_and_ranges(tmp_path, model, npm, no_report):
    states = np.r_[draw(1500), [[5, 5]]]
    table = write_labels(tmp_path / "t.csv", states, margin=margins(states), note=["a"] * 1501)
    model.write_text(f"{model.read_text()}parameters: {{mass: {{default: 1, range: [1, 2]}}}}\n")
    result = npm("train", model, "--data", table, "--set", "mass=1.5", "-o", tmp_path / "b")
    assert "1 of 1,501 states were left out" in result.err
    manifest = assert_good(tmp_path / "b", errors=0.003)
    assert manifest.name == "disc" and manifest.margin_scale
    assert manifest.model["constants"] == {"mass": 1.5} and "parameters" not in manifest.model


def test_recalibration_keeps_the_network_and_follows_a_changed_plant(
    tmp_path, trained_bundle, no_report
):
    def compute_shifted_margins(states):
        return margins(states) - 0.02

    states, fresh = draw(6000, seed=2), draw(50_000, seed=3)
    table = write_labels(tmp_path / "new.csv", states, unsafe=compute_shifted_margins(states) <= 0)
    directory = shutil.copytree(trained_bundle, tmp_path / "b")
    assert (
        run("recalibrate", directory, "--data", table, "-o", directory, "--miss-rate", 0.005) == 0
    )
    old, new = Monitor.load(trained_bundle), Monitor.load(directory)
    before, after = (
        m.check_many(fresh[compute_shifted_margins(fresh) <= 0]).safe.mean() for m in (old, new)
    )
    assert after <= new.bundle.manifest.guarantee.miss_bound <= 0.005 < before
    assert new.bundle.network == old.bundle.network
    assert new.check([0.5, 0]).safe and new.check([0, 0]).rejected


def test_recalibration_rejects_training_data_and_too_few_samples(tmp_path, trained_bundle, npm):
    repeated = npm(
        "recalibrate",
        trained_bundle,
        "--data",
        trained_bundle.with_name("states.csv"),
        "-o",
        trained_bundle,
    )
    assert repeated.code == 2 and "give new data only" in repeated.err
    table = write_labels(tmp_path / "few.csv", draw(100, seed=4))
    too_small = npm(
        "recalibrate", trained_bundle, "--data", table, "-o", trained_bundle, "--miss-rate", 0.001
    )
    assert too_small.code == 2 and "4,603 unsafe calibration samples" in too_small.err


def test_recalibrating_a_takeover_bundle_drops_the_claim_on_missions(tmp_path, npm, no_report):
    old = read_bundle("water_tank").manifest
    states = np.random.default_rng(0).uniform(4.5, 5.5, (2000, 3))
    unsafe = Monitor.load("water_tank").check_many(states).predicted_unsafe
    table = tmp_path / "t.csv"
    np.savetxt(table, np.c_[states, unsafe], delimiter=",", header="x1,x2,x3,unsafe")
    assert (
        "missions is gone"
        in npm("recalibrate", "water_tank", "--data", table, "-o", tmp_path / "b").err
    )
    new = read_bundle(tmp_path / "b").manifest
    assert old.guarantee.mission_bound and not new.guarantee.mission_bound
    assert (new.latency, new.model, new.guarantee.unsafe_samples) == (
        old.latency,
        old.model,
        unsafe.sum(),
    )
    assert new.thresholds.unsafe_above >= old.thresholds.unsafe_above


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("x,y,unsafe\n0.5,-1.25,0\n2,0.001,1\n", "utf-8"),
        ("x;y;Unsafe\r\n0,5;-1,25;FALSE\r\n;;\r\n2;1,00E-03;TRUE\r\n", "utf-8-sig"),
        ("Trial of Monday\n\nx\ty\tunsafe\t\n0.5\t-1.25\t0\t\n2\t1e-3\t1\t\n", "utf-16"),
        (
            "% x y unsafe\n   5.0e-01  -1.25e+00   0.0e+00\n   2.0e+00   1.0e-03   1.0e+00\n",
            "ascii",
        ),
        ("id,x,y,unsafe,Remarks\n1,0.5,-1.25,0,checked\n2,2,0.001,1,\n", "utf-8"),
        (',"x","y","margin"\n0,0.5,-1.25,1\n1,2,0.001,-1\n', "cp1252"),
    ],
)
def test_common_table_formats_are_parsed(tmp_path, text, encoding):
    (path := tmp_path / "t.csv").write_bytes(text.encode(encoding))
    data = read_data(path)
    assert data.names == ("x", "y")
    assert data.samples.states.tolist() == [[0.5, -1.25], [2, 0.001]]
    assert data.samples.unsafe.tolist() == [False, True]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2,0\n3,4,1\n", "needs a header row"),
        ("x,unsafe\n", "no labelled states"),
        ("x,unsafe\n1,0\n,1\n", "line 3, column 'x'"),
        ("x,unsafe\n1,0\n2,2\n", "neither 0 nor 1"),
        ("x,unsafe,margin\n1,0,-1\n", "contradicts"),
        ("run,x,margin\na,1,2\nTotal,1,2\n", "line 3 sums up"),
        ("x,x,unsafe\n1,2,0\n", "twice"),
        ('x,unsafe\n"1,234",0\n', "thousands separator"),
        ("x;y;unsafe\n0,5;1.200;0\n2;800;1\n", "'1.200' may have a decimal point or"),
    ],
)
def test_an_invalid_or_ambiguous_table_is_rejected(tmp_path, text, message):
    (path := tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_data(path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "give a MODEL"),
        ("--data t.csv", "no state is safe"),
        ("--data t.csv --rounds 0", "--rounds needs an oracle"),
        ("--data t.csv --horizon 1", "--horizon belongs to --bags"),
        ("--data t.csv --question takeover", "give a MODEL with its latency"),
        ("--data t.csv --set a=1", "--set needs a MODEL"),
        ("disc.yaml --set a=1", "no parameter or constant 'a'"),
        ("disc.yaml --workers 2", "--workers belongs to --oracle"),
        ("disc.yaml", "give --oracle, --data or --bags"),
        ("disc.yaml --oracle a:b --store b/labels", "keep it outside"),
    ],
)
def test_invalid_arguments_are_rejected(tmp_path, model, monkeypatch, npm, arguments, message):
    monkeypatch.chdir(tmp_path)
    write_labels(tmp_path / "t.csv", draw(50) + 9)
    result = npm("train", "-o", "b", *arguments.split())
    assert result.code == 2 and message in result.err and not (tmp_path / "b").exists()


def test_copies_and_rows_of_one_run_never_straddle_the_split():
    states = np.tile(draw(300), (2, 1))
    for runs, units in ((None, 300), (np.arange(600) // 10, 30)):
        data = LabelledData.from_samples("test", "xy", Samples(states, margins(states)), runs)
        training, held_out = data.split(0.3, np.random.default_rng(0))
        assert training.count + held_out.count == data.count == units
        assert not np.isin(training.samples.states, held_out.samples.states).any()
        assert held_out.unsafe_count == np.ceil(0.3 * data.unsafe_count)


def test_a_recording_without_runs_gets_a_warning(tmp_path):
    walk = np.cumsum(draw(1000), axis=0) / 20
    assert "column 'run'" in read_data(write_labels(tmp_path / "t.csv", walk)).notes[0]
    assert not read_data(write_labels(tmp_path / "t.csv", draw(1000))).notes
    runs = read_data(write_labels(tmp_path / "t.csv", walk, run=np.repeat(list("abcd"), 250)))
    assert (runs.names, runs.unit_kind, runs.count, runs.notes) == (("x", "y"), "runs", 4, ())


@pytest.mark.parametrize(
    ("hidden_sizes", "activation"), [((4,), Activation.EXP), ((3, 5), Activation.SILU)]
)
def test_the_jacobian_matches_finite_differences(hidden_sizes, activation):
    network = Mlp.create_random(2, hidden_sizes, 1, np.random.default_rng(0), activation)
    x = draw(7).T.astype(np.float32)
    forward, backward = (
        np.array([apply_step(network, -step)(torch.from_numpy(x)).numpy() for step in steps])
        for steps in (sign * 1e-2 * np.eye(len(network.weights)) for sign in (1, -1))
    )
    assert compute_jacobian(network, x, np.ones(7, np.float32)) == pytest.approx(
        (forward - backward) / 2e-2, abs=1e-3
    )


def test_a_model_pasted_from_a_web_page_is_read(model):
    model.write_text(model.read_text().replace(" ", "\N{NO-BREAK SPACE}"), encoding="utf-8")
    assert list(load_model(model).read) == ["x", "y"]
