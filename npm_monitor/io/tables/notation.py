"""Distinguish decimal separators from thousands separators, over all chunks of a file."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from npm_monitor.errors import InputError

ErrorFactory = Callable[[int, str], InputError]  # from a row's index and the problem


@dataclass
class _SeparatorUse:
    """How one column uses one character, `.` or `,`."""

    error: InputError | None = None  # names the first cell with it, in case it is ambiguous
    is_decimal: bool = False  # some cell cannot be read as a group of thousands

    def update(self, text: pl.Series, character: str, make_error: ErrorFactory) -> None:
        if self.is_decimal or not (used := text.str.contains(character, literal=True)).any():
            return
        remedy = (
            "may have a decimal point or a thousands separator; write it as in 1234,5"
            if character == "."
            else "may have a decimal comma or a thousands separator; write it as in 1234.5"
        )
        self.error = self.error or make_error(used.arg_true()[0], remedy)
        grouped = text.str.contains(rf"^\s*[-+]?[1-9]\d{{0,2}}[{character}]\d{{3}}\s*$")
        self.is_decimal = not (grouped == used).all()


class Notation:
    """The separators seen so far. Only the whole file determines whether 1,200 or 1.200 is ambiguous."""

    def __init__(self, cell_separator: str) -> None:
        self._cell_separator = cell_separator
        self._has_decimal_comma = False  # in any column
        self._points: dict[int, _SeparatorUse] = defaultdict(_SeparatorUse)
        self._commas: dict[int, _SeparatorUse] = defaultdict(_SeparatorUse)

    def observe_cells(self, cells: pl.DataFrame) -> None:
        if self._cell_separator != "," and not self._has_decimal_comma:
            commas = pl.all().str.contains(r"^\s*[-+]?[\d.]+,\d+\s*$")
            self._has_decimal_comma = bool(cells.select(pl.any_horizontal(commas).any()).item())

    def observe_points(self, index: int, text: pl.Series, make_error: ErrorFactory) -> None:
        self._points[index].update(text, ".", make_error)

    def observe_commas(self, index: int, text: pl.Series, make_error: ErrorFactory) -> None:
        self._commas[index].update(text, ",", make_error)

    def validate_column(self, index: int) -> None:
        """Raise if the column is ambiguous. Call it after the last chunk."""
        points, commas = self._points[index], self._commas[index]
        # In a file with decimal commas, a column of 1.200 and 12.500 may hold integers.
        if points.error and not points.is_decimal and self._has_decimal_comma:
            raise points.error
        is_decimal_comma = commas.is_decimal or self._cell_separator == ";"
        if commas.error and (points.error or not is_decimal_comma):
            raise commas.error
