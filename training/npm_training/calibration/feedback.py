"""Find out whether the baseline's delay or reading errors cause a failed check."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from npm_monitor.expressions.expressions import find_names
from npm_monitor.model.spec import Controller, Model
from npm_monitor.oracle.oracle import Oracle
from npm_monitor.util.arrays import Floats
from npm_monitor.util.progress import log_message

_MAX_STATE_COUNT = 256  # relabelled for each variant of the baseline
_DELAY_REMEDY = (
    "Set a shorter controllers.baseline.delay, which the robot must then meet, or lower the "
    "baseline's gains."
)
_ERROR_REMEDY = (
    "Give the baseline more clearance from the unsafe set, lower its gains, or reduce 'error' with "
    "better sensors. Only if it has sensors of its own, set 'feedback: true_state'."
)


def diagnose_feedback(model: Model, describe_recovery: Callable[[Model], str | None]) -> str | None:
    """Return the cause and its remedy if better feedback for the baseline passes a failed check.

    `describe_recovery` repeats the check on a variant of `model`, and returns None if it fails.
    """
    for baseline, change, diagnosis in _generate_variants(model):
        log_message(f"Repeating the failed check {change}")
        if recovery := describe_recovery(replace(model, baseline=baseline)):
            return f"{diagnosis[0]}: {change}, {recovery}. {diagnosis[1]}"
    return None


def diagnose_unsafe_states(
    model: Model, states: Floats, min_safe_fraction: float = 0.0, horizon: float | None = None
) -> str | None:
    """`diagnose_feedback` for unsafe `states`, of which over `min_safe_fraction` must turn safe."""
    states = states[:_MAX_STATE_COUNT]

    def describe_recovery(variant: Model) -> str | None:
        labels = Oracle(variant, "takeover", horizon).label(states, sign_only=True)
        safe_count = np.count_nonzero(~labels.unsafe)
        if safe_count <= min_safe_fraction * len(states):
            return None
        return f"{safe_count:,} of {len(states):,} unsafe states are safe"

    return diagnose_feedback(model, describe_recovery) if len(states) else None


def _generate_variants(model: Model) -> Iterator[tuple[Controller, str, tuple[str, str]]]:
    """Yield each baseline with better feedback, how it differs, and the cause and the remedy."""
    if not (baseline := model.baseline):
        return
    names = find_names(*baseline.outputs.values())
    errors = [
        f"{name}: {variable.error:g}"
        for name, variable in model.read.items()
        if name in names and variable.error and baseline.feedback == "readings"
    ]
    has_delay = baseline.delay > 0 and not names.isdisjoint(model.state)
    delay_text = f"delay of {baseline.delay:g} s"
    error_text = f"reading errors ({', '.join(errors)})"
    if has_delay:
        diagnosis = f"The baseline's {delay_text} is a cause", _DELAY_REMEDY
        for delay in (baseline.delay / 2, 0.0):
            yield replace(baseline, delay=delay), f"with a delay of {delay:g} s", diagnosis
    if errors:
        diagnosis = f"The baseline's {error_text} are a cause", _ERROR_REMEDY
        yield replace(baseline, feedback="true_state"), "on the true state", diagnosis
    if has_delay and errors:
        diagnosis = (
            f"The baseline's {delay_text} and {error_text} are a cause",
            f"{_DELAY_REMEDY} {_ERROR_REMEDY}",
        )
        ideal_baseline = replace(baseline, feedback="true_state", delay=0.0)
        yield ideal_baseline, "on the true state without delay", diagnosis
