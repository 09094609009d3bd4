"""Search bundles for safe verdicts in the unsafe set, by a method that training does not use.

It bisects between random corners and safe verdicts, and then mutates the lowest states.
"""

import argparse

import numpy as np

from common import Row, print_rows
from npm_monitor import Monitor
from npm_monitor.model.sampling import sample_states
from npm_monitor.oracle.bundle_oracle import create_bundle_oracle

GENERATION_COUNT = 20
BISECTION_STEPS = 20


def bisect_to_edge(monitor, safe_states, targets):
    """Return the last state with a safe verdict on the way from each safe state to its target."""
    near = np.where(monitor.check_many(targets).safe[:, None], targets, safe_states)
    far = targets
    for _ in range(BISECTION_STEPS):
        middle = (near + far) / 2
        is_safe = monitor.check_many(middle).safe[:, None]
        near, far = np.where(is_safe, middle, near), np.where(is_safe, far, middle)
    return near


def find_least_margin(name, label_count, seed=12345):
    monitor, rng = Monitor.load(name), np.random.default_rng(seed)
    oracle = create_bundle_oracle(monitor.bundle)
    low, high = np.transpose([variable.span for variable in oracle.domain.variables])

    def sample_faces(count):
        states = sample_states(oracle.domain, count, rng)
        limits = np.where(rng.random(states.shape) < 0.5, low, high)
        return np.where(rng.random(states.shape) < rng.random((count, 1)), limits, states)

    start_count, child_count = label_count // 3, 2 * label_count // 3 // GENERATION_COUNT
    pool = sample_faces(20 * start_count)
    anchors = rng.choice(pool[monitor.check_many(pool).safe], start_count)
    targets = np.where(rng.random(anchors.shape) < 0.5, anchors, sample_faces(start_count))
    states = bisect_to_edge(monitor, anchors, targets)
    margins = oracle.label(states, sign_only=True).margin
    for _ in range(GENERATION_COUNT):
        parents = rng.choice(states[np.argsort(margins)[: child_count // 4]], child_count)
        scales = 10 ** rng.uniform(-2.5, -0.3, (child_count, 1)) * (high - low)
        is_mutated = rng.random(parents.shape) < rng.uniform(0.1, 1, (child_count, 1))
        mutants = (parents + is_mutated * scales * rng.normal(size=parents.shape)).clip(low, high)
        # Go inside first, so that a mutant outside the safe verdicts keeps most of its change.
        inner = 0.7 * mutants + 0.3 * rng.choice(anchors, child_count)
        inner = np.where(monitor.check_many(inner).safe[:, None], inner, parents)
        children = bisect_to_edge(monitor, inner, mutants)
        states = np.concatenate([states, children])
        margins = np.concatenate([margins, oracle.label(children, sign_only=True).margin])
    return margins.min()


def generate_rows(names=("water_tank", "helicopter"), label_count=60_000):
    for name in names:
        job = f"least margin under a safe verdict, {name}, {label_count:,} labels"
        yield Row(job, find_least_margin(name, label_count), "in its own unit")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundles", nargs="+", metavar="BUNDLE")
    parser.add_argument("--labels", type=int, default=60_000)
    args = parser.parse_args()
    print_rows(generate_rows(args.bundles, args.labels))
