"""Bags recorded by others, against the values that rosbags reads from them."""

import math
import shutil

import pytest

from paths import SHARED

BAGS = SHARED / "bags"
pytestmark = pytest.mark.skipif(not BAGS.is_dir(), reason="needs ../shared/bags")

SPEED = {"topic": "/odom", "value": "abs(twist.twist.linear.x)"}
AROUND = {"topic": "/scan", "value": "nearest(-pi, pi)", "mount": [0.0, 0.0, 3.1416]}
AHEAD = {"topic": "/scan", "value": "nearest(-0.5, 0.5)", "mount": [0.0, 0.0, 3.1416]}
EXPECTED_STATISTICS = [
    ("neato_person_follower", SPEED, {"messages": 374, "max": 0.632551, "longest_gap": 0.1126}),
    ("neato_person_follower", AHEAD, {"messages": 187, "min": 0.256710}),
    ("neato_drive_square", SPEED, {"messages": 324, "max": 0.500147}),
    (
        "neato_drive_square",
        AROUND | {"allow_empty_scans": True},
        {"messages": 162, "unreadable": 0},
    ),
    ("ros1_neato_test_drive", SPEED, {"messages": 87, "max": 0.846088, "longest_gap": 0.2503}),
    (
        "ros1_neato_test_drive",
        AROUND | {"missing_is_clear": True},
        {"messages": 60, "min": 0.732, "unreadable": 1},
    ),
    ("abitobot", {"topic": "/imu/data", "value": "yaw(orientation)"}, {"messages": 4712}),
    ("abitobot", {"topic": "/joint_states", "value": "position[9]"}, {"messages": 1866}),
    (
        "nav2_cm_moving_obstacle",
        {"topic": "/cmd_vel_smoothed", "value": "linear.x"},
        {"messages": 231, "max": 0.2},
    ),
    ("rosbag2_cdr_test", {"topic": "/test_topic", "value": "int32_value"}, {"messages": 3}),
    ("rosbag2_cdr_test", {"topic": "/array_topic", "value": "int32_values[1]"}, {"messages": 4}),
]


@pytest.mark.parametrize("metadata", [True, False])
@pytest.mark.parametrize(("name", "binding", "expected"), EXPECTED_STATISTICS)
def test_each_bag_gives_its_known_values(
    name, binding, expected, metadata, tmp_path, command, params, cart
):
    bag = BAGS / name
    if not metadata:
        (bag := tmp_path / name).mkdir()
        for file in (BAGS / name).iterdir():
            if file.name != "metadata.yaml":
                shutil.copyfile(file, bag / file.name)
    file = params(state={"x": binding})
    statistics = command("probe", bag, "--params", file)["bindings"]["x"]
    for key, value in expected.items():
        assert statistics[key] == pytest.approx(value, abs=5e-5 if key == "longest_gap" else 1e-6)
    result = command("replay", cart(), bag, "--params", file)
    assert result["decisions"] - result["faults"] == expected["messages"] - statistics["unreadable"]


def test_a_backward_lidar_has_no_returns_in_its_own_forward_sector(command, params):
    file = params(state={"x": AHEAD | {"mount": [0.0, 0.0, 0.0]}})
    message = command("probe", BAGS / "neato_person_follower", "--params", file, code=2)
    assert "contradicts tf" in message
    file = params(state={"x": AHEAD | {"mount": [0.0, 0.0, 0.0]}}, base_frame="base_laser_link")
    statistics = command("probe", BAGS / "neato_person_follower", "--params", file)["bindings"]["x"]
    assert 1 < statistics["min"] == statistics["max"] < math.inf


def test_stamps_on_another_clock_fall_back_to_arrival_times_with_a_note(command, params, cart):
    bag = BAGS / "neato_person_follower"
    result = command("replay", cart(), bag, "--params", params(state={"x": SPEED}))
    assert result["advanced_share"] > 0.95
    assert any("/odom" in note and "arrival" in note for note in result["bags"][0]["notes"])


def test_a_bag_of_text_reports_that_it_has_nothing_numeric(command, params, cart):
    bag = BAGS / "rosbag2_split_mcap"
    message = command("replay", cart(), bag, code=2)
    assert "nothing numeric" in message
    assert "/AAA (std_msgs/msg/String, 804)" in message
    file = params(state={"x": {"topic": "AAA", "value": "data"}})
    assert "nothing numeric" in command("replay", cart(), bag, "--params", file, code=2)
    assert "nothing numeric" in command("probe", bag, "--params", file, code=2)


def test_a_type_without_a_definition_needs_its_msg_file(tmp_path, command, params):
    arguments = BAGS / "neato_person_follower", "--params"
    file = params(state={"x": {"topic": "/accel", "value": "c"}})
    assert "--types" in command("probe", *arguments, file, code=2)
    (directory := tmp_path / "src" / "neato2_interfaces" / "msg").mkdir(parents=True)
    (directory / "Accel.msg").write_text("".join(f"float32 {name}\n" for name in "abc"))
    result = command("probe", *arguments, file, "--types", tmp_path / "src")
    assert result["bindings"]["x"]["messages"] > 100
