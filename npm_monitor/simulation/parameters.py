"""The parameters of a mission: which belong to the plant, and what a controller knows of them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from npm_monitor.expressions.expressions import create_number, find_names, substitute
from npm_monitor.model.spec import Controller, Model
from npm_monitor.util.arrays import Floats


def list_plant_parameters(model: Model) -> list[str]:
    """Return the parameters that the plant uses. The others are settings, such as a gain."""
    conditions = [node for node in (model.unsafe, model.invariant) if node]
    jumps = [node for jump in model.jumps for node in (jump.guard, *jump.resets.values())]
    referenced_names = find_names(*model.flow.values(), *conditions, *jumps)
    return [name for name in model.parameters if name in referenced_names]


def sample_plant_parameters(
    model: Model, count: int, rng: np.random.Generator
) -> dict[str, Floats]:
    """Return `count` uniformly distributed values of each parameter that the plant uses."""
    return {
        name: rng.uniform(model.parameters[name].low, model.parameters[name].high, count)
        for name in list_plant_parameters(model)
    }


def sample_extreme_parameters(
    model: Model, count: int, rng: np.random.Generator
) -> dict[str, Floats]:
    """Like `sample_plant_parameters`, with a third of the values at each limit of the range."""
    ranges = {name: model.parameters[name] for name in list_plant_parameters(model)}
    return {
        name: np.interp(rng.uniform(-1, 2, count), [0, 1], [parameter.low, parameter.high])
        for name, parameter in ranges.items()
    }


def substitute_plant_defaults(model: Model, controller: Controller) -> Controller:
    """Return `controller` with the plant's parameters at their defaults: it cannot measure them."""
    defaults = {name: create_number(model.defaults[name]) for name in list_plant_parameters(model)}
    outputs = {name: substitute(node, defaults) for name, node in controller.outputs.items()}
    return replace(controller, outputs=outputs)
