"""Learn the probability of a formula as a function of a model's parameters."""

from __future__ import annotations

import argparse

from npm_monitor.cli.common import create_integer_parser
from npm_training.cli import experiments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    experiments.add_experiment_arguments(
        parser, "in total; default: 1,000,000, or 50,000 missions of a plant"
    )
    experiments.add_range_argument(parser)
    experiments.add_points_argument(parser)
    parser.add_argument(
        "--points",
        metavar="N",
        type=create_integer_parser(1, 10**8),
        help="how many points share the runs; default: 300 for each parameter, up to 2,000",
    )
    parser.add_argument("--robustness", action="store_true", help="learn the mean robustness")


def run(args: argparse.Namespace) -> None:
    from npm_monitor.util.progress import log_message

    experiment = experiments.load_experiment(args)
    columns = "robustness" if args.robustness else "probability", "low", "high"
    points = experiments.read_points(args.at, experiment)

    from npm_training.parametric import smooth

    surface = smooth(
        experiment,
        args.runs,
        points=args.points,
        robustness=args.robustness,
        confidence=args.confidence,
        seed=args.seed,
    )
    experiments.print_points(
        experiment, points, dict(zip(columns, surface.at(points), strict=True))
    )
    log_message(surface.summary)
    if args.html:
        from npm_training.parametric.pages import write_surface

        write_surface(args.html, surface)
