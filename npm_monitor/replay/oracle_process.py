"""A bundle's oracle in a subprocess, since its initialization takes as long as a short replay.

This module imports no large library, so that the subprocess can start first.
"""

from __future__ import annotations

import gc
import multiprocessing
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any, NamedTuple

from npm_monitor.errors import Failure, InputError

if TYPE_CHECKING:
    from npm_monitor.util.arrays import Bools, Floats


class OracleUnavailableError(Exception):
    """The verdicts cannot be compared with the oracle. The message gives the cause."""


class _Response(NamedTuple):
    value: Any = None
    error: OracleUnavailableError | None = None


class OracleClient:
    """Call `receive_label_cost`, then `label_states`, once each. Both raise OracleUnavailableError."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe

    def receive_label_cost(self) -> float:
        """Wait until the oracle is ready, and return its operation count per label."""
        return float(self._receive_value())

    def label_states(self, states: Floats) -> Bools:
        """Return which of `states` are unsafe."""
        with suppress(OSError):  # the next receive reports a process that has exited
            self._pipe.send(states)
        is_unsafe: Bools = self._receive_value()
        return is_unsafe

    def _receive_value(self) -> Any:
        try:
            response: _Response = self._pipe.recv()
        except (EOFError, OSError):
            raise OracleUnavailableError("its process exited before it responded") from None
        if response.error:
            raise response.error
        return response.value


@contextmanager
def start_oracle_process(bundle: str) -> Iterator[OracleClient]:
    """Yield a client of the oracle of `bundle`, and kill its process on exit."""
    context = multiprocessing.get_context("spawn")
    parent_pipe, child_pipe = context.Pipe()
    worker = context.Process(target=_serve_oracle, args=(bundle, child_pipe), daemon=True)
    resource_tracker.ensure_running()  # otherwise `start` does so, and resets the mask
    # The child inherits the mask, so only the parent handles SIGINT.
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        worker.start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
    try:
        child_pipe.close()
        yield OracleClient(parent_pipe)
    finally:
        worker.kill()
        worker.join()
        parent_pipe.close()


def _serve_oracle(bundle_name: str, pipe: Connection) -> None:
    gc.disable()  # loading numba allocates many objects and no garbage
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # idle threads would spin, and slow the replay
    with suppress(EOFError, OSError):
        try:
            from numpy.random import default_rng

            from npm_monitor.model.sampling import sample_states
            from npm_monitor.monitor.bundle import read_bundle

            bundle = read_bundle(bundle_name)
            if not (bundle.model and bundle.model.flow):
                raise Failure("the bundle has no model with dynamics")
            from npm_monitor.oracle.bundle_oracle import create_bundle_oracle

            oracle = create_bundle_oracle(bundle)
            # The first label loads the kernels, concurrently with the reading of the bag.
            oracle.label(sample_states(oracle.domain, 1, default_rng(0)), sign_only=True)
            gc.enable()
            pipe.send(_Response(oracle.work))
            pipe.send(_Response(oracle.label(pipe.recv(), sign_only=True).unsafe))
        except ModuleNotFoundError as error:
            reason = f"it needs {error.name}, from the 'sim' extra"
            pipe.send(_Response(error=OracleUnavailableError(reason)))
        except (InputError, Failure) as error:
            pipe.send(_Response(error=OracleUnavailableError(str(error))))
