"""Training's missions with both drivers, default missions, and the note on a short sensor range."""

import re
from pathlib import Path

import numpy as np
import pytest

from handmade import parse_model_text, write_faces_bundle
from npm_monitor import Monitor
from npm_monitor.monitor.summary import describe_guarantee
from npm_monitor.oracle.oracle import Oracle
from npm_training.calibration.sensor_range import describe_short_ranges
from npm_training.calibration.trials import MissionTrial, has_missions
from npm_training.labelling.labeller import Labeller

ROOT = Path(__file__).parents[2]
# States with x < 1.7 are safe.
MODEL = """
state: {x: {range: [0, 2]}}
inputs: {u: [-1, 1]}
flow: {x: u}
unsafe: x >= 2
controllers: {advanced: {set: {u: 1 - x}}, baseline: {set: {u: 0}}}
takeover: {latency: 0.3, horizon: 1}
"""
MISSIONS = "missions: {start: {x: 1}, duration: 4, period: 0.1}"


def run_trial(text, limit, directory):
    model = parse_model_text(text)
    bundle = Monitor.load(write_faces_bundle(directory / "b", model, [[1, -limit]], 1e-4)).bundle
    trial = MissionTrial(model, Labeller(Oracle(model), np.random.default_rng(0)), 200)
    return trial, trial.run(bundle, 0.01)


@pytest.mark.parametrize(
    ("missions", "starts"), [(MISSIONS, "model file's starts"), ("", "states with a safe verdict")]
)
def test_the_mission_bound_names_both_drivers_and_the_starts(missions, starts, tmp_path):
    manifest = run_trial(MODEL + missions, 1.7, tmp_path)[1].manifest
    assert manifest.guarantee.mission_bound == pytest.approx(1 - 0.01 ** (1 / 200))
    assert re.search(f"adversarial.*{starts}", describe_guarantee(manifest)[-1])
    assert manifest.training["advanced_share"] > 0.9  # that of the model's driver


@pytest.mark.parametrize("missions", [MISSIONS, ""])
def test_a_loose_monitor_fails_the_adversarial_missions(missions, tmp_path):
    trial, bundle = run_trial(MODEL + missions, 1.72, tmp_path)
    assert bundle is None and trial.label_counterexamples(200).unsafe.any()
    assert re.search("adversarial missions still.* takes unsafe states", trial.diagnose_failure())


def read_model(path, old="", new=""):
    return parse_model_text((ROOT / path).read_text().replace(old, new))


def test_a_model_with_an_influential_reset_variable_has_no_default_missions():
    assert not has_missions(read_model("config/models/mobile_robot.yaml"))


def test_a_range_within_the_stopping_distance_is_named_with_a_sufficient_limit():
    (note,) = describe_short_ranges(Oracle(read_model("test/models/short_sensor_range.yaml")))
    limit = float(re.search(r"'front' is too short.* speed = 1\.55.* to ([\d.]+) m", note)[1])
    required = 0.63 + 0.02 + 1.55 * 0.5 + 1.55**2 / 2  # radius, error, latency and braking
    assert required < limit < 1.1 * required


@pytest.mark.parametrize(
    "arguments",
    [
        ("test/models/short_sensor_range.yaml", "front: {range: [0, 2]", "front: {range: [0, 2.7]"),
        ("config/examples/nav2_base.model.yaml",),
        ("config/models/braking_cart.yaml",),
    ],
)
def test_a_sufficient_range_has_no_note(arguments):
    assert not describe_short_ranges(Oracle(read_model(*arguments)))
