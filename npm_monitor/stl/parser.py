"""Parse a formula. In rising precedence: `->`, `or`, `and`, `U`, then `not`, `G` and `F`.

The text between operators is an atom, which the expression language parses.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NoReturn

from npm_monitor.errors import InputError
from npm_monitor.expressions import expressions
from npm_monitor.expressions.evaluation import create_scalar_evaluator
from npm_monitor.expressions.expressions import Node
from npm_monitor.expressions.resolution import resolve
from npm_monitor.stl.formula import Formula, Operator

MAX_DEPTH = 60
_TOKEN = re.compile(r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|\w+|->|&&|\|\||[<>=!]=|\S")
_CLOSING_BRACKETS = {"(": ")", "[": "]"}
_CONNECTIVES = {"and": "and", "&&": "and", "&": "and", "or": "or", "||": "or", "|": "or"}
_CONNECTIVES |= {"not": "not", "!": "not", "->": "->", "if": "if", "else": "if"}
_PREFIXES: dict[str, Operator] = {"G": "always", "always": "always"}
_PREFIXES |= {"F": "eventually", "eventually": "eventually"}
_INFIXES = {"U": "until", "until": "until", "implies": "->"}
_CONDITIONS = ("lt", "le", "eq", "ne", "and", "or", "not", "if", "name")
_WINDOW_REMEDY = "write the window as [start, end], with '.' as the decimal point"


@dataclass
class _Token:
    """A word, a symbol, or a pair of brackets with the tokens inside."""

    text: str
    start: int
    end: int
    children: Sequence[_Token] = ()
    role: str = ""  # the operator that it stands for, if any


def parse_formula(text: str, scope: Mapping[str, Node] | None = None) -> Formula:
    """Parse a formula, or raise an InputError that points at the error.

    With a model's `scope`, names are replaced from it, and windows may use its constants.
    Without one, every name is a signal.
    """
    if len(text) > expressions.MAX_LENGTH:
        raise InputError(f"the formula is longer than {expressions.MAX_LENGTH} characters")
    parser = _Parser(re.sub(r"\s", " ", text), scope)
    return parser.parse_tokens(parser.tokenize(), 0, 0)


@dataclass(frozen=True)
class _Parser:
    text: str
    scope: Mapping[str, Node] | None

    def fail(self, offset: int, problem: object) -> NoReturn:
        first = max(offset - 60, 0)
        line = "".join(c if c.isprintable() else "?" for c in self.text[first : offset + 40])
        pointer = " " * (offset - first) + "^"
        raise InputError(
            f"formula, character {offset + 1}: {problem}\n  {line}\n  {pointer}"
        ) from None

    def tokenize(self) -> list[_Token]:
        levels: list[list[_Token]] = [[]]
        for match in _TOKEN.finditer(self.text):
            lexeme, offset = match[0], match.start()
            if lexeme == "#":
                self.fail(offset, "a formula cannot hold a comment")
            if lexeme in _CLOSING_BRACKETS.values():
                if len(levels) == 1:
                    self.fail(offset, f"this '{lexeme}' closes nothing")
                children, group = levels.pop(), levels[-1][-1]
                if lexeme != _CLOSING_BRACKETS[group.text]:
                    self.fail(offset, f"expected '{_CLOSING_BRACKETS[group.text]}'")
                group.children, group.end = _assign_roles(children), match.end()
                continue
            levels[-1].append(_Token(lexeme, offset, match.end()))
            if lexeme in _CLOSING_BRACKETS:
                levels.append([])
            if len(levels) > MAX_DEPTH:
                self.fail(offset, f"nested more than {MAX_DEPTH} deep")
        if len(levels) > 1:
            self.fail(levels[-2][-1].start, f"this '{levels[-2][-1].text}' is never closed")
        return _assign_roles(levels[0])

    def parse_tokens(self, tokens: Sequence[_Token], offset: int, depth: int) -> Formula:
        """Parse tokens as a formula. `offset` locates the error if there are none."""
        if not tokens:
            self.fail(offset, "expected a condition, such as x > 0")
        first, roles = tokens[0], [token.role for token in tokens]
        if depth > MAX_DEPTH:
            self.fail(first.start, f"nested more than {MAX_DEPTH} deep")
        text = self.text[first.start : tokens[-1].end]

        def parse_operand(start: int, end: int | None = None) -> Formula:
            return self.parse_tokens(
                tokens[start:end], tokens[start - 1].end if start else first.start, depth + 1
            )

        if "->" in roles:
            index = roles.index("->")
            return _apply_connective(
                "or",
                text,
                _apply_connective("not", text, parse_operand(0, index)),
                parse_operand(index + 1),
            )
        if "if" in roles and first.role not in _PREFIXES.values():
            return self.parse_atom(tokens)
        junctions: tuple[Operator, ...] = ("or", "and")
        for junction in junctions:
            if split_indices := [index for index, role in enumerate(roles) if role == junction]:
                boundaries = pairwise([-1, *split_indices, len(tokens)])
                return _apply_connective(
                    junction, text, *(parse_operand(start + 1, end) for start, end in boundaries)
                )
        if "until" in roles:
            index = roles.index("until")
            window, operand_index = self.parse_window(tokens, index + 1)
            return Formula(
                "until", text, (parse_operand(0, index), parse_operand(operand_index)), window
            )
        if first.role == "not":
            return _apply_connective("not", text, parse_operand(1))
        if first.role:
            window, operand_index = self.parse_window(tokens, 1)
            return Formula(_PREFIXES[first.text], text, (parse_operand(operand_index),), window)
        if len(tokens) == 1 and first.text == "(":
            return self.parse_tokens(first.children, first.start + 1, depth + 1)
        return self.parse_atom(tokens)

    def parse_window(self, tokens: Sequence[_Token], index: int) -> tuple[tuple[float, float], int]:
        """Return the window at this token, or else the unbounded one, and where the operand starts."""
        group = tokens[min(index, len(tokens) - 1)]
        commas = [i for i, token in enumerate(group.children) if token.text in ",:"]
        if group.text != "[" and not commas:
            return (0.0, math.inf), index
        if group.text != "[" or len(commas) != 1 or commas[0] in (0, len(group.children) - 1):
            self.fail(group.start, _WINDOW_REMEDY)
        start, end = map(
            self.parse_time, (group.children[: commas[0]], group.children[commas[0] + 1 :])
        )
        if not 0 <= start <= end or start == math.inf:
            self.fail(group.start, "a window needs 0 <= start <= end, and a finite start")
        return (start, end), index + 1

    def parse_time(self, tokens: Sequence[_Token]) -> float:
        scope = {"inf": expressions.create_number(math.inf), **(self.scope or {})}
        node = self.parse_expression(tokens)
        for name in sorted(expressions.find_names(node) - expressions.CONSTANTS.keys()):
            if name not in scope or expressions.find_names(scope[name]):
                self.fail(tokens[0].start, f"a window is made of numbers, and '{name}' is none")
        return float(create_scalar_evaluator(resolve(node, scope))({}))

    def parse_atom(self, tokens: Sequence[_Token]) -> Formula:
        pending = list(tokens)
        for token in pending:
            if token.role in ("always", "eventually", "until", "->"):
                remedy = "join formulas with and, or, -> or U"
                self.fail(token.start, f"'{token.text}' cannot stand in an expression; {remedy}")
            pending.extend(token.children)
        for previous, token in pairwise(tokens):
            if token.text == "[":
                self.fail(previous.start, f"'{previous.text}' takes no window; use G, F or U")
        node, start = self.parse_expression(tokens), tokens[0].start
        if node.op not in _CONDITIONS:
            self.fail(start, "this is a number, not a condition; compare it, as in x > 0")
        scope, used = self.scope, expressions.find_names(node)
        if scope is None:
            scope = {
                name: expressions.create_name(name) for name in used - expressions.CONSTANTS.keys()
            }
        try:
            node = resolve(node, scope)
        except InputError as error:
            unknown = min(used - scope.keys() - expressions.CONSTANTS.keys())
            self.fail(min((t.start for t in pending if t.text == unknown), default=start), error)
        return Formula("atom", self.text[start : tokens[-1].end], condition=node)

    def parse_expression(self, tokens: Sequence[_Token]) -> Node:
        start, end = tokens[0].start, tokens[-1].end
        try:
            return expressions.parse(self.text[start:end])
        except expressions.ExpressionSyntaxError as error:
            if error.offset:
                self.fail(start + error.offset - 1, error.detail)
            self.fail(end, error)
        except InputError as error:
            self.fail(start, error)


def _assign_roles(tokens: list[_Token]) -> list[_Token]:
    """Mark the operators. A signal may be called G, F or U too: adjacent tokens disambiguate."""
    for index, token in enumerate(tokens):
        previous, following = tokens[index - 1] if index else None, tokens[index + 1 : index + 2]
        if token.text in _CONNECTIVES:
            token.role = _CONNECTIVES[token.text]
        elif token.text in _INFIXES and previous and _ends_operand(previous):
            token.role = _INFIXES[token.text]
        elif token.text in _PREFIXES and following and _starts_operand(following[0], token):
            token.role = _PREFIXES[token.text]
    return tokens


def _ends_operand(token: _Token) -> bool:
    return not token.role and bool(re.match(r"[\w.(]", token.text))


def _starts_operand(token: _Token, operator: _Token) -> bool:
    if token.text == "-":  # G - 1 is a difference
        return len(operator.text) > 1
    lexeme = re.match(r"[\w.(\[]", token.text) and token.text not in _CONNECTIVES
    return bool(lexeme) or _CONNECTIVES.get(token.text) == "not"


def _apply_connective(operator: Operator, text: str, *operands: Formula) -> Formula:
    """Apply a connective. One that joins atoms makes a single atom, which is faster to check."""
    conditions = [operand.condition for operand in operands if operand.condition]
    if len(conditions) < len(operands):
        return Formula(operator, text, operands)
    joined = ~conditions[0] if operator == "not" else expressions.fold_nodes(operator, conditions)
    return Formula("atom", text, condition=joined)
