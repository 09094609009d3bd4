"""The search for false safes, the patches that reject them, and the refusal of useless monitors."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from onnx import TensorProto, helper

from handmade import parse_model_text
from npm_monitor.errors import Failure
from npm_monitor.model.sampling import sample_states
from npm_monitor.monitor.bundle import read_bundle
from npm_monitor.oracle.oracle import Oracle
from npm_training.calibration.usefulness import require_useful_monitor
from npm_training.labelling.labeller import Labeller, Samples
from npm_training.methods.edge_search import EdgeSearch
from npm_training.methods.hardening import Hardening
from npm_training.networks.graph import add_node
from npm_training.networks.mlp import Mlp
from npm_training.networks.predictor import Predictor

# The margin is gap - 0.1 - 0.5 * max(a + b + c + d - 3.4, 0): lower only in 1 of 3,000 states.
CORNER = """
    state:
      gap: {range: [0, 1]}
      a: {range: [-1, 1]}
      b: {range: [-1, 1]}
      c: {range: [-1, 1]}
      d: {range: [-1, 1]}
    inputs: {u: [0, 1]}
    flow: {gap: -u, a: 0, b: 0, c: 0, d: 0}
    unsafe: gap <= 0.5 * max(a + b + c + d - 3.4, 0)
    controllers: {baseline: {set: {u: 0}}}
    takeover: {latency: 0.1, horizon: 1}
"""


def compute_corner_margins(states):
    return states[:, 0] - 0.1 - 0.5 * np.maximum(states[:, 1:].sum(axis=1) - 3.4, 0)


@pytest.fixture(scope="module")
def oracle():
    return Oracle(parse_model_text(CORNER))


@pytest.fixture
def predictor():
    """A network that is exact except in the corner: its logit is (0.1 - gap) / 0.1."""
    state, logit = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", width])
        for name, width in (("state", 5), ("logit", 1))
    )
    graph = helper.make_graph([], "plane", [state], [logit])
    add_node(graph, "Gemm", "state", [[-10], [0], [0], [0], [0]], [1])
    graph.node[-1].output[0] = "logit"
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    return Predictor(model.SerializeToString(), 5, margin_scale=0.1)


def test_the_gradient_by_the_state_matches_the_closed_form(oracle):
    _, gradients = oracle.linearize(np.array([[0.3, 0, 0, 0, 0], [0.3, 0.9, 0.9, 0.9, 0.9]]))
    np.testing.assert_allclose(gradients, [[1, 0, 0, 0, 0], [1, -0.5, -0.5, -0.5, -0.5]], atol=1e-5)


def test_the_search_finds_the_deepest_false_safe_in_a_corner(oracle, predictor):
    labeller = Labeller(oracle, np.random.default_rng(0))
    findings = EdgeSearch(oracle, labeller, predictor, level=-0.1).run(1000)
    assert (predictor.compute_logits(findings.states) < -0.1).all()
    assert findings.margins.min() == pytest.approx(0.01 - 0.3, abs=2e-3)
    assert labeller.used_count == len(findings.margins) <= 1000


def test_a_corner_that_the_network_misses_is_rejected_and_the_rest_stays_safe(oracle, predictor):
    labeller = Labeller(oracle, rng := np.random.default_rng(0))
    learner = SimpleNamespace(
        predictor=predictor, samples=labeller.sample_and_label(2000), sort_by_variance=None
    )
    patched, width = Hardening(oracle, labeller, learner, 1000).reject_counterexamples(0.1)

    corner = np.column_stack([rng.random(200_000), 1 - 0.6 * rng.random((200_000, 4)) ** 2])
    is_unsafe = compute_corner_margins(corner) <= 0
    assert (predictor.compute_logits(corner[is_unsafe]) < -width).any()
    assert not (patched.compute_logits(corner[is_unsafe]) < -width).any()
    # A patch rejects; it does not change the prediction.
    assert ((patched.compute_logits(corner) > 0) == (predictor.compute_logits(corner) > 0)).all()
    uniform = sample_states(oracle.domain, 20_000, rng)
    assert (
        patched.compute_logits(uniform[compute_corner_margins(uniform) > 0]) < -width
    ).mean() > 0.97


def test_a_widened_network_computes_nearly_the_same_function():
    rng = np.random.default_rng(0)
    network = replace(Mlp.create_random(3, (5, 6), 4, rng), temperature=1e-3)
    widened, x = network.widen(2, 2, rng), torch.from_numpy(rng.normal(size=(3, 100)).astype("f4"))
    assert widened.shapes == ((4, 7), (8, 8), (12, 8))
    assert (widened(x) - network(x)).abs().max() < 0.1 * network(x).abs().max()


@pytest.mark.parametrize(
    ("share", "bound", "logit", "cause"),
    [
        (0.0, 1e-3, 1.0, "has not learned the safe set"),
        (0.02, 1e-3, -1.0, "its errors are as large as their margins"),
        (0.99, 0.5, -1.0, "no lower than 50%"),
    ],
)
def test_a_useless_monitor_is_refused_with_its_cause(share, bound, logit, cause):
    manifest = read_bundle("water_tank").manifest
    samples = Samples(np.zeros((10, 3)), np.linspace(-1, 1, 10))
    calibration_set = SimpleNamespace(samples=samples, logits=np.full(10, logit))
    require_useful_monitor(manifest, calibration_set)
    guarantee = replace(manifest.guarantee, miss_bound=bound)
    with pytest.raises(Failure, match=cause):
        require_useful_monitor(
            replace(manifest, accepted_safe_share=share, guarantee=guarantee), calibration_set
        )
