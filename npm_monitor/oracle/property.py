"""Bound the robustness of a model's `property` from the extremes of its atoms in each slot."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from npm_monitor.errors import InputError
from npm_monitor.expressions.expressions import Node, build_margin, create_name
from npm_monitor.model.spec import Model
from npm_monitor.stl import Formula, check_many, parse_formula
from npm_monitor.util.arrays import Floats

_MIN_SATISFIED_MARGIN = 1e-300  # positive, because a margin of 0 means unsafe
_INSTANT_FRACTION = 1e-10  # of the horizon: how long a slot boundary's own value holds


class Property:
    """Each atom has two terms: the margin of its adverse truth value, and then that of the other."""

    def __init__(self, model: Model) -> None:
        assert model.formula
        try:
            formula = parse_formula(model.formula, model.scope)
        except InputError as error:
            raise model.create_error("property", str(error)) from None
        if not formula.bounded or not formula.horizon:
            raise model.create_error(
                "property", "it needs a window on each G, F and U, as in G[0,5] (x > 0)"
            )
        self.horizon = formula.horizon
        atoms = list(_generate_atoms(formula, is_positive=True))
        self._is_positive = [is_positive for _, is_positive in atoms]
        self.adverse_conditions = [~atom if is_positive else atom for atom, is_positive in atoms]
        self.terms = [build_margin(condition) for condition in self.adverse_conditions]
        self.terms += [build_margin(~condition) for condition in self.adverse_conditions]
        self._formula = _replace_atoms(formula, iter(range(len(atoms))))

    def bound_margin(self, times: Floats, values: Floats, minima: Floats, is_lower: bool) -> Floats:
        """Return a bound for each run, from the terms' `values` at `times` and `minima` between them.

        Both are indexed by run, time and term. A formula is monotone in each atom, so replacing an
        atom by its worst value in each slot gives a lower bound, and by its best an upper one.
        """
        sample_times = np.repeat(times, 2)[:-1]
        sample_times[1::2] += _INSTANT_FRACTION * self.horizon
        signals = {}
        for index, is_positive in enumerate(self._is_positive):
            term = index if is_lower else index + len(self._is_positive)
            signal = np.empty((len(values), len(sample_times)))
            signal[:, ::2], signal[:, 1::2] = values[:, :, term], minima[:, :, term]
            if is_positive == is_lower:  # the term is the margin of the atom's negation
                signal = np.where(signal == 0, _MIN_SATISFIED_MARGIN, -signal)
            signals[f"atom{index}"] = signal
        result = check_many(self._formula, sample_times, signals)
        # Satisfaction decides the label, also where the robustness is exactly 0.
        robustness = result.robustness
        return np.where(result.satisfied, np.maximum(robustness, _MIN_SATISFIED_MARGIN), robustness)


def _generate_atoms(formula: Formula, is_positive: bool) -> Iterator[tuple[Node, bool]]:
    if formula.condition:
        yield formula.condition, is_positive
    for operand in formula.operands:
        yield from _generate_atoms(operand, is_positive != (formula.operator == "not"))


def _replace_atoms(formula: Formula, indices: Iterator[int]) -> Formula:
    if formula.condition:
        return replace(formula, condition=create_name(f"atom{next(indices)}") <= 0)
    return replace(formula, operands=tuple(_replace_atoms(x, indices) for x in formula.operands))
