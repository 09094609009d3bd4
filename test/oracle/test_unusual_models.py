"""The oracle against closed forms, on combinations of features that no shipped model has."""

import gc
import math
import weakref

import numpy as np
import pytest

from handmade import parse_model_text
from npm_monitor.model.sampling import sample_states
from npm_monitor.oracle.oracle import Oracle
from npm_monitor.oracle.scenario import Scenario, Settings
from npm_monitor.simulation import simulator
from npm_monitor.simulation.kernels.block import Status

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

DRIFT = """
    state: {x: {range: [0, 2]}}
    disturbances: {d: [-1, 1]}
    horizon: 1
"""
TELEPORT = """
    state: {x: {range: [1.55, 2.45]}, used: {start: 0}}
    disturbances: {d: [-1, 1]}
    flow: {x: d, used: 0}
    jumps: [{%s: used == 0 and x >= 2.5, set: {x: x - 2.2, used: 1}}]
    unsafe: x <= 0
    horizon: 1
"""
DISCRETE_FEEDBACK = """
    state: {x: {range: [0, 2]}, mode: {values: [0, 1]}, t: {start: 0}}
    inputs: {u: {range: [-1, 1], delay: 0.1}}
    flow: {x: u, t: 1}
    jumps: [{when: mode == 0 and t >= 0.5, set: {mode: 1}}]
    unsafe: x <= 0
    controllers: {baseline: {set: {u: 2 * mode - 1}, delay: 0.1}}
    takeover: {latency: 0.2, horizon: 1}
"""
CLOSE_DELAYS = """
    state: {x: {range: [0, 4]}}
    inputs: {u: {range: [-1, 1], delay: 0.2}, w: {range: [-1, 1], delay: %s}}
    flow: {x: u + w}
    unsafe: x <= 0
    controllers: {baseline: {set: {u: 0, w: -0.1}}}
    takeover: {latency: 0.15, horizon: 1, given: [u], age: 0.1}
"""


def label_sample(text, count=40):
    oracle = Oracle(parse_model_text(text))
    states = sample_states(oracle.domain, count, np.random.default_rng(1))
    return oracle.label(states), *states.T


@pytest.mark.parametrize("kind", ["when", "may"])
def test_a_disturbance_leads_to_a_jump_and_then_reverses(kind):
    x = np.linspace(1.605, 1.995, 40)
    labels = Oracle(parse_model_text(TELEPORT % kind)).label(x[:, None])
    assert labels.unsafe.tolist() == (x > 1.8).tolist()
    np.testing.assert_allclose(labels.margin[x < 1.8], 1.8 - x[x < 1.8], atol=0.035)


def test_a_delayed_baseline_reads_a_discrete_variable():
    labels, x, mode = label_sample(DISCRETE_FEEDBACK)
    errors = labels.margin - (x - np.where(mode, 0.3, 0.7))
    assert errors.min() > -0.06 and errors.max() < 1e-6


def test_a_delayed_controller_cannot_cancel_the_current_disturbance():
    labels, x = label_sample("""
        state: {x: {range: [0.3, 0.7]}, t: {start: 0}}
        inputs: {u: {range: [-1, 1], delay: 0.25}}
        disturbances: {d: [-1, 1]}
        flow: {x: (u + d) * (t > 0.5), t: 1}
        controllers: {advanced: {set: {u: -d}}}
        unsafe: x <= 0
        horizon: 1
    """)
    np.testing.assert_allclose(labels.margin, x - 0.5, atol=0.03)


@pytest.mark.parametrize("delay", [0.15, 0.150000001])
def test_nearly_equal_breakpoints_do_not_end_a_run(delay):
    labels, x, u = label_sample(CLOSE_DELAYS % delay)
    is_late_worst = u < 0.5  # otherwise an early takeover can be worse
    expected = x - 0.705 + 0.05 * u
    np.testing.assert_allclose(labels.margin[is_late_worst], expected[is_late_worst], atol=1e-3)


def test_a_reading_error_reaches_the_boundary_of_the_invariant():
    model = parse_model_text("""
        state: {x: {range: [0, 1], error: 0.3}, y: {range: [0, 1], error: 0.3}}
        flow: {x: -1, y: 0}
        invariant: x <= 1
        unsafe: x + y >= 1.9
        horizon: 1
    """)
    oracle, states = Oracle(model), np.random.default_rng(0).uniform(0.4, 0.9, (40, 2))
    x, y = states.T
    expected = 1.6 - np.minimum(x + 0.3, 1) - y
    np.testing.assert_allclose(oracle.label(states).margin, expected, atol=1e-4)
    np.testing.assert_allclose(oracle.linearize(states)[1][:, 1], -1)


