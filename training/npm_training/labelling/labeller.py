"""Query an oracle for labels, within a budget."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

import numpy as np

from npm_monitor.model.domain import Domain
from npm_monitor.model.sampling import sample_states
from npm_monitor.oracle.oracle import Labels
from npm_monitor.simulation.simulator import describe_failures
from npm_monitor.util.arrays import Bools, Floats
from npm_monitor.util.progress import Stopwatch, create_progress_bar


class LabelSource(Protocol):
    """An oracle: the model's own, or a user's simulator."""

    domain: Domain
    work: float  # operations for one label

    def label(
        self,
        states: Floats,
        on_progress: Callable[[int], object] | None = None,
        sign_only: bool = False,
    ) -> Labels: ...


class Samples(NamedTuple):
    """Labelled states. Where only labels are known, the margins are -1 and 1."""

    states: Floats
    margins: Floats

    @property
    def unsafe(self) -> Bools:
        return self.margins <= 0

    @property
    def size(self) -> int:
        return len(self.margins)

    @property
    def labels_only(self) -> bool:
        return bool((np.abs(self.margins[np.isfinite(self.margins)]) == 1).all())

    def take(self, rows: Any) -> Samples:
        return Samples(self.states[rows], self.margins[rows])

    def join(self, other: Samples) -> Samples:
        return Samples(*(np.concatenate(pair) for pair in zip(self, other, strict=True)))


class Labeller:
    """Counts the oracle's calls against `max_labels`, and the runs that failed."""

    def __init__(
        self, source: LabelSource, rng: np.random.Generator, max_labels: int | None = None
    ) -> None:
        self.source, self.domain, self.rng, self.max_labels = source, source.domain, rng, max_labels
        self.used_count = 0
        self.stopwatch = Stopwatch()
        self._failures: Counter[int] = Counter()

    @property
    def remaining_budget(self) -> float:
        return math.inf if self.max_labels is None else self.max_labels - self.used_count

    @contextmanager
    def reserve(self, count: float) -> Iterator[None]:
        """Keep `count` labels of the budget for later."""
        max_labels = self.max_labels
        self.max_labels = (
            None if max_labels is None else max(max_labels - int(count), self.used_count)
        )
        try:
            yield
        finally:
            self.max_labels = max_labels

    def label(
        self, states: Floats, sign_only: bool = True, source: LabelSource | None = None
    ) -> Samples:
        """Label as many of the states as `max_labels` allows."""
        states = states[: int(min(len(states), self.remaining_budget))]
        with self.stopwatch, create_progress_bar("labelling", len(states), "state") as bar:
            labels = (source or self.source).label(states, bar.update, sign_only)
        self.used_count += len(states)
        self._failures.update(labels.failure[labels.failure > 0].tolist())
        return Samples(states, labels.margin)

    def sample_states(self, count: float) -> Floats:
        return sample_states(self.domain, int(count), self.rng)

    def sample_and_label(self, count: float, sign_only: bool = True) -> Samples:
        """Draw and label new uniform states."""
        return self.label(self.sample_states(min(count, self.remaining_budget)), sign_only)

    def describe_failures(self) -> list[str]:
        return describe_failures(self._failures, self.used_count)
