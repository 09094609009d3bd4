"""The one expression language: text to a graph of nodes, and rewrites of that graph.

Every value is a float. A condition is 1 or 0, and NaN passes through every operation, comparisons
included, so that an unknown value never turns into a definite one.
"""

from __future__ import annotations

import ast
import math
import warnings
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

from npm_monitor.errors import InputError, suggest_name

MAX_LENGTH = 20_000
CONSTANTS = {"pi": math.pi, "true": 1.0, "false": 0.0}
_UNARY = "abs sqrt exp log log10 log2 sin cos tan asin acos atan sinh cosh tanh floor ceil sign"
FUNCTIONS = dict.fromkeys(_UNARY.split(), 1) | {"atan2": 2, "pow": 2}
_REWRITTEN = {"clip": 3, "hypot": 2, "radians": 1, "degrees": 1, "wrap": 1}
# Functions of three arguments that `resolve` expands, and the indices of those that are lists.
LIST_PARAMETERS = {"interp": (1, 2), "polygon_distance": (2,)}
_ARITHMETIC: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.Pow: "pow",
}
_COMPARISONS: dict[type, str] = {ast.Lt: "lt", ast.LtE: "le", ast.Eq: "eq", ast.NotEq: "ne"}
_MIRRORED: dict[type, str] = {ast.Gt: "lt", ast.GtE: "le"}

# Added to the margin of a strict comparison, so that "holds" is exactly "margin <= 0".
_STRICT_EPSILON = 1e-300


class ExpressionSyntaxError(InputError):
    """Text that cannot be parsed. `offset` counts characters from 1, and is None if unknown."""

    def __init__(self, message: str, offset: int | None = None, detail: str = "") -> None:
        super().__init__(message)
        self.offset = offset
        self.detail = detail  # the cause, without the text or the offset


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """One operation. Nodes may be shared, so visit them with `walk`, not by recursion.

    `value` is the float of a `number`, the string of a `name` or `text`, or a `field`'s attribute.
    """

    op: str
    args: tuple[Node, ...] = ()
    value: Any = None

    def __add__(self, other: Node | float) -> Node:
        return create_call("add", self, other)

    def __sub__(self, other: Node | float) -> Node:
        return create_call("sub", self, other)

    def __mul__(self, other: Node | float) -> Node:
        return create_call("mul", self, other)

    def __truediv__(self, other: Node | float) -> Node:
        return create_call("div", self, other)

    def __neg__(self) -> Node:
        return create_call("neg", self)

    def __lt__(self, other: Node | float) -> Node:
        return create_call("lt", self, other)

    def __le__(self, other: Node | float) -> Node:
        return create_call("le", self, other)

    def __gt__(self, other: Node | float) -> Node:
        return create_call("lt", other, self)

    def __ge__(self, other: Node | float) -> Node:
        return create_call("le", other, self)

    def __and__(self, other: Node) -> Node:
        return create_call("and", self, other)

    def __or__(self, other: Node) -> Node:
        return create_call("or", self, other)

    def __invert__(self) -> Node:
        return create_call("not", self)


def create_number(value: float) -> Node:
    return Node("number", value=float(value))


def create_name(identifier: str) -> Node:
    return Node("name", value=identifier)


def create_call(op: str, *args: Node | float) -> Node:
    return Node(op, tuple(arg if isinstance(arg, Node) else create_number(arg) for arg in args))


def fold_nodes(op: str, nodes: Iterable[Node]) -> Node:
    """Join one or more nodes with a binary operation."""
    return reduce(lambda left, right: create_call(op, left, right), nodes)


def clip(node: Node, low: Node | float, high: Node | float) -> Node:
    return create_call("min", create_call("max", node, low), high)


def wrap(node: Node, low: float, high: float) -> Node:
    """Return the node moved by whole periods into [low, high)."""
    return node - create_call("floor", (node - low) / (high - low)) * (high - low)


