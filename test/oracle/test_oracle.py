"""The oracle against closed forms, scipy and the reference labels."""

import math

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from handmade import parse_model_text
from npm_monitor.io.tables import read_table
from npm_monitor.model.file import load_model
from npm_monitor.model.sampling import sample_states
from npm_monitor.oracle.oracle import Oracle
from npm_monitor.oracle.scenario import Settings
from paths import ROOT

REFERENCE_DIRECTORY = ROOT / "test/reference"


def compute_margins(text, count=40, **options):
    oracle = Oracle(parse_model_text(text), **options)
    states = sample_states(oracle.domain, count, np.random.default_rng(5))
    return oracle.label(states).margin, *states.T


@pytest.mark.parametrize(
    "name", ["spiking_neuron", "pancreas", "helicopter", "water_tank", "cruise_control"]
)
def test_every_reference_label_is_reproduced(name):
    oracle = Oracle(load_model(name), "reach")
    table = read_table(REFERENCE_DIRECTORY / f"{name}.csv", oracle.domain.names)
    labels = oracle.label(table.parse_numbers(oracle.domain.names))
    assert labels.unsafe.tolist() == table.parse_numbers(["unsafe"])[:, 0].tolist()
    if "margin" in table:
        expected = table.parse_numbers(["margin"])[:, 0]
        tolerance = np.where(np.abs(expected) < 0.02, 2e-4, 1e-3) + 2e-4 * np.abs(expected)
        assert (np.abs(labels.margin - expected) <= tolerance).all()


def test_the_coarse_pass_changes_no_label():
    oracle = Oracle(load_model("pancreas"))
    states = sample_states(oracle.domain, 100_000, np.random.default_rng(1))
    settings = Settings(oracle.scenario.get_layout(1), oracle.plan.precision)
    fine = oracle.scenario.simulate(settings, states, np.empty((len(states), 0)))
    margins = oracle.label(states).margin
    assert ((margins <= 0) == (fine.margin <= 0)).all()
    assert (
        oracle.plan.tolerance / 10 < np.abs(margins - fine.margin).max() < 4 * oracle.plan.tolerance
    )
    is_near_boundary = np.abs(fine.margin) < 10 * oracle.plan.tolerance
    np.testing.assert_allclose(margins[is_near_boundary], fine.margin[is_near_boundary], atol=1e-4)


def test_a_plant_that_float32_cannot_resolve_is_labelled_in_full_precision():
    model = parse_model_text("""
        state: {x: {range: [-1, 1]}, v: {range: [-1, 1]}, north: {start: 5000000}}
        flow: {x: v, north: v, v: -9 * (north - 5000000)}
        unsafe: x >= 0.8
        horizon: 20
    """)
    oracle = Oracle(model)
    states = sample_states(oracle.domain, 5000, np.random.default_rng(0))
    expected = 0.8 - states[:, 0] - np.abs(states[:, 1]) / 3
    np.testing.assert_allclose(oracle.label(states).margin, expected, atol=1e-3)


def test_the_cruise_controller_jumps_early_when_that_is_worst():
    oracle = Oracle(load_model("cruise_control"), horizon=100)
    states = sample_states(oracle.domain, 400, np.random.default_rng(1))
    states = np.vstack([states[states[:, 0] < 5], [3, 5.745, 0, 0], [4, 5.757, 0, 1]])
    mode, v = states[:, :2].T
    assert oracle.label(states).unsafe.tolist() == ((mode <= 2) | (v >= 5.751)).tolist()


