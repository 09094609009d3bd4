"""Every way in which a bag is stored or damaged."""

import random
import shutil
import sqlite3
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from mcap.writer import CompressionType
from mcap.writer import Writer as McapWriter
from rosbags.rosbag1 import Writer as Ros1Writer
from rosbags.typesys import Stores, get_typestore

from npm_monitor.bags.bag import open_bag
from npm_monitor.bags.samples import describe_bag, read_samples
from npm_monitor.bindings.bindings import Bindings
from npm_monitor.errors import InputError
from npm_monitor.settings.settings import parse_settings
from recordings import (
    STORE,
    convert_to_nanoseconds,
    create_joint_state,
    create_message,
    create_state_rows,
    write_bag,
)

MESSAGE_TYPE = "sensor_msgs/msg/JointState"
VALUES = [index / 1000 for index in range(400)]
STATE_BINDINGS = {"x": {"topic": "/state", "value": "position['x']"}}


def read_values(path, state=STATE_BINDINGS):
    """Return the first variable's values, and print the notes."""
    settings, values = parse_settings({"state": state}), []
    with open_bag(path) as bag:
        for run in bag.runs:
            samples = read_samples(run, Bindings(settings, arrival_fallback=True))
            values += [sample.state[0] for sample in samples if not sample.fault]
        print(*describe_bag(bag), sep="\n", end="", file=sys.stderr)
    return values


def write_mcap(
    path, rows, message_type=MESSAGE_TYPE, definition=None, encoding="ros2msg", **options
):
    with path.open("wb") as file:
        writer = McapWriter(file, **{"chunk_size": 4000, **options})
        writer.start("ros2")
        definition = definition or STORE.generate_msgdef(MESSAGE_TYPE, ros_version=2)[0]
        schema = writer.register_schema(message_type, encoding, definition.encode())
        channel = writer.register_channel("/state", "cdr", schema)
        for time, _, content in rows:
            data = bytes(STORE.serialize_cdr(content, content.__msgtype__))
            writer.add_message(
                channel, convert_to_nanoseconds(time), data, convert_to_nanoseconds(time)
            )
        writer.finish()
    return path


@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3"])
@pytest.mark.parametrize("compression", [None, "FILE", "MESSAGE"])
def test_a_directory_with_or_without_metadata_and_a_bare_file_agree(storage, compression, tmp_path):
    bag = write_bag(tmp_path / "bag", create_state_rows(VALUES), storage, compression)
    bag = bag.rename(tmp_path / "run #1, 50%?")
    assert read_values(bag) == read_values(bag / "metadata.yaml") == VALUES
    (bag / "metadata.yaml").unlink()
    assert read_values(bag) == read_values(next(bag.iterdir())) == VALUES


@pytest.mark.parametrize("names", [("b_9", "b_10"), ("start", "end")])
def test_files_are_read_by_split_number_or_else_in_order_of_time(names, tmp_path):
    rows = create_state_rows(VALUES)
    write_mcap(tmp_path / f"{names[0]}.mcap", rows[:200])
    write_mcap(tmp_path / f"{names[1]}.mcap", rows[200:])
    assert read_values(tmp_path) == VALUES


def test_a_file_that_the_metadata_lists_is_reported_missing(tmp_path, capsys):
    bag = write_bag(tmp_path / "bag", create_state_rows(VALUES))
    (bag / "bag.mcap").rename(bag / "other.mcap")
    assert read_values(bag) == VALUES
    assert "bag.mcap is listed in metadata.yaml, but missing" in capsys.readouterr().err


@pytest.mark.parametrize(
    "options", [{}, {"use_chunking": False}, {"use_statistics": False}, {"repeat_channels": False}]
)
def test_messages_written_out_of_order_come_in_order(options, tmp_path):
    random.Random(0).shuffle(rows := create_state_rows(VALUES))
    assert read_values(write_mcap(tmp_path / "a.mcap", rows, **options)) == VALUES


@pytest.mark.parametrize("chunked", [True, False])
def test_a_truncated_mcap_file_gives_every_complete_message(chunked, tmp_path, capsys):
    rows, path = create_state_rows(VALUES), tmp_path / "a.mcap"
    write_mcap(path, rows, use_chunking=chunked, compression=CompressionType.NONE)
    original = path.read_bytes()
    payloads = [bytes(STORE.serialize_cdr(content, MESSAGE_TYPE)) for _, _, content in rows]
    ends = [original.index(payload) + len(payload) for payload in payloads]
    for size in [*range(ends[0], len(original), 1777), ends[7], ends[7] - 1, len(original) - 9]:
        path.write_bytes(original[:size])
        assert read_values(path) == VALUES[: sum(end <= size for end in ends)]
        assert "cut short" in capsys.readouterr().err


