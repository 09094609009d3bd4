"""Write small bags."""

import shutil
from dataclasses import replace

import numpy as np
from rosbags.rosbag1 import Writer as Ros1Writer
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

STORE = get_typestore(Stores.ROS2_JAZZY)
EPOCH = 1_700_000_000_000_000_000


def create_message(message_type, *fields):
    package, name = message_type.split("/")
    return STORE.types[f"{package}/msg/{name}"](*fields)


def convert_to_nanoseconds(time):
    return EPOCH + round(time * 1e9)


def create_header(time, frame=""):
    stamp = create_message("builtin_interfaces/Time", *divmod(convert_to_nanoseconds(time), 10**9))
    return create_message("std_msgs/Header", stamp, frame)


def create_joint_state(time, **positions):
    values, empty = np.array(list(positions.values()), float), np.empty(0)
    return create_message(
        "sensor_msgs/JointState", create_header(time), list(positions), values, empty, empty
    )


def create_state_rows(values, period=0.02, start=0.0):
    """Return the rows of a variable `x` on /state."""
    times = start + period * np.arange(len(values))
    return [
        (t, "/state", create_joint_state(t, x=x))
        for t, x in zip(times.tolist(), values, strict=True)
    ]


def write_bag(directory, rows, storage="MCAP", compression=None):
    """Write rows of (seconds, topic, message). `compression` is FILE, MESSAGE or STORAGE."""
    writer = Writer(directory, version=9, storage_plugin=StoragePlugin[storage])
    if compression:
        writer.set_compression(CompressionMode[compression], CompressionFormat.ZSTD)
    connections = {}
    with writer:
        for time, topic, content in rows:
            message_type = content.__msgtype__
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, message_type, typestore=STORE)
            writer.write(
                connections[topic],
                convert_to_nanoseconds(time),
                STORE.serialize_cdr(content, message_type),
            )
    return directory


def write_ros1_bag(path, rows):
    """Write rows of (seconds, topic, JointState) in chunks of a few dozen messages."""
    store, message_type, connections = (
        get_typestore(Stores.ROS1_NOETIC),
        "sensor_msgs/msg/JointState",
        {},
    )
    with Ros1Writer(path) as writer:
        writer.chunk_threshold = 4000
        for time, topic, content in rows:
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, message_type, typestore=store)
            header = store.types["std_msgs/msg/Header"](0, content.header.stamp, "")
            data = store.serialize_ros1(replace(content, header=header), message_type)
            writer.write(connections[topic], convert_to_nanoseconds(time), data)
    return path


def write_recording(directory, storage, *parts):
    """Write each list of rows as one split file. `storage` is MCAP, SQLITE3 or ROS1."""
    directory.mkdir()
    for number, rows in enumerate(parts):
        if storage == "ROS1":
            write_ros1_bag(directory / f"run_{number}.bag", rows)
        else:
            (file,) = write_bag(directory / "part", rows, storage).glob("part*")
            file.rename(directory / f"run_{number}{file.suffix}")
            shutil.rmtree(directory / "part")
    return directory
