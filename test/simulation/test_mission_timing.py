"""Missions against closed forms: takeovers, judged commands, the baseline's feedback, parameters."""

from types import SimpleNamespace

import numpy as np
import pytest

from handmade import parse_model_text
from npm_monitor.simulation.missions import run_missions
from npm_monitor.simulation.plant import Plant

COUNT = 400


def create_monitor(is_safe, variables=("x",)):
    return SimpleNamespace(
        variables=list(variables),
        check_many=lambda states: SimpleNamespace(safe=is_safe(*states.T)),
    )


NEVER_SAFE = create_monitor(lambda x: np.zeros(len(x), bool))


def run_traces(text, monitor, parameters=None):
    return run_missions(parse_model_text(text), COUNT, 0, monitor, parameters, record=True)


def list_distinct(values):
    return np.unique(np.round(values, 6)).tolist()


def build_timer_model(takeover, sensor_delay=0, input_delay=0, command=1):
    """Return a model whose `x` is the time, and whose `y` integrates the advanced command."""
    return f"""
    state: {{x: {{range: [0, 9]}}, y: {{range: [0, 9]}}}}
    inputs: {{u: {{range: [0, 9], delay: {input_delay}}}}}
    flow: {{x: 1, y: u}}
    unsafe: y >= 99
    controllers: {{advanced: {{set: {{u: {command}}}}}, baseline: {{set: {{u: 0}}}}}}
    takeover: {{horizon: 1, {takeover}}}
    missions: {{start: {{x: 0, y: 0}}, duration: 3, period: 0.1, delay: {sensor_delay}, release: 0}}
    """


@pytest.mark.parametrize(
    ("sensor_delay", "takeover_times"),
    [(0, [1.1, 1.17, 1.27, 1.37]), (0.2, [1.3, 1.37]), (0.5, [1.6])],
)
def test_the_takeover_comes_up_to_the_latency_after_the_last_safe_reading(
    sensor_delay, takeover_times
):
    text = build_timer_model("latency: 0.37", sensor_delay)
    results = run_traces(text, create_monitor(lambda x: x < 1.05))  # the last safe reading is at 1
    times = results.trace["y"][:, -1] + sensor_delay  # the first verdict is that late
    assert list_distinct(times) == takeover_times
    assert np.isclose(times, takeover_times[-1]).mean() > 0.5
    np.testing.assert_allclose(results.advanced_share * 3, results.trace["y"][:, -1])
    assert (results.takeovers == 1).all()


def test_without_given_the_driver_sends_new_commands_until_the_takeover():
    text = build_timer_model("latency: 0.4", command="x > 1.05")
    results = run_traces(text, create_monitor(lambda x: x < 1.05))
    assert list_distinct(results.trace["y"][:, -1]) == [0, 0.1, 0.2, 0.3]


def test_with_given_only_a_judged_command_acts_and_from_age_at_the_latest():
    text = build_timer_model(
        "latency: 0.48, age: 0.23, given: [u]", command="(x > 0.95) + 5 * (x > 1.05)"
    )
    results = run_traces(text, create_monitor(lambda x, u: u < 2, ("x", "u")))
    y = results.trace["y"]  # only the command of the reading at 1 moves it
    assert results.trace["u"].max() == 1
    end_index = 14  # at 1.4, in the missions whose takeover is later
    is_late = y[:, -1] > y[:, end_index] + 1e-9
    start_times = 1.4 - y[is_late, end_index]
    assert list_distinct(start_times) == [1, 1.03, 1.13, 1.23]
    assert list_distinct(start_times + y[is_late, -1]) == [1.48]
    assert np.isclose(y[:, -1], 0.48 - 0.23).mean() > 0.5 and (results.takeovers == 1).all()


def test_an_input_delay_shifts_both_the_release_and_the_takeover():
    text = build_timer_model("latency: 0.1", input_delay=0.234)
    results = run_traces(text, create_monitor(lambda x: x < 1.05))
    expected = np.clip(results.times - 0.234, 0, 1.1)
    np.testing.assert_allclose(results.trace["y"], np.tile(expected, (COUNT, 1)), atol=1e-9)


def test_each_input_of_a_plant_has_its_own_delay():
    model = parse_model_text("""
    state: {x: {range: [0, 9]}, y: {range: [0, 9]}}
    inputs: {a: {range: [0, 9], delay: 0.25}, b: [0, 9]}
    flow: {x: a, y: b}
    unsafe: x >= 99
    horizon: 1
    missions: {start: {x: 0, y: 0}, duration: 1, period: 0.1}
    """)
    plant = Plant(model, 1, np.random.default_rng(0))
    for step in range(1, 6):
        plant.advance(np.array([[step, step]], float), step / 10)
    np.testing.assert_allclose(plant.state, [[0.1 + 0.2 + 0.15, 1.5]])


