"""Turn SIGINT, SIGTERM and SIGHUP into one exception, and defer them in critical sections."""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_RETRY_DELAY = 0.05  # seconds


class Interrupted(KeyboardInterrupt):
    """A termination signal arrived. `exit_code` follows the shell's convention, 128 + signal."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(f"interrupted by {signal.Signals(signal_number).name}")
        self.exit_code = 128 + signal_number


@contextmanager
def raise_on_signals() -> Iterator[None]:
    """Raise `Interrupted` for the first signal. Further signals do not abort the clean-up."""
    received: list[int] = []
    timers: list[threading.Timer] = []
    previous_hook = sys.unraisablehook
    initial_import_depth = _count_import_frames(sys._getframe())

    def signal_again() -> None:
        timers.append(threading.Timer(_RETRY_DELAY, os.kill, (os.getpid(), received[0])))
        timers[-1].start()

    def on_signal(signal_number: int, frame: FrameType | None) -> None:
        received.append(signal_number)
        if _is_handling_interrupt():
            return
        if _count_import_frames(frame) <= initial_import_depth:
            raise Interrupted(received[0])
        signal_again()  # an extension module may panic on an exception during its import

    def on_unraisable(event: sys.UnraisableHookArgs) -> None:
        if isinstance(event.exc_value, Interrupted):
            signal_again()  # Python discards an exception in a finalizer or a ctypes callback
        else:
            previous_hook(event)

    sys.unraisablehook = on_unraisable
    try:
        with _install_handler(on_signal):
            yield
    finally:
        sys.unraisablehook = previous_hook
        for timer in timers:
            timer.cancel()
        if received:  # an extension module may have replaced the exception with its own
            raise Interrupted(received[0])


@contextmanager
def defer_signals() -> Iterator[list[int]]:
    """Yield the list of the signals received so far, and deliver the first one after the block."""
    received: list[int] = []
    try:
        with _install_handler(lambda signal_number, _: received.append(signal_number)):
            yield received
    finally:
        if received:
            signal.raise_signal(received[0])


def get_handled_signals() -> list[signal.Signals]:
    """Return `SIGNALS` without those that are ignored, as under nohup, or handled outside Python."""
    return [number for number in SIGNALS if signal.getsignal(number) not in (signal.SIG_IGN, None)]


@contextmanager
def _install_handler(handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # handlers run in no other
            for number in get_handled_signals():
                stack.callback(signal.signal, number, signal.getsignal(number))
                signal.signal(number, handler)
        yield


def _count_import_frames(frame: FrameType | None) -> int:
    frame_count = 0
    while frame is not None:
        frame_count += frame.f_code.co_filename == "<frozen importlib._bootstrap>"
        frame = frame.f_back
    return frame_count


def _is_handling_interrupt() -> bool:
    error = sys.exc_info()[1]
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None
