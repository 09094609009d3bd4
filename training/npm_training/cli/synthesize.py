"""Find the parameters for which a formula's probability is above a threshold."""

from __future__ import annotations

import argparse

from npm_monitor.cli.common import add_json_argument, parse_probability, print_result
from npm_training.cli import experiments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    experiments.add_experiment_arguments(
        parser, "at most; default: 5,000,000, or 500,000 missions of a plant"
    )
    experiments.add_range_argument(parser)
    parser.add_argument(
        "--threshold",
        metavar="P",
        type=parse_probability,
        required=True,
        help="the probability that divides the regions",
    )
    parser.add_argument(
        "--tolerance",
        metavar="SHARE",
        type=parse_probability,
        default=0.045,
        help="stop when at most this share of the volume is uncertain; default: 0.045",
    )
    output = parser.add_mutually_exclusive_group()
    experiments.add_points_argument(output)
    add_json_argument(output)  # type: ignore[arg-type]


def run(args: argparse.Namespace) -> None:
    from npm_monitor.util.progress import log_message

    experiment = experiments.load_experiment(args)
    points = experiments.read_points(args.at, experiment)

    from npm_training.parametric import synthesize

    regions = synthesize(
        experiment,
        args.threshold,
        tolerance=args.tolerance,
        runs=args.runs,
        confidence=args.confidence,
        seed=args.seed,
    )
    if args.json:
        print_result(
            args, {**regions.volumes, "runs": regions.runs, "converged": regions.converged}, ""
        )
    else:
        experiments.print_points(experiment, points, {"region": regions.at(points).tolist()})
    log_message(regions.summary)
    if args.html:
        from npm_training.parametric.pages import write_regions

        write_regions(args.html, regions)
