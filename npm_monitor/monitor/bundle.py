"""The bundle: a directory with a network, its calibration scores, a manifest and a report."""

from __future__ import annotations

import hashlib
import io
import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from npm_monitor.errors import InputError
from npm_monitor.io.documents import Entry
from npm_monitor.io.files import attach_path_to_errors, find_bundle
from npm_monitor.model.domain import Domain
from npm_monitor.model.file import parse_model
from npm_monitor.model.spec import Model
from npm_monitor.monitor.manifest import FORMAT, Manifest, parse_manifest
from npm_monitor.util.arrays import Floats
from npm_monitor.util.interrupts import defer_signals
from npm_monitor.util.temporary import open_temporary_directory

MANIFEST, NETWORK, REPORT = "manifest.json", "monitor.onnx", "report.html"
MAX_FILE_BYTES = 500_000_000
_REMEDY = "copy the bundle again, or train it again"


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    network: bytes
    arrays: Mapping[str, Floats]  # `scores` at least; each is stored as NAME.npy
    report: str = ""

    @cached_property
    def model(self) -> Model | None:
        """The model that the bundle was trained from, if there was one."""
        document = self.manifest.model
        return None if document is None else parse_model(Entry(document, MANIFEST, "model"))

    @cached_property
    def domain(self) -> Domain:
        invariant = self.model.start_invariant if self.model else None
        return Domain(self.manifest.variables, invariant, self.arrays)


def read_bundle(bundle: str | os.PathLike[str]) -> Bundle:
    """Read and verify the bundle in this directory, or else the shipped one of this name."""
    directory = find_bundle(bundle)
    path = directory / MANIFEST
    content = _read_file(path)
    try:
        document = Entry(json.loads(content), str(path))
        checksummed = {key: entry.value for key, entry in document.items() if key != "sha256"}
        checksum = _compute_checksum(checksummed)
    except (ValueError, RecursionError):
        raise InputError(f"{path} is damaged: it is not a JSON object; {_REMEDY}") from None
    if (version := document["format"].as_number()) not in range(1, FORMAT + 1):
        problem = f"this bundle has format {version:g}, and this npm_monitor reads 1 to {FORMAT}"
        document.fail(f"{problem}; {'upgrade npm_monitor' if version > FORMAT else _REMEDY}")
    if checksum != document["sha256"].value:
        raise InputError(f"{path} is damaged or was altered: its SHA-256 differs; {_REMEDY}")

    files = {}
    for name, digest in document["files"].items():
        if Path(name).name != name or not name.isprintable():
            digest.fail("a bundle's files must be in its own directory")
        files[name] = _read_file(directory / name)
        if hashlib.sha256(files[name]).hexdigest() != digest.value:
            raise InputError(
                f"{directory / name} is damaged or was altered: its SHA-256 differs; {_REMEDY}"
            )
    for name in sorted({NETWORK, REPORT, "scores.npy"} - files.keys()):
        document["files"].fail(f"{name} is not listed; {_REMEDY}")
    arrays = {
        n[:-4]: _parse_array(directory / n, data) for n, data in files.items() if n.endswith(".npy")
    }
    if (
        arrays["scores"].ndim != 1
        or not arrays["scores"].size
        or not np.isfinite(arrays["scores"]).all()
    ):
        raise InputError(f"{directory / 'scores.npy'} is not a list of finite scores; {_REMEDY}")
    result = Bundle(
        parse_manifest(document), files[NETWORK], arrays, files[REPORT].decode(errors="replace")
    )
    if result.model and not set(result.model.read) <= set(result.domain.names):
        document["variables"].fail(f"they are not the model's; {_REMEDY}")
    return result


def check_destination(directory: Path) -> None:
    """Reject a path where writing a bundle would destroy anything but an earlier bundle."""
    if not directory.exists():
        return
    if not directory.is_dir():
        raise InputError(f"{directory} is a file; give a new or an empty directory for the bundle")
    try:
        bundle_files = {MANIFEST, NETWORK, *json.loads(_read_file(directory / MANIFEST))["files"]}
    except (ValueError, LookupError, TypeError):
        bundle_files = set()
    for other in sorted(path.name for path in directory.iterdir() if path.name not in bundle_files):
        raise InputError(
            f"{directory} holds '{other}', which is not part of a bundle; "
            "move that away, or give a new or an empty directory"
        )


def write_bundle(bundle: Bundle, directory: Path) -> None:
    """Write a bundle atomically. An existing bundle stays until this one is complete."""
    check_destination(directory)
    files = {NETWORK: bundle.network, REPORT: bundle.report.encode()}
    for name, array in bundle.arrays.items():
        np.save(buffer := io.BytesIO(), array, allow_pickle=False)
        files[f"{name}.npy"] = buffer.getvalue()
    document = {"format": bundle.manifest.format, **asdict(bundle.manifest)}
    document["files"] = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    document["sha256"] = _compute_checksum(document)
    files[MANIFEST] = json.dumps(document, indent=1, allow_nan=False).encode() + b"\n"

    directory = directory.resolve()
    directory.parent.mkdir(parents=True, exist_ok=True)
    with open_temporary_directory(f".{directory.name}.", directory.parent) as temporary_directory:
        new_directory, old_directory = temporary_directory / "new", temporary_directory / "old"
        new_directory.mkdir()
        for name, data in files.items():
            with attach_path_to_errors(directory), (new_directory / name).open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
        with (
            defer_signals()
        ):  # between the renames, the previous bundle exists only as `old_directory`
            try:
                if directory.exists():
                    directory.rename(old_directory)
                new_directory.rename(directory)
            finally:
                if old_directory.exists() and not directory.exists():
                    old_directory.rename(directory)


def _compute_checksum(document: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()


def _read_file(path: Path) -> bytes:
    if not path.is_file():
        raise InputError(f"{path} is missing, so {path.parent} is not a whole bundle; {_REMEDY}")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES:,} bytes")
    return path.read_bytes()


def _parse_array(path: Path, data: bytes) -> Floats:
    try:
        return np.load(io.BytesIO(data), allow_pickle=False).astype(np.float32)  # type: ignore[no-any-return]
    except (ValueError, TypeError, EOFError, AttributeError, MemoryError):
        raise InputError(f"{path} is not an array of numbers; {_REMEDY}") from None
