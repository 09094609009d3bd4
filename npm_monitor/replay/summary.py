"""Format a replay's result as text."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

_MAX_LISTED_MISSES = 10


def format_summary(result: Mapping[str, Any]) -> str:
    lines = [f"{label + ':':<20}{text}" for label, text in format_figures(result)]
    if len(result["bags"]) > 1:
        lines += ["", *(f"{bag['bag']}: {_format_bag_summary(bag)}" for bag in result["bags"])]
    misses = [
        f"Missed: {bag['bag']} at {violation['time']:.3f} s"
        for bag in result["bags"]
        for violation in bag["violations"]
        if violation["fate"] == "missed"
    ]
    notes = [*misses[:_MAX_LISTED_MISSES], *(f"Note: {note}" for note in collect_notes(result))]
    return "\n".join([*lines, *[""] * bool(notes), *notes])


def collect_notes(result: Mapping[str, Any]) -> list[str]:
    bag_notes = (f"{bag['bag']}: {note}" for bag in result["bags"] for note in bag["notes"])
    return [*result["notes"], *bag_notes]


def format_figures(result: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Return the headline figures, each with its label."""
    rows = [
        ("Decisions", f"{result['decisions']:,} in {result['duration']:,.1f} s"),
        ("Verdicts", _format_counts(result["verdicts"])),
        ("Advanced share", f"{result['advanced_share']:.1%} of the time"),
        ("Takeovers", f"{result['takeovers']:,} ({result['takeovers_per_hour']:,.1f} an hour)"),
        ("Takeover reasons", _format_reasons(result["takeover_reasons"])),
        ("Rejections", _format_reasons(result["rejections"])),
        ("Outside the domain", _format_reasons(result["outside_domain"])),
    ]
    if hindsight := result["hindsight"]:
        violation_results = {"warned of": hindsight["warned"], "missed": hindsight["missed"]}
        optional_results = {
            "with protection off": hindsight["unprotected"],
            "from the start": hindsight["unknown"],
        }
        violation_results |= {name: count for name, count in optional_results.items() if count}
        rows.append(
            ("Violations", f"{hindsight['violations']:,}: {_format_counts(violation_results)}")
        )
        if times := hindsight["warning_time"]:
            rows.append(
                (
                    "Warning time",
                    ", ".join(f"{name} {seconds:.3f} s" for name, seconds in times.items()),
                )
            )
        for verdict, row in hindsight["outcomes"].items():
            seconds = result["horizon"]["safe" if verdict == "safe" else "other"]
            text = f"{row['violation']:,} unsafe within {seconds:g} s, {row['clear']:,} clear"
            rows.append((f"After '{verdict}'", f"{text}, {row['unknown']:,} unknown"))
    if oracle := result["oracle"]:
        counts = {
            "agreed": oracle["agreed"],
            "falsely safe": oracle["false_safe"],
            "falsely unsafe": oracle["false_unsafe"],
            "rejected": oracle["rejected"],
        }
        compared = f"{oracle['compared']:,} of {oracle['states']:,} verdicts compared"
        rows.append(("Oracle", f"{compared}: {_format_counts(counts)}"))
    return rows


def _format_bag_summary(bag: Mapping[str, Any]) -> str:
    text = f"{bag['decisions']:,} decisions, {bag['takeovers']:,} takeovers"
    missed = f", {bag['hindsight']['missed']:,} missed" if bag["hindsight"] else ""
    return f"{text}, {bag['advanced_share']:.1%} advanced{missed}"


def _format_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def _format_reasons(counts: Mapping[str, int]) -> str:
    return "; ".join(f"{name} ({count:,})" for name, count in counts.items()) or "none"
