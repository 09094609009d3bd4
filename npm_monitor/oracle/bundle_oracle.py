"""A bundle's oracle. Its plan is cached, because planning takes longer than most replays."""

from __future__ import annotations

import json
from functools import partial
from pathlib import Path

from npm_monitor.io.cache import load_or_compute
from npm_monitor.model.domain import Domain
from npm_monitor.monitor.bundle import Bundle
from npm_monitor.oracle.oracle import Oracle
from npm_monitor.oracle.planner import SearchPlan, create_plan
from npm_monitor.oracle.scenario import Scenario


def create_bundle_oracle(bundle: Bundle) -> Oracle:
    assert bundle.model
    manifest = bundle.manifest
    # The key includes the package's source, so that any code change invalidates the plan.
    sources = [path.read_text("utf-8") for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    key = json.dumps([manifest.model, manifest.question, manifest.horizon, sources])
    return Oracle(
        bundle.model, manifest.question, manifest.horizon, partial(_load_or_make_plan, key)
    )


def _load_or_make_plan(key: str, scenario: Scenario, domain: Domain) -> SearchPlan:
    stored = load_or_compute(
        key, ".plan", lambda: json.dumps(create_plan(scenario, domain)).encode()
    )
    return SearchPlan(*json.loads(stored))
