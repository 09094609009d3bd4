"""The oracle against generated models with closed forms: no false safe, and no false unsafe.

NPM_MONITOR_TEST_SEEDS sets the number of seeds for each family; the default is 1.
"""

import os
import zlib
from functools import partial

import model_generators as generators
import numpy as np
import pytest
from label_cases import assert_expected_labels

from handmade import parse_model_text
from npm_monitor.oracle.oracle import Oracle

SEEDS = range(int(os.environ.get("NPM_MONITOR_TEST_SEEDS", "1")))
RELATIVE_WIDTHS = 1e-5, 1e-4, 1e-3, 1e-2, 1e-1  # of the distance travelled

THIN_FAMILIES = {
    "unsafe_set": generators.generate_thin_unsafe_set,
    "G": partial(generators.generate_thin_property, operator="G"),
    "U": partial(generators.generate_thin_property, operator="U"),
    "flow": generators.generate_thin_flow,
    "not_F": partial(generators.generate_thin_property, operator="not_F"),
    "guard": partial(generators.generate_thin_unsafe_set, latched=True),
    "controller": partial(generators.generate_thin_flow, in_controller=True),
    "F": partial(generators.generate_thin_property, operator="F"),
}
STABLE, LIGHTLY_DAMPED, UNSTABLE = (-1, -0.3), (-0.05, -0.005), (0.05, 0.3)  # growth rates, 1/s
FAMILIES = {
    **{f"nested_{index}": generators.generate_nested_condition for index in range(3)},
    "linear_2x1_lightly_damped": lambda rng: generators.generate_linear_plant(
        rng, 2, 1, LIGHTLY_DAMPED
    ),
    "linear_3x4_stable": lambda rng: generators.generate_linear_plant(rng, 3, 4, STABLE),
    "linear_5x12_unstable": lambda rng: generators.generate_linear_plant(rng, 5, 12, UNSTABLE),
    "linear_6x30_lightly_damped": lambda rng: generators.generate_linear_plant(
        rng, 6, 30, LIGHTLY_DAMPED
    ),
    "steering": generators.generate_steered_integrator,
    "steering_unlike_scales": partial(generators.generate_steered_integrator, unlike_scales=True),
    "steering_latched": partial(generators.generate_steered_integrator, latched=True),
    "car": generators.generate_steered_car,
    "car_latched": partial(generators.generate_steered_car, latched=True),
    **{
        f"{kind}_{shape}": partial(
            generators.generate_unknown_constant, hidden=kind == "hidden", shape=shape
        )
        for kind in ("hidden", "parameter")
        for shape in ("monotonic", "interior", "oscillating")
    },
    "parameter_in_baseline": generators.generate_compensated_parameter,
    "early_takeover": generators.generate_early_takeover,
    "input_delay": generators.generate_input_delay,
    "input_delay_given": partial(generators.generate_input_delay, given=True),
    "input_delay_period": partial(generators.generate_input_delay, sampled=True),
    "baseline_true_state": partial(generators.generate_baseline_feedback, feedback="true_state"),
    "baseline_true_state_delay": partial(
        generators.generate_baseline_feedback, feedback="true_state", delayed=True
    ),
    "baseline_error": generators.generate_baseline_feedback,
    "baseline_error_delay": partial(generators.generate_baseline_feedback, delayed=True),
    "baseline_error_delay_period": partial(
        generators.generate_baseline_feedback, delayed=True, sampled=True
    ),
    "bouncing_ball": generators.generate_bouncing_ball,
    "relay": generators.generate_relay,
}


def create_rng(family, seed):
    return np.random.default_rng([zlib.crc32(family.encode()), seed])


def check_case(case):
    oracle = Oracle(parse_model_text(case.text))
    assert_expected_labels(case, oracle.label(case.states))
    assert_expected_labels(case, oracle.label(case.states, sign_only=True))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("family", THIN_FAMILIES)
def test_no_step_passes_over_a_thin_region(family, seed):
    width = RELATIVE_WIDTHS[(list(THIN_FAMILIES).index(family) + seed) % len(RELATIVE_WIDTHS)]
    check_case(THIN_FAMILIES[family](create_rng(family, seed), width))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("family", FAMILIES)
def test_labels_match_the_closed_form(family, seed):
    check_case(FAMILIES[family](create_rng(family, seed)))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("steered", [False, True], ids=["deterministic", "steered"])
@pytest.mark.parametrize("spelling", generators.SPELLINGS)
def test_equivalent_spellings_give_the_same_labels(spelling, steered, seed):
    """Every spelling has the same target, states and expected labels."""
    check_case(generators.generate_spelled_target(create_rng("spelling", seed), spelling, steered))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("family", ["nested_0", "linear_3x4_stable", "car", "bouncing_ball"])
def test_a_label_depends_on_neither_the_other_rows_nor_sign_only(family, seed):
    rng = create_rng(family, seed)
    case = FAMILIES[family](rng)
    oracle = Oracle(parse_model_text(case.text))
    # Interpolation between the two labels' states adds some that are near the boundary.
    weights = rng.uniform(size=(len(case.states), 1))
    states = np.vstack([case.states, weights * case.states + (1 - weights) * case.states[::-1]])
    labels, message = oracle.label(states), f"{case.text}\nstates: {states.tolist()}"
    for rows in (rng.permutation(len(states)), rng.integers(len(states), size=19), [0], [-1]):
        np.testing.assert_allclose(
            oracle.label(states[rows]).margin, labels.margin[rows], rtol=1e-9, err_msg=message
        )
    np.testing.assert_array_equal(
        oracle.label(states, sign_only=True).unsafe, labels.unsafe, err_msg=message
    )
