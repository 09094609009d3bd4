"""Compare the oracle with diffrax (throughput, pancreas) and hj_reachability (labels, pendulum)."""

from pathlib import Path

import diffrax
import hj_reachability as hj
import jax
import jax.numpy as jnp
import numpy as np

from common import Row, measure_min_times, print_rows
from npm_monitor.io.documents import parse_yaml
from npm_monitor.io.tables import read_table
from npm_monitor.model.file import load_model, parse_model
from npm_monitor.model.sampling import sample_states
from npm_monitor.oracle.oracle import Oracle

jax.config.update("jax_enable_x64", True)
REFERENCE_PATH = Path(__file__).parent.parent / "test/reference/pancreas.csv"


def compute_pancreas_flow(_, state, __):
    q1, q2, q1a, q2i, q1b, q3, x1, x2, x3 = state
    glucose, insulin, basal = q1 / 13.4775, q3 / 10.8225, 16.014609643827168
    glucose_uptake = 0.78 * jnp.minimum(1, glucose / 4.5) + 0.003 * 13.4775 * jnp.maximum(
        0, glucose - 9
    )
    return jnp.array(
        [
            -glucose_uptake - x1 * q1 + 0.0793 * q2 + 1.185 * (1 - x3),
            x1 * q1 - (0.0793 + x2) * q2,
            0.7958 * basal - 0.0113 * q1a - 2.9639 * q1a / (47.5305 + q1a),
            0.0113 * (q1a - q2i),
            0.2042 * basal - 0.0197 * q1b - 2.9639 * q1b / (47.5305 + q1b),
            0.0113 * q2i + 0.0197 * q1b - 0.1735 * q3,
            0.007 * (0.0046 * insulin - x1),
            0.0331 * (0.0006 * insulin - x2),
            0.0308 * (0.0384 * insulin - x3),
        ]
    )


def create_diffrax_labeller(hidden, tolerance, sample_count):
    def compute_margin(state):
        run = diffrax.diffeqsolve(
            diffrax.ODETerm(compute_pancreas_flow),
            diffrax.Tsit5(),
            0,
            240,
            1.0,
            jnp.concatenate([state, hidden]),
            saveat=diffrax.SaveAt(ts=jnp.linspace(0, 240, sample_count), fn=lambda _, y, __: y[0]),
            stepsize_controller=diffrax.PIDController(rtol=tolerance, atol=tolerance * 1e-2),
        )
        return run.ys.min() / 13.4775 - 3.9

    return jax.jit(jax.vmap(compute_margin))


def measure_throughput():
    """Use the loosest diffrax settings that reproduce every reference label."""
    oracle = Oracle(load_model("pancreas"))
    table = read_table(REFERENCE_PATH, oracle.domain.names)
    reference_states, unsafe = (
        table.parse_numbers(oracle.domain.names),
        table.parse_numbers(["unsafe"])[:, 0],
    )
    assert (oracle.label(reference_states).unsafe == unsafe).all()
    hidden = jnp.array([variable.nominal for variable in oracle.model.hidden.values()])
    for tolerance, sample_count in ((1e-3, 31), (1e-4, 61), (1e-5, 121), (1e-6, 241), (1e-7, 481)):
        diffrax_labeller = create_diffrax_labeller(hidden, tolerance, sample_count)
        if ((diffrax_labeller(reference_states) <= 0) == unsafe).all():
            break
    states = sample_states(oracle.domain, 200_000, np.random.default_rng(0))
    # Each library is timed at two batch sizes, of similar durations, and its higher rate counts.
    sizes = np.array([32_000, 200_000, 1000, 10_000])
    calls = [lambda n=n: oracle.label(states[:n]) for n in sizes[:2]]
    calls += [lambda n=n: diffrax_labeller(states[:n]).block_until_ready() for n in sizes[2:]]
    oracle_rate, diffrax_rate = (sizes / measure_min_times(*calls)).reshape(2, 2).max(axis=1)
    return Row(
        "label, pancreas",
        oracle_rate / 1e3,
        "K states/s",
        "25 times",
        f"diffrax, rtol {tolerance:g}",
        diffrax_rate / 1e3,
        True,
    )


PENDULUM = """
state: {angle: {range: [-1.2, 1.2]}, rate: {range: [-2, 2]}}
disturbances: {push: [-0.4, 0.4]}
flow: {angle: rate, rate: -4 * sin(angle) - 0.3 * rate + push}
unsafe: abs(angle) >= 1.2
horizon: 6
"""


class Pendulum(hj.ControlAndDisturbanceAffineDynamics):
    def __init__(self):
        control_space, disturbance_space = (
            hj.sets.Box(jnp.array([-size]), jnp.array([size])) for size in (0.0, 0.4)
        )
        super().__init__("max", "min", control_space, disturbance_space)

    def open_loop_dynamics(self, state, time):
        return jnp.array([state[1], -4 * jnp.sin(state[0]) - 0.3 * state[1]])

    def control_jacobian(self, state, time):
        return jnp.zeros((2, 1))

    def disturbance_jacobian(self, state, time):
        return jnp.array([[0.0], [1.0]])


def measure_agreement():
    box = hj.sets.Box(jnp.array([-2.0, -4.0]), jnp.array([2.0, 4.0]))
    grid = hj.Grid.from_lattice_parameters_and_boundary_conditions(box, (161, 161))
    settings = hj.SolverSettings.with_accuracy(
        "very_high", hamiltonian_postprocessor=hj.solver.backwards_reachable_tube
    )
    values = hj.step(
        settings,
        Pendulum(),
        grid,
        0.0,
        1.2 - jnp.abs(grid.states[..., 0]),
        -6.0,
        progress_bar=False,
    )
    oracle = Oracle(parse_model(parse_yaml(PENDULUM, "pendulum")))
    states = sample_states(oracle.domain, 2000, np.random.default_rng(0))
    hj_margins, oracle_margins = (
        np.asarray(jax.vmap(lambda s: grid.interpolate(values, s))(states)),
        oracle.label(states).margin,
    )
    yield Row(
        "labels that differ from hj_reachability's",
        ((hj_margins <= 0) != (oracle_margins <= 0)).sum(),
        "of 2,000",
    )
    yield Row(
        "largest gap to its margins near 0",
        np.abs(oracle_margins - hj_margins)[np.abs(hj_margins) < 0.2].max(),
        "rad",
    )


def generate_rows():
    yield measure_throughput()
    yield from measure_agreement()


if __name__ == "__main__":
    print_rows(generate_rows())
