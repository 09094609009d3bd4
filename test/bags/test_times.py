"""Equal, zero, postdated and restarting times."""

import csv

import numpy as np
import pytest

from npm_monitor.bags import time_index
from npm_monitor.bags.bag import open_bag
from npm_monitor.bags.outliers import correct_outliers
from npm_monitor.bags.resets import find_resets
from recordings import (
    EPOCH,
    create_header,
    create_joint_state,
    create_message,
    create_state_rows,
    write_bag,
    write_recording,
)

X_BINDING = {"topic": "/state", "value": "position['x']"}
ZERO_RECEIVE_TIME = -EPOCH // 10**9  # the time in seconds whose receive time is 0
RAMP = np.linspace(0, 1.2, 300).tolist()  # one violation, with a warning
parametrize_storage = pytest.mark.parametrize("storage", ["MCAP", "SQLITE3", "ROS1"])


def create_transform(time, parent, child, x=0.0):
    pose = create_message(
        "geometry_msgs/Transform",
        create_message("geometry_msgs/Vector3", x, 0.0, 0.0),
        create_message("geometry_msgs/Quaternion", 0.0, 0.0, 0.0, 1.0),
    )
    stamped = create_message(
        "geometry_msgs/TransformStamped", create_header(time, parent), child, pose
    )
    return create_message("tf2_msgs/TFMessage", [stamped])


def read_values(path):
    with open_bag(path) as bag:
        topics = {topic: topic for topic in bag.topics}
        return [[m.position[0] for _, _, m in bag.read_run(run, topics)] for run in bag.runs]


