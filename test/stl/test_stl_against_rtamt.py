import sys
import typing

import numpy as np
import pytest

from npm_monitor.stl import check

sys.modules.setdefault("typing.io", typing)  # gone since Python 3.13, and rtamt's parser imports it
rtamt = pytest.importorskip("rtamt")

# rtamt's until also needs its left operand at the goal. So the goals here include that operand.
FORMULAS = [
    "always[0,10] (x > -1)",
    "eventually[2,7] ((x <= 0) and (y > 0.3))",
    "always[0,20] ((x > 0.5) -> (eventually[1,5] (y > 0)))",
    "eventually[0,9] (always[1,3] ((abs(x - y) <= 1) or (not (x * y < 0))))",
    "always (eventually (x + y >= 0))",
    "(x > -1) until[2,12] ((x > -1) and (y > 0.5))",
    "always[0,8] ((x > -2) until[0,6] ((x > -2) and (y > 0)))",
    "(x > -1) until ((x > -1) and (y > 1))",
]


@pytest.mark.parametrize("text", FORMULAS)
def test_robustness_agrees_with_rtamt_on_uneven_traces(text):
    for seed in range(10):
        random = np.random.default_rng(seed)
        times = np.append(0, np.cumsum(random.uniform(0.1, 1.5, 80)))
        values = {name: random.normal(size=len(times)) for name in "xy"}
        for value in values.values():
            value[-1] = value[-2]  # the implementations differ on whether the last instant counts
        spec = rtamt.StlDenseTimeSpecification()
        for name in values:
            spec.declare_var(name, "float")
        spec.spec = text
        spec.parse()
        data = [[name, np.column_stack([times, value]).tolist()] for name, value in values.items()]
        assert check(text, times, values).robustness == pytest.approx(spec.evaluate(*data)[0][1])
