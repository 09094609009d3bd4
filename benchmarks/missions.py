"""Closed-loop missions of the shipped monitors, compared with the oracle as the monitor."""

import time
from types import SimpleNamespace

from common import Row, print_rows
from npm_monitor import Monitor
from npm_monitor.oracle.oracle import Oracle
from npm_monitor.simulation.missions import run_missions

MISSION_COUNT = 10_000
# Fewer, because the oracle is far slower than a network.
ORACLE_MISSION_COUNTS = {"water_tank": 200, "helicopter": 20}


class OracleMonitor:
    def __init__(self, model):
        self.oracle = Oracle(model, "takeover")
        self.variables = list(self.oracle.domain.names)

    def check_many(self, states):
        return SimpleNamespace(safe=~self.oracle.label(states, sign_only=True).unsafe)


def generate_rows():
    for name, count in ORACLE_MISSION_COUNTS.items():
        monitor = Monitor.load(name)
        model, start = monitor.bundle.model, time.perf_counter()
        violations = run_missions(model, MISSION_COUNT, 0, monitor).violated.sum()
        yield Row(f"{MISSION_COUNT:,} missions, {name}", time.perf_counter() - start, "s", "60 s")
        yield Row(f"violations, {name}", violations, "missions", "0")
        attacked = run_missions(model, MISSION_COUNT, 0, monitor, driver="adversarial")
        yield Row(f"violations, adversarial, {name}", attacked.violated.sum(), "missions", "0")
        yield Row(
            f"violations without the monitor, {name}",
            run_missions(model, MISSION_COUNT, 0).violated.sum(),
            "missions",
        )
        monitor_share, oracle_share = (
            100 * run_missions(model, count, 1, batch_monitor).advanced_share.mean()
            for batch_monitor in (monitor, OracleMonitor(model))
        )
        yield Row(
            f"advanced share, {name}",
            monitor_share,
            "%",
            "0.95 times",
            "the oracle",
            oracle_share,
            True,
        )


if __name__ == "__main__":
    print_rows(generate_rows())
