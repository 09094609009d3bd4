"""States and labels from CSV files."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from npm_monitor.errors import InputError
from npm_monitor.io.tables import Table, read_table
from npm_monitor.model.domain import Variable
from npm_monitor.model.names import MAX_NAMES
from npm_monitor.util.arrays import Floats
from npm_monitor.util.progress import log_message
from npm_training.labelling.data import LabelledData
from npm_training.labelling.labeller import Samples

_RESERVED_COLUMNS = (
    "unsafe margin run time id index predicted_unsafe confidence credibility".split()
)
_CORRELATION_WARNING = (
    "Each row is much like the one before, as in a recording, but the bound takes rows to be "
    "independent. If they come from runs, add a column 'run' that tells the runs apart."
)


def read_states(table: Table, variables: Sequence[Variable]) -> Floats:
    states = table.parse_states([variable.name for variable in variables])
    for column, variable in zip(states.T, variables, strict=True):
        if variable.values and not (known := np.isin(column, variable.values)).all():
            allowed_values = ", ".join(f"{value:g}" for value in variable.values)
            raise table.create_error(
                int(known.argmin()), variable.name, f"is not one of {allowed_values}"
            )
    return states


def read_margins(table: Table) -> tuple[Floats, bool]:
    """Return each row's margin, and whether the file has margins: labels alone give -1 and 1."""
    if "margin" not in table and "unsafe" not in table:
        raise InputError(f"{table.path}: it needs a column 'unsafe' (0 or 1) or 'margin'")
    if "unsafe" in table:
        unsafe = table.parse_numbers(["unsafe"])[:, 0]
        if not (valid := np.isin(unsafe, (0, 1))).all():
            raise table.create_error(int(valid.argmin()), "unsafe", "is neither 0 nor 1")
        if "margin" not in table:
            return 1 - 2 * unsafe, False
    margins = table.parse_numbers(["margin"], finite=False)[:, 0]
    if np.isnan(margins).any():
        raise table.create_error(
            int(np.isnan(margins).argmax()), "margin", "is empty; fill it or delete the row"
        )
    if "unsafe" in table:
        # A margin that was rounded to 0 takes its sign from the label.
        margins = np.where((margins == 0) & (unsafe == 0), 1e-300, margins)
        if (differs := (margins <= 0) != unsafe).any():
            problem = "contradicts 'unsafe': a state is unsafe where its margin is at most 0"
            raise table.create_error(int(differs.argmax()), "margin", problem)
    return margins, True


def read_data(
    path: Path, variables: Sequence[Variable] | None = None, names: Sequence[str] | None = None
) -> LabelledData:
    """Read labelled states: of these variables, or these columns, or else of every other column."""
    names = [variable.name for variable in variables] if variables else names
    table = read_table(path, names or [], any_of=("unsafe", "margin"))
    names = names or _infer_state_columns(table)
    states = read_states(table, variables) if variables else table.parse_numbers(names)
    samples = Samples(states, read_margins(table)[0])
    if "run" in table and "run" not in names:
        return LabelledData.from_samples(str(path), names, samples, table.parse_groups("run"))
    data = LabelledData.from_samples(str(path), names, samples, None)
    return (
        replace(data, notes=(*data.notes, _CORRELATION_WARNING)) if _is_trajectory(states) else data
    )


def _infer_state_columns(table: Table) -> list[str]:
    candidates = [
        name for name in table.header.names if name and name.casefold() not in _RESERVED_COLUMNS
    ]
    names = [name for name in candidates if table.has_numbers(name) or not len(table)]
    if not 0 < len(names) <= MAX_NAMES:
        raise InputError(f"{table.path}: it needs 1 to {MAX_NAMES} columns of state variables")
    text_columns = ", ".join(name for name in candidates if name not in names)
    exclusion_note = f" (not {text_columns}: no numbers there)" if text_columns else ""
    log_message(
        f"The state is {', '.join(names)}{exclusion_note}; to choose other columns, give --columns"
    )
    return names


def _is_trajectory(states: Floats) -> bool:
    """Return whether consecutive rows are so correlated that they must come from a trajectory."""
    varying = states[:, np.ptp(states, axis=0) > 0] if len(states) > 100 else states[:, :0]
    if varying.shape[1] < 2:  # one column may merely be sorted
        return False
    steps = np.abs(np.diff(varying, axis=0)).mean(axis=0)
    return bool((steps < 0.2 * np.abs(varying - varying.mean(axis=0)).mean(axis=0)).all())
