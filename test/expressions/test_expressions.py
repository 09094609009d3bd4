import math

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npm_monitor.errors import InputError
from npm_monitor.expressions.evaluation import create_array_evaluator, create_scalar_evaluator
from npm_monitor.expressions.expressions import FUNCTIONS, build_margin, parse
from npm_monitor.simulation.native import Program, execute

SAMPLES = [0.0, -0.5, 1.0, 2.0, 3.0, -7.25, 49.0, 2**-10, 600.0, -900.0, math.nan, math.inf]
EXPRESSIONS = [
    *(f"{f}(x)" if arity == 1 else f"{f}(x, y)" for f, arity in FUNCTIONS.items()),
    *(
        f"x {op} y"
        for op in ["+", "-", "*", "/", "**", "%", "//", "<", "<=", ">", ">=", "==", "!="]
    ),
    *["x and y", "x or y", "not x", "-x", "x if y else 2", "0 < x <= y", "x ** 3", "x % 49"],
    *["min(x, y, 1)", "max(x, y)", "clip(x, -1, y)", "hypot(x, y)", "degrees(x)", "radians(x)"],
]
PYTHON_GLOBALS = {**vars(math), "min": min, "max": max, "abs": abs, "pow": math.pow}
PYTHON_GLOBALS |= {"clip": lambda x, a, b: min(max(x, a), b), "sign": np.sign}


@numba.njit
def run_program(address, block):
    execute(address, block)


@pytest.mark.parametrize("text", EXPRESSIONS)
def test_scalars_arrays_and_machine_code_agree_with_python(text):
    node = parse(text)
    x, y = (grid.ravel() for grid in np.meshgrid(SAMPLES, SAMPLES))
    arrays = create_array_evaluator(node)({"x": x, "y": y})
    evaluate = create_scalar_evaluator(node)
    pairs = [{"x": a, "y": b} for a, b in zip(x.tolist(), y.tolist(), strict=True)]
    np.testing.assert_allclose([evaluate(pair) for pair in pairs], arrays, rtol=1e-12)

    program = Program(["x", "y", "z"], {"f": [{"z": node}]}, 8)
    blocks = np.stack([x, y, x]).reshape(3, -1, 8).swapaxes(0, 1).copy()
    for block in blocks:
        run_program(program.addresses["f"], block)
    np.testing.assert_allclose(blocks[:, 2].ravel(), arrays, rtol=1e-12, atol=1e-12)

    for pair, actual in zip(pairs, arrays, strict=True):
        try:
            expected = eval(text, PYTHON_GLOBALS | pair)
        except (ArithmeticError, ValueError):
            continue
        if all(map(math.isfinite, pair.values())) and not isinstance(expected, complex):
            expected = bool(expected) if " and " in text or " or " in text else expected
            assert actual == pytest.approx(float(expected), rel=1e-12, abs=1e-9), pair


@pytest.mark.parametrize("text", [*EXPRESSIONS, "exp(40 * x * y)", "sin(50 * x)", "min(x, 1e300)"])
def test_single_precision_differs_only_by_rounding(text):
    node, blocks = parse(text), np.random.default_rng(0).uniform(-3, 3, (20, 3, 16)).astype("f4")
    program = Program(["x", "y", "z"], {"f": [{"z": node}]}, 16, use_float32=True)
    for block in blocks:
        run_program(program.addresses["f"], block)
    x, y, z = blocks.swapaxes(0, 1).astype(float)
    exact = create_array_evaluator(node)({"x": x, "y": y})
    exact = np.where(np.abs(exact) > 2.4e38, np.copysign(np.inf, exact), exact)
    np.testing.assert_allclose(z, exact, rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize(
    "text", ["x < 1", "not x", "min(1, x)", "max(x, 1)", "1 if x else 2", "0 and x"]
)
def test_nan_propagates(text):
    assert math.isnan(create_scalar_evaluator(parse(text))({"x": math.nan}))


atoms = st.builds(
    "{} {} {}".format,
    st.sampled_from("xy"),
    st.sampled_from(["<", "<=", ">", ">=", "==", "!="]),
    st.integers(0, 2),
)
conditions = st.recursive(
    atoms | st.just("x"),
    lambda inner: (
        st.builds("not ({})".format, inner)
        | st.builds("({}) {} ({})".format, inner, st.sampled_from(["and", "or"]), inner)
    ),
)


@settings(derandomize=True, deadline=None)
@given(conditions, st.integers(0, 2), st.integers(0, 2))
def test_a_condition_holds_exactly_where_its_margin_is_not_positive(text, x, y):
    values = {"x": float(x), "y": float(y)}
    assert (create_scalar_evaluator(build_margin(parse(text)))(values) <= 0) == bool(
        eval(text, values)
    )


def test_the_margin_is_a_signed_distance():
    distance = create_scalar_evaluator(build_margin(parse("x <= 1 or (x >= 4 and y >= 3)")))
    assert [distance({"x": x, "y": 2.5}) for x in (0.0, 1.25, 3.0, 9.0)] == [-1, 0.25, 1, 0.5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x ^ 2", r"\*\*"),
        ("sqr(x)", "did you mean 'sqrt'"),
        ("__import__('os').getcwd()", "not allowed"),
        ("x.real", "not allowed"),
        ("clip(x, 1)", "3 argument"),
        ("x +", "cannot read"),
        ("(" * 500 + "x" + ")" * 500, "nested"),
        ("9" * 400, "cannot read"),
        ("x" * 30_000, "longer than"),
    ],
    ids=range(9),
)
def test_bad_expressions_are_rejected_with_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        parse(text)
