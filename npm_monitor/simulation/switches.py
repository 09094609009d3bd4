"""Keep a step from passing over a branch of the flow that none of its stages evaluated.

A switch is a function whose sign selects a branch: the difference in a comparison, `min` or `max`, or
the argument of `abs`, `sign`, `floor` and the like. A step is resolved if no switch can change its sign
within it, or if just one does and has opposite signs at the ends. Error control then sees both branches.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from npm_monitor.expressions.expressions import Node, create_call, create_number, walk
from npm_monitor.expressions.simplification import simplify
from npm_monitor.simulation import intervals
from npm_monitor.simulation.dense_output import get_row
from npm_monitor.simulation.enclosures import Enclosures
from npm_monitor.simulation.kernels.block import Row
from npm_monitor.simulation.operations import (
    FALSE,
    TRUE,
    absolute,
    all_of,
    any_of,
    maximum,
    minimum,
    select,
)

_BINARY = ("lt", "le", "min", "max")
_STAIRS = ("floor", "ceil")
_UNARY = ("abs", "sign", "tanh", "atan", "exp", *_STAIRS)  # the smooth ones can be steep at 0
_DISCONTINUOUS = ("lt", "le", "sign", *_STAIRS)
_RETRY_FRACTION = 0.4  # of a step that may hide a branch
_RETRY_RANGE = (0.02, 0.9)
# A switch chatters on a sliding mode. For this many dwell times after a crossing, it does not limit
# steps within the dwell time.
_CHATTER_DWELL_TIMES = 4
# A smooth peak, of `exp`, `pow` or `div`, may be this many times as high within a step as at its ends.
_MAX_PEAK_RATIO = 4
_NEGLIGIBLE_EXPONENT = -30
_MAX_LOW_POWER = 8  # its peaks are about as wide as those of its base
T, H, DWELL = Row.T.node, Row.H.node, Row.DWELL.node


class Switch(NamedTuple):
    function: Node
    is_staircase: bool  # it switches at every integer, not only at 0
    is_discontinuous: bool
    is_used: Node  # whether the flow can depend on it in this step


class Crossing(NamedTuple):
    is_possible: Node
    is_seen: Node  # the ends are on opposite sides of the only threshold in reach
    fraction: Node  # its estimated location


def find_switches(flow: Iterable[Node], enclosures: Enclosures) -> list[Switch]:
    usage = [
        (node, is_used)
        for node, is_used in _find_usage(list(flow), enclosures)
        if node.op in (*_BINARY, *_UNARY)
    ]
    functions = simplify(_build_switch_function(node) for node, _ in usage)
    switches: dict[tuple[Node, bool], Switch] = {}
    for function, (node, is_used) in zip(functions, usage, strict=True):
        key = function, node.op in _STAIRS
        other = switches.get(key, Switch(*key, False, FALSE))
        is_discontinuous = other.is_discontinuous or node.op in _DISCONTINUOUS
        switches[key] = Switch(*key, is_discontinuous, any_of(other.is_used, is_used))
    return list(switches.values())


def build_crossing(switch: Switch, enclosures: Enclosures) -> Crossing:
    start, end = (enclosures.evaluate(switch.function, index) for index in (0, -1))
    low, high = enclosures.bound_tightly(switch.function, start, end)
    is_single = TRUE
    if switch.is_staircase:
        threshold = create_call("ceil", high) - 1
        start, end, low, high = (value - threshold for value in (start, end, low, high))
        is_single = low >= -1
    is_possible = all_of(switch.is_used, low < 0, high > 0)
    return Crossing(
        is_possible, all_of(is_possible, start * end < 0, is_single), start / (start - end)
    )


def build_step_limit(
    flow: Sequence[Node], switches: Sequence[Switch], enclosures: Enclosures, min_step: Node
) -> dict[str, Node]:
    """Return `#retry`: 1 if the step is resolved, and else the fraction of it to attempt next."""
    hidden, firsts, lasts = list(_find_hidden_peaks(flow, enclosures)), [], []
    part, discontinuities = {}, []
    for index, switch in enumerate(switches):
        crossing = build_crossing(switch, enclosures)
        chatters = (H <= DWELL) & (get_row("chatter_end", index) > T)
        hidden.append(crossing.is_possible & ~crossing.is_seen & ~chatters)
        is_counted = crossing.is_seen & ~chatters
        firsts.append(select(is_counted, crossing.fraction, 1))
        lasts.append(select(is_counted, crossing.fraction, 0))
        part[f"#may_cross {index}"] = crossing.is_possible
        discontinuities += [crossing.is_seen] if switch.is_discontinuous else []
    first, last = minimum(*firsts, 1), maximum(*lasts, 0)
    between = minimum(maximum((first + last) * 0.5, _RETRY_RANGE[0]), _RETRY_RANGE[1])
    retry = select((last - first) * H > min_step, between, 1)
    retry = select(all_of(any_of(*hidden), min_step < H), _RETRY_FRACTION, retry)
    return part | {"#retry": retry, Row.CROSSED.key: any_of(*discontinuities)}


def build_chatter_update(switch_count: int, is_taken: Node, time: Node) -> dict[str, Node]:
    end = time + DWELL * _CHATTER_DWELL_TIMES
    return {
        f"#chatter_end {index}": select(
            is_taken & get_row("may_cross", index), end, get_row("chatter_end", index)
        )
        for index in range(switch_count)
    }


def _build_switch_function(node: Node) -> Node:
    if node.op in _UNARY:
        return node.args[0]
    a, b = node.args
    return b - a if a.op == "number" else a - b


def _find_hidden_peaks(flow: Sequence[Node], enclosures: Enclosures) -> Iterator[Node]:
    for node, is_used in _find_usage(flow, enclosures):
        if node.op == "pow" and not _is_low_power(node):
            ends = (absolute(enclosures.evaluate(node, index)) for index in (0, -1))
            is_quotient = node.args[1].op == "number" and node.args[1].value < 0
            limit = maximum(*ends, 0 if is_quotient else math.exp(_NEGLIGIBLE_EXPONENT))
            highest = intervals.bound_magnitude(enclosures.bound(node)).high
            yield all_of(is_used, highest > limit * _MAX_PEAK_RATIO)
        if node.op not in ("exp", "div") or not enclosures.get_degree(arg := node.args[-1]):
            continue
        start, end = (enclosures.evaluate(arg, index) for index in (0, -1))
        bounds = enclosures.bound_tightly(arg, start, end)
        if node.op == "exp":
            limit = maximum(start, end, create_number(_NEGLIGIBLE_EXPONENT))
            yield all_of(is_used, bounds.high > limit + math.log(_MAX_PEAK_RATIO))
        else:
            lowest = intervals.bound_magnitude(bounds).low * _MAX_PEAK_RATIO
            yield all_of(is_used, lowest < minimum(absolute(start), absolute(end)))


def _is_low_power(node: Node) -> bool:
    return node.args[1].op == "number" and 0 <= node.args[1].value <= _MAX_LOW_POWER


def _find_usage(flow: Sequence[Node], enclosures: Enclosures) -> Iterator[tuple[Node, Node]]:
    """Yield each moving node, and whether the conditions that enclose it can select it."""
    conditions: dict[Node, list[Node]] = defaultdict(list, {root: [TRUE] for root in flow})
    truths: dict[Node, intervals.Bounds] = {}
    for node in reversed(list(walk(*flow))):
        if not enclosures.get_degree(node):
            continue
        is_used = any_of(*conditions[node])
        yield node, is_used
        arg_conditions = [is_used] * len(node.args)
        if node.op == "if":
            bounds = intervals.bound_truth(enclosures.bound(node.args[0]))
            certain, possible = truths.setdefault(node.args[0], bounds)
            arg_conditions[1:] = all_of(is_used, possible), all_of(is_used, ~certain)
        for arg, condition in zip(node.args, arg_conditions, strict=True):
            conditions[arg].append(condition)
