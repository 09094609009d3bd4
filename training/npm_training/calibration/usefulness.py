"""Refuse a monitor that accepts almost nothing, or whose bound says nothing."""

from __future__ import annotations

from npm_monitor.errors import Failure
from npm_monitor.monitor.manifest import Manifest
from npm_training.calibration.calibration import CalibrationSet

MIN_ACCEPTED_SAFE_SHARE = 0.1
MAX_MISS_BOUND = 0.2


def require_useful_monitor(manifest: Manifest, calibration_set: CalibrationSet) -> None:
    samples, guarantee = calibration_set.samples, manifest.guarantee
    counts = f"{guarantee.unsafe_samples:,} unsafe states"
    if guarantee.miss_bound > MAX_MISS_BOUND:
        raise Failure(
            f"Calibration had only {counts}, which bound the share of misses no lower than "
            f"{guarantee.miss_bound:.0%}. Allow more --labels, or narrow the ranges to where unsafe "
            "states are common. No bundle was written."
        )
    share = manifest.accepted_safe_share
    if share is None or share >= MIN_ACCEPTED_SAFE_SHARE:
        return
    predicted_share = float((calibration_set.logits[~samples.unsafe] <= 0).mean())
    cause = (
        f"The network predicts only {predicted_share:.0%} of them safe, so it has not learned the "
        f"safe set, which is {1 - samples.unsafe.mean():.2%} of the domain."
        if predicted_share < 2 * MIN_ACCEPTED_SAFE_SHARE
        else f"The network predicts {predicted_share:.0%} of them safe, but its errors are as large "
        "as their margins, so it must reject them."
    )
    raise Failure(
        f"The monitor would accept only {share:.1%} of the safe states. {cause} Allow more --labels, "
        "or narrow the ranges to where the plant operates. No bundle was written."
    )
