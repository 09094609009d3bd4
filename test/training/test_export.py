from dataclasses import replace

import numpy as np
import pytest
import torch

from npm_monitor.model.domain import Variable
from npm_monitor.monitor.network import Network
from npm_training.methods.ensemble import stack_networks
from npm_training.networks.export import export_onnx
from npm_training.networks.features import create_features
from npm_training.networks.mlp import Activation, Mlp


@pytest.mark.parametrize("hard_maximum", [True, False])
@pytest.mark.parametrize(("hidden", "heads"), [((12, 12, 12), 12), ((7, 8, 16), 16), ((3,), 3)])
@pytest.mark.parametrize("centre", [0, 1000])
def test_the_exported_graph_matches_the_network(hard_maximum, hidden, heads, centre):
    rng = np.random.default_rng(0)
    variables = [
        Variable("x", centre - 1, centre + 2),
        Variable("angle", -3, 3, wrap=True),
        Variable("v", 0, 1),
    ]
    features, slopes = create_features(variables), rng.normal(size=(3, heads))
    network = Mlp.create_random(features.count, hidden, heads, rng)
    network = replace(
        network, weights=3 * network.weights, temperature=1e-9 if hard_maximum else 0.25
    )
    states = rng.uniform([centre - 1, -3, 0], [centre + 2, 3, 1], (200, 3)).astype(np.float32)
    x = np.hstack([features(states), (states - features.centre) @ slopes], dtype=np.float32)
    logits = Network(export_onnx(features, [network], 5, slopes, hard_maximum), 3).compute_logits(
        states
    )
    np.testing.assert_allclose(logits, 5 * network(torch.from_numpy(x.T)).numpy(), atol=1e-4)


@pytest.mark.parametrize("centre", [0, 1000])
def test_an_exported_ensemble_computes_the_sum_of_its_networks(centre):
    rng = np.random.default_rng(0)
    variables = [Variable("x", centre - 1, centre + 2), Variable("angle", -3, 3, wrap=True)]
    features = create_features(variables)
    groups = [
        [Mlp.create_random(features.count, hidden_sizes, 1, rng, activation) for _ in range(3)]
        for hidden_sizes, activation in (((8,), Activation.EXP), ((6, 5), Activation.SILU))
    ]
    states = rng.uniform([centre - 1, -3], [centre + 2, 3], (200, 2)).astype(np.float32)
    x = torch.from_numpy(features(states).T)
    expected = 5 * sum(network(x) for group in groups for network in group).numpy()
    onnx = export_onnx(features, [stack_networks(group, 5) for group in groups])
    np.testing.assert_allclose(Network(onnx, 2).compute_logits(states), expected, atol=1e-4)
