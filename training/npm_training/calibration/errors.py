"""Count a monitor's errors."""

from __future__ import annotations

from collections import Counter

import numpy as np

from npm_monitor.errors import InputError
from npm_monitor.model.sampling import sample_states
from npm_monitor.monitor.monitor import Monitor
from npm_monitor.util.arrays import Bools, Floats
from npm_monitor.util.progress import create_progress_bar, log_message

_BATCH_SIZE = 100_000


def count_errors(monitor: Monitor, states: Floats, unsafe: Bools) -> dict[str, int]:
    verdicts = monitor.check_many(states)
    flags = {
        "unsafe": unsafe,
        "false_positives": verdicts.predicted_unsafe & ~unsafe,
        "false_negatives": ~verdicts.predicted_unsafe & unsafe,
        "rejected": verdicts.rejected,
        "accepted_errors": (verdicts.predicted_unsafe != unsafe) & ~verdicts.rejected,
        "misses": verdicts.safe & unsafe,
    }
    return {"samples": len(states)} | {name: int(rows.sum()) for name, rows in flags.items()}


def count_fresh_errors(monitor: Monitor, sample_count: int, seed: int) -> dict[str, int]:
    """Count errors on uniform states that the bundle's own model labels."""
    from npm_monitor.oracle.oracle import Oracle
    from npm_monitor.simulation.simulator import describe_failures

    model = monitor.bundle.model
    if not model or not model.flow:
        raise InputError("this bundle has no model to label states with; give --data FILE.csv")
    oracle = Oracle(model, monitor.bundle.manifest.question)
    rng = np.random.default_rng((seed, 1))  # not the stream that training draws for this seed
    counts: Counter[str] = Counter()
    failures: Counter[int] = Counter()
    with create_progress_bar("labelling", sample_count, "state") as bar:
        for start in range(0, sample_count, _BATCH_SIZE):
            states = sample_states(oracle.domain, min(_BATCH_SIZE, sample_count - start), rng)
            labels = oracle.label(states, bar.update, sign_only=True)
            counts.update(count_errors(monitor, states, labels.unsafe))
            failures.update(labels.failure[labels.failure > 0].tolist())
    for failure in describe_failures(failures, sample_count):
        log_message(failure)
    return dict(counts)
