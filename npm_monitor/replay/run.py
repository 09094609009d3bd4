"""Replay bags through the supervisor, and aggregate the result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from npm_monitor.bags.bag import Bag, Run, open_bag
from npm_monitor.bags.recorded_takeovers import RecordedTakeovers
from npm_monitor.bags.samples import describe_bag, describe_clocks, read_samples, split_batches
from npm_monitor.errors import InputError
from npm_monitor.monitor.monitor import Monitor
from npm_monitor.replay.comparison import OracleComparison
from npm_monitor.replay.decisions import Decisions, decide_batch
from npm_monitor.replay.hindsight import Criterion, Hindsight, UnobservableError, read_criterion
from npm_monitor.replay.oracle_process import OracleClient, OracleUnavailableError
from npm_monitor.replay.statistics import ReplayStatistics, aggregate_statistics
from npm_monitor.settings.settings import Settings
from npm_monitor.simplex.supervisor import Supervisor, find_bundle_block
from npm_monitor.util.arrays import Bools

# Receives each batch, and its mask of unsafe states (None without hindsight).
Sink = Callable[[Run, Decisions, Bools | None], None]


@dataclass(frozen=True)
class ReplayOptions:
    namespace: str = ""
    types: Sequence[Path] = ()
    unsafe: str | None = None
    horizon: float | None = None
    oracle: OracleClient | None = None
    max_comparisons: int | None = None  # None: limited by the cost of a label
    require_hindsight: bool = False


def replay_bags(
    monitor: Monitor,
    settings: Settings,
    paths: Sequence[Path],
    options: ReplayOptions,
    sinks: Sequence[Sink] = (),
) -> dict[str, Any]:
    """Replay each run of each bag with a new supervisor. The result's keys are those of `--json`."""
    bundle, notes, criterion = monitor.bundle, [], None
    Supervisor(monitor, settings)  # validates the settings before a bag is opened
    try:
        criterion = read_criterion(bundle, options.unsafe, options.horizon)
    except UnobservableError as error:
        if options.require_hindsight:
            raise InputError(f"misses cannot be found: {error}") from None
        notes.append(f"no hindsight: {error}")
    if criterion and bundle.model and bundle.model.parameters:
        notes.append("the model's parameters are taken at their defaults")

    comparison = (
        OracleComparison(bundle, options.max_comparisons, options.oracle)
        if options.oracle
        else None
    )
    run_statistics = []
    for path in paths:
        with open_bag(path, options.types) as bag:
            runs = [
                _replay_run(run, monitor, settings, options, criterion, comparison, sinks)
                for run in bag.runs
            ]
            run_statistics += _finalize_bag(bag, runs, options.require_hindsight)
    try:
        oracle = comparison.compare_verdicts() if comparison else None
    except OracleUnavailableError as error:
        notes.append(f"no comparison with the oracle: {error}")
        oracle = None
    if block := find_bundle_block(bundle.manifest, settings):
        notes.append(f"a live monitor would keep the baseline: {block}")
    return {
        **aggregate_statistics(run_statistics),
        "horizon": criterion and {"safe": criterion.validity_horizon, "other": criterion.horizon},
        "oracle": oracle,
        "notes": notes,
        "bags": [
            {
                "bag": statistics.bag,
                **aggregate_statistics([statistics]),
                "violations": [violation._asdict() for violation in hindsight.violations]
                if hindsight
                else [],
                "notes": statistics.notes,
                "losses": statistics.losses,
            }
            for statistics in run_statistics
            for hindsight in [statistics.hindsight]
        ],
    }


def _finalize_bag(
    bag: Bag, runs: Sequence[ReplayStatistics], require_hindsight: bool
) -> list[ReplayStatistics]:
    """Return the runs that have decisions. The first gets the notes on the whole bag."""
    nonempty_runs = [run for run in runs if run.decisions]
    if not nonempty_runs or (
        require_hindsight and all(run.faults == run.decisions for run in runs)
    ):
        raise InputError("; ".join([f"{bag.path}: {runs[0].stateless_reason}", *bag.losses]))
    empty_run_notes = [f"{run.bag} has no bound messages" for run in runs if not run.decisions]
    nonempty_runs[0].notes[:0] = [*describe_bag(bag), *empty_run_notes]
    nonempty_runs[0].losses = bag.losses
    return nonempty_runs


def _replay_run(
    run: Run,
    monitor: Monitor,
    settings: Settings,
    options: ReplayOptions,
    criterion: Criterion | None,
    comparison: OracleComparison | None,
    sinks: Sequence[Sink],
) -> ReplayStatistics:
    supervisor = Supervisor(monitor, settings, arrival_fallback=True)
    bindings, budget = supervisor.bindings, supervisor.bindings.budget
    recorded_takeovers = RecordedTakeovers(
        run, settings, options.namespace, budget.heartbeat_timeout
    )
    hindsight = criterion and Hindsight(
        criterion, monitor.bundle, recorded_takeovers, budget.actuation_delay
    )
    statistics = ReplayStatistics(run.name, monitor.domain, hindsight)
    samples = read_samples(
        run, bindings, options.namespace, recorded_takeovers.listeners if hindsight else {}
    )
    for batch in split_batches(run, samples):
        decisions = decide_batch(supervisor, batch, run.start)
        statistics.add_decisions(decisions)
        unsafe = hindsight.add_decisions(decisions) if hindsight else None
        if comparison:
            comparison.add_decisions(decisions)
        for sink in sinks:
            sink(run, decisions, unsafe)
    statistics.advance_time(run.end - run.start)
    statistics.notes = describe_clocks(bindings)
    if statistics.faults == statistics.decisions:
        last_fault = next(reversed(statistics.rejections), bindings.find_fault(run.end))
        statistics.stateless_reason = f"there was never a complete, fresh state ({last_fault})"
        statistics.notes.append(statistics.stateless_reason)
    if supervisor.simplex.latched:
        statistics.notes.append(
            "a bag holds no resets, so the first takeover stays latched to the end"
        )
    if hindsight:
        hindsight.flush_pending()
        if not (recorded_takeovers.listeners or settings.shadow):
            statistics.notes.append(
                "it has neither 'driver' nor a monitor's '~/switch', so hindsight assumes that no "
                "takeover acted"
            )
    return statistics
