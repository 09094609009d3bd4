"""Add operators to an ONNX graph."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import GraphProto, helper, numpy_helper


def add_node(graph: GraphProto, op: str, *args: Any, **attributes: Any) -> str:
    """Append an operator and return its result's name. An argument is a name, or float32 numbers."""
    name = f"npm_monitor/{len(graph.node)}"
    inputs = [arg if isinstance(arg, str) else f"{name}/{i}" for i, arg in enumerate(args)]
    for arg, input_name in zip(args, inputs, strict=True):
        if not isinstance(arg, str):
            graph.initializer.append(numpy_helper.from_array(np.array(arg, np.float32), input_name))
    graph.node.append(helper.make_node(op, inputs, [name], **attributes))
    return name
