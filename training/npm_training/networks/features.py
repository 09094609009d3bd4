"""The network's input features for a state."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from npm_monitor.expressions.evaluation import create_array_evaluator
from npm_monitor.expressions.expressions import Node, find_names, walk
from npm_monitor.model.domain import Variable
from npm_monitor.model.spec import Model, Question
from npm_monitor.util.arrays import Floats

_MAX_SURFACES = 24  # each adds weights, and the fitting time is quadratic in their count


@dataclass(frozen=True)
class Features:
    """Linear, periodic and step features of u = state - centre, in this order.

    They are u @ linear, sin(u @ frequencies + phases) and sign(u @ step_weights + step_biases).
    Linear features range from -1 to 1. An angle has its sine and cosine instead, which are continuous
    where it wraps. A margin may jump where a discrete variable changes or a controller switches; a
    step feature marks each such surface, so that the network need not approximate the discontinuity.
    """

    centre: Floats
    linear: Floats
    frequencies: Floats
    phases: Floats
    step_weights: Floats
    step_biases: Floats

    def __call__(self, states: Floats) -> Floats:
        u = states.astype(np.float32) - self.centre
        periodic = np.sin(u @ self.frequencies + self.phases)
        steps = np.sign(u @ self.step_weights + self.step_biases)
        return np.concatenate([u @ self.linear, periodic, steps], axis=1)

    @property
    def count(self) -> int:
        return len(self.linear.T) + len(self.phases) + len(self.step_biases)


def create_linear_features(variables: Sequence[Variable]) -> Features:
    """Return each variable scaled to [-1, 1], and nothing else."""
    return _build_features(variables, range(len(variables)), [], [])


def create_features(
    variables: Sequence[Variable], surfaces: Sequence[Floats] = (), slopes: Floats | None = None
) -> Features:
    """Return features for these variables, but not for those whose `slopes` are known.

    A surface is [*weights, bias], in the state's units.
    """
    axes = np.eye(len(variables))
    frequencies = [
        np.append(axis * 2 * math.pi / (v.high - v.low), phase)
        for axis, v in zip(axes, variables, strict=True)
        for phase in ((0, math.pi / 2) if v.wrap else ())
    ]
    discrete_boundaries = [
        np.append(axis, -(low + high) / 2)
        for axis, v in zip(axes, variables, strict=True)
        for low, high in zip(v.values, v.values[1:], strict=False)
    ]
    has_slope = [False] * len(variables) if slopes is None else [row.any() for row in slopes]
    linear = [i for i, v in enumerate(variables) if not (v.wrap or v.values or has_slope[i])]
    return _build_features(variables, linear, frequencies, [*discrete_boundaries, *surfaces])


def _build_features(
    variables: Sequence[Variable],
    linear: Sequence[int],
    frequencies: list[Floats],
    step_weights: list[Floats],
) -> Features:
    low, high = np.transpose([variable.span for variable in variables])
    centre = ((low + high) / 2).astype(np.float32)
    scales = np.diag(2 / np.where(high > low, high - low, np.inf))[:, np.array(linear, int)]
    periodic, step = (
        np.reshape(rows, (-1, len(variables) + 1)).T for rows in (frequencies, step_weights)
    )
    arrays = (centre, scales, periodic[:-1], periodic[-1], step[:-1], step[-1] + centre @ step[:-1])
    return Features(*(np.ascontiguousarray(array, np.float32) for array in arrays))


def find_switching_surfaces(model: Model, question: Question, states: Floats) -> list[Floats]:
    """Return the planes through the domain on which a sampled controller or a guard switches at once.

    `states` is a sample of the domain. Curved surfaces are left for the network to find.
    """
    variables = model.get_variables(question)
    design = np.column_stack([states, np.ones(len(states))])
    discrete = {variable.name for variable in variables if variable.values}
    values = model.nominal_values | dict(zip((v.name for v in variables), states.T, strict=True))
    planes: dict[bytes, Floats] = {}
    for difference in _find_comparisons(model, question):
        names = find_names(difference)
        noise = sorted(names - values.keys())
        if names <= discrete or len(noise) > 2 or not model.disturbances.keys() >= set(noise):
            continue
        for bounds in product(*(model.disturbances[name] for name in noise)):
            differences = create_array_evaluator(difference)(
                values | dict(zip(noise, bounds, strict=True))
            )
            if np.isfinite(differences).all() and differences.min() < 0 < differences.max():
                plane = np.linalg.lstsq(design, differences, rcond=None)[0]
                if np.abs(design @ plane - differences).max() < 1e-9 * np.ptp(differences):
                    planes.setdefault(
                        ((differences > 0) ^ (differences[0] > 0)).tobytes(),
                        plane / np.ptp(differences),
                    )
    return list(planes.values())[:_MAX_SURFACES]


def _find_comparisons(model: Model, question: Question) -> Iterator[Node]:
    roots = [jump.guard for jump in model.jumps]
    if question == "reach" and model.advanced and model.advanced.period:
        roots += model.advanced.outputs.values()
    return (node.args[0] - node.args[1] for node in walk(*roots) if node.op in ("lt", "le"))
