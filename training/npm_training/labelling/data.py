"""User-supplied labelled states, and splits that keep the statistical bound valid."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from npm_monitor.errors import InputError
from npm_monitor.model.domain import Domain
from npm_monitor.util.arrays import Bools, Ints
from npm_training.labelling import copies
from npm_training.labelling.labeller import Samples

_FINGERPRINT_SIZE = 64


@dataclass(frozen=True)
class LabelledData:
    """Samples in units that are independent draws: runs, or else single states."""

    source: str  # for messages
    names: tuple[str, ...]
    samples: Samples
    units: Ints  # for each sample
    unit_kind: str  # states or runs
    notes: tuple[str, ...] = ()

    @classmethod
    def from_samples(
        cls, source: str, names: Sequence[str], samples: Samples, runs: Ints | None
    ) -> LabelledData:
        """Return the data without copies. Other equal units are draws, and each of them counts."""
        if not samples.size:
            raise InputError(f"{source}: there are no labelled states")
        units = np.arange(samples.size) if runs is None else _renumber_runs(runs)
        kind, noun = ("states", "rows") if runs is None else ("runs", "runs")
        keys = np.zeros(units.max() + 1, np.uint64)
        np.add.at(keys, units, copies.hash_rows(np.column_stack(samples)))
        keys = keys.view(np.int64)
        is_copy = copies.find_uniform_copies(keys)
        # Balancing the classes copies the unsafe units alone.
        unsafe_units = np.unique(units[samples.unsafe & ~is_copy[units]])
        is_copy[unsafe_units] = copies.find_uniform_copies(keys[unsafe_units])
        keys = keys[~is_copy]
        if copies.has_copied_sequence(keys):
            raise InputError(
                f"{source}: a sequence of {copies.SEQUENCE_LENGTH} different {noun} occurs twice, so "
                f"some {noun} are copies and a bound from them would be false; delete the copies, or "
                f"shuffle the {noun} if each is an independent draw"
            )
        notes = []
        if repeat_count := len(keys) - len(np.unique(keys)):
            notes.append(
                f"{repeat_count:,} of {len(keys):,} {noun} equal an earlier one, and count as "
                "independent draws. If they are copies, the bound is false: delete them."
            )
        data = cls(source, tuple(names), samples, units, kind, tuple(notes))
        return data._filter_rows(
            ~is_copy[units], f"{is_copy.sum():,} {noun} are copies, and were left out."
        )

    @property
    def count(self) -> int:
        return len(np.unique(self.units))

    @property
    def unsafe_count(self) -> int:
        return len(np.unique(self.units[self.samples.unsafe]))

    def take(self, rows: Any) -> LabelledData:
        return replace(self, samples=self.samples.take(rows), units=self.units[rows])

    def drop_repeated_states(self) -> LabelledData:
        """Return the first sample of each state, for uses in which frequency does not matter."""
        first_indices = np.unique(copies.hash_rows(self.samples.states), return_index=True)[1]
        return self.take(np.sort(first_indices))

    def restrict_to_domain(self, domain: Domain) -> LabelledData:
        """Return the samples inside `domain`, normalised as the network's input."""
        states, rows = self.samples.states, np.ones(self.samples.size, bool)
        faults = domain.find_faults(states)
        for outside, _ in faults:
            rows &= ~outside
        reasons = "; ".join(fault for _, fault in faults[:3])
        if not rows.any():
            raise InputError(
                f"{self.source}: no state can be used ({reasons}); check ranges and units"
            )
        normalized = replace(
            self, samples=Samples(domain.normalize_states(states), self.samples.margins)
        )
        return normalized._filter_rows(
            rows, f"{(~rows).sum():,} of {len(rows):,} states were left out ({reasons})."
        )

    def split(self, share: float, rng: np.random.Generator) -> tuple[LabelledData, LabelledData]:
        """Return (remainder, held-out `share` of the units), stratified by label and shuffled.

        The choice depends on the labels alone, so the units of the share stay independent draws.
        Equal units may fall on both sides: grouping them would distort the held-out frequencies.
        """
        unsafe = np.unique(self.units[self.samples.unsafe])
        held_out_units = [
            rng.permutation(units)[: min(math.ceil(share * len(units) - 1e-9), len(units) - 1)]
            for units in (unsafe, np.setdiff1d(self.units, unsafe))
        ]
        data = self.take(rng.permutation(self.samples.size))
        is_held_out = np.isin(data.units, np.concatenate(held_out_units))
        return data.take(~is_held_out), data.take(is_held_out)

    def compute_fingerprint(self) -> list[str]:
        """Return the lowest state digests: a MinHash fingerprint of the data."""
        return [f"{digest:x}" for digest in self._compute_digests()[:_FINGERPRINT_SIZE].tolist()]

    def estimate_overlap(self, marks: Sequence[Any]) -> float:
        """Estimate the fraction of the data with fingerprint `marks` that this data contains."""
        digests = self._compute_digests()
        own_digests = {
            f"{digest:x}" for digest in digests[: max(len(digests) // 10, 100_000)].tolist()
        }
        return sum(str(mark) in own_digests for mark in marks) / max(len(marks), 1)

    def estimate_chance_overlap(self) -> float:
        """Estimate the overlap that independent data of this size has with this data.

        A state that is drawn at a Poisson rate r is in other data with probability 1 - exp(-r). That
        is at most twice the probability that it occurs in several units here, given that it occurs.
        """
        _, first_indices, inverse = np.unique(
            self._hash_states(), return_index=True, return_inverse=True
        )
        recurring_states = np.unique(inverse[self.units != self.units[first_indices][inverse]])
        return min(1.0, 2 * len(recurring_states) / len(first_indices))

    def _compute_digests(self) -> Any:
        return np.unique(self._hash_states())

    def _hash_states(self) -> Any:
        with np.errstate(over="ignore"):
            return copies.hash_rows(self.samples.states.astype(np.float32))

    def _filter_rows(self, rows: Bools, note: str) -> LabelledData:
        return self if rows.all() else replace(self.take(rows), notes=(*self.notes, note))


def _renumber_runs(runs: Ints) -> Ints:
    """Number the runs by first occurrence, so that their names do not matter."""
    _, first_indices, inverse = np.unique(runs, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first_indices))[inverse]
