import math
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npm_monitor import InputError
from npm_monitor.stl import check, check_many, parse_formula

# Samples and windows are integers, so half-integer instants cover every constant interval.
windows = st.tuples(st.integers(0, 3), st.sampled_from([0, 1, 2, 4, math.inf])).map(
    lambda pair: (pair[0], pair[0] + pair[1])
)
atoms = st.tuples(
    st.sampled_from(["<", "<=", ">", ">="]), st.sampled_from("xy"), st.integers(-1, 1)
)
trees = st.recursive(
    atoms,
    lambda inner: st.one_of(
        st.tuples(st.just("not"), inner),
        st.tuples(st.sampled_from(["and", "or", "->"]), inner, inner),
        st.tuples(st.sampled_from("GF"), windows, inner),
        st.tuples(st.just("U"), windows, inner, inner),
        st.tuples(st.just("U"), windows, inner, inner).map(lambda until: ("G", (1, 1), until)),
    ),
    max_leaves=6,
)


def format_formula(tree, unit=1):
    match tree:
        case "not", p:
            return f"not ({format_formula(p, unit)})"
        case "and" | "or" | "->" as op, p, q:
            return f"({format_formula(p, unit)}) {op} ({format_formula(q, unit)})"
        case "G" | "F" as op, (a, b), p:
            return f"{op}[{a * unit},{b * unit}] ({format_formula(p, unit)})"
        case "U", (a, b), p, q:
            return (
                f"({format_formula(p, unit)}) U[{a * unit},{b * unit}] ({format_formula(q, unit)})"
            )
    return f"{tree[1]} {tree[0]} {tree[2]}"


def compute_horizon(tree):
    match tree:
        case "not" | "and" | "or" | "->", *operands:
            return max(map(compute_horizon, operands))
        case "G" | "F" | "U", (a, b), *operands:
            return (a if b == math.inf else b) + max(map(compute_horizon, operands))
    return 0


def evaluate_reference(tree, times, values, boolean):
    """A direct implementation of the definitions. Truth is 1 or -1."""

    def list_instants(tree, t):
        a, b = tree[1]
        last_determined = times[-1] - max(map(compute_horizon, tree[2:]))
        return np.arange(t + a, (last_determined if b == math.inf else t + b) + 0.25, 0.5)

    @cache
    def evaluate_at(tree, t):
        match tree:
            case "not", p:
                return -evaluate_at(p, t)
            case "and", p, q:
                return min(evaluate_at(p, t), evaluate_at(q, t))
            case "or", p, q:
                return max(evaluate_at(p, t), evaluate_at(q, t))
            case "->", p, q:
                return max(-evaluate_at(p, t), evaluate_at(q, t))
            case "G" | "F" as op, _, p:
                return (min if op == "G" else max)(
                    evaluate_at(p, s) for s in list_instants(tree, t)
                )
            case "U", _, p, q:
                # The path from t to a later half-integer crosses the open interval around it.
                return max(
                    min(
                        [
                            evaluate_at(q, s),
                            *(evaluate_at(p, r) for r in np.arange(t, s + (s > t) * (s % 1), 0.5)),
                        ]
                    )
                    for s in list_instants(tree, t)
                )
        op, name, level = tree
        difference = values[name][np.searchsorted(times, t, "right") - 1] - level
        difference = difference if ">" in op else -difference
        return (
            difference
            if not boolean
            else 1
            if difference > 0 or (difference == 0 and "=" in op)
            else -1
        )

    return evaluate_at(tree, 0)


@settings(max_examples=600, derandomize=True, deadline=None)
@given(trees, st.integers(0, 2**32), st.sampled_from([(1, 0), (0.1, 0), (0.01, 1.7e9)]))
def test_both_semantics_agree_with_the_definitions(tree, seed, clock):
    random = np.random.default_rng(seed)
    end = compute_horizon(tree) + random.integers(0, 8)
    times = np.sort([0, end, *random.integers(0, end + 1, end)])
    values = {name: random.integers(-2, 3, len(times)) for name in "xy"}
    unit, origin = clock
    result = check(format_formula(tree, unit), origin + times * unit, values)
    assert result.robustness == evaluate_reference(tree, times, values, boolean=False)
    assert result.satisfied == (evaluate_reference(tree, times, values, boolean=True) > 0)


@pytest.mark.parametrize(
    ("extinct", "holds"), [(99.9, False), (100, True), (150, True), (200, True), (200.1, False)]
)
def test_extinction_holds_with_no_robustness(extinct, holds):
    result = check("(I >= 1) U[100,200] (I <= 0)", [0, 50, extinct, 300], {"I": [5, 1, 0, 0]})
    assert (result.satisfied, result.robustness) == (holds, 0 if holds else -1)


def test_until_can_change_just_after_an_instant():
    trace = [0, 3, 9], {"x": [1, 0, 0]}
    assert check("G[1,1] (x > 0 U[2,4] x <= 0)", *trace).satisfied
    assert not check("G[1,1.001] (x > 0 U[2,4] x <= 0)", *trace).satisfied


def test_an_unbounded_operator_ends_where_its_operands_are_undetermined():
    trace = [0, 8, 10], {"x": [1, -1, -1], "y": [1, 1, 1]}
    assert check("G (F[0,5] y > 0 and (y < 0 U x > 0))", *trace).satisfied
    assert not check("G (F[0,2] y > 0 and (y < 0 U x > 0))", *trace).satisfied


def test_a_short_trace_is_rejected_with_the_length_it_needs():
    with pytest.raises(InputError, match=r"lasts 6, but it must last 7 "):
        check("G[0,5] F[1,2] x > 0", [10, 16], {"x": [1, 1]})


def test_an_atom_without_a_value_is_named():
    with pytest.raises(InputError, match=r"'sqrt\(x\) > 0' has no value at time 2"):
        check("G x < 9 and F sqrt(x) > 0", [0, 2, 3], {"x": [1, -1, 1]})


@pytest.mark.parametrize("times", [[0, 2, 1], [0, math.nan, 1], [0, 1, math.inf], [0, 1], []])
def test_bad_times_are_rejected(times):
    with pytest.raises(InputError, match="times"):
        check("x > 0", times, {"x": [1, 2, 3]})


def test_runs_are_checked_together_and_an_unknown_one_is_not_satisfied():
    x = np.array([[3, 2, 4], [3, 1, 4], [3, math.nan, 4]])
    results = check_many(parse_formula("G[0,2] x > c"), [0, 1, 2], {"x": x, "c": [[0], [1], [0]]})
    assert results.satisfied.tolist() == [True, False, False]
    np.testing.assert_array_equal(results.robustness, [2, 0, math.nan])
