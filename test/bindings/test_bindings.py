import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from carts import Message, create_bindings, create_header, create_joint_state, create_transform
from npm_monitor import InputError
from npm_monitor.bindings.bindings import Bindings
from npm_monitor.settings.settings import parse_settings


def read_sample(value, **fields):
    return create_bindings(x={"topic": "t", "value": value}).receive("t", Message(**fields), 10.0)


def create_reading(time, frame=""):
    return Message(header=create_header(time, frame), data=1.0)


def test_nested_fields_elements_and_arithmetic():
    fields = {"a": Message(b=Message(c=3.0)), "data": [1.0, 180.0], "mode": "dock", "on": True}
    for value, expected in {
        "a.b.c": 3,
        "radians(data[-1]) + a.b.c": math.pi + 3,
        "mode == 'dock' and on": 1,
        "mode != 'dock'": 0,
    }.items():
        assert read_sample(value, **fields).state == [pytest.approx(expected)]


def test_a_bags_float32_gives_what_a_live_message_does():
    stored = np.array([0.1], np.float32)
    assert (
        read_sample("data[0] / 3", data=stored).state
        == read_sample("data[0] / 3", data=stored.tolist()).state
    )


@pytest.mark.parametrize("value", ["data", "data == 12", "pair", "pair[2]", "pair[0.5]"])
def test_what_is_not_a_number_is_a_fault(value):
    assert read_sample(value, data="12", pair=[1.0, 2.0]).fault.startswith("cannot read x from t")


def test_a_misspelt_field_is_reported_with_a_suggestion():
    assert "no field 'lineer'; did you mean 'linear'?" in read_sample("lineer", linear=1.0).fault


angles = st.floats(-1.5, 1.5)


@settings(derandomize=True, max_examples=30)
@given(angles, angles, st.floats(-3.1, 3.1))
def test_euler_angles_invert_the_closed_form(roll, pitch, yaw):
    (cr, cp, cy), (sr, sp, sy) = (f(np.array([roll, pitch, yaw]) / 2) for f in (np.cos, np.sin))
    w, x = cr * cp * cy + sr * sp * sy, sr * cp * cy - cr * sp * sy
    y, z = cr * sp * cy + sr * cp * sy, cr * cp * sy - sr * sp * cy
    for name, angle in {"roll": roll, "pitch": pitch, "yaw": yaw}.items():
        expected = [pytest.approx(angle, abs=1e-9)]
        assert read_sample(f"{name}(q)", q=Message(x=x, y=y, z=z, w=w)).state == expected
        assert read_sample(f"{name}(q[1], q[2], q[3], q[0])", q=[w, x, y, z]).state == expected


def test_an_unset_quaternion_is_no_heading():
    assert math.isnan(read_sample("yaw(q)", q=Message(x=0.0, y=0.0, z=0.0, w=0.0)).state[0])


def test_joints_match_by_name_in_any_order_and_over_several_messages():
    bindings = create_bindings(a={"topic": "j"}, b={"topic": "j"})
    assert (
        bindings.receive("j", create_joint_state(10, other=9, b=2), 10).fault
        == "no data yet: a on j"
    )
    assert bindings.receive("j", create_joint_state(10, other=9), 10) is None
    sample = bindings.receive("j", create_joint_state(10, a=1), 10)
    assert (sample.state, sample.fault) == ([1, 2], "")
    assert bindings.receive("j", create_joint_state(10.1, b=4, a=3), 10.1).state == [3, 4]


def test_a_missing_joint_goes_stale_while_the_others_are_received():
    bindings = create_bindings(a={"topic": "j"}, b={"topic": "j"})
    bindings.receive("j", create_joint_state(10, a=1, b=2), 10)
    assert bindings.receive("j", create_joint_state(10.3, a=1), 10.3).fault == "stale: j"


def test_an_empty_velocity_is_a_fault_and_never_zero():
    bindings = create_bindings(v={"topic": "j", "value": "velocity['a']"})
    assert "0 values for 1 joints" in bindings.receive("j", create_joint_state(10, a=1), 10).fault


