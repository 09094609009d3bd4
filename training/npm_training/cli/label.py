"""Label the states in a CSV file with the oracle: unsafe or safe, and the margin."""

from __future__ import annotations

import argparse
from pathlib import Path

from npm_monitor.cli.common import add_question, parse_positive
from npm_monitor.errors import InputError
from npm_training.cli.model_options import add_set_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model file, or a shipped name")
    parser.add_argument(
        "states", metavar="STATES.csv", type=Path, help="a column for each variable"
    )
    add_question(parser)
    add_set_argument(parser)
    parser.add_argument(
        "--horizon", metavar="T", type=parse_positive, help="in place of the question's own horizon"
    )
    parser.add_argument(
        "--explain",
        action="store_true",
        help="print the worst run from one state instead, and plot it",
    )
    parser.add_argument(
        "--row", type=int, help="which state to explain, from 1; default: the first unsafe one"
    )
    parser.add_argument(
        "--plot", type=Path, default=Path("explain.png"), help="default: explain.png"
    )


def run(args: argparse.Namespace) -> None:
    from npm_monitor.io.tables import merge_columns, read_table, write_table
    from npm_monitor.model.file import load_model
    from npm_monitor.model.premises import check_takeover_premises
    from npm_monitor.oracle.oracle import Oracle
    from npm_monitor.util.progress import create_progress_bar, log_message
    from npm_training.labelling.csv_data import read_states

    model = load_model(args.model, dict(args.set))
    if model.resolve_question(args.question) == "takeover":
        check_takeover_premises(model)
    variables = model.get_variables(model.resolve_question(args.question))
    names = [variable.name for variable in variables]
    states = read_states(read_table(args.states, names), variables)
    oracle = Oracle(model, args.question, args.horizon)
    with create_progress_bar("labelling", len(states), "state") as bar:
        labels = oracle.label(states, bar.update)
    for failure in labels.describe_failures():
        log_message(failure)
    if not args.explain:
        write_table(
            merge_columns(names, states, {"unsafe": labels.unsafe, "margin": labels.margin})
        )
        return

    from npm_training.labelling.explain import save_plot

    row = int(labels.unsafe.argmax()) + 1 if args.row is None and len(states) else args.row or 0
    if not 1 <= row <= len(states):
        raise InputError(f"{args.states} has {len(states)} states, so there is no row {row}")
    trajectory = oracle.explain(states[row - 1])
    save_plot(model, trajectory, args.plot)
    label = "unsafe" if labels.unsafe[row - 1] else "safe"
    log_message(
        f"State {row} is {label}, with margin {labels.margin[row - 1]:.4g}. Plot: {args.plot}"
    )
    write_table(trajectory)
