"""A run of the real nodes, recorded by the demo, against its replay."""

import csv
import subprocess
import sys

import pytest
from rosbags.highlevel import AnyReader

from handmade import parse_model_text, write_faces_bundle

pytest.importorskip("rclpy")
MISSIONS = "missions: {start: {x: [0.9, 0.92]}, driver: advanced, duration: 2, period: 0.02}\n"


def test_a_recorded_run_and_its_replay_give_the_same_verdict_for_every_state(
    tmp_path, command, cart
):
    text = cart.text.replace("{baseline:", "{advanced: {set: {u: 0.4}}, baseline:") + MISSIONS
    bundle = write_faces_bundle(tmp_path / "bundle", parse_model_text(text), [[1, -0.6]])
    bag, csv_path = tmp_path / "bag", tmp_path / "out.csv"
    demo = "demo", bundle, "--record", bag, "--plot", tmp_path / "demo.png"
    subprocess.run([sys.executable, "-m", "npm_monitor", *demo], check=True)
    command("replay", bundle, bag, "--csv", csv_path)

    replayed = {}
    for row in csv.DictReader(csv_path.read_text().splitlines()):
        replayed.setdefault(float(row["x"]), row)
    live = []
    with AnyReader([bag]) as reader:
        for connection, _, data in reader.messages(
            reader.topics["/npm_monitor/verdict"].connections
        ):
            status = reader.deserialize(data, connection.msgtype).status[0]
            if status.level != status.ERROR:  # a fault, which has no state to check
                live.append({pair.key: pair.value for pair in status.values})
    assert len(live) > 20
    assert {"safe", "unsafe"} <= {verdict["verdict"] for verdict in live}
    for verdict in live:
        row = replayed[float(verdict["state.x"])]
        assert row["verdict"] == verdict["verdict"]
        for key in ("confidence", "credibility"):
            assert float(row[key]) == float(verdict[key])
