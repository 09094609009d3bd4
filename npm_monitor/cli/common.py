"""Arguments and output that commands share."""

from __future__ import annotations

import argparse
import json
import math
from collections.abc import Callable, Mapping
from typing import Any


def _parse_number(text: str) -> float:
    try:
        return float(text)
    except ValueError:  # argparse's own message would show the name of the parsing function
        raise argparse.ArgumentTypeError(f"expected a number, not '{text}'") from None


def create_integer_parser(low: int, high: int) -> Callable[[str], int]:
    """Return an argument type for integers from `low` to `high`."""

    def parse_integer(text: str) -> int:
        value = _parse_number(text)
        if not (value.is_integer() and low <= value <= high):
            raise argparse.ArgumentTypeError(
                f"expected an integer from {low:,} to {high:,}, not {text}"
            )
        return int(value)

    return parse_integer


def parse_positive(text: str) -> float:
    if not 0 < (value := _parse_number(text)) < math.inf:
        raise argparse.ArgumentTypeError(f"expected a finite number above 0, not {text}")
    return value


def parse_probability(text: str) -> float:
    if not 0 < (value := _parse_number(text)) < 1:
        raise argparse.ArgumentTypeError(f"expected a number between 0 and 1, not {text}")
    return value


def add_bundle_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bundle", metavar="BUNDLE", help="a bundle's directory, or a shipped name")


def add_question(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--question",
        choices=("reach", "takeover"),
        help="default: takeover where the model has that section",
    )


def add_seed_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--seed", type=create_integer_parser(0, 2**32 - 1), default=0, help="default: 0"
    )


def add_json_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def print_result(args: argparse.Namespace, result: Mapping[str, Any], summary: str) -> None:
    """Print the result as JSON with --json, and `summary` otherwise."""
    if args.json:  # JSON has no infinity and no NaN, so those become null
        summary = json.dumps(
            json.loads(json.dumps(result), parse_constant=lambda _: None), indent=2
        )
    print(summary)
