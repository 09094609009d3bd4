"""Run the same seeded missions without a guard, with the monitor, and with Nav2's rules.

Each rule is first tuned on the kinematic simulator, on the same missions: for each width, the minimum
reach without a collision, and of these the one that reaches most goals. If that collides in
Gazebo, its reach grows until it does not. The exit code is 1 if the monitored robot collided or
got stuck.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple

from arena import Arena, Simulator
from guards import DirectedZone, Guard, MonitorGuard, StopZone, TimeToCollision, allow_command
from kinematic import KinematicSimulator
from mission import Outcome, run_mission
from npm_monitor import Monitor
from npm_monitor.cli.common import create_integer_parser
from npm_monitor.errors import Failure
from npm_monitor.util.progress import create_progress_bar, log_message
from script import add_common_arguments, open_simulator, run_script


class Rule(NamedTuple):
    create_guard: Callable[[float, float], Guard]  # from a reach and a width
    reaches: Sequence[float]  # from the most permissive
    widths: Sequence[float]


class TuningResult(NamedTuple):
    reach: float
    width: float
    outcomes: list[Outcome]


_METRES = [step / 20 for step in range(10, 41)]
_SECONDS = [step / 10 for step in range(8, 41)]
RULES = {
    "stop_zone": Rule(StopZone, _METRES, (0.21, 0.25, 0.3)),
    "directed_zone": Rule(DirectedZone, _METRES, (0.25, 0.3, 0.35, 0.4, 0.5)),
    "time_to_collision": Rule(TimeToCollision, _SECONDS, (0.21, 0.23, 0.25, 0.28, 0.31, 0.35)),
}
GUARDS = ["none", "monitor", *RULES]


def find_min_reach(
    simulator: Simulator, rule: Rule, width: float, seeds: list[int], start: float = 0
) -> TuningResult | None:
    """Return the first reach from `start` without a collision. Colliding seeds move to index 0."""
    arena = Arena()
    for reach in (reach for reach in rule.reaches if reach >= start):
        outcomes = []
        for seed in seeds:
            outcomes.append(run_mission(simulator, arena, rule.create_guard(reach, width), seed))
            if outcomes[-1].collided:
                seeds.insert(0, seeds.pop(len(outcomes) - 1))
                break
        else:
            return TuningResult(reach, width, outcomes)
    return None


def tune_rule(rule: Rule, seeds: list[int]) -> TuningResult:
    candidates = []
    for width in rule.widths:
        if tuned := find_min_reach(KinematicSimulator(), rule, width, seeds):
            log_message(
                format_row(f"kinematic: {rule.create_guard(tuned.reach, width)}", tuned.outcomes)
            )
            candidates.append(tuned)
    if not candidates:
        raise Failure("a rule collides in the kinematic simulator with every setting; widen RULES")
    return max(candidates, key=lambda tuned: sum(outcome.goal_count for outcome in tuned.outcomes))


def run_guard(
    simulator: Simulator, name: str, monitor: Monitor | None, seeds: list[int]
) -> tuple[str, list[Outcome]]:
    if rule := RULES.get(name):
        reach, width, _ = tune_rule(rule, seeds)
        if not (tuned := find_min_reach(simulator, rule, width, seeds, reach)):
            raise Failure(f"{name} collides with every reach; widen RULES")
        return str(rule.create_guard(tuned.reach, width)), tuned.outcomes
    arena, outcomes = Arena(), []
    with create_progress_bar(name, len(seeds), "missions") as bar:
        for seed in seeds:
            guard = MonitorGuard(monitor) if monitor else allow_command
            outcomes.append(run_mission(simulator, arena, guard, seed))
            bar.update()
    return name, outcomes


def format_row(label: str, outcomes: Sequence[Outcome]) -> str:
    cells = (
        label,
        sum(outcome.collided for outcome in outcomes),
        sum(outcome.stuck for outcome in outcomes),
        f"{fmean(outcome.blocked_time for outcome in outcomes):.1f} s",
        sum(outcome.goal_count for outcome in outcomes),
        f"{max(min(outcome.clearance for outcome in outcomes), 0):.3f} m",
    )
    return f"| {' | '.join(map(str, cells))} |"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_common_arguments(parser)
    parser.add_argument(
        "--missions", type=create_integer_parser(1, 10_000), default=100, help="default: 100"
    )
    parser.add_argument("--guards", nargs="+", choices=GUARDS, default=GUARDS, help="default: all")


def run(args: argparse.Namespace) -> int:
    monitor = Monitor.load(args.bundle) if "monitor" in args.guards else None
    failed = False
    with open_simulator(args) as simulator:
        print("| Guard | Collided | Stuck | Overridden per mission | Goals | Minimum clearance |")
        print("|---|---|---|---|---|---|")
        for name in args.guards:
            is_monitor, seeds = name == "monitor", list(range(args.missions))
            label, outcomes = run_guard(simulator, name, monitor if is_monitor else None, seeds)
            print(format_row(label, outcomes), flush=True)
            failed |= is_monitor and any(outcome.collided or outcome.stuck for outcome in outcomes)
    return int(failed)


if __name__ == "__main__":
    run_script(__doc__, add_arguments, run)
