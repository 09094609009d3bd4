"""Rewrite expression graphs without changing their values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from npm_monitor.expressions.evaluation import create_scalar_evaluator
from npm_monitor.expressions.expressions import Node, create_number, walk

_RIGHT_IDENTITIES = {"add": 0, "sub": 0, "mul": 1, "div": 1, "pow": 1}
_LEFT_IDENTITIES = {"add": 0, "mul": 1}


def simplify(roots: Iterable[Node], replacements: Mapping[Node, Node] | None = None) -> list[Node]:
    """Fold constants, and merge equal subexpressions into one node.

    Each key of `replacements` is first replaced by its value.
    """
    roots = list(roots)
    results = dict(replacements or {})
    canonical: dict[tuple[Any, ...], Node] = {}
    for node in walk(*roots, known=results):
        folded = _fold(Node(node.op, tuple(results[arg] for arg in node.args), node.value))
        results[node] = canonical.setdefault((folded.op, folded.args, repr(folded.value)), folded)
    return [results[root] for root in roots]


def _fold(node: Node) -> Node:
    numbers = [arg.value if arg.op == "number" else None for arg in node.args]
    if numbers and None not in numbers:
        return create_number(create_scalar_evaluator(node)({}))
    if node.op == "if" and numbers[0] in (0, 1):
        return node.args[1] if numbers[0] else node.args[2]
    if node.op in _RIGHT_IDENTITIES and numbers[1] == _RIGHT_IDENTITIES[node.op]:
        return node.args[0]
    if node.op in _LEFT_IDENTITIES and numbers[0] == _LEFT_IDENTITIES[node.op]:
        return node.args[1]
    return node
