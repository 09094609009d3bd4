"""A question as a family of runs, each selected by a row of decision variables."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from npm_monitor.expressions.expressions import find_names, walk
from npm_monitor.model.spec import Model, Question
from npm_monitor.oracle.layout import Layout, create_times
from npm_monitor.oracle.property import Property
from npm_monitor.oracle.question import (
    AGE,
    SLOT_LENGTH,
    SLOT_START,
    Kind,
    Unknown,
    create_closed_loop,
    get_given_row,
)
from npm_monitor.oracle.start_invariant import StartInvariant
from npm_monitor.oracle.terms import build_extra_terms
from npm_monitor.simulation.derivatives import PIECEWISE_CONSTANT, build_gradient
from npm_monitor.simulation.kernels.block import Row, Status
from npm_monitor.simulation.operations import ONE
from npm_monitor.simulation.simulator import CompiledSystem, Runs
from npm_monitor.simulation.system import System, create_system
from npm_monitor.util.arrays import Floats, Ints

PROPERTY_RESOLUTION = 120  # has many divisors, so that most windows end at a slot's boundary


class Settings(NamedTuple):
    layout: Layout
    precision: int  # below 0, runs are in float32
    margin_floor: float = -np.inf  # a run stops below it


class Outcome(NamedTuple):
    """The results of runs."""

    margin: Floats  # for a property, a lower bound
    failure: Ints
    step_counts: Floats
    minima: Floats  # (runs, slots, terms); empty unless requested
    upper_margin: Floats


class Derivative(NamedTuple):
    """The minimum of a term, and its gradient by the decision variables."""

    outcome: Outcome  # up to the last slot of the target
    value: Floats
    time: Floats
    gradient: Floats


class Scenario:
    def __init__(self, model: Model, question: Question, horizon: float | None = None) -> None:
        self.model, self.question, self.variables = model, question, model.get_variables(question)
        if not model.flow:
            raise model.create_error("flow", "missing; a model needs it to be simulated")
        self.property = Property(model) if model.formula else None
        if self.property and horizon:
            raise model.create_error(
                "property", f"its windows set the horizon, so horizon={horizon:g} is not allowed"
            )
        conditions = [model.unsafe] if model.unsafe else []
        if self.property:
            conditions, horizon = self.property.adverse_conditions, self.property.horizon
        loop = create_closed_loop(model, question, horizon, conditions)
        self.duration = loop.breakpoints[-1]
        plain_system = create_system(model, loop.connections, conditions if self.property else [])
        unknowns = [
            u for u in loop.unknowns if u.kind == Kind.JUMP or u.row in plain_system.variables
        ]
        taps = [tap for tap in loop.taps if tap.rows[0] in plain_system.variables]
        tap_rows = [row for tap in taps for row in (*tap.rows, AGE, SLOT_START, SLOT_LENGTH)]
        connections = replace(loop.connections, variables=tap_rows)
        self.loop = loop = replace(loop, connections=connections, unknowns=unknowns, taps=taps)
        self.has_gradient = _has_gradient(plain_system, unknowns)
        self.swept_unknowns = _find_swept_unknowns(plain_system, unknowns, bool(self.property))
        margin_system = replace(
            plain_system, terms=plain_system.terms[: plain_system.margin_term_count]
        )
        extra_terms, self.terms = build_extra_terms(margin_system, self.property, self.has_gradient)
        self.system = create_system(model, loop.connections, extra_terms)
        self.simulator = CompiledSystem(self.system, has_gradient=self.has_gradient)
        self._invariant = model.invariant and StartInvariant(model)
        self.get_layout = cache(self._create_layout)

    @cached_property
    def _float32_simulator(self) -> CompiledSystem:
        return CompiledSystem(self.system, use_float32=True, has_gradient=self.has_gradient)

    def _create_layout(self, resolution: int) -> Layout:
        if self.property:
            uniform = np.linspace(0, self.duration, resolution + 1)
            distances = np.abs(uniform[:, None] - self.loop.breakpoints).min(axis=1)
            times = np.union1d(uniform[distances > 1e-8 * self.duration], self.loop.breakpoints)
        else:
            times = create_times(self.loop, resolution, is_graded=self.question == "takeover")
        return self.create_layout(times)

    def create_layout(self, times: Floats) -> Layout:
        return Layout(self.loop, times, self.simulator.rows)

    def simulate(
        self,
        settings: Settings,
        states: Floats,
        variables: Floats,
        has_minima: bool = False,
        is_exact: bool = False,
    ) -> Outcome:
        """Simulate a run for each row of `states` and `variables`.

        Unless `is_exact`, the minima that do not lower the margin are those at the steps' ends.
        """
        runs, term_count = self._create_runs(settings, states), len(self.system.terms)
        runs[Row.EXACT.key] = is_exact or bool(self.property)
        kinds = ("minimum", "w0") if self.property else ("minimum",) * has_minima
        recorded = [f"#{kind} {index}" for kind in kinds for index in range(term_count)]
        variables = self._keep_starts_in_invariant(settings.layout, states, variables)
        samples = runs.follow(settings.layout.schedule, variables, recorded=recorded).samples
        minima, failure = samples[:, 1:, :term_count], runs.failure
        lower = upper = runs.margin
        if self.property:
            arguments = (settings.layout.times, samples[:, :, term_count:], minima)
            lower, upper = (self.property.bound_margin(*arguments, side) for side in (True, False))
            failure = np.where(np.isnan(lower) & (failure == 0), Status.DIVERGED, failure)
            lower[failure > 0] = upper[failure > 0] = -np.inf
        return Outcome(lower, failure, runs[Row.STEPS.key], minima, upper)

    def differentiate(
        self, settings: Settings, states: Floats, variables: Floats, targets: Ints
    ) -> Derivative:
        """`targets` has a row for each run: a term, and the first and last slot of its minimum."""
        runs, layout = self._create_runs(settings, states), settings.layout
        variables = self._keep_starts_in_invariant(layout, states, variables)
        gradient = runs.follow(layout.schedule, variables, targets, has_gradient=True).gradients
        gradient[:, np.flatnonzero(layout.is_jump)] = 0
        margin = runs.margin
        outcome = Outcome(margin, runs.failure, runs[Row.STEPS.key], np.empty(0), margin)
        value, time = (runs[row.key].astype(float) for row in (Row.OBJECTIVE, Row.OBJECTIVE_TIME))
        return Derivative(outcome, value, time, gradient)

    def locate_margin(self, settings: Settings, state: Floats, variables: Floats) -> float:
        """Return the time of the margin in the run from one state."""
        layout, terms = settings.layout, self.terms.margin
        states, variables = (np.tile(row, (len(terms), 1)) for row in (state, variables))
        targets = np.column_stack(np.broadcast_arrays(terms, 0, layout.slot_count - 1))
        runs = self._create_runs(settings, states)
        variables = self._keep_starts_in_invariant(layout, states, variables)
        runs.follow(layout.schedule, variables, targets)
        return float(runs[Row.OBJECTIVE_TIME.key][runs[Row.OBJECTIVE.key].argmin()])

    def record(
        self, settings: Settings, state: Floats, variables: Floats, names: Sequence[str]
    ) -> dict[str, Floats]:
        """Return each of `names` at time 0 and at each slot's end, in the run from one state."""
        runs = self._create_runs(settings, state[None])
        variables = self._keep_starts_in_invariant(settings.layout, state[None], variables[None])
        samples = runs.follow(settings.layout.schedule, variables, recorded=names).samples[0]
        return dict(zip(names, samples.T, strict=True))

    def _create_runs(self, settings: Settings, states: Floats) -> Runs:
        model = self.model
        values = {
            x: (low + high) / 2
            for x, (low, high) in (*model.inputs.items(), *model.disturbances.items())
        }
        use_float32 = settings.precision < 0 and settings.layout.supports_float32
        simulator = self._float32_simulator if use_float32 else self.simulator
        runs = Runs(simulator, len(states), values, self.duration, settings.precision)
        for variable, column in zip(self.variables, states.T, strict=True):
            name = get_given_row(variable.name) if variable.input else variable.name
            if name in simulator.persistent_rows:
                with np.errstate(over="ignore"):  # in float32
                    runs[name] = column
        runs[Row.MARGIN_FLOOR.key] = settings.margin_floor
        return runs

    def _keep_starts_in_invariant(
        self, layout: Layout, states: Floats, variables: Floats
    ) -> Floats:
        if not self._invariant:
            return variables
        readings = {v.name: column for v, column in zip(self.variables, states.T, strict=True)}
        return self._invariant.project_starts(layout, readings, variables)


def _has_gradient(system: System, unknowns: Sequence[Unknown]) -> bool:
    """Whether any unknown acts otherwise than through a comparison at a jump or a decision."""
    resets = [(node, ONE) for assignments in system.resets for node in assignments.values()]
    names = find_names(*system.flow.values(), *system.events, *system.terms, *system.stop_times)
    names |= {*system.model.state, *build_gradient(resets, system.variables)}
    return any(unknown.row in names for unknown in unknowns)


def _find_swept_unknowns(
    system: System, unknowns: Sequence[Unknown], has_property: bool
) -> list[int]:
    """Return the unknowns, other than jumps and times, for which a gradient may not find the worst."""
    roots = [*system.flow.values(), *system.terms]
    roots += [node for assignments in system.resets for node in assignments.values()]
    compared = find_names(*system.events, *(n for n in walk(*roots) if n.op in PIECEWISE_CONSTANT))
    return [
        index
        for index, unknown in enumerate(unknowns)
        if unknown.kind == Kind.CONSTANT
        or (unknown.kind == Kind.SIGNAL and (has_property or unknown.row in compared))
    ]
