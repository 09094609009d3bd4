"""Count a bundle's errors on labelled states, or on fresh ones from its model."""

from __future__ import annotations

import argparse
from pathlib import Path

from npm_monitor.cli.common import (
    add_bundle_argument,
    add_json_argument,
    add_seed_argument,
    create_integer_parser,
    print_result,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_bundle_argument(parser)
    source_group = parser.add_mutually_exclusive_group()
    source_group.add_argument(
        "--data", metavar="FILE.csv", type=Path, help="states with 'unsafe' or 'margin'"
    )
    source_group.add_argument(
        "--samples",
        metavar="N",
        type=create_integer_parser(1, 10**9),
        default=100_000,
        help="default: 100000",
    )
    add_seed_argument(parser)
    add_json_argument(parser)


def run(args: argparse.Namespace) -> None:
    from npm_monitor.monitor.monitor import Monitor
    from npm_training.calibration.errors import count_errors, count_fresh_errors

    monitor = Monitor.load(args.bundle)
    if args.data:
        import numpy as np

        from npm_monitor.io.tables import read_chunks
        from npm_training.labelling.csv_data import read_margins

        chunks = [
            (chunk.parse_states(monitor.variables, finite=False), read_margins(chunk)[0] <= 0)
            for chunk in read_chunks(args.data, monitor.variables)
        ]
        states, unsafe = map(np.concatenate, zip(*chunks, strict=True))
        counts = count_errors(monitor, states, unsafe)
    else:
        counts = count_fresh_errors(monitor, args.samples, args.seed)
    summary = (
        "Of {samples:,} states, {unsafe:,} are unsafe. The network made {false_positives:,} "
        "false alarms and missed {false_negatives:,}.\nThe monitor rejected {rejected:,}, which left "
        "{accepted_errors:,} errors; {misses:,} of those call an unsafe state safe."
    )
    print_result(args, counts, summary.format(**counts))