@pytest.mark.parametrize(
    ("peak", "area"),
    [
        ("exp(-z**2)", math.sqrt(math.pi)),
        ("2**(-z**2)", math.sqrt(math.pi / math.log(2))),
        ("1 / (1 + z**2)", math.pi),
        ("(1 + z**2)**-2", math.pi / 2),
    ],
)
def test_a_thin_peak_in_the_flow_is_integrated(peak, area):
    labels, _, y = label_sample(f"""
        state: {{x: {{range: [0, 1]}}, y: {{range: [0, 1]}}}}
        define: {{z: (x - 5) / 0.0001}}
        flow: {{x: 10, y: -5000 * {peak}}}
        unsafe: y <= 0
        horizon: 1
    """)
    np.testing.assert_allclose(labels.margin, y - 0.05 * area, atol=1e-3)


def test_no_state_is_safe_where_chaos_hides_the_margin():
    labels, *_ = label_sample("""
        state: {x: {range: [-9, 9]}, y: {range: [-9, 9]}, z: {range: [10, 30]}, t: {start: 0}}
        flow: {x: 10 * (y - x), y: x * (28 - z) - y, z: x * y - 8 / 3 * z, t: 1}
        unsafe: x >= 10 and 100 * t >= 5990
        horizon: 60
    """)
    assert labels.unsafe.all()
    assert (labels.failure == Status.INTEGRATION_UNCONVERGED).sum() > 10


@pytest.mark.parametrize(
    ("dynamics", "expected"),
    [
        ("flow: {x: d}\n    unsafe: 1 > 2", 1),
        ("flow: {x: d}\n    unsafe: 1 < 2", -1),
        ("flow: {x: d}\n    unsafe: exp(1000 + x) <= 0", math.inf),
        ("flow: {x: d + sqrt(-1 - x)}\n    unsafe: x <= -1", -math.inf),
    ],
)
def test_all_states_may_have_the_same_margin(dynamics, expected):
    oracle = Oracle(parse_model_text(f"{DRIFT}    {dynamics}"))
    states = np.array([[0.5], [1e300]])
    assert oracle.label(states).margin.tolist() == [expected] * 2
    assert len(oracle.label(states[:0]).margin) == 0
    run = oracle.explain(states[0])
    assert run["time"][0] == 0 and (np.abs(run["d"]) <= 1).all()


def test_a_full_tape_fails_only_the_longest_runs(monkeypatch):
    monkeypatch.setattr(simulator, "_MAX_TAPE_BYTES", 1 << 20)
    model = parse_model_text("""
        state: {x: {range: [0, 1]}, rate: {range: [1, 1e4]}}
        disturbances: {d: [-1, 1]}
        flow: {x: rate * (d - x), rate: 0}
        unsafe: x <= -2
        horizon: 1
    """)
    scenario = Scenario(model, "reach")
    layout = scenario.get_layout(8)
    result = scenario.differentiate(
        Settings(layout, 0),
        np.array([[0.5, 1], [0.5, 1e4]]),
        np.tile(layout.nominal, (2, 1)),
        np.tile([0, 0, layout.slot_count - 1], (2, 1)),
    )
    assert result.outcome.failure.tolist() == [0, Status.TOO_STIFF]
    assert result.gradient[0].sum() == pytest.approx(2 * (1 - 1 / math.e), rel=1e-3)


@pytest.mark.parametrize(
    "text",
    [TELEPORT % "may", DISCRETE_FEEDBACK, CLOSE_DELAYS % 0.150000001],
    ids=["jump", "delay", "given"],
)
def test_a_searched_label_does_not_depend_on_the_other_rows(text):
    oracle, rng = Oracle(parse_model_text(text)), np.random.default_rng(2)
    states, order = sample_states(oracle.domain, 70, rng), rng.permutation(70)
    margins = oracle.label(states).margin
    np.testing.assert_allclose(oracle.label(states[order]).margin, margins[order], atol=1e-9)
    alone = [oracle.label(state[None]).margin[0] for state in states[:6]]
    np.testing.assert_allclose(alone, margins[:6], atol=1e-9)


def test_an_unused_oracle_is_freed():
    oracle = Oracle(parse_model_text(TELEPORT % "when"))
    scenario = weakref.ref(oracle.scenario)
    del oracle
    gc.collect()
    assert scenario() is None
