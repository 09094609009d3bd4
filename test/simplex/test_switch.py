"""Monitor loops and a switch, connected without delay. Latency 1 s, heartbeat timeout 0.4 s."""

import json
import math
import pickle
from dataclasses import replace

import pytest

from carts import Message, create_joint_state, write_cart_bundle
from npm_monitor import Monitor
from npm_monitor.settings.settings import parse_settings
from npm_monitor.simplex.clocks import Instant
from npm_monitor.simplex.monitor_loop import Command, MonitorLoop
from npm_monitor.simplex.protocol import Lease
from npm_monitor.simplex.switch import LATCHED, NO_FALLBACK, Placeholder, Switch

STEP = 0.02
BASELINE, SAFE = -0.5, "safe"


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return Monitor.load(write_cart_bundle(tmp_path_factory.mktemp("cart")))


@pytest.fixture(scope="module")
def judging(tmp_path_factory):
    return Monitor.load(write_cart_bundle(tmp_path_factory.mktemp("cart"), judged=True))


def serialize(value):
    return pickle.dumps(create_joint_state(0, cmd=value))


class System:
    """`gap`, `advanced` and `baseline` are published at each step, unless they are None."""

    def __init__(self, monitor, monitor_parameters=(), *, rate=None, **parameters):
        self.monitor, self.rate = monitor, rate
        self.settings = parse_settings({"release_delay": 0, **parameters})
        self.monitor_settings = parse_settings({"release_delay": 0, **dict(monitor_parameters)})
        self.now = Instant(100.0, 0.0)
        self.switch = Switch(self.settings, "switch")
        self.switch.set_command_type("JointState", pickle.loads)
        self.loops = []  # (name, loop) of those that run
        for name in self.settings.monitors:
            self.start_monitor(name)
        self.gap, self.advanced, self.baseline = 5.0, 1.0, BASELINE
        self.outputs, self.leases = [], []  # (ROS time, command); (name, text)

    def start_monitor(self, name="npm_monitor", is_latched=False):
        loop = MonitorLoop(f"{name}{len(self.loops)}{self.now.steady}")
        is_simulated = self.rate is not None
        loop.configure(
            self.monitor, self.monitor_settings, is_simulated=is_simulated, is_latched=is_latched
        )
        loop.activate()
        self.switch.on_config(name, loop.config.encode())
        self.loops.append((name, loop))
        return loop

    def get_monitor_time(self):
        return Instant(self.now.ros, self.now.steady + 7000)  # another computer

    def run(self, seconds):
        """Return the set of commands that go out in these ROS seconds."""
        start = len(self.outputs)
        for _ in range(round(seconds / STEP)):
            self.now = Instant(self.now.ros + STEP, self.now.steady + STEP / (self.rate or 1))
            for name, loop in self.loops:
                self.run_monitor(name, loop, self.advanced)
            if self.baseline is not None:
                self.switch.on_baseline(serialize(self.baseline), self.now)
            if self.advanced is not None:
                self.switch.on_advanced(serialize(self.advanced), self.now)
            self.step_switch()
        return {command for _, command in self.outputs[start:]}

    def run_monitor(self, name, loop, command):
        now = self.get_monitor_time()
        loop.on_switch_status(self.switch.get_status("npm_switch", self.now), now)
        self.deliver(name, loop.on_tick(now))
        if self.gap is not None:
            self.deliver(
                name,
                loop.on_message("state", create_joint_state(now.ros, gap=self.gap, speed=0), now),
            )
        if command is not None and loop.config.judges:
            raw = Command(serialize(command), "JointState")
            self.deliver(
                name, loop.on_message("advanced", create_joint_state(0, cmd=command), now, raw)
            )

    def deliver(self, name, output):
        if output:
            self.leases.append((name, output.lease.encode()))
            self.switch.on_lease(*self.leases[-1], self.now)
            self.step_switch()

    def step_switch(self):
        if (command := self.switch.step(self.now)) is not None:
            value = (
                SAFE if command is Placeholder.SAFE_COMMAND else pickle.loads(command).position[0]
            )
            self.outputs.append((self.now.ros, value))

    def release(self):
        self.run(1)
        assert self.run(0.1) == {self.advanced}
        return self

    def measure_time_until(self, command):
        start, index = self.now.ros, len(self.outputs)
        self.run(3)
        return next(time for time, value in self.outputs[index:] if value == command) - start


