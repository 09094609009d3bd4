"""The variables that a monitor reads, and the states on which it was calibrated."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from npm_monitor.expressions.evaluation import create_array_evaluator, create_scalar_evaluator
from npm_monitor.expressions.expressions import Node
from npm_monitor.model.range_filter import RangeFilter
from npm_monitor.model.support import ARRAYS, Support
from npm_monitor.util.arrays import Bools, Floats

_INVARIANT_FAULT = "outside the domain: the model's invariant"
_SUPPORT_FAULT = "outside the domain: far from the data"
_FLOAT32_EPSILON = 1.2e-7


@dataclass(frozen=True)
class Variable:
    """One reading: a state variable, or (`input`) a command that the monitor judges."""

    name: str
    low: float
    high: float
    unit: str = ""
    saturate: Literal["low", "high", "both"] | None = None
    wrap: bool = False
    error: float = 0.0
    values: tuple[float, ...] = ()  # the only values of a discrete variable
    input: bool = False

    @property
    def clamp(self) -> tuple[float, float]:
        """The saturation limits: a reading beyond one is clamped to it."""
        return (
            self.low if self.saturate in ("low", "both") else -math.inf,
            self.high if self.saturate in ("high", "both") else math.inf,
        )

    @property
    def span(self) -> tuple[float, float]:
        """The network's input and calibration interval: the range, widened by the error."""
        error = 0.0 if self.wrap else self.error
        return max(self.low - error, self.clamp[0]), min(self.high + error, self.clamp[1])

    @property
    def accepted(self) -> tuple[float, float]:
        """The readings that are inside the domain."""
        low, high = self.span
        # A limit that crossed a float32 message field may have been rounded outwards.
        tolerance = _FLOAT32_EPSILON * min(max(abs(low), abs(high)), 100 * (high - low))
        return (
            -sys.float_info.max if self.wrap or self.clamp[0] == low else low - tolerance,
            sys.float_info.max if self.wrap or self.clamp[1] == high else high + tolerance,
        )


class Domain:
    """The readings for which a bundle's guarantee holds. The monitor rejects all others.

    `arrays` are the bundle's. If it was trained from data, they describe the data's support.
    """

    def __init__(
        self,
        variables: Sequence[Variable],
        invariant: Node | None = None,
        arrays: Mapping[str, Floats] | None = None,
    ) -> None:
        self.variables = tuple(variables)
        self.names = tuple(variable.name for variable in variables)
        self._limits = [(i, *v.accepted) for i, v in enumerate(variables)]
        self.range_filter = RangeFilter([variable.accepted for variable in variables])
        self._discrete = [(i, v.values) for i, v in enumerate(variables) if v.values]
        self._normalized_variables = [
            (i, v, *v.clamp) for i, v in enumerate(variables) if v.saturate or v.wrap
        ]
        self._evaluate_invariant = invariant and create_scalar_evaluator(invariant)
        self._evaluate_invariant_many = invariant and create_array_evaluator(invariant)
        self._support = None
        if arrays and arrays.keys() & ARRAYS:
            self._support = Support([variable.span for variable in variables], arrays)

    def find_fault(self, state: Sequence[float]) -> str:
        """Return why a state is outside the domain, or '' if it is inside."""
        if len(state) != len(self.names):
            raise ValueError(f"a state has {len(self.names)} values, not {len(state)}")
        for index, low, high in self._limits:
            if not low <= state[index] <= high:
                return _format_range_fault(self.names[index], math.isfinite(state[index]))
        for index, values in self._discrete:
            if state[index] not in values:
                return _format_range_fault(self.names[index], finite=True)
        if self._evaluate_invariant:
            values_by_name = dict(zip(self.names, self.normalize_state(state), strict=True))
            if self._evaluate_invariant(values_by_name) != 1:  # 0 or NaN
                return _INVARIANT_FAULT
        if self._support and not self._support.covers(self.normalize_state(state)):
            return _SUPPORT_FAULT
        return ""

    def normalize_state(self, state: Sequence[float]) -> Sequence[float]:
        """Return a state of the domain with saturating and wrapping variables in their ranges."""
        if self._normalized_variables:
            state = list(state)
            for index, variable, low, high in self._normalized_variables:
                if variable.wrap:
                    state[index] = _wrap_value(variable, state[index])
                elif not low <= state[index] <= high:
                    state[index] = low if state[index] < low else high
        return state

    def normalize_states(self, states: Floats, copy: Floats | None = None) -> Floats:
        """`normalize_state` on one state per row. A given `copy` is modified and returned."""
        normalized = (
            states.astype(float, copy=bool(self._normalized_variables)) if copy is None else copy
        )
        with np.errstate(invalid="ignore", over="ignore"):
            for index, variable, low, high in self._normalized_variables:
                column = states[:, index]
                normalized[:, index] = (
                    _wrap_value(variable, column) if variable.wrap else column.clip(low, high)
                )
        return normalized

    def find_faults(self, states: Floats, in_range: Bools | None = None) -> list[tuple[Bools, str]]:
        """`fault` on one state per row: each fault that occurs with its row mask, in that order.

        `in_range` is the result of `range_filter`, if the caller has already computed it.
        """
        if in_range is None:
            in_range = self.range_filter.compute_in_range_mask(states)
        fault_masks = []
        for index, low, high in self._limits:
            if not in_range[index]:
                column, name = states[:, index], self.names[index]
                finite = np.isfinite(column)
                fault_masks.append((~finite, _format_range_fault(name, finite=False)))
                fault_masks.append(
                    (
                        finite & ((column < low) | (column > high)),
                        _format_range_fault(name, finite=True),
                    )
                )
        for index, values in self._discrete:
            fault_masks.append(
                (
                    ~np.isin(states[:, index], values),
                    _format_range_fault(self.names[index], finite=True),
                )
            )
        if self._evaluate_invariant_many:
            holds = self._evaluate_invariant_many(
                dict(zip(self.names, self.normalize_states(states).T, strict=True))
            )
            fault_masks.append((np.broadcast_to(holds != 1, len(states)), _INVARIANT_FAULT))
        if self._support:
            covered = self._support.compute_coverage_mask(self.normalize_states(states))
            fault_masks.append((~covered, _SUPPORT_FAULT))
        return [(rows, fault) for rows, fault in fault_masks if rows.any()]


def _format_range_fault(name: str, finite: bool) -> str:
    return f"outside the domain: {name}" if finite else f"not finite: {name}"


def _wrap_value(variable: Variable, value: Any) -> Any:
    return variable.low + (value - variable.low) % (variable.high - variable.low)
