"""A problem with a known answer: the unsafe set is the outside of the unit circle."""

import numpy as np

from npm_monitor import Monitor
from npm_monitor.cli.main import main
from npm_monitor.io.tables import write_table

MODEL = "name: disc\nstate:\n  x: {range: [-1.2, 1.2]}\n  y: {range: [-1.2, 1.2]}\n"


def draw(count, seed=0):
    return np.random.default_rng(seed).uniform(-1.2, 1.2, (count, 2))


def margins(states):
    return 1 - np.hypot(*states.T)


def write_labels(path, states, **more):
    columns = {"x": states[:, 0], "y": states[:, 1], "unsafe": margins(states) <= 0}
    write_table(columns | more, path)
    return path


def run(*args):
    return main([str(arg) for arg in args])


def assert_good(bundle, errors, truth=margins):
    """Check a bundle on fresh states: its error rate, and that its bound holds and is below 0.2."""
    monitor, states = Monitor.load(bundle), draw(50_000, seed=99)
    verdicts, unsafe = monitor.check_many(states), truth(states) <= 0
    assert (verdicts.predicted_unsafe != unsafe).mean() < errors
    assert verdicts.safe[unsafe].mean() <= monitor.bundle.manifest.guarantee.miss_bound < 0.2
    assert verdicts.safe[~unsafe].mean() > 0.85
    return monitor.bundle.manifest
