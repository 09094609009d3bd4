"""`train --network`."""

import numpy as np
import onnx
import pytest
from labelled import assert_good, draw, margins, write_labels
from onnx import parser

from npm_monitor.errors import InputError
from npm_training.networks.foreign import load_network

# A slightly optimistic network: it puts the boundary at a radius of 1.02.
LOGIT = """
    one = Constant<value = float[2, 1] {1, 1}>()
    bias = Constant<value = float[1] {-1.0404}>()
    squares = Mul(x, x)
    z = Gemm(squares, one, bias)
"""
TWO_OUTPUTS = "minus = Neg(z) zero = Add(z, minus) both = Concat<axis = 1>(zero, z)"


def write_network(directory, last="y = Identity(z)", opset=17, shape="[1, 2]"):
    header = f'<ir_version: 10, opset_import: ["" : {opset}]>'
    text = f"{header} g (float{shape} x) => (float[1, 1] y) {{ {LOGIT} {last} }}"
    onnx.save(parser.parse_model(text), path := directory / "net.onnx")
    return path


@pytest.mark.parametrize(
    ("last", "output", "opset"),
    [
        ("y = Identity(z)", "logit", 21),
        ("y = Neg(z)", "margin", 13),
        ("y = Sigmoid(z)", "probability", 17),
        (f"{TWO_OUTPUTS} y = Identity(both)", "logit", 17),
        (f"{TWO_OUTPUTS} y = Softmax(both)", "probability", 17),
    ],
)
def test_every_kind_of_output_becomes_the_logit(tmp_path, last, output, opset):
    states = draw(100)
    logits = load_network(write_network(tmp_path, last, opset), output, states).compute_logits(
        states
    )
    assert logits == pytest.approx(np.square(states).sum(axis=1) - 1.0404, abs=1e-5)


@pytest.mark.parametrize(
    ("options", "output", "message"),
    [
        ({}, "probability", "no probabilities"),
        ({"shape": "[1, 3]"}, "logit", "does not run on 100 states of 2 variables"),
        ({"last": "y = Log(z)"}, "logit", "NaN"),
        ({"last": "y = RandomNormalLike(z)"}, "logit", "random"),
        ({"last": "y = mine.Op(z)"}, "logit", "no standard operator"),
        ({"last": "y = Softmax<axis = 0>(z)"}, "logit", "depends on its batch"),
        ({"last": "y = Gelu(z)", "opset": 20}, "logit", "opset 19 or lower"),
    ],
)
def test_an_unsupported_network_is_rejected(tmp_path, options, output, message):
    with pytest.raises(InputError, match=message):
        load_network(write_network(tmp_path, **options), output, draw(100))


def test_other_files_are_neither_run_nor_read(tmp_path):
    model = onnx.load(path := write_network(tmp_path))
    weights = model.graph.node[0].attribute[0].t
    weights.data_location = onnx.TensorProto.EXTERNAL
    weights.external_data.add(key="location", value="weights.bin")
    for content, message in (
        (model.SerializeToString(), "other files"),
        (b"PK\3\4", "not an ONNX"),
    ):
        path.write_bytes(content)
        with pytest.raises(InputError, match=message):
            load_network(path, "logit", draw(10))


def test_calibration_compensates_for_an_optimistic_network(tmp_path, model, npm, no_report):
    table = write_labels(tmp_path / "t.csv", states := draw(4000))
    model.write_text(model.read_text() + "flow: {x: 0, y: 0}\nunsafe: x*x + y*y >= 1\nhorizon: 1\n")
    manifests = []
    for labels in (("--data", table), (model, "--labels", 4000)):
        result = npm("train", *labels, "--network", write_network(tmp_path), "-o", tmp_path / "b")
        assert result.code == 0, result.err
        manifests.append(assert_good(tmp_path / "b", errors=0.03))
        assert manifests[-1].guarantee.miss_bound < 0.005  # uncalibrated, it misses 0.05
        negated = write_network(tmp_path, "y = Neg(z)")
        result = npm("train", *labels, "--network", negated, "-o", tmp_path / "c")
        assert result.code == 2 and "more dangerous" in result.err
    assert manifests[0].guarantee.unsafe_samples == (margins(states) <= 0).sum()
