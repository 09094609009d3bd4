"""Call a user's simulator in child processes: of this process, or of a Dask cluster's workers."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing import Pipe
from pathlib import Path

from npm_monitor.errors import InputError
from npm_monitor.util.arrays import Floats
from npm_monitor.util.interrupts import defer_signals
from npm_monitor.util.progress import log_message
from npm_training.labelling.protocol import Reply, ReplyKind

_SHUTDOWN_TIMEOUT = 2.0  # seconds for an idle simulator to exit before it is killed
_MIN_IMPORT_TIMEOUT = 60.0  # seconds; applies if --timeout is shorter


@dataclass(frozen=True)
class Job:
    """The configuration that all calls of one training run share."""

    oracle: str
    timeout: float
    working_directory: str
    token: str  # keeps runs on one cluster from sharing children, which may hold older code


@dataclass(frozen=True)
class Workers:
    submit: Callable[[Floats | None], Future[Reply]]
    get_capacity: Callable[[], int]  # the current limit on concurrent calls


class _Child:
    def __init__(self) -> None:
        self._connection, child_connection = Pipe()
        parent_pipe_reader, self._parent_pipe_writer = Pipe(duplex=False)
        descriptors = (child_connection.fileno(), parent_pipe_reader.fileno())
        with child_connection, parent_pipe_reader:
            self.process = subprocess.Popen(
                [
                    sys.executable,
                    "-u",
                    "-m",
                    "npm_training.labelling.child",
                    *map(str, descriptors),
                ],
                stdin=subprocess.DEVNULL,
                stdout=2,  # standard output is for results
                pass_fds=descriptors,
                start_new_session=True,
            )
        self.is_busy, self.is_imported = True, False

    def send_request(self, job: Job, states: Floats | None) -> Reply:
        timeout = max(job.timeout, _MIN_IMPORT_TIMEOUT) if states is None else job.timeout
        try:
            self._connection.send((job.oracle, [job.working_directory, *sys.path], states))
            if self._connection.poll(timeout):
                return self._connection.recv()  # type: ignore[no-any-return]
            problem = f"no reply within {timeout:g} s (--timeout)"
        except (EOFError, OSError):
            problem = "the simulator process exited"
        self.kill()
        return Reply(ReplyKind.TRANSIENT_ERROR, problem)

    def close(self) -> None:
        if not self.is_busy:
            self._connection.close()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(_SHUTDOWN_TIMEOUT)
        self.kill()

    def kill(self) -> None:
        """Kill the child's process group, which includes the simulator's subprocesses."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


_children: dict[str, list[_Child]] = {}  # of this process, by token
_lock = threading.Lock()


def call_simulator(job: Job, states: Floats | None) -> Reply:
    """Send `states` to an idle or new child process. `None` requests the source digest."""
    with _lock:
        children = _children.setdefault(job.token, [])
        children[:] = [child for child in children if child.process.poll() is None]
        if child := next((child for child in children if not child.is_busy), None):
            child.is_busy = True
        else:
            children.append(child := _Child())
    try:
        if not child.is_imported:
            reply = child.send_request(job, None)
            child.is_imported = reply.kind is ReplyKind.SOURCE_DIGEST
            if states is None or not child.is_imported:
                return reply
        return child.send_request(job, states)
    finally:
        child.is_busy = False


def close_children(token: str) -> None:
    with _lock:
        children = _children.pop(token, [])
    for child in children:
        child.close()


@contextmanager
def open_workers(
    oracle: str, timeout: float, worker_count: int, scheduler: str | None
) -> Iterator[Workers]:
    """Yield `worker_count` local workers, or those of the Dask scheduler at this address."""
    job = Job(oracle, timeout, str(Path.cwd()), uuid.uuid4().hex)
    if scheduler:
        yield from _open_cluster_workers(job, scheduler)
        return
    with ThreadPoolExecutor(worker_count) as pool:
        try:
            yield Workers(
                lambda states: pool.submit(call_simulator, job, states), lambda: worker_count
            )
        finally:
            with defer_signals():
                pool.shutdown(wait=False, cancel_futures=True)
                close_children(job.token)
    close_children(job.token)  # a call may have begun meanwhile


def _open_cluster_workers(job: Job, address: str) -> Iterator[Workers]:
    from distributed import Client

    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"--scheduler {address}: cannot connect to a Dask scheduler: {error}"
        ) from None
    with client:
        if not client.nthreads():
            log_message(f"Waiting for a worker to join {address}")
        executor = client.get_executor(pure=False)
        try:
            yield Workers(
                lambda states: executor.submit(call_simulator, job, states),
                # One spare call for each thread hides the scheduler's round trip.
                lambda: max(1, 2 * sum(client.nthreads().values())),
            )
        finally:
            executor.shutdown(wait=False)
            if client.status == "running":
                client.run(close_children, job.token, on_error="ignore")
