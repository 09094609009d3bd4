"""A model file as tables of text for the report, with expressions as the user wrote them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

Row = tuple[str, str]  # a key, and its value
_SECTIONS = {  # by top-level key; any other key is shown under its own name
    "unsafe": "Unsafe set",
    "property": "Property that must hold",
    "flow": "Flow: the derivative of each variable",
    "linear": "Linear part of the flow",
    "define": "Definitions",
    "modes": "Modes",
    "invariant": "Invariant",
    "jumps": "Jumps",
    "controllers": "Controllers",
    "constants": "Constants",
    "state": "State",
    "parameters": "Parameters",
    "inputs": "Inputs",
    "disturbances": "Disturbances",
    "takeover": "Takeover",
    "missions": "Missions",
}
_MAX_MATRIX_SIZE = 8  # rows or columns; of a larger matrix only the shape is shown


def create_model_tables(document: Mapping[str, Any]) -> dict[str, list[Row]]:
    """Return the rows of each section of a model file, by title."""
    tables = {
        title: list(_iterate_rows(key, document[key]))
        for key, title in _SECTIONS.items()
        if document.get(key) is not None
    }
    other_keys = [key for key in document if key not in (*_SECTIONS, "name")]
    tables["Other keys"] = [(key, _format_value(document[key])) for key in other_keys]
    return {title: rows for title, rows in tables.items() if rows}


def _iterate_rows(section: str, value: Any) -> Iterator[Row]:
    if section == "controllers":
        for name, controller in value.items():
            for key, item in (controller or {}).items():
                if key == "set":
                    yield from ((f"{name}: {n}", _format_value(v)) for n, v in item.items())
                else:
                    yield f"{name} ({key})", _format_value(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            is_matrix = (section, key) == ("linear", "matrix")
            yield key, _format_matrix(item) if is_matrix else _format_value(item)
    elif isinstance(value, list):
        for number, case in enumerate(value, 1):
            yield str(number), "\n".join(f"{k}: {_format_value(v)}" for k, v in case.items())
    else:
        yield section, _format_value(value)


def _format_matrix(rows: list[list[Any]]) -> str:
    row_count, column_count = len(rows), max(map(len, rows), default=0)
    if max(row_count, column_count) <= _MAX_MATRIX_SIZE:
        return "\n".join(map(_format_value, rows))
    nonzero_count = sum(cell != 0 for row in rows for cell in row)
    return f"{row_count} × {column_count}, with {nonzero_count} nonzero entries; see manifest.json"


def _format_value(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{k}: {_format_value(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_format_value, value))}]"
    return str(value).lower() if isinstance(value, bool) else str(value)
