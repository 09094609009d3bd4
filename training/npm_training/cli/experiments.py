"""Arguments and tables that the parametric commands share."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from npm_monitor.cli.common import (
    add_seed_argument,
    create_integer_parser,
    parse_positive,
    parse_probability,
)
from npm_monitor.errors import InputError
from npm_training.cli.model_options import add_set_argument

if TYPE_CHECKING:
    from npm_monitor.util.arrays import Floats
    from npm_training.parametric import Experiment

_MAX_GRID_POINTS = 2000  # in the table that is printed without --at


def add_experiment_arguments(parser: argparse.ArgumentParser, runs_help: str) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a population's or a plant's model file, or a shipped name")
    add("formula", metavar="FORMULA", help="in quotes, as in 'G[35,45] (I > 30)'")
    add_set_argument(parser, "fix a parameter")
    add("--runs", metavar="N", type=create_integer_parser(1, 10**8), help=runs_help)
    add("--duration", metavar="T", type=parse_positive, help="of a run, for an unbounded formula")
    add("--bundle", help="put this monitor and a switch in a plant's loop")
    add(
        "--confidence",
        metavar="P",
        type=parse_probability,
        default=0.95,
        help="of the intervals and bands; default: 0.95",
    )
    add("--html", metavar="FILE", type=Path, help="write a page with figures")
    add_seed_argument(parser)
    parser.set_defaults(range=None)


def add_range_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--range",
        metavar="NAME=LOW:HIGH",
        type=_parse_range,
        action="append",
        help="vary a parameter over another range than the model's",
    )


def add_points_argument(parser: Any) -> None:
    parser.add_argument(
        "--at", metavar="POINTS.csv", type=Path, help="a column for each parameter; default: a grid"
    )


def load_experiment(args: argparse.Namespace) -> Experiment:
    from npm_training.parametric import Experiment

    if args.html and args.html.is_dir():
        raise InputError(f"{args.html}: is a directory; --html needs a file path")
    return Experiment(
        args.model,
        args.formula,
        fixed=dict(args.set),
        ranges=dict(args.range or ()),
        duration=args.duration,
        bundle=args.bundle,
    )


def read_points(path: Path | None, experiment: Experiment) -> Floats:
    """Return the points to report on, or raise before any run is simulated."""
    import numpy as np

    from npm_monitor.io.tables import read_table

    names = experiment.get_free_parameters()
    if path is None:
        points_per_axis = min(int(_MAX_GRID_POINTS ** (1 / len(names))), 21)
        cube = np.indices([points_per_axis] * len(names)).reshape(len(names), -1).T
        grid = experiment.from_unit_cube(
            cube / (points_per_axis - 1) if points_per_axis > 1 else cube + 0.5
        )
        return np.array([[float(f"{value:.12g}") for value in point] for point in grid])
    points = read_table(path, names).parse_states(names)
    try:
        experiment.to_unit_cube(points)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return points


def print_points(experiment: Experiment, points: Floats, results: dict[str, Any]) -> None:
    from npm_monitor.io.tables import merge_columns, write_table

    write_table(merge_columns(list(experiment.ranges), points, results))


def _parse_range(text: str) -> tuple[str, tuple[float, float]]:
    try:
        name, limits = text.split("=")
        low, high = map(float, limits.split(":"))
        return name.strip(), (low, high)
    except ValueError:
        remedy = "NAME=LOW:HIGH, as in ki=0.1:0.3"
        raise argparse.ArgumentTypeError(f"write '{text}' as {remedy}") from None