def test_it_starts_on_the_baseline_and_follows_the_verdicts(plain):
    system = System(plain)
    system.gap = None
    assert system.run(1) == {BASELINE}
    system.gap = 5.0
    system.release().gap = 0.5
    system.run(STEP)
    assert system.run(1) == {BASELINE}


@pytest.mark.parametrize("rate", [None, 0.5, 1, 10])
def test_a_dead_monitor_or_sensor_means_baseline_within_the_latency_on_both_clocks(plain, rate):
    system = System(plain, rate=rate).release()
    system.gap = None
    assert system.measure_time_until(BASELINE) <= 0.5 + 1.01 * STEP
    system.gap = 5.0
    system.release().loops.clear()
    assert system.measure_time_until(BASELINE) <= 0.4 * min(rate or 1, 1) + 1.01 * STEP


def test_the_last_lease_on_an_old_reading_expires_sooner(plain):
    system = System(plain).release()
    system.gap = None
    system.run(0.48)
    system.loops.clear()
    assert system.measure_time_until(BASELINE) == pytest.approx(0.7 - 0.48, abs=1.01 * STEP)


def test_leases_that_waited_in_a_queue_grant_nothing(plain):
    system = System(plain, safe_command="{}").release()
    name, loop = system.loops.pop()
    now = system.get_monitor_time()
    queued = loop.on_message("state", create_joint_state(now.ros + 0.001, gap=5.0, speed=0), now)
    system.now = system.now.add_seconds(3)
    system.outputs.clear()
    system.deliver(name, queued)
    system.run(1)
    assert 1.0 not in {command for _, command in system.outputs}


def test_a_reordered_lease_does_not_undo_a_denial(plain):
    system = System(plain).release()
    granted, system.gap = system.leases[-1], 0.5
    system.run(STEP)
    system.switch.on_lease(*granted, system.now)
    system.step_switch()
    assert system.switch.driver == "baseline"


def test_a_lease_for_another_switch_grants_nothing(plain):
    system = System(plain).release()
    restarted = Switch(replace(system.settings, forward_advanced=False), "restarted")
    restarted.on_config("npm_monitor", system.loops[0][1].config.encode())
    restarted.on_baseline(b"", system.now)
    restarted.on_lease(*system.leases[-1], system.now)
    restarted.step(system.now)
    assert "has not received" in restarted.block.reason


def test_two_instances_of_one_monitor_mean_baseline_until_one_stops(plain):
    system = System(plain).release()
    system.start_monitor()
    system.run(STEP)
    assert system.run(2) == {BASELINE} and "2 monitors publish" in system.switch.block.reason
    del system.loops[0]
    system.release()


def test_without_a_live_fallback_nothing_is_released(plain):
    system = System(plain)
    system.baseline = None
    assert system.run(2) == set() and system.switch.block.reason == NO_FALLBACK


def test_a_baseline_that_dies_takes_over_with_its_last_command(plain):
    system = System(plain).release()
    system.baseline = None
    assert system.measure_time_until(BASELINE) <= 0.5 + 1.01 * STEP
    assert system.outputs[-1][1] == BASELINE and system.switch.driver == "nobody"


def test_a_switch_with_only_an_action_releases_but_forwards_no_command(plain):
    system = System(plain, on_takeover={"service": "stop", "type": "std_srvs/Trigger"})
    system.baseline = None
    system.run(1)
    assert system.switch.block
    system.switch.on_action_status("")
    assert system.run(1) == set() and system.switch.block is None
    assert system.switch.find_command_errors(system.now) == [NO_FALLBACK]