def build_follower_model(baseline, error=0):
    """Return a model whose `x` is the time, and whose `y` integrates the baseline's lag behind it."""
    return f"""
    state: {{x: {{range: [0, 9], error: {error}}}, y: {{range: [0, 9]}}}}
    inputs: {{u: [-9, 9]}}
    flow: {{x: 1, y: x - u}}
    unsafe: y >= 99
    controllers: {{baseline: {{set: {{u: x}}, {baseline}}}}}
    takeover: {{latency: 0.5, horizon: 1}}
    missions: {{start: {{x: 0, y: 0}}, duration: 3, period: 0.1}}
    """


@pytest.mark.parametrize(
    ("baseline", "mean_ages"),
    [
        # A command is held for a sampling period, at whose end its age is at most `delay`.
        ("delay: 0.27", [0.05, 0.12, 0.22]),
        ("", [0.05, 0.15, 0.25]),  # the default is 0.6 * latency
        ("delay: 0.06", [0.025, 0.035]),
        ("delay: 0", [0]),
        ("feedback: true_state", [0]),
        ("feedback: true_state, delay: 0.1", [0.05]),
        # With a period, the hold comes on top of the delay.
        ("period: 0.25, delay: 0.07", [0.125, 0.195]),
        ("period: 0.04, delay: 0", [0.02]),
    ],
)
def test_the_baselines_feedback_is_up_to_its_delay_old(baseline, mean_ages):
    y = run_traces(build_follower_model(baseline), NEVER_SAFE).trace["y"]
    ages = (y[:, 30] - y[:, 10]) / 2
    assert list_distinct(ages) == mean_ages and np.isclose(ages, mean_ages[-1]).mean() > 0.5


@pytest.mark.parametrize(
    ("baseline", "max_error"),
    [("delay: 0", 0.3), ("delay: 0.1", 0.3), ("feedback: true_state", 0)],
)
def test_the_baseline_sees_the_reading_errors_unless_it_has_the_true_state(baseline, max_error):
    y = run_traces(build_follower_model(baseline, error=0.3), NEVER_SAFE).trace["y"]
    errors = np.diff(y) / 0.1 - (0.05 if baseline == "delay: 0.1" else 0)
    assert (errors.min(), errors.max()) == pytest.approx((-max_error, max_error), abs=0.003)


PARAMETER_MODEL = """
state: {x: {range: [0, 9]}, offset: {start: [1, 2]}}
parameters:
  load: {default: 1, range: [0, 4]}
  gain: {default: 1, range: [0, 4]}
  lag: {default: 0, range: [0, 4]}
inputs: {u: [0, 99]}
flow: {x: u - load, offset: 0}
unsafe: x >= 99
controllers:
  advanced: {set: {u: gain * load}}
  baseline: {set: {u: gain * load}, feedback: true_state}
takeover: {latency: 0.1, horizon: 1}
missions: {start: {x: 0}, duration: 1, period: 0.1, delay: lag}
"""


@pytest.mark.parametrize("monitor", [None, NEVER_SAFE])
def test_the_plants_parameters_are_sampled_and_controllers_know_only_their_defaults(monitor):
    trace = run_traces(PARAMETER_MODEL, monitor).trace
    load, offset = trace["load"][:, 0], trace["offset"][:, 0]
    assert (load.min(), load.max()) == pytest.approx((0, 4), abs=0.1)
    assert (offset.min(), offset.max()) == pytest.approx((1, 2), abs=0.03)
    assert (trace["gain"] == 1).all() and (trace["lag"] == 0).all()
    np.testing.assert_allclose(trace["x"][:, -1], 1 - load, atol=1e-9)


@pytest.mark.parametrize("monitor", [None, NEVER_SAFE])
def test_given_parameters_are_not_sampled(monitor):
    trace = run_traces(PARAMETER_MODEL, monitor, {"load": 2, "gain": 3}).trace
    np.testing.assert_allclose(trace["x"][:, -1], 3 * 1 - 2)


def test_the_extremes_of_a_hidden_variable_end_at_the_violation():
    text = """
    state: {x: {range: [0, 9]}, timer: {start: 0}}
    flow: {x: -1, timer: 1}
    unsafe: x <= 0
    horizon: 1
    missions: {start: {x: 0.55}, duration: 1, period: 0.1}
    """
    results = run_traces(text, None)
    assert list_distinct(results.hidden_min) == [0] and list_distinct(results.hidden_max) == [0.5]
