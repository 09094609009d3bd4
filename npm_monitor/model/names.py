"""The names that a model file declares: variables, constants, parameters and definitions."""

from __future__ import annotations

import keyword
import unicodedata
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

from npm_monitor.errors import InputError
from npm_monitor.expressions import expressions
from npm_monitor.expressions.expressions import Node
from npm_monitor.io.documents import Entry
from npm_monitor.model.domain import Variable
from npm_monitor.model.spec import HiddenVariable, Interval, Parameter

MAX_NAMES = 500  # in one section
_RESULT_COLUMNS = (
    "unsafe",
    "margin",
    "verdict",
    "predicted_unsafe",
    "confidence",
    "credibility",
    "reason",
)
_MAX_MAGNITUDE = 1e30  # the network computes in float32


def check_names(*sections: Entry) -> None:
    """Reject a name that is not an identifier, or that two of these sections declare."""
    declaring_sections: dict[str, str] = {}
    for section in sections:
        for count, (name, entry) in enumerate(section.items()):
            if count == MAX_NAMES:
                section.fail(f"more than the limit of {MAX_NAMES} names")
            if not name.isidentifier() or unicodedata.normalize("NFKC", name) != name:
                entry.fail("a name is made of letters, digits and _, and starts with no digit")
            if keyword.iskeyword(name):
                entry.fail(f"'{name}' is a reserved word; choose another name")
            if name in declaring_sections:
                entry.fail(
                    f"'{name}' is also declared in '{declaring_sections[name]}'; rename one of them"
                )
            declaring_sections[name] = section.key


def parse_constants(section: Entry) -> dict[str, Node]:
    constants: dict[str, Node] = {}
    for name, entry in _sort_by_dependency(section):
        constants[name] = _parse_constant(entry, constants)
    return constants


def _parse_constant(entry: Entry, constants: Mapping[str, Node], depth: int = 0) -> Node:
    """Return a number, a list of numbers, or a list of points."""
    if isinstance(entry.value, list) and depth < 2:
        elements = (_parse_constant(item, constants, depth + 1) for item in entry.as_elements())
        return Node("list", tuple(elements))
    return expressions.create_number(entry.as_number(constants))


def parse_definitions(section: Entry, scope: Mapping[str, Node]) -> dict[str, Node]:
    """Return `scope` and the section's definitions, which may use each other in any order."""
    scope = dict(scope)
    for name, entry in _sort_by_dependency(section):
        scope[name] = entry.as_expression(scope)
    return scope


def _sort_by_dependency(section: Entry) -> list[tuple[str, Entry]]:
    entries = dict(section.items())
    dependencies = {
        name: sorted(_find_used_names(entry.value) & entries.keys())
        for name, entry in entries.items()
    }
    try:
        return [(name, entries[name]) for name in TopologicalSorter(dependencies).static_order()]
    except CycleError as error:
        section.fail(f"these are defined by each other: {' -> '.join(error.args[1])}")


def _find_used_names(value: Any) -> set[str]:
    if isinstance(value, list):
        return set[str]().union(*map(_find_used_names, value))
    try:
        return expressions.find_names(expressions.parse(str(value)))
    except InputError:  # reported with its location when the entry is read
        return set()


def parse_parameters(section: Entry, constants: Mapping[str, Node]) -> dict[str, Parameter]:
    parameters = {}
    for name, entry in section.items():
        low, high = entry.reject_unknown_keys("default", "range", "unit")["range"].as_interval(
            constants
        )
        default = entry["default"].as_number(constants)
        if low == high or not low <= default <= high:
            entry.fail("the range must have a width and hold the default")
        parameters[name] = Parameter(default, low, high)
    return parameters


def parse_inputs(
    section: Entry, constants: Mapping[str, Node]
) -> tuple[dict[str, Interval], dict[str, float]]:
    """Return each input's range, and its transport delay."""
    ranges, delays = {}, {}
    for name, entry in section.items():
        if isinstance(entry.value, dict):
            entry.reject_unknown_keys("range", "delay")
            ranges[name] = entry["range"].as_interval(constants)
            delays[name] = parse_delay(entry["delay"], 0.0, constants)
        else:
            ranges[name], delays[name] = entry.as_interval(constants), 0.0
    return ranges, delays


def parse_delay(entry: Entry, default: float, constants: Mapping[str, Node]) -> float:
    if (delay := entry.default(default).as_number(constants)) < 0:
        entry.fail("must not be negative")
    return delay


def parse_state(
    section: Entry, constants: Mapping[str, Node]
) -> tuple[dict[str, Variable], dict[str, HiddenVariable]]:
    """Return the variables that the monitor reads, and the hidden ones."""
    read, hidden = {}, {}
    for name, entry in section.items():
        if not isinstance(entry.value, dict):
            entry.fail("write {range: [low, high]}, {values: [...]} or {start: value}")
        if name in _RESULT_COLUMNS:
            entry.fail(f"'{name}' is the name of a result column; choose another name")
        if entry["start"]:
            if entry["range"]:
                entry.fail(
                    "give 'range' (the monitor reads it) or 'start' (it is hidden), not both"
                )
            hidden[name] = _parse_hidden_variable(entry, constants)
        else:
            read[name] = _parse_variable(name, entry, constants)
    if not read:
        section.fail("give at least one variable that the monitor reads, as in x: {range: [0, 1]}")
    return read, hidden


def _parse_hidden_variable(entry: Entry, constants: Mapping[str, Node]) -> HiddenVariable:
    start = entry.reject_unknown_keys("start", "reset", "unit")["start"]
    low, high = (
        start.as_interval(constants)
        if isinstance(start.value, list)
        else (start.as_number(constants),) * 2
    )
    return HiddenVariable(low, high, entry["reset"].default(False).as_flag())


def _parse_variable(name: str, entry: Entry, constants: Mapping[str, Node]) -> Variable:
    entry.reject_unknown_keys("range", "values", "start", "unit", "saturate", "wrap", "error")
    unit = "1" if entry["unit"].value == 1 else entry["unit"].default("").as_text()
    if entry["values"]:
        elements = entry.reject_unknown_keys("values", "unit")["values"].as_elements()
        values = sorted({value.as_number(constants) for value in elements})
        if not 2 <= len(values) <= 64:
            entry["values"].fail("give between 2 and 64 different values")
        return Variable(name, values[0], values[-1], unit, values=tuple(values))
    low, high = entry["range"].as_interval(constants)
    if low == high:
        entry["range"].fail("the range has no width; for a fixed value write {start: value}")
    error = entry["error"].default(0.0).as_number(constants)
    if error < 0:
        entry["error"].fail("must not be negative")
    magnitude = max(abs(low), abs(high)) + error
    if magnitude > _MAX_MAGNITUDE or high - low < max(1e-4 * magnitude, 1 / _MAX_MAGNITUDE):
        entry["range"].fail("float32 cannot resolve this range; shift or rescale the variable")
    wrap = entry["wrap"].default(False).as_flag()
    saturate: Any = (
        entry["saturate"].as_choice(("low", "high", "both")) if entry["saturate"] else None
    )
    if wrap and saturate:
        entry.fail("a variable cannot both wrap and saturate; keep one")
    return Variable(name, low, high, unit, saturate, wrap, error)
