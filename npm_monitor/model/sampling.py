"""Sample states from a domain."""

from __future__ import annotations

import numpy as np

from npm_monitor.errors import InputError
from npm_monitor.model.domain import Domain
from npm_monitor.util.arrays import Floats

FACE_FRACTION = 0.1  # of the samples of a saturating variable, on each face where it saturates


def sample_states(domain: Domain, count: int, rng: np.random.Generator) -> Floats:
    """Return independent uniform states, one per row, where the model's invariant holds."""
    batches, remaining_count, sampled_count = [], count, 0
    while True:
        batch_size = (
            remaining_count
            if not sampled_count
            else min(max(2 * remaining_count, sampled_count), 1_000_000)
        )
        states = filter_in_domain(domain, _sample_ranges(domain, batch_size, rng))[:remaining_count]
        batches.append(states)
        remaining_count, sampled_count = remaining_count - len(states), sampled_count + batch_size
        if not remaining_count:
            return np.concatenate(batches) if len(batches) > 1 else states
        if sampled_count > 100_000 + 1000 * (count - remaining_count):
            raise InputError(
                "the invariant holds in under 1 in 1,000 states; narrow the ranges to it"
            )


def filter_in_domain(domain: Domain, states: Floats) -> Floats:
    """Return those of the states that are inside the domain."""
    faults = [rows for rows, _ in domain.find_faults(states)]
    return states[~np.logical_or.reduce(faults)] if faults else states


def _sample_ranges(domain: Domain, count: int, rng: np.random.Generator) -> Floats:
    columns = rng.random((len(domain.variables), count))
    for column, variable in zip(columns, domain.variables, strict=True):
        if variable.values:
            column[:] = np.take(variable.values, (column * len(variable.values)).astype(int))
            continue
        low_fraction, high_fraction = (FACE_FRACTION * np.isfinite(end) for end in variable.clamp)
        low, high = variable.span
        column[:] = (
            low + (column - low_fraction) * ((high - low) / (1 - low_fraction - high_fraction))
        ).clip(low, high)
    return columns.T
