"""`replay`, from process start to exit, compared with only reading and decoding with rosbags.

`--full` adds 1,000,000 messages, a bag of scans alone, and bags of 0.1 and 1 GB with images.
"""

import os
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from common import Row, measure_process, print_rows

STORE = get_typestore(Stores.ROS2_JAZZY)
PEER_SCRIPT = """
import sys
from pathlib import Path
from rosbags.highlevel import AnyReader
with AnyReader([Path(sys.argv[1])]) as reader:
    bound = [c for c in reader.connections if c.topic != "/image"]
    for connection, _, data in reader.messages(bound):
        reader.deserialize(data, connection.msgtype)
"""
SECTORS = """
/**:
  ros__parameters:
    state:
      x1: {topic: /scan, value: "nearest(-1.5, -0.5)", mount: [0.0, 0.0, 0.0]}
      x2: {topic: /scan, value: "nearest(-0.5, 0.5)", mount: [0.0, 0.0, 0.0]}
      x3: {topic: /scan, value: "nearest(0.5, 1.5)", mount: [0.0, 0.0, 0.0]}
"""
ROBOT = """
/**:
  ros__parameters:
    state:
      x1: {topic: /state, value: "position['x1']", timeout: 0.06}
      x2: {topic: /state, value: "position['x2']", timeout: 0.06}
      x3: {topic: /scan, value: "nearest(-0.5, 0.5)", mount: [0.0, 0.0, 0.0], timeout: 0.06}
"""


def write_bag(output_directory, count, storage, **topic_periods):
    """Write `count` steps of 10 ms, with the period of `state`, `scan` or `image` in steps."""

    def write_message(topic, message_type, *fields):
        if topic not in connections:
            connections[topic] = writer.add_connection(topic, message_type, typestore=STORE)
        data = STORE.serialize_cdr(STORE.types[message_type](header, *fields), message_type)
        writer.write(connections[topic], now, data)

    rng, connections, empty = np.random.default_rng(0), {}, np.empty(0)
    levels = 5 + 0.51 * np.sin(np.arange(count)[:, None] / [310, 470, 590]) ** 3
    pixels = rng.integers(256, size=320 * 240 * 3, dtype=np.uint8)
    with Writer(output_directory, version=9, storage_plugin=StoragePlugin[storage]) as writer:
        for index, row in enumerate(levels):
            now = 1_700_000_000 * 10**9 + index * 10**7
            stamp = STORE.types["builtin_interfaces/msg/Time"](*divmod(now, 10**9))
            header = STORE.types["std_msgs/msg/Header"](stamp, "base_link")
            due_topics = [topic for topic, steps in topic_periods.items() if index % steps == 0]
            if "state" in due_topics:
                write_message(
                    "/state", "sensor_msgs/msg/JointState", ["x1", "x2", "x3"], row, empty, empty
                )
            if "scan" in due_topics:
                ranges = np.full(360, row[2], np.float32)
                limits = (-np.pi, np.pi, np.pi / 180, 0, 0.04, 0.1, 10)
                write_message(
                    "/scan", "sensor_msgs/msg/LaserScan", *limits, ranges, empty.astype(np.float32)
                )
            if "image" in due_topics:
                write_message("/image", "sensor_msgs/msg/Image", 240, 320, "rgb8", 0, 960, pixels)
    return output_directory


def compare_with_rosbags(workload, bag, repeats, *options):
    replay = ("-m", "npm_monitor", "replay", "water_tank", bag, *options)
    page_path, csv_path = bag.with_suffix(".html"), bag.with_suffix(".csv")
    runs = {
        "rosbags": ("-c", PEER_SCRIPT, bag),
        "first replay": replay,
        "replay": replay,
        "replay --oracle 0": (*replay, "--oracle", 0),
        "replay --oracle 0 --csv --html": (
            *replay,
            "--oracle",
            0,
            "--csv",
            csv_path,
            "--html",
            page_path,
        ),
    }
    rounds = []
    for _ in range(repeats):
        for plan in Path(os.environ["XDG_CACHE_HOME"]).glob("npm_monitor/*.plan"):
            plan.unlink()  # so that the first replay must plan its oracle
        rounds.append([measure_process(*run) for run in runs.values()])
    (peer_seconds, peer_cpu, _), *replay_results = np.min(rounds, axis=0)
    for name, (seconds, cpu, megabytes) in zip(list(runs)[1:], replay_results, strict=True):
        target = "" if "--csv" in name else "at least 0.67"
        yield Row(
            f"{name}, {workload}", seconds, "s", target, "rosbags, reading only", peer_seconds
        )
        yield Row(f"{name}, {workload}: CPU time", cpu, "s", "", "rosbags, reading only", peer_cpu)
        yield Row(f"{name}, {workload}: peak memory", megabytes, "MB", "does not grow")
    yield Row(f"replay page, {workload}", page_path.stat().st_size / 1e6, "MB", "under 5")


def generate_rows(full=False):
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        patch.dict(os.environ, XDG_CACHE_HOME=temporary_directory),
    ):
        for storage in ("MCAP", "SQLITE3"):
            for count in (100_000, 1_000_000)[: 1 + full]:
                bag = write_bag(
                    Path(temporary_directory, f"{storage}{count}"), count, storage, state=1
                )
                yield from compare_with_rosbags(
                    f"{count:,} messages, {storage.lower()}", bag, 1 + 200_000 // count
                )
        if not full:
            return
        (params := Path(temporary_directory, "params.yaml")).write_text(SECTORS)
        bag = write_bag(Path(temporary_directory, "scans"), 100_000, "MCAP", scan=1)
        yield from compare_with_rosbags(
            "100,000 scans in 3 sectors, mcap", bag, 1, "--params", params
        )
        params.write_text(ROBOT)
        for count in (8_400, 84_000):
            bag = write_bag(
                Path(temporary_directory, f"robot{count}"), count, "MCAP", state=1, scan=4, image=20
            )
            gigabytes = sum(path.stat().st_size for path in bag.iterdir()) / 1e9
            yield from compare_with_rosbags(f"{gigabytes:.1f} GB, mcap", bag, 2, "--params", params)


if __name__ == "__main__":
    print_rows(generate_rows(full="--full" in sys.argv))
