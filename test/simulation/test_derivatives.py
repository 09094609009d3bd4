"""Gradients of expressions and of whole runs against finite differences."""

import numpy as np
import pytest
from random_expressions import ARITIES, create_expressions

from handmade import parse_model_text
from npm_monitor.expressions.evaluation import create_array_evaluator, create_scalar_evaluator
from npm_monitor.expressions.expressions import create_number
from npm_monitor.oracle.scenario import Scenario, Settings
from npm_monitor.simulation.derivatives import build_gradient

OPERATIONS = {"select": lambda condition, a, b: a if condition and condition == condition else b}


@pytest.mark.parametrize("op", ARITIES)
def test_the_gradient_of_an_expression_matches_finite_differences(op):
    rng, step, checked_count = np.random.default_rng(list(op.encode())), 1e-6, 0
    for expression in create_expressions(op, 9, rng):
        gradient = build_gradient([(expression, create_number(2))], ["x", "y"])
        point = {"x": rng.normal(0, 1.5, 20), "y": rng.normal(0, 1.5, 20)}
        for name in point:
            shifted = point | {name: point[name] + np.array([[-step], [0], [step]])}
            values = 2 * create_array_evaluator(expression)(shifted) + np.zeros((3, 20))
            with np.errstate(invalid="ignore"):
                left, right = np.diff(values, axis=0) / step
                is_smooth = (np.abs(values[1]) < 1e3) & (np.abs(left - right) < 1e-3)
            evaluate = create_scalar_evaluator(gradient.get(name, create_number(0)), OPERATIONS)
            for i in np.flatnonzero(is_smooth):
                actual = evaluate({key: float(column[i]) for key, column in point.items()})
                # The search takes a derivative that is not finite, as of sqrt(0 * x), for 0.
                actual = actual if np.isfinite(actual) else 0
                assert actual == pytest.approx((left[i] + right[i]) / 2, rel=1e-4, abs=1e-5)
            checked_count += is_smooth.sum()
    assert checked_count > 50


PLANT = """
    state: {x: {range: [0.5, 1], error: 0.05}, v: {range: [-0.5, 0.5], error: 0.05}}
    disturbances: {d: [-0.3, 0.3]}
    unsafe: x + 0.3 * v <= -5
"""
CONTROLLED = """
    inputs: {u: {range: [-9, 9], delay: %s}}
    flow: {x: v, v: 0.2 * u - sin(x) + d}
    controllers: {baseline: {set: {u: -4 * x - 3 * v}, %s}}
    takeover: {latency: 0.4, horizon: 1.5, %s}
"""
DYNAMICS = {
    "jump": """
    flow: {x: v, v: -2 + d}
    jumps: [{when: x <= 0 and v < 0, set: {v: -0.8 * v + 0.1 * d}}]
    horizon: 1.6
    """,
    "relay": """
    flow: {x: v, v: -2 * sign(x) + d}
    horizon: 1.6
    """,
    "sampled controller": CONTROLLED % (0, "period: 0.3, delay: 0", ""),
    "delay": CONTROLLED % (0.25, "delay: 0.2", ""),
    "delayed sampled controller": CONTROLLED % (0.25, "period: 0.3, delay: 0.2", ""),
    "takeover time": CONTROLLED % (0, "delay: 0", "given: [u], age: 0.1"),
}


@pytest.mark.parametrize("dynamics", DYNAMICS)
def test_the_gradient_of_a_run_matches_finite_differences(dynamics):
    model = parse_model_text(PLANT + DYNAMICS[dynamics])
    scenario, rng = Scenario(model, model.resolve_question()), np.random.default_rng(0)
    settings, step = Settings(scenario.get_layout(8), precision=5), 2e-3
    variable_count, slot_count = settings.layout.variable_count, settings.layout.slot_count
    shifts = step * np.vstack(
        [np.zeros(variable_count), np.eye(variable_count), -np.eye(variable_count)]
    )
    for first_slot in (0, slot_count // 2, slot_count):  # the last selects the run's end
        state = [rng.uniform(v.low, v.high) for v in scenario.variables]
        result = scenario.differentiate(
            settings,
            np.tile(state, (len(shifts), 1)),
            rng.uniform(0.1, 0.9, variable_count) + shifts,
            np.tile([0, first_slot, slot_count - 1], (len(shifts), 1)),
        )
        expected = np.subtract(*np.split(result.value[1:], 2)) / (2 * step)
        assert np.abs(expected).max() > 0.01
        np.testing.assert_allclose(result.gradient[0], expected, rtol=0.01, atol=1e-3)
