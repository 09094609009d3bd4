"""Renew a bundle's thresholds and bound on new labelled data, without training."""

from __future__ import annotations

import argparse
from pathlib import Path

from npm_monitor.cli.common import add_bundle_argument, add_seed_argument, parse_probability
from npm_monitor.errors import InputError
from npm_training.cli import data_options
from npm_training.cli.train import write_result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_bundle_argument(parser)
    parser.add_argument(
        "-o",
        "--output",
        metavar="DIR",
        type=Path,
        required=True,
        help="the new bundle's directory; it may be BUNDLE",
    )
    data_options.add_data_arguments(parser, parser.add_mutually_exclusive_group(required=True))
    parser.add_argument(
        "--miss-rate",
        metavar="P",
        type=parse_probability,
        help="the share of unsafe states, or runs, that may be called safe; "
        "default: the lowest possible",
    )
    add_seed_argument(parser)


def run(args: argparse.Namespace) -> None:
    from npm_monitor.monitor.bundle import check_destination, read_bundle

    data_options.reject_options_unless(
        args.bags, args, data_options.BAG_OPTIONS, "belongs to --bags"
    )
    check_destination(args.output)
    bundle = read_bundle(args.bundle)
    if args.data:
        from npm_training.labelling.csv_data import read_data

        data = read_data(args.data, bundle.manifest.variables)
    elif bundle.manifest.question == "takeover":
        raise InputError(
            "bags do not tell what the baseline would have done, so they cannot calibrate a takeover "
            "bundle; give --data"
        )
    else:
        for key in ("unsafe", "horizon"):
            if getattr(args, key) and getattr(bundle.model, key, None):
                raise InputError(f"--{key}: the bundle has its own; to change it, train a new one")
        document = bundle.manifest.model or data_options.create_unbounded_document(
            bundle.domain.names
        )
        data = data_options.read_bags(
            args, data_options.parse_bag_model(args, document, args.bundle)
        )

    from npm_training.methods.from_data import recalibrate

    write_result(*recalibrate(bundle, data, args.miss_rate, args.seed), args.output)
