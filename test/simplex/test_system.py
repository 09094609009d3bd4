"""A short run of the seeded simulation. benchmarks/system.py runs it for a million events."""

import pytest
from system_mutations import MUTATIONS, find_failing_scenario
from system_scenario import draw_scenario
from system_simulation import System, compute_advanced_share, load_monitors


@pytest.fixture(scope="module")
def monitors(tmp_path_factory):
    return load_monitors(tmp_path_factory.mktemp("bundles"))


def test_invariants_hold_under_random_faults(monitors):
    results = [System(draw_scenario(s, fault_duration=12.0), monitors).run() for s in range(16)]
    assert compute_advanced_share(results) > 0.3


@pytest.mark.parametrize("seed", [0, 5, 10, 15])
def test_advanced_controller_drives_without_faults(monitors, seed):
    scenario = draw_scenario(seed, fault_interval=None, fault_duration=4.0, release_delay=0.1)
    result = System(scenario, monitors).run()
    # Start-up takes two status periods of real time, which is 2 s at 10 times real time.
    startup_duration = 0.5 + 0.2 * (scenario.rate or 1.0)
    assert result.advanced_duration > result.duration - startup_duration


def test_seed_determines_the_run(monitors):
    scenario = draw_scenario(1, fault_duration=4.0)
    assert System(scenario, monitors).run() == System(scenario, monitors).run()


@pytest.mark.parametrize("name", MUTATIONS)
def test_mutation_breaks_an_invariant(monitors, name):
    scenario = find_failing_scenario(MUTATIONS[name], monitors)
    assert scenario
    System(scenario, monitors).run()  # the same faults break nothing without the mutation