def test_each_topic_has_its_timeout_counted_from_the_stamp():
    bindings = create_bindings(
        fast={"topic": "f", "value": "data", "timeout": 0.1},
        slow={"topic": "s", "value": "data", "timeout": 1},
    )
    bindings.receive("s", create_reading(9.5), 10)
    assert not bindings.receive("f", create_reading(9.98), 10).fault
    assert bindings.next_deadline == pytest.approx(10.08)
    assert bindings.tick(10.07) is None
    assert bindings.tick(bindings.next_deadline).fault == "stale: f"
    assert not bindings.receive("f", create_reading(10.45), 10.45).fault
    assert bindings.tick(10.5).fault == "stale: s"


@pytest.mark.parametrize("options", [{}, {"delay": 0.01}])
def test_a_repeated_stamp_is_stale_although_messages_are_received(options):
    bindings = create_bindings(x={"topic": "t", "value": "data", **options})
    faults = [bindings.receive("t", create_reading(10), now).fault for now in (10, 10.2, 10.3)]
    assert faults == ["", "", "stale: t repeats one stamp"]


@pytest.mark.parametrize("fallback", [False, True])
def test_late_messages_are_stale(fallback):
    bindings = create_bindings(fallback, x={"topic": "t", "value": "data"})
    assert "arrives later" in bindings.receive("t", create_reading(9.5), 10).fault
    assert bindings.receive("t", create_reading(9.6), 20).fault


@pytest.mark.parametrize(
    ("stamp", "expected_text"), [(5, "another clock"), (101, "future"), (0, "not set")]
)
def test_foreign_stamps_are_a_fault_with_remedies_that_work(stamp, expected_text):
    binding = {"topic": "t", "value": "data"}
    fault = create_bindings(x=binding).receive("t", create_reading(stamp), 100).fault
    assert expected_text in fault and "use_sim_time" in fault and "delay" in fault
    assert (
        not create_bindings(x={**binding, "delay": 0.02})
        .receive("t", create_reading(stamp), 100)
        .fault
    )
    replay = create_bindings(True, x=binding)
    assert not replay.receive("t", create_reading(stamp), 100).fault
    assert (replay.store.arrival_timed_sources, replay.next_deadline) == ({"t"}, 100.25)


@pytest.mark.parametrize("stamps", [(3, 10.1), (10, 1e6), (0, 10.1), (1e6, 10.1)])
def test_in_replay_one_outlier_stamp_does_not_hide_later_delays(stamps):
    bindings = create_bindings(True, x={"topic": "t", "value": "data"})
    for now, stamp in zip((10, 10.1), stamps, strict=True):
        bindings.receive("t", create_reading(stamp), now)
    for now in np.arange(10.2, 12, 0.1):
        bindings.receive("t", create_reading(now), now)
    assert not bindings.find_fault(12)
    assert (
        bindings.receive("t", create_reading(12), 15).fault
        and not bindings.store.arrival_timed_sources
    )


def test_a_clock_that_jumps_back_drops_the_state():
    bindings = create_bindings(a={"topic": "a", "value": "data"}, b={"topic": "b", "value": "data"})
    for topic in "ab":
        bindings.receive(topic, create_reading(10), 10)
    assert bindings.receive("a", create_reading(3), 3).fault == "the clock jumped back"
    assert bindings.receive("a", create_reading(3.1), 3.1).fault == "no data yet: b on b"
    assert not bindings.receive("b", create_reading(3.1), 3.1).fault


def test_a_pinned_frame_must_match():
    bindings = create_bindings(x={"topic": "t", "value": "data", "frame": "odom"})
    assert not bindings.receive("t", create_reading(10, "/odom"), 10).fault
    assert "'map', not 'odom'" in bindings.receive("t", create_reading(10.1, "map"), 10.1).fault


def test_flags_and_stamps_of_messages_without_a_header():
    bindings = create_bindings(
        x={"topic": "t", "value": "z", "valid": "ok", "stamp": "micros * 1e-6"}
    )
    for ok, micros, fault in (
        (True, 10e6, ""),
        (False, 10.01e6, "not valid"),
        (True, 10.02e6, ""),
    ):
        actual_fault = bindings.receive("t", Message(z=1.0, ok=ok, micros=micros), 10.1).fault
        assert fault in actual_fault and bool(fault) == bool(actual_fault)


@pytest.mark.parametrize("options", [{}, {"delay": 0.01}])
def test_an_older_stamp_does_not_replace_a_newer_reading(options):
    bindings = create_bindings(x={"topic": "t", "value": "data", **options})
    bindings.receive("t", Message(header=create_header(10), data=0.2), 10)
    assert bindings.receive("t", Message(header=create_header(9.95), data=5.0), 10.01) is None
    assert bindings.tick(10.25)[2:4] == ([0.2], "stale: t")


