"""Message types by name, and messages filled from the templates in a parameter file."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection, Mapping
from importlib import import_module
from typing import Any

import numpy as np

from npm_monitor.errors import InputError
from npm_monitor.expressions import expressions
from npm_monitor.expressions.evaluation import create_scalar_evaluator
from npm_monitor.expressions.expressions import Node
from npm_monitor.io.documents import Entry, parse_yaml

Filler = Callable[[Mapping[str, float]], Any]
_ARRAY_PATTERN = re.compile(
    r"sequence<(?P<sequence_type>.+?)(, ?(?P<max_size>\d+))?>|(?P<array_type>.+)\[(?P<size>\d+)\]"
)


def load_type(name: str, interface: str = "msg") -> Any:
    """Return the class of `package/msg/Name` or `package/Name`; `interface` is msg or srv."""
    if not (match := re.fullmatch(rf"([a-z]\w*)/(?:{interface}/)?([A-Z]\w*)", name, re.ASCII)):
        raise InputError(f"'{name}' is not a type; write it as package/{interface}/Name")
    try:
        return getattr(import_module(f"{match[1]}.{interface}"), match[2])
    except (ImportError, AttributeError):
        raise InputError(
            f"the type {name} is not installed; check its spelling, and source its workspace"
        ) from None


def load_entry_type(entry: Entry, interface: str = "msg") -> Any:
    """`load_type`, for a name in the parameter file."""
    name = entry.as_text()
    try:
        return load_type(name, interface)
    except InputError as error:
        entry.fail(error)


def create_template(message_type: Any, entry: Entry | None, names: Collection[str] = ()) -> Filler:
    """Return a function from values by name to a message. A header is stamped with `now`.

    The entry holds the fields, nested or as YAML text. A number may be an expression of `names`,
    `now` (in seconds) and `nan`.
    """
    entry = entry or Entry({}, "")
    if isinstance(entry.value, str):
        parsed = parse_yaml(entry.value, f"{entry.source}: {entry.key}")
        entry = Entry(parsed.value, entry.source, entry.key)
    scope = {name: expressions.create_name(name) for name in (*names, "now")}
    fill = _create_message_filler(
        message_type, entry, {"nan": expressions.create_number(math.nan), **scope}
    )
    header = message_type.get_fields_and_field_types().get("header")
    if header != "std_msgs/Header" or entry["header"]["stamp"]:
        return fill

    def fill_and_stamp(values: Mapping[str, float]) -> Any:
        message = fill(values)
        stamp = message.header.stamp
        stamp.sec, stamp.nanosec = divmod(round(values["now"] * 1e9), 1_000_000_000)
        return message

    return fill_and_stamp


def _create_message_filler(message_type: Any, entry: Entry, scope: Mapping[str, Node]) -> Filler:
    field_types = message_type.get_fields_and_field_types()
    fillers = {
        key: _create_field_filler(field_types[key], item, scope)
        for key, item in entry.reject_unknown_keys(*field_types).items()
    }
    return lambda values: message_type(**{key: fill(values) for key, fill in fillers.items()})


def _create_field_filler(field_type: str, entry: Entry, scope: Mapping[str, Node]) -> Filler:
    if array := _ARRAY_PATTERN.fullmatch(field_type):
        fillers = [
            _create_field_filler(array["sequence_type"] or array["array_type"], item, scope)
            for item in entry.as_elements()
        ]
        if (
            not int(array["size"] or 0)
            <= len(fillers)
            <= float(array["size"] or array["max_size"] or "inf")
        ):
            entry.fail(f"{len(fillers)} values do not fit {field_type}")
        return lambda values: [fill(values) for fill in fillers]
    if "/" in field_type:
        return _create_message_filler(load_type(field_type), entry, scope)
    if "string" in field_type:
        text = entry.as_text()
        return lambda _: text
    convert, root = _get_converter(field_type), entry.as_expression(scope)
    evaluate = create_scalar_evaluator(root)
    if expressions.find_names(root):
        return lambda values: convert(evaluate(values))
    try:
        constant = convert(evaluate({}))
    except ValueError as error:
        entry.fail(error)
    return lambda _: constant


def _get_converter(field_type: str) -> Callable[[float], Any]:
    """Return the conversion to a field's Python type. rclpy aborts the process on any other."""
    if field_type in ("double", "float", "boolean"):
        return bool if field_type == "boolean" else float
    limits = np.iinfo("uint8" if field_type in ("octet", "char") else field_type)

    def convert_integer(value: float) -> int | bytes:
        if not limits.min <= value <= limits.max:
            raise ValueError(f"{value:g} does not fit {field_type}")
        return bytes([round(value)]) if field_type == "octet" else round(value)

    return convert_integer
