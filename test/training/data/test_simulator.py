"""A user's simulator as the oracle."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from labelled import MODEL, assert_good, draw, margins, run

from npm_monitor.errors import Failure, InputError
from npm_monitor.model.file import load_model
from npm_training.labelling.external import SimulatorOptions, open_external
from npm_training.labelling.store import FORMAT, open_store
from paths import ROOT

SMALL_BUDGET = "--labels", "500", "--rounds", "2"
TIMEOUT_SECONDS = 120


@pytest.fixture(autouse=True)
def set_simulator_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("SIMULATOR_NOTES", str(tmp_path))
    monkeypatch.chdir(Path(__file__).parent)  # where the simulators are found


@pytest.fixture(scope="module")
def reference_directory(tmp_path_factory):
    """The directory of an uninterrupted run."""
    directory = tmp_path_factory.mktemp("undisturbed")
    (directory / "disc.yaml").write_text(MODEL)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SIMULATOR_NOTES", str(directory))
        assert run(*get_train_arguments(directory)) == 0
    return directory


def get_train_arguments(directory, oracle="simulators:slow"):
    return (
        "train",
        directory / "disc.yaml",
        "--oracle",
        oracle,
        "-o",
        directory / "bundle",
        *SMALL_BUDGET,
    )


def read_requested_states(directory):
    return (directory / "asked").read_text().splitlines()


def read_bundle_files(directory):
    return {path.name: path.read_bytes() for path in (directory / "bundle").iterdir()}


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_for_hang(directory):
    """Wait for the simulator to hang, and return its pid and its parent's pid."""
    wait_until((directory / "hanging").exists)
    return map(int, (directory / "hanging").read_text().split())


def open_simulator(model, name, **options):
    store = model.with_name("labels")
    return open_external(
        load_model(model), "reach", SimulatorOptions(f"simulators:{name}", store, **options)
    )


def test_margins_give_a_good_bundle_within_the_cap(reference_directory):
    manifest = assert_good(reference_directory / "bundle", errors=0.01)
    assert len(read_requested_states(reference_directory)) <= manifest.labels <= 500
    assert "The labels of simulators:slow are right." in manifest.guarantee.assumptions


def test_boolean_labels_train_and_simulator_output_goes_to_stderr(
    tmp_path, model, no_report, capfd
):
    assert run(*get_train_arguments(tmp_path, "simulators:labels"), "--labels", 3000) == 0
    assert assert_good(tmp_path / "bundle", errors=0.01).margin_scale is None
    out, err = capfd.readouterr()
    assert "'s chatter" in err and "'s chatter" not in out


def test_a_killed_run_repeats_no_label_and_gives_the_same_bundle(
    tmp_path, model, reference_directory
):
    (tmp_path / "hang").write_text("250")
    with subprocess.Popen(
        [sys.executable, "-m", "npm_monitor", *get_train_arguments(tmp_path)]
    ) as process:
        try:
            simulator, _ = wait_for_hang(tmp_path)
        finally:
            process.kill()
    wait_until(lambda: has_exited(simulator))
    assert 250 <= len(read_requested_states(tmp_path)) < 300 and not (tmp_path / "bundle").exists()
    assert run(*get_train_arguments(tmp_path), "--workers", 2) == 0
    assert sorted(read_requested_states(tmp_path)) == sorted(
        read_requested_states(reference_directory)
    )
    assert read_bundle_files(tmp_path) == read_bundle_files(reference_directory)


def test_a_dask_cluster_that_loses_a_worker_gives_the_same_bundle(
    tmp_path, model, reference_directory
):
    distributed = pytest.importorskip("distributed")
    (tmp_path / "hang").write_text("250")
    local = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path)}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster:
        pids, killed = [nanny.pid for nanny in cluster.workers.values()], []

        def kill_worker():
            _, worker = wait_for_hang(tmp_path)
            assert worker in pids
            os.kill(worker, signal.SIGKILL)
            killed.append(worker)

        threading.Thread(target=kill_worker, daemon=True).start()
        assert run(*get_train_arguments(tmp_path), "--scheduler", cluster.scheduler_address) == 0
    assert killed
    assert read_bundle_files(tmp_path) == read_bundle_files(reference_directory)
    # Dask may run again a call whose result the killed worker had not yet returned.
    assert set(read_requested_states(tmp_path)) == set(read_requested_states(reference_directory))
    assert (
        len(read_requested_states(tmp_path)) <= len(read_requested_states(reference_directory)) + 16
    )