@pytest.mark.parametrize("compression", [CompressionType.ZSTD, CompressionType.LZ4])
def test_a_truncated_compressed_mcap_file_gives_its_complete_chunks(compression, tmp_path):
    path = write_mcap(tmp_path / "a.mcap", create_state_rows(VALUES), compression=compression)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert len(values := read_values(path)) > 150
    assert values == VALUES[: len(values)]


def test_a_corrupt_chunk_is_skipped_and_reported(tmp_path, capsys):
    rows = create_state_rows(VALUES)
    path = write_mcap(tmp_path / "a.mcap", rows, compression=CompressionType.NONE)
    good, bad = (
        bytes(STORE.serialize_cdr(m, MESSAGE_TYPE))
        for m in (rows[200][2], create_joint_state(4, x=9))
    )
    path.write_bytes(path.read_bytes().replace(good, bad))
    values = read_values(path)
    assert {VALUES[0], VALUES[-1]} < {*values} < {*VALUES}
    assert "damage in 1 of" in capsys.readouterr().err


def test_a_record_that_overruns_a_chunk_without_a_checksum_is_reported(tmp_path, capsys):
    rows = create_state_rows(VALUES)
    path = write_mcap(
        tmp_path / "a.mcap", rows, compression=CompressionType.NONE, enable_crcs=False
    )
    data = bytearray(path.read_bytes())
    payload_offset = data.index(bytes(STORE.serialize_cdr(rows[200][2], MESSAGE_TYPE)))
    length_offset = payload_offset - 30  # 8 bytes of length, then 22 of message header
    data[length_offset : length_offset + 8] = (10_000).to_bytes(8, "little")
    path.write_bytes(data)
    assert {VALUES[0], VALUES[-1]} < {*read_values(path)} < {*VALUES}
    assert "damage in 1 of" in capsys.readouterr().err


@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3"])
def test_random_damage_ends_in_values_or_a_message(storage, tmp_path):
    bag, rng = (
        write_bag(tmp_path / "bag", create_state_rows(VALUES[:30]), storage),
        random.Random(0),
    )
    (bag / "metadata.yaml").unlink()
    original, rejected_count = (path := next(bag.iterdir())).read_bytes(), 0
    indices = [index for index, byte in enumerate(original) if byte]
    for _ in range(60):
        data = bytearray(original)
        for index in rng.sample(indices, 4):
            data[index + rng.randrange(4) - 3] = rng.randrange(256)
        path.write_bytes(data[: rng.choice([None, rng.randrange(len(data))])])
        try:
            assert len(read_values(bag)) <= 30
        except InputError:
            rejected_count += 1
    assert 0 < rejected_count < 60


def test_a_truncated_sqlite_file_is_rejected_with_its_repair_tool(tmp_path):
    path = write_bag(tmp_path / "bag", create_state_rows(VALUES), "SQLITE3") / "bag.db3"
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=r"bag\.db3.*\.recover"):
        read_values(path)


def test_messages_in_a_sqlite_write_ahead_log_are_read(tmp_path):
    path = write_bag(tmp_path / "bag", create_state_rows(VALUES), "SQLITE3") / "bag.db3"
    database = sqlite3.connect(path, isolation_level=None)
    database.execute("PRAGMA journal_mode = WAL")
    row = (
        convert_to_nanoseconds(8),
        bytes(STORE.serialize_cdr(create_joint_state(8, x=1.5), MESSAGE_TYPE)),
    )
    database.execute("INSERT INTO messages (topic_id, timestamp, data) VALUES (1, ?, ?)", row)
    crashed = shutil.copytree(path.parent, tmp_path / "crashed")
    database.close()
    assert read_values(crashed) == [*VALUES, 1.5]


