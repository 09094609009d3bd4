"""Shared benchmark utilities. Each has `generate_rows()`, and prints them when run as a script."""

import subprocess
import sys
from timeit import timeit
from typing import NamedTuple


class Row(NamedTuple):
    """One measurement, beside a peer's from the same run where there is a peer."""

    job: str
    ours: float
    unit: str
    target: str = ""
    peer: str = ""
    theirs: float | None = None
    more_is_better: bool = False

    @property
    def ratio(self):
        """How many times better than the peer."""
        numerator, denominator = (
            (self.ours, self.theirs) if self.more_is_better else (self.theirs, self.ours)
        )
        return numerator / denominator if denominator else float("inf")


def measure_min_times(*functions, repeats=20):
    """Return the minimum duration of each function in seconds, after one warm-up call.

    The calls are interleaved, so that drift in machine speed affects them equally.
    """
    rounds = [[timeit(function, number=1) for function in functions] for _ in range(repeats + 1)]
    return [min(times) for times in zip(*rounds[1:], strict=True)]


def measure_min_time(function, repeats=5):
    return measure_min_times(function, repeats=repeats)[0]


def measure_process(*arguments):
    """Return the seconds, the CPU seconds and the peak megabytes of a Python process."""
    # A child inherits its parent's peak RSS, so a small intermediate process launches it.
    launcher = (
        "import resource, subprocess, sys, time; start = time.perf_counter(); "
        "subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True); "
        "used = resource.getrusage(resource.RUSAGE_CHILDREN); "
        "print(time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)"
    )
    command = [sys.executable, "-I", "-c", launcher, sys.executable, *map(str, arguments)]
    return [float(value) for value in subprocess.check_output(command).split()]


def print_rows(rows, header=True):
    if header:
        print("| job | ours | peer | times better | target |\n|---|---|---|---|---|")
    for row in rows:
        peer = ratio = ""
        if row.theirs is not None:
            peer, ratio = f"{row.peer}: {row.theirs:.4g} {row.unit}", f"{row.ratio:.2f}"
        ours = f"{row.ours:.4g} {row.unit}"
        print(f"| {row.job} | {ours} | {peer} | {ratio} | {row.target} |", flush=True)
