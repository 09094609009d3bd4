"""Check what `saturate` asserts: that states beyond a limit are no less safe than on its face."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from npm_monitor.errors import InputError
from npm_monitor.model.domain import Domain
from npm_monitor.model.sampling import filter_in_domain
from npm_monitor.oracle.oracle import Oracle
from npm_monitor.util.arrays import Floats
from npm_training.calibration.checks import ConclusiveOracle, format_state
from npm_training.labelling.labeller import Labeller, Samples

MIN_FACE_STATE_COUNT = 32  # for each limit, whatever the requested count
# Beyond the limit, in widths of the range. Distances are log-uniform between these.
MIN_DISTANCE, MAX_DISTANCE = 0.01, 10.0
_MAX_SAMPLING_ROUNDS = 4  # for a face on which few states are safe


def check_saturation(
    oracle: Oracle, labeller: Labeller, count: int, allowed_margin: float = 0
) -> int:
    """Raise an error if a state is unsafe although its clamped reading has over `allowed_margin`.

    Label about `count` states beyond the limits, and return how many had a conclusive result.
    """
    faces = [
        (index, limit)
        for index, variable in enumerate(oracle.domain.variables)
        for limit in variable.clamp
        if math.isfinite(limit)
    ]
    checked_count = 0
    for index, limit in faces:
        face_count = max(count // len(faces), MIN_FACE_STATE_COUNT)
        safe = _sample_safe_face_states(labeller, index, limit, face_count)
        safe = safe.take(safe.margins > allowed_margin)
        states = _sample_states_beyond(oracle, safe, index, face_count, labeller.rng)
        if labeller.remaining_budget <= len(states):
            name = oracle.domain.names[index]
            raise oracle.model.create_error(
                f"state.{name}.saturate", "too few labels are left to check it; allow more --labels"
            )
        beyond = labeller.label(states, source=ConclusiveOracle(oracle))
        if (beyond.margins < -oracle.plan.tolerance).any():
            raise _create_saturation_error(oracle, beyond, index, limit)
        checked_count += int(np.count_nonzero(~np.isnan(beyond.margins)))
    return checked_count


def _sample_safe_face_states(labeller: Labeller, index: int, limit: float, count: int) -> Samples:
    """Return safe states whose variable `index` is at `limit`, by increasing margin."""
    safe = Samples(np.empty((0, len(labeller.domain.names))), np.empty(0))
    for _ in range(_MAX_SAMPLING_ROUNDS):
        states = labeller.sample_states(count)
        states[:, index] = limit
        samples = labeller.label(filter_in_domain(labeller.domain, states))
        safe = safe.join(samples.take(~samples.unsafe))
        if 2 * safe.size >= count:
            break
    return safe.take(np.argsort(safe.margins))


def _sample_states_beyond(
    oracle: Oracle, safe: Samples, index: int, count: int, rng: np.random.Generator
) -> Floats:
    """Move states outwards in variable `index`, and in half of their other saturated variables."""
    if not safe.size:
        return safe.states
    states = safe.states[(safe.size * rng.random(count) ** 2).astype(int)]  # favours small margins
    return move_beyond_limits(oracle, states, rng, index)


def move_beyond_limits(
    oracle: Oracle, states: Floats, rng: np.random.Generator, index: int | None = None
) -> Floats:
    """Move half of the saturated readings outwards, and all of variable `index`."""
    moved, variables = states.copy(), list(oracle.domain.variables)
    for column, variable in enumerate(variables):
        if variable.saturate:
            (low, high), width = variable.clamp, variable.high - variable.low
            directions = (states[:, column] >= high).astype(float) - (states[:, column] <= low)
            is_moved = (column == index) | (rng.random(len(states)) < 0.5)
            distances = rng.permutation(np.geomspace(MIN_DISTANCE, MAX_DISTANCE, len(states)))
            moved[:, column] += is_moved * directions * distances * width
            variables[column] = replace(variable, low=-math.inf, high=math.inf, saturate=None)
    for is_outside, _ in Domain(variables, oracle.model.start_invariant).find_faults(moved):
        moved[is_outside] = states[is_outside]
    return moved


def _create_saturation_error(
    oracle: Oracle, beyond: Samples, index: int, limit: float
) -> InputError:
    unsafe = beyond.take(beyond.margins < -oracle.plan.tolerance)
    # Prefer a state that is beyond this limit alone, and then the nearest.
    is_clamped = oracle.domain.normalize_states(unsafe.states) != unsafe.states
    row = np.lexsort((np.abs(unsafe.states[:, index] - limit), is_clamped.sum(axis=1)))[0]
    names, state = oracle.domain.names, unsafe.states[row]
    clamped = oracle.domain.normalize_states(state[None])[0]
    clamped_names = [name for name, flag in zip(names, is_clamped[row], strict=True) if flag]
    return oracle.model.create_error(
        f"state.{names[index]}.saturate",
        f"states beyond the limit {limit:g} are less safe than on it: "
        f"{format_state(names, state)} is unsafe, with a margin of {unsafe.margins[row]:.3g}, but "
        f"the monitor would clamp it to {format_state(clamped_names, clamped[is_clamped[row]])}, "
        f"which is safe ({unsafe.size} of {beyond.size} states are like it). Widen the range to "
        "include such states, or remove 'saturate' on that side so that they are rejected",
    )
