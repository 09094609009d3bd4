import json

import pytest

from npm_monitor.cli.main import main
from recordings import create_state_rows, write_bag

BINDINGS = """
/**:
  ros__parameters:
    state:
      x: {topic: /state, value: "position['x']", timeout: 0.25}
      unused: {topic: /absent, value: data}
"""


def run_stl(capsys, *args):
    code = main(["stl", *map(str, args), "--json"])
    out, err = capsys.readouterr()
    return json.loads(out) if code == 0 else (code, err)


@pytest.mark.parametrize(
    "text", ["time,x\n0,1.5\n0.4,3\n2,0.5\n", "x;note;Time\r\n1,5;a;0\r\n3;b;0,4\r\n\r\n0,5;;2\r\n"]
)
def test_a_csv_trace_is_checked(tmp_path, capsys, text):
    (trace := tmp_path / "trace.csv").write_text(text)
    assert run_stl(capsys, "G[0,1] x > 1", trace) == {"satisfied": True, "robustness": 0.5}
    assert run_stl(capsys, "G (time > 1 -> x > 1)", trace) == {
        "satisfied": False,
        "robustness": -0.5,
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,x\n0,1\n2,1\n1,1\n", "line 4, column 'time'"),
        ("time,x\n0,1\n1,\n2,1\n", "line 3, column 'x'"),
        ("time,y\n0,1\n", "no column named x"),
        ("time,x\n", "no rows"),
        ("time,x\n0,1\n1,1\n", "must last 2 "),
    ],
)
def test_an_invalid_trace_is_rejected_with_its_location(tmp_path, capsys, text, message):
    (trace := tmp_path / "trace.csv").write_text(text)
    code, err = run_stl(capsys, "F[0,2] x > 0", trace)
    assert code == 2 and "trace.csv" in err and message in err


def test_a_bag_is_read_through_the_bindings_that_the_formula_uses(tmp_path, capsys):
    (params := tmp_path / "params.yaml").write_text(BINDINGS)
    bag = write_bag(tmp_path / "bag", create_state_rows(range(11), period=0.1))
    result = run_stl(capsys, "F[0,0.5] x > 2", bag, "--params", params)
    assert result == {"satisfied": True, "robustness": 3}
    assert "needs --params" in run_stl(capsys, "F x > 2", bag)[1]
    assert "nothing binds 'y'" in run_stl(capsys, "F y > 2", bag, "--params", params)[1]


def test_a_gap_in_a_bag_is_rejected(tmp_path, capsys):
    (params := tmp_path / "params.yaml").write_text(BINDINGS)
    bag = write_bag(
        tmp_path / "bag", create_state_rows([1, 1], 0.1) + create_state_rows([1, 1], 0.1, start=2)
    )
    code, err = run_stl(capsys, "G x > 0", bag, "--params", params)
    assert code == 2 and "gap from 0.350 s to 2.000 s" in err
