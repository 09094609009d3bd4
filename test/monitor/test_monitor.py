import math
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from crepes import ConformalClassifier
from hypothesis import given, settings
from hypothesis import strategies as st

from handmade import parse_model_text, write_faces_bundle
from npm_monitor import InputError, Monitor, Verdict
from npm_monitor.monitor.conformal import Calibration, Thresholds

MODEL = """
state:
  gap: {range: [0, 5], saturate: high}
  v: {range: [-2, 2], error: 0.1}
  angle: {range: [-pi, pi], wrap: true}
  gear: {values: [1, 2]}
invariant: gear == 2 or v <= 1
"""


@pytest.fixture(scope="module")
def monitor(tmp_path_factory):
    """Unsafe where v > gap."""
    directory = tmp_path_factory.mktemp("monitor") / "bundle"
    return Monitor.load(write_faces_bundle(directory, parse_model_text(MODEL), [[-1, 1, 0, 0, 0]]))


@pytest.mark.parametrize(
    ("state", "label", "reason"),
    [
        ([3, 1, 0, 1], "safe", "predicted safe"),
        ([1, 2, 0, 2], "unsafe", "predicted unsafe"),
        ([1, 0.995, 0, 1], "unknown", "uncertain prediction"),
        ([1e300, 2.1, -50, 2], "safe", "predicted safe"),
        ([3, -2.11, 0, 1], "unknown", "outside the domain: v"),
        ([-0.01, -1, 0, 1], "unknown", "outside the domain: gap"),
        ([3, 0, 0, 1.5], "unknown", "outside the domain: gear"),
        ([3, 1.5, 0, 1], "unknown", "outside the domain: the model's invariant"),
        ([math.inf, 0, 0, 1], "unknown", "not finite: gap"),
        ([3, 0, math.nan, 1], "unknown", "not finite: angle"),
    ],
)
def test_only_an_accepted_prediction_inside_the_domain_is_safe(monitor, state, label, reason):
    verdict = monitor.check(state)
    assert (verdict.label, verdict.reason, bool(verdict)) == (label, reason, label == "safe")
    assert monitor.check(dict(zip(monitor.variables[::-1], state[::-1], strict=True))) == verdict
    assert monitor.check(np.array(state)) == verdict


values = st.floats(-3, 6) | st.sampled_from([1.0, 2.0]) | st.floats()


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(values, values, values, st.sampled_from([1.0, 2.0, 3.0])), max_size=8))
def test_one_state_and_many_get_the_same_verdict(monitor, states):
    batch = monitor.check_many(states)
    columns = [getattr(batch, field).tolist() for field in Verdict._fields]
    assert list(zip(*columns, strict=True)) == [monitor.check(state) for state in states]


def test_a_large_batch_detects_a_range_violation_below_float32_resolution(monitor):
    limit = monitor.domain.variables[1].accepted[0]
    states = np.tile([3.0, 0, 0, 2], (120_000, 1))
    states[[70_001, 119_999], 1] = limit, np.nextafter(limit, -np.inf)
    states[20_000, 0] = math.inf
    reasons = monitor.check_many(states).reason
    other_reasons = {int(row): reasons[row] for row in np.flatnonzero(reasons != "predicted safe")}
    assert other_reasons == {20_000: "not finite: gap", 119_999: "outside the domain: v"}


def test_verdicts_survive_input_mutation_and_pickling(monitor):
    states = np.random.default_rng(0).uniform(-1, 2, (40_000, 4)).round(1)
    rows = range(0, len(states), 37)
    expected = [monitor.check(states[row]) for row in rows]
    batch = monitor.check_many(states)
    states[:] = 0
    for verdicts in (pickle.loads(pickle.dumps(batch)), batch):
        columns = [getattr(verdicts, field)[rows].tolist() for field in Verdict._fields]
        np.testing.assert_allclose(columns[3:5], np.array([v[3:5] for v in expected]).T, atol=0.01)
        assert list(zip(*columns[:3], strict=True)) == [verdict[:3] for verdict in expected]
        assert columns[5] == [verdict.reason for verdict in expected]


@pytest.mark.parametrize("rule", [{"confidence": 0.9}, {"credibility": 0.3}])
def test_a_batch_is_rejected_by_confidence_and_credibility_too(monitor, rule):
    manifest = replace(monitor.bundle.manifest, thresholds=Thresholds(**rule))
    scores = np.linspace(-3, 1, 200, dtype=np.float32)
    strict = Monitor(replace(monitor.bundle, manifest=manifest, arrays={"scores": scores}))
    states = [[gap, 1, 0, 2] for gap in np.linspace(0, 5, 500)]
    rejected = strict.check_many(states).rejected.tolist()
    assert rejected == [strict.check(state).rejected for state in states]
    assert 0 < sum(rejected) < len(states)


@pytest.mark.parametrize("state", [[1, 2], {"gap": 1}, ["a", 1, 1, 1], None, [[1, 1, 1, 1]]])
def test_a_malformed_state_is_an_error(monitor, state):
    with pytest.raises(InputError):
        monitor.check(state)


def test_check_is_thread_safe(monitor):
    states = [[3, 1, 0, 2], [1, 2, 0, 2]] * 3000
    with ThreadPoolExecutor(4) as pool:
        assert [verdict.safe for verdict in pool.map(monitor.check, states)] == [True, False] * 3000


@pytest.mark.parametrize("count", [5, 3000])
def test_p_values_match_crepes(count):
    rng = np.random.default_rng(0)
    scores, logits = (rng.normal(-2, 2, size).round(1).astype(np.float32) for size in (500, count))
    reference = (
        ConformalClassifier()
        .fit(scores)
        .predict_p(np.column_stack([logits, -logits]), smoothing=False)
    )
    calibration = Calibration(scores)
    np.testing.assert_allclose(
        np.column_stack([calibration.p_values(logits), calibration.p_values(-logits)]), reference
    )
    expected = np.column_stack([1 - reference.min(axis=1), reference.max(axis=1)])
    np.testing.assert_allclose(
        np.column_stack(calibration.compute_confidence_credibility_many(logits)),
        expected,
        atol=1e-12,
    )
    np.testing.assert_allclose(
        [calibration.compute_confidence_credibility(z) for z in logits.tolist()],
        expected,
        atol=1e-12,
    )


def test_smoothed_p_values_are_uniform_despite_ties():
    rng = np.random.default_rng(0)
    scores, test_scores = rng.integers(0, 3, (2, 20_000)).astype(np.float32)
    p_values = Calibration(scores).p_values(test_scores, rng.random(20_000))
    np.testing.assert_allclose(np.quantile(p_values, [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.015)


def test_a_region_outside_the_domain_contains_both_labels(monitor):
    regions = monitor.regions([[3, 1, 0, 2], [1, 2, 0, 2], [3, 9, 0, 2]], epsilon=0.05)
    assert regions.tolist() == [[True, False], [False, True], [True, True]]
