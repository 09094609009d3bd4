"""Bundles from labelled data: train on one part and calibrate on the other, or only calibrate."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from npm_monitor.errors import InputError
from npm_monitor.model.support import ARRAYS
from npm_monitor.monitor.bundle import Bundle
from npm_monitor.util.progress import log_message
from npm_training.calibration import bounds, calibration
from npm_training.calibration.assemble import BundleSpecification, assemble_bundle
from npm_training.calibration.calibration import CalibrationSet
from npm_training.calibration.coverage import compute_support_arrays
from npm_training.labelling.data import LabelledData
from npm_training.networks.predictor import Predictor

ASSUMPTIONS: dict[str, tuple[str, ...]] = {
    "states": (
        "States are independent draws from the same distribution as the rows that calibrated it. A "
        "robot's may not be: it spends more time near the boundary, where the misses are.",
        "The labels in the data are right.",
    ),
    "runs": (
        "Runs are independent draws from the same distribution as those that calibrated it: the same "
        "robot, controller, kind of task and length of run.",
        "The labels in the data are right. They tell what happened in a run, not the worst that could "
        "have, and the bound leaves out states whose future was not recorded.",
    ),
}
INDEPENDENCE_ASSUMPTION = (
    "The network was neither trained nor chosen on the samples that calibrated it."
)
_RISK = 1 - bounds.CONFIDENCE
_CALIBRATION_FRACTIONS = {"states": 0.2, "runs": 0.4}  # defaults; runs are scarcer than states
_MAX_CALIBRATION_FRACTION = 0.8  # fitting needs the rest
# Of the samples: those nearest the boundary set the minimum width of the band.
_BOUNDARY_FRACTION = 0.01
_REJECTION_WARNING_RATE = 0.2  # of the safe states; more suggests mislabelled data
# Of the fitted states, the share that new data may contain: beyond chance, and in total.
_MAX_EXCESS_OVERLAP, _MAX_OVERLAP = 0.1, 0.9
# Of the logits' magnitude: exceeds the float32 rounding between batch sizes and processors.
_LOGIT_TOLERANCE = 1e-4


def train(
    specification: BundleSpecification,
    data: LabelledData,
    miss_rate: float | None,
    predictor: Predictor | None = None,
) -> tuple[Bundle, CalibrationSet]:
    """Return a bundle without its report. With a `predictor`, all of the data calibrates it."""
    rng = np.random.default_rng(specification.seed)
    assumptions, training = ASSUMPTIONS[data.unit_kind], {}
    if predictor:
        held_out, assumptions = (
            data.take(rng.permutation(data.samples.size)),
            (*assumptions, INDEPENDENCE_ASSUMPTION),
        )
    else:
        # Imported here, so that `recalibrate` does not load torch.
        from npm_training.methods.fixed_samples import MAX_ROWS, fit_data

        training_data, held_out = data.split(
            _compute_calibration_fraction(data, miss_rate, MAX_ROWS), rng
        )
        log_message(
            f"Fitting {training_data.count:,} {data.unit_kind}; {held_out.count:,} more "
            "are kept for calibration"
        )
        predictor = fit_data(specification.variables, training_data, rng)
        training = {"fitted_states": training_data.compute_fingerprint()}
    specification = replace(specification, assumptions=assumptions)
    bundle, calibration_set = _calibrate_bundle(
        specification, predictor, held_out, miss_rate, data.samples.size, training
    )
    support = compute_support_arrays(data.drop_repeated_states(), specification.variables, rng)
    return replace(bundle, arrays={**bundle.arrays, **support}), calibration_set


def recalibrate(
    old: Bundle, data: LabelledData, miss_rate: float | None, seed: int
) -> tuple[Bundle, CalibrationSet]:
    """Return the bundle with the same network and domain, and only the bounds that `data` supports."""
    manifest = old.manifest
    fingerprints = manifest.training.get("fitted_states")
    fingerprints = fingerprints if isinstance(fingerprints, list) else []
    max_overlap = min(_MAX_EXCESS_OVERLAP + data.estimate_chance_overlap(), _MAX_OVERLAP)
    if (overlap := data.estimate_overlap(fingerprints)) > max_overlap:
        raise InputError(
            f"{data.source}: this holds about {overlap:.0%} of the states that the network was trained "
            "on, so a bound from it would be false; give new data only, or train a new bundle "
            "if so few states are possible that new data repeats them"
        )
    data = data.restrict_to_domain(old.domain)
    data = data.take(np.random.default_rng(seed).permutation(data.samples.size))
    if manifest.guarantee.mission_bound:
        note = "The bound for missions is gone: no missions were run with these thresholds."
        data = replace(data, notes=(*data.notes, note))
    specification = BundleSpecification(
        manifest.name,
        manifest.question,
        manifest.variables,
        old.model,
        manifest.method,
        manifest.seed,
        (*ASSUMPTIONS[data.unit_kind], INDEPENDENCE_ASSUMPTION),
    )
    predictor = Predictor(old.network, len(manifest.variables), manifest.margin_scale)
    # Missions cross the boundary, where data is sparse, so a band that they widened is not narrowed.
    min_band_width = manifest.thresholds.unsafe_above if manifest.question == "takeover" else 0.0
    label_count = manifest.labels + data.samples.size
    training = {"fitted_states": fingerprints} if fingerprints else {}
    new, calibration_set = _calibrate_bundle(
        specification, predictor, data, miss_rate, label_count, training, min_band_width
    )
    support = {name: array for name, array in old.arrays.items() if name in ARRAYS}
    new_manifest = replace(
        new.manifest,
        horizon=manifest.horizon,
        margin_scale=manifest.margin_scale,
        baseline=manifest.baseline,
        format=manifest.format,  # the network is the same, so it needs the same retraining
    )
    return Bundle(new_manifest, new.network, {**new.arrays, **support}), calibration_set


def require_correct_sign(calibration_set: CalibrationSet) -> None:
    """Raise InputError if the network is worse than chance, which indicates an inverted output."""
    logits, unsafe = calibration_set.logits, calibration_set.samples.unsafe
    if unsafe.any() and not unsafe.all() and np.median(logits[unsafe]) < np.median(logits[~unsafe]):
        raise InputError(
            "the network takes the safe states for the more dangerous ones; check the order of the "
            "variables, and that a logit or a probability rises, or a margin falls, towards unsafe"
        )


def _compute_calibration_fraction(
    data: LabelledData, miss_rate: float | None, max_fitted_rows: int
) -> float:
    unsafe = data.unsafe_count
    if data.samples.unsafe.all() or unsafe < 2:
        problem = (
            "no state is safe"
            if data.samples.unsafe.all()
            else f"{unsafe} of the {data.count:,} {data.unit_kind} are unsafe"
        )
        raise InputError(
            f"{data.source}: {problem}; it takes safe states, and at least 2 unsafe "
            f"{data.unit_kind}: one to "
            "learn from and one to calibrate"
        )
    fraction = _CALIBRATION_FRACTIONS[data.unit_kind]
    if data.unit_kind == "states":
        fraction = max(fraction, 1 - max_fitted_rows / data.count)
    if miss_rate:
        _require_unsafe_count(data, miss_rate, _MAX_CALIBRATION_FRACTION)
        fraction = max(fraction, bounds.compute_required_trials(miss_rate, _RISK) / unsafe)
    return fraction


def _require_unsafe_count(data: LabelledData, rate: float, usable_fraction: float) -> None:
    """Raise InputError if `rate` needs more than `usable_fraction` of the unsafe units."""
    if bounds.compute_required_trials(rate, _RISK) > usable_fraction * data.unsafe_count:
        available = (
            f"there are {data.count:,} in {data.source}, {data.unsafe_count:,} of them unsafe"
        )
        available += " (a sample is a whole run)" if data.unit_kind == "runs" else ""
        raise calibration.create_miss_rate_error(
            rate, _RISK, usable_fraction * data.unsafe_count / data.count, available
        )


def _calibrate_bundle(
    specification: BundleSpecification,
    predictor: Predictor,
    held_out: LabelledData,
    miss_rate: float | None,
    label_count: int,
    training: dict[str, Any],
    min_band_width: float = 0.0,
) -> tuple[Bundle, CalibrationSet]:
    """Calibrate on shuffled samples that played no part in choosing the predictor."""
    samples = held_out.samples
    if not samples.unsafe.any():
        raise InputError(
            f"{held_out.source}: no state is unsafe, so the miss rate cannot be bounded"
        )
    if miss_rate:
        _require_unsafe_count(held_out, miss_rate, 1)
    logits = predictor.compute_logits(samples.states)
    if not np.isfinite(logits).all():
        raise InputError(
            f"{held_out.source}: the network gives NaN or infinity for some of its states"
        )
    # A unit is missed if any of its unsafe states is, so its lowest logit represents it.
    min_logits = np.full(held_out.units.max() + 1, np.inf, np.float32)
    np.minimum.at(min_logits, held_out.units[samples.unsafe], logits[samples.unsafe])
    calibration_set = CalibrationSet(
        predictor, samples.take(slice(calibration.MAX_SCORES)), min_logits[min_logits < np.inf]
    )
    if INDEPENDENCE_ASSUMPTION in specification.assumptions:
        require_correct_sign(calibration_set)

    boundary_samples = samples.take(
        np.argsort(np.abs(logits), kind="stable")[: int(_BOUNDARY_FRACTION * samples.size)]
    )
    min_band_width = max(
        min_band_width, calibration.compute_min_band_width(predictor, boundary_samples)
    )
    thresholds, bound = calibration.compute_rejection_band(
        calibration_set, min_band_width, miss_rate or bounds.DEFAULT_MISS_RATE, _RISK
    )
    # A frequent state may lie exactly on the threshold, and rounding must not make it a miss.
    tolerance = _LOGIT_TOLERANCE * (abs(thresholds.safe_below) + float(np.median(np.abs(logits))))
    thresholds = replace(thresholds, safe_below=thresholds.safe_below - tolerance)
    notes = list(held_out.notes)
    safe_logits = logits[~samples.unsafe]
    rejection_rate = np.count_nonzero(safe_logits >= thresholds.safe_below) / max(
        len(safe_logits), 1
    )
    if rejection_rate > _REJECTION_WARNING_RATE:
        notes.append(
            f"{rejection_rate:.0%} of the safe states get no safe verdict, because some unsafe ones "
            "look like them. Look for wrong labels or a missing variable, or allow a higher "
            "--miss-rate."
        )
    bundle = assemble_bundle(
        specification, calibration_set, thresholds, bound, label_count, training | {"notes": notes}
    )
    guarantee = replace(bundle.manifest.guarantee, over=held_out.unit_kind)
    return replace(bundle, manifest=replace(bundle.manifest, guarantee=guarantee)), calibration_set
