"""Operations for generated code. Unlike a model's, they ignore NaN, which makes them faster.

A comparison with NaN is false in `select`. `minimum` and `maximum` return the last operand if one of
two is NaN.
"""

from __future__ import annotations

from collections.abc import Sequence

from npm_monitor.expressions.expressions import Node, create_call, create_number

FALSE, TRUE = create_number(0), create_number(1)
ZERO, ONE = FALSE, TRUE


def select(condition: Node, then: Node | float, otherwise: Node | float) -> Node:
    return create_call("select", condition, then, otherwise)


def minimum(*nodes: Node | float) -> Node:
    return fold_balanced("minimum", nodes)


def maximum(*nodes: Node | float) -> Node:
    return fold_balanced("maximum", nodes)


def absolute(node: Node) -> Node:
    return create_call("abs", node)


def is_equal(left: Node, right: Node | float) -> Node:
    return create_call("eq", left, right)


def is_finite(node: Node) -> Node:
    return create_call("finite", node)


def any_of(*conditions: Node) -> Node:
    operands = [node for node in dict.fromkeys(conditions) if node is not FALSE]
    return TRUE if TRUE in operands else fold_balanced("or", operands or [FALSE])


def all_of(*conditions: Node) -> Node:
    operands = [node for node in dict.fromkeys(conditions) if node is not TRUE]
    return FALSE if FALSE in operands else fold_balanced("and", operands or [TRUE])


def add_all(*nodes: Node) -> Node:
    return fold_balanced("add", [node for node in nodes if node is not ZERO] or [ZERO])


def fold_balanced(op: str, nodes: Sequence[Node | float]) -> Node:
    """Like `fold_nodes`, but as a balanced tree, for instruction-level parallelism."""
    if half := len(nodes) // 2:
        return create_call(op, fold_balanced(op, nodes[:half]), fold_balanced(op, nodes[half:]))
    return nodes[0] if isinstance(nodes[0], Node) else create_number(nodes[0])
