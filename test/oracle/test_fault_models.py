"""The oracle against closed forms, on models with thin regions or a worst run that is hard to find."""

import numpy as np
import pytest
from closed_forms import compute_dubins_time, compute_linear_response, compute_min_time
from label_cases import assert_expected_labels, create_case, sample_candidates

from npm_monitor.model.file import load_model
from npm_monitor.oracle.oracle import Oracle
from paths import ROOT

MODEL_DIRECTORY = ROOT / "test/models"
DETERMINISTIC_MODELS = "mast", "rare_mast", "trip_bar", "ice_patch", "stl_wall"


def compute_mast_clearance(x, y, z, v, radius=0.5):
    """Every state passes x = 40 within the horizon."""
    return (np.maximum(z - 10, np.minimum(np.abs(y) - radius, 1.5 - y)),)


def compute_ice_patch_clearance(x, v):
    """The car travels the 1 m of ice without braking."""
    stop = x + v**2 / 12
    return (100 - np.where(stop > 50, stop + 1, stop),)


def compute_resonance_clearance(x, u, frequency, damping, force):
    omega = 2 * np.pi * frequency
    matrix, input_matrix = omega * np.array([[0, 1], [-1, -2 * damping]]), [[0], [omega * force]]
    rows, forced = compute_linear_response(matrix, np.array(input_matrix), [1, 0], 10, 10_000)
    peaks = [(np.abs(rows @ state) + forced).max() for state in zip(x, u, strict=True)]
    return (2 * (1 - np.array(peaks)),)  # so that the gap of 0.02 is 1% of the limit


def compute_dubins_clearance(x, y, heading):
    # While the heading turns by less than pi, the car advances at least sin(t) along its first
    # heading. After that it has at most 6 - pi seconds to go backward.
    distance_behind = x * np.cos(heading) + y * np.sin(heading)
    return distance_behind - (6 - np.pi) - 0.05, compute_dubins_time(x, y, heading) - 6


def compute_unlike_scales_clearance(x, rpm):
    v = rpm / 1000
    lower_times, upper_times = (
        [compute_min_time(x, v, position, speed) for position in positions for speed in speeds]
        for positions, speeds in (
            (np.linspace(9.9, 10.1, 9), np.linspace(2.95, 6, 62)),
            ([10], np.linspace(3.02, 6, 60)),
        )
    )
    return np.min(lower_times, axis=0) - 8, np.min(upper_times, axis=0) - 8


def compute_crossing_clearance(x, v, cmd):
    """The stopping point is between that of the hardest braking and that of full acceleration."""
    nearest, farthest = x + v**2 / 2, x + 0.5 * v + 0.125 + (v + 0.5) ** 2 / 2 + 0.005
    # An immediate takeover is a witness. It stops at most 5 mm beyond `nearest`.
    return np.maximum(nearest - 0.16, -0.15 - farthest), np.abs(nearest) - 0.145


# For each model: the ranges to sample, and the function of their columns that bounds the clearance.
CLOSED_FORMS = {
    "mast": ([(0, 20), (-2, 2), (2, 14), (5, 15)], compute_mast_clearance),
    "rare_mast": (
        [(0, 20), (-2, 2), (2, 14), (5, 15)],
        lambda *columns: compute_mast_clearance(*columns, radius=0.3),
    ),
    "trip_bar": ([(0, 10), (2, 6), (0.15, 1)], lambda x, v, charge: (29.9 - x - 8 * v,)),
    "ice_patch": ([(0, 40), (20, 35)], compute_ice_patch_clearance),
    "stl_wall": ([(0, 20), (-2, 2), (5, 30)], lambda x, y, v: (np.abs(y) - 1,)),
    "resonance_5hz": (
        [(-0.7, 0.7)] * 2,
        lambda x, u: compute_resonance_clearance(x, u, 5, 0.002, 0.005),
    ),
    "resonance_1hz_20forces": (
        [(-0.7, 0.7)] * 2,
        lambda x, u: compute_resonance_clearance(x, u, 1, 0.01, 20 * 0.00125),
    ),
    "dubins": ([(-4, 4), (-4, 4), (-np.pi, np.pi)], compute_dubins_clearance),
    "unlike_scales": ([(0, 12), (-2000, 3000)], compute_unlike_scales_clearance),
    "crossing": ([(-5, 2), (0, 2), (0, 2)], compute_crossing_clearance),
}


def create_fault_case(name):
    ranges, compute_bounds = CLOSED_FORMS[name]
    states = sample_candidates(np.random.default_rng(1), *ranges)
    text = (MODEL_DIRECTORY / f"{name}.yaml").read_text()
    states_per_label = 200 if name in DETERMINISTIC_MODELS else 16
    return create_case(text, states, *compute_bounds(*states.T), states_per_label=states_per_label)


@pytest.mark.parametrize("name", CLOSED_FORMS)
def test_labels_match_the_closed_form(name):
    case = create_fault_case(name)
    oracle = Oracle(load_model(MODEL_DIRECTORY / f"{name}.yaml"))
    assert_expected_labels(case, oracle.label(case.states))


def test_the_label_command_finds_rare_unsafe_rows_among_many_safe_ones(npm, tmp_path):
    rng, path = np.random.default_rng(1), tmp_path / "states.csv"
    unsafe_states = sample_candidates(rng, (0, 20), (-0.25, 0.25), (2, 9), (5, 15))[:20]
    safe_states = [sample_candidates(rng, (0, 20), (-100, -1), (2, 120), (5, 15)) for _ in range(5)]
    for states in (unsafe_states, np.vstack([unsafe_states, *safe_states])):
        np.savetxt(path, states, delimiter=",", header="x,y,z,v", comments="")
        rows = npm("label", MODEL_DIRECTORY / "rare_mast.yaml", path).rows()
        unsafe_rows = [index for index, row in enumerate(rows) if float(row["margin"]) <= 0]
        assert unsafe_rows == list(range(20))
