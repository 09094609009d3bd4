"""The option `--set`, which the commands that take a MODEL share."""

from __future__ import annotations

import argparse


def add_set_argument(
    parser: argparse.ArgumentParser, help_text: str = "fix a parameter, or override a constant"
) -> None:
    """Add --set. `dict(args.set)` maps each name to its last value."""
    parser.add_argument(
        "--set",
        metavar="NAME=VALUE",
        type=_parse_assignment,
        action="append",
        default=[],
        help=help_text,
    )


def _parse_assignment(text: str) -> tuple[str, float]:
    try:
        name, value = text.split("=")
        return name.strip(), float(value)
    except ValueError:
        raise argparse.ArgumentTypeError(f"write '{text}' as NAME=VALUE, as in ki=0.2") from None
