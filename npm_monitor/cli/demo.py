"""Run a simulated plant as ROS 2 processes, without the monitor and with it.

The plant, its controllers, the switch and the monitor stay on this machine, in a ROS domain of
their own. The exit code is 1 if the plant was unsafe with the monitor.
"""

from __future__ import annotations

import argparse
import math
from pathlib import Path
from typing import TYPE_CHECKING

from npm_monitor.cli.common import create_integer_parser
from npm_monitor.errors import InputError

if TYPE_CHECKING:
    from npm_monitor.model.spec import Model
    from npm_monitor.monitor.bundle import Bundle


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "bundle",
        metavar="BUNDLE",
        nargs="?",
        default="water_tank",
        help="a bundle's directory, or a shipped name; default: water_tank",
    )
    parser.add_argument(
        "--plot", metavar="FILE", type=Path, default=Path("demo.png"), help="default: demo.png"
    )
    parser.add_argument(
        "--record", metavar="BAG", type=Path, help="write the protected run to this new directory"
    )
    parser.add_argument(
        "--seed",
        type=create_integer_parser(0, 2**32 - 1),
        help="default: the shipped plant's own, or else 0",
    )


def run(args: argparse.Namespace) -> int:
    from npm_monitor.io.files import find_bundle, get_config_directory
    from npm_monitor.monitor.bundle import read_bundle
    from npm_monitor.ros.demo.plot import save_plot
    from npm_monitor.ros.demo.run import run_mission
    from npm_monitor.ros.processes import isolate_ros_domain
    from npm_monitor.util.progress import log_message

    bundle = read_bundle(args.bundle)
    model = bundle.model
    if not (model and model.flow and model.inputs and model.baseline and model.missions):
        raise InputError(
            f"{args.bundle}: the demo needs a bundle whose model has dynamics, 'inputs', "
            "a baseline controller and 'missions'"
        )
    _check_baseline(bundle, model, args.bundle)
    if args.plot.suffix.lower() not in (".png", ".svg", ".pdf") or args.plot.is_dir():
        raise InputError(f"{args.plot}: give the plot a file name that ends in .png, .svg or .pdf")
    if args.record:
        from npm_monitor.ros.demo.bag import write_bag

        if args.record.exists():
            raise InputError(f"{args.record} exists already; give a new directory for the bag")

    isolate_ros_domain()
    parameter_files = [
        path for path in get_config_directory().glob("*.yaml") if path.stem == model.name
    ]
    parameters = {
        "bundle": str(find_bundle(args.bundle).resolve()),
        "controllers": ["baseline", "advanced"],
        "simulated": True,
        **({} if args.seed is None else {"seed": args.seed}),
    }
    log_message(f"Starting plant, controllers, switch and monitor for {model.name}.")
    traces = []
    for protected in (False, True):
        traces.append(run_mission(model, parameter_files, parameters, protected))
        print(traces[-1].format_summary(), flush=True)
    if traces[0].violation is None:
        log_message("This mission needed no protection; --seed gives another.")
    save_plot(model, traces, args.plot)
    print(f"Plot: {args.plot}")
    if args.record:
        write_bag(traces[1], args.record)
        print(f"Bag: {args.record}")
    return int(traces[1].violation is not None)


def _check_baseline(bundle: Bundle, model: Model, bundle_location: str) -> None:
    """Reject a baseline that the controller node cannot run once per `missions.period`."""
    from npm_monitor.bindings.bindings import Bindings
    from npm_monitor.settings.settings import parse_settings
    from npm_monitor.simplex.baseline import BaselineController, needs_true_state

    settings, period = parse_settings({}, bundle_location), model.require_missions().period
    if needs_true_state(model):
        timeout = Bindings(settings, bundle).budget.command_timeout
        timed_message, remedy = "the baseline's command", "takeover.latency"
    else:
        budget = BaselineController(settings, bundle).bindings.budget
        if math.isinf(budget.max_reading_age):
            return
        timeout = min(budget.timeouts.values(), default=math.inf)
        timed_message, remedy = "a reading", "takeover.latency or controllers.baseline.delay"
    if period >= timeout:
        raise InputError(
            f"{bundle_location}: the plant publishes every {period:g} s, but {timed_message} times "
            f"out after {timeout:g} s; train with a shorter missions.period, or with a longer {remedy}"
        )
