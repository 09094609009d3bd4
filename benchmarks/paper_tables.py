"""The paper's Tables 1 and 2 beside the default method: means over seeds, per 10,000 test states.

`generate_rows()` runs the default method once on each model; the script makes the whole tables.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import defaultdict, namedtuple
from itertools import product
from pathlib import Path

import numpy as np

from common import Row
from npm_monitor import Monitor
from npm_monitor.model.file import load_model
from npm_monitor.model.sampling import sample_states
from npm_monitor.oracle.oracle import Oracle
from npm_training.labelling.labeller import Labeller
from npm_training.methods import paper

# After one active round, from the paper's Table 2: labels, errors per 10,000, and percent rejected.
PUBLISHED = {
    "spiking_neuron": (25_748, 8.2, 1.16),
    "pancreas": (26_082, 10.8, 1.02),
    "helicopter": (122_015, 22.8, 2.74),
    "water_tank": (24_130, 3.8, 0.70),
    "cruise_control": (22_281, 3.8, 0.51),
}
TEST_STATES = 200_000
Result = namedtuple("Result", "labels fp fn fp_accepted fn_accepted rejected seconds")


def run_default_method(oracle, seed, states):
    """Train as a whole process, so that the time includes start-up."""
    name = oracle.model.name
    with tempfile.TemporaryDirectory() as directory:
        options = ["--question=reach", f"--labels={PUBLISHED[name][0]}", f"--seed={seed}"]
        command = [sys.executable, "-m", "npm_monitor", "train", name, "-o", f"{directory}/b"]
        start = time.perf_counter()
        subprocess.run([*command, *options], check=True, capture_output=True)
        seconds, monitor = time.perf_counter() - start, Monitor.load(Path(directory, "b"))
    verdicts = monitor.check_many(states)
    labels = monitor.bundle.manifest.labels
    yield "default", labels, verdicts.predicted_unsafe, verdicts.rejected, seconds


def run_paper_method(oracle, seed, states):
    """Refine one initial rule both ways. As in the paper, labels of the first phase do not count."""
    labeller = Labeller(oracle, np.random.default_rng(seed))
    samples = labeller.sample_and_label(paper.get_set_sizes(oracle.domain)[0])
    initial = paper.Learner.from_samples(labeller, paper.Penalties(), samples)
    _, chosen = initial.query()
    for method in ("initial", "passive", "active"):
        learner = (
            initial
            if method == "initial"
            else initial.extend_and_refit(chosen, method == "passive")
        )
        labels, rule = learner.training.size + learner.calibration.size, learner.rule
        yield (
            method,
            labels,
            rule.predictor.compute_logits(states) > 0,
            rule.compute_rejection_mask(states),
            np.nan,
        )


METHODS = {"paper": run_paper_method, "default": run_default_method}


def measure_methods(name, methods, seeds):
    """Yield each method with its means, and its slowest time."""
    oracle, runs = Oracle(load_model(name), "reach"), defaultdict(list)
    states = sample_states(oracle.domain, TEST_STATES, np.random.default_rng(2**40))
    unsafe = oracle.label(states).unsafe
    for train, seed in product(methods, seeds):
        for method, labels, alarm, rejected, seconds in METHODS[train](oracle, seed, states):
            errors = [alarm & ~unsafe, ~alarm & unsafe]
            errors += [error & ~rejected for error in errors]
            figures = [labels, *(1e4 * np.mean(errors, axis=1)), 100 * rejected.mean(), seconds]
            print(name, method, seed, *np.round(figures, 3), file=sys.stderr, flush=True)
            runs[method].append(figures)
    for method, table in runs.items():
        yield method, Result(*np.mean(table, axis=0)[:-1], np.max(table, axis=0)[-1])


def generate_rows():
    for name, (_, errors, rejected) in PUBLISHED.items():
        ((_, result),) = measure_methods(name, ["default"], [0])
        error_count = result.fp + result.fn
        yield Row(f"errors, {name}", error_count, "per 10,000", "4 times", "published", errors)
        yield Row(f"rejected, {name}", result.rejected, "%", "2 times", "published", rejected)
        yield Row(
            f"train, {name}", result.seconds, "s", "120 s" if name == "helicopter" else "30 s"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=PUBLISHED, default=list(PUBLISHED))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    args = parser.parse_args()
    print("| model | method | labels | FP | FN | FP accepted | FN accepted | rejected | slowest |")
    print("|---" * 9 + "|")
    for name in args.models:
        for method, result in measure_methods(name, args.methods, args.seeds):
            errors = " | ".join(f"{count:.2f}" for count in result[1:5])
            rest = f"{result.rejected:.2f}% | " + (
                f"{result.seconds:.0f} s" if result.seconds > 0 else ""
            )
            print(f"| {name} | {method} | {result.labels:,.0f} | {errors} | {rest} |", flush=True)


if __name__ == "__main__":
    main()
