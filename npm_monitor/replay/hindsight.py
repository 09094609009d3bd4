"""Evaluate each decision against the later states of the bag: violations, warnings, outcomes."""

from __future__ import annotations

import math
from collections import Counter, deque
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from npm_monitor.bags.look_ahead import NextEvents, Outcome, classify_outcomes, find_next_events
from npm_monitor.bags.recorded_takeovers import RecordedTakeovers
from npm_monitor.errors import InputError, suggest_name
from npm_monitor.expressions import expressions
from npm_monitor.expressions.evaluation import create_array_evaluator
from npm_monitor.expressions.expressions import Node
from npm_monitor.expressions.resolution import resolve
from npm_monitor.monitor.bundle import Bundle
from npm_monitor.replay.decisions import Decisions
from npm_monitor.util.arrays import Bools, Floats, Ints

VERDICTS = ("safe", "unsafe", "unknown")
OUTCOMES = tuple(outcome.name.lower() for outcome in Outcome)
VIOLATION_RESULTS = ("warned", "missed", "unprotected", "unknown")
MAX_LISTED_VIOLATIONS = 1000  # violations; all are counted


class Criterion(NamedTuple):
    unsafe: Node  # reads only the bundle's variables
    horizon: float  # seconds that an alarm looks ahead
    validity_horizon: float  # seconds for which a safe verdict holds, with either controller


class Violation(NamedTuple):
    time: float
    fate: str  # one of FATES
    warning_time: float | None
    reason: str  # of the last verdict before it


class UnobservableError(Exception):
    """The unsafe condition cannot be evaluated on a bag. The message gives the cause."""


def read_criterion(bundle: Bundle, unsafe: str | None, horizon: float | None) -> Criterion:
    """Return the bundle's unsafe set and horizon, unless the arguments override them."""
    model, manifest, names = bundle.model, bundle.manifest, bundle.domain.names
    scope = {name: expressions.create_number(v) for name, v in expressions.CONSTANTS.items()}
    scope |= dict(model.scope if model else {}) | {
        name: expressions.create_name(name) for name in names
    }
    if unsafe is not None:
        try:
            condition = expressions.parse(unsafe)
        except InputError as error:
            raise InputError(f"--unsafe: {error}") from None
        for name in sorted(expressions.find_names(condition) - scope.keys()):
            raise InputError(f"--unsafe: unknown name '{name}'; {suggest_name(name, names)}")
        operators = [node.op for node in expressions.walk(condition)]
        if {"field", "item", "text"} & {*operators}:
            raise InputError(f"--unsafe: use only numbers and the variables {', '.join(names)}")
        try:
            condition = resolve(condition, scope)
        except InputError as error:
            raise InputError(f"--unsafe: {error}") from None
    elif model and model.unsafe:
        condition = model.unsafe
    else:
        raise UnobservableError("the bundle has no unsafe condition; give one with --unsafe")
    if model:
        defaults = {name: expressions.create_number(v) for name, v in model.defaults.items()}
        condition = expressions.substitute(condition, defaults)
    if hidden := sorted(expressions.find_names(condition) - {*names}):
        raise UnobservableError(
            f"the unsafe condition reads {', '.join(hidden)}, which the monitor does not; "
            f"give one on {', '.join(names)} with --unsafe"
        )
    if not (horizon := horizon or (manifest.latency or 0) + (manifest.horizon or 0)):
        raise UnobservableError("the bundle has no horizon; give one with --horizon")
    return Criterion(condition, horizon, min(manifest.latency or horizon, horizon))


@dataclass
class _PendingBatch:
    """Decisions whose horizon has not elapsed, with the next events inside their batch."""

    verdict: Ints
    deadline: Floats
    events: NextEvents
    first_violation: float  # the earlier batches need these two
    first_censoring: float


