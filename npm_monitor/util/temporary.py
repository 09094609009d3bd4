"""Temporary directories that are removed even if a signal arrives during creation or removal."""

from __future__ import annotations

import atexit
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from npm_monitor.util.interrupts import defer_signals

_directories: set[Path] = set()  # created by this process and not yet removed


@contextmanager
def open_temporary_directory(
    prefix: str = "npm_monitor.", parent: Path | None = None
) -> Iterator[Path]:
    """Yield a new directory of mode 0700 in `parent`, by default in $TMPDIR."""
    directory = None
    try:
        with defer_signals():
            directory = _create_directory(prefix, parent)
        yield directory
    finally:
        if directory is not None:
            _remove_directory(directory)


def redirect_tempfile() -> None:
    """Make `tempfile` use a directory that is removed at exit. This covers libraries too."""
    # A command that needs no temporary file must run without a writable $TMPDIR.
    with suppress(OSError), defer_signals():
        tempfile.tempdir = str(_create_directory("npm_monitor.", None))


@atexit.register
def remove_temporary_directories() -> None:
    """Remove every remaining directory: a signal can preempt a `finally` block at its start."""
    for directory in list(_directories):
        _remove_directory(directory)


def _create_directory(prefix: str, parent: Path | None) -> Path:
    directory = Path(tempfile.mkdtemp(prefix=prefix, dir=parent)).absolute()
    _directories.add(directory)
    return directory


def _remove_directory(directory: Path) -> None:
    with defer_signals():
        shutil.rmtree(directory, ignore_errors=True)
        _directories.discard(directory)


os.register_at_fork(after_in_child=_directories.clear)
