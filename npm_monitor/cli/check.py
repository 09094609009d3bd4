"""Give a bundle's verdict on each state in a CSV file."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from npm_monitor.cli.common import add_bundle_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_bundle_argument(parser)
    parser.add_argument(
        "states", metavar="STATES.csv", type=Path, help="a column for each variable"
    )
    parser.add_argument(
        "-o", "--output", metavar="FILE", type=Path, help="default: standard output"
    )


def run(args: argparse.Namespace) -> None:
    from npm_monitor.io.tables import Table, merge_columns, read_chunks, write_chunks
    from npm_monitor.monitor.monitor import Monitor

    monitor = Monitor.load(args.bundle)

    def check_chunk(chunk: Table) -> dict[str, Any]:
        states = chunk.parse_states(monitor.variables, finite=False)
        verdicts = monitor.check_many(states)
        results = {
            "verdict": verdicts.label.tolist(),
            "predicted_unsafe": verdicts.predicted_unsafe,
            "confidence": verdicts.confidence,
            "credibility": verdicts.credibility,
            "reason": verdicts.reason.tolist(),
        }
        return merge_columns(monitor.variables, states, results)

    write_chunks(map(check_chunk, read_chunks(args.states, monitor.variables)), args.output)
