"""Detect copied units: repeats in a pattern that independent draws do not produce.

Each function takes `keys`, with one integer for each unit, equal for equal units.
"""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from npm_monitor.util.arrays import Bools, Ints

# Independent draws match at two positions with probability at most 16 ** -16.
SEQUENCE_LENGTH = 16
# With this many distinct units, the counts share a factor by chance with probability about 1e-6.
_MIN_DISTINCT_COUNT = 20


def find_uniform_copies(keys: Ints) -> Bools:
    """Return a mask of the copies, if each unit occurs a multiple of some k > 1 times.

    One in k occurrences stays unmasked, so the units keep their relative frequencies.
    """
    _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    if len(counts) < _MIN_DISTINCT_COUNT or (factor := np.gcd.reduce(counts)) == 1:
        return np.zeros(len(keys), bool)
    positions = np.argsort(np.argsort(inverse, kind="stable"))
    occurrence_indices = positions - (np.cumsum(counts) - counts)[inverse]
    return np.asarray(occurrence_indices >= counts[inverse] // factor)


def has_copied_sequence(keys: Ints) -> bool:
    """Return whether SEQUENCE_LENGTH consecutive, distinct units occur twice in the same order."""
    if len(keys) < 2 * SEQUENCE_LENGTH:
        return False
    _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    windows = sliding_window_view(inverse, SEQUENCE_LENGTH)
    is_candidate = sliding_window_view(counts[inverse] > 1, SEQUENCE_LENGTH).all(axis=1)
    for offset in range(1, SEQUENCE_LENGTH):
        differs = inverse[offset:] != inverse[:-offset]
        is_candidate &= sliding_window_view(differs, SEQUENCE_LENGTH - offset).all(axis=1)
    digests = hash_rows(windows)[is_candidate] if is_candidate.any() else keys[:0]
    return len(np.unique(digests)) < len(digests)


def hash_rows(rows: np.ndarray) -> np.ndarray:
    """Return a 64-bit digest of each row: a multiply-and-shift hash."""
    digests = np.zeros(len(rows), np.uint64)
    for column in rows.T:
        digests = digests + (column.astype(float) + 0.0).view(np.uint64) + np.uint64(1)
        for _ in range(2):
            digests = (digests ^ (digests >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    return digests
