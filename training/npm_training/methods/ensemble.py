"""Learn from labels alone: the mean logit of several small networks, chosen by cross-validation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg import block_diag

from npm_monitor.util.arrays import Floats, Ints
from npm_monitor.util.progress import create_progress_bar
from npm_training.labelling.data import LabelledData
from npm_training.networks.export import export_onnx
from npm_training.networks.features import Features
from npm_training.networks.logistic import fit_logistic
from npm_training.networks.mlp import Activation, Mlp
from npm_training.networks.predictor import Predictor
from npm_training.networks.threads import open_thread_pool

# Hidden layer sizes and activation.
ARCHITECTURES = (((8,), Activation.EXP), ((6, 6), Activation.SILU), ((12, 12), Activation.SILU))
FOLD_COUNT = 4
_GAINS = (3, 10, 30, 100, 300, 1000)  # each fit starts from the previous gain's network
_ITERATIONS_PER_GAIN = 25
_INITIAL_ROW_COUNT = 3000  # a low gain needs few rows; the count doubles with each gain
_MIN_ADAPTIVE_GAIN = 100  # the first layer must be roughly fitted before it defines its own prior
_STALL_RATIO = 0.9  # of the previous gain's cross-entropy; a smaller decrease indicates label noise


class _CrossValidation(NamedTuple):
    networks: list[Mlp]  # one per fold
    gain: float
    error_count: int  # on the held-out folds


def fit_labels(
    features: Features, data: LabelledData, rng: np.random.Generator
) -> tuple[Predictor, float]:
    """Return the predictor for shuffled `data`, and an estimate of its error rate."""
    x = np.ascontiguousarray(features(data.samples.states).T)
    signs = np.where(data.samples.unsafe, 1, -1).astype(np.float32)
    folds = _assign_folds(data, rng)
    with open_thread_pool() as pool, create_progress_bar("fitting", len(ARCHITECTURES) + 1) as bar:
        results = []
        for hidden_sizes, activation in ARCHITECTURES:
            networks = [
                Mlp.create_random(features.count, hidden_sizes, 1, rng, activation)
                for _ in range(FOLD_COUNT)
            ]
            results.append(_select_gain(pool, networks, x, signs, folds))
            bar.update()
        min_errors = min(result.error_count for result in results)
        # Within two standard deviations of a Poisson count, architectures are indistinguishable.
        selected = [r for r in results if r.error_count <= min_errors + 2 * math.sqrt(min_errors)]
        stacked = []
        for networks, gain, _ in selected:
            refitted = list(
                pool.map(partial(_refit_network, x=x, signs=signs, gain=gain), networks)
            )
            stacked.append(stack_networks(refitted, gain / (FOLD_COUNT * len(selected))))
    return Predictor(export_onnx(features, stacked), len(data.names)), min_errors / len(signs)


def stack_networks(networks: Sequence[Mlp], scale: float) -> Mlp:
    """Return one network for scale * the sum of single-head `networks` of one architecture."""
    first, *middle, last = zip(*(network.copy_layers() for network in networks), strict=True)
    layers = [np.hstack(first)]
    for group in middle:
        biases = np.hstack([layer[-1] for layer in group])
        layers.append(np.vstack([block_diag(*(layer[:-1] for layer in group)), biases]))
    width = networks[0].shapes[-2][1]
    skip_weights = np.sum([layer[width:] for layer in last], axis=0)
    layers.append(scale * np.vstack([*(layer[:width] for layer in last), skip_weights]))
    return Mlp.from_layers(layers, networks[0].skip, networks[0].activation)


def _assign_folds(data: LabelledData, rng: np.random.Generator) -> Ints:
    """Return each row's fold, grouped by unit and stratified by label; -1 with under 2 unsafe units."""
    units = rng.permutation(np.unique(data.units))
    unsafe = np.isin(units, data.units[data.samples.unsafe])
    folds = np.empty(units.max() + 1, np.int64)
    folds[units[np.argsort(unsafe, kind="stable")]] = np.arange(len(units)) % FOLD_COUNT
    return folds[data.units] if unsafe.sum() > 1 else np.full(len(data.units), -1)


def _select_gain(
    pool: ThreadPoolExecutor, networks: list[Mlp], x: Floats, signs: Floats, folds: Ints
) -> _CrossValidation:
    """Fit at increasing gains, and return the highest within one standard deviation of the best."""

    def fit_fold(fold: int, network: Mlp, gain: float, max_rows: int) -> tuple[Mlp, float, int]:
        rows, held_out = np.flatnonzero(folds != fold)[:max_rows], (folds == fold) | (folds < 0)
        network, cross_entropy = fit_logistic(
            network, x[:, rows], signs[rows], gain, _ITERATIONS_PER_GAIN, gain >= _MIN_ADAPTIVE_GAIN
        )
        outputs = network(torch.from_numpy(x[:, held_out])).numpy()
        error_count = np.count_nonzero(outputs * signs[held_out] <= 0)
        return network, cross_entropy / len(rows), int(error_count)

    results, previous_loss = [], math.inf
    for stage, gain in enumerate(_GAINS):
        fit = partial(fit_fold, gain=gain, max_rows=_INITIAL_ROW_COUNT * 2**stage)
        fits = pool.map(fit, range(FOLD_COUNT), networks)
        networks, losses, error_counts = map(list, zip(*fits, strict=True))
        results.append(_CrossValidation(networks, gain, sum(error_counts)))
        if sum(losses) > _STALL_RATIO * previous_loss and stage > 1:
            break
        previous_loss = sum(losses)
    min_errors = min(result.error_count for result in results)
    return [r for r in results if r.error_count <= min_errors + math.sqrt(min_errors)][-1]


def _refit_network(network: Mlp, x: Floats, signs: Floats, gain: float) -> Mlp:
    # At the full gain, the held-out examples would dominate the first steps.
    for stage_gain in (gain / 3, gain):
        network, _ = fit_logistic(
            network, x, signs, stage_gain, _ITERATIONS_PER_GAIN, gain >= _MIN_ADAPTIVE_GAIN
        )
    return network
