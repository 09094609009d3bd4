"""Train a monitor, and write it as a bundle.

The labels come from the MODEL's equations, from your simulator (--oracle), from a table (--data) or
from recordings (--bags).
"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from npm_monitor.cli.common import (
    add_question,
    add_seed_argument,
    create_integer_parser,
    parse_positive,
    parse_probability,
)
from npm_monitor.errors import InputError
from npm_training.cli.data_options import BAG_OPTIONS, add_data_arguments, reject_options_unless
from npm_training.cli.model_options import add_set_argument
from npm_training.cli.train_defaults import (
    DEFAULT_MISSION_COUNT,
    DEFAULT_SIMULATOR_LABELS,
    PENALTY_OPTIONS,
    SIMULATOR_OPTIONS,
)

if TYPE_CHECKING:
    from npm_monitor.monitor.bundle import Bundle
    from npm_training.calibration.calibration import CalibrationSet


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL",
        nargs="?",
        help="a model file, or a shipped name; optional with --data and --bags",
    )
    parser.add_argument(
        "-o", "--output", metavar="DIR", type=Path, required=True, help="the bundle's directory"
    )
    add_question(parser)
    add_set_argument(parser)
    parser.add_argument("--method", choices=("margin", "paper", "passive"), help="default: margin")
    parser.add_argument(
        "--labels",
        metavar="N",
        type=create_integer_parser(200, 200_000_000),
        help=f"the maximum oracle calls, calibration included; "
        f"default with --oracle: {DEFAULT_SIMULATOR_LABELS}",
    )
    parser.add_argument(
        "--miss-rate",
        metavar="P",
        type=parse_probability,
        help="the share of unsafe states that may be called safe; default: 1e-4 where labels are cheap",
    )
    parser.add_argument(
        "--rounds",
        metavar="N",
        type=create_integer_parser(0, 100),
        help="of active learning; default: 8, or 1 for the paper's methods",
    )
    parser.add_argument(
        "--missions",
        metavar="N",
        type=create_integer_parser(0, 10**7),
        help=f"that a takeover bundle must pass; default: {DEFAULT_MISSION_COUNT}",
    )
    add_seed_argument(parser)
    source_group = parser.add_mutually_exclusive_group()
    source_group.add_argument(
        "--oracle",
        metavar="MODULE:FUNCTION",
        help="your simulator: it takes states, one a row, and returns margins or labels",
    )
    add_data_arguments(parser, source_group)
    parser.add_argument(
        "--columns",
        metavar="NAME",
        nargs="+",
        help="the state's columns in --data, without a MODEL; default: all the others",
    )
    _add_simulator_arguments(parser)
    network = parser.add_argument_group("a network trained elsewhere")
    network.add_argument(
        "--network", metavar="FILE.onnx", type=Path, help="calibrate this one, and train none"
    )
    network.add_argument(
        "--network-output",
        choices=("logit", "probability", "margin"),
        help="the meaning of its output; default: the logit of unsafe",
    )
    paper = parser.add_argument_group("--method paper and passive")
    paper.add_argument(
        "--r-fn", metavar="R", type=parse_positive, help="above 1, reject more false negatives"
    )
    paper.add_argument(
        "--r-fp", metavar="R", type=parse_positive, help="above 1, reject more false positives"
    )
    paper.add_argument(
        "--reject", choices=("both", "fn", "fp"), help="the errors to reject; default: both"
    )


def _add_simulator_arguments(parser: argparse.ArgumentParser) -> None:
    simulator_group = parser.add_argument_group("--oracle")
    execution_group = simulator_group.add_mutually_exclusive_group()
    execution_group.add_argument(
        "--workers",
        metavar="N",
        type=create_integer_parser(1, 256),
        help="local processes; default: 1",
    )
    execution_group.add_argument("--scheduler", metavar="ADDRESS", help="of a running Dask cluster")
    simulator_group.add_argument(
        "--batch",
        metavar="N",
        type=create_integer_parser(1, 100_000),
        help="states in a call; default: 16",
    )
    simulator_group.add_argument(
        "--timeout", metavar="SECONDS", type=parse_positive, help="for one call; default: 600"
    )
    simulator_group.add_argument(
        "--store", metavar="FILE", type=Path, help="keeps the labels; default: DIR.labels"
    )
    simulator_group.add_argument(
        "--same-oracle",
        action="store_true",
        help="keep the stored labels, although the oracle's file has changed",
    )


def run(args: argparse.Namespace) -> None:
    from npm_monitor.model.file import load_model
    from npm_monitor.monitor.bundle import check_destination

    _validate_options(args)
    check_destination(args.output)
    model = load_model(args.model, dict(args.set)) if args.model else None

    from npm_training.cli.train_routes import train_from_data, train_from_oracle

    if model and not (args.data or args.bags):
        write_result(*train_from_oracle(args, model), args.output)
    else:
        write_result(*train_from_data(args, model), args.output)


def _validate_options(args: argparse.Namespace) -> None:
    has_dataset, paper = args.data or args.bags, args.method in ("paper", "passive")
    if not (args.model or has_dataset):
        raise InputError("give a MODEL (for --oracle it needs only 'state'), or --data, or --bags")
    oracle_options = ("method", "labels", "rounds", "missions")
    for allowed, options, problem in (
        (args.model, ("set",), "needs a MODEL"),
        (args.bags, BAG_OPTIONS, "belongs to --bags"),
        (args.oracle, (*SIMULATOR_OPTIONS, "store"), "belongs to --oracle"),
        (args.data and not args.model, ("columns",), "belongs to --data without a MODEL"),
        (args.network, ("network_output",), "belongs to --network"),
        (
            not has_dataset,
            oracle_options,
            "needs an oracle, and has no effect with --data or --bags",
        ),
        (not args.oracle, ("missions",), "needs the model's own oracle, not --oracle"),
        (
            not args.network,
            ("method", "rounds"),
            "has no effect with --network: nothing is trained",
        ),
        (not paper, ("miss_rate",), "belongs to --method margin; the paper's rule has --r-fn"),
    ):
        reject_options_unless(allowed, args, options, problem)
    if not paper and any(getattr(args, key) for key in PENALTY_OPTIONS):
        raise InputError("--r-fn, --r-fp and --reject belong to --method paper and passive")


def write_result(bundle: Bundle, calibration_set: CalibrationSet, directory: Path) -> None:
    """Add the report, write the bundle, and print its summary."""
    from npm_monitor.monitor.bundle import REPORT, write_bundle
    from npm_monitor.monitor.summary import describe_manifest
    from npm_monitor.util.progress import log_message
    from npm_training.calibration.report import attach_report

    write_bundle(attach_report(bundle, calibration_set), directory)
    for note in bundle.manifest.training.get("notes", []):
        log_message(f"Warning: {note}")
    print(describe_manifest(bundle.manifest))
    if label_counts := bundle.manifest.training.get("labels"):
        print(
            "Labels: {first:,} at first, {query:,} to refine the query strategy, {added:,} added, "
            "{test:,} for the bound.".format(**label_counts)
        )
    print(f"The bundle is in {directory}; {directory / REPORT} has details and assumptions.")