def parse(text: str, message_functions: Collection[str] | None = None) -> Node:
    """Parse an expression, or raise an InputError that states the cause.

    Pass the result through `resolve` before evaluating it, if it may call one of LIST_PARAMETERS.

    With `message_functions`, the expression may also read a message: `a.b` is a `field` node,
    `a[k]` an `item` node, `'s'` a `text` node, and those functions take any number of arguments.
    """
    if len(text) > MAX_LENGTH:
        raise InputError(f"the expression is longer than {MAX_LENGTH} characters; split it up")
    line = " ".join(text.split("\n")).strip()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(line, mode="eval")
        return _convert(tree.body, message_functions)
    except InputError as error:
        raise InputError(f"{error} in '{line[:200]}'") from None
    except SyntaxError as error:
        location = f" at character {error.offset}" if error.offset else ""
        message = f"cannot read '{line[:200]}'{location}: {error.msg}"
        raise ExpressionSyntaxError(message, error.offset, error.msg) from None
    except (RecursionError, MemoryError):
        raise InputError("the expression is too long or nested too deeply; split it up") from None
    except (ValueError, OverflowError) as error:
        raise ExpressionSyntaxError(f"cannot read {line[:200]!r}: {error}") from None


def _convert(tree: ast.expr, message_functions: Collection[str] | None) -> Node:
    def convert(*children: ast.expr) -> list[Node]:
        return [_convert(child, message_functions) for child in children]

    match tree:
        case ast.Constant(value=int() | float() as value):
            return create_number(value)
        case ast.Name(id=identifier):
            return create_name(identifier)
        case ast.UnaryOp(op=ast.UAdd(), operand=operand):
            return _convert(operand, message_functions)
        case ast.UnaryOp(op=ast.USub() | ast.Not() as sign, operand=operand):
            return create_call("not" if isinstance(sign, ast.Not) else "neg", *convert(operand))
        case ast.BinOp(op=ast.BitXor()):
            raise InputError("write powers with ** instead of ^")
        case ast.BinOp(left=left, op=ast.Mod() | ast.FloorDiv() as kind, right=right):
            a, b = convert(left, right)
            quotient = create_call("floor", a / b)
            return a - quotient * b if isinstance(kind, ast.Mod) else quotient
        case ast.BinOp(left=left, op=kind, right=right) if type(kind) in _ARITHMETIC:
            return create_call(
                _ARITHMETIC[type(kind)],
                _convert(left, message_functions),
                _convert(right, message_functions),
            )
        case ast.BoolOp(op=junction, values=values):
            return fold_nodes("and" if isinstance(junction, ast.And) else "or", convert(*values))
        case ast.Compare(left=left, ops=relations, comparators=rest):
            operands = convert(left, *rest)
            return fold_nodes("and", map(_convert_comparison, relations, operands, operands[1:]))
        case ast.IfExp(test=test, body=body, orelse=orelse):
            return create_call("if", *convert(test, body, orelse))
        case ast.Call(func=ast.Name(id=function), args=args, keywords=[]):
            list_indices = LIST_PARAMETERS.get(function, ())
            operands = [
                (_convert_list if index in list_indices else _convert)(arg, message_functions)
                for index, arg in enumerate(args)
            ]
            return _convert_call(function, operands, message_functions or ())
        case ast.Constant(value=str() as value) if message_functions is not None:
            return Node("text", value=value)
        case ast.Attribute(value=base, attr=attr) if (
            message_functions is not None and attr[0] != "_"
        ):
            return Node("field", tuple(convert(base)), attr)
        case ast.Subscript(value=base, slice=key) if message_functions is not None:
            return create_call("item", *convert(base, key))
    raise InputError(
        f"'{ast.unparse(tree)[:80]}' is not allowed; use arithmetic, comparisons, and/or/not, "
        "'a if c else b' and plain functions"
    )


def _convert_list(tree: ast.expr, message_functions: Collection[str] | None) -> Node:
    if isinstance(tree, ast.List):
        return Node("list", tuple(_convert_list(item, message_functions) for item in tree.elts))
    return _convert(tree, message_functions)


