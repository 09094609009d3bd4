"""Find the parameters that give a formula the highest mean robustness."""

from __future__ import annotations

import argparse
from dataclasses import asdict

from npm_monitor.cli.common import add_json_argument, print_result
from npm_training.cli.experiments import (
    add_experiment_arguments,
    add_range_argument,
    load_experiment,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_experiment_arguments(
        parser, "in total, with a fifth to confirm the optimum; default: 5,000"
    )
    add_range_argument(parser)
    add_json_argument(parser)


def run(args: argparse.Namespace) -> None:
    experiment = load_experiment(args)

    from npm_training.parametric import optimize

    best = optimize(experiment, args.runs, confidence=args.confidence, seed=args.seed)
    print_result(args, {**asdict(best.estimate), "runs": best.runs}, best.summary)
    if args.html:
        from npm_training.parametric.pages import write_optimum

        write_optimum(args.html, best)
