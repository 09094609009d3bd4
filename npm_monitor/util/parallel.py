"""Run functions that release the GIL on a thread pool."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from npm_monitor.util.address_space import get_max_threads

Item = TypeVar("Item")
Result = TypeVar("Result")


def get_core_count() -> int:
    return get_max_threads()


def map_in_parallel(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Map over the items on all cores, in order."""
    pool = ThreadPoolExecutor(get_core_count())
    try:
        yield from pool.map(function, items)
    finally:
        pool.shutdown(cancel_futures=True)
