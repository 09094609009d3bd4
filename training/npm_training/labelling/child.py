"""The child process that runs a user's simulator, so that a crash or hang fails only one call.

It reads (oracle, import path, states) from a socket and sends a `Reply` for each request.
"""

from __future__ import annotations

import hashlib
import importlib
import os
import signal
import sys
import threading
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from npm_monitor.util.arrays import Floats
from npm_training.labelling.protocol import Reply, ReplyKind


def handle_request(oracle: str, states: Floats | None) -> Reply:
    module_name, _, name = oracle.partition(":")
    try:
        module = importlib.import_module(module_name)
        function = attrgetter(name)(module)
    except Exception as error:
        return Reply(ReplyKind.TRANSIENT_ERROR, f"import failed: {_describe_exception(error)}")
    if not callable(function):
        return Reply(ReplyKind.PERMANENT_ERROR, f"'{name}' is not a function")
    if states is None:
        file = Path(module.__file__ or "")
        digest = hashlib.sha256(file.read_bytes() if file.is_file() else b"").hexdigest()
        return Reply(ReplyKind.SOURCE_DIGEST, digest)
    try:
        result = function(states)
    except Exception as error:
        return Reply(ReplyKind.TRANSIENT_ERROR, _describe_exception(error))
    return _parse_result(result, len(states))


def _parse_result(result: Any, state_count: int) -> Reply:
    try:
        values = np.asarray(result)
    except (TypeError, ValueError, RuntimeError):
        values = np.array(None)
    if values.dtype.kind not in "biuf" or np.atleast_1d(values).shape not in (
        (state_count,),
        (state_count, 1),
    ):
        return Reply(
            ReplyKind.PERMANENT_ERROR,
            f"for {state_count} states it returned {repr(result)[:80]}; expected one margin "
            "(a float) or one label (a bool, True where unsafe) per state",
        )
    values = values.reshape(state_count)
    if values.dtype.kind == "f":
        return Reply(ReplyKind.MARGINS, values.astype(float))
    if np.isin(values, (0, 1)).all():
        return Reply(ReplyKind.LABELS, 1.0 - 2.0 * values)
    return Reply(
        ReplyKind.PERMANENT_ERROR,
        "it returned integers other than 0 and 1; return margins as floats",
    )


def _describe_exception(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    is_internal = frame.filename == __file__ or frame.filename.startswith("<")
    location = "" if is_internal else f" ({frame.filename}, line {frame.lineno})"
    return f"{type(error).__name__}: {str(error)[:300]}{location}"


def _exit_with_parent(parent_pipe: int) -> None:
    os.read(parent_pipe, 1)  # nothing is ever written, so this returns when the parent exits
    os.killpg(0, signal.SIGKILL)


def main() -> None:
    socket_descriptor, parent_pipe = map(int, sys.argv[1:])
    del sys.argv[1:]
    # The simulator's subprocesses must not hold the socket open after a crash.
    os.set_inheritable(socket_descriptor, False)
    threading.Thread(target=_exit_with_parent, args=(parent_pipe,), daemon=True).start()
    with Connection(socket_descriptor) as connection, suppress(EOFError, ConnectionError):
        while True:
            oracle, path, states = connection.recv()
            sys.path[:0] = [directory for directory in path if directory not in sys.path]
            connection.send(handle_request(oracle, states))


if __name__ == "__main__":
    main()
