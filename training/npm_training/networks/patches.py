"""Local models of the margin, which reject the states that a network cannot fit.

A patch is the margin's tangent plane at a counterexample, plus a multiple of the squared distance from
it. The multiple is the least that spares the states that are known to be safe. In the exported graph a
patch can only raise the logit, and at most to 0, where the verdict is unknown.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import onnx

from npm_monitor.model.domain import Variable
from npm_monitor.util.arrays import Floats
from npm_training.networks.graph import add_node
from npm_training.networks.predictor import Predictor

MAX_PATCHES = 512  # each adds a column to one matrix product on board
_MIN_RADIUS = 0.02  # of a half range; float32 cannot resolve a much smaller patch
_SIMD_WIDTH = 8


class Patches:
    """A patch estimates the margin as [z, |z|^2, 1] times its column, for z in [-1, 1]."""

    def __init__(self, variables: Sequence[Variable]) -> None:
        low, high = np.transpose([variable.span for variable in variables])
        self._centre, self._half_widths = (low + high) / 2, (high - low) / 2
        self._columns = np.empty((len(variables) + 2, 0))

    @property
    def count(self) -> int:
        return self._columns.shape[1]

    def add(
        self,
        states: Floats,
        margins: Floats,
        gradients: Floats,
        safe_states: Floats,
        edge_margin: float,
    ) -> None:
        """Reject counterexamples, the lowest first, but not `safe_states`.

        `edge_margin` is the estimate below which a state is rejected.
        """
        features, spared = (self._compute_features(x) for x in (states, safe_states))
        estimates = (features @ self._columns).min(axis=1, initial=np.inf)
        # A failed run has no finite margin.
        margins = np.where(np.isfinite(margins), margins, -edge_margin)
        for row in np.argsort(margins, kind="stable"):
            if self.count == MAX_PATCHES:
                return
            if estimates[row] <= (margins[row] + edge_margin) / 2:
                continue
            z, slopes, margin = features[row, :-2], gradients[row] * self._half_widths, margins[row]
            plane = np.array([*slopes, 0, margin - slopes @ z])
            squared_distance = np.array([*(-2 * z), 1, z @ z])
            required = (edge_margin - spared @ plane) / (spared @ squared_distance).clip(1e-12)
            curvature = min(required.max(initial=0), (edge_margin - margin) / _MIN_RADIUS**2)
            self._columns = np.column_stack([self._columns, plane + curvature * squared_distance])
            estimates = np.minimum(estimates, features @ self._columns[:, -1])

    def apply(self, predictor: Predictor) -> Predictor:
        """Return the predictor with the patches in its graph."""
        if not self.count:
            return predictor
        assert predictor.margin_scale
        model = onnx.load_model_from_string(predictor.onnx)
        add = partial(add_node, model.graph)
        model.graph.node[-1].output[0] = network_logit = "network_logit"
        order = np.resize(np.arange(self.count), -(-self.count // _SIMD_WIDTH) * _SIMD_WIDTH)
        columns, scales = (
            -self._columns[:, order] / predictor.margin_scale,
            self._half_widths[:, None],
        )
        offsets = add("Sub", "state", self._centre)
        squared_norms = add("Gemm", add("Mul", offsets, offsets), scales**-2.0)
        features = add("Concat", offsets, squared_norms, axis=1)
        heads = add("Gemm", features, np.vstack([columns[:-2] / scales, columns[-2]]), columns[-1])
        add("Max", network_logit, add("Min", add("ReduceMax", heads, axes=[1]), [[0.0]]))
        model.graph.node[-1].output[0] = "logit"
        return replace(predictor, onnx=bytes(model.SerializeToString()))

    def _compute_features(self, states: Floats) -> Floats:
        z = (states - self._centre) / self._half_widths
        return np.column_stack([z, (z * z).sum(axis=1), np.ones(len(z))])
