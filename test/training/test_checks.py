"""Training's checks of `saturate`, the horizon and hidden ranges, on models with closed forms."""

import re
from types import SimpleNamespace

import numpy as np
import pytest

from handmade import parse_model_text, write_faces_bundle
from npm_monitor import Monitor
from npm_monitor.errors import InputError
from npm_monitor.oracle.oracle import Oracle
from npm_training.calibration.feedback import diagnose_unsafe_states
from npm_training.calibration.hidden_ranges import check_random_runs
from npm_training.calibration.horizon import HorizonCheck
from npm_training.calibration.saturation import check_saturation
from npm_training.calibration.trials import MissionTrial
from npm_training.labelling.labeller import Labeller


def create_labeller(text, max_labels=None):
    return Labeller(Oracle(parse_model_text(text)), np.random.default_rng(0), max_labels)


def build_saturating_model(unsafe):
    return f"""
    state: {{x: {{range: [0, 1], saturate: both}}, y: {{range: [0, 1], saturate: high}}}}
    flow: {{x: 0, y: 0}}
    unsafe: abs(x - 0.5) <= 0.1 or {unsafe}
    horizon: 1
    """


@pytest.mark.parametrize(
    ("unsafe", "message"),
    [
        ("abs(x - 1.04) <= 0.02", r"x\.saturate: .* limit 1 .* x = 1\.0\d*, .* clamp it to x = 1,"),
        ("x <= -6", r"x\.saturate: .* limit 0 .* clamp it to x = 0, .* Widen the range"),
        ("x >= 1.1 and y >= 1.1", "clamp it to x = 1, y = 1,"),
    ],
)
def test_an_unsafe_state_beyond_a_saturating_limit_is_refused(unsafe, message):
    labeller = create_labeller(build_saturating_model(unsafe))
    with pytest.raises(InputError, match=message):
        check_saturation(labeller.source, labeller, 900)


@pytest.mark.parametrize("unsafe", ["y <= -0.5", "y >= 0.9", "x >= 3\n    invariant: x <= 2"])
def test_saturation_that_hides_no_unsafe_state_is_accepted(unsafe):
    labeller = create_labeller(build_saturating_model(unsafe))
    assert check_saturation(labeller.source, labeller, 300) >= 150


def build_drift_model(drift):
    """Return a model whose states are safe only for x > 0.98, if the baseline's `drift` is 0."""
    return f"""
    state: {{x: {{range: [0, 1]}}}}
    inputs: {{u: [-0.1, 0]}}
    flow: {{x: u - {drift}}}
    unsafe: x <= 0.97
    controllers: {{baseline: {{set: {{u: 0}}}}}}
    takeover: {{latency: 0.1, horizon: 1}}
    """


def create_predictor(boundary):
    return SimpleNamespace(compute_logits=lambda states: boundary - states[:, 0])


def test_the_horizon_check_samples_until_it_has_enough_rare_safe_states():
    labeller = create_labeller(build_drift_model(0))
    horizon_check = HorizonCheck(labeller.source, labeller)
    horizon_check.check(labeller.sample_and_label(200), 100)
    assert horizon_check.state_count < 15
    horizon_check.check_remaining(create_predictor(0.975))
    assert (horizon_check.state_count, horizon_check.boundary_count) == (200, 100)


def test_the_horizon_check_finds_a_flip_that_only_the_boundary_has():
    text = build_drift_model(0.001).replace("0.97", "0.1")  # states in [0.1111, 0.1131] flip
    labeller = create_labeller(text)
    horizon_check = HorizonCheck(labeller.source, labeller)
    horizon_check.check(labeller.label(np.linspace(0.2, 1, 100)[:, None]), 100)
    with pytest.raises(InputError, match=r"1 is too short .* From x = 0\.11[123]"):
        horizon_check.check_remaining(create_predictor(0.1111))


def test_a_horizon_check_on_too_few_states_is_refused():
    labeller = create_labeller(build_drift_model(0), max_labels=300)
    with pytest.raises(InputError, match=r"needs 100 safe states .* Allow more --labels"):
        HorizonCheck(labeller.source, labeller).check_remaining(create_predictor(0.98))