def test_the_safe_command_replaces_a_frozen_baseline_within_the_latency(plain):
    system = System(plain, safe_command="{}").release()
    system.gap = None
    system.run(0.48)
    system.baseline = None
    assert 0.48 + system.measure_time_until(SAFE) <= 0.9 + 1.01 * STEP


def test_silent_controllers_are_replaced_in_turn_and_no_command_is_repeated(plain):
    system = System(plain, safe_command="{}").release()
    system.advanced = None
    assert system.run(0.9) == set()
    assert system.run(0.2) == {BASELINE}
    system.baseline = None
    assert system.run(0.4) == set()
    assert system.run(0.5) == {SAFE}


@pytest.mark.parametrize("value", [math.nan, math.inf, 50.0, -1.01])
def test_an_invalid_advanced_command_means_baseline_and_is_named(plain, value):
    system = System(plain).release()
    system.advanced = value
    assert system.run(0.2) == {BASELINE}
    assert "advanced: position['cmd']" in system.switch.find_command_errors(system.now)[0]


def test_a_baseline_command_that_is_not_finite_is_replaced_by_the_safe_command(plain):
    system = System(plain, safe_command="{}")
    system.gap, system.baseline = 0.5, math.nan
    assert system.run(1) == {SAFE}
    assert system.switch.find_command_errors(system.now) == ["baseline: position['cmd'] is nan"]


def test_only_judged_commands_go_out_each_once(judging):
    system = System(judging).release()
    count = len(system.outputs)
    system.run(10 * STEP)
    assert len(system.outputs) == count + 10
    system.gap, system.advanced = 1.5, 0.2
    assert system.run(0.2) - {BASELINE} == {0.2}
    system.advanced = 0.9
    assert 0.9 not in system.run(1) and system.switch.driver == "baseline"


def test_of_two_judges_one_command_apart_the_stop_goes_out(judging):
    system = System(judging, monitors=["first", "second"]).release()
    (first, second), system.loops, system.advanced = system.loops, [], None
    for previous, current in [(1.0, 0.9), (0.9, 0.0), (0.0, -0.1)]:
        system.run_monitor(*first, current)
        system.run_monitor(*second, previous)
        system.run(STEP)
    assert [command for _, command in system.outputs[-2:]] == [0.9, 0.0]


def test_a_command_that_one_judge_has_replaced_expires(judging):
    system = System(judging, monitors=["first", "second"]).release()
    first, second = system.loops
    system.run_monitor(*first, 0.0)
    system.advanced = None
    assert system.measure_time_until(BASELINE) <= 0.4 + 1.01 * STEP
    assert first[1].decision and second[1].decision


def test_a_judged_command_of_another_type_is_never_published(judging):
    system = System(judging)
    system.switch.set_command_type("Twist", pickle.loads)
    assert system.run(1) == {BASELINE} and "judges JointState" in system.switch.block.reason


@pytest.mark.parametrize(
    ("change", "is_released"),
    [
        ({"another_field": "1", "judges": "TRUE", "latches": " false"}, True),
        ({"judges": "maybe"}, False),
        ({"heartbeat_timeout": "inf"}, False),
        ({"heartbeat_timeout": "nan"}, False),
        ({"input_ranges": "[]"}, False),
        ({"judges": None}, False),
        ({"judges": "False", "revision": "another monitor"}, False),
    ],
)
def test_terms_are_read_by_key_and_anything_unclear_means_baseline(judging, change, is_released):
    system = System(judging).release()
    values = system.loops[0][1].config.encode() | change
    system.switch.on_config("npm_monitor", {k: v for k, v in reversed(values.items()) if v})
    system.run(STEP)
    assert system.run(0.2) == {1.0 if is_released else BASELINE}


