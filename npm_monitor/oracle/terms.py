"""The functions that the search minimizes, besides the terms of the margin."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from npm_monitor.expressions.expressions import Node, build_margin, find_names, walk
from npm_monitor.model.spec import Model
from npm_monitor.oracle.guides import build_guides, find_flow_conditions
from npm_monitor.oracle.property import Property
from npm_monitor.simulation.derivatives import PIECEWISE_CONSTANT
from npm_monitor.simulation.system import System, build_jump_condition
from npm_monitor.util.arrays import Floats, Ints

_MAX_EVENT_GUIDES = 32
_SCALE_SAMPLE_COUNT = 256


class TermIndices(NamedTuple):
    """The indices of a system's terms, by role."""

    margin: Ints
    atoms: Ints  # of the property
    goals: Ints  # guides into the unsafe set, or to an atom's adverse value
    events: Ints  # guides into a guard, or into a branch of the flow
    optional_guards: Ints  # the margin of each optional jump's guard
    guided_jumps: Ints  # for each of the first `events`, the index of the jump that it leads to


def build_extra_terms(
    system: System, formula: Property | None, has_gradient: bool
) -> tuple[list[Node], TermIndices]:
    """Return the terms to add to a `system` that has only those of its margin."""
    model, goals, events = system.model, [], []
    guided_jumps: list[int] = []
    if has_gradient:
        samples = _sample_values(model)
        conditions = formula.adverse_conditions if formula else []
        if model.unsafe and any(map(_needs_guide, system.terms)):
            conditions = [model.unsafe]
        goals = [guide for c in conditions for guide in build_guides(c, samples)]
        for index, jump in enumerate(model.jumps):
            events += build_guides(build_jump_condition(model, jump), samples)
            guided_jumps += [index] * (len(events) - len(guided_jumps))
        for condition in find_flow_conditions(model.flow):
            if not find_names(condition).isdisjoint([*system.flow, *model.inputs]):
                events += build_guides(condition, samples) + build_guides(~condition, samples)
    guards = [build_margin(build_jump_condition(model, j)) for j in model.jumps if j.optional]
    groups: Sequence[Sequence[Node]] = (
        system.terms,
        formula.terms if formula else [],
        goals,
        events[:_MAX_EVENT_GUIDES],
        guards,
    )
    ends = np.cumsum([len(group) for group in groups])
    roles = np.split(np.arange(ends[-1]), ends[:-1])
    indices = TermIndices._make([*roles, np.array(guided_jumps[:_MAX_EVENT_GUIDES], int)])
    return [term for group in groups[1:] for term in group], indices


def _needs_guide(term: Node) -> bool:
    """Whether a term has an `and`, or a plateau, above its first product or function."""
    pending, visited = [term], set()
    while pending:
        if (node := pending.pop()).op in ("min", "max", "if", *PIECEWISE_CONSTANT):
            return True
        is_scaling = node.op in ("mul", "div") and any(arg.op == "number" for arg in node.args)
        if node not in visited and (is_scaling or node.op in ("add", "sub", "neg", "abs")):
            visited.add(node)
            pending += node.args
    return any(node.op in PIECEWISE_CONSTANT - {"floor"} for node in walk(term))


def _sample_values(model: Model) -> dict[str, Floats]:
    """Return typical values of each name. A hidden variable with one start varies by its magnitude."""
    ranges = {name: (v.low, v.high) for name, v in model.read.items()}
    for name, v in model.hidden.items():
        spread = 0 if v.low < v.high else abs(v.low) or 1
        ranges[name] = v.low - spread, v.high + spread
    ranges |= {name: (p.low, p.high) for name, p in model.parameters.items()}
    rng = np.random.default_rng(0)
    return {
        name: rng.uniform(*limits, _SCALE_SAMPLE_COUNT)
        for name, limits in {**ranges, **model.inputs, **model.disturbances}.items()
    }
