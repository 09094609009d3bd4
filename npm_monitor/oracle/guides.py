"""Functions that lead a gradient search into a condition, however the condition is written.

A margin can be flat, as where a condition is used as a number, or dominated by the operand of an `and`
that has the largest unit. So the condition is rewritten as alternatives, each a conjunction of
inequalities. An alternative's guide is the distance to it, with each inequality in its own scale.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import product

import numpy as np

from npm_monitor.expressions.evaluation import create_array_evaluator
from npm_monitor.expressions.expressions import Node, create_call, create_number, fold_nodes, walk
from npm_monitor.expressions.simplification import simplify
from npm_monitor.simulation.derivatives import PREDICATES
from npm_monitor.util.arrays import Floats

Alternatives = list[list[Node]]  # the condition holds where all nodes of one list are at most 0
_ALWAYS: Alternatives = [[]]
_MAX_ALTERNATIVES = 32
_MAX_DEPTH = 24  # of rewrites; a deeper expression is one inequality
_MAX_REWRITES = 2000
_ZERO = create_number(0)


def build_guides(condition: Node, samples: Mapping[str, Floats]) -> list[Node]:
    """Return a guide for each alternative. `samples` has typical values for each name."""
    guides = []
    for conjunction in find_alternatives(condition):
        if not conjunction:
            continue
        parts = [node * (1 / _measure_scale(node, samples)) for node in conjunction]
        if len(parts) == 1:
            guides += parts
            continue
        excesses = [create_call("max", part, 0) for part in parts]
        distance = create_call("sqrt", fold_nodes("add", (x * x for x in excesses)))
        guides.append(distance + create_call("min", fold_nodes("max", parts), 0))
    return guides


def find_alternatives(condition: Node) -> Alternatives:
    return _Rewriter().expand_condition(simplify([condition])[0], True, _MAX_DEPTH)


def find_flow_conditions(flow: Mapping[str, Node]) -> Iterator[Node]:
    """Yield each outermost condition in the flow."""
    nodes = list(walk(*flow.values()))
    operands = [arg for node in nodes if node.op not in PREDICATES for arg in node.args]
    return (node for node in dict.fromkeys([*flow.values(), *operands]) if node.op in PREDICATES)


def _measure_scale(node: Node, samples: Mapping[str, Floats]) -> float:
    values = np.atleast_1d(create_array_evaluator(node)(samples))
    values = values[np.isfinite(values)]
    return float(values.std() or np.abs(values).max() or 1) if len(values) else 1.0


class _Rewriter:
    def __init__(self) -> None:
        self._remaining_rewrites = _MAX_REWRITES

    def expand_condition(self, node: Node, truth: bool, depth: int) -> Alternatives:
        """Return where the node is nonzero if `truth`, and else where it is 0."""
        self._remaining_rewrites -= 1
        if self._remaining_rewrites < 0:
            return []
        a, b = (*node.args, node, _ZERO)[:2] if node.op in PREDICATES else (node, _ZERO)
        if node.op == "not":
            return self.expand_condition(a, not truth, depth)
        if node.op in ("and", "or"):
            # A chain of one connective is flattened, since it can be longer than Python's stack.
            operands: list[Node] = []
            while a.op == node.op:
                operands, (a, b) = [b, *operands], a.args
            parts = [self.expand_condition(x, truth, depth) for x in (a, b, *operands)]
            return _combine(parts, is_conjunction=(node.op == "and") == truth)
        if node.op in ("lt", "le"):
            left, right = (a, b) if truth else (b, a)
            return self._expand_sum(left, 1, -right, (node.op == "lt") == truth, depth)
        is_equality = (node.op == "eq") == truth
        parts = [self._expand_sum(x, 1, -y, not is_equality, depth) for x, y in ((a, b), (b, a))]
        return _combine(parts, is_conjunction=is_equality)

    def _expand_sum(
        self, node: Node, sign: int, rest: Node, is_strict: bool, depth: int
    ) -> Alternatives:
        """Return where `sign * node + rest` is below 0, or at most 0 unless `is_strict`."""
        self._remaining_rewrites -= 1
        node, rest, total = simplify([node, rest, (node if sign > 0 else -node) + rest])
        if total.op == "number":
            return _ALWAYS if total.value < 0 or (total.value == 0 and not is_strict) else []
        if not depth or self._remaining_rewrites < 0:
            return [[total]]

        def expand(part: Node, part_sign: int = sign, part_rest: Node = rest) -> Alternatives:
            return self._expand_sum(part, part_sign, part_rest, is_strict, depth - 1)

        if not _has_cases(node):
            return expand(rest, 1, node if sign > 0 else -node) if _has_cases(rest) else [[total]]
        if condition := next((n for n in reversed(list(walk(total))) if _is_case(n)), None):
            return self._expand_cases(total, condition, is_strict, depth - 1)
        a, b = node.args[0], node.args[-1]
        match node.op:
            case "min" | "max":
                return _combine([expand(a), expand(b)], (node.op == "max") == (sign > 0))
            case "abs" if sign < 0:
                return _combine([expand(a), expand(a, -sign)], is_conjunction=False)
            case "neg":
                return expand(a, -sign)
            case "add" | "sub":
                b_sign = sign if node.op == "add" else -sign
                if _has_cases(a):
                    return expand(a, sign, rest + b * b_sign)
                return expand(b, b_sign, rest + a * sign)
            case "mul" | "div" if b.value and b.op == "number":
                factor = b.value if node.op == "mul" else 1 / b.value
                return expand(a, sign if factor > 0 else -sign, rest / abs(factor))
            case "mul" if a.op == "number":
                return expand(b * a)
            case "floor" | "ceil" if rest.op == "number" and np.isfinite(rest.value):
                # The greatest integer that sign * node may be.
                limit = np.ceil(-rest.value) - 1 if is_strict else np.floor(-rest.value)
                return expand(a, sign, create_number(-limit - ((node.op == "floor") == (sign > 0))))
            case "abs" if any(n.op in ("floor", "ceil") for n in a.args):
                return _combine([expand(a), expand(a, -sign)], is_conjunction=True)
        return [[total]]

    def _expand_cases(self, total: Node, case: Node, is_strict: bool, depth: int) -> Alternatives:
        """Replace a condition or a `sign` in `total` by each of its values."""
        if case.op == "sign":
            cases = [(case.args[0] > 0, True, 1), (case.args[0] < 0, True, -1)]
        else:
            cases = [(case, True, 1), (case, False, 0)]
        alternatives = []
        for condition, truth, value in cases:
            (replaced,) = simplify([total], {case: create_number(value)})
            if remainder := self._expand_sum(replaced, 1, _ZERO, is_strict, depth):
                alternatives.append(
                    _combine([self.expand_condition(condition, truth, depth), remainder], True)
                )
        return _combine(alternatives, is_conjunction=False)


def _is_case(node: Node) -> bool:
    return node.op in PREDICATES or node.op == "sign"


def _has_cases(root: Node) -> bool:
    return any(_is_case(n) or n.op in ("min", "max", "abs", "floor", "ceil") for n in walk(root))


def _combine(parts: list[Alternatives], is_conjunction: bool) -> Alternatives:
    if not is_conjunction:
        alternatives = [conjunction for part in parts for conjunction in part]
        return _ALWAYS if [] in alternatives else alternatives[:_MAX_ALTERNATIVES]
    alternatives = _ALWAYS
    for part in parts:
        alternatives = [a + b for a, b in product(alternatives, part)][:_MAX_ALTERNATIVES]
    return alternatives
