"""The checks and the calibration, on an oracle's fresh labels, that turn a network into a bundle."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from npm_monitor.errors import InputError
from npm_monitor.monitor.bundle import Bundle
from npm_monitor.monitor.monitor import Monitor
from npm_monitor.oracle.oracle import Oracle
from npm_monitor.util.progress import log_message
from npm_training.calibration import bounds, calibration
from npm_training.calibration.assemble import (
    BundleSpecification,
    add_training_metadata,
    assemble_bundle,
)
from npm_training.calibration.calibration import CalibrationSet
from npm_training.calibration.feedback import diagnose_unsafe_states
from npm_training.calibration.hidden_ranges import RUN_COUNT, check_random_runs
from npm_training.calibration.horizon import MIN_STATE_COUNT, HorizonCheck
from npm_training.calibration.saturation import check_saturation
from npm_training.calibration.sensor_range import describe_short_ranges
from npm_training.calibration.trials import MissionTrial, has_missions
from npm_training.labelling.labeller import Labeller, Samples
from npm_training.methods.margin import sample_near_boundary
from npm_training.networks.predictor import Predictor

_MAX_LABELS = 200_000_000
_CHEAP_OPERATIONS = 6e11  # about 10 s of labelling, for fitting and again for calibration
_BASE_VARIABLE_COUNT, _MAX_SIZE_FACTOR = 6, 4  # more variables get more, quadratically
_MAX_CHEAP_LABELS = 3_000_000
_REJECTION_WARNING_RATE = 0.1  # above this fraction of rejected states, the bundle gets a note
_MIN_CHEAP_LABELS = 2000  # even a slow oracle must supply enough labels for a fit
_MIN_SAMPLES_PER_LABEL = 20  # fewer do not locate the rarer label's region
# Limits on the search for a rare label: a count, and a fraction of the label budget.
_MAX_INITIAL_LABELS, _INITIAL_BUDGET_FRACTION = 400_000, 0.3
_BOUNDARY_POOL_FACTOR = 100  # the band is estimated from the 1% of states nearest the boundary
_RUN_POOL_FACTOR = 50  # sampled states per run; a run starts only from a safe verdict


@dataclass(frozen=True)
class TrainingOptions:
    miss_rate: float | None = None
    rounds: int | None = None
    missions: int = 0


class Certification:
    """The checks of one training run. `trial` is None where there are no missions to pass."""

    def __init__(
        self, specification: BundleSpecification, labeller: Labeller, options: TrainingOptions
    ) -> None:
        self._specification = specification
        self._labeller = labeller
        self._requested_miss_rate = options.miss_rate
        source = labeller.source
        self._takeover_oracle = takeover = _get_takeover_oracle(labeller)
        self._saturation_count = 0
        self._horizon = HorizonCheck(takeover, labeller) if takeover else None
        self.trial = (
            MissionTrial(takeover.model, labeller, options.missions)
            if takeover and options.missions and has_missions(takeover.model)
            else None
        )
        size_factor = np.clip(
            (len(specification.variables) / _BASE_VARIABLE_COUNT) ** 2, 1, _MAX_SIZE_FACTOR
        )
        self.cheap_label_count = int(
            np.clip(
                size_factor * _CHEAP_OPERATIONS / source.work, _MIN_CHEAP_LABELS, _MAX_CHEAP_LABELS
            )
        )
        self.min_band_width = 0.0  # never decreases between attempts

    def sample_initial_set(self, count: int) -> Samples:
        """Return uniform samples with both labels among them.

        Where one label is rare, more are drawn, and of the later ones only the rare are kept.
        """
        labeller = self._labeller
        max_labels = int(
            min(
                10 * self.cheap_label_count,
                _MAX_INITIAL_LABELS,
                _INITIAL_BUDGET_FRACTION * labeller.remaining_budget,
            )
        )
        samples = labeller.sample_and_label(count)
        sample_count, unsafe = samples.size, int(samples.unsafe.sum())
        while (
            min(unsafe, sample_count - unsafe) < _MIN_SAMPLES_PER_LABEL
            and sample_count < max_labels
        ):
            batch = labeller.sample_and_label(min(sample_count, max_labels - sample_count))
            samples = samples.join(batch.take(batch.unsafe == (2 * unsafe < sample_count)))
            sample_count, unsafe = sample_count + batch.size, unsafe + int(batch.unsafe.sum())
        require_both_labels(labeller, samples, sample_count)
        self._unsafe_fraction = unsafe / sample_count
        return samples

    def require_labels(self, risk: float, reserved: float) -> float:
        """Return the label count for an explicit miss rate. Raise InputError if too few remain."""
        if not self._requested_miss_rate:
            return 0
        available_labels = min(self._labeller.remaining_budget - reserved, _MAX_LABELS)
        unsafe_fraction = self._unsafe_fraction
        if (
            required_count := bounds.compute_required_trials(self._requested_miss_rate, risk)
            / unsafe_fraction
        ) > available_labels:
            available = f"only {int(available_labels):,} labels are left for it"
            raise calibration.create_miss_rate_error(
                self._requested_miss_rate, risk, unsafe_fraction, available
            )
        return required_count

    def check_model(self, uniform: Samples, count: int, is_hardened: bool = False) -> None:
        """Before the fit, check `saturate` and the horizon on about `count` states each.

        If the monitor `is_hardened`, it will reject saturated readings near the boundary as needed.
        """
        if isinstance(source := self._labeller.source, Oracle):
            allowed_margin = source.plan.scale / 2 if is_hardened else 0
            self._saturation_count = check_saturation(source, self._labeller, count, allowed_margin)
        if self._horizon:
            self._horizon.check(uniform, max(count, MIN_STATE_COUNT))

    def complete_horizon_check(
        self, predictor: Predictor, boundary: Samples | None = None, count: int = 0
    ) -> None:
        """After the fit, check `count` of the `boundary` states, and new ones up to the minimum."""
        if self._horizon:
            if boundary is not None:
                self._horizon.check(boundary, max(count, MIN_STATE_COUNT), near_boundary=True)
            self._horizon.check_remaining(predictor)

    def check_bundle(self, bundle: Bundle) -> Bundle:
        """Check the hidden variables' ranges. Return `bundle` with the size of every check."""
        counts = {"saturation_states": self._saturation_count}
        if self._horizon and (oracle := self._takeover_oracle):
            counts["horizon_states"] = self._horizon.state_count
            counts["horizon_boundary_states"] = self._horizon.boundary_count
            if notes := describe_short_ranges(oracle):
                previous_notes = bundle.manifest.training.get("notes", [])
                bundle = add_training_metadata(bundle, notes=[*previous_notes, *notes])
            if oracle.model.hidden:
                states = self._labeller.sample_states(_RUN_POOL_FACTOR * RUN_COUNT)
                seed = int(self._labeller.rng.integers(2**63))
                counts["hidden_range_runs"] = check_random_runs(
                    oracle.model, Monitor(bundle), states, seed
                )
        checks = {key: count for key, count in counts.items() if count}
        return add_training_metadata(bundle, checks=checks) if checks else bundle

    def measure_band_width(self, predictor: Predictor, boundary_count: int) -> float:
        """Return the half-width of the rejection band that `boundary_count` new labels call for."""
        labeller, pool_size = self._labeller, 1 + _BOUNDARY_POOL_FACTOR * boundary_count
        states = sample_near_boundary(
            predictor, labeller.domain, boundary_count, pool_size, labeller.rng
        )
        return calibration.compute_min_band_width(predictor, labeller.label(states))

    def calibrate(
        self, predictor: Predictor, boundary_count: int, risk: float, budget_fraction: float = 1
    ) -> tuple[Bundle, CalibrationSet]:
        """Label `boundary_count` boundary states, then uniform ones up to `budget_fraction`."""
        labeller, rate = self._labeller, self._requested_miss_rate or bounds.DEFAULT_MISS_RATE
        self.min_band_width = max(
            self.min_band_width, self.measure_band_width(predictor, boundary_count)
        )
        log_message("Calibrating on fresh states")
        spare_labels = (
            budget_fraction * labeller.remaining_budget
            if labeller.max_labels
            else self.cheap_label_count
        )
        required_count = bounds.compute_required_trials(rate, risk)
        max_labels = _MAX_LABELS if self._requested_miss_rate else spare_labels
        calibration_set = calibration.sample_calibration_set(
            predictor, labeller, required_count, max_labels, spare_labels
        )
        thresholds, bound = calibration.compute_rejection_band(
            calibration_set, self.min_band_width, rate, risk
        )
        if self._requested_miss_rate and bound > rate:
            available = f"the labels gave only {len(calibration_set.unsafe_logits):,} unsafe ones"
            raise calibration.create_miss_rate_error(rate, risk, self._unsafe_fraction, available)
        metadata = {"notes": labeller.describe_failures()}
        bundle = assemble_bundle(
            self._specification, calibration_set, thresholds, bound, labeller.used_count, metadata
        )
        if (
            bundle.manifest.rejection_share > _REJECTION_WARNING_RATE
            and thresholds.safe_below < -2 * self.min_band_width
        ):
            note = "Rare large errors make it reject this much; a higher --miss-rate rejects less."
            bundle = add_training_metadata(bundle, notes=[*metadata["notes"], note])
        return self.check_bundle(bundle), calibration_set


def require_both_labels(labeller: Labeller, samples: Samples, sample_count: int) -> None:
    if samples.unsafe.all() or not samples.unsafe.any():
        label = "unsafe" if samples.unsafe.all() else "safe"
        problem = (
            f"all {sample_count:,} sampled states are {label}, so there is no boundary to learn"
        )
        oracle = _get_takeover_oracle(labeller) if samples.unsafe.all() else None
        cause = oracle and diagnose_unsafe_states(oracle.model, samples.states)
        message = (
            f"{problem}. {cause}"
            if cause
            else f"{problem}; check the ranges, the unsafe set and the horizon."
        )
        raise InputError(" ".join([message, *labeller.describe_failures()]))


def _get_takeover_oracle(labeller: Labeller) -> Oracle | None:
    source = labeller.source
    return source if isinstance(source, Oracle) and source.question == "takeover" else None
