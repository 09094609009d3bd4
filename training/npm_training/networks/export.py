"""Export features and networks as one ONNX graph."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np
from onnx import GraphProto, TensorProto, helper

from npm_monitor.util.arrays import Floats
from npm_training.networks.features import Features
from npm_training.networks.graph import add_node
from npm_training.networks.mlp import EXP_LIMIT, Activation, Mlp

IR_VERSION, OPSET = 8, 17  # supported by onnxruntime 1.16
_MAX_FOLDED_OFFSET = 16  # half-widths of a range; folding it costs 4 of float32's 24 bits
_SIMD_WIDTH = 8  # onnxruntime is slow on a layer whose width is not a multiple of this
# The preactivation at which each activation is 1 in float32.
_UNIT_PREACTIVATIONS = {Activation.TANH: 20, Activation.SILU: 1.2784645428, Activation.EXP: 0}


def export_onnx(
    features: Features,
    networks: Sequence[Mlp],
    gain: float = 1.0,
    slopes: Floats | None = None,
    hard_maximum: bool = True,
) -> bytes:
    """Return a graph from `state`, in its own units, to `logit`: gain * the sum of the outputs.

    The heads' offsets are (state - centre) @ `slopes`. `hard_maximum` replaces their soft maximum.
    """
    state = helper.make_tensor_value_info("state", TensorProto.FLOAT, ["n", len(features.centre)])
    logit = helper.make_tensor_value_info("logit", TensorProto.FLOAT, ["n", 1])
    graph = helper.make_graph([], "monitor", [state], [logit])
    add = partial(add_node, graph)
    add_gemm = partial(add, "Gemm")

    # Each node adds latency to a single verdict, so scaling and centring are folded into the layers
    # that read them, unless the centre is so far from 0 that float32 cancellation would result.
    scales = features.linear if slopes is None else np.hstack([features.linear, slopes])
    large_offset = np.abs(features.centre @ scales).max(initial=0) > _MAX_FOLDED_OFFSET
    subtract_centre = large_offset or len(features.step_biases)
    states = add("Sub", "state", features.centre) if subtract_centre else "state"
    centre = features.centre * (not subtract_centre)

    def fold_centre(weights: Floats, bias: Floats) -> tuple[Floats, Floats]:
        return weights, bias - centre @ weights[: len(centre)]

    def fold_features(layer: Floats, direct: Floats | float = 0) -> tuple[Floats, Floats]:
        linear, nonlinear = np.split(layer[:-1], [features.linear.shape[1]])
        weights = np.concatenate([features.linear @ linear + direct, nonlinear])
        return fold_centre(weights, layer[-1])

    nonlinear_features = [
        add(op, add_gemm(states, *fold_centre(weights, bias)))
        for op, weights, bias in (
            ("Sin", features.frequencies, features.phases),
            ("Sign", features.step_weights, features.step_biases),
        )
        if len(bias)
    ]
    x = add("Concat", states, *nonlinear_features, axis=1) if nonlinear_features else states

    def add_network(network: Mlp) -> str:
        first, *middle, last = network.copy_layers()
        activate = partial(_add_activation, graph, network.activation)
        pad_columns = partial(_pad_columns, activation=network.activation)
        hidden = activate(add_gemm(x, *fold_features(pad_columns(first))))
        for layer in middle:
            hidden = activate(add_gemm(hidden, _pad_rows(pad_columns(layer))))
        head_count, width = last.shape[1], network.shapes[-2][1]
        factor = gain if hard_maximum or head_count == 1 else 1 / network.temperature
        last = factor * last
        if not network.skip:
            return add_gemm(hidden, _pad_rows(last))
        direct, bias = fold_features(last[width:], 0 if slopes is None else factor * slopes)
        if head_count == 1:
            return add_gemm(hidden, _pad_rows(np.vstack([last[:width], bias])), add_gemm(x, direct))
        # Heads are repeated up to the SIMD width. In a soft maximum, copies divide their weight.
        order = np.resize(np.arange(head_count), -(-head_count // _SIMD_WIDTH) * _SIMD_WIDTH)
        bias = bias if hard_maximum else bias - np.log(np.bincount(order))
        weights = _pad_rows(np.vstack([last[:width], bias]))
        heads = add_gemm(hidden, weights[:, order], add_gemm(x, direct[:, order]))
        if hard_maximum:
            return add("ReduceMax", heads, axes=[1])
        # Each column is the heads' log-sum-exp. ReduceLogSumExp would double a batch's time.
        log_sum_exp = add("Sub", heads, add("LogSoftmax", heads, axis=1))
        return add_gemm(log_sum_exp, np.full((len(order), 1), gain / factor / len(order)))

    outputs = [add_network(network) for network in networks]
    if len(outputs) > 1:
        add("Sum", *outputs)
    graph.node[-1].output[0] = "logit"
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(graph, ir_version=IR_VERSION, opset_imports=opsets)
    return bytes(model.SerializeToString())


def _add_activation(graph: GraphProto, activation: Activation, values: str) -> str:
    add = partial(add_node, graph)
    if activation is Activation.EXP:
        return add("Exp", add("Clip", values, -EXP_LIMIT, EXP_LIMIT))
    if activation is Activation.SILU:
        return add("Mul", values, add("Sigmoid", values))
    return add("Tanh", values)


def _pad_columns(layer: Floats, activation: Activation) -> Floats:
    """Pad a layer with units that are always 1. The first of them carries the next layer's bias."""
    padded = np.pad(layer, [(0, 0), (0, _SIMD_WIDTH - layer.shape[1] % _SIMD_WIDTH)])
    padded[-1, layer.shape[1] :] = _UNIT_PREACTIVATIONS[activation]
    return padded


def _pad_rows(layer: Floats) -> Floats:
    """Pad a layer, bias row included, to read all the units of a column-padded layer."""
    return np.pad(layer, [(0, -len(layer) % _SIMD_WIDTH), (0, 0)])
