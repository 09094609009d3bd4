"""Import an externally trained ONNX network, and convert its output to the logit of "unsafe"."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import ModelProto, TensorProto, helper, inliner

from npm_monitor.errors import InputError
from npm_monitor.monitor.bundle import MAX_FILE_BYTES
from npm_monitor.util.arrays import Floats
from npm_training.networks.graph import add_node
from npm_training.networks.predictor import Predictor

IR_VERSION = 9
OPSETS = {"": 19, "ai.onnx.ml": 3}  # the latest that onnxruntime 1.16 loads
_DOMAIN_ALIASES = {"ai.onnx": ""}
_LOG_EPSILON = 1e-30


def load_network(path: Path, output: str, states: Floats) -> Predictor:
    """Return the network, validated on `states`. `output` is logit, probability or margin."""
    try:
        model = _load_standalone_model(path)
        raw, width = _serialize_with_output(model, lambda graph, value: value), states.shape[1]
        values = _run_test_batch(raw, width, states)
        if output == "probability" and not ((values > -1e-6) & (values < 1 + 1e-6)).all():
            raise InputError(
                f"its outputs run from {values.min():.3g} to {values.max():.3g}, so they are no "
                "probabilities; check --network-output"
            )
        if values.shape[1] == 2 and output == "margin":
            raise InputError("it gives two numbers for a state, and a margin is one")
        network = _serialize_with_output(
            model, lambda graph, value: _add_logit_nodes(graph, value, output, values.shape[1])
        )
        predictor = Predictor(network, width, 1.0 if output == "margin" else None)
        single_logits = np.concatenate(
            [predictor.compute_logits(state[None]) for state in states[:16]]
        )
        batch_logits = predictor.compute_logits(states)[:16]
        if output != "probability" and not np.allclose(single_logits, batch_logits, 1e-2, 1e-2):
            raise InputError("a state's output depends on its batch; export it in evaluation mode")
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return predictor


def _load_standalone_model(path: Path) -> ModelProto:
    """Return the model if it is only arithmetic on its own weights, in versions that a robot loads."""
    if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"give an ONNX file of at most {MAX_FILE_BYTES:,} bytes")
    try:
        model = onnx.load_model_from_string(path.read_bytes())
        model = inliner.inline_local_functions(model) if model.functions else model
    except Exception as error:  # protobuf's and onnx's errors have no common base
        raise InputError(f"this is not an ONNX file: {error}") from None
    if not model.graph.node:
        raise InputError("this is not an ONNX file: it has no operators")
    _check_operators(model)
    domains = {node.domain for node in model.graph.node} | {""}
    versions = {
        _DOMAIN_ALIASES.get(entry.domain, entry.domain): entry.version
        for entry in model.opset_import
    }
    del model.opset_import[:], model.training_info[:], model.functions[:]
    model.opset_import.extend(
        helper.make_opsetid(name, versions.get(name, 17)) for name in sorted(domains)
    )
    for name in sorted(domains):
        if (version := versions.get(name, 0)) > OPSETS[name]:
            remedy = f"export it with {name or 'ONNX'} opset {OPSETS[name]} or lower, not {version}"
            _lower_opset(model, name, version, remedy)
    model.ir_version = max(4, min(model.ir_version, IR_VERSION))
    return model


def _check_operators(model: ModelProto) -> None:
    tensors = [*model.graph.initializer]
    sparse = [*model.graph.sparse_initializer]
    for node in model.graph.node:
        node.domain = _DOMAIN_ALIASES.get(node.domain, node.domain)
        if node.domain not in OPSETS or not onnx.defs.has(node.op_type, node.domain):
            raise InputError(
                f"{node.domain}.{node.op_type} is no standard operator; export without it"
            )
        if node.op_type.startswith(("Random", "Bernoulli", "Multinomial")):
            raise InputError(f"{node.op_type} would make verdicts random; export without it")
        for attribute in node.attribute:
            if attribute.HasField("g") or attribute.graphs:
                raise InputError(f"{node.op_type} is control flow, which may never end; remove it")
            tensors += [attribute.t, *attribute.tensors]
            sparse += [attribute.sparse_tensor, *attribute.sparse_tensors]
    tensors += [part for tensor in sparse for part in (tensor.values, tensor.indices)]
    if any(t.external_data or t.data_location == TensorProto.EXTERNAL for t in tensors):
        raise InputError(
            "its weights are in other files, which are never read; export it as one file "
            "(in PyTorch, with external_data=False)"
        )


def _lower_opset(model: ModelProto, domain: str, version: int, remedy: str) -> None:
    """Later versions of most operators only add types. Reject those that changed otherwise."""
    for entry in model.opset_import:
        if entry.domain == domain:
            entry.version = OPSETS[domain]
    for node in model.graph.node:
        if node.domain == domain and _get_signature(node, version) != _get_signature(
            node, OPSETS[domain]
        ):
            raise InputError(f"onnxruntime 1.16 does not have this {node.op_type}; {remedy}")


def _get_signature(node: onnx.NodeProto, version: int) -> Any:
    if not onnx.defs.has(node.op_type, version, node.domain):
        return None
    schema = onnx.defs.get_schema(node.op_type, version, node.domain)
    attribute_names = {attribute.name for attribute in node.attribute}
    return [port.name for port in schema.inputs], attribute_names <= schema.attributes.keys()


def _serialize_with_output(
    original: ModelProto, add_output: Callable[[onnx.GraphProto, str], str]
) -> bytes:
    """Return the model with a dynamic batch axis, and `add_output` applied to its float output."""
    model = ModelProto()
    model.CopyFrom(original)
    graph = model.graph
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [port for port in graph.input if port.name not in weights]
    outputs = [p.name for p in graph.output if p.type.tensor_type.elem_type == TensorProto.FLOAT]
    tensor = inputs[0].type.tensor_type if len(inputs) == 1 else None
    if not tensor or tensor.elem_type != TensorProto.FLOAT or len(tensor.shape.dim) != 2:
        raise InputError("it must have one input: float32 states, one a row")
    if len(outputs) != 1:
        raise InputError(
            f"it has {len(outputs)} float32 outputs, and must have one (in skl2onnx, set zipmap=False)"
        )
    state = helper.make_tensor_value_info(
        inputs[0].name, TensorProto.FLOAT, ["n", tensor.shape.dim[1].dim_value or None]
    )
    result = helper.make_tensor_value_info(add_output(graph, outputs[0]), TensorProto.FLOAT, None)
    del graph.input[:], graph.output[:], graph.value_info[:]
    graph.input.append(state)
    graph.output.append(result)
    return bytes(model.SerializeToString())


def _run_test_batch(network: bytes, width: int, states: Floats) -> Floats:
    """Return the network's own outputs: one for each state, or two."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(network, options, ["CPUExecutionProvider"])
        (values,) = session.run(None, {session.get_inputs()[0].name: states.astype(np.float32)})
    except Exception as error:  # onnxruntime's errors have no common base
        raise InputError(
            f"it does not run on {len(states)} states of {width} variables (its first axis must be "
            f"free): {' '.join(str(error).split())[:300]}"
        ) from None
    if values.shape not in ((len(states),), (len(states), 1), (len(states), 2)):
        raise InputError(
            f"for {len(states)} states it gives the shape {values.shape}; it must give one number "
            "each, or two: for safe, then unsafe"
        )
    if not np.isfinite(values).all():
        raise InputError("it gives NaN or infinity for some states")
    return np.asarray(values.reshape(len(states), -1))


def _add_logit_nodes(graph: onnx.GraphProto, value: str, output: str, columns: int) -> str:
    add = partial(add_node, graph)

    def log(probability: str) -> str:
        # Adding keeps a NaN, which the monitor rejects; Abs undoes rounding below 0.
        return add("Log", add("Add", add("Abs", probability), _LOG_EPSILON))

    if columns == 2:
        return add("MatMul", log(value) if output == "probability" else value, [[-1], [1]])
    if output == "probability":
        return add("Sub", log(value), log(add("Sub", 1, value)))
    return add("Neg", value) if output == "margin" else value
