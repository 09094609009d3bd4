"""Which names of a model can influence its margin."""

from __future__ import annotations

from collections.abc import Iterable

from npm_monitor.expressions.expressions import Node, find_names
from npm_monitor.model.spec import Controller, Model


def find_influential_names(
    model: Model, controller: Controller | None, conditions: Iterable[Node]
) -> set[str]:
    """Return the names on which `conditions` depend, at once or later, under `controller`."""
    dependencies = {name: find_names(node) for name, node in model.flow.items()}
    for name, node in (controller.outputs if controller else {}).items():
        dependencies[name] = find_names(node)
    for jump in model.jumps:
        for name, node in jump.resets.items():
            dependencies[name] |= find_names(jump.guard, node)
    # An invariant can end a run, and the guards decide whether it does.
    constraints = [model.invariant, *(j.guard for j in model.jumps)] if model.invariant else []
    influential: set[str] = set()
    pending = find_names(*conditions, *constraints)
    while pending:
        influential |= pending
        pending = {n for name in pending for n in dependencies.get(name, ())} - influential
    return influential
