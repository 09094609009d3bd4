import contextlib
import math
import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from carts import create_joint_state, write_cart_bundle
from npm_monitor import InputError
from npm_monitor.bindings.bindings import Bindings
from npm_monitor.cli.main import main
from npm_monitor.monitor.bundle import read_bundle
from npm_monitor.settings.parameters import BINDING, PARAMETERS
from npm_monitor.settings.settings import parse_settings, read_settings

SPEED = {"topic": "odom", "value": "v"}


@pytest.fixture(scope="module")
def cart(tmp_path_factory):
    return read_bundle(write_cart_bundle(tmp_path_factory.mktemp("cart")))


def create_budget(bundle, gap=(), **parameters):
    state = {"gap": {"topic": "scan", **dict(gap)}, "speed": SPEED}
    return Bindings(parse_settings({"state": state, **parameters}), bundle).budget


def test_a_file_gives_each_node_its_sections_with_nested_or_dotted_names(tmp_path):
    (path := tmp_path / "robot.yaml").write_text(
        "/**: {ros__parameters: {use_sim_time: true, latch: yes, state.gap.topic: scan}}\n"
        "robot: {npm_monitor: {ros__parameters: {state: {gap: {timeout: 1}}}}}\n"
        "amcl: {ros__parameters: {alpha1: 0.2}}\n"
    )
    actual = read_settings(path)
    assert (actual.latch, actual.state["gap"].topic, actual.state["gap"].timeout) == (
        True,
        "scan",
        1.0,
    )
    assert read_settings(path, "other").state["gap"].timeout is None


@pytest.mark.parametrize("text", ["bundle: cart", "amcl: {ros__parameters: {a: 1}}", ""])
def test_a_file_with_nothing_for_the_monitor_is_rejected(tmp_path, text):
    (path := tmp_path / "robot.yaml").write_text(text)
    with pytest.raises(InputError, match="ros__parameters"):
        read_settings(path)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"release_dely": 1}, "unknown key 'release_dely'; did you mean 'release_delay'?"),
        ({"state.gap.timout": 1}, "state.gap: unknown key 'timout'"),
        ({"state.gap.timeout": 0}, "state.gap.timeout: must be from 0.001"),
        ({"heartbeat_timeout": 0}, "heartbeat_timeout: must be from 0.001"),
        ({"state.gap.value": True}, "put the expression in quotes"),
        ({"state.gap": {"topic": "s", "value": "nearest(1)"}}, "two angles"),
        ({"state.gap": {"topic": "s", "value": "a.__class__"}}, "not allowed"),
        ({"state.gap.topic": "s", "state.speeed": SPEED}, "did you mean 'speed'?"),
        ({"state.gap.topic": "s"}, "no binding for speed"),
        ({"unchecked_fields": ["a + b"]}, "expected a field"),
        ({"on_takeover": {"type": "std_srvs/Trigger"}}, "either a 'topic' or a 'service'"),
    ],
)
def test_errors_are_rejected_by_name(cart, parameters, message):
    with pytest.raises(InputError, match=re.escape(message)):
        Bindings(parse_settings(parameters), cart)


def test_the_default_budget_is_exactly_the_latency(cart):
    actual = create_budget(cart, {"delay": 0.1})
    assert actual.timeouts == {"gap": 0.4, "speed": 0.5}
    assert (actual.heartbeat_timeout, actual.actuation_delay) == (0.4, 0.1)


def test_a_long_timeout_shortens_the_heartbeat_timeout(cart):
    assert create_budget(cart, {"timeout": 0.7}).heartbeat_timeout == 0.2


def test_a_sum_above_the_latency_is_rejected_and_shown(cart):
    expected = (
        "sensor delay 0.25 + timeout 0.5 + actuation delay 0.1 + heartbeat timeout 0.3 = 1.15 s"
    )
    with pytest.raises(InputError, match=re.escape(expected)):
        create_budget(cart, {"timeout": 0.5, "delay": 0.25}, heartbeat_timeout=0.3)


