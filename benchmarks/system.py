"""The seeded simulation of the whole system (test/simplex), for at least a million events.

A broken invariant raises an error that names the scenario. `system.py 5000000` runs for longer.
"""

import sys
import tempfile
import time
from pathlib import Path

from common import Row, print_rows

TEST_DIRECTORY = Path(__file__).parents[1] / "test"
sys.path += [str(TEST_DIRECTORY), str(TEST_DIRECTORY / "simplex")]

from system_mutations import MUTATIONS, find_failing_scenario  # noqa: E402
from system_scenario import draw_scenario  # noqa: E402
from system_simulation import System, compute_advanced_share, load_monitors  # noqa: E402


def generate_rows(min_event_count=1_000_000):
    with tempfile.TemporaryDirectory() as directory:
        monitors = load_monitors(Path(directory))
    results, event_count, start_time = [], 0, time.process_time()
    while event_count < min_event_count:
        results.append(System(draw_scenario(len(results)), monitors).run())
        event_count += results[-1].event_count
    duration = time.process_time() - start_time
    job = f"system simulation, {len(results)} scenarios"
    yield Row(f"{job}: every invariant holds for", event_count, "events", "at least 1,000,000")
    yield Row(f"{job}: processor time", duration, "s")
    share = 100 * compute_advanced_share(results)
    yield Row(f"{job}: advanced command in force, under faults", share, "%", "at least 30")
    count = sum(bool(find_failing_scenario(m, monitors)) for m in MUTATIONS.values())
    yield Row("system simulation: mutations detected", count, "mutations", f"all {len(MUTATIONS)}")


if __name__ == "__main__":
    print_rows(generate_rows(*map(int, sys.argv[1:])))
