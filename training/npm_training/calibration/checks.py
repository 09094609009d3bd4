"""What the checks of a takeover model share: conclusive labels, and states in messages."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from npm_monitor.oracle.oracle import Labels, Oracle
from npm_monitor.simulation.kernels.block import Status
from npm_monitor.util.arrays import Floats

# Any other failure means that the oracle did not converge, which is no evidence against the model.
_CONCLUSIVE_FAILURES = (0, Status.BLOCKED, Status.DIVERGED)


class ConclusiveOracle:
    """A label source whose margin is NaN where `oracle` did not converge."""

    def __init__(self, oracle: Oracle) -> None:
        self._oracle, self.domain, self.work = oracle, oracle.domain, oracle.work

    def label(
        self,
        states: Floats,
        on_progress: Callable[[int], object] | None = None,
        sign_only: bool = False,
    ) -> Labels:
        labels = self._oracle.label(states, on_progress, sign_only)
        is_conclusive = np.isin(labels.failure, _CONCLUSIVE_FAILURES)
        return labels._replace(margin=np.where(is_conclusive, labels.margin, np.nan))


def format_state(names: Sequence[str], state: Floats) -> str:
    return ", ".join(f"{name} = {value:.5g}" for name, value in zip(names, state, strict=True))
