"""Write columns as CSV, atomically."""

from __future__ import annotations

import shutil
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from npm_monitor.io.files import atomic_write, attach_path_to_errors
from npm_monitor.io.tables.header import STATE_PREFIX
from npm_monitor.util.arrays import Floats

_FORMULA_START = r"^([=+\-@\t\r])"
_MAX_BUFFER_BYTES = 1 << 25  # of output in memory; more goes to a temporary file


def merge_columns(names: Sequence[str], rows: Floats, results: Mapping[str, Any]) -> dict[str, Any]:
    """Return the states' columns, then the results. A variable named like one is `state.NAME`."""
    keys = [STATE_PREFIX + name if name in results else name for name in names]
    return {**dict(zip(keys, rows.T, strict=True)), **results}


def format_csv(columns: Mapping[str, Any], header: bool = True) -> str:
    """Return columns as CSV. Booleans become 0 and 1."""
    frame = pl.DataFrame(dict(columns)).with_columns(pl.col(pl.Boolean).cast(pl.Int8))
    # A spreadsheet would run text that starts like a formula.
    for column in frame.get_columns():
        if column.dtype == pl.String and column.str.contains(_FORMULA_START).any():
            frame = frame.with_columns(column.str.replace(_FORMULA_START, "'$1"))
    return frame.write_csv(include_header=header)


def write_table(columns: Mapping[str, Any], path: Path | None = None) -> None:
    """Write columns as CSV, to a file or to standard output."""
    if path is None:
        sys.stdout.write(format_csv(columns))
    else:
        write_chunks([columns], path)


def write_chunks(chunks: Iterable[Mapping[str, Any]], path: Path | None = None) -> None:
    """`write_table` in bounded memory. If `chunks` raises, nothing is printed or replaced."""
    texts = (format_csv(columns, header=index == 0) for index, columns in enumerate(chunks))
    if path is not None:
        with (
            atomic_write(path) as temporary_path,
            temporary_path.open("w", encoding="utf-8") as file,
        ):
            file.writelines(texts)
        return
    with tempfile.SpooledTemporaryFile(
        _MAX_BUFFER_BYTES, "w+", encoding="utf-8", newline=""
    ) as buffer:
        with attach_path_to_errors(Path(tempfile.tempdir or "$TMPDIR")):
            for text in texts:
                buffer.write(text)
            buffer.seek(0)
        shutil.copyfileobj(buffer, sys.stdout)
