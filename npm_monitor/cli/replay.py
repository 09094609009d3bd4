"""Run recorded bags through the monitor, and judge its verdicts by what happened next.

It uses the same supervisor and parameter file as the live node, and needs no ROS.
"""

from __future__ import annotations

import argparse
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import Any

from npm_monitor.cli.common import (
    add_bundle_argument,
    add_json_argument,
    create_integer_parser,
    parse_positive,
    print_result,
)
from npm_monitor.errors import Failure, InputError

BAG_HELP = "a bag's directory, or a .mcap, .db3 or ROS 1 .bag file"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_bundle_argument(parser)
    parser.add_argument("bags", metavar="BAG", type=Path, nargs="+", help=BAG_HELP)
    add_bag_options(parser, params_required=False)
    parser.add_argument("--csv", metavar="FILE", type=Path, help="write every decision")
    parser.add_argument("--html", metavar="FILE", type=Path, help="write a page with a timeline")
    add_json_argument(parser)
    parser.add_argument(
        "--fail-on-miss", action="store_true", help="exit with 1 if a violation had no warning"
    )
    parser.add_argument(
        "--unsafe", metavar="CONDITION", help="the unsafe set for hindsight; default: the model's"
    )
    parser.add_argument(
        "--horizon",
        metavar="SECONDS",
        type=parse_positive,
        help="how far hindsight looks; default: the bundle's",
    )
    parser.add_argument(
        "--oracle",
        metavar="N",
        type=create_integer_parser(0, 10_000_000),
        help="compare at most N verdicts with the oracle; default: 5,000, or fewer if it is slow",
    )


def add_bag_options(parser: argparse.ArgumentParser, params_required: bool) -> None:
    parser.add_argument(
        "--params",
        metavar="FILE",
        type=Path,
        required=params_required,
        help="the monitor node's parameter file",
    )
    parser.add_argument(
        "--namespace", default="", help="the node's, for topics without a leading slash"
    )
    parser.add_argument(
        "--types",
        metavar="DIR",
        type=Path,
        action="append",
        default=[],
        help="where to find .msg files for types that the bag does not define",
    )


def run(args: argparse.Namespace) -> None:
    from npm_monitor.replay.oracle_process import start_oracle_process
    from npm_monitor.replay.summary import format_summary

    _validate_paths(args)
    with start_oracle_process(args.bundle) if args.oracle != 0 else nullcontext() as oracle:
        result = _replay_to_files(args, oracle)
    print_result(args, result, format_summary(result))
    if args.fail_on_miss and (missed := result["hindsight"]["missed"]):
        raise Failure(f"{missed:,} of {result['hindsight']['violations']:,} violations were missed")
    losses = [f"{bag['bag']}: {loss}" for bag in result["bags"] for loss in bag["losses"]]
    if args.fail_on_miss and losses:
        raise InputError(
            f"--fail-on-miss cannot pass on a recording that was read in part: {'; '.join(losses)}"
        )


def _replay_to_files(args: argparse.Namespace, oracle: Any) -> dict[str, Any]:
    from npm_monitor.io.files import atomic_write, attach_path_to_errors
    from npm_monitor.monitor.monitor import Monitor
    from npm_monitor.replay.run import ReplayOptions, Sink, replay_bags
    from npm_monitor.settings.settings import read_settings

    monitor, settings = Monitor.load(args.bundle), read_settings(args.params)
    options = ReplayOptions(
        namespace=args.namespace,
        types=args.types,
        unsafe=args.unsafe,
        horizon=args.horizon,
        oracle=oracle,
        max_comparisons=args.oracle,
        require_hindsight=args.fail_on_miss,
    )
    with ExitStack() as stack:
        sinks: list[Sink] = []
        if args.html:
            from npm_monitor.replay.timeline import Timeline

            page_path = stack.enter_context(atomic_write(args.html))
            timeline = Timeline(monitor.bundle, len(args.bags))
            sinks.append(timeline.add_decisions)
        if args.csv:
            from npm_monitor.replay.csv_file import open_csv_sink

            temporary_path = stack.enter_context(atomic_write(args.csv))
            file = stack.enter_context(temporary_path.open("w", encoding="utf-8"))
            sinks.append(open_csv_sink(file, monitor.variables, len(args.bags) > 1))
        result = replay_bags(monitor, settings, args.bags, options, sinks)
        if args.csv:
            file.flush()  # on a full disk, neither file may replace an earlier one
        if args.html:
            with attach_path_to_errors(args.html):
                page_path.write_text(timeline.render_html(result), encoding="utf-8")
    return result


def _validate_paths(args: argparse.Namespace) -> None:
    """Reject missing bags, and output paths that would overwrite an input, before the replay."""
    for bag in args.bags:
        if not bag.exists():
            raise InputError(f"{bag}: no such bag")
    used_paths = {path.resolve() for path in (*args.bags, args.params) if path}
    for output in filter(None, (args.csv, args.html)):
        has_input_suffix = output.suffix in (".mcap", ".db3", ".bag", ".zstd", ".yaml")
        if has_input_suffix or output.is_dir() or output.resolve() in used_paths:
            raise InputError(
                f"{output}: the report path is a directory, a bag or parameter file, "
                "or another report; give a separate file"
            )
        used_paths.add(output.resolve())
