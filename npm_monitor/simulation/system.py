"""A hybrid system to simulate: a model's plant, connected to whatever sets its inputs.

Names that the simulator adds start with '#', which no name in a model can.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from npm_monitor.expressions.expressions import (
    Node,
    build_margin,
    create_name,
    find_names,
    substitute,
    substitute_all,
)
from npm_monitor.expressions.simplification import simplify
from npm_monitor.model.spec import Jump, Model

MAX_TERMS = 128  # bounds the code size, since splitting a sum multiplies the term counts
STEP_START = create_name("#t")  # the time at the start of the current step


class Sampler(NamedTuple):
    """Assignments that are made when the time reaches `time`, which they must advance."""

    time: Node
    resets: Mapping[str, Node]


@dataclass(frozen=True)
class Connections:
    """What surrounds a plant. An input that is not in `inputs` holds its value."""

    inputs: Mapping[str, Node] = field(default_factory=dict)
    flow: Mapping[str, Node] = field(default_factory=dict)  # of additional variables
    samplers: Sequence[Sampler] = ()
    stop_times: Sequence[Node] = ()  # where `inputs` change with STEP_START
    variables: Sequence[str] = ()  # that a schedule sets, even if no expression reads them


@dataclass(frozen=True)
class System:
    """An event function is tracked within steps: a term, a jump's guard, or the `boundary`."""

    model: Model
    flow: Mapping[str, Node]  # of the moving variables; all others hold their values in a step
    jumps: Sequence[Jump]  # each guard is a margin: at most 0 where the jump is enabled
    boundary: Node | None  # the margin of leaving the invariant
    samplers: Sequence[Sampler]
    stop_times: Sequence[Node]  # those of the connections, and the samplers' times
    terms: Sequence[Node]  # functions whose minima over time are computed
    margin_term_count: int  # the run's margin is the minimum of this many first terms
    scheduled_variables: Sequence[str]

    @property
    def events(self) -> list[Node]:
        return [*(jump.guard for jump in self.jumps), *([self.boundary] if self.boundary else [])]

    @cached_property
    def resets(self) -> list[Mapping[str, Node]]:
        """The assignments of each jump, and then of each sampler."""
        return [*(jump.resets for jump in self.jumps), *(s.resets for s in self.samplers)]

    @cached_property
    def variables(self) -> list[str]:
        """All names, the moving ones first."""
        model = self.model
        roots = [*self.flow.values(), *self.events, *self.terms, *self.stop_times]
        roots += [node for resets in self.resets for node in resets.values()]
        declared = [*self.flow, *model.state, *model.inputs, *model.disturbances, *model.parameters]
        others = find_names(*roots).union(*self.resets, self.scheduled_variables) - {
            STEP_START.value
        }
        return list(dict.fromkeys([*declared, *sorted(others)]))


def create_system(
    model: Model, connections: Connections, extra_terms: Sequence[Node] = ()
) -> System:
    if not model.flow:
        raise model.create_error("flow", "missing; a model needs it to be simulated")
    terms = split_margin_terms(build_margin(model.unsafe)) if model.unsafe else []
    guards = [build_margin(build_jump_condition(model, jump)) for jump in model.jumps]
    boundary = model.invariant and build_margin(~model.invariant)
    flow = {**model.flow, **connections.flow}
    roots = [*flow.values(), *terms, *extra_terms, *guards, *([boundary] if boundary else [])]
    roots += [node for jump in model.jumps for node in jump.resets.values()]
    connected = dict(zip(roots, simplify(substitute_all(roots, connections.inputs)), strict=True))
    return System(
        model,
        {x: connected[node] for x, node in flow.items() if connected[node].value != 0},
        [
            Jump(connected[guard], {x: connected[n] for x, n in jump.resets.items()}, jump.optional)
            for guard, jump in zip(guards, model.jumps, strict=True)
        ],
        boundary and connected[boundary],
        connections.samplers,
        [*connections.stop_times, *(sampler.time for sampler in connections.samplers)],
        [connected[term] for term in (*terms, *extra_terms)],
        len(terms),
        connections.variables,
    )


def build_jump_condition(model: Model, jump: Jump) -> Node:
    """Return when a jump is enabled. An optional jump cannot lead out of the invariant."""
    if jump.optional and model.invariant:
        return jump.guard & substitute(model.invariant, jump.resets)
    return jump.guard


def split_margin_terms(
    node: Node, sign: float = 1, max_terms: int = MAX_TERMS, depth: int = 8
) -> list[Node]:
    """Return terms whose minimum is sign * node: one for each way of entering the unsafe set."""
    if max_terms > 1 and depth:
        match node.op, node.args:
            case "min" | "max" | "abs", (a, *rest) if (sign > 0) == (node.op == "min"):
                first = split_margin_terms(a, sign, max_terms - 1, depth)
                b, other = (rest[0], sign) if rest else (a, -sign)
                return first + split_margin_terms(b, other, max_terms - len(first), depth)
            case "neg", (a,):
                return split_margin_terms(a, -sign, max_terms, depth - 1)
            case "add" | "sub", (a, b):
                left = split_margin_terms(a, sign, max_terms, depth - 1)
                right = split_margin_terms(
                    b, sign if node.op == "add" else -sign, max_terms // len(left), depth - 1
                )
                if len(left) * len(right) > 1:
                    return [x + y for x in left for y in right]
    return [node if sign > 0 else -node]
