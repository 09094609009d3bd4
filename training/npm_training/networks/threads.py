"""The thread pool that fitting runs on."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch
from threadpoolctl import threadpool_limits

from npm_monitor.util.parallel import get_core_count


@contextmanager
def open_thread_pool() -> Iterator[ThreadPoolExecutor]:
    """Run each task on one thread, so that floating-point sums do not depend on the core count."""

    def initialize_thread() -> None:
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)

    previous_thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    with threadpool_limits(1):
        pool = ThreadPoolExecutor(get_core_count(), initializer=initialize_thread)
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(previous_thread_count)
