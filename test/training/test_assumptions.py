"""A bundle states the assumptions that apply to its model, and its report shows that model."""

import html
import re

import numpy as np
import pytest

from handmade import create_faces_network, parse_model_text
from npm_monitor.cli.main import main
from npm_monitor.model.file import load_model
from npm_monitor.monitor.bundle import read_bundle
from npm_training.calibration.assumptions import list_mission_assumptions, list_model_assumptions
from npm_training.calibration.model_tables import create_model_tables

MODEL = """
name: "<b>cart</b>"
state:
  gap: {range: [0, 4], unit: "<i>m</i>", saturate: high, error: 0.01}
  v: {range: [-1, 1], error: 0.03}
  motor: {start: [-3, 3]}
  travel: {start: 0, reset: true}
  odometer: {start: 7}
constants: {grip: 2 * 0.4}
parameters: {mass: {default: 1, range: [0.9, 1.3]}, wait: {default: 0.04, range: [0, 1]}}
inputs: {cmd: {range: [-3, 3], delay: 0.07}}
disturbances: {wind: [-0.2, 0.1]}
define: {force: grip*motor  + wind}
flow: {gap: 0, travel: v, v: force / mass, motor: cmd - motor, odometer: v}
jumps: [{when: v<-5, set: {v: 0}}]
unsafe: gap<travel
horizon: 3
controllers:
  baseline: {set: {cmd: -mass * v}, delay: 0.05, period: 0.025}
takeover: {latency: 0.2, age: 0.08, horizon: 2, given: [cmd]}
missions: {duration: 9, period: 0.02, delay: wait}
"""
PLAIN_MODEL = """
state: {x: {range: [0, 1]}}
inputs: {u: [-1, 1]}
flow: {x: u}
unsafe: x <= 0
controllers: {baseline: {set: {u: %s}, feedback: %s}}
takeover: {latency: 0.5, horizon: 1}
"""


@pytest.mark.parametrize(
    "pattern",
    [
        r"any moment up to the latency, 0.2 s",
        r"\(cmd\).* 0.08 s",
        r"horizon, 2 s",
        r"baseline sees readings of v, .*: v ±0.03\.",
        r"decision of the baseline .* 0.05 s old",
        r"every 0.025 s, at any phase",
        r"monitor's readings .* gap ±0.01 <i>m</i>, v ±0.03",
        r"saturating .* gap above 4\.",
        r"every reading, .*: motor in \[-3, 3\]\.",
        r"restart .*: travel = 0\.",
        r"unknown constant .*: mass in \[0.9, 1.3\]\.",
        r"defaults: mass = 1\.",
        r"cmd in \[-3, 3\]",
        r"cmd by 0.07 s",
        r"wind in \[-0.2, 0.1\]",
        r"missions of 9 s, .* every 0.02 s .* 0.04 s old.* 0.2 s.* 0.05 s old",
    ],
)
def test_each_assumption_is_stated_with_its_values(pattern):
    model = parse_model_text(MODEL)
    lines = [*list_model_assumptions(model, "takeover"), *list_mission_assumptions(model)]
    assert re.search(pattern, "\n".join(lines))


@pytest.mark.parametrize(
    ("command", "feedback", "expected"),
    [("1", "readings", "reads no state"), ("1 - x", "true_state", "sensors of its own")],
)
def test_an_assumption_that_does_not_apply_is_omitted(command, feedback, expected):
    model = parse_model_text(PLAIN_MODEL % (command, feedback))
    text = " ".join(list_model_assumptions(model, "takeover"))
    assert expected in text
    assert not re.search("hidden|parameter|Disturb|saturat|judged|phase|flight|±| old", text)


def test_the_reach_question_states_its_fixed_starts_and_no_takeover():
    model = parse_model_text(MODEL.replace("[-3, 3]}\n  travel", "0.5}\n  travel"))
    text = " ".join(list_model_assumptions(model, "reach"))
    assert "motor = 0.5" in text and "horizon, 3 " in text and "baseline" not in text


def test_the_tables_have_the_expressions_as_written_and_a_large_matrix_in_brief():
    tables = create_model_tables(parse_model_text(MODEL).document)
    rows = [row for table in tables.values() for row in table]
    assert {
        ("force", "grip*motor  + wind"),
        ("grip", "2 * 0.4"),
        ("unsafe", "gap<travel"),
        ("baseline: cmd", "-mass * v"),
        ("1", "when: v<-5\nset: {v: 0}"),
        ("motor", "{start: [-3, 3]}"),
        ("horizon", "3"),
    } <= set(rows)
    [(_, matrix)] = create_model_tables(load_model("helicopter").document)[
        "Linear part of the flow"
    ]
    assert matrix.startswith("29 × 30") and len(matrix) < 100


def test_a_trained_bundle_records_its_baseline_and_its_report_escapes_the_model(tmp_path):
    (model_path := tmp_path / "cart.yaml").write_text(MODEL)
    (network_path := tmp_path / "cart.onnx").write_bytes(create_faces_network([[-1, 0, 0, 1]]))
    states = np.random.default_rng(0).uniform([0, -1, -3], [4, 1, 3], (3000, 3))
    rows = np.column_stack([states, states[:, 0] < 1])
    np.savetxt(tmp_path / "data.csv", rows, "%g", ",", header="gap,v,cmd,unsafe", comments="")
    arguments = [model_path, "--data", tmp_path / "data.csv", "--network", network_path]
    assert main(["train", *map(str, arguments), "-o", str(tmp_path / "bundle")]) == 0
    bundle = read_bundle(tmp_path / "bundle")
    baseline = bundle.manifest.baseline
    assert (bundle.manifest.format, baseline.delay, baseline.variables) == (2, 0.05, ("v",))
    assert not re.search("<b>|<i>|<travel", bundle.report)
    text = html.unescape(bundle.report)
    assert "gap<travel" in text and "<b>cart</b>" in text and "cmd by 0.07 s" in text
    assert all(line in text for line in bundle.manifest.guarantee.assumptions)
