"""Fit thread pools and allocators into an address-space limit (RLIMIT_AS, `ulimit -v`).

Libraries reserve address space per core, mostly without using it: glibc 64 MB for each malloc
arena, OpenBLAS a buffer for each thread, and every thread its stack. Without a limit that is free.
"""

from __future__ import annotations

import os
import resource

_BYTES_PER_THREAD = 600_000_000  # of the limit; leaves most of it to shared libraries and data
_M_ARENA_MAX = -8  # from glibc's malloc.h
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "POLARS_MAX_THREADS",
)
_ALLOCATION_ERRORS = (
    "failed to map segment",  # dlopen
    "cannot map zero-fill pages",  # dlopen
    "allocate memory",  # ENOMEM, and torch's allocator
    "can't start new thread",
    "bad_alloc",
)


def get_limit() -> int | None:
    """Return the soft limit in bytes, or None if there is none."""
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return None if limit == resource.RLIM_INFINITY else limit


def get_max_threads() -> int:
    """Return the size of a thread pool: the usable cores, or as many as the limit allows."""
    core_count, limit = len(os.sched_getaffinity(0)), get_limit()
    return core_count if limit is None else max(1, min(core_count, limit // _BYTES_PER_THREAD))


def limit_reservations() -> None:
    """Configure this process and its children. Call it before numpy or polars is imported."""
    if get_limit() is None:
        return
    import ctypes

    max_threads = get_max_threads()
    for name in _THREAD_VARIABLES:
        value = os.environ.get(name, "")
        if not (value.isdecimal() and 0 < int(value) <= max_threads):
            os.environ[name] = str(max_threads)
    os.environ.setdefault("_RJEM_MALLOC_CONF", "narenas:1")  # polars' jemalloc
    os.environ["MALLOC_ARENA_MAX"] = "1"  # read at process start, so only by children
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)


def explain_allocation_error(error: BaseException) -> str | None:
    """Return a one-line message if the limit caused `error`, or else None."""
    limit = get_limit()
    # The dynamic loader and native libraries report these only as text.
    is_allocation_error = any(text in str(error).lower() for text in _ALLOCATION_ERRORS)
    if limit is None or not (is_allocation_error or isinstance(error, MemoryError)):
        return None
    description = f"the address-space limit of {limit / 1e9:.2f} GB (ulimit -v {limit // 1024})"
    if _is_raised_importing_torch(error):
        return (
            f"torch cannot be loaded within {description}; its CUDA build maps over 3 GB, and "
            "this command uses no GPU: install torch's CPU build, or raise the limit"
        )
    return f"out of memory within {description}; raise the limit, or use a smaller input"


def _is_raised_importing_torch(error: BaseException) -> bool:
    from traceback import walk_tb

    return any(
        frame.f_globals.get("__name__") == "torch" and frame.f_code.co_name == "<module>"
        for frame, _ in walk_tb(error.__traceback__)
    )
