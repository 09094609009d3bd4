import os
from types import SimpleNamespace

import numpy as np
import pytest

from handmade import parse_model_text
from npm_monitor.simulation.missions import run_missions

RAMP_MODEL = """
state: {x: {range: [0, 10]}}
parameters: {lag: {default: 0, range: [0, 2]}}
inputs: {u: [-1, 1]}
flow: {x: u}
unsafe: x <= 0
controllers: {advanced: {set: {u: -1}}, baseline: {set: {u: 0}}}
takeover: {latency: 0.1, horizon: 1}
missions: {start: {x: 3.05}, duration: 8, period: 0.1, delay: lag}
"""
THRESHOLD_MONITOR = SimpleNamespace(
    variables=["x"], check_many=lambda states: SimpleNamespace(safe=states[:, 0] > 1)
)


def test_a_late_reading_means_a_late_takeover():
    outcomes = run_missions(
        parse_model_text(RAMP_MODEL),
        3,
        0,
        THRESHOLD_MONITOR,
        {"lag": [0, 0.5, 1.5]},
        record=True,
        history_length=2,
    )
    np.testing.assert_allclose(outcomes.margin, [0.95, 0.45, -0.55])
    np.testing.assert_allclose(outcomes.advanced_share, np.array([2.1, 2.6, 3.6]) / 8)
    assert outcomes.takeovers.tolist() == [1, 1, 1] and outcomes.stuck.all()
    assert outcomes.trace["u"][0, :3].tolist() == [0, -1, -1]  # the baseline drives at start-up
    assert outcomes.last_safe_states.shape == (1, 2, 1)


def test_missions_are_the_same_on_any_number_of_cores(monkeypatch):
    model = parse_model_text(RAMP_MODEL.replace("duration", "driver: random, duration"))
    parallel_margins = run_missions(model, 5000, 3).margin
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})
    assert (run_missions(model, 5000, 3).margin == parallel_margins).all() and len(
        np.unique(parallel_margins)
    ) > 2500


@pytest.mark.parametrize("bundle", ["water_tank", "helicopter"])
def test_the_shipped_monitors_protect_their_plants(npm, bundle):
    unprotected = npm("simulate", bundle, "--missions", 300, "--no-monitor", "--json").json()
    assert unprotected["violations"] >= 100 and unprotected["advanced_share"] == 1
    protected = npm("simulate", bundle, "--missions", 300, "--json").json()
    assert protected["violations"] == protected["stuck"] == 0
    assert protected["advanced_share"] > 0.6 and protected["takeovers"] > 0
