"""The adversarial driver against monitors whose exact safe set is known in closed form."""

from types import SimpleNamespace

import numpy as np
import pytest

from handmade import parse_model_text, write_faces_bundle
from npm_monitor.simulation.missions import run_missions

COUNT = 300
# The worst takeover adds 0.3 * (1 + 0.2) = 0.36 to |x|, and the reading may be 0.05 too small.
DRIFT_MODEL = """
state: {x: {range: [-2, 2], error: 0.05}}
inputs: {u: [-1, 1]}
disturbances: {wind: [-0.2, 0.2]}
flow: {x: u + wind}
unsafe: abs(x) >= 2
controllers: {baseline: {set: {u: -x}, delay: 0}}
takeover: {latency: 0.3, horizon: 1}
missions: {start: {x: 0}, duration: 6, period: 0.1}
"""
DRIFT_LIMIT = 2 - 0.36 - 0.05
# Any command acts for 0.1 s, and then the judged one for 0.3 s.
JUDGED_MODEL = """
state: {x: {range: [0, 3]}}
inputs: {u: [-1, 1]}
flow: {x: u}
unsafe: x >= 3
controllers: {baseline: {set: {u: 0}}}
takeover: {latency: 0.4, age: 0.1, horizon: 1, given: [u]}
missions: {start: {x: 0.5}, duration: 5, period: 0.1}
"""
# An undamped oscillator of frequency 5 rad/s. A constant force takes it to |x| = 0.08 at most.
OSCILLATOR_MODEL = """
state: {x: {range: [-1, 1]}, v: {range: [-5, 5]}}
inputs: {u: [-1, 1]}
flow: {x: v, v: u - 25 * x}
unsafe: abs(x) >= 0.6
controllers: {baseline: {set: {u: -v}}}
takeover: {latency: 0.1, horizon: 2}
missions: {start: {x: 0, v: 0}, duration: 8, period: 0.05}
"""


def create_monitor(is_safe, variables=("x",)):
    return SimpleNamespace(
        variables=list(variables),
        check_many=lambda states: SimpleNamespace(safe=is_safe(*states.T)),
    )


def run_driver(text, monitor, driver="adversarial"):
    return run_missions(parse_model_text(text), COUNT, 0, monitor, record=True, driver=driver)


def count_violations(text, monitor):
    """Return the violation counts of the random driver and of the adversarial one."""
    return [run_driver(text, monitor, name).violated.sum() for name in ("model", "adversarial")]


def test_an_exact_monitor_has_no_violation_and_almost_no_margin():
    results = run_driver(DRIFT_MODEL, create_monitor(lambda x: abs(x) < DRIFT_LIMIT - 1e-6))
    assert 0 < results.margin.min() < 0.002


@pytest.mark.parametrize("sign", [-1, 1])
def test_a_slightly_loose_threshold_is_found_for_each_term(sign):
    monitor = create_monitor(lambda x: abs(x - 0.005 * sign) < DRIFT_LIMIT + 0.005 - 1e-6)
    random_count, adversarial_count = count_violations(DRIFT_MODEL, monitor)
    assert random_count == 0 and adversarial_count >= 10


@pytest.mark.parametrize(("excess", "has_violations"), [(-1e-6, False), (0.01, True)])
def test_a_judged_command_is_the_most_harmful_one_with_a_safe_verdict(excess, has_violations):
    text = JUDGED_MODEL.replace("age: 0.1", "age: 0.000001")
    monitor = create_monitor(lambda x, u: x + 0.4 * np.maximum(u, 0) < 3 + excess - 1e-5, "xu")
    results = run_driver(text, monitor)
    assert results.violated.any() == has_violations
    assert np.mean(results.margin < 0.01) > 0.3


def test_a_judged_command_stays_within_its_age():
    monitor = create_monitor(lambda x, u: x + 0.1 + 0.3 * np.maximum(u, 0) < 3 - 1e-6, "xu")
    assert 0 < run_driver(JUDGED_MODEL, monitor).margin.min() < 0.1


def test_a_resonance_is_found_without_a_monitor():
    random_count, adversarial_count = count_violations(OSCILLATOR_MODEL, None)
    assert random_count == 0 and adversarial_count > 0


def test_the_baseline_must_hold_the_plant_for_the_horizon_after_a_monitor_failure():
    text = JUDGED_MODEL.replace("{u: 0}", "{u: 0.5}").replace("{x: 0.5}", "{x: 0}")
    text = text.replace("duration: 5", "duration: 2").replace("horizon: 1", "horizon: 6")
    random_count, adversarial_count = count_violations(text, create_monitor(lambda x: x < 2.5))
    assert random_count == 0 and adversarial_count > COUNT / 2


def test_a_share_of_the_monitors_fails_early_and_never_releases_again():
    text = DRIFT_MODEL.replace("u + wind}", "u - x}").replace("{u: -x}", "{u: 0}")
    results = run_driver(
        text.replace("duration: 6", "duration: 20"), create_monitor(lambda x: abs(x) < 0.1)
    )
    ends_on_baseline = (results.trace["u"][:, -30:] == 0).all(axis=1)
    assert 0.1 < ends_on_baseline.mean() < 0.3 and not results.stuck.any()


def test_signals_and_parameters_reach_their_limits_and_never_exceed_them():
    text = DRIFT_MODEL.replace("u + wind}", "gain * u + wind}")
    text += "parameters: {gain: {default: 1, range: [0.5, 1]}}"
    trace = run_driver(text, create_monitor(lambda x: abs(x) < 1)).trace
    for name, limits in {"u": (-1, 1), "wind": (-0.2, 0.2), "gain": (0.5, 1)}.items():
        assert (trace[name].min(), trace[name].max()) == limits


def test_simulate_gives_default_missions_to_a_model_without_any(npm, tmp_path):
    model = parse_model_text(DRIFT_MODEL.split("missions:")[0])
    faces = [[1, -DRIFT_LIMIT], [-1, -DRIFT_LIMIT]]
    bundle = write_faces_bundle(tmp_path / "bundle", model, faces, band=1e-4)
    arguments = ["simulate", bundle, "--missions", 200, "--driver", "adversarial", "--json"]
    assert npm(*arguments).json()["violations"] == 0
    assert npm(*arguments, "--no-monitor").json()["violations"] > 100


def test_simulate_has_no_default_missions_for_a_reset_variable(npm, tmp_path):
    replacement = ("0.05}}", "0.05}, bias: {start: 0, reset: true}}")
    text = DRIFT_MODEL.split("missions:")[0].replace(*replacement)
    model = parse_model_text(text.replace("u + wind}", "u + bias, bias: 1}"))
    result = npm("simulate", write_faces_bundle(tmp_path / "bundle", model, [[1, -1]]))
    assert result.code == 2 and "restart bias" in result.err