@parametrize_storage
def test_messages_with_one_receive_time_keep_their_recorded_order(storage, tmp_path):
    rows = [(i // 70, "/b" if i % 3 else "/a", create_joint_state(0, x=i)) for i in range(700)]
    bag = write_recording(tmp_path / "bag", storage, rows[:300], rows[300:])
    assert read_values(bag) == [list(range(700))]


@parametrize_storage
@pytest.mark.parametrize("split", [None, 300, 450])
def test_clock_resets_give_separate_runs_in_recorded_order(
    storage, split, tmp_path, command, cart, params
):
    rows = (
        create_state_rows(RAMP)
        + create_state_rows([0.1] * 400, start=0.01)
        + create_state_rows([0.2] * 100, start=-3)
    )
    parts = [rows[:split], rows[split:]] if split else [rows]
    bag, csv_path = write_recording(tmp_path / "bag", storage, *parts), tmp_path / "out.csv"
    reports = "--csv", csv_path, "--html", tmp_path / "out.html"
    result = command("replay", cart(), bag, "--fail-on-miss", *reports)
    assert (result["hindsight"]["warned"], result["hindsight"]["violations"]) == (1, 1)
    assert [run["decisions"] for run in result["bags"]] == [300, 400, 100]
    assert list(csv.DictReader(csv_path.read_text().splitlines()))[-1]["bag"] == f"{bag} (run 3)"
    probed = command("probe", bag, "--params", params(state={"x": X_BINDING}))
    assert probed["duration"] == pytest.approx(15.94)
    assert probed["bindings"]["x"]["rate"] == pytest.approx(50, abs=0.01)
    assert probed["bindings"]["x"]["least_timeout"] == pytest.approx(0.02, abs=2e-6)


@pytest.mark.parametrize("reset_index", [255, 256, 257, 700])
def test_resets_and_outliers_are_found_across_batches(reset_index, tmp_path, monkeypatch):
    monkeypatch.setattr(time_index, "_BATCH_SIZE", 200)
    rows = create_state_rows(range(reset_index)) + create_state_rows(range(1000))
    rows[511:513] = [(ZERO_RECEIVE_TIME, *row[1:]) for row in rows[511:513]]
    bag = write_bag(tmp_path / "bag", rows, "SQLITE3")
    assert read_values(bag) == [list(range(reset_index)), list(range(1000))]


def test_static_transforms_persist_across_a_reset(tmp_path, command, cart, params):
    run = [(t / 50, "/tf", create_transform(t / 50, "odom", "base", 0.1)) for t in range(100)]
    static = (0, "/tf_static", create_transform(0, "map", "odom", 0.2))
    file = params(state={"x": {"tf": ["map", "base"], "value": "translation.x"}})
    bag = write_bag(tmp_path / "bag", [static, *run, *run])
    result = command("replay", cart(), bag, "--params", file)
    assert (result["decisions"], result["faults"]) == (200, 0)


@parametrize_storage
@pytest.mark.parametrize("outlier", [ZERO_RECEIVE_TIME, 10**9, -5000])
@pytest.mark.parametrize("indices", [[0], [100], [499], [0, 1, 2, 50, 51, 498, 499]])
def test_an_outlying_receive_time_hides_no_late_message(
    storage, outlier, indices, tmp_path, command, cart
):
    rows = [
        (
            outlier if i in indices else i / 100,
            "/state",
            create_joint_state(i / 100 - 2 * (i >= 300), x=0.1),
        )
        for i in range(500)
    ]
    expected = [(i / 100, *row[1:]) for i, row in enumerate(rows)]
    result, reference = (
        command("replay", cart(), write_recording(tmp_path / name, storage, content))
        for name, content in (("bag", rows), ("reference", expected))
    )
    assert result["duration"] == pytest.approx(4.99, abs=1e-5)
    assert result["faults"] == reference["faults"] > 100
    assert result["decisions"] == reference["decisions"]
    assert f"{len(indices)} messages have a receive time" in result["bags"][0]["notes"][0]


def test_one_receive_time_of_0_leaves_5_seconds_and_100_faults(tmp_path, command, cart):
    rows = [(i / 100, "/state", create_joint_state(i / 100, x=0.1)) for i in range(100)]
    rows += [(1.5 + i / 100, "/state", create_joint_state(1 + i / 100, x=0.1)) for i in range(99)]
    rows += [
        (2.5 + i / 100, "/state", create_joint_state(2.5 + i / 100, x=0.1)) for i in range(251)
    ]
    rows[50] = (ZERO_RECEIVE_TIME, *rows[50][1:])
    result = command("replay", cart(), write_bag(tmp_path / "bag", rows))
    assert (result["duration"], result["faults"]) == (5, 100)  # 99 late messages and one timeout


@pytest.mark.parametrize(
    ("seconds", "reset_indices"),
    [
        ([0, 0, 0, *np.arange(1, 50) / 10], []),  # simulation time from 0
        ([0, 5, 10, 15], []),
        ([*np.arange(50) / 10, 100], []),  # a gap
        ([*np.arange(50) / 10, 2, *np.arange(50, 99) / 10], []),  # one message written late
        ([*np.arange(50) / 10, 0, 0, *np.arange(1, 50) / 10], [50]),
        ([1, 2, 3] * 3, [3, 6]),
        ([*np.arange(500) / 10, *(1.7e9 + np.arange(500) / 10)], [500]),  # the clock is set
    ],
)
def test_plausible_times_are_kept(seconds, reset_indices):
    times, channels = (np.array(seconds) * 1e9).astype(np.int64), np.zeros(len(seconds), np.int64)
    assert correct_outliers(times, channels).tolist() == times.tolist()
    assert find_resets(times, channels) == reset_indices


@parametrize_storage
def test_a_bag_written_topic_by_topic_is_one_run(storage, tmp_path):
    rows = [(i / 50, "/ab"[: 2 + i % 2], create_joint_state(0, x=i)) for i in range(600)]
    assert read_values(write_recording(tmp_path / "a", storage, rows[::2] + rows[1::2])) == [
        list(range(600))
    ]


@pytest.mark.parametrize("has_odometry", [True, False])
def test_postdated_transforms_need_the_localisers_period(
    has_odometry, tmp_path, command, cart, params
):
    rows = []
    for step in range(250):
        if step % 10 == 0:
            rows.append((step / 50, "/tf", create_transform(step / 50 + 1, "map", "odom")))
        rows.append((step / 50, "/tf", create_transform(step / 50, "odom", "base")))
    bag = write_bag(tmp_path / "bag", rows)
    binding = {"tf": ["map", "base" if has_odometry else "odom"], "value": "translation.x"}
    statistics = command("probe", bag, "--params", params(state={"x": binding}))["bindings"]["x"]
    assert statistics["least_timeout"] == pytest.approx(0.2, abs=2e-6)
    file = params(state={"x": binding | {"timeout": statistics["least_timeout"] + 1e-4}})
    assert command("replay", cart(), bag, "--params", file)["faults"] == 0
