"""Measure each binding in a bag: its rate, longest gap and range, and the minimum latency.

It needs no bundle, so that a model can be written from these facts.
"""

from __future__ import annotations

import argparse
from pathlib import Path

from npm_monitor.cli.common import add_json_argument, print_result
from npm_monitor.cli.replay import BAG_HELP, add_bag_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bag", metavar="BAG", type=Path, help=BAG_HELP)
    add_bag_options(parser, params_required=True)
    add_json_argument(parser)


def run(args: argparse.Namespace) -> None:
    from npm_monitor.bags.bag import open_bag
    from npm_monitor.bags.probe import format_summary, probe_bag
    from npm_monitor.settings.settings import read_settings

    settings = read_settings(args.params)
    with open_bag(args.bag, args.types) as bag:
        result = probe_bag(bag, settings, args.namespace)
    print_result(args, result, format_summary(result))
