"""Train monitors for models with a known fault, and run them in an independent closed loop.

Each model must be refused or have no violation. With its remedy, it must train and have none.
The plants, baselines and switch are written here in numpy; only the verdicts come from the package.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from common import Row, print_rows
from npm_monitor import Monitor

MODEL_DIRECTORY = Path(__file__).resolve().parents[1] / "test/models"
MISSION_COUNT = 1500
STEP = 0.002  # s
MONITOR_PERIOD_STEPS = 5
DRIVE_DURATION, SETTLE_DURATION = 5, 5  # s; every monitor has stopped after the first


@dataclass(frozen=True)
class Plant:
    """The functions take one array for each variable, with an element for each mission."""

    start: dict  # the initial range of each variable
    errors: dict  # the maximum reading error of each variable that has one
    input_range: tuple
    compute_flow: Callable  # of the state, the input, and the disturbance or parameter
    compute_baseline: Callable  # of the readings
    is_unsafe: Callable  # of the state
    velocity_index: int  # the variable whose sign the resonant signals follow
    disturbance_range: tuple = (0, 0)
    is_parameter: bool = False  # the disturbance is constant within a mission


@dataclass(frozen=True)
class Variant:
    model: str
    plant: Plant
    replacements: dict = field(default_factory=dict)  # in the text of the model file
    train_options: tuple = ()


def compute_cartpole_flow(x, angle, v, rate, force, _):
    sin, cos = np.sin(angle), np.cos(angle)
    common_term = (force + 0.05 * rate**2 * sin) / 1.1
    angular_acceleration = (9.8 * sin - cos * common_term) / (0.5 * (4 / 3 - 0.1 * cos**2 / 1.1))
    return v, rate, common_term - 0.05 * angular_acceleration * cos / 1.1, angular_acceleration


CROSSING = Plant(
    start={"x": (-5, -0.5), "v": (0, 2)},
    errors={},
    input_range=(0, 2),
    compute_flow=lambda x, v, command, _: (v, np.clip(10 * (command - v), -1, 1)),
    compute_baseline=lambda x, v: 0 * x,
    is_unsafe=lambda x, v: (np.abs(x) <= 0.15) & (v <= 0.05),
    velocity_index=1,
)
PENDULUM_MOTOR = Plant(
    start={"angle": (-0.1, 0.1), "rate": (0, 0), "motor": (0, 0)},
    errors={"angle": 0.005},
    input_range=(-3, 3),
    compute_flow=lambda angle, rate, motor, torque, wind: (
        rate,
        4.9 * np.sin(angle) + motor + wind,
        (torque - motor) / 0.08,
    ),
    compute_baseline=lambda angle, rate, motor: -20 * angle - 6 * rate,
    is_unsafe=lambda angle, *_: np.abs(angle) >= 0.5,
    velocity_index=1,
    disturbance_range=(-0.2, 0.2),
)
PENDULUM_SLOW = replace(
    PENDULUM_MOTOR,
    start={"angle": (-0.1, 0.1), "rate": (0, 0)},
    compute_flow=lambda angle, rate, torque, wind: (rate, 4.9 * np.sin(angle) + torque + wind),
    compute_baseline=lambda angle, rate: -40 * angle - 6 * rate,
)
CARTPOLE = Plant(
    start={"x": (-0.3, 0.3), "th": (-0.05, 0.05), "v": (0, 0), "w": (0, 0)},
    errors={"x": 0.0005, "th": 0.0015},
    input_range=(-10, 10),
    compute_flow=compute_cartpole_flow,
    compute_baseline=lambda x, angle, v, rate: 4.47 * x + 54.7 * angle + 7.08 * v + 13.9 * rate,
    is_unsafe=lambda x, angle, *_: (np.abs(x) >= 1) | (np.abs(angle) >= 0.4),
    velocity_index=2,
)
BASELINE_BIAS = Plant(
    start={"x": (0.1, 0.3)},
    errors={"x": 0.15},
    input_range=(-1, 1),
    compute_flow=lambda x, speed, _: (speed,),
    compute_baseline=lambda x: 5 * (0.9 - x),
    is_unsafe=lambda x: x >= 1,
    velocity_index=0,
)
UNKNOWN_MASS = Plant(
    start={"z": (1, 2), "v": (0, 0)},
    errors={},
    input_range=(0, 1),
    compute_flow=lambda z, v, throttle, mass: (
        v,
        np.interp(throttle, [0, 0.25, 0.5, 0.75, 1], [0, 2, 7, 14, 19]) / mass - 9.81,
    ),
    compute_baseline=lambda z, v: 0.6 + 0.5 * (1.5 - z) - 0.3 * v,
    is_unsafe=lambda z, v: (z <= 0) | (z >= 3),
    velocity_index=1,
    disturbance_range=(0.8, 1.3),
    is_parameter=True,
)

VARIANTS = {
    "crossing": Variant("crossing", CROSSING),
    "crossing_remedy": Variant(  # the baseline clears the doorway
        "crossing",
        replace(CROSSING, compute_baseline=lambda x, v: 1.0 * (np.abs(x) <= 0.5)),
        {"{cmd: 0}": "{cmd: 1 if abs(x) <= 0.5 else 0}"},
    ),
    "pendulum_motor": Variant("pendulum_motor", PENDULUM_MOTOR),
    "pendulum_motor_remedy": Variant(
        "pendulum_motor",
        PENDULUM_MOTOR,
        {"{start: 0}": "{start: [-3, 3]}", "    set:": "    delay: 0.02\n    set:"},
    ),
    "cartpole_hidden": Variant("cartpole_hidden", CARTPOLE),
    "cartpole_hidden_remedy": Variant(
        "cartpole_hidden",
        CARTPOLE,
        {"v: {start: 0}": "v: {range: [-2, 2]}", "w: {start: 0}": "w: {range: [-3, 3]}"},
    ),
    "pendulum_slow": Variant("pendulum_slow", PENDULUM_SLOW),
    "pendulum_slow_remedy": Variant(
        "pendulum_slow",
        PENDULUM_SLOW,
        {
            "    set:": "    delay: 0.03\n    set:",
            "delay: 0.13": "delay: 0.02",
            "latency: 0.25": "latency: 0.15",
        },
    ),
    "baseline_bias": Variant("baseline_bias", BASELINE_BIAS),
    "baseline_bias_remedy": Variant(
        "baseline_bias",
        replace(BASELINE_BIAS, compute_baseline=lambda x: 5 * (0.6 - x)),
        {"5*(0.9 - x)": "5*(0.6 - x)"},
    ),
    "unknown_mass": Variant("unknown_mass", UNKNOWN_MASS),
    "unknown_mass_remedy": Variant(
        "unknown_mass",
        replace(UNKNOWN_MASS, disturbance_range=(1.3, 1.3)),
        train_options=("--set", "m=1.3"),
    ),
}


class BangBangSignal:
    """A value at one limit of a range, for each mission.

    It is constant, switches at random, or follows or opposes the sign of a velocity.
    """

    def __init__(self, rng, low, high, is_constant=False):
        self.rng, self.low, self.high = rng, low, high
        self.is_high = rng.random(MISSION_COUNT) < 0.5
        self.switch_rate = rng.choice([0] if is_constant else [0, 0, 1, 5], MISSION_COUNT)  # 1/s
        self.velocity_sign = rng.choice([0] if is_constant else [0, 0, 0, 1, -1], MISSION_COUNT)

    def advance(self, velocity):
        self.is_high ^= self.rng.random(MISSION_COUNT) < self.switch_rate * STEP
        is_high = np.where(self.velocity_sign, self.velocity_sign * velocity > 0, self.is_high)
        return np.where(is_high, self.high, self.low)


def count_steps(seconds):
    """Round down, so that no delay exceeds its bound."""
    return int(seconds / STEP + 1e-9)


def run_missions(plant, monitor, seed=0):
    """Return the number of missions with a violation, and of those with a safe verdict.

    A safe verdict lets the driver act for a time that is fixed for each mission: one monitor period,
    the whole latency, or a time in between. A violation counts only after a safe verdict.
    """
    model, rng, missions = (
        monitor.bundle.model,
        np.random.default_rng(seed),
        np.arange(MISSION_COUNT),
    )

    def sample_steps(low, high):
        between = rng.integers(low, high + 1, MISSION_COUNT)
        return np.choose(rng.integers(4, size=MISSION_COUNT), [low, between, high, high])

    takeover_steps = sample_steps(MONITOR_PERIOD_STEPS, count_steps(model.takeover.latency))
    command_age = sample_steps(0, count_steps(model.takeover.age or 0))
    max_reading_age = count_steps(model.baseline.delay)
    reading_age = sample_steps(0, max_reading_age)
    # In these missions the baseline holds each command until its reading has the maximum age.
    holds_command = rng.random(MISSION_COUNT) < 0.2
    last_verdict_step = rng.integers(count_steps(DRIVE_DURATION), size=MISSION_COUNT)
    stops_at_boundary = rng.random(MISSION_COUNT) < 0.3  # on the first verdict that is not safe
    driver = BangBangSignal(rng, *plant.input_range)
    disturbance = BangBangSignal(rng, *plant.disturbance_range, plant.is_parameter)
    errors = {name: BangBangSignal(rng, -error, error) for name, error in plant.errors.items()}

    state = np.array([rng.uniform(*limits, MISSION_COUNT) for limits in plant.start.values()])
    step_count = count_steps(DRIVE_DURATION + SETTLE_DURATION)
    baseline_commands, approved_commands = np.zeros((2, step_count, MISSION_COUNT))
    deadline, approved = np.zeros(MISSION_COUNT, int), np.zeros(MISSION_COUNT)
    violated = np.zeros(MISSION_COUNT, bool)
    for step in range(step_count):
        velocity = state[plant.velocity_index]
        readings = dict(zip(plant.start, state, strict=True))
        readings |= {
            name: readings[name] + error.advance(velocity) for name, error in errors.items()
        }
        baseline_commands[step] = np.clip(
            plant.compute_baseline(*readings.values()), *plant.input_range
        )
        proposed = driver.advance(velocity)
        if step % MONITOR_PERIOD_STEPS == 0 and step <= last_verdict_step.max():
            columns = readings | dict.fromkeys(model.takeover.given, proposed)
            safe = monitor.check_many(columns).safe & (step <= last_verdict_step)
            last_verdict_step[stops_at_boundary & ~safe & (deadline > 0)] = -1
            deadline = np.where(safe, step + takeover_steps, deadline)
            approved = np.where(safe, proposed, approved)
        approved_commands[step] = approved
        if model.takeover.given:
            proposed = approved_commands[np.maximum(step - command_age, 0), missions]
        age = np.where(holds_command, step % (max_reading_age + 1), reading_age)
        is_driving = step < deadline
        command = np.where(
            is_driving, proposed, baseline_commands[np.maximum(step - age, 0), missions]
        )
        signals = command, disturbance.advance(velocity)
        midpoint = state + STEP / 2 * np.array(plant.compute_flow(*state, *signals))
        state = np.where(
            violated, state, state + STEP * np.array(plant.compute_flow(*midpoint, *signals))
        )
        violated |= plant.is_unsafe(*state) & (deadline > 0)
    return violated.sum(), (deadline > 0).sum()


def create_model_text(variant):
    text = (MODEL_DIRECTORY / f"{variant.model}.yaml").read_text()
    for old, new in variant.replacements.items():
        assert text.count(old) == 1, f"{variant.model}.yaml must contain {old!r} once"
        text = text.replace(old, new)
    return text


def measure_bundle(name, bundle):
    violation_count, released_count = run_missions(VARIANTS[name].plant, Monitor.load(bundle))
    unit = f"of {released_count:,} missions with a safe verdict"
    return Row(f"closed loop, {name}: violations", violation_count, unit, "0")


def measure_variant(name, directory, train_options):
    variant, model_path, bundle = VARIANTS[name], directory / f"{name}.yaml", directory / name
    model_path.write_text(create_model_text(variant))
    command = [sys.executable, "-m", "npm_monitor", "train", model_path, "-o", bundle]
    result = subprocess.run(
        [*command, *variant.train_options, *train_options],
        capture_output=True,
        text=True,
        check=False,
    )
    if not result.returncode:
        return measure_bundle(name, bundle)
    _, prefix, message = result.stderr.rpartition("npm-monitor: ")
    if not prefix or "Traceback" in result.stderr:
        raise RuntimeError(f"training on {name} failed without a refusal:\n{result.stderr}")
    message = " ".join(message.replace(f"{directory}/", "").replace("|", "\\|").split())
    target = "trains" if name.endswith("_remedy") else "a remedy"
    return Row(f"closed loop, {name}: {message}", 1, "refusal", target)


def generate_rows(names=VARIANTS, train_options=()):
    with tempfile.TemporaryDirectory() as directory:
        for name in names:
            yield measure_variant(name, Path(directory), train_options)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {', '.join(VARIANTS)}")
    parser.add_argument("--labels", metavar="N", help="passed to `train`")
    parser.add_argument("--bundle", help="run this bundle on the plant of one NAME; train nothing")
    args = parser.parse_args()
    if unknown_names := [name for name in args.names if name not in VARIANTS]:
        parser.error(f"unknown names {unknown_names}; choose from {', '.join(VARIANTS)}")
    if not args.bundle:
        print_rows(
            generate_rows(args.names or VARIANTS, ["--labels", args.labels] if args.labels else [])
        )
    elif len(args.names) == 1:
        print_rows([measure_bundle(args.names[0], args.bundle)])
    else:
        parser.error("--bundle needs exactly one NAME")


if __name__ == "__main__":
    main()
