import math

import numpy as np
import pytest

from bag_fixtures import CART
from handmade import parse_model_text, write_faces_bundle
from recordings import create_header, create_joint_state, create_message, write_bag

X_BINDING = {"topic": "/state", "value": "position['x']"}


@pytest.fixture
def bag(tmp_path):
    """10 Hz for 10 s but for a gap of 0.4 s, and each message 0.02 s old."""
    times = [step / 10 for step in range(101) if step not in (50, 51, 52)]
    return write_bag(
        tmp_path / "bag", [(t, "/state", create_joint_state(t - 0.02, x=t / 20)) for t in times]
    )


def test_rate_gap_delay_and_range_are_measured(bag, command, params):
    result = command(
        "probe", bag, "--params", params(state={"y": {"value": "-x"}}, signals={"x": X_BINDING})
    )
    assert result["bindings"]["x"] == {
        "source": "/state",
        "messages": 98,
        "unreadable": 0,
        "rate": pytest.approx(9.7),
        "longest_gap": pytest.approx(0.4, abs=1e-6),
        "longest_delay": pytest.approx(0.02, abs=1e-6),
        "least_timeout": pytest.approx(0.42, abs=1e-6),
        "min": 0,
        "max": 0.5,
    }
    assert (result["bindings"]["y"]["min"], result["bindings"]["y"]["max"]) == (-0.5, 0)


@pytest.mark.parametrize("budget_terms", [{}, {"heartbeat_timeout": 0.1, "actuation_delay": 0.3}])
def test_the_latencies_are_the_minima_that_replay_without_a_timeout(
    budget_terms, bag, command, params, cart
):
    def run_replay(latency, binding, code=0):
        bundle = cart(text=cart.text.replace("latency: 0.5", f"latency: {latency}"))
        file = params(state={"x": binding}, **budget_terms)
        return command("replay", bundle, bag, "--params", file, code=code)

    result = command("probe", bag, "--params", params(state={"x": X_BINDING}, **budget_terms))
    assert run_replay(result["default_latency"], X_BINDING)["faults"] == 0
    assert run_replay(result["default_latency"] - 0.003, X_BINDING)["faults"] == 1
    tight_binding = X_BINDING | {"timeout": result["bindings"]["x"]["least_timeout"] + 1e-5}
    assert run_replay(result["least_latency"], tight_binding)["faults"] == 0
    assert "exceeds" in run_replay(result["least_latency"] - 0.003, tight_binding, code=2)


@pytest.mark.parametrize("budget_terms", [{}, {"actuation_delay": 0.3}])
def test_the_baseline_delay_is_the_minimum_that_replays_without_a_timeout(
    budget_terms, bag, command, params, tmp_path
):
    file = params(state={"x": X_BINDING}, **budget_terms)

    def count_faults(delay):
        text = CART.replace("{u: -0.4}", f"{{u: -x}}, delay: {delay}")
        model = parse_model_text(text.replace("latency: 0.5", "latency: 2"))
        bundle = write_faces_bundle(tmp_path / "cart", model, [[1, -0.8]], has_baseline_delay=True)
        return command("replay", bundle, bag, "--params", file)["faults"]

    delay = command("probe", bag, "--params", file)["least_baseline_delay"]
    assert (count_faults(delay), count_faults(delay - 0.003)) == (0, 1)


def test_a_binding_that_is_never_read_is_named(bag, command, params):
    file = params(state={"x": X_BINDING, "elbow": X_BINDING | {"value": "position['elbow']"}})
    assert "elbow was never read" in command("probe", bag, "--params", file)["notes"][0]


def test_a_lidars_coverage_is_reported(tmp_path, command, params):
    def create_scan(time):
        limits = -math.pi / 2, math.pi / 2, math.pi / 180, 0.0, 0.1, 0.25, 8.0
        ranges = np.full(181, 3, np.float32)
        return create_message(
            "sensor_msgs/LaserScan", create_header(time, "laser"), *limits, ranges, ranges[:0]
        )

    bag = write_bag(tmp_path / "bag", [(t / 10, "/scan", create_scan(t / 10)) for t in range(5)])
    file = params(state={"x": {"topic": "/scan", "value": "nearest(-1, 1)", "mount": [0, 0, 0]}})
    (lidar,) = command("probe", bag, "--params", file)["lidars"]
    assert (lidar["topic"], lidar["frame"], lidar["blind_range"]) == ("/scan", "laser", 0.25)
    assert (lidar["coverage"], lidar["blind_angles"]) == (0.503, [[1.58, -1.58]])
