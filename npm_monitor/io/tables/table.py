"""Convert the text cells of a CSV file to numbers, with errors that name the line."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from npm_monitor.errors import InputError
from npm_monitor.io.tables.header import STATE_PREFIX, ColumnFinder, Header
from npm_monitor.io.tables.notation import Notation
from npm_monitor.util.arrays import Floats, Ints

_NUMERIC = r"(?i)^\s*([-+\u2212]?[.,]?\d|(true|false|yes|no)\s*$)"
_LITERAL_VALUES = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_LITERAL_VALUES |= dict.fromkeys(["", "na", "n/a", "#n/a", "null", "none"], "nan")


@dataclass(frozen=True)
class Table:
    """The cells under a header, or a chunk of them, as text and without the empty rows."""

    path: Path
    header: Header
    cells: pl.DataFrame  # a column for each name in the header, by position
    lines: pl.Series  # each row's line number in the file
    finder: ColumnFinder
    notation: Notation  # shared by the chunks of a file
    is_last: bool = False  # no chunk follows

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, column: str) -> bool:
        return bool(self.finder(self.header.names, column))

    def parse_numbers(self, columns: Sequence[str], *, finite: bool = True) -> Floats:
        """Return these columns, a row for each row. Unless `finite`, an empty cell is NaN."""
        result = np.empty((len(self), len(columns)))
        for index, column in enumerate(columns):
            result[:, index] = self._parse_column(column)
            if finite and not np.isfinite(result[:, index]).all():
                row = int(np.argmin(np.isfinite(result[:, index])))
                raise self.create_error(
                    row, column, "is empty or not finite; fill it or delete the row"
                )
        return result

    def parse_states(self, names: Sequence[str], *, finite: bool = True) -> Floats:
        """`numbers`, for variables that `merge_columns` may have renamed."""
        columns = [STATE_PREFIX + name if STATE_PREFIX + name in self else name for name in names]
        return self.parse_numbers(columns, finite=finite)

    def has_numbers(self, column: str) -> bool:
        """Return whether any cell of a column starts like a number, or is a truth value."""
        return bool(self.get_text(column).str.contains(_NUMERIC).any())

    def parse_groups(self, column: str) -> Ints:
        """Return a number for each row: the same for rows that have the same text in this column."""
        text = self.get_text(column)
        if (empty := text == "").any():
            raise self.create_error(
                empty.arg_true()[0], column, "is empty; fill it or delete the row"
            )
        return text.rank("dense").to_numpy().astype(np.int64)

    def create_error(self, row: int, column: str, problem: str) -> InputError:
        cell = self.cells[row, self._get_index(column)] or ""
        location = f"{self.path}: line {self.lines[row]}, column '{self.get_name(column)}'"
        return InputError(f"{location}: '{cell[:40]}' {problem}")

    def get_name(self, column: str) -> str:
        """Return a column's name as the header spells it."""
        return self.header.names[self._get_index(column)]

    def get_text(self, column: str) -> pl.Series:
        """Return a column's cells, stripped of whitespace."""
        return self.cells.to_series(self._get_index(column)).fill_null("").str.strip_chars()

    def _get_index(self, column: str) -> int:
        indices = self.finder(self.header.names, column)
        if len(indices) == 1:
            return indices[0]
        names = [self.header.names[index] for index in indices]
        if len({name.casefold() for name in names}) > 1:
            raise InputError(
                f"{self.path}: '{column}' matches the columns {', '.join(names)[:400]}; "
                f"use a longer name, with '_' between its parts, or rename one column to '{column}'"
            )
        problem = "appears twice; keep one" if indices else "is missing"
        raise InputError(f"{self.path}: the column '{column}' {problem}")

    def _parse_column(self, column: str) -> Floats:
        def make_error(row: int, problem: str) -> InputError:
            return self.create_error(row, column, problem)

        index = self._get_index(column)
        text = self.cells.to_series(index)
        self.notation.observe_points(index, text, make_error)
        values = text.cast(pl.Float64, strict=False)
        if values.has_nulls():
            text = self.get_text(column).str.to_lowercase().replace(_LITERAL_VALUES)
            text = text.str.replace("\N{MINUS SIGN}", "-", literal=True)
            self.notation.observe_commas(index, text, make_error)
            values = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        if self.is_last:
            self.notation.validate_column(index)
        if values.has_nulls():
            raise make_error(values.is_null().arg_true()[0], "is not a number")
        return values.to_numpy()
