"""Read YAML and JSON documents, with errors that name the file, the key and the remedy."""

from __future__ import annotations

import math
import warnings
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from npm_monitor.errors import InputError, suggest_name
from npm_monitor.expressions import expressions
from npm_monitor.expressions.evaluation import create_scalar_evaluator
from npm_monitor.expressions.expressions import Node
from npm_monitor.expressions.resolution import resolve
from npm_monitor.io.files import read_text

MAX_BYTES = 1_000_000
MAX_VALUES = 300_000
_QUOTE_HINT = (
    'inside {} or [], YAML splits an expression at its commas: quote it, as in "max(x, 0)"'
)


def read_yaml(path: Path) -> Entry:
    # Text pasted from a web page has no-break spaces, which YAML does not treat as whitespace.
    text = read_text(path, MAX_BYTES).replace("\N{NO-BREAK SPACE}", " ")
    return parse_yaml(text, str(path))


def parse_yaml(text: str, source: str) -> Entry:
    """Parse YAML 1.2. Tags that would build objects, and duplicate keys, are rejected."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            value = YAML(typ="safe", pure=True).load(text)
    except RecursionError:
        raise InputError(f"{source}: the file is nested too deeply") from None
    except (YAMLError, ValueError, TypeError, LookupError, AttributeError, AssertionError) as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        location = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        # ruamel.yaml reports the enclosing collection's style only as text.
        hint = f"; {_QUOTE_HINT}" if "flow" in str(getattr(error, "context", "")) else ""
        if mark and text[mark.index : mark.index + 1] == "\t":
            hint = "; indent with spaces, not tabs"
        raise InputError(
            f"{source}: {location}not valid YAML: {str(problem)[:300]}{hint}"
        ) from None
    # Aliases let a small file expand to a huge or cyclic document.
    pending = [value]
    for _ in range(MAX_VALUES):
        if not pending:
            return Entry(value, source)
        item = pending.pop()
        if isinstance(item, dict | list | tuple):
            pending.extend(item.values() if isinstance(item, dict) else item)
        if len(pending) > MAX_VALUES:
            break
    raise InputError(f"{source}: the file holds more than {MAX_VALUES} values")


@dataclass(frozen=True)
class Entry:
    """A value in a document, and its location. An absent entry has the value None."""

    value: Any
    source: str
    key: str = ""

    def __bool__(self) -> bool:
        return self.value is not None

    def __getitem__(self, key: str) -> Entry:
        return self._create_child(key, self._get_mapping().get(key))

    def fail(self, problem: object) -> NoReturn:
        raise InputError(": ".join(filter(None, (self.source, self.key, str(problem))))) from None

    def default(self, value: Any) -> Entry:
        return self if self else Entry(value, self.source, self.key)

    def reject_unknown_keys(self, *known: str) -> Entry:
        """Fail on any key that is not in `known`."""
        for key in self._get_mapping():
            if key not in known:
                self.fail(f"unknown key '{key}'; {suggest_name(key, known)}")
        return self

    def items(self) -> Iterator[tuple[str, Entry]]:
        return ((key, self._create_child(key, value)) for key, value in self._get_mapping().items())

    def as_elements(self) -> list[Entry]:
        values = self.default([])._require_type(list, "a list")
        return [Entry(value, self.source, f"{self.key}[{i}]") for i, value in enumerate(values)]

    def as_text(self) -> str:
        return str(self._require_type(str, "text"))

    def as_flag(self) -> bool:
        return bool(self._require_type(bool, "true or false"))

    def as_choice(self, options: Collection[str]) -> str:
        if self.as_text() not in options:
            self.fail(f"unknown value '{self.value}'; {suggest_name(self.value, options)}")
        return self.as_text()

    def as_expression(self, scope: Mapping[str, Node]) -> Node:
        """Return the entry as an expression, with its names replaced from `scope`."""
        text = str(self._require_type(str | int | float, "a number or an expression"))
        try:
            return resolve(expressions.parse(text), scope)
        except InputError as error:
            self.fail(f"{error}; {_QUOTE_HINT}" if text.count("(") > text.count(")") else error)

    def as_number(self, constants: Mapping[str, Node] | None = None) -> float:
        """Return a finite number, which may be written as arithmetic on `constants`."""
        value = self.value
        if not isinstance(value, float):
            if isinstance(value, bool):
                self.fail(f"expected a number, not {str(value).lower()}")
            value = float(create_scalar_evaluator(self.as_expression(constants or {}))({}))
        if not math.isfinite(value):
            self.fail(f"expected a finite number, not {value}")
        return value

    def as_positive(self, constants: Mapping[str, Node] | None = None) -> float:
        if (value := self.as_number(constants)) <= 0:
            self.fail(f"must be above 0, not {value:g}")
        return value

    def as_interval(self, constants: Mapping[str, Node] | None = None) -> tuple[float, float]:
        if len(self._require_type(list, "[low, high]")) != 2:
            self.fail(
                f"expected two numbers, [low, high], with '.' as the decimal point; {_QUOTE_HINT}"
            )
        low, high = (end.as_number(constants) for end in self.as_elements())
        if low > high:
            self.fail(f"low must come first: write [{high:g}, {low:g}]")
        return low, high

    def _create_child(self, key: str, value: Any) -> Entry:
        return Entry(value, self.source, f"{self.key}.{key}" if self.key else key)

    def _get_mapping(self) -> dict[str, Any]:
        mapping: dict[str, Any] = self.default({})._require_type(dict, "a mapping of 'key: value'")
        for key, value in mapping.items():
            if value is None and ")" in str(key):
                self.fail(f"stray '{key}': {_QUOTE_HINT}")
            if not isinstance(key, str):
                self.fail(f"the key {key!r} is not a name")
        return mapping

    def _require_type(self, expected_type: Any, description: str) -> Any:
        if not isinstance(self.value, expected_type):
            actual = f"not {str(self.value)[:60]!r}" if self else "but it is missing"
            self.fail(f"expected {description}, {actual}")
        return self.value
