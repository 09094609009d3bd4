"""Every command from process start to exit, and every Python call, on a small and a large input.

The plants are chains of masses on stiffening springs, which nothing else here uses.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from common import Row, measure_min_time, measure_process, print_rows
from npm_monitor import Monitor
from npm_monitor.io.tables import write_table
from npm_monitor.model.sampling import sample_states
from replay import write_bag

PEAK_FORMULA = "G[35,45] (I > 30)"


def create_chain_model(variables, lag=None):
    """Return a model. `lag` is the time constant of a filter on the first mass's input force."""
    masses, rng = range(variables // 2), np.random.default_rng(variables)
    state = {f"{kind}{i}": {"range": [-1, 1]} for i in masses for kind in "xv"}
    flow = {f"x{i}": f"v{i}" for i in masses}
    for i in masses:
        springs = "".join(f" + 0.3 * (x{j} - x{i})" for j in (i - 1, i + 1) if j in masses)
        flow[f"v{i}"] = f"-{rng.uniform(1, 2):.2f} * x{i} - x{i}**3 - 0.8 * v{i}{springs}"
    flow["v0"] += " + wind + " + ("force" if lag else "push")
    if lag:
        state["force"], flow["force"] = {"start": 0}, f"(push - force) / {lag}"
    return {
        "state": state,
        "inputs": {"push": [-3, 3]},
        "disturbances": {"wind": [-0.1, 0.1]},
        "flow": flow,
        "unsafe": "abs(x0) >= 0.8",
        "controllers": {"baseline": {"set": {"push": "-4 * x0 - 3 * v0"}}},
        "takeover": {"latency": 0.1, "horizon": 3},
        "missions": {"start": dict.fromkeys(state, 0), "duration": 10, "period": 0.05},
    }


PLANTS = {
    "2 variables": create_chain_model(2),
    "12 variables": create_chain_model(12),
    "50 variables": create_chain_model(50),
    "stiff": create_chain_model(2, lag=1e-3),
}


def measure_command(job, *arguments, target="", repeats=1):
    runs = [measure_process("-m", "npm_monitor", *arguments) for _ in range(repeats)]
    seconds, _, megabytes = np.min(runs, axis=0)
    return Row(job, seconds, f"s, {megabytes:.0f} MB", target)


def write_states_file(directory, domain, count):
    states = sample_states(domain, count, np.random.default_rng(0))
    write_table(dict(zip(domain.names, states.T, strict=True)), path := directory / "states.csv")
    return path


def benchmark_start_up(directory):
    yield measure_command("--help", "--help", target="0.2 s", repeats=5)
    yield measure_command("info", "info", "helicopter", target="0.5 s", repeats=5)
    yield measure_command("init", "init", "helicopter", repeats=3)
    domain = Monitor.load("water_tank").domain
    for count, target in ((1, "0.5 s"), (100_000, ""), (1_000_000, "5 s"), (10_000_000, "500 MB")):
        arguments = ("check", "water_tank", write_states_file(directory, domain, count))
        yield measure_command(f"check, {count:,} rows", *arguments, target=target, repeats=3)


def benchmark_plant(directory, name):
    model, bundle = directory / "chain.yaml", directory / "bundle"
    model.write_text(json.dumps(PLANTS[name]))
    yield measure_command(f"train, {name}", "train", model, "-o", bundle)
    monitor = Monitor.load(bundle)
    yield Row(f"rejected, {name}", 100 * monitor.bundle.manifest.rejection_share, "%")
    for count in (2_000, 20_000):
        job = f"{name}, {count:,}"
        yield measure_command(
            f"label, {job}", "label", model, write_states_file(directory, monitor.domain, count)
        )
        yield measure_command(f"evaluate, {job}", "evaluate", bundle, "--samples", count)
        yield measure_command(f"simulate, {job}", "simulate", bundle, "--missions", count)
    states = sample_states(monitor.domain, 1_000_000, np.random.default_rng(0))
    single_states = states[:1000].tolist()
    yield Row(f"Monitor.load, {name}", 1e3 * measure_min_time(lambda: Monitor.load(bundle)), "ms")
    yield Row(
        f"Monitor.check, {name}",
        1e3 * measure_min_time(lambda: [*map(monitor.check, single_states)]),
        "µs",
    )
    calls = {"check_many": (), "p_values": (), "regions": (0.01,), "margin_intervals": ()}
    for method, arguments in calls.items():
        call = getattr(monitor, method)
        seconds = measure_min_time(
            lambda call=call, arguments=arguments: call(states, *arguments), 1
        )
        yield Row(f"Monitor.{method}, {name}, 1,000,000", seconds, "s")


def benchmark_data(directory):
    rng, table = np.random.default_rng(0), directory / "table.csv"
    (params := directory / "params.yaml").write_text(
        "/**: {ros__parameters: {state: {x1: {topic: /state, value: \"position['x1']\"}}}}"
    )
    for count in (100_000, 1_000_000):
        for subcommand in (["train"], ["recalibrate", directory / "ring"]):
            x, y = rng.uniform(-1, 1, (2, count))
            write_table({"x": x, "y": y, "margin": np.hypot(x, y) - 0.7}, table)
            options = ("--data", table, "-o", directory / "ring")
            yield measure_command(f"{subcommand[0]} --data, {count:,}", *subcommand, *options)
        write_table({"time": np.arange(count) / 100, "x": x, "y": y}, table)
        formula = "G (x > 0.9 -> F[0,5] (y < 0))"
        yield measure_command(f"stl, {count:,}", "stl", formula, table, repeats=2)
        bag = write_bag(directory / f"bag{count}", count // 5, "MCAP", state=1)
        yield measure_command(f"probe, {count // 5:,}", "probe", bag, "--params", params)


def benchmark_parametric():
    jobs = {"estimate": 10**5, "smooth": 10**5, "optimize": 5000, "synthesize": 10**4}
    for name, runs in jobs.items():
        extra_options = ("--threshold", 0.1, "--tolerance", 1e-3) if name == "synthesize" else ()
        for count in (runs, 10 * runs):
            yield measure_command(
                f"{name}, {count:,} runs",
                name,
                "sir",
                PEAK_FORMULA,
                "--runs",
                count,
                *extra_options,
            )


def generate_rows(job_names=()):
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        jobs_by_name = {
            "start_up": benchmark_start_up(directory),
            "data": benchmark_data(directory),
            "parametric": benchmark_parametric(),
        }
        jobs_by_name |= {name: benchmark_plant(directory, name) for name in PLANTS}
        for name in job_names or jobs_by_name:
            yield from jobs_by_name[name]


if __name__ == "__main__":
    print_rows(generate_rows(sys.argv[1:]))
