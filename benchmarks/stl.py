"""STL robustness beside stlrom and rtamt (pip install stlrom rtamt; stlrom builds with flex and bison).

Times are processor times. Only the peers' evaluation counts, not parsing or loading the samples.
Ours is timed from the formula's text and the arrays. rtamt takes minutes on some of these, so it
runs only with --full.
"""

import sys
import time
import timeit
import typing
from functools import partial

import numpy as np
import stlrom

from common import Row, print_rows
from npm_monitor.stl import check

# Ours and rtamt's spelling, with T for the window that spans the trace.
FORMULAS = {
    "invariant": "always[0,T] (x > -2)",
    "response": "always[0,T] ((x > 0.5) -> (eventually[0,50] (y > 0)))",
    "nested": "always[0,T] (eventually[0,500] (always[0,20] ((x > 0) or (y > 0))))",
    "until": "always[0,T] ((x > -2) until[5,50] (y > 0.5))",
}


def time_stlrom(text, times, values):
    for operator, stlrom_operator in {
        "always": "alw_",
        "eventually": "ev_",
        "until": "until_",
    }.items():
        text = text.replace(operator, stlrom_operator)
    text = text.replace("->", "=>").replace("(x", "(x[t]").replace("(y", "(y[t]")
    driver = stlrom.STLDriver()
    driver.parse_string(f"signal x, y\nphi := {text}\n")
    for sample in np.column_stack([times, values["x"], values["y"]]).tolist():
        driver.add_sample(sample)
    monitor = driver.get_monitor("phi")
    start = time.process_time()
    monitor.eval_rob()
    return time.process_time() - start


def time_rtamt(text, times, values):
    sys.modules.setdefault("typing.io", typing)  # gone since Python 3.13
    import rtamt

    spec = rtamt.StlDenseTimeSpecification()
    for name in values:
        spec.declare_var(name, "float")
    spec.spec = text
    spec.parse()
    data = [[name, np.column_stack([times, value]).tolist()] for name, value in values.items()]
    start = time.process_time()
    spec.evaluate(*data)
    return time.process_time() - start


def generate_rows(full=False):
    rng = np.random.default_rng(0)
    for size in (100_000, 1_000_000):
        times = np.append(0, np.cumsum(rng.uniform(0.5, 1.5, size - 1)))
        waves = {"x": np.sin(times / 40), "y": np.cos(times / 23)}
        values = {name: wave + rng.normal(0, 0.2, size) for name, wave in waves.items()}
        for name, template in FORMULAS.items():
            trace = template.replace("T", str(int(times[-1]) - 600)), times, values
            peers = {"stlrom": min(time_stlrom(*trace) for _ in range(2))}
            if full:
                peers["rtamt"] = time_rtamt(*trace)
            peer = min(peers, key=peers.get)
            durations = timeit.repeat(partial(check, *trace), timer=time.process_time, number=1)
            sample_rate = size / min(durations) / 1e6
            job = f"STL, {name}, {size:,} samples"
            yield Row(
                job, sample_rate, "M samples/s", "10 times", peer, size / peers[peer] / 1e6, True
            )


if __name__ == "__main__":
    print_rows(generate_rows("--full" in sys.argv))
