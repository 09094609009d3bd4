import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npm_monitor.errors import InputError
from npm_monitor.model.domain import Domain
from npm_training.calibration.coverage import compute_covered_ranges, compute_support_arrays
from npm_training.labelling.data import LabelledData
from npm_training.labelling.labeller import Samples

OUT_OF_SUPPORT_REASON = "outside the domain: far from the data"


def compute_support(states):
    names = [f"v{i}" for i in range(states.shape[1])]
    data = LabelledData.from_samples("test", names, Samples(states, np.ones(len(states))), None)
    variables = compute_covered_ranges(data, None)
    return variables, compute_support_arrays(data, variables, np.random.default_rng(0))


def create_domain(states):
    variables, arrays = compute_support(states)
    return Domain(variables, arrays=arrays)


def compute_outside_mask(domain, states):
    return np.any(
        [np.zeros(len(states), bool), *(rows for rows, _ in domain.find_faults(states))], 0
    )


def map_to_ring(u):
    radius = 0.9 + 0.1 * u[:, 1]
    return np.c_[radius * np.cos(7 * u[:, 0]), radius * np.sin(7 * u[:, 0]), u[:, 2:]]


def map_to_gap(u):
    return np.c_[0.7 * u[:, 0] + 0.3 * (u[:, 0] > 0.5), u[:, 1:]]


def map_to_plane(u):
    return np.c_[u[:, :3].mean(axis=1) + 0.02 * u[:, 5], u[:, :5]]


@pytest.mark.parametrize(
    ("shape", "hole"),
    [
        (map_to_ring, [0, 0, 0.5, 0.5, 0.5, 0.5]),
        (map_to_gap, [0.5] * 6),
        (map_to_plane, [0.7, 0.4, 0.4, 0.4, 0.5, 0.5]),
        (lambda u: map_to_gap(u)[:, :1], [0.5]),
    ],
)
def test_a_hole_in_the_bounding_box_is_rejected_and_fresh_states_are_not(shape, hole):
    rng = np.random.default_rng(1)
    domain = create_domain(shape(rng.random((10_000, 6))))
    assert domain.find_fault(hole) == OUT_OF_SUPPORT_REASON
    assert compute_outside_mask(domain, np.array([hole])).all()
    assert compute_outside_mask(domain, shape(rng.random((20_000, 6)))).mean() < 1e-3


@pytest.mark.parametrize("width", [1, 2, 6, 29])
def test_uniform_data_covers_its_box_at_no_cost(width):
    rng = np.random.default_rng(2)
    variables, arrays = compute_support(rng.random((5000, width)))
    assert not compute_outside_mask(
        Domain(variables, arrays=arrays), rng.random((20_000, width))
    ).any()
    assert len(arrays["support_grids"]) == len(arrays["support_centres"]) == 0


def test_a_sweep_covers_the_states_between_its_values():
    sweep = np.stack(np.meshgrid(*[np.linspace(0, 1, 5)] * 5), -1).reshape(-1, 5)
    assert not compute_outside_mask(
        create_domain(sweep), np.random.default_rng(3).random((5000, 5))
    ).any()


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(1, 4), st.integers(1, 800), st.integers(0, 100))
def test_all_data_is_covered_and_single_and_batch_checks_agree(width, count, seed):
    rng = np.random.default_rng(seed)
    states = rng.normal(size=(count, width)) ** 3 @ rng.normal(size=(width, width))
    domain = create_domain(states)
    assert not compute_outside_mask(domain, states).any()
    probes = rng.uniform(states.min(axis=0) - 1, states.max(axis=0) + 1, (200, width))
    probes[:3, 0] = np.nan, np.inf, 1e308
    assert [bool(domain.find_fault(p)) for p in probes.tolist()] == compute_outside_mask(
        domain, probes
    ).tolist()


def test_invalid_support_arrays_are_rejected():
    variables, arrays = compute_support(map_to_gap(np.random.default_rng(4).random((5000, 2))))
    for name in arrays:
        with pytest.raises(InputError, match="support arrays"):
            Domain(variables, arrays=arrays | {name: np.full((1, 4), 9.0)})
