"""The multilayer perceptron that every training method fits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor

from npm_monitor.util.arrays import Floats

EXP_LIMIT = 20.0  # bound on the argument of exp, against overflow and slow denormal numbers
_HEAD_PERTURBATION = 0.02  # relative; equal heads would have equal gradients
_OUTPUT_INIT_SCALE = 0.1  # the initial output is near 0, where no loss is saturated

# Per layer: its input with a row of ones appended, and the gradient at its preactivation.
JacobianFactors = list[tuple[Tensor, Tensor]]


class Activation(Enum):
    """A sum of EXP units is a soft maximum of planes: the shape of a worst-case boundary."""

    TANH = auto()
    SILU = auto()
    EXP = auto()

    def apply(self, values: Tensor) -> Tensor:
        if self is Activation.EXP:
            return torch.nn.functional.hardtanh(values, -EXP_LIMIT, EXP_LIMIT).exp()
        return values.tanh() if self is Activation.TANH else torch.nn.functional.silu(values)


@dataclass(frozen=True)
class Mlp:
    """Hidden layers, then the soft maximum of linear heads. Each layer's last row is its bias.

    A margin is a minimum over failure modes and times, so it is only piecewise smooth, which a
    maximum of heads fits well. With `skip`, the heads read the features and the last hidden layer.
    """

    weights: Tensor  # all layers, flattened
    shapes: tuple[tuple[int, int], ...]
    skip: bool = False
    activation: Activation = Activation.TANH
    temperature: float = 1.0  # of the soft maximum, in units of the output

    @classmethod
    def from_layers(
        cls, layers: Sequence[Floats], skip: bool = False, activation: Activation = Activation.TANH
    ) -> Mlp:
        weights = np.concatenate([layer.ravel() for layer in layers], dtype=np.float32)
        shapes = tuple(layer.shape for layer in layers)
        return cls(torch.from_numpy(weights), shapes, skip, activation)

    @classmethod
    def create_random(
        cls,
        feature_count: int,
        hidden_sizes: Sequence[int],
        head_count: int,
        rng: np.random.Generator,
        activation: Activation = Activation.TANH,
    ) -> Mlp:
        """Draw weights with variance 1 / fan-in. For an unbounded activation the bias counts too."""
        bias_count = int(activation is not Activation.TANH)
        shapes = list(pairwise([feature_count, *hidden_sizes]))
        shapes.append((hidden_sizes[-1] + feature_count, head_count))
        layers = [
            rng.normal(size=(rows + 1, units)) / np.sqrt(max(rows + bias_count, 1))
            for rows, units in shapes
        ]
        layers[-1] *= _OUTPUT_INIT_SCALE
        return cls.from_layers(layers, skip=True, activation=activation)

    def widen(self, unit_count: int, head_copies: int, rng: np.random.Generator) -> Mlp:
        """Return nearly the same function, with more units in each hidden layer and repeated heads."""
        *hidden_layers, heads = self.copy_layers()
        layers: list[Floats] = []
        previous_width = 0
        for layer in [*hidden_layers, np.tile(heads, head_copies)]:
            if previous_width:  # the new units of the previous layer have no effect yet
                layer = np.insert(layer, [previous_width] * unit_count, 0, axis=0)
            previous_width = layer.shape[1]
            new_units = rng.normal(size=(len(layer), unit_count)) / np.sqrt(len(layer))
            is_hidden = len(layers) < len(hidden_layers)
            layers.append(np.hstack([layer, new_units]) if is_hidden else layer)
        layers[-1] *= 1 + _HEAD_PERTURBATION * rng.normal(size=layers[-1].shape)
        return replace(
            self.from_layers(layers, self.skip, self.activation), temperature=self.temperature
        )

    @cached_property
    def layers(self) -> list[Floats]:
        """Views of `weights`. Slicing costs a tenth as much in numpy, which counts on small data."""
        ends = accumulate(rows * units for rows, units in self.shapes)
        weights, spans = self.weights.numpy(), zip(pairwise([0, *ends]), self.shapes, strict=True)
        return [weights[start:end].reshape(shape) for (start, end), shape in spans]

    def copy_layers(self) -> list[Floats]:
        """Return the layers as float64 arrays."""
        return [layer.astype(float) for layer in self.layers]

    def __call__(self, x: Tensor) -> Tensor:
        """Return the output for `x`, which has a row per feature and a column per state.

        Any rows after the features, one per head, are added to the heads as offsets.
        """
        return self.trace_layers(x)[0]

    def trace_layers(self, x: Tensor) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        """Return the output, and each layer's input and preactivation."""
        feature_count, offsets = self.shapes[0][0] - 1, None
        if x.shape[0] > feature_count:
            x, offsets = x.tensor_split([feature_count])
        inputs = [x]
        preactivations: list[Tensor] = []
        for depth, layer in enumerate(self.layers, 1):
            if preactivations:
                hidden = self.activation.apply(preactivations[-1])
                reads_features = self.skip and depth == len(self.shapes)
                inputs.append(torch.cat([hidden, x]) if reads_features else hidden)
            bias, weights = torch.from_numpy(layer[-1, :, None]), torch.from_numpy(layer[:-1].T)
            preactivations.append(torch.addmm(bias, weights, inputs[-1]))
        heads = preactivations[-1] if offsets is None else preactivations[-1] + offsets
        if heads.shape[0] == 1:
            return heads.squeeze(0), inputs, preactivations
        maximum = heads.detach().amax(dim=0)
        exponentials = ((heads - maximum) / self.temperature).clamp(min=-EXP_LIMIT).exp()
        return maximum + self.temperature * exponentials.sum(dim=0).log(), inputs, preactivations


def create_jacobian_factors(
    inputs: Sequence[Tensor], gradients: Sequence[Tensor]
) -> JacobianFactors:
    ones = torch.ones(1, inputs[0].shape[1])
    pairs = zip(inputs, gradients, strict=True)
    return [(torch.cat([left.detach(), ones]), right) for left, right in pairs]


def expand_jacobian(factors: JacobianFactors) -> Floats:
    """Return the transposed Jacobian: a row per weight and a column per example."""
    arrays = [(left.numpy(), right.numpy()) for left, right in factors]
    sizes, example_count = [len(a) * len(b) for a, b in arrays], arrays[0][0].shape[1]
    jacobian = np.empty((sum(sizes), example_count), np.float32)
    for (start, end), (left, right) in zip(pairwise([0, *accumulate(sizes)]), arrays, strict=True):
        block = jacobian[start:end].reshape(len(left), len(right), example_count)
        np.multiply(left[:, None], right, out=block)
    return jacobian
