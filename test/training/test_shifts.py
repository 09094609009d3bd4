"""Readings that only shift the margin."""

import numpy as np
import pytest

from handmade import parse_model_text
from npm_monitor.oracle.oracle import Oracle
from npm_training.networks.shifts import compute_margin_slopes

LIFT = """
state: {z: {range: [0, 10]}, roof: {range: [5, 20]}, v: {range: [-2, 2]}}
flow: {z: v, roof: 0, v: -v}
unsafe: 2 * z <= 1 or z >= roof
horizon: 2
"""


def test_the_oracles_margin_moves_by_one_of_the_slopes():
    model = parse_model_text(LIFT)
    slopes = compute_margin_slopes(model, "reach")
    assert sorted(slopes.T.tolist()) == [[-1, 1, 0], [2, 0, 0]]
    states = np.array([[1.0, 15, -1], [9, 10, 1]])
    step = np.array([0.1, 0.3, 0])
    before, after = (Oracle(model).label(rows).margin for rows in (states, states + step))
    assert sorted(after - before) == pytest.approx(sorted(step @ slopes), abs=1e-6)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("v: -v}", "v: -v - z}"),
        ("2 * z <= 1", "z * v <= 1"),
        ("2 * z <= 1", "1 / z >= 2"),
        ("horizon", "jumps: [{when: v >= 1, set: {z: 3, v: 0}}]\nhorizon"),
    ],
)
def test_a_reading_that_does_more_than_shift_is_left_to_the_network(old, new):
    slopes = compute_margin_slopes(parse_model_text(LIFT.replace(old, new)), "reach")
    assert not slopes[0].any() and slopes[1].any()
