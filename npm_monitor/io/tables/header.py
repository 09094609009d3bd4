"""Find a CSV file's header row and separator, and look up columns by name."""

from __future__ import annotations

import csv
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from npm_monitor.errors import InputError

STATE_PREFIX = "state."
_MAX_HEADER_LINE = 100
_SEPARATORS = ",;\t| "

ColumnFinder = Callable[[Sequence[str], str], list[int]]


@dataclass(frozen=True)
class Header:
    names: list[str]
    separator: str
    line_number: int  # from 1
    text: str  # the line as written, with any leading `#` or `%`


def find_columns(names: Sequence[str], column: str) -> list[int]:
    """Return the indices of a column: by its exact name, or else in any letter case."""
    exact = [i for i, name in enumerate(names) if name == column]
    return exact or [i for i, name in enumerate(names) if name.casefold() == column.casefold()]


def find_header(
    path: Path, text: str, expected: Sequence[Sequence[str]], finder: ColumnFinder
) -> Header:
    """Return the first line that names one column of each group in `expected`."""
    required = {" or ".join(choices): choices for choices in expected}
    candidates = []
    for number, line in enumerate(islice(io.StringIO(text[:100_000]), _MAX_HEADER_LINE), 1):
        for separator in _SEPARATORS:
            row = csv.reader([line.lstrip("#% ").replace("\0", "")], delimiter=separator)
            names = [cell.strip().strip('"') for cell in next(row, []) if cell or separator != " "]
            missing = [
                name
                for name, choices in required.items()
                if not any(finder(names, choice) for choice in choices)
            ]
            header = Header(names, separator, number, line)
            # A title may mention the columns too, so a header split at spaces is the last choice.
            if not missing and separator != " ":
                return header
            candidates.append((missing, header))
    if not candidates:
        raise InputError(f"{path}: the file is empty; it needs the columns {', '.join(required)}")
    missing, header = min(candidates, key=lambda found: (len(found[0]), found[1].separator == " "))
    if missing:
        raise InputError(
            f"{path}: no column named {', '.join(missing)} (line {header.line_number} has: "
            f"{', '.join(header.names)[:200]}); "
            f"the file needs a header row with {', '.join(required)}"
        )
    return header