def test_resonance_needs_a_disturbance_that_switches_many_times():
    actual, x, v = compute_margins("""
        state: {x: {range: [-1, 1]}, v: {range: [-1, 1]}}
        disturbances: {d: [-0.1, 0.1]}
        flow: {x: v, v: -x + d}
        unsafe: abs(x) >= 2
        horizon: 20
    """)
    t = np.linspace(0, 20, 20_001)
    forced_response = 0.1 * (
        2 * (t // math.pi) + 1 - np.cos(t % math.pi)
    )  # the integral of 0.1 |sin|
    free_response = np.abs(np.outer(x, np.cos(t)) + np.outer(v, np.sin(t)))
    np.testing.assert_allclose(
        actual, 2 - (free_response + forced_response).max(axis=1), atol=0.008
    )


def test_the_worst_value_may_lie_inside_the_range_and_move():
    actual, x = compute_margins("""
        state: {x: {range: [0, 2]}, t: {start: 0}}
        disturbances: {d: [-1, 1]}
        flow: {x: -1 + 4 * (d - 0.3 * t + 0.17)**2, t: 1}
        unsafe: x <= 0
        horizon: 1
    """)
    np.testing.assert_allclose(actual, x - 1, atol=0.003)


def test_an_optional_jump_is_taken_in_mid_window():
    actual, x = compute_margins("""
        state: {x: {range: [0, 2]}, t: {start: 0}, used: {start: 0}}
        flow: {x: 0, t: 1, used: 0}
        jumps: [{may: used == 0 and 1 <= t <= 9, set: {x: x - exp(-4 * (t - 3.7)**2), used: 1}}]
        unsafe: x <= 0
        horizon: 10
    """)
    np.testing.assert_allclose(actual, x - 1, atol=0.002)


def test_a_thin_unsafe_set_is_found_between_steps():
    actual, _, y = compute_margins("""
        state: {x: {range: [0, 1]}, y: {range: [-0.01, 0.01]}}
        flow: {x: 100, y: 0}
        unsafe: 50 <= x <= 50.02 and y >= 0
        horizon: 1
    """)
    np.testing.assert_allclose(actual, -y, atol=1e-4)


@pytest.mark.parametrize("guard", ["h <= 0 and v < 0", "h <= 0"])
def test_a_bouncing_ball_may_come_to_rest(guard):
    actual, h, v = compute_margins(f"""
        state: {{h: {{range: [0.1, 2]}}, v: {{range: [-5, 0]}}}}
        flow: {{h: v, v: -9.81}}
        jumps: [{{when: {guard}, set: {{v: -0.7 * v}}}}]
        unsafe: v >= 4 or h <= -5
        horizon: 6
    """)
    np.testing.assert_allclose(actual, 4 - 0.7 * np.sqrt(v**2 + 2 * 9.81 * h), atol=1e-5)


CART = """
    state: {gap: {range: [0, 5], error: 0.05}, v: {range: [0.5, 2]}}
    inputs: {a: [-2, 1]}
    flow: {gap: -v, v: a}
    unsafe: gap <= 0
    controllers: {baseline: {set: {a: %s}}}
    takeover: {latency: 0.2, horizon: 2%s}
"""


@pytest.mark.parametrize("brake", ["-2", "-2 * sign(v)", "-2 if v > 0 else 0"])
def test_takeover_allows_any_input_for_the_latency_and_any_reading_error(brake):
    actual, gap, v = compute_margins(CART % (brake, ""))
    np.testing.assert_allclose(
        actual, gap - 0.05 - (0.2 * v + 0.02) - (v + 0.2) ** 2 / 4, atol=1e-3
    )


def test_a_judged_command_acts_after_the_age():
    actual, gap, v, a = compute_margins(CART % ("-2", ", given: [a], age: 0.05"))
    travel = 0.05 * v + 0.05**2 / 2 + 0.15 * (v + 0.05) + a * 0.15**2 / 2
    np.testing.assert_allclose(
        actual, gap - 0.05 - travel - (v + 0.05 + 0.15 * a) ** 2 / 4, rtol=2e-4, atol=1e-5
    )


def test_a_sampled_controller_holds_its_command():
    actual, x = compute_margins("""
        state: {x: {range: [0.5, 1]}}
        inputs: {u: [-100, 100]}
        flow: {x: u}
        controllers: {advanced: {period: 0.3, set: {u: -2 * x}}}
        unsafe: x <= 0.01
        horizon: 1
    """)
    np.testing.assert_allclose(actual, x * 0.4**3 * 0.8 - 0.01, atol=1e-9)


def test_labels_of_a_wrapping_angle_are_periodic():
    actual, angle = compute_margins(
        """
        state: {angle: {range: [-pi, pi], wrap: true}}
        flow: {angle: -1}
        unsafe: 2.9 <= angle <= 3
        horizon: 1
    """,
        300,
    )
    assert ((actual <= 0) == ((angle - 2.9) % (2 * math.pi) <= 1.1)).all()


def test_a_pendulum_matches_scipy():
    actual, *state = compute_margins(
        """
        state: {a: {range: [-3, 3]}, w: {range: [-3, 3]}}
        flow: {a: w, w: -9.81 * sin(a) - 0.2 * w}
        unsafe: w >= 5
        horizon: 5
    """,
        10,
    )
    for actual_margin, start in zip(actual, np.transpose(state), strict=True):
        flow = lambda _, s: [s[1], -9.81 * math.sin(s[0]) - 0.2 * s[1]]  # noqa: E731
        run = solve_ivp(flow, (0, 5), start, rtol=1e-9, atol=1e-9, dense_output=True)
        assert actual_margin == pytest.approx(
            5 - run.sol(np.linspace(0, 5, 20_001))[1].max(), abs=2e-4
        )


def test_a_stiff_model_is_labelled():
    actual, x, _ = compute_margins("""
        state: {x: {range: [0, 1]}, y: {range: [0, 1]}}
        flow: {x: -x, y: 1e4 * (x - y)}
        unsafe: y <= 0.2 and x <= 0.2
        horizon: 1
    """)
    np.testing.assert_allclose(actual[x > 0.5], x[x > 0.5] / math.e - 0.2, atol=1e-3)


@pytest.mark.parametrize(
    ("dynamics", "message"),
    [
        ("flow: {x: 100 * x**2 if x > 0 else 0}", "blew up"),
        ("flow: {x: 0 * sqrt(-x)}", "NaN"),
        ("flow: {x: 1 if sqrt(-x) > 5 else 0}", "NaN"),
        ("flow: {x: 1}\ninvariant: x <= 1", "neither flow nor jump"),
    ],
)
def test_a_failed_run_is_unsafe_and_reported(dynamics, message):
    model = parse_model_text(
        f"state: {{x: {{range: [-1, 1]}}}}\nunsafe: x <= -9\nhorizon: 1\n{dynamics}"
    )
    labels = Oracle(model).label(np.array([[-0.5], [0.5]]))
    assert labels.margin.tolist() == [8.5, -math.inf]
    assert message in labels.describe_failures()[0]


def test_a_property_gives_its_robustness_as_the_margin():
    actual, x = compute_margins("""
        state: {x: {range: [0, 2]}}
        disturbances: {d: [0, 0.1]}
        flow: {x: -x + d}
        property: F[0,1] G[0,1] (x <= 0.5)
    """)
    np.testing.assert_allclose(actual[x > 0.1], (0.4 - (x - 0.1) / math.e)[x > 0.1], atol=1e-4)


def test_the_explained_run_reaches_the_margin():
    oracle = Oracle(parse_model_text(CART % ("-2", "")))
    state = np.array([1.0, 1.8])
    run = oracle.explain(state)
    assert run["margin"].min() == pytest.approx(oracle.label(state[None]).margin[0], abs=1e-3)
    assert set(run["a"][run["time"] < 0.199]) == {1} and set(run["a"][run["time"] > 0.201]) == {-2}


def test_a_label_does_not_depend_on_its_batch():
    oracle = Oracle(load_model("spiking_neuron"))
    states = sample_states(oracle.domain, 50, np.random.default_rng(0))
    alone = [oracle.label(state[None]).margin[0] for state in states]
    np.testing.assert_allclose(oracle.label(states).margin, alone, atol=1e-9)


def test_a_term_that_a_coarse_delay_hides_is_refined():
    """The start has margin 0.012. Only with finer slots does the delayed swing reach the other side."""
    model = parse_model_text("""
        state: {angle: {range: [-0.6, 0.6], error: 0.005}, rate: {range: [-2, 2]}}
        inputs: {torque: [-3, 3]}
        disturbances: {wind: [-0.2, 0.2]}
        flow: {angle: rate, rate: 4.9 * sin(angle) + torque + wind}
        unsafe: abs(angle) >= 0.5
        controllers: {baseline: {set: {torque: -20 * angle - 6 * rate}}}
        takeover: {latency: 0.15, horizon: 4}
    """)
    oracle = Oracle(model)
    fine = Oracle(model, planner=lambda *_: oracle.plan._replace(resolution=256))
    states = np.array([[0.48303, -1.5411], [0.5161, -1.6143], [-0.4623, 1.4907]])
    np.testing.assert_allclose(oracle.label(states).margin, fine.label(states).margin, atol=1e-3)
