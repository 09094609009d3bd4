"""Boolean satisfaction and robustness of traces, in dense time.

A sample holds until the next one, and windows are closed. The left operand of `until` holds up to, but
not at, the instant when the right one does. An unbounded operator ranges as far as its operands are
determined by the trace.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from npm_monitor.errors import InputError, suggest_name
from npm_monitor.expressions.evaluation import create_array_evaluator
from npm_monitor.expressions.expressions import build_margin
from npm_monitor.stl import signals
from npm_monitor.stl.formula import Formula
from npm_monitor.stl.parser import parse_formula
from npm_monitor.stl.signals import Step
from npm_monitor.util.arrays import Bools, Floats, Ints

_SIGNIFICANT_DIGITS = 12  # of a trace's duration, so 0.1 + 0.2 is the same instant as 0.3
_BLOCK_VALUES = (
    15_000  # values of an atom at a time, so that numpy's temporary arrays stay in the cache
)


@dataclass(frozen=True)
class Result:
    satisfied: bool
    robustness: float


@dataclass(frozen=True)
class Results:
    """The results of many runs. A run in which an atom has no value has the margin NaN."""

    margin: Floats  # the robustness negated, and at most 0 exactly where the formula holds

    @property
    def satisfied(self) -> Bools:
        return self.margin <= 0

    @property
    def robustness(self) -> Floats:
        return np.where(np.abs(self.margin) <= signals.STRICT_EPSILON, 0.0, -self.margin)


class EvaluationPlan:
    """How to check a formula on traces of one length: the clock, and the steps of `evaluate`."""

    def __init__(self, formula: Formula, duration: float, origin: float = 0.0) -> None:
        # Floats far from 0, such as Unix times, resolve less than the significant digits.
        resolution = max(
            duration / 10**_SIGNIFICANT_DIGITS, 4 * math.ulp(abs(origin) + duration), 1e-200
        )
        self.rate = 10.0 ** -math.ceil(math.log10(resolution))  # ticks in a unit of time
        if formula.horizon > duration + 1 / self.rate:
            raise InputError(
                f"the trace lasts {duration:.12g}, but it must last {formula.horizon:.12g} to "
                "settle the formula; give a longer trace, or shorten the formula's windows"
            )
        self._atoms = {atom: index for index, atom in enumerate(formula.atoms)}
        self._end = self._compute_key(duration)
        self._steps: list[Step] = []
        self._add_steps(formula, 0, 0)
        self.steps: Ints = np.array(self._steps, dtype=np.int64)

    def _compute_key(self, time: float) -> int:
        return signals.compute_key(float(time), self.rate)

    def _add_steps(self, formula: Formula, first: int, last: int) -> int:
        """Add the steps that give the formula's signal between two keys. Return the last one's row."""

        def add_step(operation: int, left: int, right: int, *options: int) -> int:
            self._steps.append(Step(operation, left, right, first, last, *options))
            return len(self._steps) - 1

        if formula.operator == "atom":
            return add_step(signals.ATOM, self._atoms[formula], 0)
        start = self._compute_key(formula.window[0])
        if formula.window[1] < math.inf:
            end = self._compute_key(formula.window[1])
            last_operand_key = last + end
        else:
            end = self._end
            last_operand_key = max(
                end - self._compute_key(formula.horizon - formula.window[0]), last + start
            )
        if formula.operator == "until":
            # p U[a, b] q is (p U q at t + a) and F[a, b] q and G[0, a) p.
            p = self._add_steps(formula.operands[0], first, last_operand_key)
            q = self._add_steps(formula.operands[1], first + start, last_operand_key)
            row = add_step(signals.UNTIL, p, q, 1, start)
            if formula.window[1] < math.inf:
                row = add_step(signals.JOIN, row, add_step(signals.WINDOW, q, q, 1, start, end), -1)
            if start:
                row = add_step(
                    signals.JOIN, row, add_step(signals.OPEN_WINDOW, p, p, -1, 0, start), -1
                )
            return row
        sign = 1 if formula.operator in ("or", "eventually") else -1
        row, *others = (
            self._add_steps(operand, first + start, last_operand_key)
            for operand in formula.operands
        )
        if not others:
            operation = signals.NOT if formula.operator == "not" else signals.WINDOW
            return add_step(operation, row, row, sign, start, end)
        return reduce(lambda left, right: add_step(signals.JOIN, left, right, sign), others, row)


def check(formula: Formula | str, times: ArrayLike, values: Mapping[str, ArrayLike]) -> Result:
    """Check one trace, at its first time. `values` has an array like `times` for each signal."""
    formula = parse_formula(formula) if isinstance(formula, str) else formula
    results = check_many(formula, times, values)
    if results.margin.shape != (1,):
        raise InputError("give each signal as one row of values, or use check_many")
    if np.isnan(results.margin[0]):
        samples = np.asarray(times, dtype=float)
        unknown = np.isnan(_compute_atom_margins(formula, values, len(samples))[0])
        sample, atom = np.argwhere(unknown.T)[0]
        raise InputError(
            f"'{formula.atoms[atom].text[:80]}' has no value at time {samples[sample]:.12g}: "
            "a signal is missing there, or a function is outside its domain"
        )
    return Result(bool(results.satisfied[0]), float(results.robustness[0]))


def check_many(formula: Formula, times: ArrayLike, values: Mapping[str, ArrayLike]) -> Results:
    """Check runs that share their sample times. Each signal broadcasts to (runs, samples).

    Of samples at the same time, the last is used.
    """
    samples = np.asarray(times, dtype=float)
    if samples.ndim != 1 or not samples.size:
        raise InputError("a trace needs a row of one or more times")
    ordered = (samples[1:] >= samples[:-1]).all()
    if not (ordered and math.isfinite(duration := float(samples[-1]) - float(samples[0]))):
        raise InputError("the times of a trace must be finite, and in order")
    plan = EvaluationPlan(formula, duration, samples[0])
    atoms = _compute_atom_margins(formula, values, len(samples))
    unknown = np.isnan(atoms.min(axis=(1, 2)))
    atoms[unknown] = 0
    margins = signals.evaluate_runs(plan.steps, np.ascontiguousarray(samples), plan.rate, atoms)
    return Results(np.where(unknown, np.nan, margins))


def _compute_atom_margins(
    formula: Formula, values: Mapping[str, ArrayLike], samples: int
) -> Floats:
    """Return an array (runs, atoms, samples)."""
    arrays = {name: np.asarray(value, dtype=float) for name, value in values.items()}
    for name in formula.names:
        if name not in arrays:
            raise InputError(f"the trace has no signal '{name}'; {suggest_name(name, arrays)}")
    try:
        runs, size = np.broadcast_shapes((1, samples), *(a.shape for a in arrays.values()))
    except ValueError:
        size = -1
    if size != samples:
        raise InputError(f"each signal needs a value for each of the {samples} times, in every run")
    margins = np.empty((runs, len(formula.atoms), samples))
    signal_arrays = {name: np.broadcast_to(arrays[name], (runs, samples)) for name in formula.names}
    evaluators = [
        create_array_evaluator(build_margin(condition)) for condition in formula.conditions
    ]
    rows = max(_BLOCK_VALUES // samples, 1)
    for run, sample in product(range(0, runs, rows), range(0, samples, _BLOCK_VALUES)):
        block = slice(run, run + rows), slice(sample, sample + _BLOCK_VALUES)
        block_values = {name: array[block] for name, array in signal_arrays.items()}
        for index, evaluate in enumerate(evaluators):
            margins[:, index][block] = evaluate(block_values)
    return margins
