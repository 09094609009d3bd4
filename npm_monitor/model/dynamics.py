"""The parts of a model file that define the dynamics: flows, modes and jumps."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from npm_monitor.errors import suggest_name
from npm_monitor.expressions.expressions import (
    Node,
    create_call,
    create_number,
    find_names,
    fold_nodes,
    walk,
)
from npm_monitor.io.documents import Entry
from npm_monitor.io.files import read_text
from npm_monitor.model.spec import Jump

MAX_CASES = 100  # modes, or jumps
Scope = Mapping[str, Node]


def parse_assignments(section: Entry, targets: Collection[str], scope: Scope) -> dict[str, Node]:
    """Return a mapping from some of `targets` to expressions."""
    for name, entry in section.items():
        if name not in targets:
            entry.fail(f"'{name}' cannot be set here; {suggest_name(name, targets)}")
    return {name: entry.as_expression(scope) for name, entry in section.items()}


def parse_condition(entry: Entry, scope: Scope, allowed: Collection[str]) -> Node:
    """Return a condition that reads nothing but the `allowed` names."""
    node = entry.as_expression(scope)
    if node.op not in ("lt", "le", "eq", "ne", "and", "or", "not", "if", "name", "number"):
        entry.fail("expected a condition, such as 'x <= 0'")
    for name in sorted(find_names(node) - set(allowed)):
        entry.fail(f"this condition cannot depend on '{name}', only on the state")
    return node


def inline_matrix(document: Entry, directory: Path) -> None:
    """Replace the file name in `linear.matrix` by its numbers, for a self-contained document."""
    entry = document["linear"]["matrix"]
    if isinstance(entry.value, str):
        text = read_text(directory / entry.value, 10_000_000).replace(",", " ").replace(";", " ")
        try:
            matrix = np.loadtxt([line for line in text.splitlines() if line.strip()], ndmin=2)
        except ValueError:
            entry.fail(f"{entry.value} must hold rows of numbers, all of one length, and no header")
        document["linear"].value["matrix"] = matrix.tolist()


def parse_flow(
    document: Entry,
    state: Sequence[str],
    fixed: Collection[str],
    inputs: Sequence[str],
    scope: Scope,
) -> dict[str, Node]:
    """Return each variable's derivative. Those in `fixed` are discrete, and need none."""
    flow = _parse_linear_flow(document["linear"], state, inputs, scope)
    for name, node in parse_assignments(document["flow"], state, scope).items():
        flow[name] = flow[name] + node if name in flow else node
    flow = dict.fromkeys(fixed, create_number(0)) | flow
    modes = [
        (mode["when"].as_expression(scope), parse_assignments(mode["flow"], state, scope), mode)
        for mode in _get_cases(document["modes"], "when", "flow", "invariant")
    ]
    for name in state:
        if name not in flow:
            for section in (
                [mode for _, mode_flow, mode in modes if name not in mode_flow]
                if modes
                else [document]
            ):
                section["flow"].fail(
                    f"no derivative for '{name}'; write '{name}: 0' if it is constant"
                )
            flow[name] = create_number(np.nan)  # in no mode, so the run fails
        for when, mode_flow, _ in reversed(modes):
            flow[name] = (
                create_call("if", when, mode_flow[name], flow[name])
                if name in mode_flow
                else flow[name]
            )
    return {name: flow[name] for name in state}


def _parse_linear_flow(
    section: Entry, state: Sequence[str], inputs: Sequence[str], scope: Scope
) -> dict[str, Node]:
    if not section:
        return {}
    matrix = section.reject_unknown_keys("matrix", "rows", "columns")["matrix"]
    coefficients = [
        [cell.as_number() for cell in row.as_elements()] for row in matrix.as_elements()
    ]
    rows = [row.as_choice(state) for row in section["rows"].default(list(state)).as_elements()]
    with_inputs = bool(coefficients) and len(coefficients[0]) > len(state)
    column_entries = section["columns"].default([*state, *inputs] if with_inputs else list(state))
    columns = [column.as_expression(scope) for column in column_entries.as_elements()]
    if len(coefficients) != len(set(rows)) or any(len(row) != len(columns) for row in coefficients):
        matrix.fail(
            f"expected {len(set(rows))} rows of {len(columns)} numbers; see 'rows' and 'columns'"
        )
    return {
        name: fold_nodes(
            "add", [x * a for a, x in zip(row, columns, strict=True) if a] or [create_number(0)]
        )
        for name, row in zip(rows, coefficients, strict=False)
    }


def parse_invariant(document: Entry, scope: Scope, allowed: Collection[str]) -> Node | None:
    parts = (
        [parse_condition(document["invariant"], scope, allowed)] if document["invariant"] else []
    )
    for mode in document["modes"].as_elements():
        if mode["invariant"]:
            when, holds = (
                parse_condition(mode[key], scope, allowed) for key in ("when", "invariant")
            )
            parts.append(create_call("if", when, holds, 1))
    return fold_nodes("and", parts) if parts else None


def parse_jumps(section: Entry, flow: Mapping[str, Node], scope: Scope) -> tuple[Jump, ...]:
    continuous_names = {
        name for name, node in flow.items() if node.op != "number" or node.value != 0
    }
    jumps = []
    for entry in _get_cases(section, "when", "may", "set"):
        if bool(entry["when"]) == bool(entry["may"]):
            entry.fail("give either 'when' (taken at once) or 'may' (taken at any time, or never)")
        key = "may" if entry["may"] else "when"
        guard = parse_condition(entry[key], scope, scope.keys())
        for node in walk(guard):
            if node.op == "eq" and any(
                arg.op == "name" and arg.value in continuous_names for arg in node.args
            ):
                entry[key].fail(
                    "a flowing variable is never exactly equal to a value; use <= or >="
                )
        if not (resets := parse_assignments(entry["set"], flow, scope)):
            entry["set"].fail("say what the jump changes, as in {v: -0.8 * v}")
        jumps.append(Jump(guard, resets, optional=key == "may"))
    return tuple(jumps)


def _get_cases(section: Entry, *keys: str) -> list[Entry]:
    if len(cases := section.as_elements()) > MAX_CASES:
        section.fail(f"more than the limit of {MAX_CASES}")
    return [case.reject_unknown_keys(*keys) for case in cases]
