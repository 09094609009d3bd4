"""Show a bundle's variables, question and guarantee."""

from __future__ import annotations

import argparse
from dataclasses import asdict

from npm_monitor.cli.common import add_bundle_argument, add_json_argument, print_result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_bundle_argument(parser)
    add_json_argument(parser)


def run(args: argparse.Namespace) -> None:
    from npm_monitor.monitor.bundle import read_bundle
    from npm_monitor.monitor.summary import describe_manifest, list_warnings

    manifest = read_bundle(args.bundle).manifest
    guarantee, warnings = manifest.guarantee, list_warnings(manifest)
    result = {
        "name": manifest.name,
        "format": manifest.format,
        "variables": [variable.name for variable in manifest.variables],
        "question": manifest.question,
        "method": manifest.method,
        "seed": manifest.seed,
        "labels": manifest.labels,
        "miss_bound": guarantee.miss_bound,
        "bound_confidence": guarantee.confidence,
        "bound_over": guarantee.over,
        "mission_bound": guarantee.mission_bound,
        "rejection_share": manifest.rejection_share,
        "accepted_safe_share": manifest.accepted_safe_share,
        "worst_false_safe": manifest.worst_false_safe,
        "horizon": manifest.horizon,
        "latency": manifest.latency,
        "age": manifest.age,
        "baseline": asdict(manifest.baseline) if manifest.baseline else None,
        "domain": [asdict(variable) for variable in manifest.variables],
        "assumptions": guarantee.assumptions,
        "warnings": warnings,
        "training": manifest.training,
    }
    assumptions = "".join(f"\n  - {line}" for line in guarantee.assumptions)
    lines = [describe_manifest(manifest), f"This assumes:{assumptions}"]
    print_result(args, result, "\n".join([*lines, *(f"Warning: {line}" for line in warnings)]))
