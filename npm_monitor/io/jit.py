"""Compile numba kernels with a disk cache that may be read-only, missing or corrupt.

numba's own `cache=True` raises in each of those cases, and executes corrupt machine code.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys

from npm_monitor.io.cache import read_entry, write_entry

_Function = TypeVar("_Function", bound=Callable[..., Any])


def compile_cached(**options: Any) -> Callable[[_Function], _Function]:
    """Return a decorator like `numba.njit(**options)` that caches where numba would."""

    def decorate(function: _Function) -> _Function:
        dispatcher = numba.njit(**options)(function)
        # RuntimeError: no cache directory is writable. Then every process compiles, because a
        # fallback in a shared directory would let other users supply machine code.
        with suppress(RuntimeError):
            dispatcher._cache = _KernelCache(function)
        return cast(_Function, dispatcher)

    return decorate


class _KernelCache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # numba tracks only the function's own file, but a kernel inlines those of its neighbours.
        sources = sorted(Path(function.__code__.co_filename).parent.glob("*.py"))
        source_stamp = [(path.name, path.stat().st_mtime, path.stat().st_size) for path in sources]
        self._cache_file = _KernelFiles(self.cache_path, self._impl.filename_base, source_stamp)

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        # numba would first load all of its compiler's modules, and scipy's BLAS with them.
        # Machine code from the cache needs only the runtime.
        rtsys.initialize(target_context)
        return self._load_overload(signature, target_context)

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, result)


class _KernelFiles(IndexDataCacheFile):  # type: ignore[misc]
    """One checksummed file per signature, and no index that could disagree with those files."""

    def load(self, key: Any) -> Any:
        path = self._get_path(key)
        if read_entry(path, self._get_version()) is None:
            return None
        with suppress(OSError):
            return self._load_data(path.name)  # ignores the trailing checksum
        return None

    def save(self, key: Any, data: Any) -> None:
        write_entry(self._get_path(key), self._get_version(), self._dump(data))

    def _get_path(self, key: Any) -> Path:
        digest = hashlib.sha256(f"{self._version} {key}".encode()).hexdigest()
        return Path(self._cache_path, self._index_name).with_suffix(f".{digest[:16]}.nbc")

    def _get_version(self) -> str:
        return f"{self._index_name} {self._source_stamp!r}"
