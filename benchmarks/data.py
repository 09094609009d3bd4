"""`train --data` on 20,000 uniform pancreas states, beside scikit-learn's network on the same rows."""

import contextlib
import io
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from common import Row, print_rows
from npm_monitor import Monitor
from npm_monitor.cli.main import main
from npm_monitor.io.tables import write_table
from npm_monitor.model.file import load_model
from npm_monitor.oracle.oracle import Oracle
from npm_training.calibration.errors import count_errors
from npm_training.labelling.labeller import Labeller

ROW_COUNT, TEST_COUNT, SEEDS = 20_000, 200_000, range(5)


def train_monitor(names, samples, column, seed):
    """Return the monitor that the command makes of these samples, and its seconds."""
    values = samples.unsafe if column == "unsafe" else samples.margins
    with tempfile.TemporaryDirectory() as directory:
        table, bundle = Path(directory, "states.csv"), Path(directory, "bundle")
        write_table({**dict(zip(names, samples.states.T, strict=True)), column: values}, table)
        start, log = time.perf_counter(), io.StringIO()
        with contextlib.redirect_stdout(log), contextlib.redirect_stderr(log):
            code = main(["train", "--data", str(table), "-o", str(bundle), "--seed", str(seed)])
        assert not code, log.getvalue()
        return Monitor.load(bundle), time.perf_counter() - start


def compute_reference_errors(samples, test, seed):
    reference = make_pipeline(StandardScaler(), MLPClassifier(random_state=seed))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it stops at its default of 200 epochs
        reference.fit(samples.states, samples.unsafe)
    return 1e4 * np.mean(reference.predict(test.states) != test.unsafe)


def generate_rows():
    labeller = Labeller(Oracle(load_model("pancreas"), "reach"), np.random.default_rng(2024))
    test, names = labeller.sample_and_label(TEST_COUNT), labeller.domain.names
    tables = [labeller.sample_and_label(ROW_COUNT, sign_only=False) for _ in SEEDS]

    def measure_bundle(column, seed):
        monitor, seconds = train_monitor(names, tables[seed], column, seed)
        counts = count_errors(monitor, test.states, test.unsafe)
        errors = counts["false_positives"] + counts["false_negatives"]
        bound = monitor.bundle.manifest.guarantee.miss_bound
        miss_ratio = counts["misses"] / counts["unsafe"] / bound
        return 1e4 * errors / TEST_COUNT, 100 * counts["rejected"] / TEST_COUNT, miss_ratio, seconds

    job, unit = f"pancreas from {ROW_COUNT:,} labels", "per 10,000"
    errors, rejected, miss_ratio, seconds = np.transpose(
        [measure_bundle("unsafe", seed) for seed in SEEDS]
    )
    reference_errors = compute_reference_errors(tables[0], test, 0)
    yield Row(f"{job}: errors, first table", errors[0], unit, "", "MLPClassifier", reference_errors)
    yield Row(f"{job}: errors, mean of {len(SEEDS)} tables", errors.mean(), unit, "at most 18")
    yield Row(f"{job}: errors, worst table", errors.max(), unit, "at most 18")
    yield Row(f"{job}: rejected, mean", rejected.mean(), "%")
    yield Row(f"{job}: miss rate, worst table", miss_ratio.max(), "times its bound", "at most 1")
    yield Row(f"{job}: training, mean", seconds.mean(), "s")
    yield Row(
        f"pancreas from {ROW_COUNT:,} margins: errors, first table",
        measure_bundle("margin", 0)[0],
        unit,
    )


if __name__ == "__main__":
    print_rows(generate_rows())
