"""A formula of signal temporal logic, as a tree."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from npm_monitor.expressions import expressions
from npm_monitor.expressions.expressions import Node

Operator = Literal["atom", "not", "and", "or", "always", "eventually", "until"]


@dataclass(frozen=True, eq=False)
class Formula:
    """An operator with its operands, or an atom: a condition on the values at one instant."""

    operator: Operator
    text: str  # as it was written, for messages
    operands: tuple[Formula, ...] = ()
    window: tuple[float, float] = (0.0, 0.0)  # closed; it ends at inf if the operator is unbounded
    condition: Node | None = None

    @property
    def horizon(self) -> float:
        """The trace duration that determines the result. An unbounded operator adds its start."""
        start, end = self.window
        lookahead = end if end < math.inf else start
        return lookahead + max((operand.horizon for operand in self.operands), default=0.0)

    @property
    def bounded(self) -> bool:
        """Whether nothing after the horizon can change the result."""
        return all(subformula.window[1] < math.inf for subformula in self.iterate_subformulas())

    @property
    def atoms(self) -> list[Formula]:
        return [subformula for subformula in self.iterate_subformulas() if subformula.condition]

    @property
    def conditions(self) -> list[Node]:
        """The condition of each of `atoms`."""
        return [
            subformula.condition
            for subformula in self.iterate_subformulas()
            if subformula.condition
        ]

    @property
    def names(self) -> list[str]:
        """The signals that the formula reads."""
        return sorted(expressions.find_names(*self.conditions))

    def iterate_subformulas(self) -> Iterator[Formula]:
        """Yield each subformula, after its operands."""
        for operand in self.operands:
            yield from operand.iterate_subformulas()
        yield self