def test_a_failure_is_retried_and_affects_only_its_own_state(tmp_path, model):
    states = np.c_[[0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6], np.zeros(7)]
    expected = [1, -np.inf, -np.inf, -np.inf, 0.6, -np.inf, 0.4]
    with open_simulator(model, "fragile", timeout=0.7, workers=2, batch=2) as source:
        assert source.label(states).margin == pytest.approx(expected)
        assert "failed on 4 of 7 states" in source.describe_failures()[0]
    attempt_counts = [
        read_requested_states(tmp_path).count(f"{x} 0.0") for x in (0.1, 0.2, 0.3, 0.4)
    ]
    assert attempt_counts == [3, 3, 3, 2]
    wait_until(lambda: has_exited(int((tmp_path / "helper").read_text())))
    before = read_requested_states(tmp_path)
    with open_simulator(model, "fragile") as source:
        assert source.label(states).margin == pytest.approx(expected)
    assert read_requested_states(tmp_path) == before


def test_a_simulator_outage_stops_the_run_and_stores_no_failure(tmp_path, model):
    states = draw(100)
    with open_simulator(model, "down") as source:
        source.label(states[:10])
        (tmp_path / "down").touch()
        with pytest.raises(Failure, match="no licence server"):
            source.label(states)
    (tmp_path / "down").unlink()
    with open_simulator(model, "down") as source:
        assert (source.label(states).margin == margins(states)).all()
    assert len(read_requested_states(tmp_path)) == 100


@pytest.mark.parametrize(
    ("oracle", "message"),
    [
        ("simulators.py", "package.module:function"),
        ("no_such_module:f", "No module named"),
        ("simulators:np", "not a function"),
        ("simulators:too_few", "one margin"),
        ("simulators:labels_as_floats", "return labels as bools"),
    ],
)
def test_an_invalid_oracle_is_rejected(tmp_path, model, npm, oracle, message):
    result = npm(*get_train_arguments(tmp_path, oracle))
    assert result.code == 2 and message in result.err


def test_a_truncated_store_keeps_its_complete_records(tmp_path):
    path, states, identity = tmp_path / "labels", draw(3), ("sim:f", "digest", {})
    with open_store(path, *identity) as store:
        for state in states[:2, None]:
            store.add(state, margins(state), "margins")
    content = path.read_bytes()
    for length in range(content.index(b"format"), len(content) + 1):
        path.write_bytes(content[:length])
        with open_store(path, *identity) as store:
            kept_count = len(store)
            store.add(states[2:], margins(states[2:]), "margins")
        assert kept_count == max(0, content[: length + 1].count(b"\n") - 1)
        with open_store(path, *identity) as store:
            known = states[[*range(kept_count), 2]]
            assert (store.get_margins(known) == margins(known)).all()


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_labels_of_a_released_store_are_reused(model, tmp_path, version):
    shutil.copy(ROOT / f"test/released/store_{version}.labels", tmp_path / "labels")
    with open_simulator(model, "margins", same_oracle=True) as oracle:
        assert oracle.label(draw(11)).margin == pytest.approx(margins(draw(11)))
    assert len(read_requested_states(tmp_path)) == 1


def test_a_store_serves_one_oracle_model_and_run(tmp_path):
    path, states = tmp_path / "labels", draw(2)

    def count_labels(*identity):
        with open_store(path, *identity) as store:
            return len(store)

    with open_store(path, "sim:f", "digest", {}) as store:
        store.add(states, margins(states), "margins")
        with pytest.raises(InputError, match="in use"):
            count_labels("sim:f", "digest", {})
    for identity, message in [
        (("sim:g", "digest", {}), "another oracle"),
        (("sim:f", "digest", {"horizon": 2}), "another model"),
        (("sim:f", "edited", {}), "--same-oracle"),
    ]:
        with pytest.raises(InputError, match=message):
            count_labels(*identity)
    assert count_labels("sim:f", "edited", {}, True) == count_labels("sim:f", "edited", {}) == 2
    path.write_text("my notes")
    with pytest.raises(InputError, match="not a store"):
        count_labels("sim:f", "digest", {})
    assert path.read_text() == "my notes"
