"""Bundles whose verdicts are known in closed form, for tests that need no training."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from ruamel.yaml import YAML

from npm_monitor.io.documents import Entry
from npm_monitor.model.file import parse_model
from npm_monitor.monitor.bundle import Bundle, write_bundle
from npm_monitor.monitor.conformal import Thresholds
from npm_monitor.monitor.manifest import BaselineFeedback, Guarantee, Manifest


def parse_model_text(text):
    return parse_model(Entry(YAML(typ="safe").load(text), "test.yaml"))


def create_faces_network(faces):
    """Return a network whose logit is the largest of some affine functions, each [*weights, bias]."""
    faces = np.array(faces, np.float32)
    graph = helper.make_graph(
        [
            helper.make_node("Gemm", ["state", "weights", "bias"], ["faces"], transB=1),
            helper.make_node("ReduceMax", ["faces"], ["logit"], axes=[1]),
        ],
        "faces",
        [helper.make_tensor_value_info("state", TensorProto.FLOAT, ["n", faces.shape[1] - 1])],
        [helper.make_tensor_value_info("logit", TensorProto.FLOAT, ["n", 1])],
        [
            numpy_helper.from_array(faces[:, :-1].copy(), "weights"),
            numpy_helper.from_array(faces[:, -1].copy(), "bias"),
        ],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    return model.SerializeToString()


def write_faces_bundle(directory, model, faces, band=0.01, has_baseline_delay=False):
    """Write a bundle that predicts unsafe where any face is above 0, and rejects within `band`.

    With `has_baseline_delay` the nodes enforce the baseline's delay, as for a trained bundle.
    """
    question, takeover = model.resolve_question(), model.takeover
    manifest = Manifest(
        name=model.name,
        question=question,
        variables=model.get_variables(question),
        thresholds=Thresholds(safe_below=-band, unsafe_above=band),
        guarantee=Guarantee(1.0, 0.99, 0, ("Made for a test.",)),
        method="network",
        seed=0,
        labels=0,
        rejection_share=0.01,
        horizon=takeover.horizon if takeover else model.horizon,
        latency=takeover and takeover.latency,
        age=takeover and takeover.age,
        model=model.document,
        baseline=BaselineFeedback.from_model(model) if has_baseline_delay else None,
    )
    scores = np.linspace(-5, 0.005, 1000, dtype=np.float32)
    write_bundle(Bundle(manifest, create_faces_network(faces), {"scores": scores}), directory)
    return directory
