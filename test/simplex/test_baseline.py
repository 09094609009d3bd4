"""The baseline's delay: the budget, the controller and the switch together, on a simulated clock."""

import math
import pickle
import random
import re
from itertools import pairwise

import pytest

from carts import Message, create_header, create_joint_state
from handmade import parse_model_text, write_faces_bundle
from npm_monitor import InputError, Monitor
from npm_monitor.bindings.bindings import Bindings
from npm_monitor.cli.main import main
from npm_monitor.monitor.bundle import read_bundle
from npm_monitor.settings.settings import parse_settings
from npm_monitor.simplex.baseline import BaselineController
from npm_monitor.simplex.clocks import Instant
from npm_monitor.simplex.monitor_loop import MonitorLoop
from npm_monitor.simplex.switch import Switch

# The default baseline forwards its readings, so a test that publishes times sees them in a command.
MODEL = """
name: clocks
state: {a: {range: [0, 1000]}, b: {range: [0, 1000]}, unused: {range: [0, 1]}}
parameters: {gain: {default: 2, range: [1, 5]}}
inputs: {u: [0, 1000]}
flow: {a: u, b: 0, unused: 0}
unsafe: a <= 0
controllers: {baseline: {set: {u: "%s"}, %s}}
takeover: {latency: 0.15, horizon: 1}
missions: {duration: 1, period: 0.02}
"""
STEP, START = 0.001, 100.0
TWO_TOPICS = {"a": {"topic": "a"}, "b": {"topic": "b"}, "unused": {"topic": "other"}}


@pytest.fixture
def create_bundle(tmp_path):
    def create_bundle(keys="", command="min(a, b)"):
        model = parse_model_text(MODEL % (command, keys))
        faces = [[-1, 0, 0, 1]]
        return read_bundle(write_faces_bundle(tmp_path, model, faces, has_baseline_delay=True))

    return create_bundle


def create_budget(bundle, **parameters):
    return Bindings(parse_settings(parameters), bundle).budget


def create_config(bundle, **parameters):
    loop = MonitorLoop("monitor")
    loop.configure(
        Monitor(bundle), parse_settings(parameters), is_simulated=False, is_latched=False
    )
    return loop.config.encode()


def create_switch(bundle, **parameters):
    switch = Switch(parse_settings({}), "switch")
    switch.set_command_type("JointState", pickle.loads)
    switch.on_config("npm_monitor", create_config(bundle, **parameters))
    return switch


def run_system(
    bundle, get_messages, is_running=lambda time: True, can_backdate=False, **parameters
):
    """Return (time, the command in force or None if the baseline is dead) for each step."""
    controller = BaselineController(parse_settings(parameters), bundle, can_backdate)
    switch, in_force, history = create_switch(bundle, **parameters), None, []
    for index in range(round(2.0 / STEP)):
        now = Instant(START + index * STEP, index * STEP)
        commands, messages = [], get_messages(index, now.ros)
        if is_running(now.steady):
            commands = [controller.on_message(topic, message, now) for topic, message in messages]
            commands += [controller.on_tick(now)] if now.steady >= controller.next_deadline else []
        for command in filter(None, commands):
            message = Message(u=command["u"])
            if can_backdate:
                message.header = create_header(command.get("now", now.ros))
            switch.on_baseline(pickle.dumps(message), now)
        if output := switch.step(now):
            in_force = pickle.loads(output).u
        history.append((now.ros, in_force if switch.driver == "baseline" else None))
    return history


def create_sensor(period_steps, lag=0.0):
    def get_messages(index, time):
        message = create_joint_state(time - lag, a=time - lag, b=time - lag)
        return [("state", message)] * (index % period_steps == 0)

    return get_messages


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("period", [0, 0.1])
@pytest.mark.parametrize("can_backdate", [False, True])
def test_a_command_in_force_never_rests_on_a_reading_older_than_the_delay(
    create_bundle, seed, period, can_backdate
):
    rng = random.Random(seed)
    declared_delay = 0.01 * (seed % 2)
    state = TWO_TOPICS | ({"b": {"topic": "b", "delay": declared_delay}} if declared_delay else {})
    is_frozen = [rng.random() < 0.15 for _ in range(20)]

    def get_messages(index, time):
        lags = {"a": rng.uniform(0, 0.06), "b": declared_delay or rng.uniform(0, 0.06)}
        return [
            (name, create_joint_state(time - lag, **{name: time - lag}))
            for name, lag in lags.items()
            if rng.random() < 0.07
        ]

    bundle = create_bundle(f"period: {period}" if period else "")
    history = run_system(
        bundle, get_messages, lambda t: not is_frozen[int(t * 10)], can_backdate, state=state
    )
    ages = [time - command for time, command in history if command]
    assert 200 < len(ages) < len(history)
    assert 0.05 < max(ages) <= 0.09 + period - 0.015 + 1e-6  # the default actuation delay


@pytest.mark.parametrize(
    ("keys", "period_steps", "lag"),
    [("", 20, 0.02), ("", 65, 0), ("delay: 0.02", 10, 0.004), ("period: 0.2", 20, 0.02)],
)
def test_a_sensor_that_fits_the_delay_causes_no_timeout(create_bundle, keys, period_steps, lag):
    history = run_system(create_bundle(keys), create_sensor(period_steps, lag))
    assert all(command for _, command in history)


def test_a_baseline_with_a_period_decides_on_time_between_two_readings(create_bundle):
    history = run_system(create_bundle("period: 0.25"), create_sensor(30))
    changes = [t for (_, old), (t, new) in pairwise(history) if new != old]
    assert changes == pytest.approx([START + 0.25 * count for count in range(1, 8)], abs=1.5 * STEP)


