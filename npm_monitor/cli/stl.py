"""Check a formula of signal temporal logic on a CSV trace or a bag."""

from __future__ import annotations

import argparse
from dataclasses import asdict
from pathlib import Path

from npm_monitor.cli.common import add_json_argument, print_result
from npm_monitor.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("formula", metavar="FORMULA", help="in quotes, as in 'G[0,5] (x > 0)'")
    parser.add_argument(
        "trace", metavar="TRACE", type=Path, help="a CSV file with a time column, or a bag"
    )
    parser.add_argument(
        "--params", metavar="FILE", type=Path, help="for a bag: the node's file of bindings"
    )
    add_json_argument(parser)


def run(args: argparse.Namespace) -> None:
    from npm_monitor.cli.traces import read_csv_trace
    from npm_monitor.stl import check, parse_formula

    formula = parse_formula(args.formula)
    if args.params:
        from npm_monitor.bags.trace import read_bag_traces

        traces = read_bag_traces(args.trace, args.params, formula.names)
    elif args.trace.is_dir() or args.trace.suffix in (".mcap", ".db3", ".bag", ".zstd"):
        raise InputError(f"{args.trace}: a bag needs --params, with a binding for each signal")
    else:
        traces = {str(args.trace): read_csv_trace(args.trace, formula.names)}
    results, errors = [], []
    for name, trace in traces.items():
        try:
            results.append(check(formula, *trace))
        except InputError as error:
            errors.append(f"{name}: {error}")
    # A violation in one run is the result even if another run cannot be checked.
    if errors and all(result.satisfied for result in results):
        raise InputError(errors[0])
    result = min(results, key=lambda result: (result.satisfied, result.robustness))
    label = "Satisfied" if result.satisfied else "Violated"
    print_result(args, asdict(result), f"{label}, with robustness {result.robustness:.6g}")
