"""Generators of models with closed forms. Each takes a random generator and returns a Case."""

import numpy as np
from closed_forms import (
    compute_dubins_time,
    compute_linear_response,
    compute_min_time,
    simulate_delayed_peak,
)
from label_cases import STATES_PER_LABEL, create_case, sample_candidates
from scipy.linalg import block_diag

# A point moves along x at the constant speed v, for 8 s.
TRACK_STATE = "x: {range: [0, 10]}, v: {range: [2, 6]}, y: {range: [-2, 2]}"
TRACK_RANGES = (0, 10), (2, 6), (-2, 2)

# Each means low <= x <= high, except at the two limits.
SPELLINGS = {
    "chain": "{low} <= {x} <= {high}",
    "abs": "abs({x} - {center}) <= {radius}",
    "min": "min({x} - {low}, {high} - {x}) >= 0",
    "max": "max({low} - {x}, {x} - {high}) <= 0",
    "square": "({x} - {center})**2 <= {radius}**2",
    "modulo": "({x} - {low}) % 1000 <= 2 * {radius}",
    "floor": "floor(({x} - {low}) / (2 * {radius})) == 0",
    "sign": "sign({x} - {low}) + sign({high} - {x}) >= 1",
    "product": "({x} >= {low}) * ({x} <= {high}) >= 0.5",
    "sum": "({x} >= {low}) + ({x} <= {high}) >= 1.5",
    "nested_if": "((1 if {x} <= {high} else 0) if {x} >= {low} else 0) >= 0.5",
    "double_negation": "not (not ({x} >= {low}) or not ({x} <= {high}))",
    "scaled": "1e6 * {x} >= 1e6 * {low} and 1e-3 * {x} <= 1e-3 * {high}",
}


def format_band(name, center, radius, spelling="abs"):
    low, high = center - radius, center + radius
    text = SPELLINGS[spelling].format(x=name, center=center, radius=radius, low=low, high=high)
    return f"({text})"


def generate_thin_unsafe_set(rng, relative_width, latched=False):
    """The wide region y >= 1.5 has the lower margin everywhere but near the thin one."""
    center, states = rng.uniform(25, 35), sample_candidates(rng, *TRACK_RANGES)
    condition = f"y >= 0 and ({format_band('x', center, relative_width * center / 2)} or y >= 1.5)"
    x, v, y = states.T
    distance = center * (1 - relative_width / 2) - x - 8 * v
    text = format_reach_model(TRACK_STATE, "x: v, v: 0, y: 0", condition, 8, latched)
    return create_case(text, states, np.minimum(np.maximum(distance, -y), 1.5 - y))


def format_reach_model(state, flow, condition, horizon, latched=False):
    """With `latched`, the condition is a guard that sets a flag, and the flag is unsafe."""
    if not latched:
        return f"state: {{{state}}}\nflow: {{{flow}}}\nunsafe: '{condition}'\nhorizon: {horizon}\n"
    state, flow = state + ", flag: {start: 0, reset: true}", flow + ", flag: 0"
    jumps = f"jumps: [{{when: 'flag == 0 and ({condition})', set: {{flag: 1}}}}]\n"
    return format_reach_model(state, flow, "flag >= 0.5", horizon) + jumps


def generate_thin_flow(rng, relative_width, in_controller=False):
    """Crossing the region adds 4 / v to y, whatever its width."""
    center, states = rng.uniform(25, 35), sample_candidates(rng, *TRACK_RANGES)
    width = relative_width * center
    switch = f"(1 if {format_band('x', center, width / 2)} else 0)"
    flow = f"x: v, v: 0, y: {4 / width} * {'u' if in_controller else switch}"
    text = format_reach_model(TRACK_STATE, flow, "y >= 1.5", 8)
    if in_controller:
        text += f"inputs: {{u: [0, 1]}}\ncontrollers: {{advanced: {{set: {{u: {switch}}}}}}}\n"
    x, v, y = states.T
    crossed_fraction = np.clip((x + 8 * v - center) / width + 0.5, 0, 1)
    return create_case(text, states, 1.5 - y - 4 / v * crossed_fraction)