@pytest.mark.parametrize("key", Lease._fields)
@pytest.mark.parametrize("value", [math.nan, [math.nan, math.nan], {"switch": math.inf}])
def test_a_damaged_lease_means_baseline(plain, key, value):
    system = System(plain).release()
    document = json.loads(system.leases[-1][1]) | {key: value}
    system.switch.on_lease("npm_monitor", json.dumps(document), system.now)
    system.step_switch()
    assert "cannot read npm_monitor/lease" in system.switch.block.reason


def test_the_switchs_own_heartbeat_timeout_only_shortens_the_monitors(plain):
    for own, expected in ((0.2, 0.2), (9, 0.4)):
        system = System(plain, heartbeat_timeout=own).release()
        system.loops.clear()
        assert system.measure_time_until(BASELINE) == pytest.approx(expected, abs=1.01 * STEP)


def test_shadow_mode_forwards_even_unjudged_commands_with_a_dead_monitor(judging):
    system = System(judging, shadow=True, safe_command="{}")
    system.loops.clear()
    system.advanced = 50.0
    assert system.run(1) == {50.0} and system.switch.shut_down() is None


def test_behind_a_multiplexer_it_publishes_only_the_baseline(plain):
    system = System(plain, forward_advanced=False)
    system.run(1)
    assert system.run(1) == set()
    system.baseline = None
    system.run(1)
    assert "no live fallback" in system.loops[0][1].decision.reason


def test_a_switch_that_stops_leaves_no_advanced_command_in_force(plain):
    assert System(plain).release().switch.shut_down() == serialize(BASELINE)


@pytest.mark.parametrize(
    ("monitor_latches", "cause", "is_latched"),
    [
        (False, "unsafe", True),
        (True, "unsafe", False),
        (False, "lost denial", True),
        (True, "silence", True),
        (True, "restart", True),
    ],
)
def test_it_latches_the_takeovers_that_the_monitor_cannot(
    plain, monitor_latches, cause, is_latched
):
    system = System(plain, {"latch": monitor_latches}, latch=True).release()
    loop = system.loops[0][1]
    if cause in ("unsafe", "lost denial"):
        now = system.get_monitor_time()
        denial = loop.on_message(
            "state", create_joint_state(now.ros + 0.001, gap=0.5, speed=0), now
        )
        system.deliver("npm_monitor", denial if cause == "unsafe" else None)
    else:
        system.loops.clear()
        system.run(0.5 if cause == "silence" else 0)
        loop = system.start_monitor()
    system.run(1)
    assert system.run(1) == {BASELINE}
    loop.reset(system.get_monitor_time())
    system.run(0.1)
    assert (system.switch.block and system.switch.block.reason) == (LATCHED if is_latched else None)
    system.switch.reset()
    system.release()


def test_each_monitors_denial_is_a_takeover_even_while_another_holds_one(plain):
    system = System(plain, monitors=["first", "second"]).release()
    system.gap = 0.5
    system.run(1)
    assert system.switch.takeover_count == 2


def test_after_a_stall_in_simulation_time_queued_states_are_not_judged(plain):
    system = System(plain, rate=1).release()
    loop, before = system.loops[0][1], system.get_monitor_time()
    resumed = Instant(before.ros + 0.01, before.steady + 3)  # /clock is queued too
    output = loop.on_message(
        "state", create_joint_state(before.ros + 0.01, gap=5.0, speed=0), resumed
    )
    assert not output.lease.is_granted and "stalled" in output.decision.reason


def test_after_a_short_freeze_the_switch_assumes_that_simulation_time_went_on(plain):
    system = System(plain, rate=1).release()
    system.gap = None
    system.run(0.48)
    system.loops.clear()
    system.run(0.1)  # the last lease expires 0.12 s from now
    system.now = Instant(system.now.ros, system.now.steady + 0.15)  # /clock is queued
    system.step_switch()
    assert system.switch.driver == "baseline"


