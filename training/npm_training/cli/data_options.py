"""The arguments that give labelled data, which `train` and `recalibrate` share."""

from __future__ import annotations

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from npm_monitor.cli.common import parse_positive
from npm_monitor.cli.replay import BAG_HELP, add_bag_options
from npm_monitor.errors import InputError

if TYPE_CHECKING:
    from npm_monitor.model.spec import Model
    from npm_training.labelling.data import LabelledData

BAG_OPTIONS = ("params", "namespace", "types", "unsafe", "horizon")


def add_data_arguments(parser: argparse.ArgumentParser, source_group: Any) -> None:
    """Add --data and --bags to the exclusive group `source_group`, and the options of bags."""
    source_group.add_argument(
        "--data", metavar="FILE.csv", type=Path, help="states with 'unsafe' (0 or 1) or 'margin'"
    )
    source_group.add_argument(
        "--bags", metavar="BAG", type=Path, nargs="+", help=f"recorded runs, each {BAG_HELP}"
    )
    bags: Any = parser.add_argument_group("--bags")
    add_bag_options(bags, params_required=False)
    bags.add_argument("--unsafe", metavar="CONDITION", help="the unsafe set; default: the model's")
    bags.add_argument(
        "--horizon",
        metavar="SECONDS",
        type=parse_positive,
        help="the prediction horizon; default: the model's",
    )


def get_given_options(args: argparse.Namespace, options: Sequence[str]) -> dict[str, Any]:
    """Return the values of the `options` that are set on the command line."""
    values = {option: getattr(args, option) for option in options}
    return {k: v for k, v in values.items() if v is not False and v not in (None, "", [])}


def reject_options_unless(
    allowed: object, args: argparse.Namespace, options: Sequence[str], problem: str
) -> None:
    """Unless `allowed`, raise if any of `options` is set: it would have no effect."""
    for option in () if allowed else get_given_options(args, options):
        raise InputError(f"--{option.replace('_', '-')} {problem}")


def parse_bag_model(args: argparse.Namespace, document: Mapping[str, Any], source: str) -> Model:
    """Return the model of this document, with --unsafe and --horizon in place of its own."""
    from npm_monitor.io.documents import Entry
    from npm_monitor.model.file import parse_model

    return parse_model(
        Entry({**document, **get_given_options(args, ("unsafe", "horizon"))}, source)
    )


def create_unbounded_document(names: Sequence[str]) -> dict[str, Any]:
    """Return the document of a model with the state variables `names` and unbounded ranges."""
    return {"state": {name: {"range": [-1e30, 1e30]} for name in names}}


def read_bags(args: argparse.Namespace, model: Model) -> LabelledData:
    from npm_monitor.settings.settings import parse_settings, read_settings
    from npm_training.labelling.recordings import Recordings, read_runs

    for bag in args.bags:
        if not bag.exists():
            raise InputError(f"{bag}: no such bag")
    settings = read_settings(args.params)
    if not settings.state:  # as in the node: the positions on `state`, by name
        bindings = {"state": {name: {"topic": "state"} for name in model.read}}
        settings = parse_settings({**settings.entry.value, **bindings}, settings.entry.source)
    return read_runs(Recordings(args.bags, settings, args.namespace, args.types), model)
