"""File access: locate shipped data, read text, and write atomically."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from npm_monitor.errors import InputError, suggest_name
from npm_monitor.util.temporary import open_temporary_directory

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def get_config_directory() -> Path:
    """Return the installed `config/`: node parameters, `models/` and `examples/`."""
    return _get_data_directory("config")


def _get_data_directory(name: str) -> Path:
    """Return the data directory `name`: inside a copied package, or next to it in a checkout."""
    installed = Path(__file__).parents[1] / name
    # `colcon build --symlink-install` imports the package through a symlink to the checkout.
    return installed if installed.is_dir() else Path(__file__).resolve().parents[2] / name


def find_model(model: str | os.PathLike[str]) -> Path:
    """Return the model file at this path, or else the shipped one of this name."""
    if Path(model).is_file():
        return Path(model)
    return _find_shipped_path("model file", model, get_config_directory().glob("models/*.yaml"))


def find_bundle(bundle: str | os.PathLike[str]) -> Path:
    """Return the bundle at this path, or else the shipped one of this name."""
    if os.fspath(bundle) and Path(bundle).exists():
        return Path(bundle)
    manifests = _get_data_directory("resource").glob("bundles/*/manifest.json")
    return _find_shipped_path("bundle", bundle, (manifest.parent for manifest in manifests))


def _find_shipped_path(kind: str, name: str | os.PathLike[str], paths: Iterator[Path]) -> Path:
    shipped = {path.stem: path for path in sorted(paths)}
    if os.fspath(name) not in shipped:
        raise InputError(f"no {kind} at '{name}', nor one shipped; {suggest_name(name, shipped)}")
    return shipped[os.fspath(name)]


def read_text(path: Path, max_bytes: int) -> str:
    """Decode a UTF-8, UTF-16 or Windows-1252 file of at most `max_bytes` bytes."""
    from charset_normalizer import from_bytes

    content = bytearray()
    try:
        with path.open("rb") as file:
            # read(n) allocates n bytes, regardless of the file size.
            while len(content) <= max_bytes and (block := file.read(1 << 16)):
                content += block
    except OSError as error:
        raise InputError(f"{path}: cannot read the file: {error.strerror}") from None
    if len(content) > max_bytes:
        raise InputError(f"{path}: the file is larger than the limit of {max_bytes:,} bytes")
    matches = from_bytes(content, cp_isolation=_ENCODINGS, threshold=1)
    if not matches:
        raise InputError(f"{path}: this is not a text file; save it as UTF-8")
    return str(min(matches, key=lambda match: "utf_8" not in match.could_be_from_charset))


@contextmanager
def attach_path_to_errors(path: Path) -> Iterator[None]:
    """Set `path` as the filename of ENOSPC, EDQUOT and EFBIG errors, which write() omits."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) and error.filename is None:
            error.filename = str(path)
        raise


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block raises no exception."""
    if path.exists() and not path.is_file():  # a device or a pipe cannot be replaced
        yield path
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        attach_path_to_errors(path),
        open_temporary_directory(f".{path.name}.", path.parent) as directory,
    ):
        yield directory / path.name
        (directory / path.name).replace(path)
