"""An append-only log of a simulator's labels, so that no state is simulated twice.

Each line is the CRC-32 of a JSON object, a space and that object. The first line identifies the
oracle and model; each later one holds a call's states and margins. A corrupt line is ignored.
"""

from __future__ import annotations

import fcntl
import json
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from npm_monitor.errors import InputError
from npm_monitor.io.files import attach_path_to_errors
from npm_monitor.util.arrays import Floats
from npm_monitor.util.progress import log_message

FORMAT = 1
_MAGIC = "npm_monitor labels"
_MAX_HEADER = 50_000_000  # bytes; it holds the model
_REMEDY = "give another --store, or delete the file"


class LabelStore:
    """Margins by state. NaN stands for a state on which the simulator failed."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._margins: dict[bytes, float] = {}
        self.kind: str | None = None  # what the simulator returns: labels or margins

    def __len__(self) -> int:
        return len(self._margins)

    def __contains__(self, state: Floats) -> bool:
        return state.tobytes() in self._margins

    def get_margins(self, states: Floats) -> Floats:
        return np.array([self._margins[state.tobytes()] for state in states], float)

    def add(self, states: Floats, margins: Floats, kind: str | None) -> None:
        record = {"kind": kind, "states": states.tolist(), "margins": margins.tolist()}
        _append_record(self._file, record)
        self.index_record(record)

    def index_record(self, record: Mapping[str, Any]) -> None:
        self.kind = self.kind or record["kind"]
        for state, margin in zip(np.array(record["states"]), record["margins"], strict=True):
            self._margins.setdefault(state.tobytes(), margin)


@contextmanager
def open_store(
    path: Path, oracle: str, source_digest: str, model: Mapping[str, Any], same_oracle: bool = False
) -> Iterator[LabelStore]:
    """Open or create the store for `oracle` and `model`. `source_digest` is of the oracle's file."""
    header = {"is": _MAGIC, "format": FORMAT, "oracle": oracle, "model": json.dumps(model)}
    path.parent.mkdir(parents=True, exist_ok=True)
    with attach_path_to_errors(path), path.open("a+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{path} is in use by another run; give another --store") from None
        file.seek(0)
        line = file.readline(_MAX_HEADER)
        stored_header = _parse_record(line) or {}
        # A truncated header may be overwritten; any other content belongs to the user.
        if line and stored_header.get("is") != _MAGIC and not _is_truncated_header(line):
            raise InputError(f"{path} is not a store of labels; give another --store")
        if stored_header and stored_header["format"] != FORMAT:
            raise InputError(
                f"{path} has format {stored_header['format']}, not {FORMAT}; {_REMEDY}"
            )
        store, stored_digest, corrupt_count = LabelStore(file), stored_header.get("source"), 0
        for line in file:
            if (record := _parse_record(line)) is None:
                corrupt_count += 1
            elif "source" in record:
                stored_digest = record["source"]
            else:
                store.index_record(record)
        if not len(store):
            file.truncate(0)
            _append_record(file, header | {"source": source_digest})
        else:
            _validate_header(path, stored_header, header)
            if stored_digest != source_digest and not same_oracle:
                raise InputError(
                    f"the file of {oracle} has changed since it gave the labels in {path}; if they "
                    f"still hold, add --same-oracle, or else {_REMEDY}"
                )
            if not line.endswith(b"\n"):
                file.write(b"\n")
            if stored_digest != source_digest:
                _append_record(file, {"source": source_digest})
            corrupt_note = (
                f", and {corrupt_count:,} corrupt lines that are ignored" if corrupt_count else ""
            )
            log_message(f"Resuming: {path} has {len(store):,} labels{corrupt_note}")
        yield store


def _validate_header(path: Path, stored: Mapping[str, Any], header: Mapping[str, Any]) -> None:
    if stored["oracle"] != header["oracle"]:
        raise InputError(f"{path} has labels of another oracle, {stored['oracle']}; {_REMEDY}")
    if stored["model"] != header["model"]:
        raise InputError(f"{path} has labels for another model or question; {_REMEDY}")


def _is_truncated_header(line: bytes) -> bool:
    return not line.endswith(b"\n") and line[9:].startswith(b'{"is": "%s"' % _MAGIC.encode())


def _append_record(file: BinaryIO, record: Mapping[str, Any]) -> None:
    text = json.dumps(record).encode()
    file.write(b"%08x %s\n" % (zlib.crc32(text), text))
    file.flush()
    os.fsync(file.fileno())


def _parse_record(line: bytes) -> dict[str, Any] | None:
    checksum, _, text = line.rstrip(b"\n").partition(b" ")
    return json.loads(text) if text and checksum == b"%08x" % zlib.crc32(text) else None
