"""A gate does not pass on a recording that it could not read completely."""

import sqlite3

import pytest
import zstandard

from recordings import create_state_rows, write_bag, write_recording, write_ros1_bag

STATE_BINDINGS = {"x": {"topic": "/state", "value": "position['x']"}}
SAFE_ROWS = create_state_rows([0.1] * 400)


def write_truncated_file(directory):
    file = write_bag(directory, SAFE_ROWS) / "bag.mcap"
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    return "cut short"


def write_corrupt_chunk(directory):
    write_recording(directory, "MCAP", SAFE_ROWS[:200], SAFE_ROWS[200:])
    content = bytearray((file := directory / "run_1.mcap").read_bytes())
    content[5000:6000] = b"\xff" * 1000
    file.write_bytes(content)
    return "damage in 1 of"


def write_undecodable_message(directory):
    database = sqlite3.connect(write_bag(directory, SAFE_ROWS, "SQLITE3") / "bag.db3")
    database.execute("UPDATE messages SET data = x'00' WHERE id = 7")
    database.commit()
    database.close()
    return "could not be decoded"


def write_missing_listed_file(directory):
    (write_bag(directory, SAFE_ROWS) / "bag.mcap").rename(directory / "other.mcap")
    return "listed in metadata.yaml"


def write_missing_split_file(directory):
    write_recording(directory, "ROS1", SAFE_ROWS[:200], SAFE_ROWS[200:201], SAFE_ROWS[201:])
    (directory / "run_1.bag").unlink()
    return "between run_0.bag and run_2.bag"


@pytest.mark.parametrize(
    "write_lossy_bag",
    [
        write_truncated_file,
        write_corrupt_chunk,
        write_undecodable_message,
        write_missing_listed_file,
        write_missing_split_file,
    ],
)
def test_a_loss_fails_both_gates(write_lossy_bag, tmp_path, command, cart, params):
    cause = write_lossy_bag(bag := tmp_path / "bag")
    assert cause in command("replay", cart(), bag)["bags"][0]["losses"][0]
    assert cause in command("replay", cart(), bag, "--fail-on-miss", code=2)
    assert cause in command("stl", "G x < 1", bag, "--params", params(state=STATE_BINDINGS), code=2)


@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3", "ROS1"])
@pytest.mark.parametrize("partial", ["file", "archive"])
def test_the_complete_copy_of_a_file_and_its_archive_is_read(
    storage, partial, tmp_path, command, cart
):
    bag = write_recording(tmp_path / "bag", storage, create_state_rows([0.1] * 450 + [1.5] * 50))
    (file,) = bag.iterdir()
    archive = file.with_name(f"{file.name}.zstd")
    archive.write_bytes(zstandard.compress(file.read_bytes()))
    truncated = file if partial == "file" else archive
    truncated.write_bytes(truncated.read_bytes()[: truncated.stat().st_size // 2])
    for path in (bag, file, archive):
        assert "1 of 1 violations" in command("replay", cart(), path, "--fail-on-miss", code=1)


@pytest.mark.parametrize(
    ("current", "old", "cause"),
    [
        (b"ver=\x01", b"ver=\x00", "index has an old or unsupported format (its version is 0"),
        (b"count=\x05", b"count=\x04", "declares 60 bytes for 4 entries"),
        (b"#ROSBAG V2.0", b"#ROSRECORD V1.2", "old format 1.2"),
    ],
)
def test_an_old_ros_1_bag_is_rejected_with_the_cause(current, old, cause, tmp_path, command, cart):
    path = write_ros1_bag(tmp_path / "a.bag", SAFE_ROWS[:5])
    path.write_bytes(path.read_bytes().replace(current, old, 1))
    assert cause in command("replay", cart(), path, code=2)