def test_after_a_stall_a_queued_reading_without_a_stamp_is_stale(plain):
    state = {name: {"topic": "state", "value": "position[0]"} for name in ("gap", "speed")}
    loop = System(plain, {"state": state}).loops[0][1]
    reading = Message(position=[1.5])
    grants = [
        loop.on_message("state", reading, Instant(time, time)).lease.is_granted
        for time in (10, 15, 15.1, 15.2, 15.3)
    ]
    assert grants == [True, False, False, False, True]


def stall_system(system, seconds):
    system.now = system.now.add_seconds(seconds)


@pytest.mark.parametrize("parameters", [{}, {"safe_command": "{}"}])
@pytest.mark.parametrize("step_count", [1, 5, 20])
def test_a_switch_that_stalls_repeatedly_forwards_each_baseline_command(
    plain, parameters, step_count
):
    system = System(plain, **parameters).release()
    system.loops.clear()
    stall_system(system, 3)
    system.run(STEP)
    for _ in range(20):
        stall_system(system, 0.25)
        for _ in range(step_count):
            system.baseline += 0.001
            assert system.run(STEP) == {system.baseline} and system.switch.driver == "baseline"


def test_without_a_safe_command_the_baseline_is_forwarded_after_stalls_above_its_timeout(plain):
    system = System(plain).release()
    for _ in range(5):
        stall_system(system, 1)
        system.baseline += 0.1
        assert system.baseline in system.run(STEP)
        assert system.switch.block
    system.baseline = None
    assert system.run(1) == set()


@pytest.mark.parametrize("queued_count", [1, 10])
@pytest.mark.parametrize("stall_count", [0, 3])
def test_queued_commands_of_a_frozen_baseline_release_nothing(plain, queued_count, stall_count):
    system = System(plain).release()
    stall_system(system, 3)
    system.outputs.clear()
    for _ in range(stall_count):  # time in these stalls drains no queue
        system.step_switch()
        stall_system(system, 0.25)
    system.run(queued_count * STEP)  # with fresh leases and advanced commands
    system.baseline = None
    system.run(2)
    assert {command for _, command in system.outputs} == {BASELINE}
    assert system.switch.driver == "nobody" and system.switch.block.reason == NO_FALLBACK


@pytest.mark.parametrize(
    ("stall_duration", "queued_count", "expected_delay"), [(3, 1, 0), (0.28, 1, 0.2), (3, 3, 0.5)]
)
def test_the_safe_command_replaces_a_baseline_that_froze_during_a_stall(
    plain, stall_duration, queued_count, expected_delay
):
    system = System(plain, safe_command="{}")
    system.gap = 0.5
    system.run(1)
    stall_system(system, stall_duration)
    system.run(queued_count * STEP)
    system.baseline, start = None, system.now.ros
    while system.switch.driver == "baseline" and system.now.ros < start + 1:
        system.run(STEP)
    assert system.switch.driver == "safe_command"
    assert system.now.ros - start == pytest.approx(expected_delay, abs=1.01 * STEP)


def test_a_clock_reset_during_recovery_does_not_keep_a_frozen_baseline_live(plain):
    system = System(plain, rate=1).release()
    system.now = Instant(1.0, system.now.steady + 3)
    system.run(2 * STEP)
    system.baseline = None
    system.run(1)
    assert system.switch.find_fallback_error(system.now) == NO_FALLBACK


def test_the_monitor_grants_on_unstamped_readings_between_repeated_stalls(plain):
    state = {name: {"topic": "state", "value": "position[0]"} for name in ("gap", "speed")}
    loop = System(plain, {"state": state, "heartbeat_timeout": 0.1}).loops[0][1]
    time, grants = 10.0, []
    for gap in [0.01, 3, *([0.01] * 14 + [0.06]) * 10]:
        time += gap
        output = loop.on_message("state", Message(position=[1.5]), Instant(time, time))
        grants.append(output.lease.is_granted)
    assert not any(grants[1:25])
    assert all(grants[-15:])
