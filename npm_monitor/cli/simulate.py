"""Run closed-loop missions of a bundle's model, without ROS."""

from __future__ import annotations

import argparse

from npm_monitor.cli.common import (
    add_bundle_argument,
    add_json_argument,
    add_seed_argument,
    create_integer_parser,
    print_result,
)
from npm_monitor.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_bundle_argument(parser)
    parser.add_argument(
        "--missions", type=create_integer_parser(1, 10**8), default=1000, help="default: 1000"
    )
    parser.add_argument(
        "--driver",
        choices=["model", "adversarial"],
        default="model",
        help="model: the model file's (default); adversarial: worst-case commands, disturbances, "
        "reading errors and timing, and a monitor that fails",
    )
    parser.add_argument("--no-monitor", action="store_true", help="never switch to the baseline")
    add_seed_argument(parser)
    add_json_argument(parser)


def run(args: argparse.Namespace) -> None:
    from npm_monitor.monitor.monitor import Monitor
    from npm_monitor.simulation import default_missions
    from npm_monitor.simulation.missions import run_missions
    from npm_monitor.util.progress import create_progress_bar, log_message

    monitor = Monitor.load(args.bundle)
    model = monitor.bundle.model
    if not model or not model.flow or not model.unsafe:
        raise InputError(
            f"{args.bundle}: missions need a bundle of a model with 'flow' and 'unsafe'"
        )
    is_takeover = monitor.bundle.manifest.question == "takeover"
    if args.driver == "adversarial" and not (is_takeover or args.no_monitor):
        raise InputError(
            f"{args.bundle}: --driver adversarial needs a takeover bundle; the verdicts of a reach "
            "bundle hold only for the model's advanced controller"
        )
    starts = None
    if is_takeover and not model.missions:
        if names := default_missions.list_reset_names(model):
            raise model.create_error(
                "missions",
                f"missing, and there are no default missions: they would not restart "
                f"{', '.join(names)} at each reading ('reset: true')",
            )
        model = default_missions.add_default_missions(model)
        starts = default_missions.sample_safe_starts(monitor, args.missions, args.seed)
    with create_progress_bar("missions", args.missions) as bar:
        active_monitor = None if args.no_monitor else monitor
        outcomes = run_missions(
            model,
            args.missions,
            args.seed,
            active_monitor,
            starts,
            on_progress=bar.update,
            driver=args.driver,
        )
    for failure in outcomes.describe_failures():
        log_message(failure)
    result = {
        "missions": args.missions,
        "violations": int(outcomes.violated.sum()),
        "stuck": int(outcomes.stuck.sum()),
        "advanced_share": float(outcomes.advanced_share.mean()),
        "takeovers": int(outcomes.takeovers.sum()),
    }
    summary = (
        "{violations:,} of {missions:,} missions entered the unsafe set, and {stuck:,} ended stuck.\n"
        "The advanced controller drove {advanced_share:.1%} of the time, with {takeovers:,} takeovers."
    )
    print_result(args, result, summary.format(**result))