def test_a_late_sensor_is_reported_and_works_with_the_remedy(create_bundle):
    bundle, sensor = create_bundle(), create_sensor(20, lag=0.04)
    controller = BaselineController(parse_settings({}), bundle)
    assert controller.on_message(*sensor(0, START)[0], Instant(START, 0)) is None
    assert re.search("0.04 s old.*0.025 s; shorten command_timeout", controller.fault)
    assert all(command for _, command in run_system(bundle, sensor, command_timeout=0.03))
    assert all(command for _, command in run_system(bundle, sensor, can_backdate=True))


def test_the_controller_adopts_a_monitors_shorter_reading_age(create_bundle):
    bundle, sensor = create_bundle(), create_sensor(1, lag=0.02)
    controller = BaselineController(parse_settings({}), bundle)
    assert controller.on_message(*sensor(0, START)[0], Instant(START, 0))
    controller.on_config(create_config(bundle, command_timeout=0.07))
    assert not controller.on_message(*sensor(1, START + STEP)[0], Instant(START + STEP, STEP))


@pytest.mark.parametrize("is_stamped", [True, False])
def test_after_a_stall_only_a_stamped_reading_is_used(create_bundle, is_stamped):
    state = TWO_TOPICS | {"a": {"topic": "a", "value": "x"}}
    controller = BaselineController(parse_settings({"state": state}), create_bundle(command="a"))
    controller.on_tick(Instant(START, 0))
    message = Message(x=1)
    if is_stamped:
        message.header = create_header(START + 1)
    assert bool(controller.on_message("a", message, Instant(START + 1, 1))) == is_stamped


def test_the_controller_publishes_on_unstamped_readings_between_repeated_stalls(create_bundle):
    state = TWO_TOPICS | {"a": {"topic": "a", "value": "x"}}
    controller = BaselineController(parse_settings({"state": state}), create_bundle(command="a"))
    time, commands = 0.0, []
    for gap in [0.01, 0.3, *([0.01] * 14 + [0.06]) * 10]:
        time += gap
        commands.append(controller.on_message("a", Message(x=1), Instant(START + time, time)))
    assert not any(commands[1:25])
    assert all(commands[-8:-1])


@pytest.mark.parametrize(
    ("stamp", "expected_duration"),
    [(START, 0.05), (0, 0.05), (START + 5, 0.05), (START - 0.06, 0.015), (START - 0.08, 0)],
)
def test_the_switch_holds_any_baselines_command_to_its_stamp(
    create_bundle, stamp, expected_duration
):
    switch = create_switch(create_bundle())
    switch.on_baseline(pickle.dumps(create_joint_state(stamp, u=1)), Instant(START, 0))
    times = [Instant(START + index * STEP, index * STEP) for index in range(100)]
    live_count = sum(not switch.find_fallback_error(now) for now in times)
    assert live_count * STEP == pytest.approx(expected_duration, abs=1.5 * STEP)


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        (
            {"command_timeout": 0.08},
            "command timeout 0.08 + actuation delay 0.015 = 0.096 s, which exceeds the bundle's "
            "controllers.baseline.delay of 0.09 s; shorten these, or train with a longer",
        ),
        (
            {"state": TWO_TOPICS | {"b": {"topic": "b", "timeout": 0.06, "delay": 0.02}}},
            "state.b: sensor delay 0.02 + timeout 0.06 + actuation delay 0.015 = 0.095 s",
        ),
        (
            {"state": TWO_TOPICS | {"b": {"value": "c"}}, "signals": {"c": {"timeout": 0.08}}},
            "signals.c: sensor delay 0 + timeout 0.08",
        ),
    ],
)
def test_settings_that_exceed_the_delay_are_rejected_with_the_sum(
    create_bundle, parameters, expected
):
    with pytest.raises(InputError, match=re.escape(expected)):
        create_budget(create_bundle(), **parameters)


def test_the_delay_limits_only_the_bindings_that_the_baseline_reads(create_bundle):
    budget = create_budget(create_bundle("delay: 0.03"), state=TWO_TOPICS)
    assert budget.timeouts == pytest.approx({"a": 0.025, "b": 0.025, "unused": 0.085})


@pytest.mark.parametrize(
    ("keys", "command"), [("delay: 0.01", "gain"), ("feedback: true_state, delay: 0.01", "a")]
)
def test_a_baseline_without_readings_has_the_budget_of_the_latency(create_bundle, keys, command):
    budget = create_budget(create_bundle(keys, command))
    assert (budget.command_timeout, budget.actuation_delay) == (0.075, 0.015)
    assert budget.max_reading_age == math.inf


def test_a_constant_baseline_runs_without_readings_on_a_parameters_default(create_bundle):
    history = run_system(create_bundle("feedback: true_state", "gain"), lambda *_: [])
    assert {command for _, command in history} == {2}


def test_the_controller_refuses_a_baseline_that_reads_the_true_state(create_bundle):
    with pytest.raises(InputError, match=r"true state \(a, b\).*feedback: readings"):
        BaselineController(parse_settings({}), create_bundle("feedback: true_state"))


def test_the_demo_refuses_a_plant_that_is_too_slow_for_the_delay(create_bundle, tmp_path, capsys):
    pytest.importorskip("rclpy")
    create_bundle("delay: 0.02")
    assert main(["demo", str(tmp_path)]) == 2
    assert "shorter missions.period" in capsys.readouterr().err
