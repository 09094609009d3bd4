"""The backward pass, as assignments for `native` to compile.

`#adjoint x` is the derivative of the objective by x at the current time. It follows the adjoint
equation, integrated on the forward pass's dense output by Merson's fourth-order method, which is
stable wherever the forward step was. Where the flow or the state changes abruptly at a time that
depends on the variables, the change in the Hamiltonian, adjoint times flow, gives that time's effect.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from npm_monitor.expressions.expressions import Node, create_name, substitute_all
from npm_monitor.simulation import dense_output, switches
from npm_monitor.simulation.dense_output import get_row
from npm_monitor.simulation.derivatives import build_gradient
from npm_monitor.simulation.enclosures import Enclosures, hoist_constants
from npm_monitor.simulation.kernels.block import Function, Row
from npm_monitor.simulation.native import Assignments
from npm_monitor.simulation.operations import FALSE, ONE, ZERO, add_all, is_equal, is_finite, select
from npm_monitor.simulation.system import System

_SEED_OFFSET = 1 / 1024  # of a step: wider than the error in locating a minimum
# After the first stage: its location as a fraction of the span, and the earlier slopes' weights.
_MERSON_STAGES = (
    (2 / 3, (1 / 3,)),
    (2 / 3, (1 / 6, 1 / 6)),
    (1 / 2, (1 / 8, 0, 3 / 8)),
    (0, (1 / 2, 0, -3 / 2, 2)),
)
T, H, FRACTION, STOP = Row.T.node, Row.H.node, Row.FRACTION.node, Row.STOP.node
_IS_OBJECTIVE_RECORD = is_equal(Row.RECORD.node, Row.OBJECTIVE_RECORD.node)
_SPAN = create_name("#span")  # the fraction of the step that precedes the objective
_LATER_HAMILTONIAN, _END_HAMILTONIAN = create_name("#hamiltonian"), create_name("#end_hamiltonian")


def build_adjoint_functions(system: System) -> dict[Function, list[Assignments]]:
    enclosures = Enclosures({x: dense_output.build_control_points(x) for x in system.flow})
    discontinuities = [
        switch
        for switch in switches.find_switches(system.flow.values(), enclosures)
        if switch.is_discontinuous
    ]
    has_events = system.events or system.stop_times or discontinuities
    span = select(Row.RECORD.node < Row.OBJECTIVE_RECORD.node, FRACTION, 0)
    hamiltonian = _build_hamiltonian({x: get_row("k0", x) for x in system.flow})
    return {
        Function.REVERSE_JUMP: [_reverse_jump(system)],
        Function.SEED: _seed(system),
        Function.REVERSE_STEP: [
            {"#span": select(_IS_OBJECTIVE_RECORD, Row.OBJECTIVE_FRACTION.node, span)},
            _move_to(system, _SPAN),
            *(_reverse_event_time(system) if has_events else []),
            *_reverse_flow(system),
            {"#hamiltonian": select(_SPAN > 0, hamiltonian, _LATER_HAMILTONIAN)},
        ],
        Function.REVERSE_CROSSING: _reverse_crossing(system, discontinuities, enclosures),
    }


def _seed(system: System) -> list[Assignments]:
    """Add the target's gradient. At a kink, mix its two sides so that the time derivative is 0."""
    weighted_terms = [
        (term, select(is_equal(Row.TARGET.node, i), 1, 0)) for i, term in enumerate(system.terms)
    ]
    gradient = _differentiate_at_point(system, weighted_terms)
    product = {f"#product {x}": node for x, node in gradient.items()}
    fraction = Row.OBJECTIVE_FRACTION.node
    offset = select((fraction > 0) & (fraction < 1), _SEED_OFFSET, 0)

    def build_slope(kind: str) -> Node:
        rates = {x: dense_output.build_rate(x, fraction) for x in system.flow if x in gradient}
        return add_all(*(get_row(kind, x) * rate for x, rate in rates.items()))

    before, after = build_slope("stage"), build_slope("product")
    weight = select((offset > 0) & (before < 0) & (after > 0), after / (after - before), 0.5)
    mixed = {
        x: get_row("stage", x) * weight + get_row("product", x) * (ONE - weight) for x in gradient
    }
    return [
        _move_to(system, fraction - offset, fraction > 0),
        product,
        _move_to(system, fraction + offset, fraction > 0)
        | {f"#stage {x}": get_row("product", x) for x in gradient},
        product,
        _add_to_adjoints(mixed, _IS_OBJECTIVE_RECORD),
    ]