def generate_thin_property(rng, relative_width, operator):
    center, states = rng.uniform(25, 35), sample_candidates(rng, *TRACK_RANGES)
    radius, (x, v, y) = relative_width * center / 2, states.T
    inside = f"(abs(x - {center}) <= {radius} and y >= 0)"
    outside = f"(abs(x - {center}) > {radius} or y < 0)"
    distance = np.maximum(center - radius - x - 8 * v, -y)
    formula, clearance = {
        "G": (f"G[0,8] {outside}", distance),
        "F": (f"F[0,8] {inside}", -distance),
        "not_F": (f"not (F[0,8] {inside})", distance),
        "U": (f"{outside} U[0,8] (x >= 40)", np.minimum(-y, x + 8 * v - 40)),
    }[operator]
    text = f"state: {{{TRACK_STATE}}}\nflow: {{x: v, v: 0, y: 0}}\nproperty: {formula}\n"
    return create_case(text, states, clearance)


def combine_conditions(rng, conditions):
    """Join pairs of text and truth values into one, by a random tree of operators."""
    if len(conditions) == 1:
        return conditions[0]
    split = rng.integers(1, len(conditions))
    left_text, left = combine_conditions(rng, conditions[:split])
    right_text, right = combine_conditions(rng, conditions[split:])
    template, values = [
        ("({} and {})", left & right),
        ("({} or {})", left | right),
        ("({} and not {})", left & ~right),
        ("(not (not {} and not {}))", left | right),
        ("({} * {} >= 0.5)", left & right),
        ("({} + {} >= 0.5)", left | right),
        ("({} if {} else false)", left & right),
    ][rng.integers(7)]
    return template.format(left_text, right_text), values


def generate_nested_condition(rng):
    """The condition is constant within each of three bands of x, and outside them."""
    while True:
        states = sample_candidates(rng, *TRACK_RANGES)
        x, v, y = states.T[:, :, None]
        centers = np.array([22, 30, 38]) + rng.uniform(-2, 2, 3)
        radii = centers * 10 ** rng.uniform(-5, -2, 3) / 2
        positions = np.hstack([x, np.minimum(centers, x + 8 * v)])
        conditions = [
            (format_band("x", c, r, rng.choice(list(SPELLINGS))), np.abs(positions - c) <= r)
            for c, r in zip(centers, radii, strict=True)
        ]
        conditions += [("(y >= -1)", y >= -1), ("(y <= 0.5)", y <= 0.5), ("(v >= 4)", v >= 4)]
        condition, values = combine_conditions(rng, [conditions[i] for i in rng.permutation(6)])
        distances = np.hstack([np.abs(x + 8 * v - centers) - radii, y + 1, y - 0.5, v - 4])
        is_clear = (np.abs(distances).min(axis=1) > 0.05) & (distances[:, :3].min(axis=1) > 0)
        # A state that is unsafe at the start does not test the bands.
        clearance = np.where(values.any(axis=1), -1, 1) * (is_clear & ~values[:, 0])
        if min((clearance < 0).sum(), (clearance > 0).sum()) >= STATES_PER_LABEL:
            text = format_reach_model(TRACK_STATE, "x: v, v: 0, y: 0", condition, 8)
            return create_case(text, states, clearance)


def generate_spelled_target(rng, spelling, steered):
    """The target is thin in x and in y. If `steered`, a disturbance moves y."""
    center, target_y = rng.uniform(25, 35), rng.uniform(0.1, 0.5)
    radius, radius_y, rate = 10 ** rng.uniform(-3, -1), *((0.02, 0.15) if steered else (0.3, 0))
    bands = (
        format_band("x", center, radius, spelling),
        format_band("y", target_y, radius_y, spelling),
    )
    flow = f"x: v, v: 0, y: {'d' if steered else 0}"
    text = format_reach_model(TRACK_STATE, flow, " and ".join(bands), 8)
    text += f"disturbances: {{d: [{-rate}, {rate}]}}\n" if steered else ""
    states = sample_candidates(rng, *TRACK_RANGES)
    x, v, y = states.T
    exit_time = np.minimum((center + radius - x) / v, 8)
    lateral_distance = np.abs(y - target_y) - radius_y - rate * exit_time
    return create_case(text, states, np.maximum(center - radius - x - 8 * v, lateral_distance))


