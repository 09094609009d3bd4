"""Parse a CSV file into text cells, in chunks or whole."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import polars as pl

from npm_monitor.errors import InputError
from npm_monitor.io.tables.blocks import read_blocks
from npm_monitor.io.tables.header import ColumnFinder, Header, find_columns, find_header
from npm_monitor.io.tables.notation import Notation
from npm_monitor.io.tables.table import Table

_SUMMARY_ROW_PATTERN = r"(?i)^\s*((grand )?totals?|sum|mean|average)\s*:?\s*$"


def read_table(path: Path, required: Collection[str], any_of: Sequence[str] = ()) -> Table:
    """Read a CSV file, from the first line that names the `required` columns and one of `any_of`."""
    chunks = list(read_chunks(path, required, any_of))
    return replace(
        chunks[-1],
        cells=pl.concat([chunk.cells for chunk in chunks], rechunk=False),
        lines=pl.concat([chunk.lines for chunk in chunks]),
    )


def read_chunks(
    path: Path,
    required: Collection[str],
    any_of: Sequence[str] = (),
    finder: ColumnFinder = find_columns,
) -> Iterator[Table]:
    """`read_table` in bounded memory. Only a file without rows yields an empty chunk.

    Convert the same columns of every chunk, and publish no result before the last one: that is
    where an ambiguous decimal separator is rejected.
    """
    blocks = read_blocks(path)
    text = next(blocks)
    header = find_header(path, text, [*zip(required), *filter(None, [any_of])], finder)
    body = "".join(text.split("\n", header.line_number)[header.line_number :])
    notation, line_number = Notation(header.separator), header.line_number + 1
    pending = None  # buffered until it is known whether it is the last
    for block in chain([body], blocks):
        cells = _parse_block(path, header, block, line_number)
        line_number += block.count("\n")
        chunk = Table(path, header, cells.drop("line"), cells["line"], finder, notation)
        if "," in block:
            notation.observe_cells(chunk.cells)
        if pending and chunk:
            yield pending
        if chunk or pending is None:
            pending = chunk
    assert pending is not None
    if pending and re.match(_SUMMARY_ROW_PATTERN, pending.cells[-1, 0] or ""):
        raise InputError(f"{path}: line {pending.lines[-1]} sums up the rows above it; delete it")
    yield replace(pending, is_last=True)


def _parse_block(path: Path, header: Header, block: str, line_number: int) -> pl.DataFrame:
    """Return the rows that are neither empty nor comments, with their numbers in `line`."""
    if header.separator == " ":
        block = re.sub(r"(?m)^ +| +(?= |$)", "", block)
    # One column more than the header has, to detect a row that is too long.
    overflow_column = str(len(header.names))
    names = header.separator.join(map(str, range(len(header.names) + 1)))
    try:
        cells = pl.read_csv(
            f"{names}\n{block}".encode(),
            separator=header.separator,
            infer_schema=False,
            truncate_ragged_lines=True,
        ).with_row_index("line", offset=line_number)
    except pl.exceptions.PolarsError as error:
        cause = str(error).splitlines()[0][:200]
        raise InputError(f"{path}: not valid CSV at or after line {line_number}: {cause}") from None
    filled = pl.exclude("line").str.contains(r"\S").fill_null(False)
    comment = pl.col("0").str.contains(r"^\s*#(\s|$)").fill_null(False)
    if not cells["0"].str.contains(r"^[^\s#]").fill_null(False).all():  # else all rows are data
        cells = cells.filter(pl.any_horizontal(filled) & ~comment)
    for line in cells["line"].filter(cells[overflow_column].str.contains(r"\S")).head(1):
        raise InputError(
            f"{path}: line {line} has more cells than the header has names; "
            "if its numbers have decimal commas, separate the cells with ';'"
        )
    return cells.drop(overflow_column)