@pytest.mark.parametrize(
    "source", [{"topic": "t", "value": "data"}, {"tf": ["a", "b"], "value": "translation.x"}]
)
@pytest.mark.parametrize("stamps", [(5, 5.01), (5.02, 5.01, 5), (5, 5.01, 5.02)])
def test_stamps_that_repeat_in_a_cycle_go_stale(source, stamps):
    bindings = create_bindings(x={**source, "delay": 0.01})
    for index in range(300):
        stamp, now = stamps[index % len(stamps)], 10 + index / 50
        message = (
            ("t", create_reading(stamp))
            if "topic" in source
            else ("/tf", create_transform(stamp, "a", "b"))
        )
        bindings.receive(*message, now)
        assert bindings.find_fault(now) or now < 10.3


def test_an_older_transform_does_not_replace_a_newer_one():
    bindings = create_bindings(x={"tf": ["a", "b"], "value": "translation.x"})
    assert bindings.receive("/tf", create_transform(10, "a", "b", (0.2, 0, 0)), 10).state == [0.2]
    assert bindings.receive("/tf", create_transform(9.95, "a", "b", (5, 0, 0)), 10.01) is None


def test_an_older_stamp_with_other_joints_does_not_replace_a_newer_reading():
    bindings = create_bindings(a={"topic": "j"}, b={"topic": "j"})
    bindings.receive("j", create_joint_state(10, b=1), 10)
    assert bindings.receive("j", create_joint_state(9.9, a=7, b=7), 10).state == [7, 1]


def test_a_sensor_whose_own_clock_restarts_is_read_again():
    bindings = create_bindings(x={"topic": "t", "value": "data", "delay": 0.01})
    bindings.receive("t", create_reading(500), 10)
    samples = [bindings.receive("t", create_reading(1 + i / 10), 11 + i / 10) for i in range(12)]
    assert not any(samples[:10]) and not samples[-1].fault


def test_one_stamp_in_the_future_does_not_block_the_next():
    bindings = create_bindings(x={"topic": "t", "value": "data"})
    assert "future" in bindings.receive("t", create_reading(99), 10).fault
    assert not bindings.receive("t", create_reading(10.1), 10.1).fault


def test_a_postdated_transform_that_waited_in_a_queue_is_stale():
    bindings = create_bindings(x={"tf": ["map", "odom"], "value": "translation.x"})
    assert not bindings.receive("/tf", create_transform(11, "map", "odom"), 10).fault
    assert (
        "stale"
        in bindings.receive("/tf", create_transform(11.1, "map", "odom"), 11, arrival=10).fault
    )


def test_only_messages_that_show_their_age_or_complement_each_other_are_queued():
    bindings = create_bindings(
        plain={"topic": "plain", "value": "data"},
        delayed={"topic": "delayed", "value": "data", "delay": 0.1},
        joint={"topic": "joints", "delay": 0.1},
    )
    assert [bindings.needs_queue(topic, True) for topic in bindings.topics] == [True, False, True]
    assert not bindings.needs_queue("plain", has_header=False)


def test_a_derived_variable_needs_all_of_its_signals():
    signals = {name: {"topic": name, "value": "data"} for name in ("front", "rear")}
    state = {"gap": {"value": "min(front, rear)"}}
    bindings = Bindings(parse_settings({"state": state, "signals": signals}))
    assert "rear" in bindings.receive("front", Message(data=2.0), 10).fault
    assert bindings.receive("rear", Message(data=3.0), 10.2)[2:4] == ([2], "")
    assert bindings.receive("rear", Message(data=3.0), 10.3).fault == "stale: front"
    with pytest.raises(InputError, match="did you mean 'rear'"):
        Bindings(parse_settings({"state": {"gap": {"value": "reer"}}, "signals": signals}))


