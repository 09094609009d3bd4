"""Label the states in bags by the states that follow. A bag is one run, unless its clock was reset."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from npm_monitor.bags.bag import Run, open_bag
from npm_monitor.bags.look_ahead import Outcome, classify_outcomes, find_next_events
from npm_monitor.bags.recorded_takeovers import RecordedTakeovers
from npm_monitor.bags.samples import describe_bag, describe_clocks, read_samples, split_batches
from npm_monitor.bindings.bindings import Bindings
from npm_monitor.errors import InputError, suggest_name
from npm_monitor.expressions import expressions
from npm_monitor.expressions.evaluation import create_array_evaluator
from npm_monitor.model.domain import Domain
from npm_monitor.model.spec import Model
from npm_monitor.settings.settings import Settings
from npm_monitor.util.arrays import Bools, Floats
from npm_monitor.util.progress import log_message
from npm_training.labelling.data import LabelledData
from npm_training.labelling.labeller import Samples

_TIME_TOLERANCE = 2e-6  # seconds: times are differences of large stamps


@dataclass(frozen=True)
class Recordings:
    paths: Sequence[Path]
    settings: Settings
    namespace: str = ""
    types: Sequence[Path] = ()


def read_runs(recordings: Recordings, model: Model) -> LabelledData:
    """Return each state whose outcome a bag records, with its label."""
    if not model.unsafe or not model.horizon:
        missing = "horizon" if model.unsafe else "unsafe"
        raise InputError(f"labels from bags need --{missing}, or '{missing}' in the model file")
    defaults = {name: expressions.create_number(value) for name, value in model.defaults.items()}
    margin = expressions.build_margin(expressions.substitute(model.unsafe, defaults))
    for name in sorted(expressions.find_names(margin) - model.read.keys()):
        raise model.create_error(
            "unsafe", f"it reads '{name}', which is hidden and so not in the bags"
        )
    bound_variables = recordings.settings.state
    for name in sorted(model.read.keys() - bound_variables.keys()):
        recordings.settings.entry["state"].fail(
            f"'{name}' is not bound; {suggest_name(name, bound_variables)}"
        )

    domain, runs, notes = Domain(model.get_variables("reach")), [], []
    run_names: dict[tuple[float, float, int], str] = {}  # by start, end and digest of the states
    for source in _open_runs(recordings):
        time, states, is_usable, takeover_times = _read_run_states(source, recordings, domain.names)
        key = source.start, source.end, hash(states.tobytes())
        if len(time) and key in run_names:
            raise InputError(
                f"{source.name} has the same times and states as {run_names[key]}, and a copy is "
                "not an independent run; give each recording once"
            )
        run_names[key] = source.name
        values = dict(zip(domain.names, domain.normalize_states(states).T, strict=True))
        state_margins = np.broadcast_to(create_array_evaluator(margin)(values), time.shape)
        labels = compute_labels(time, state_margins, is_usable, takeover_times, model.horizon)
        runs.append(run := Samples(states, labels).take(~np.isnan(labels)))
        if not run.size:
            notes.append(f"{source.name} gave no labels: it has no whole horizon of fresh states.")
        counts = f"{run.size:,} of {len(time):,} states labelled, {run.unsafe.sum():,} unsafe"
        log_message(f"{source.name}: {counts}")
    samples = Samples(*map(np.concatenate, zip(*runs, strict=True)))
    if not samples.size:
        raise InputError(f"{notes[0]} Check the bindings with 'probe', and the horizon")
    run_indices = np.repeat(np.arange(len(runs)), [run.size for run in runs])
    data = LabelledData.from_samples("the bags", domain.names, samples, run_indices)
    return replace(data, notes=(*notes, *data.notes))


def compute_labels(
    times: Floats, margins: Floats, is_usable: Bools, takeover_times: Floats, horizon: float
) -> Floats:
    """Return -1 for a violation within `horizon`, 1 for a clear horizon, and otherwise NaN.

    The minimum margin would be biased: a bag's end or a takeover truncates a violation.
    """
    if not len(times):
        return np.empty(0)
    events = find_next_events(times, margins <= 0, ~is_usable | np.isnan(margins), takeover_times)
    outcomes = classify_outcomes(events, times + horizon, times[-1], _TIME_TOLERANCE)
    labels = np.where(outcomes == Outcome.VIOLATION, -1.0, 1.0)
    return np.where(is_usable & (outcomes != Outcome.UNKNOWN), labels, np.nan)


def _open_runs(recordings: Recordings) -> Iterator[Run]:
    for path in recordings.paths:
        with open_bag(path, recordings.types) as bag:
            yield from bag.runs
            for note in describe_bag(bag):
                log_message(f"{path}: {note}")


def _read_run_states(
    run: Run, recordings: Recordings, names: Sequence[str]
) -> tuple[Floats, Floats, Bools, Floats]:
    """Return times, states, which are fresh and outside takeovers, and takeover start times."""
    settings, namespace = recordings.settings, recordings.namespace
    bindings = Bindings(settings, arrival_fallback=True)
    columns = [bindings.variables.index(name) for name in names]
    parts: list[tuple[Floats, Floats, Bools, Floats]]
    parts = [(np.empty(0), np.empty((0, len(names))), np.empty(0, bool), np.empty(0))]
    recorded_takeovers = RecordedTakeovers(
        run, settings, namespace, bindings.budget.heartbeat_timeout
    )
    for batch in split_batches(
        run, read_samples(run, bindings, namespace, recorded_takeovers.listeners)
    ):
        time = (np.array([sample.time for sample in batch]) - run.start).round(6)
        states = np.array([sample.state for sample in batch])[:, columns]
        is_takeover_active, takeover_times = recorded_takeovers.consume_activity(time)
        is_fresh = np.array([sample.active and not sample.fault for sample in batch])
        parts.append((time, states, is_fresh & ~is_takeover_active, takeover_times))
    for note in describe_clocks(bindings):
        log_message(f"{run.name}: {note}")
    time, states, is_usable, takeover_times = map(np.concatenate, zip(*parts, strict=True))
    return time, states, is_usable & np.isfinite(states).all(axis=1), takeover_times
