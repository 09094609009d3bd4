"""Bounds over a step against densely sampled values."""

import numba
import numpy as np
import pytest
from random_expressions import ARITIES, create_expressions
from scipy.interpolate import BPoly

from npm_monitor.expressions.evaluation import create_array_evaluator
from npm_monitor.expressions.expressions import create_name
from npm_monitor.simulation.enclosures import POINT_COUNT, Enclosures
from npm_monitor.simulation.native import Program, execute

LANES = 64
EXPRESSION_COUNT = 6


@numba.njit
def execute_function(address, block):
    execute(address, block)


def evaluate_natively(nodes, values):
    """Bounds use operations that only the compiled code has."""
    assignments = {f"result {index}": node for index, node in enumerate(nodes)}
    program = Program([*values, *assignments], {"evaluate": [assignments]}, LANES)
    block = np.vstack([*values.values(), np.zeros((len(nodes), LANES))])
    execute_function(program.addresses["evaluate"], block)
    return block[len(values) :]


@pytest.mark.parametrize("op", ARITIES)
def test_bounds_contain_every_sampled_value(op):
    rng = np.random.default_rng(list(op.encode()))
    widths = np.geomspace(1e-3, 2, LANES)
    points = {
        name: rng.normal(0, 1.5, LANES) + widths * rng.normal(size=(POINT_COUNT, LANES))
        for name in "xy"
    }
    rows = {f"{name}{i}": row for name in points for i, row in enumerate(points[name])}
    fractions = np.linspace(0, 1, 201)
    samples = {name: BPoly(points[name][:, None], [0, 1])(fractions) for name in points}
    enclosures = Enclosures(
        {name: [create_name(f"{name}{i}") for i in range(POINT_COUNT)] for name in points}
    )
    for expression in create_expressions(op, EXPRESSION_COUNT, rng):
        ends = enclosures.evaluate(expression, 0), enclosures.evaluate(expression, -1)
        bounds = [*enclosures.bound(expression), *enclosures.bound_tightly(expression, *ends)]
        low, high, tight_low, tight_high = evaluate_natively(bounds, rows)
        values = create_array_evaluator(expression)(samples) + np.zeros((len(fractions), LANES))
        is_defined = (np.abs(values) < 1e12).all(axis=0)
        values = np.where(is_defined, values, np.nan)
        tolerances = 1e-9 * (1 + np.abs(values))
        # A bound that is NaN makes the kernel inspect the step, so it is no error.
        assert not (values < np.fmax(low, tight_low) - tolerances).any()
        assert not (values > np.fmin(high, tight_high) + tolerances).any()


def test_the_excess_of_a_tight_bound_is_quadratic_in_the_step_size():
    x = create_name("x")
    expression, widths = x * x * x - x * 3, np.geomspace(1e-4, 0.1, LANES)
    rows = {f"x{i}": 1 + widths * (i / 2 - 1) for i in range(POINT_COUNT)}
    enclosures = Enclosures({"x": [create_name(name) for name in rows]})
    ends = enclosures.evaluate(expression, 0), enclosures.evaluate(expression, -1)
    (low,) = evaluate_natively([enclosures.bound_tightly(expression, *ends).low], rows)
    assert ((-2 - 10 * widths**2 <= low) & (low <= -2)).all()
