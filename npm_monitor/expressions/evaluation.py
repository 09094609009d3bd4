"""Evaluate expressions on numbers or on numpy arrays."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from npm_monitor.expressions.expressions import Node, walk
from npm_monitor.util.arrays import Floats

Operations = Mapping[str, Callable[..., Any]]
Evaluator = Callable[[Mapping[str, Any]], Any]

_PREDICATES: Operations = {
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "ne": operator.ne,
    "and": lambda a, b: (a != 0) & (b != 0),
    "or": lambda a, b: (a != 0) | (b != 0),
}
_ARITHMETIC: Operations = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
}
_NUMPY_NAMES = {"asin": "arcsin", "acos": "arccos", "atan": "arctan", "atan2": "arctan2"}
_NUMPY_NAMES |= {"div": "true_divide", "pow": "float_power", "min": "minimum", "max": "maximum"}
_SAME_NAMES = "abs sqrt exp log log10 log2 sin cos tan sinh cosh tanh floor ceil sign"


def _create_array_predicate(predicate: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, b: np.where(np.isnan(a) | np.isnan(b), np.nan, predicate(a, b))


def _create_scalar_predicate(predicate: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, b: math.nan if a != a or b != b else float(predicate(a, b))


def _suppress_float_warnings(function: Callable[..., Any]) -> Callable[..., float]:
    def call_without_warnings(*args: float) -> float:
        with np.errstate(all="ignore"):
            return float(function(*args))

    return call_without_warnings


_ARRAY_OPERATIONS: Operations = {
    **_ARITHMETIC,
    **{op: getattr(np, op) for op in _SAME_NAMES.split()},
    **{op: getattr(np, function) for op, function in _NUMPY_NAMES.items()},
    **{op: _create_array_predicate(predicate) for op, predicate in _PREDICATES.items()},
    "not": lambda a: np.where(np.isnan(a), np.nan, a == 0),
    "if": lambda c, a, b: np.where(np.isnan(c), np.nan, np.where(c != 0, a, b)),
}

# The common operations skip numpy, which takes a microsecond per call.
_SCALAR_OPERATIONS: Operations = {
    **{op: _suppress_float_warnings(function) for op, function in _ARRAY_OPERATIONS.items()},
    **_ARITHMETIC,
    **{op: _create_scalar_predicate(predicate) for op, predicate in _PREDICATES.items()},
    "abs": abs,
    "min": lambda a, b: a if a < b or a != a else b,
    "max": lambda a, b: a if a > b or a != a else b,
    "if": lambda c, a, b: math.nan if c != c else a if c else b,
}


def create_scalar_evaluator(root: Node, extra: Operations | None = None) -> Evaluator:
    """Return a function from values by name to the expression's value.

    `extra` implements `item` and the message functions that were passed to `parse`.
    """
    return _create_evaluator(root, {**_SCALAR_OPERATIONS, **(extra or {})})


def create_array_evaluator(root: Node) -> Callable[[Mapping[str, Any]], Floats]:
    """Like `create_scalar_evaluator`, on float arrays that broadcast together.

    The result has the shape of the arrays that the expression reads: 0-d if it reads none.
    """
    evaluate = _create_evaluator(root, _ARRAY_OPERATIONS)

    def evaluate_without_warnings(values: Mapping[str, Any]) -> Floats:
        with np.errstate(all="ignore"):
            return np.asarray(evaluate(values), dtype=float)

    return evaluate_without_warnings


def _create_evaluator(root: Node, operations: Operations) -> Evaluator:
    slots = {node: slot for slot, node in enumerate(walk(root))}
    literals = [node.value for node in slots]
    reads = [(slot, node.value) for node, slot in slots.items() if node.op == "name"]
    steps = [
        (
            slot,
            operator.attrgetter(node.value) if node.op == "field" else operations[node.op],
            [slots[arg] for arg in node.args],
        )
        for node, slot in slots.items()
        if node.op not in ("name", "number", "text")
    ]

    def evaluate(values: Mapping[str, Any]) -> Any:
        results = literals.copy()
        for slot, key in reads:
            results[slot] = values[key]
        for slot, operation, args in steps:
            results[slot] = operation(*[results[arg] for arg in args])
        return results[-1]

    return evaluate