def _reverse_flow(system: System) -> list[Assignments]:
    """Integrate over the span, from its end, where `#point` is."""
    constants, flow = hoist_constants(system.flow)
    weighted_flow = [(node, get_row("stage", x)) for x, node in zip(system.flow, flow, strict=True)]
    gradient = _differentiate_at_point(system, weighted_flow, constants)
    product, duration = {f"#product {x}": node for x, node in gradient.items()}, _SPAN * H
    coupled = [x for x in system.flow if x in gradient]
    parts: list[Assignments] = [
        constants | {f"#stage {x}": get_row("adjoint", x) for x in system.flow}
    ]
    for stage, (fraction, weights) in enumerate(_MERSON_STAGES):
        kinds = [*(f"slope{index}" for index in range(stage)), "product"]
        part = (
            _move_to(system, _SPAN * fraction) if fraction != _MERSON_STAGES[stage - 1][0] else {}
        )
        for x in coupled:
            slopes = [get_row(kind, x) * w for kind, w in zip(kinds, weights, strict=True) if w]
            part[f"#stage {x}"] = get_row("adjoint", x) + add_all(*slopes) * duration
        saved = gradient if stage in (0, 3) else coupled  # only those stages have a final weight
        parts += [product, part | {f"#slope{stage} {x}": get_row("product", x) for x in saved}]
    changes = {
        x: (get_row("slope0", x) + get_row("slope3", x) * 4 + get_row("product", x))
        * (duration / 6)
        for x in gradient
    }
    weighted_constants = [
        (node, changes.pop(row)) for row, node in constants.items() if row in changes
    ]
    for x, change in build_gradient(weighted_constants, system.variables).items():
        changes[x] = add_all(changes.get(x, ZERO), change)
    return [*parts, product, _add_to_adjoints(changes, _SPAN > 0)]


def _reverse_jump(system: System) -> Assignments:
    weighted_resets = []
    kept: dict[str, Node] = {}
    for index, resets in enumerate(system.resets):
        is_taken = is_equal(Row.JUMP.node, index)
        for x, value in resets.items():
            weighted_resets.append((value, select(is_taken, get_row("adjoint", x), 0)))
            kept[x] = select(is_taken, 0, kept.get(x, get_row("adjoint", x)))
    gradient = build_gradient(weighted_resets, system.variables)
    return {
        f"#adjoint {x}": kept.get(x, get_row("adjoint", x)) + gradient.get(x, ZERO)
        for x in kept | gradient
    }


def _reverse_event_time(system: System) -> list[Assignments]:
    """Add the effect of the time at which the step ends, if an event or a stop time sets it."""
    rates = {x: dense_output.build_rate(x, _SPAN) / H for x in system.flow}
    is_complete = (_SPAN > 0) & (_SPAN >= FRACTION)
    has_arrived, is_matched = (Row.CAUSE.node < 0) & (H >= STOP - T), FALSE
    weighted = [(g, select(is_equal(Row.CAUSE.node, i), 1, 0)) for i, g in enumerate(system.events)]
    for time in system.stop_times:
        weighted.append((time, select(has_arrived & is_equal(time, STOP) & ~is_matched, 1, 0)))
        is_matched = is_matched | is_equal(time, STOP)
    gradient = _differentiate_at_point(system, weighted)
    # A stop time is the event function `time - t`, whose rate is -1.
    event_rate = select(has_arrived, -1, _multiply_sum(gradient, rates))
    hamiltonian = _build_hamiltonian(rates)
    return [
        _add_saltation(gradient, (_LATER_HAMILTONIAN - hamiltonian) / event_rate, is_complete),
        {"#end_hamiltonian": _build_hamiltonian({x: get_row("dy", x) for x in system.flow})},
    ]


def _reverse_crossing(
    system: System, discontinuities: Sequence[switches.Switch], enclosures: Enclosures
) -> list[Assignments]:
    """Add the effect of the time at which the flow is discontinuous within the step."""
    weighted, is_matched = [], FALSE
    for switch in discontinuities:
        is_seen = switches.build_crossing(switch, enclosures).is_seen
        weighted.append((switch.function, select(is_seen & ~is_matched, 1, 0)))
        is_matched = is_matched | is_seen
    gradient = build_gradient(weighted, system.variables)
    rates = {x: get_row("k0", x) for x in system.flow}
    factor = (_END_HAMILTONIAN - _LATER_HAMILTONIAN) / _multiply_sum(gradient, rates)
    is_applied = (_SPAN >= 1) & is_matched
    return [
        _add_saltation(gradient, factor, is_applied),
        {"#hamiltonian": select(is_applied, _build_hamiltonian(rates), _LATER_HAMILTONIAN)},
    ]


def _add_saltation(gradient: Mapping[str, Node], factor: Node, condition: Node) -> Assignments:
    changes = {x: node * factor for x, node in gradient.items()}
    return _add_to_adjoints(changes, condition & is_finite(factor))


def _add_to_adjoints(changes: Mapping[str, Node], condition: Node) -> dict[str, Node]:
    return {
        f"#adjoint {x}": get_row("adjoint", x) + select(condition, change, 0)
        for x, change in changes.items()
    }


def _build_hamiltonian(rates: Mapping[str, Node]) -> Node:
    return _multiply_sum({x: get_row("adjoint", x) for x in rates}, rates)


def _multiply_sum(left: Mapping[str, Node], right: Mapping[str, Node]) -> Node:
    return add_all(*(left[x] * right[x] for x in left if x in right))


def _move_to(system: System, fraction: Node, has_step: Node = ONE) -> dict[str, Node]:
    return {
        f"#point {x}": select(has_step, dense_output.build_value(x, fraction), create_name(x))
        for x in system.flow
    }


def _differentiate_at_point(
    system: System, weighted_roots: Sequence[tuple[Node, Node]], other_names: Iterable[str] = ()
) -> dict[str, Node]:
    gradient = build_gradient(weighted_roots, {*system.variables, *other_names})
    point = {x: get_row("point", x) for x in system.flow}
    return dict(zip(gradient, substitute_all(gradient.values(), point), strict=True))