def test_with_a_judged_command_readings_must_also_fit_the_age(tmp_path):
    bundle = read_bundle(write_cart_bundle(tmp_path, judged=True))
    assert create_budget(bundle, **{"state.cmd.topic": "c"}).timeouts["gap"] == 0.4
    longer = replace(bundle, manifest=replace(bundle.manifest, age=0.75))
    assert create_budget(longer, **{"state.cmd.topic": "c"}).timeouts["gap"] == 0.65
    with pytest.raises(InputError, match="takeover.age of 0.5 s"):
        create_budget(bundle, {"timeout": 0.45}, **{"state.cmd.topic": "c"})


def test_the_baselines_timeout_is_inside_the_budget(cart):
    assert (create_budget(cart).command_timeout, create_budget(cart).advanced_timeout) == (0.5, 1)
    assert create_budget(cart, command_timeout=0.7).heartbeat_timeout == 0.2
    with pytest.raises(InputError, match="command_timeout: command timeout 1 .* = 1.3 s"):
        create_budget(cart, command_timeout=1)


def test_init_binds_the_inputs_that_are_not_judged_too(tmp_path):
    bundle, path = write_cart_bundle(tmp_path / "cart"), tmp_path / "robot.yaml"
    assert main(["init", bundle, "-o", str(path)]) == 0
    bindings = Bindings(read_settings(path), read_bundle(bundle))
    bindings.receive("state", create_joint_state(10, gap=5, speed=0), 10)
    faults = [
        bindings.receive("advanced", create_joint_state(10, cmd=c), 10).fault
        for c in (1, 50, math.nan)
    ]
    assert faults == ["", "command out of range: cmd", "command out of range: cmd"]


def test_actions_latch_by_default():
    action = {"on_takeover": {"service": "stop", "type": "std_srvs/srv/Trigger"}}
    latches = [parse_settings(p).latch for p in ({}, action, {**action, "latch": False})]
    assert latches == [False, True, False]


_paths = [*PARAMETERS, *(f"{p}.{k}" for p in ("state.gap", "active_when") for k in BINDING)]
_expressions = [
    "a",
    "nearest(",
    "a['b']",
    "yaw(a)",
    "nearest(0, 1)",
    "1/0",
    "'a'",
    "",
    "(((",
    "a.b[0]",
]
_values = st.recursive(
    st.one_of(
        st.floats(),
        st.integers(),
        st.booleans(),
        st.sampled_from(_expressions),
        st.text(max_size=5),
    ),
    lambda inner: (
        st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=4,
)


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.dictionaries(st.sampled_from(_paths), _values, max_size=3))
def test_any_parameters_give_a_clear_error_or_bindings_that_take_any_message(cart, parameters):
    with contextlib.suppress(InputError):
        all_parameters = {"state.gap.topic": "s", "state.speed.topic": "s", **parameters}
        bindings = Bindings(parse_settings(all_parameters), cart)
        for topic in bindings.topics:
            sample = bindings.receive(topic, create_joint_state(10, gap=1, speed=0), 10)
            assert sample is None or len(sample.state) == 2


def test_init_writes_a_file_that_loads_with_every_suggestion_switched_on(tmp_path, capsys):
    bundle, path = write_cart_bundle(tmp_path / "a: cart", judged=True), tmp_path / "robot.yaml"
    assert main(["init", bundle, "-o", str(path)]) == 0
    assert main(["init", bundle, "-o", str(path)]) == 2
    path.write_text(re.sub(r"# (\w+: \S+)\n", r"\1\n", path.read_text()))
    actual = read_settings(path)
    bindings = Bindings(actual, read_bundle(actual.bundle))
    assert actual.shadow and actual.heartbeat_timeout == 0.4
    assert (bindings.variables, bindings.command_topic) == (["gap", "speed", "cmd"], "advanced")
