import math

import numpy as np
import pytest

from carts import Message, create_joint_state, create_supervisor, write_cart_bundle
from npm_monitor.monitor.bundle import read_bundle
from npm_monitor.simplex.health import Health
from npm_monitor.simplex.supervisor import INACTIVE, LATCHED, WAITING

PHASE = {"topic": "phase", "value": "data"}


@pytest.fixture(scope="module")
def cart(tmp_path_factory):
    return write_cart_bundle(tmp_path_factory.mktemp("cart"))


def drive(supervisor, gaps, start=10.0):
    """Send a state every 0.1 s."""
    times = [start + 0.1 * index for index in range(len(gaps))]
    states = (
        create_joint_state(time, gap=gap, speed=0) for time, gap in zip(times, gaps, strict=True)
    )
    return [
        supervisor.receive("state", state, time) for state, time in zip(states, times, strict=True)
    ]


def drivers(decisions):
    return "".join("A" if decision.advanced else "b" for decision in decisions)


def test_takeover_is_immediate_and_release_waits(cart):
    decisions = drive(create_supervisor(cart, release_delay=0.2), [5, 5, 5, 0.5, 5, 1.0, 5, 5, 5])
    assert drivers(decisions) == "bbAbbbbbA"
    assert [d.reason for d in decisions[3:6]] == [
        "predicted unsafe",
        WAITING,
        "uncertain prediction",
    ]


@pytest.mark.parametrize("gap", [math.nan, math.inf])
def test_a_value_that_is_not_finite_means_baseline_with_its_name(cart, gap):
    decisions = drive(create_supervisor(cart, release_delay=0), [5, gap])
    assert (drivers(decisions), decisions[1].reason) == ("Ab", "not finite: gap")


def test_a_gap_restarts_the_release_even_without_a_tick(cart):
    supervisor = create_supervisor(cart, release_delay=0.2)
    assert drivers(drive(supervisor, [5] * 3) + drive(supervisor, [5] * 3, start=20)) == "bbAbbA"


def test_a_latch_holds_until_a_reset(cart):
    supervisor = create_supervisor(cart, release_delay=0.1, latch=True)
    decisions = drive(supervisor, [0.5, 5, 5, 0.5, 5, 5, 5])
    assert (drivers(decisions), decisions[-1].reason) == ("bbAbbbb", LATCHED)
    supervisor.reset()
    assert drivers(drive(supervisor, [5, 5], start=10.7)) == "bA"


def test_after_a_reset_while_protection_is_off_the_next_takeover_latches(cart):
    supervisor = create_supervisor(cart, release_delay=0, latch=True, active_when=PHASE)
    drive(supervisor, [5, 0.5])
    supervisor.receive("phase", Message(data=False), 10.2)
    supervisor.reset()
    assert supervisor.receive("phase", Message(data=True), 10.3).latched


def test_protection_is_off_only_while_a_fresh_phase_message_disables_it(cart):
    supervisor = create_supervisor(cart, active_when=PHASE)
    assert not drive(supervisor, [0.5])[0].advanced
    off = supervisor.receive("phase", Message(data=False), 10.1)
    assert (off.advanced, off.active, off.reason) == (True, False, INACTIVE)
    assert supervisor.tick(10.6).advanced  # the state has gone stale
    assert supervisor.receive("phase", Message(data=False), 11) is None
    assert supervisor.tick(11.9) is None
    assert supervisor.tick(12).reason == "stale: state"
    assert supervisor.receive("phase", Message(data=math.nan), 12.1) is None


def test_unstamped_messages_queued_during_a_freeze_keep_their_age(cart):
    state = {name: {"topic": "state", "value": name} for name in ("gap", "speed")}
    supervisor = create_supervisor(cart, state=state, active_when=PHASE, release_delay=0)
    safe = Message(gap=5, speed=0)
    assert supervisor.receive("state", safe, 10).advanced
    for now in (15, 15.1):
        assert supervisor.receive("phase", Message(data=False), now, arrival=10) is None
        assert supervisor.receive("state", safe, now, arrival=10).reason == "stale: state"
    assert supervisor.receive("state", safe, 15.2).advanced


def test_a_judged_command_decides_and_must_be_whole_and_in_range(tmp_path):
    supervisor = create_supervisor(write_cart_bundle(tmp_path, judged=True), release_delay=0)
    assert drive(supervisor, [0.8])[0].reason == "no data yet: cmd on advanced"
    commands = [{"cmd": 0.5}, {"cmd": -0.5}, {"cmd": -1.5}, {"cmd": -0.5}, {"other": 1}]
    decisions = [
        supervisor.receive("advanced", create_joint_state(0, **command), 10.1)
        for command in commands
    ]
    assert drivers(decisions) == "bAbAb"
    assert decisions[2].reason == "command out of range: cmd"


