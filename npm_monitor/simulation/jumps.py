"""Select and apply a system's jumps and samplers, as assignments for `native` to compile."""

from __future__ import annotations

import math
from collections.abc import Sequence

from npm_monitor.expressions.expressions import Node, create_name, create_number, substitute_all
from npm_monitor.simulation.dense_output import get_row
from npm_monitor.simulation.kernels.block import Row, Status
from npm_monitor.simulation.operations import is_equal, minimum, select
from npm_monitor.simulation.system import System

DISABLED_JUMP_TIME = 1e30  # an enable time that no run reaches
T, DWELL, JUMP, STATUS = Row.T.node, Row.DWELL.node, Row.JUMP.node, Row.STATUS.node
TIME_EPSILON = DWELL * 4e-4  # far below a step, and far above the error in locating an event


def get_enable_times(system: System) -> list[Node]:
    """A jump, or the invariant, applies from its enable time on."""
    return [get_row("enable_time", index) for index in range(len(system.events))]


def build_jump_selection(system: System, event_values: Sequence[Node]) -> dict[str, Node]:
    """Set JUMP in the pending lanes, or the status of those that are blocked. `dy` is the flow."""
    is_enabled = [
        (value <= 0) & (time <= T)
        for value, time in zip(event_values, get_enable_times(system), strict=True)
    ]
    index = create_number(-1)
    if system.boundary:
        forced_index = _select_forced_jump(system)
        index = select(is_enabled[-1], forced_index, -1)
    # The last has priority: samplers, then `when` jumps in the file's order.
    for optional in (True, False):
        for i in reversed([i for i, jump in enumerate(system.jumps) if jump.optional == optional]):
            index = select(is_enabled[i], i, index)
    for i, sampler in enumerate(system.samplers, len(system.jumps)):
        index = select(sampler.time <= T, i, index)
    may_jump = Row.PENDING.node & is_equal(STATUS, Status.RUNNING)
    part = {Row.JUMP.key: select(may_jump, index, -1), Row.PENDING.key: may_jump & (index >= 0)}
    if system.boundary:
        end = Status.ENDED if system.model.blocked_ends else Status.BLOCKED
        part[Row.STATUS.key] = select(may_jump & is_enabled[-1] & (index < 0), end, STATUS)
    return part


def build_jump(system: System) -> dict[str, Node]:
    part: dict[str, Node] = {}

    def assign(index: int, name: str, value: Node | float) -> None:
        part[name] = select(is_equal(JUMP, index), value, part.get(name, create_name(name)))

    for index, resets in enumerate(system.resets):
        for name, value in resets.items():
            assign(index, name, value)
    enable_times = get_enable_times(system)
    for index, jump in enumerate(system.jumps):
        # The dwell time ends Zeno behaviour, such as a bouncing ball that comes to rest.
        assign(index, enable_times[index].value, DISABLED_JUMP_TIME if jump.optional else T + DWELL)
        if system.boundary:
            assign(index, enable_times[-1].value, T + (TIME_EPSILON if jump.optional else DWELL))
    return part


def _select_forced_jump(system: System) -> Node:
    """At the invariant's boundary, return the earliest enabled jump, or -1."""
    # The boundary is located just after the crossing, where a guard that ends there is false.
    guards = [jump.guard for jump in system.jumps]
    previous_state = {x: create_name(x) - get_row("dy", x) * TIME_EPSILON * 2 for x in system.flow}
    index, first = create_number(-1), create_number(math.inf)
    for i, (guard, previous_guard, time) in enumerate(
        zip(guards, substitute_all(guards, previous_state), get_enable_times(system), strict=False)
    ):
        is_earlier = (minimum(guard, previous_guard) <= 0) & (time < first)
        index, first = select(is_earlier, i, index), select(is_earlier, time, first)
    return index
