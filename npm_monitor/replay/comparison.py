"""Compare verdicts with the oracle's labels, on a systematic sample of a replay's states."""

from __future__ import annotations

import numpy as np

from npm_monitor.monitor.bundle import Bundle
from npm_monitor.replay.decisions import Decisions
from npm_monitor.replay.oracle_process import OracleClient, OracleUnavailableError

_DEFAULT_STATE_LIMIT = 5000
_DEFAULT_OPERATION_LIMIT = 2e10  # operations: about ten seconds


class OracleComparison:
    """Keeps every n-th state inside the domain, and doubles n whenever it exceeds `limit`."""

    def __init__(self, bundle: Bundle, limit: int | None, oracle: OracleClient) -> None:
        self._domain, self._limit, self._oracle = bundle.domain, limit, oracle
        self._sampled_rows = [np.empty((0, len(self._domain.names) + 2))]
        self._state_count, self._stride = 0, 1

    def add_decisions(self, decisions: Decisions) -> None:
        is_in_domain, verdicts = ~decisions.fault, decisions.verdicts
        for outside, _ in self._domain.find_faults(decisions.states):
            is_in_domain &= ~outside
        rows = np.flatnonzero(is_in_domain)
        selected_rows = rows[-self._state_count % self._stride :: self._stride]
        states = self._domain.normalize_states(decisions.states[selected_rows])
        self._sampled_rows.append(
            np.column_stack(
                [states, verdicts.safe[selected_rows], verdicts.rejected[selected_rows]]
            )
        )
        self._state_count += len(rows)
        while self._state_count > self._stride * (self._limit or _DEFAULT_STATE_LIMIT):
            self._sampled_rows, self._stride = (
                [np.concatenate(self._sampled_rows)[::2]],
                2 * self._stride,
            )

    def compare_verdicts(self) -> dict[str, int]:
        """Return the counts under their JSON keys, or raise OracleUnavailableError."""
        if not self._state_count:
            raise OracleUnavailableError("no state was inside the domain")
        sampled_rows = np.concatenate(self._sampled_rows)
        label_cost = self._oracle.receive_label_cost()
        if self._limit is None:
            sampled_rows = sampled_rows[
                :: 1 + int(len(sampled_rows) * label_cost / _DEFAULT_OPERATION_LIMIT)
            ]
        unsafe = self._oracle.label_states(sampled_rows[:, :-2].copy())
        safe, rejected = sampled_rows[:, -2:].T.astype(bool)
        return {
            "states": self._state_count,
            "compared": len(sampled_rows),
            "agreed": int(np.sum(~rejected & (safe != unsafe))),
            "false_safe": int(np.sum(safe & unsafe)),
            "false_unsafe": int(np.sum(~(safe | rejected | unsafe))),
            "rejected": int(rejected.sum()),
        }
