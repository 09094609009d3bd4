"""Measure the throughput of `Oracle.label`, optionally beside another checkout of this project."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

import numpy as np

from common import Row, print_rows

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
REACH_MODELS = "spiking_neuron", "pancreas", "helicopter", "water_tank", "cruise_control"
JOBS = [(name, "reach") for name in REACH_MODELS] + [
    ("water_tank", "takeover"),
    ("helicopter", "takeover"),
]
MIN_ROW_COUNT, MAX_ROW_COUNT = 256, 2**20
DEFAULT_SECONDS = 2.0


def create_oracle(model, question):
    """Use the package on the import path, in either of its layouts."""
    package_directory = Path(import_module("npm_monitor").__file__).parent
    package = "model" if (package_directory / "model/oracle.py").exists() else "oracle"
    model = import_module("npm_monitor.model.file").load_model(model)
    return import_module(f"npm_monitor.{package}.oracle").Oracle(model, question or None)


def run_worker(model, question, min_seconds):
    """Label ever more rows of states.npy until a call takes `min_seconds`, and write result.npz."""
    oracle, states = create_oracle(model, question), np.load("states.npy")
    oracle.label(states[:MIN_ROW_COUNT])  # compiles what is compiled on first use
    row_count = MIN_ROW_COUNT
    while True:
        start, cpu_start = time.perf_counter(), time.process_time()
        margin = oracle.label(states[:row_count]).margin
        seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
        if seconds >= float(min_seconds) or row_count == len(states):
            break
        growth = min(16, 1.25 * float(min_seconds) / seconds)
        row_count = min(len(states), int(row_count * growth))
    np.savez(
        "result.npz", margin=margin, cpu_rate=row_count / cpu_seconds, rate=row_count / seconds
    )


def measure_checkout(checkout, working_directory, *worker_arguments):
    paths = checkout, checkout / "training", BENCHMARK_DIRECTORY
    code = "import sys, labelling; labelling.run_worker(*sys.argv[1:])"
    subprocess.run(
        [sys.executable, "-c", code, *map(str, worker_arguments)],
        cwd=working_directory,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))},
        check=True,
    )
    with np.load(working_directory / "result.npz") as result:
        return dict(result)


def measure_job(model, question, other_checkout, min_seconds):
    oracle = create_oracle(model, question)
    sample_states = import_module("npm_monitor.model.sampling").sample_states
    rng = np.random.default_rng(0)
    states = rng.permutation(sample_states(oracle.domain, MAX_ROW_COUNT, rng))
    with tempfile.TemporaryDirectory() as name:
        np.save(Path(name) / "states.npy", states)
        ours, theirs = (
            checkout and measure_checkout(checkout, Path(name), model, oracle.question, min_seconds)
            for checkout in (BENCHMARK_DIRECTORY.parent, other_checkout)
        )
    job, peer = f"{Path(model).stem}, {oracle.question}", other_checkout.name if theirs else ""
    for key, unit in (("cpu_rate", "labels/CPU-s"), ("rate", "labels/s")):
        their_rate = float(theirs[key]) if theirs else None
        yield Row(f"label, {job}", float(ours[key]), unit, "", peer, their_rate, True)
    if theirs:
        row_count = min(len(ours["margin"]), len(theirs["margin"]))
        our_margin, their_margin = ours["margin"][:row_count], theirs["margin"][:row_count]
        # A margin of -inf is a failed run, not a violation.
        is_violation = np.isfinite(their_margin) & (their_margin <= 0)
        lost_count = (is_violation & (our_margin > 0)).sum()
        yield Row(f"violations lost, {job}", lost_count, f"of {is_violation.sum():,}", "0")
        added_count = ((our_margin <= 0) & (their_margin > 0)).sum()
        yield Row(f"unsafe only here, {job}", added_count, f"of {row_count:,} states")


def generate_rows(jobs=JOBS, other_checkout=None, min_seconds=DEFAULT_SECONDS):
    for model, question in jobs:
        yield from measure_job(model, question, other_checkout, min_seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="files or shipped names; default: the benchmarks")
    parser.add_argument("--question", choices=["reach", "takeover"], help="for the given models")
    parser.add_argument("--against", type=Path, metavar="DIRECTORY", help="the other checkout")
    parser.add_argument(
        "--seconds",
        type=float,
        default=DEFAULT_SECONDS,
        help="the minimum duration of a timed call",
    )
    args = parser.parse_args()
    # Without this check, the worker would import the installed package and compare it with itself.
    if args.against and not (args.against / "npm_monitor/__init__.py").exists():
        parser.error(f"--against: {args.against} contains no npm_monitor package")
    models = [str(Path(name).resolve()) if Path(name).is_file() else name for name in args.models]
    jobs = [(model, args.question) for model in models] or JOBS
    print_rows(generate_rows(jobs, args.against and args.against.resolve(), args.seconds))


if __name__ == "__main__":
    main()