class Hindsight:
    """Consumes one run's decisions in order, and buffers at most one horizon of them."""

    def __init__(
        self,
        criterion: Criterion,
        bundle: Bundle,
        recorded_takeovers: RecordedTakeovers,
        actuation_delay: float,
    ) -> None:
        self._criterion, self._domain, self._recorded_takeovers = (
            criterion,
            bundle.domain,
            recorded_takeovers,
        )
        self._unsafe, self._actuation_delay = (
            create_array_evaluator(criterion.unsafe),
            actuation_delay,
        )
        self._pending: deque[_PendingBatch] = deque()
        self._carried_values: dict[str, Any] = {}
        self._end_time = -math.inf
        self.outcomes = np.zeros((len(VERDICTS), len(OUTCOMES)), int)
        self.violation_results = Counter[str]()
        self.violations: list[Violation] = []
        self.min_warning_time, self.max_warning_time, self.total_warning_time = (
            math.inf,
            -math.inf,
            0.0,
        )

    def add_decisions(self, decisions: Decisions) -> Bools:
        """Consume the next decisions, and return which of their states are in the unsafe set."""
        time, verdicts = decisions.time, decisions.verdicts
        values = dict(
            zip(self._domain.names, self._domain.normalize_states(decisions.states).T, strict=True)
        )
        condition_values = np.broadcast_to(self._unsafe(values), time.shape)
        # An unsafe reading counts even if another is stale. Only a complete state counts as outside.
        is_inside = np.abs(condition_values) > 0
        is_outside = (condition_values == 0) & ~decisions.fault
        self._find_violations(decisions, is_inside, is_outside)

        is_takeover_active, takeover_times = self._recorded_takeovers.consume_activity(time)
        events = find_next_events(
            time, is_inside, is_takeover_active | ~(is_inside | is_outside), takeover_times
        )
        has_state = ~decisions.fault
        decision_times, safe = time[has_state], verdicts.safe[has_state]
        self._pending.append(
            _PendingBatch(
                ~safe + verdicts.rejected[has_state].astype(int),
                decision_times
                + np.where(safe, self._criterion.validity_horizon, self._criterion.horizon),
                NextEvents(events.violation[has_state], events.censoring[has_state]),
                events.violation[0],
                # A takeover may start before the first decision of this batch.
                float(takeover_times.min(initial=events.censoring[0])),
            )
        )
        self._end_time = time[-1]
        while self._pending and self._pending[0].deadline.max(initial=-np.inf) < self._end_time:
            self._count_oldest_batch()
        return is_inside

    def flush_pending(self) -> None:
        """Count the buffered decisions. The time after the last decision is unobserved."""
        while self._pending:
            self._count_oldest_batch()

    def _count_oldest_batch(self) -> None:
        batch = self._pending.popleft()
        violation = min((later.first_violation for later in self._pending), default=np.inf)
        censoring = min((later.first_censoring for later in self._pending), default=np.inf)
        events = NextEvents(
            np.minimum(batch.events.violation, violation),
            np.minimum(batch.events.censoring, censoring),
        )
        outcome = classify_outcomes(events, batch.deadline, self._end_time)
        cells = np.bincount(batch.verdict * len(OUTCOMES) + outcome, minlength=self.outcomes.size)
        self.outcomes += cells.reshape(self.outcomes.shape)

    def _find_violations(self, decisions: Decisions, is_inside: Bools, is_outside: Bools) -> None:
        time, safe, all_rows = (
            decisions.time,
            decisions.verdicts.safe,
            np.ones(len(is_inside), bool),
        )
        was_safe = self._select_previous("safe", all_rows, safe, True)
        alarm_time = self._select_previous("alarm", was_safe & ~safe, time, np.nan)
        last_inside_time = self._select_previous("in", is_inside, time, -np.inf)
        last_outside_time = self._select_previous("out", is_outside, time, -np.inf)
        # Noise at the boundary is one violation: until a safe verdict, or a horizon spent outside.
        is_ongoing = self._select_previous(
            "ongoing", is_inside | (is_outside & safe), is_inside, False
        )
        is_onset = is_inside & ~(
            is_ongoing & (last_outside_time <= last_inside_time + self._criterion.horizon)
        )
        active = self._select_previous("active", all_rows, decisions.active, True)
        reason = self._select_previous("reason", all_rows, decisions.verdicts.reason, "")
        for index in np.flatnonzero(is_onset).tolist():
            warning = None if was_safe[index] else round(float(time[index] - alarm_time[index]), 6)
            if last_outside_time[index] == -np.inf:
                result, warning = "unknown", None
            elif not active[index]:
                result = "unprotected"
            elif warning is None or warning <= self._actuation_delay:
                result = "missed"
            else:
                result = "warned"
                self.min_warning_time, self.max_warning_time = (
                    min(self.min_warning_time, warning),
                    max(self.max_warning_time, warning),
                )
                self.total_warning_time += warning
            self.violation_results[result] += 1
            if len(self.violations) < MAX_LISTED_VIOLATIONS:
                self.violations.append(
                    Violation(float(time[index]), result, warning, reason[index])
                )

    def _select_previous(self, key: str, mask: Bools, values: Any, default: Any) -> Any:
        """Return, for each decision, the value at the last one before it where `mask` is true."""
        selected = np.concatenate(
            [self._carried_values.get(key, [default]), values[mask]], dtype=values.dtype
        )
        self._carried_values[key] = selected[-1:]
        return selected[np.cumsum(mask) - mask]
