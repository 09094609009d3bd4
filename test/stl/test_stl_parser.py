import contextlib
import random

import pytest

from npm_monitor import InputError
from npm_monitor.expressions import expressions
from npm_monitor.stl import check, parse_formula


def format_tree(formula):
    if formula.condition:
        return ",".join(formula.names)
    return f"{formula.operator}({' '.join(map(format_tree, formula.operands))})"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("G[0,1] x > 0 and y > 0", "and(always(x) y)"),
        ("a and b U c or d", "or(and(a until(b c)) d)"),
        ("a -> F b -> G c", "or(a or(not(eventually(b)) always(c)))"),
        ("always[0:5] eventually -x > 0", "always(eventually(x))"),
        ("!a until[1,2] (b && c || d)", "until(a b,c,d)"),
        ("G[0,240] (G > 3.9)", "always(G)"),
        ("G - F > U U[0,1] U > 0", "until(F,G,U U)"),
        ("G U > 1", "always(U)"),
        ("F (x + 1) * 2 > max(y, 3)", "eventually(x,y)"),
        ("G (x > 0 if a and b else y > 0)", "always(a,b,x,y)"),
    ],
)
def test_operator_precedence_and_signals_named_like_operators(text, expected):
    assert format_tree(parse_formula(text)) == expected


@pytest.mark.parametrize(
    ("before", "after", "problem"),
    [
        ("G[0,5] ", "(x > 0", "never closed"),
        ("G[0,5] x > 0", ")", "closes nothing"),
        ("G", "[5,1] x > 0", "start <= end"),
        ("G", "(0,5) x > 0", "write the window as"),
        ("G", "[0,1,5] x > 0", "write the window as"),
        ("G[0,5", ") x > 0", "expected ']'"),
        ("G[0,", "x] x > 0", "'x' is none"),
        ("G[0,5]", "", "expected a condition"),
        ("x > 0 and", "", "expected a condition"),
        ("F (x > ", "> 0)", "invalid syntax"),
        ("F (", "x + 1)", "not a condition"),
        ("x > 0 ", "G x > 1", "cannot stand in an expression"),
        ("", "H[0,1] x > 0", "takes no window"),
        ("G (x > 0 or 1 < ", "y)", "unknown name 'y'"),
    ],
)
def test_an_error_points_at_its_offset(before, after, problem):
    with pytest.raises(InputError, match=f"character {len(before) + 1}: .*{problem}") as error_info:
        parse_formula(before + after, {"x": expressions.create_name("x")})
    assert str(error_info.value).endswith(f"\n  {before}{after}\n  {' ' * len(before)}^")


def test_windows_may_use_a_models_constants():
    scope = {"T": expressions.create_number(4), "x": expressions.create_name("x")}
    formula = parse_formula("G[0, T / 2] (x > T -> F[1, T] x < 0)", scope)
    assert (formula.horizon, formula.bounded, formula.names) == (6, True, ["x"])


@pytest.mark.parametrize(
    "text", ["(" * 5000, "G " * 5000 + "x", "x U " * 4000 + "x", "x" * 10**6], ids=len
)
def test_huge_formulas_are_rejected(text):
    with pytest.raises(InputError, match=r"nested more|longer than"):
        parse_formula(text)


TOKENS = (
    "G F U until not and or -> if else ( ) (x>0) [ ] [0,1] [ , : x 1 1e999 - > == ' \0 é . min("
)


def test_any_text_is_parsed_and_checked_or_rejected():
    rng, checked_count = random.Random(0), 0
    for _ in range(20_000):
        text = rng.choice(["", " "]).join(rng.choices(TOKENS.split(), k=rng.randint(0, 9)))
        with contextlib.suppress(InputError):
            result = check(text, [0, 1, 9], {"x": [1, -1, 2]})
            assert result.robustness >= 0 if result.satisfied else result.robustness <= 0, text
            checked_count += 1
    assert checked_count > 100
