"""Find what data covers: the variables' ranges, and the arrays of `npm_monitor.model.support`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy.ndimage import binary_dilation
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from npm_monitor.errors import InputError
from npm_monitor.model.domain import Variable
from npm_monitor.model.support import ARRAYS, Support, compute_cell_indices
from npm_monitor.util.arrays import Floats
from npm_training.labelling.data import LabelledData

_MAX_CELLS_PER_AXIS = 24  # of a grid along one variable, at most
_MAX_GRIDS = 32
_MAX_CENTRES = 256
_MAX_CANDIDATE_ROWS = 200_000  # among which centres are chosen; bounds the time
_SAMPLES_PER_REGION = 10  # independent samples for each cell or centre
_EFFECTIVE_SAMPLES_PER_RUN = 20  # a run's states are correlated
_MIN_DEVIATION = 0.05  # of a range: the minimum standard deviation in any direction
# in standard deviations; times the radius that covers the data
_MIN_RADIUS = 0.3
_RADIUS_FACTOR = 1.25


def compute_covered_ranges(
    data: LabelledData, declared: Sequence[Variable] | None
) -> tuple[Variable, ...]:
    """Return variables with the data's ranges, widened enough that fresh states are seldom outside."""
    variables = []
    for index, (name, column) in enumerate(zip(data.names, data.samples.states.T, strict=True)):
        low, high = float(column.min()), float(column.max())
        size = max(abs(low), abs(high))
        if not declared and (size > 1e30 or 0 < high - low < 1e-4 * size):
            raise InputError(
                f"{data.source}: float32 cannot resolve '{name}', from {low:.10g} to {high:.10g}; "
                "shift or rescale it, or leave it out if it is no state variable"
            )
        pad = (high - low) * min(0.05, 12 / data.count) or 1e-3 * size or 1e-6
        if not declared:
            variables.append(Variable(name, low - pad, high + pad))
        elif (v := declared[index]).wrap or v.values or v.input or v.saturate or v.error:
            variables.append(v)
        else:
            variables.append(replace(v, low=max(v.low, low - pad), high=min(v.high, high + pad)))
    return tuple(variables)


def compute_support_arrays(
    data: LabelledData, variables: Sequence[Variable], rng: np.random.Generator
) -> dict[str, Floats]:
    """Return arrays that accept all of the data. The more there is, the closer they fit it."""
    spans = [variable.span for variable in variables]
    low, high = np.transpose(spans)
    normalized = ((data.samples.states - low) * (1 / np.where(high > low, high - low, 1))).clip(
        0, 1
    )
    effective_count = (
        min(len(normalized), data.count * _EFFECTIVE_SAMPLES_PER_RUN)
        if data.unit_kind == "runs"
        else len(normalized)
    )
    region_count = max(1, effective_count // _SAMPLES_PER_REGION)
    components = (
        *_compute_grids(normalized, min(_MAX_CELLS_PER_AXIS, math.isqrt(region_count))),
        *_compute_balls(normalized, min(_MAX_CENTRES, region_count), rng),
    )
    arrays = {name: a.astype(np.float32) for name, a in zip(ARRAYS, components, strict=True)}

    # Distances cost each verdict time, so they are kept only if they reject what the grids do not.
    grids_only = arrays | {"support_centres": arrays["support_centres"][:0]}
    probes = rng.uniform(low, high, (20_000, len(low)))
    by_grids, by_both = (
        Support(spans, a).compute_coverage_mask(probes) for a in (grids_only, arrays)
    )
    return grids_only if by_grids.sum() > 1000 and (by_grids == by_both).all() else arrays


def _compute_grids(normalized: Floats, grid_size: int) -> tuple[Floats, Floats]:
    """Mark the cells with data and their neighbours. Keep the grids with the lowest occupancy."""
    # A sweep over a few values has no gaps between them.
    counts = [min(grid_size, len(np.unique(column))) for column in normalized.T]
    cell_indices = [
        compute_cell_indices(column, count)
        for column, count in zip(normalized.T, counts, strict=True)
    ]
    candidates = []
    for first, second in list(combinations(range(len(counts)), 2)) or [(0, 0)]:
        grid, shape = np.zeros((grid_size, grid_size), bool), (counts[first], counts[second])
        grid[cell_indices[first], cell_indices[second]] = True
        grid = binary_dilation(grid, np.ones((3, 3), bool))
        occupied = grid[: shape[0], : shape[1]]
        if (occupancy := (occupied.diagonal() if first == second else occupied).mean()) < 1:
            candidates.append((occupancy, (first, second, *shape), grid))
    selected = sorted(candidates, key=lambda entry: entry[:2])[:_MAX_GRIDS]
    pairs, grids = ([entry[part] for entry in selected] for part in (1, 2))
    return np.reshape(pairs, (-1, 4)), np.reshape(grids, (-1, grid_size, grid_size))


def _compute_balls(
    normalized: Floats, count: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Cover the whitened data with equal balls, each centred on the state furthest from the rest."""
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(normalized.T, bias=True)))
    metric = axes / np.sqrt(variances + _MIN_DEVIATION**2)
    points = normalized @ metric
    candidates, centres = points[rng.permutation(len(points))[:_MAX_CANDIDATE_ROWS]], []
    squared = np.full(len(candidates), np.inf)
    for _ in range(count):
        centres.append(candidates[squared.argmax()])
        squared = np.minimum(squared, cdist(centres[-1][None], candidates, "sqeuclidean")[0])
    max_distance = KDTree(centres).query(points)[0].max()
    radius = _RADIUS_FACTOR * max(max_distance, _MIN_RADIUS)
    return metric / radius, np.array(centres) / radius