def test_an_input_that_is_bound_but_not_judged_is_kept_to_its_range(cart):
    state = {"gap": {}, "speed": {}, "cmd": {"topic": "advanced"}}
    supervisor = create_supervisor(cart, state=state, release_delay=0)
    drive(supervisor, [5])
    assert (
        drivers(
            [supervisor.receive("advanced", create_joint_state(0, cmd=c), 10.1) for c in (1, 1.1)]
        )
        == "Ab"
    )


def create_twist(**components):
    vectors = {
        name: Message(**{axis: components.get(f"{name}_{axis}", 0.0) for axis in "xyz"})
        for name in ("linear", "angular")
    }
    return Message(header=Message(stamp=Message(sec=7, nanosec=0)), twist=Message(**vectors))


@pytest.mark.parametrize(
    ("value", "command", "unchecked", "field"),
    [
        ("twist.linear.x", create_twist(linear_x=0.5), [], None),
        ("twist.linear.x", create_twist(linear_y=0.5), [], "twist.linear.y"),
        ("twist.linear.x", create_twist(angular_z=math.nan), [], "twist.angular.z"),
        ("twist.linear.x", create_twist(angular_z=2.0), ["twist.angular.z"], None),
        ("twist.linear.x", create_twist(angular_x=2.0), ["twist.angular"], None),
        ("twist.linear.x", create_twist(linear_z=2.0), ["twist.angular"], "twist.linear.z"),
        ("position['cmd']", create_joint_state(0, other=0.3, cmd=0.5), [], "position['other']"),
        ("position['cmd']", create_joint_state(0, other=0.3, cmd=0.5), ["position['other']"], None),
        ("data[-1]", Message(data=np.array([0, 0.5], np.float32)), [], None),
        ("data[-1]", Message(data=np.array([1, 0.5], np.float32)), [], "data[0]"),
        ("points[0].x", Message(points=[Message(x=0.5), Message(x=9.0)]), [], "points[1].x"),
        ("speed", Message(speed=0.5, reverse=True, label="a"), [], "reverse"),
    ],
)
def test_a_field_of_a_judged_command_that_no_binding_reads_must_be_0(
    cart, value, command, unchecked, field
):
    state = {"gap": {}, "speed": {}, "cmd": {"topic": "advanced", "value": value}}
    supervisor = create_supervisor(cart, state=state, release_delay=0, unchecked_fields=unchecked)
    drive(supervisor, [5])
    decision = supervisor.receive("advanced", command, 10.1)
    assert decision.advanced == (field is None)
    assert field is None or f"the command's {field}," in decision.reason


def report(cart, gaps, **parameters):
    health = Health(read_bundle(cart))
    for decision in drive(create_supervisor(cart, **parameters), gaps):
        health.record_decision(decision, decision.time + 0.002)
    return health.create_report(10 + 0.1 * len(gaps), 0.1 * len(gaps))


def test_health_counts_rate_time_and_takeovers(cart):
    figures, warnings = report(cart, [5] * 60 + [0.5] * 40, release_delay=0)
    expected = {
        "rate": 10,
        "latency": 0.002,
        "takeovers": 1,
        "advanced_time": 6,
        "baseline_time": 4,
    }
    assert {name: figures[name] for name in expected} == pytest.approx(expected)
    assert not warnings


def test_health_warns_of_far_more_rejections_than_in_calibration(cart):
    assert "far more states are rejected" in report(cart, [5, 11] * 30).warnings[0]


def test_health_warns_of_an_unsafe_state_only_within_a_safe_verdicts_horizon(cart):
    assert "after a safe verdict" in report(cart, [5] + [0.5] * 25 + [0.05]).warnings[0]
    assert not report(cart, [5] + [0.5] * 35 + [0.05]).warnings


def test_health_reports_a_fault_that_ended_before_the_report(cart):
    supervisor, health = create_supervisor(cart, release_delay=0), Health(read_bundle(cart))
    for decision in [
        *drive(supervisor, [5]),
        supervisor.tick(11),
        *drive(supervisor, [5], start=11),
    ]:
        health.record_decision(decision, decision.time)
    assert health.create_report(11, 1).warnings == ["a fault caused a takeover: stale: state"]
    assert (health.last_takeover, health.create_report(12, 1).warnings) == ("stale: state", [])
