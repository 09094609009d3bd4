import numpy as np
import pytest

from npm_monitor.monitor.bundle import read_bundle
from npm_monitor.oracle.bundle_oracle import create_bundle_oracle
from npm_monitor.oracle.oracle import Oracle
from npm_monitor.oracle.planner import create_plan


@pytest.fixture
def created_plans(tmp_path, monkeypatch):
    """An empty cache, and the list of the plans that are created afterwards."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    plans = []
    monkeypatch.setattr(
        "npm_monitor.oracle.bundle_oracle.create_plan",
        lambda *args: plans.append(create_plan(*args)) or plans[-1],
    )
    return plans


def test_the_planner_runs_once_for_a_model_and_its_plan_gives_equal_labels(cart, created_plans):
    bundle = read_bundle(cart(text=cart.text.replace("{x: u}", "{x: u - 9 * u * u}")))
    uncached = Oracle(bundle.model)
    first, second = create_bundle_oracle(bundle), create_bundle_oracle(bundle)
    assert len(created_plans) == 1
    assert first.plan == second.plan == uncached.plan
    states = np.linspace(0, 2, 50)[:, None]
    assert second.label(states).margin.tolist() == uncached.label(states).margin.tolist()

    assert create_bundle_oracle(read_bundle(cart())).plan != uncached.plan


def test_a_damaged_plan_is_recomputed(tmp_path, cart, created_plans):
    plan = create_bundle_oracle(bundle := read_bundle(cart())).plan
    (path,) = tmp_path.glob("cache/npm_monitor/*.plan")
    path.write_bytes(path.read_bytes().replace(b"[", b"[1"))
    assert create_bundle_oracle(bundle).plan == plan and len(created_plans) == 2