def _convert_comparison(relation: ast.cmpop, left: Node, right: Node) -> Node:
    if type(relation) in _MIRRORED:
        return create_call(_MIRRORED[type(relation)], right, left)
    if type(relation) in _COMPARISONS:
        return create_call(_COMPARISONS[type(relation)], left, right)
    raise InputError("compare with <, <=, >, >=, == or !=, not with 'in' or 'is'")


def _convert_call(function: str, args: list[Node], message_functions: Collection[str]) -> Node:
    if function in message_functions:
        return create_call(function, *args)
    if function in ("min", "max"):
        if len(args) < 2:
            raise InputError(f"{function} takes two or more arguments")
        return fold_nodes(function, args)
    arities = FUNCTIONS | _REWRITTEN | dict.fromkeys(LIST_PARAMETERS, 3)
    if function not in arities:
        known = [*arities, "min", "max", *message_functions]
        raise InputError(f"unknown function '{function}' ({suggest_name(function, known)})")
    if len(args) != arities[function]:
        raise InputError(f"{function} takes {arities[function]} argument(s), not {len(args)}")
    match function:
        case "clip":
            return clip(*args)
        case "hypot":
            return create_call("sqrt", args[0] * args[0] + args[1] * args[1])
        case "radians":
            return args[0] * (math.pi / 180)
        case "degrees":
            return args[0] * (180 / math.pi)
        case "wrap":
            return wrap(args[0], -math.pi, math.pi)
    return create_call(function, *args)


def walk(*roots: Node, known: Container[Node] = ()) -> Iterator[Node]:
    """Yield each node once, after its arguments, except those in `known`."""
    visited: set[Node] = set()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            yield node
        elif node not in visited and node not in known:
            visited.add(node)
            stack.append((node, True))
            stack.extend((arg, False) for arg in reversed(node.args))


def find_names(*roots: Node) -> set[str]:
    return {node.value for node in walk(*roots) if node.op == "name"}


def substitute_all(roots: Iterable[Node], values: Mapping[str, Node]) -> list[Node]:
    """Replace names by nodes. Shared subexpressions stay shared."""
    roots = list(roots)
    substituted: dict[Node, Node] = {}
    for node in walk(*roots):
        args = tuple(substituted[arg] for arg in node.args)
        if node.op == "name":
            substituted[node] = values.get(node.value, node)
        else:
            substituted[node] = node if args == node.args else Node(node.op, args, node.value)
    return [substituted[root] for root in roots]


def substitute(root: Node, values: Mapping[str, Node]) -> Node:
    return substitute_all([root], values)[0]


def build_margin(condition: Node) -> Node:
    """Return the signed distance to a condition: at most 0 exactly where the condition holds.

    It is a - b for `a <= b`, the minimum for `or` and the maximum for `and`. An equality or a bare
    flag has no interior, so its margin is -1 where it holds.
    """
    holds: dict[Node, Node] = {}
    fails: dict[Node, Node] = {}
    for node in walk(condition):
        match node.op, node.args:
            case "le", (a, b):
                pair = a - b, b - a + _STRICT_EPSILON
            case "lt", (a, b):
                pair = a - b + _STRICT_EPSILON, b - a
            case "eq" | "ne", (a, b):
                distance, is_equal = create_call("abs", a - b), create_call("eq", a, b)
                pair = (
                    create_call("if", is_equal, -1, distance),
                    create_call("if", is_equal, 1, -distance),
                )
                pair = pair if node.op == "eq" else (pair[1], pair[0])
            case "and", (a, b):
                pair = (
                    create_call("max", holds[a], holds[b]),
                    create_call("min", fails[a], fails[b]),
                )
            case "or", (a, b):
                pair = (
                    create_call("min", holds[a], holds[b]),
                    create_call("max", fails[a], fails[b]),
                )
            case "not", (a,):
                pair = fails[a], holds[a]
            case "if", (c, a, b):
                pair = (
                    create_call("if", c, holds[a], holds[b]),
                    create_call("if", c, fails[a], fails[b]),
                )
            case _:
                pair = create_call("if", node, -1, 1), create_call("if", node, 1, -1)
        holds[node], fails[node] = pair
    return holds[condition]
