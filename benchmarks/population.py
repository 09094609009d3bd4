"""Trajectories per second of the SIR model on one core, compared with rebop (pip install rebop).

rebop's inner binding is called directly, with mass-action rates, and returns the events of I alone.
It checks no formula. Ours includes the formula and the interval.
"""

import os
import time
import timeit

import numpy as np
from rebop import _lib

from common import Row, print_rows
from npm_training.parametric import Experiment, estimate

FORMULAS = {
    "peak": ("G[35,45] (I > 30)", 0.288758),
    "extinction": ("(I >= 1) U[100,200] (I <= 0)", 0.886523),
}


def run_rebop(duration, count):
    model = _lib.Gillespie()
    model.add_reaction(0.2 / 100, ["S", "I"], ["I", "I"], None)
    model.add_reaction(0.05, ["I"], ["R"], None)
    model.set_init({"S": 95, "I": 5, "R": 0})
    for seed in range(count):
        model.run(duration, 0, params={}, seed=seed, sparse=None, var_names=["I"])


def measure_cpu_time(function):
    return min(timeit.repeat(function, timer=time.process_time, repeat=6, number=1))


def generate_rows():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        for name, (formula, exact) in FORMULAS.items():
            sir = Experiment("sir", formula)
            throughput = 100 / measure_cpu_time(lambda sir=sir: estimate(sir, 100_000))
            peer_throughput = 30 / measure_cpu_time(
                lambda sir=sir: run_rebop(sir.formula.horizon, 30_000)
            )
            yield Row(
                f"SIR, {name}", throughput, "K runs/s", "3 times", "rebop", peer_throughput, True
            )
            # One interval in 20 misses by design, so a single one would show nothing.
            results = [estimate(sir, seed=seed) for seed in range(100)]
            covered_count = sum(result.low <= exact <= result.high for result in results)
            yield Row(
                f"SIR, {name}: intervals with the exact value", covered_count, "of 100", "about 95"
            )
            error = abs(np.mean([result.probability for result in results]) - exact)
            deviation = np.sqrt(exact * (1 - exact) / sum(result.runs for result in results))
            yield Row(f"SIR, {name}: error of all", error / deviation, "standard errors", "under 2")
    finally:
        os.sched_setaffinity(0, cores)


if __name__ == "__main__":
    print_rows(list(generate_rows()))