def test_a_ros_1_bag_is_read_completely_or_rejected_with_its_repair_tool(tmp_path):
    store, message_type = get_typestore(Stores.ROS1_NOETIC), "std_msgs/msg/Float64"
    with Ros1Writer(path := tmp_path / "a.bag") as writer:
        connection = writer.add_connection("/x", message_type, typestore=store)
        for value in VALUES:
            data = store.serialize_ros1(store.types[message_type](value), message_type)
            writer.write(connection, convert_to_nanoseconds(value), data)
    state = {"x": {"topic": "/x", "value": "data"}}
    assert read_values(path, state) == VALUES
    path.write_bytes(path.read_bytes()[:-3000])
    with pytest.raises(InputError, match="rosbag reindex"):
        read_values(path, state)


def test_a_type_defined_in_idl_is_read(tmp_path):
    idl = (
        "=" * 80 + "\nIDL: my/msg/Level\nmodule my { module msg { struct Level { double h; }; }; };"
    )
    rows = [(0, "", create_message("std_msgs/Float64", 0.5))]
    path = write_mcap(tmp_path / "a.mcap", rows, "my/msg/Level", idl, "ros2idl")
    assert read_values(path, {"x": {"topic": "/state", "value": "h"}}) == [0.5]


def test_only_bound_topics_are_decoded(tmp_path, capsys):
    rows = [*create_state_rows(VALUES), (1, "/other", create_joint_state(1, y=1))]
    path = write_bag(tmp_path / "bag", rows, "SQLITE3") / "bag.db3"
    with sqlite3.connect(path) as database:
        database.execute("UPDATE messages SET data = x'00' WHERE topic_id = 2 OR id = 1")
    assert read_values(path) == VALUES[1:]
    assert capsys.readouterr().err.count("could not be decoded") == 1


def test_a_type_name_never_reaches_generated_code(tmp_path):
    path = write_mcap(
        tmp_path / "a.mcap", create_state_rows([1]), "a/msg/B: pass\nprint(1)\nclass C"
    )
    with pytest.raises(InputError, match="not the name of a message type"):
        read_values(path)


STATUS_IDL = f"""{"=" * 80}
IDL: my/msg/Status
// generated from rosidl_adapter/resource/msg.idl.em
#ifndef MY__STATUS
#include "my/msg/Level.idl"
module my {{ module msg {{ struct Status {{ my::msg::Level level; }}; }}; }};
#endif
{"=" * 80}
IDL: my/msg/Level
module my {{ module msg {{ struct Level {{ octet data; }}; }}; }};
"""


def test_an_idl_schema_with_includes_is_read(tmp_path):
    rows = [(0, "", create_message("std_msgs/UInt8", 200))]
    path = write_mcap(tmp_path / "a.mcap", rows, "my/msg/Status", STATUS_IDL, "ros2idl")
    assert read_values(path, {"x": {"topic": "/state", "value": "level.data"}}) == [200]


@pytest.mark.parametrize(
    ("definition", "value"), [("byte data", "data"), ("byte[1] data", "data[0]"), (" ", "data")]
)
def test_a_byte_is_unsigned_in_a_bag(definition, value, tmp_path):
    rows = [(time / 50, "", create_message("std_msgs/UInt8", 200)) for time in range(3)]
    path = write_mcap(tmp_path / "a.mcap", rows, "std_msgs/msg/Byte", definition)
    assert read_values(path, {"x": {"topic": "/state", "value": value}}) == [200] * 3


@pytest.mark.parametrize("value", ["data", "data + 0", "inner.data", "inner.data * 1", "items[0]"])
def test_a_byte_is_unsigned_in_a_message_from_rclpy(value):
    byte = bytes([200])
    live = SimpleNamespace(data=byte, inner=SimpleNamespace(data=byte), items=[byte])
    bindings = Bindings(parse_settings({"state": {"x": {"topic": "/state", "value": value}}}))
    sample = bindings.receive("/state", live, 0.0)
    assert (sample.state, sample.fault) == ([200], "")


def test_an_unreadable_database_is_not_reported_as_damaged(tmp_path, monkeypatch):
    bag, open_path = write_bag(tmp_path / "run", create_state_rows([0.1]), "SQLITE3"), Path.open

    def deny_database(path, *args, **kwargs):  # file modes do not restrict root
        if path.suffix == ".db3":
            raise PermissionError(13, "Permission denied", str(path))
        return open_path(path, *args, **kwargs)

    monkeypatch.setattr(Path, "open", deny_database)
    with pytest.raises(PermissionError), open_bag(bag, ()):
        pass
