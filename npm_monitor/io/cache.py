"""Cache expensive results in checksummed files, by default in the user's cache directory."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from npm_monitor.io.files import atomic_write

_CHECKSUM_BYTES = 32


def load_or_compute(key: str, suffix: str, compute: Callable[[], bytes]) -> bytes:
    """Return the cached result for `key`, or call `compute` if it is missing or corrupt.

    The key must include everything that the result depends on.
    """
    import platformdirs

    name = hashlib.sha256(key.encode()).hexdigest() + suffix
    try:
        path = platformdirs.user_cache_path("npm_monitor") / name
    except RuntimeError:  # the user has no home directory
        return compute()
    if (content := read_entry(path, name)) is None:
        write_entry(path, name, content := compute())
    return content


def read_entry(path: Path, version: str) -> bytes | None:
    """Return an entry's content, or None if it is unreadable, corrupt or of another `version`."""
    with suppress(OSError):
        stored = path.read_bytes()
        content, checksum = stored[:-_CHECKSUM_BYTES], stored[-_CHECKSUM_BYTES:]
        if checksum == _compute_checksum(version, content):
            return content
    return None


def write_entry(path: Path, version: str, content: bytes) -> None:
    """Write `content` and its checksum. A failed write costs only time, so it is ignored."""
    with suppress(OSError), atomic_write(path) as temporary_path:
        temporary_path.write_bytes(content + _compute_checksum(version, content))


def _compute_checksum(version: str, content: bytes) -> bytes:
    return hashlib.sha256(version.encode() + content).digest()
