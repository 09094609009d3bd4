"""Calibrate an externally trained network on fresh labels from an oracle."""

from __future__ import annotations

from npm_monitor.errors import Failure
from npm_monitor.monitor.bundle import Bundle
from npm_training.calibration.assemble import BundleSpecification
from npm_training.calibration.bounds import CONFIDENCE
from npm_training.calibration.calibration import CalibrationSet
from npm_training.labelling.labeller import Labeller
from npm_training.methods.certification import Certification, TrainingOptions
from npm_training.methods.from_data import require_correct_sign
from npm_training.networks.predictor import Predictor

_CHECK_LABEL_COUNT = 2000  # for each check before the calibration


def calibrate_network(
    specification: BundleSpecification,
    labeller: Labeller,
    options: TrainingOptions,
    predictor: Predictor,
) -> tuple[Bundle, CalibrationSet]:
    """Return a bundle without its report, and its calibration set."""
    certification, risk = Certification(specification, labeller, options), 1 - CONFIDENCE
    count = int(min(_CHECK_LABEL_COUNT, labeller.remaining_budget / 10))
    uniform = certification.sample_initial_set(count)
    require_correct_sign(CalibrationSet.from_samples(predictor, uniform))
    certification.check_model(uniform, count // 4)
    certification.complete_horizon_check(predictor)
    certification.require_labels(risk, reserved=count)
    bundle, calibration_set = certification.calibrate(predictor, count, risk)
    if not (trial := certification.trial):
        return bundle, calibration_set
    if certified_bundle := trial.run(bundle, risk):
        return certified_bundle, calibration_set
    # The diagnosis uses their labels.
    trial.label_counterexamples(int(min(_CHECK_LABEL_COUNT, labeller.remaining_budget)))
    raise Failure(trial.diagnose_failure())