def build_lag_model(start):
    """Return a model whose hidden `motor` takes all values in (-1, 1), and no others."""
    return parse_model_text(f"""
    state: {{x: {{range: [0, 9]}}, motor: {{start: {start}}}, clock: {{start: 0}}}}
    inputs: {{u: [-1, 1]}}
    flow: {{x: motor, motor: 20 * (u - motor), clock: 1}}
    unsafe: x <= 0
    controllers: {{baseline: {{set: {{u: 0}}}}}}
    takeover: {{latency: 0.2, horizon: 0.5}}
    missions: {{start: {{x: 5}}, duration: 2, period: 0.1}}
    """)


def run_hidden_range_check(kind, model, directory):
    monitor = Monitor.load(write_faces_bundle(directory, model, [[-1, 1]]))
    if kind == "missions":
        labeller = SimpleNamespace(rng=np.random.default_rng(0))
        return MissionTrial(model, labeller, 200).run(monitor.bundle, 0.01)
    return check_random_runs(model, monitor, np.array([[0.5], [5.0]]), seed=0)


@pytest.mark.parametrize("kind", ["missions", "monitored runs"])
@pytest.mark.parametrize("start", [[-1, 0.9], [-0.9, 1]])
def test_a_hidden_variable_that_leaves_its_range_is_refused(kind, start, tmp_path):
    message = rf"state\.motor\.start: .* {kind}.* from -0\.9\d* to 0\.9\d*\. Widen"
    with pytest.raises(InputError, match=message):
        run_hidden_range_check(kind, build_lag_model(start), tmp_path / "bundle")


@pytest.mark.parametrize("kind", ["missions", "monitored runs"])
@pytest.mark.parametrize("start", ["[-1, 1]", "0, reset: true"])
def test_a_hidden_variable_that_stays_in_its_range_or_restarts_is_accepted(kind, start, tmp_path):
    model = build_lag_model(start)
    if kind == "monitored runs" and "reset" in start:
        assert run_hidden_range_check(kind, model, tmp_path / "bundle") == 0
    else:
        assert run_hidden_range_check(kind, model, tmp_path / "bundle")


def build_parking_model(delay, error):
    """Return a model whose baseline parks at a reading of 0.9, and is unstable if delay > pi / 10."""
    return parse_model_text(f"""
    state: {{x: {{range: [0, 1.2], error: {error}}}}}
    inputs: {{u: [-1, 1]}}
    flow: {{x: u}}
    unsafe: x >= 1
    controllers: {{baseline: {{set: {{u: 5 * (0.9 - x)}}, delay: {delay}}}}}
    takeover: {{latency: 0.05, horizon: 3}}
    missions: {{start: {{x: 0.1}}, duration: 5, period: 0.05}}
    """)


FEEDBACK_CAUSES = [
    (0.4, 0, "delay of 0.4 s is a cause.* shorter controllers.baseline.delay"),
    (0.05, 0.15, r"reading errors \(x: 0.15\) are a cause: on the true state,.* more clearance"),
    (0.4, 0.3, r"delay of 0.4 s and reading errors \(x: 0.3\) are a cause"),
]


@pytest.mark.parametrize(("delay", "error", "cause"), FEEDBACK_CAUSES)
def test_failed_missions_name_the_baselines_feedback_as_the_cause(delay, error, cause, tmp_path):
    model = build_parking_model(delay, error)
    bundle = Monitor.load(write_faces_bundle(tmp_path / "bundle", model, [[1, 1]])).bundle
    trial = MissionTrial(model, SimpleNamespace(rng=np.random.default_rng(0)), 200)
    assert trial.run(bundle, 0.01) is None
    assert re.search(f"baseline cannot hold the plant.*{cause}", trial.diagnose_failure())


def test_feedback_is_not_named_for_states_that_no_feedback_saves():
    assert diagnose_unsafe_states(build_parking_model(0.05, 0), np.array([[1.1]])) is None
