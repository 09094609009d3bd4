"""Compare replay's decisions with a supervisor that receives one message at a time."""

import csv
from dataclasses import replace

import numpy as np
import pytest

from handmade import parse_model_text, write_faces_bundle
from npm_monitor import Monitor
from npm_monitor.bags import samples
from npm_monitor.monitor.bundle import read_bundle, write_bundle
from npm_monitor.settings.settings import read_settings
from npm_monitor.simplex.supervisor import Supervisor
from recordings import (
    create_header,
    create_joint_state,
    create_message,
    create_state_rows,
    write_bag,
)


def read_csv_rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("latch", [False, True])
def test_every_row_is_the_supervisors_own_decision(
    latch, tmp_path, command, cart, params, monkeypatch
):
    monkeypatch.setattr(samples, "BATCH_SIZE", 37)
    rng = np.random.default_rng(1)
    times = np.cumsum(rng.choice([0.02, 0.4], 900, p=[0.99, 0.01]))
    values = 0.8 + 1.3 * np.sin(times) ** 3
    values[rng.integers(900, size=5)] = np.nan
    rows = [(t, "/state", create_joint_state(t, x=x)) for t, x in zip(times, values, strict=True)]
    rows += [
        (t + 0.003, "/on", create_message("std_msgs/Bool", bool(t % 9 < 7))) for t in times[::9]
    ]
    rows.sort(key=lambda row: row[0])
    file = params(latch=latch, active_when={"topic": "/on", "value": "data"})
    bag, csv_path = write_bag(tmp_path / "bag", rows), tmp_path / "out.csv"
    result = command("replay", bundle := cart(), bag, "--params", file, "--csv", csv_path)

    supervisor, live = Supervisor(Monitor.load(bundle), read_settings(file)), []
    for time, topic, content in rows:
        while supervisor.bindings.next_deadline <= 1.7e9 + time:
            live.append(supervisor.tick(supervisor.bindings.next_deadline))
        live.append(supervisor.receive(topic.replace("/state", "state"), content, 1.7e9 + time))
    live = [decision for decision in live if decision]
    for row, decision in zip(read_csv_rows(csv_path), live, strict=True):
        verdict = decision.verdict
        assert float(row["time"]) == pytest.approx(decision.time - live[0].time, abs=2e-6)
        np.testing.assert_equal(float(row["x"]), decision.state[0])
        assert (row["verdict"], row["reason"]) == (verdict.label, verdict.reason)
        assert (row["controller"], row["controller_reason"]) == (
            decision.controller,
            decision.reason,
        )
        numbers = [float(row[key]) for key in ("predicted_unsafe", "confidence", "credibility")]
        assert numbers == [verdict.predicted_unsafe, verdict.confidence, verdict.credibility]
    advanced_flags, intervals = (
        np.array([d.advanced for d in live]),
        np.diff([d.time for d in live]),
    )
    assert result["decisions"] == len(live)
    assert result["takeovers"] == np.sum(advanced_flags[:-1] & ~advanced_flags[1:]) > 1
    assert result["advanced_share"] == pytest.approx(
        intervals[advanced_flags[:-1]].sum() / intervals.sum()
    )
    assert result["outside_domain"] == {"x": np.sum((values < 0) | (values > 2))}
    assert result["rejections"]["not finite: x"] == 5


def test_a_dropout_switches_at_its_timeout_on_the_bags_clock(tmp_path, command, cart):
    rows = [
        *create_state_rows([0.1] * 101),
        *create_state_rows([0.1] * 51, start=5),
        (9, "/other", create_joint_state(9, y=0)),
    ]
    bag, csv_path = write_bag(tmp_path / "bag", rows), tmp_path / "out.csv"
    result = command("replay", cart(), bag, "--csv", csv_path)
    stale = [
        (float(row["time"]), row["controller"])
        for row in read_csv_rows(csv_path)
        if "stale" in row["reason"]
    ]
    assert stale == [(2.25, "baseline"), (6.25, "baseline")]
    assert result["takeover_reasons"] == {"stale: state": 2}
    assert result["advanced_share"] == pytest.approx((1.75 + 0.75) / 9)
    assert result["takeovers_per_hour"] == pytest.approx(800)


