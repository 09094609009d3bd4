"""A model with states whose labels are known, and the comparison of an oracle's labels with them."""

from typing import NamedTuple

import numpy as np

CANDIDATE_COUNT = 2000
STATES_PER_LABEL = 16


class Case(NamedTuple):
    text: str
    states: np.ndarray
    unsafe: np.ndarray


def sample_candidates(rng, *ranges):
    low, high = np.array(ranges, float).T
    return rng.uniform(low, high, (CANDIDATE_COUNT, len(low)))


def create_case(
    text, candidates, lower_bound, upper_bound=None, gap=0.02, states_per_label=STATES_PER_LABEL
):
    """Select `states_per_label` states of each label: half nearest to the boundary, and half at random.

    The bounds enclose a clearance that has the sign of the true margin, in any unit. A state is
    eligible if both are beyond `gap` on the same side of 0. Without `upper_bound`, it is exact.
    """
    upper_bound = lower_bound if upper_bound is None else upper_bound
    indices = []
    for distance in (-upper_bound, lower_bound):
        eligible = np.flatnonzero(distance > gap)
        assert len(eligible) >= states_per_label, f"too few states of one label in:\n{text}"
        nearest = eligible[np.argsort(distance[eligible], kind="stable")[: states_per_label // 2]]
        indices += [*nearest, *np.setdiff1d(eligible, nearest)[: states_per_label // 2]]
    return Case(text, candidates[indices], upper_bound[indices] < 0)


def assert_expected_labels(case, labels):
    """Fail with the model's text and each state that has the wrong label."""
    errors = [
        f"false {'safe' if case.unsafe[row] else 'unsafe'}: state {case.states[row].tolist()}, "
        f"margin {labels.margin[row]:g}, failure {labels.failure[row]}"
        for row in np.flatnonzero(labels.unsafe != case.unsafe)
    ]
    if errors:
        summary = f"{len(errors)} of {len(case.states)} labels are wrong"
        raise AssertionError("\n".join([summary, case.text, *errors]))
