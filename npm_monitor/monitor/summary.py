"""Format a bundle's manifest as text."""

from __future__ import annotations

import math

from npm_monitor.monitor.manifest import Manifest


def describe_question(manifest: Manifest) -> str:
    horizon_text = (
        f"within {manifest.horizon:g} time units" if manifest.horizon else "within the horizon"
    )
    if manifest.latency:
        input_names = [variable.name for variable in manifest.variables if variable.input]
        command_text = (
            f"the proposed command ({', '.join(input_names)})" if input_names else "any command"
        )
        duration_text = "up to " * (manifest.format > 1) + f"{manifest.latency:g} s"
        return (
            f"If {command_text} acts for {duration_text} more and the baseline then takes over, "
            "can the unsafe set be reached?"
        )
    if manifest.model and manifest.model.get("property"):
        return (
            f"With the advanced controller driving, can '{manifest.model['property']}' be violated?"
        )
    return f"With the advanced controller driving, can the unsafe set be reached {horizon_text}?"


def describe_guarantee(manifest: Manifest) -> list[str]:
    """Return one sentence per guarantee."""
    bounds = manifest.guarantee
    confidence_text = f"With {bounds.confidence:.0%} confidence"
    miss_text = (
        "states is called safe"
        if bounds.over == "states"
        else "runs has a state wrongly called safe"
    )
    lines = [
        f"{confidence_text}, at most {_format_odds(bounds.miss_bound)} unsafe {miss_text} "
        f"(from {bounds.unsafe_samples:,} fresh unsafe {bounds.over})."
        if bounds.miss_bound < 1
        else "There were too few fresh unsafe samples to bound how often an unsafe state is called safe."
    ]
    if bounds.mission_bound:
        lines.append(
            f"{confidence_text}, at most {_format_odds(bounds.mission_bound)} missions "
            f"enters the unsafe set (none of {bounds.missions:,} did), "
            f"{_describe_missions(manifest)}."
        )
    return lines


def list_warnings(manifest: Manifest) -> list[str]:
    """Return the reasons to train this bundle again."""
    if manifest.format > 1:
        return []
    return [
        "This bundle has format 1. It was trained without the assumptions on the takeover's moment, "
        "hidden variables, parameter ranges, and the baseline's reading errors and delay, so its "
        "bounds may not hold on a robot. Retrain it with 'npm-monitor train'."
    ]


def describe_verdicts(manifest: Manifest) -> list[str]:
    """Return a sentence for each measured property of the safe verdicts."""
    lines = []
    if manifest.accepted_safe_share is not None:
        lines.append(
            f"It gives a safe verdict on {manifest.accepted_safe_share:.2%} of the safe states."
        )
    if (margin := manifest.worst_false_safe) is not None:
        result = "no unsafe state" if margin > 0 else "an unsafe state"
        lines.append(
            f"A search found {result} with a safe verdict; the least margin was {margin:.3g}."
        )
    return lines


def describe_manifest(manifest: Manifest) -> str:
    names = ", ".join(variable.name for variable in manifest.variables)
    return "\n".join(
        [
            f"{manifest.name}: a {manifest.question} monitor that reads {names}.",
            f"It answers: {describe_question(manifest)}",
            f"It took {manifest.labels:,} labels (method {manifest.method}, seed {manifest.seed}).",
            f"On {manifest.rejection_share:.2%} of states it is unsure, and the baseline drives.",
            *describe_verdicts(manifest),
            *describe_guarantee(manifest),
        ]
    )


def _describe_missions(manifest: Manifest) -> str:
    if not manifest.training.get("adversarial_missions"):
        return "with the model file's driver and starts"
    starts = (
        "uniform states with a safe verdict"
        if manifest.training.get("default_missions")
        else "the model file's starts"
    )
    return f"for each of the model's driver and the adversarial one, from {starts}"


def _format_odds(probability: float) -> str:
    return (
        f"1 in {math.floor(1 / probability):,}"
        if 1e-15 < probability < 0.05
        else f"{math.ceil(100 * probability)} in 100"
    )
