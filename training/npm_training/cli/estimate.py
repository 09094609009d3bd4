"""Estimate the probability that a formula holds, and its mean robustness."""

from __future__ import annotations

import argparse
from dataclasses import asdict

from npm_monitor.cli.common import add_json_argument, print_result
from npm_training.cli.experiments import add_experiment_arguments, load_experiment


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_experiment_arguments(parser, "default: 100,000, or 10,000 missions of a plant")
    add_json_argument(parser)


def run(args: argparse.Namespace) -> None:
    from npm_training.parametric import estimate

    experiment = load_experiment(args)
    result = estimate(experiment, args.runs, confidence=args.confidence, seed=args.seed)
    print_result(args, asdict(result), result.summary)
    if args.html:
        from npm_training.parametric.pages import write_estimate

        write_estimate(args.html, experiment, result)