def test_a_checked_command_and_a_lidar_posed_by_tf_are_read(tmp_path, command, params):
    model = parse_model_text("""
        {name: robot, state: {gap: {range: [0, 5]}}, inputs: {v: [-1, 1]}, flow: {gap: -v},
         unsafe: gap <= 0, controllers: {baseline: {set: {v: 0}}},
         takeover: {latency: 0.5, horizon: 1, given: [v]}}""")
    bundle = write_faces_bundle(tmp_path / "bundle", model, [[-1, 2, 0]])

    def create_vector(x=0.0):
        return create_message("geometry_msgs/Vector3", x, 0.0, 0.0)

    pose = create_message(
        "geometry_msgs/Transform",
        create_vector(),
        create_message("geometry_msgs/Quaternion", 0, 0, 1, 0),
    )
    link = create_message(
        "geometry_msgs/TransformStamped", create_header(0, "base_link"), "laser", pose
    )
    rows = [(0, "/tf_static", create_message("tf2_msgs/TFMessage", [link]))] * 2
    ranges = np.array([4, 4, 1, 4], np.float32)
    for t in np.arange(40) / 20:
        scan = create_header(t, "laser"), 0, 5, np.pi / 2, 0, 0, 0.1, 5, ranges, ranges
        rows.append((t, "/r1/scan", create_message("sensor_msgs/LaserScan", *scan)))
        twist = create_message(
            "geometry_msgs/Twist", create_vector(0.9 if t > 1.5 else 0.1), create_vector()
        )
        rows.append((t + 0.01, "/r1/cmd_vel", twist))
    gap = {"topic": "scan", "value": "nearest(-0.5, 0.5)"}
    file = params(state={"gap": gap, "v": {"topic": "cmd_vel", "value": "linear.x"}})
    bag, csv_path = write_bag(tmp_path / "bag", rows), tmp_path / "out.csv"
    result = command(
        "replay", bundle, bag, "--params", file, "--namespace", "r1", "--csv", csv_path
    )
    assert {row["gap"] for row in read_csv_rows(csv_path)} == {"1.0"}
    assert result["takeover_reasons"] == {"predicted unsafe": 1}


def test_several_bags_reset_the_supervisor_and_give_one_report(tmp_path, command, cart):
    first = write_bag(tmp_path / "a", create_state_rows([0.1] * 100 + [0.9]))
    second = write_bag(tmp_path / "b", create_state_rows([0.1] * 51), "SQLITE3")
    result = command("replay", cart(), first, second, "--csv", csv_path := tmp_path / "out.csv")
    assert (result["decisions"], result["takeovers"]) == (152, 1)
    assert [bag["advanced_share"] for bag in result["bags"]] == pytest.approx([0.75, 0.5])
    assert result["advanced_share"] == pytest.approx(2 / 3)
    assert [row["bag"] for row in read_csv_rows(csv_path)] == [str(first)] * 101 + [
        str(second)
    ] * 51


def test_verdicts_are_compared_with_the_oracle_on_a_systematic_sample(
    tmp_path, command, cart, monkeypatch
):
    monkeypatch.setattr(samples, "BATCH_SIZE", 37)
    values = np.linspace(0.0012, 2.2, 440)
    bag = write_bag(tmp_path / "bag", create_state_rows(values))
    x = values[values <= 2][::4]
    assert command("replay", cart(0.9), bag, "--oracle", 150)["oracle"] == {
        "states": np.sum(values <= 2),
        "compared": len(x),
        "agreed": np.sum((x < 0.8) | (x > 0.91)),
        "false_safe": np.sum((x > 0.8) & (x < 0.89)),
        "false_unsafe": 0,
        "rejected": np.sum(abs(x - 0.9) < 0.01),
    }


def test_a_bundle_without_a_model_needs_the_unsafe_set_and_has_no_oracle(tmp_path, command, cart):
    bundle = read_bundle(directory := cart())
    manifest = replace(bundle.manifest, model=None, question="reach", latency=None, horizon=None)
    write_bundle(replace(bundle, manifest=manifest), directory)
    bag = write_bag(tmp_path / "bag", create_state_rows([0.1, 0.9, 0.9, 0.9, 0.9, 1.5]))
    result = command("replay", directory, bag, "--oracle", 10)
    assert result["hindsight"] is result["oracle"] is None
    assert ["--unsafe" in result["notes"][0], "dynamics" in result["notes"][1]] == [True, True]
    result = command("replay", directory, bag, "--unsafe", "x >= 1", "--horizon", 1)
    assert result["hindsight"]["warned"] == 1