def generate_linear_plant(rng, state_count, disturbance_count, growth_rates):
    """Oscillating modes, and one real mode if `state_count` is odd, in a random basis."""
    rates = rng.uniform(*growth_rates, (state_count + 1) // 2)
    frequencies = rng.uniform(1, 12, len(rates))
    blocks = [[[rate, w], [-w, rate]] for rate, w in zip(rates, frequencies, strict=True)]
    basis = np.linalg.qr(rng.normal(size=(state_count, state_count)))[0]
    matrix = basis @ block_diag(*blocks)[:state_count, :state_count] @ basis.T
    input_matrix = rng.normal(size=(state_count, disturbance_count))
    rows, forced = compute_linear_response(matrix, input_matrix, np.eye(state_count)[0], 5)
    # The disturbances contribute about as much as the initial state.
    scale = np.linalg.norm(rows, axis=1).max() / forced[-1]
    states = sample_candidates(rng, *[(-1, 1)] * state_count)
    peaks = (np.abs(states @ rows.T) + scale * forced).max(axis=1)
    limit = np.median(peaks)
    names = [f"x{i}" for i in range(state_count)] + [f"d{i}" for i in range(disturbance_count)]
    flow = ",\n  ".join(
        f"x{index}: " + " + ".join(f"{c} * {name}" for c, name in zip(row, names, strict=True))
        for index, row in enumerate(np.hstack([matrix, scale * input_matrix]))
    )
    state = ", ".join(f"{name}: {{range: [-1, 1]}}" for name in names[:state_count])
    disturbances = ", ".join(f"{name}: [-1, 1]" for name in names[state_count:])
    text = format_reach_model(state, flow, f"abs(x0) >= {limit}", 5)
    return create_case(
        f"{text}disturbances: {{{disturbances}}}\n", states, 1 - peaks / limit, gap=0.01
    )


def generate_steered_integrator(rng, unlike_scales=False, latched=False):
    """A double integrator must reach a small box of position and velocity within 3 s."""
    x_unit, v_unit, a_unit = rng.permutation([1e-3, 1e2, 1e6]) if unlike_scales else (1, 1, 1)
    target_x, target_v, radius = *rng.uniform(-0.5, 0.5, 2), rng.uniform(0.01, 0.05)
    state = (
        f"x: {{range: [{-3 * x_unit}, {3 * x_unit}]}}, v: {{range: [{-2 * v_unit}, {2 * v_unit}]}}"
    )
    bands = [
        format_band(name, target * unit, radius * unit)
        for name, target, unit in (("x", target_x, x_unit), ("v", target_v, v_unit))
    ]
    flow = f"x: {x_unit / v_unit} * v, v: {v_unit / a_unit} * a"
    text = format_reach_model(state, flow, " and ".join(bands), 3, latched)
    text += f"inputs: {{a: [{-a_unit}, {a_unit}]}}\n"
    states, offsets = sample_candidates(rng, (-3, 3), (-2, 2)), np.linspace(-2, 2, 17) * radius
    # The minimum over a grid on a box of twice the size is below that over the target.
    times = [
        compute_min_time(*states.T, target_x + a, target_v + b) for a in offsets for b in offsets
    ]
    center_time = compute_min_time(*states.T, target_x, target_v)
    return create_case(text, states * [x_unit, v_unit], np.min(times, axis=0) - 3, center_time - 3)


def generate_steered_car(rng, latched=False):
    radius = rng.uniform(0.02, 0.1)
    state = "x: {range: [-5, 5]}, y: {range: [-5, 5]}, h: {range: [-pi, pi], wrap: true}"
    flow, condition = "x: cos(h), y: sin(h), h: w", f"hypot(x, y) <= {radius}"
    text = format_reach_model(state, flow, condition, 5, latched) + "inputs: {w: [-1, 1]}\n"
    states = sample_candidates(rng, (-5, 5), (-5, 5), (-np.pi, np.pi))
    x, y, heading = states.T
    return create_case(
        text, states, np.hypot(x, y) - radius - 5, compute_dubins_time(x, y, heading) - 5
    )


def generate_unknown_constant(rng, hidden, shape):
    """The constant p, a hidden variable or a parameter, sets the rate of x for 2 s."""
    high, worst, frequency = rng.uniform(0.8, 1.2), rng.uniform(0.55, 0.7), rng.uniform(3, 6)
    rate, rise = {
        "monotonic": ("p / 2", high),
        "interior": (f"0.5 * exp(-((p - {worst}) / 0.05)**2)", 1),
        # A p that varied in time would raise x about 4 times as far, or more.
        "oscillating": (f"p * {frequency} * cos({frequency} * clock)", high),
    }[shape]
    state, flow = "x: {range: [-2, 2]}, clock: {start: 0, reset: true}", f"x: {rate}, clock: 1"
    if hidden:
        text = format_reach_model(
            f"{state}, p: {{start: [0, {high}]}}", f"{flow}, p: 0", "x >= 2", 2
        )
    else:
        text = format_reach_model(state, flow, "x >= 2", 2)
        text += f"parameters: {{p: {{default: 0.1, range: [0, {high}]}}}}\n"
    states = sample_candidates(rng, (-2, 2))
    return create_case(text, states, 2 - states[:, 0] - rise)


def generate_compensated_parameter(rng):
    """The baseline cancels the drift p, but may know only its default."""
    high, latency = rng.uniform(0.6, 0.9), rng.uniform(0.1, 0.3)
    text = f"""
state: {{x: {{range: [-2, 2]}}}}
parameters: {{p: {{default: 0.3, range: [0, {high}]}}}}
inputs: {{u: [0, 1]}}
flow: {{x: p - u}}
unsafe: x >= 2
controllers: {{baseline: {{set: {{u: p}}, feedback: true_state}}}}
takeover: {{latency: {latency}, horizon: 2}}
"""
    states = sample_candidates(rng, (-2, 2))
    return create_case(text, states, 2 - states[:, 0] - high * latency - (high - 0.3) * 2)


def generate_early_takeover(rng):
    """The point stops at the takeover, and must not stop near 0."""
    latency, age, radius = rng.uniform(0.6, 1), rng.uniform(0.05, 0.15), rng.uniform(0.005, 0.03)
    text = f"""
state: {{x: {{range: [-1.5, 0.5]}}, clock: {{start: 0, reset: true}}}}
inputs: {{u: [0, 1]}}
flow: {{x: u, clock: 1}}
unsafe: abs(x) <= {radius} and clock >= 1.5
controllers: {{baseline: {{set: {{u: 0}}}}}}
takeover: {{latency: {latency}, age: {age}, horizon: 2, given: [u]}}
"""
    states = sample_candidates(rng, (-1.5, 0.5), (0, 1))
    x, command = states.T
    return create_case(text, states, np.maximum(x, -x - age - command * (latency - age)) - radius)


def generate_input_delay(rng, given=False, sampled=False):
    """A cart accelerates until the baseline's first command has passed the input's delay."""
    latency, age, delay, period = rng.uniform([0.2, 0.05, 0.05, 0.05], [0.4, 0.15, 0.4, 0.2])
    baseline = "-1 - v**2" if sampled else -1  # the period of a constant baseline has no effect
    text = f"""
state: {{gap: {{range: [0, 5]}}, v: {{range: [0, 2]}}}}
inputs: {{a: {{range: [-1, 1], delay: {delay}}}}}
flow: {{gap: -v, v: a}}
unsafe: gap <= 0
controllers: {{baseline: {{set: {{a: {baseline}}}{f", period: {period}" if sampled else ""}}}}}
takeover: {{latency: {latency}, horizon: 5{f", age: {age}, given: [a]" if given else ""}}}
"""
    states = sample_candidates(rng, (0, 5), (0, 2), (-1, 1))
    gap, speed, command = states.T
    phases = [(delay + age, 1), (latency - age, command if given else 1), (period * sampled, 1)]
    times, clearance = np.linspace(0, 1, 101)[:, None], gap
    for duration, acceleration in phases:
        gaps = gap - speed * times * duration - acceleration * (times * duration) ** 2 / 2
        gap, speed = gaps[-1], speed + acceleration * duration
        clearance = np.minimum(clearance, gaps.min(axis=0))
    clearance = np.minimum(clearance, gap - np.maximum(speed, 0) ** 2 / 2)
    return create_case(text, states if given else states[:, :2], clearance)


def generate_baseline_feedback(rng, feedback="readings", delayed=False, sampled=False):
    """The baseline moves x to `goal`, at a speed of at most 1. The wall is at 1."""
    error, latency, gain = rng.uniform(0.08, 0.15), rng.uniform(0.05, 0.1), rng.uniform(20, 40)
    delay, period = rng.integers(5, 10, 2) / 50 * [delayed, sampled]
    text = f"""
state: {{x: {{range: [-0.5, 1], error: {error}}}, goal: {{range: [0, 1.2]}}}}
inputs: {{u: [-1, 1]}}
flow: {{x: u, goal: 0}}
unsafe: x >= 1
controllers:
  baseline:
    set: {{u: {gain} * (goal - x)}}
    feedback: {feedback}
    delay: {delay}
    {f"period: {period}" if sampled else ""}
takeover: {{latency: {latency}, horizon: 3}}
"""
    states = sample_candidates(rng, (-0.5, 1), (0, 1.2))
    x, goal = states.T
    bias = error if feedback == "readings" else 0
    first_peak = x + error + latency + period
    # x rises only on a reading below `goal`, which is at most delay + period old. A reading from
    # before time 0 is unknown, so any command can act until `delay` has passed.
    max_peak = np.maximum(first_peak + max(delay - latency, 0), goal + bias + delay + period)
    simulated_peaks = [
        simulate_delayed_peak(x + offset, goal, gain, bias, delay, period, 2.5)
        for offset in np.linspace(-error, error, 5)
    ]
    return create_case(
        text, states, 1 - max_peak, 1 - np.max([first_peak, *simulated_peaks], axis=0)
    )


def generate_bouncing_ball(rng):
    """The worst disturbance pushes down in the fall and up in the rise. Later bounces are lower."""
    force, height_ratio = rng.uniform(0.5, 1), rng.uniform(0.75, 0.9)
    restitution = np.sqrt(height_ratio * (9.81 - force) / (9.81 + force))
    state = "y: {range: [0.5, 1]}, v: {range: [-7, 0]}"
    text = format_reach_model(state, "y: v, v: d - 9.81", "y >= 1.5", 1.2)
    text += f"disturbances: {{d: [{-force}, {force}]}}\n"
    text += f"jumps: [{{when: y <= 0 and v < 0, set: {{v: -{restitution} * v}}}}]\n"
    states = sample_candidates(rng, (0.5, 1), (-7, 0))
    y, v = states.T
    return create_case(text, states, 1.5 - height_ratio * (y + v**2 / (2 * (9.81 + force))))


def generate_relay(rng):
    """The worst disturbance slows each rise and speeds up each fall, to maximize the time on."""
    force, horizon = rng.uniform(0.2, 0.4), 12
    text = f"""
state: {{x: {{range: [-1, 1]}}, energy: {{range: [0, 5]}}, heating: {{start: 1, reset: true}}}}
disturbances: {{d: [{-force}, {force}]}}
flow: {{x: 2 * heating - 1 + d, energy: heating, heating: 0}}
jumps:
  - {{when: heating == 1 and x >= 1, set: {{heating: 0}}}}
  - {{when: heating == 0 and x <= -1, set: {{heating: 1}}}}
unsafe: energy >= 10
horizon: {horizon}
"""
    states = sample_candidates(rng, (-1, 1), (0, 5))
    x, energy = states.T
    on_duration, off_duration = 2 / (1 - force), 2 / (1 + force)
    cycle_count, remainder = np.divmod(horizon - (1 - x) / (1 - force), on_duration + off_duration)
    off_time = cycle_count * off_duration + np.minimum(remainder, off_duration)
    return create_case(text, states, 10 - energy - (horizon - off_time), gap=0.05)
