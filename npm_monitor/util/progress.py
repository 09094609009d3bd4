"""Progress on standard error."""

from __future__ import annotations

import sys
import time
from typing import Any

from tqdm import tqdm


def create_progress_bar(
    description: str, total: float | None = None, unit: str = "it"
) -> tqdm[Any]:
    """Return a bar that appears after 1 s, and refreshes every 5 s if stderr is not a terminal."""
    interval = 0.2 if sys.stderr.isatty() else 5
    return tqdm(
        desc=description, total=total, unit=unit, delay=1, mininterval=interval, leave=False
    )


def log_message(message: str) -> None:
    """Print a line without breaking any bar."""
    tqdm.write(message, file=sys.stderr)


class Stopwatch:
    """Adds up the time spent in its `with` blocks. It is for messages, and must decide nothing."""

    def __init__(self) -> None:
        self.seconds = 0.0

    def __enter__(self) -> Stopwatch:
        self._start_time = time.monotonic()
        return self

    def __exit__(self, *_: object) -> None:
        self.seconds += time.monotonic() - self._start_time
