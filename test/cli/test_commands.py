"""`label`, `check` and `evaluate`, and how any command ends when it cannot finish."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from npm_monitor.io.files import find_bundle

COMMAND = [sys.executable, "-m", "npm_monitor"]
FALL = """
state: {h: {range: [0, 10]}, v: {range: [0, 4]}}
flow: {h: -v, v: 2}
unsafe: h <= 0
horizon: 1
"""


@pytest.fixture(autouse=True)
def write_input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "fall.yaml").write_text(FALL)
    (tmp_path / "fall.csv").write_text("v,h\n1,5\n3,2\n")
    (tmp_path / "tank.csv").write_text("x3,x2,x1\n5,5,5\n5,5,4.501\n9,5,5\n5,nan,5\n")


def test_label_matches_columns_by_name_and_takes_another_horizon(npm):
    for options, margins in (((), [3, -2]), (("--horizon", 2), [-1, -8])):
        rows = npm("label", "fall.yaml", "fall.csv", *options).rows()
        assert [float(row["margin"]) for row in rows] == pytest.approx(margins)
        assert [row["unsafe"] for row in rows] == [str(int(m <= 0)) for m in margins]


def test_explain_gives_the_run_of_the_first_unsafe_state(npm, tmp_path):
    rows = npm("label", "fall.yaml", "fall.csv", "--explain").rows()
    for row in rows:
        time = float(row["time"])
        assert float(row["h"]) == pytest.approx(2 - 3 * time - time**2)
    assert time == 1 and (tmp_path / "explain.png").read_bytes().startswith(b"\x89PNG")


def test_check_gives_each_state_a_verdict_and_a_reason(npm):
    assert [(r["verdict"], r["reason"]) for r in npm("check", "water_tank", "tank.csv").rows()] == [
        ("safe", "predicted safe"),
        ("unsafe", "predicted unsafe"),
        ("unknown", "outside the domain: x3"),
        ("unknown", "not finite: x2"),
    ]


def test_evaluate_counts_against_the_given_labels(npm, tmp_path):
    (tmp_path / "wrong.csv").write_text("x1,x2,x3,unsafe\n5,5,5,1\n4.501,5,5,0\n5,5,5,0\n")
    counts = npm("evaluate", "water_tank", "--data", "wrong.csv", "--json").json()
    keys = "samples false_positives false_negatives rejected accepted_errors".split()
    assert [counts[key] for key in keys] == [3, 1, 1, 0, 2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("check", "water_tnak", "tank.csv"), "water_tank"),
        (("check", "water_tank", "fall.csv"), "no column named x1"),
        (("label", "fall.yaml", "none.csv"), "none.csv"),
        (("label", "fall.yaml", "fall.csv", "--question", "takeover"), "takeover"),
        (("label", "fall.yaml", "fall.csv", "--explain", "--row", 3), "no row 3"),
        (("train", "fall.yaml", "-o", "."), "not part of a bundle"),
    ],
)
def test_bad_input_exits_2_with_the_cause(npm, arguments, message):
    result = npm(*arguments)
    assert result.code == 2 and message in result.err and not result.out


def test_a_second_label_compiles_nothing(npm):
    assert npm("label", "fall.yaml", "fall.csv").code == 0
    code = """
import sys
from llvmlite import binding
from numba.core import compiler
from npm_monitor.cli.main import main
binding.TargetMachine.emit_object = compiler.compile_extra = None
sys.exit(main(["label", "fall.yaml", "fall.csv"]))
"""
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_full_disk_is_reported_without_a_traceback():
    with Path("/dev/full").open("w") as full:
        arguments = [*COMMAND, "check", "water_tank", "tank.csv"]
        result = subprocess.run(arguments, stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 2 and result.stderr.endswith("No space left on device\n")
    assert "Traceback" not in result.stderr


def test_a_write_over_the_file_size_limit_names_the_file():
    code = """
import resource, sys
from npm_monitor.cli.main import main
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
sys.exit(main(["init", "water_tank", "-o", "big.yaml"]))
"""
    result = subprocess.run([sys.executable, "-B", "-c", code], capture_output=True, text=True)
    assert (
        result.returncode == 2 and "big.yaml" in result.stderr and not [*Path().glob("*big.yaml*")]
    )


def test_ctrl_c_during_training_leaves_the_previous_bundle(tmp_path):
    old = shutil.copytree(find_bundle("water_tank"), tmp_path / "old")
    before = {path.name: path.read_bytes() for path in old.iterdir()}
    with subprocess.Popen(
        [*COMMAND, "train", "fall.yaml", "-o", "old"],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        next(line for line in process.stderr if line.startswith("Fitting"))
        process.send_signal(signal.SIGINT)
        remaining_output = process.stderr.read()
    assert process.returncode == 130 and "Traceback" not in remaining_output
    assert {path.name: path.read_bytes() for path in old.iterdir()} == before