def test_a_pose_from_tf_goes_up_and_down_the_tree_and_ages_with_its_oldest_link():
    pose = {"x": "translation.x", "y": "translation.y", "yaw": "yaw(rotation)"}
    bindings = create_bindings(
        **{name: {"tf": ["dock", "base"], "value": v} for name, v in pose.items()}
    )
    left = (0, 0, math.sqrt(0.5), math.sqrt(0.5))
    bindings.receive("/tf_static", create_transform(0, "map", "dock", (1, 0, 0), left), 10)
    assert "no transform from 'dock' to 'base'" in bindings.find_fault(10)
    bindings.receive(
        "/tf", create_transform(11, "map", "odom", (2, 0, 0)), 10
    )  # dated ahead, as by AMCL
    sample = bindings.receive("/tf", create_transform(10.1, "odom", "base", (1, 1, 0)), 10.1)
    assert sample.state == pytest.approx([1, -2, -math.pi / 2]) and not sample.fault
    assert bindings.receive("/tf", create_transform(10.2, "base", "wheel"), 10.2) is None
    assert (
        "stale: tf" in bindings.receive("/tf", create_transform(10.3, "odom", "base"), 10.3).fault
    )


def drive_odometry(heading, get_twist, get_offset=lambda time: 0, **options):
    """Return the fault at each 20 ms of a robot that accelerates to 1 m/s along `heading`."""
    bindings = create_bindings(speed={"topic": "odom", "value": "twist.twist.linear.x", **options})
    faults = []
    for time in np.arange(0, 3, 0.02):
        distance = (time**2 / 2 if time < 1 else time - 0.5) * np.exp(1j * heading) + get_offset(
            time
        )
        twist = complex(get_twist(min(time, 1)))
        pose = Message(
            position=Message(x=distance.real, y=distance.imag, z=0.0),
            orientation=Message(x=0.0, y=0.0, z=math.sin(heading / 2), w=math.cos(heading / 2)),
        )
        linear = Message(x=twist.real, y=twist.imag, z=0.0)
        message = Message(
            header=create_header(10 + time, "odom"),
            pose=Message(pose=pose),
            twist=Message(twist=Message(linear=linear)),
        )
        faults.append(bindings.receive("odom", message, 10 + time).fault)
    return faults


@pytest.mark.parametrize("heading", [math.pi / 2, math.pi, -0.5])
def test_a_twist_in_the_world_frame_is_a_fault_within_a_few_centimetres(heading):
    def get_twist(speed):
        return speed * np.exp(1j * heading)

    assert all("in the world frame" in fault for fault in drive_odometry(heading, get_twist)[18:])
    assert not any(drive_odometry(heading, get_twist, world_twist=True))
    speed = "hypot(twist.twist.linear.x, twist.twist.linear.y)"
    assert not any(drive_odometry(heading, get_twist, value=speed))


@pytest.mark.parametrize("factor", [0, -1, 0.3])
def test_a_twist_that_contradicts_the_pose_otherwise_is_a_fault(factor):
    assert all("contradicts" in fault for fault in drive_odometry(1, lambda v: factor * v)[50:])


def test_a_correct_twist_is_no_fault_under_lag_noise_and_relocalisation():
    rng = np.random.default_rng(0)
    assert not any(drive_odometry(2, lambda speed: max(speed - 0.15, 0)))
    assert not any(drive_odometry(2, lambda speed: speed, lambda time: 3j * (time // 0.7)))
    assert not any(
        drive_odometry(2, lambda speed: speed, lambda _: complex(*rng.normal(0, 0.01, 2)))
    )


def test_a_field_that_the_sensor_marks_as_unknown_is_a_fault():
    imu = {
        "orientation": Message(x=0.0, y=0.0, z=0.0, w=1.0),
        "orientation_covariance": np.array([-1.0, *[0] * 8]),
        "angular_velocity": Message(z=0.5),
        "angular_velocity_covariance": np.zeros(9),
    }
    assert "orientation_covariance[0] is -1" in read_sample("yaw(orientation)", **imu).fault
    assert read_sample("angular_velocity.z", **imu)[2:4] == ([0.5], "")
    fix = {"altitude": 0.0, "position_covariance_type": 0}
    assert "no fix" in read_sample("altitude", status=Message(status=-1), **fix).fault
    assert not read_sample("altitude", status=Message(status=0), **fix).fault


def test_a_loop_in_tf_is_a_fault():
    bindings = create_bindings(x={"tf": ["a", "b"], "value": "translation.x"})
    assert not bindings.receive("/tf", create_transform(10, "a", "b"), 10).fault
    assert "loop" in bindings.receive("/tf", create_transform(10, "b", "a"), 10).fault
