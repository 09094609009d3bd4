"""A user's simulator as the oracle: labels are stored; a state that fails every retry is unsafe."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from npm_monitor.errors import Failure, InputError
from npm_monitor.model.domain import Domain
from npm_monitor.model.spec import Model, Question
from npm_monitor.oracle.oracle import Labels
from npm_monitor.util.arrays import Floats
from npm_monitor.util.progress import log_message
from npm_training.labelling.protocol import Reply, ReplyKind
from npm_training.labelling.store import LabelStore, open_store
from npm_training.labelling.workers import Workers, open_workers

MAX_ATTEMPTS = 3  # for one state: in its batch, and then alone
_MAX_CONSECUTIVE_FAILURES = 32  # failed states with no successful call between them
_MAX_LOGGED_FAILURES = 5  # later failures are only counted


@dataclass(frozen=True)
class SimulatorOptions:
    oracle: str  # package.module:function
    store: Path
    workers: int = 1
    scheduler: str | None = None
    batch: int = 16
    timeout: float = 600.0
    same_oracle: bool = False


class ExternalOracle:
    """A `LabelSource` that simulates the states that are not in the store."""

    work = 1.0  # --labels limits the calls, so no cost estimate is needed

    def __init__(
        self,
        model: Model,
        question: Question,
        options: SimulatorOptions,
        workers: Workers,
        store: LabelStore,
    ) -> None:
        self.domain = Domain(model.get_variables(question), model.start_invariant)
        self._tolerance, self._options = model.tolerance, options
        self._workers, self._store = workers, store
        self._requested_count = self._failed_count = self._logged_count = 0

    def label(
        self,
        states: Floats,
        on_progress: Callable[[int], object] | None = None,
        sign_only: bool = False,
    ) -> Labels:
        states, batch_size = np.ascontiguousarray(states, float), self._options.batch
        # Batches are split before stored states are removed, so a resumed run makes the same calls.
        calls, queued_keys = deque[tuple[Floats, int]](), set[bytes]()
        for start in range(0, len(states), batch_size):
            batch = {
                s.tobytes(): s for s in states[start : start + batch_size] if s not in self._store
            }
            if new_states := [state for key, state in batch.items() if key not in queued_keys]:
                calls.append((np.array(new_states), 1))
                queued_keys.update(batch)
        on_progress = on_progress or (lambda count: None)
        on_progress(len(states) - len(queued_keys))
        self._run_calls(calls, on_progress)

        margins = self._store.get_margins(states)
        failed = np.isnan(margins)
        if self._store.kind == ReplyKind.MARGINS.value:
            if not self._requested_count and set(margins[~failed].tolist()) == {0.0, 1.0}:
                raise InputError(
                    f"{self._options.oracle} returns only 0.0 and 1.0, and floats are read as margins; "
                    "return labels as bools, True where unsafe"
                )
            margins -= self._tolerance
        self._requested_count += len(states)
        self._failed_count += int(failed.sum())
        return Labels(np.where(failed, -np.inf, margins), np.zeros(len(states), np.int8))

    def describe_failures(self) -> list[str]:
        summary = (
            f"The simulator failed on {self._failed_count:,} of {self._requested_count:,} states."
        )
        return [f"{summary} They count as unsafe."] if self._failed_count else []

    def _run_calls(
        self, calls: deque[tuple[Floats, int]], on_progress: Callable[[int], object]
    ) -> None:
        running: dict[Future[Reply], tuple[Floats, int]] = {}
        # Stored only after another call succeeds: an outage must not mark states as unsafe.
        failed_states: list[Floats] = []
        last_error = ""
        while calls or running:
            for _ in range(min(len(calls), self._workers.get_capacity() - len(running))):
                states, attempt = calls.popleft()
                running[self._workers.submit(states)] = states, attempt
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                states, attempt = running.pop(future)
                kind, value = _get_reply(future, self._options)
                if kind is ReplyKind.TRANSIENT_ERROR:
                    last_error = value
                    self._log_failure(value)
                    if attempt < MAX_ATTEMPTS:
                        calls.extendleft((state[None], attempt + 1) for state in states[::-1])
                    else:
                        failed_states.append(states)
                        on_progress(1)
                    continue
                if self._store.kind and self._store.kind != kind.value:
                    raise InputError(
                        f"{self._options.oracle} returned {self._store.kind} and then "
                        f"{kind.value}; always return floats (margins) or always bools (labels)"
                    )
                self._store.add(states, value, kind.value)
                self._store_failed(failed_states)
                on_progress(len(states))
            if len(failed_states) >= _MAX_CONSECUTIVE_FAILURES or (
                failed_states and not (calls or running or self._store)
            ):
                raise Failure(
                    f"{self._options.oracle} failed on {len(failed_states)} states in a row, "
                    f"last with: {last_error}. Fix it and rerun; "
                    f"{self._options.store} keeps the labels"
                )
        self._store_failed(failed_states)

    def _store_failed(self, failed_states: list[Floats]) -> None:
        if failed_states:
            self._store.add(
                np.concatenate(failed_states), np.full(len(failed_states), np.nan), None
            )
            failed_states.clear()

    def _log_failure(self, message: str) -> None:
        self._logged_count += 1
        if self._logged_count <= _MAX_LOGGED_FAILURES:
            is_last = self._logged_count == _MAX_LOGGED_FAILURES
            suffix = "; further failures are only counted" if is_last else ""
            log_message(f"A call of {self._options.oracle} failed: {message}{suffix}")


@contextmanager
def open_external(
    model: Model, question: Question, options: SimulatorOptions
) -> Iterator[ExternalOracle]:
    oracle = options.oracle
    if not re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", oracle) or oracle.split(":")[0].endswith(".py"):
        raise InputError(f"--oracle {oracle}: write package.module:function, as in my_sim:margins")
    with open_workers(oracle, options.timeout, options.workers, options.scheduler) as workers:
        kind, value = _get_reply(workers.submit(None), options)
        if kind is ReplyKind.TRANSIENT_ERROR:
            raise InputError(f"--oracle {oracle}: {value}")
        store_identity = {"question": question, **model.document, "name": None}
        with open_store(options.store, oracle, value, store_identity, options.same_oracle) as store:
            yield ExternalOracle(model, question, options, workers, store)


def _get_reply(future: Future[Reply], options: SimulatorOptions) -> Reply:
    if future.cancelled():
        raise Failure(f"lost the Dask cluster; rerun to resume from {options.store}")
    if error := future.exception():  # Dask fails a call that has lost several workers
        return Reply(ReplyKind.TRANSIENT_ERROR, f"{type(error).__name__}: {error}")
    reply = future.result()
    if reply.kind is ReplyKind.PERMANENT_ERROR:
        raise InputError(f"--oracle {options.oracle}: {reply.value}")
    return reply
