"""How often the true miss rate exceeds `miss_bound`, over recalibrations of a poor network."""

import numpy as np

from common import Row, print_rows
from npm_monitor.model.file import load_model
from npm_monitor.oracle.oracle import Oracle
from npm_training.calibration import bounds, calibration
from npm_training.labelling.labeller import Labeller
from npm_training.methods.margin import INITIAL_MARGIN_QUANTILE, MarginLearner
from npm_training.networks.features import create_features

TRIAL_COUNT = 200


def generate_rows():
    rng = np.random.default_rng(0)
    labeller = Labeller(Oracle(load_model("pancreas")), rng)
    learner = MarginLearner(
        labeller.domain,
        create_features(labeller.domain.variables),
        labeller.sample_and_label(300),
        rng,
    )
    predictor = learner.fit(INITIAL_MARGIN_QUANTILE, 10)
    reference_logits = calibration.sample_calibration_set(
        predictor, labeller, 1_000_000, 5_000_000
    ).unsafe_logits
    risk = 1 - bounds.CONFIDENCE
    for rate in (1e-3, 5e-3):
        exceeded = 0
        for _ in range(TRIAL_COUNT):
            calibration_set = calibration.sample_calibration_set(
                predictor, labeller, bounds.compute_required_trials(rate, risk), 50_000
            )
            thresholds, bound = calibration.compute_rejection_band(
                calibration_set, 0.0, rate, risk
            )  # with no minimum band width
            exceeded += (reference_logits < thresholds.safe_below).mean() > bound
        yield Row(
            f"miss rate above its bound, asked for {rate:g}",
            exceeded,
            f"of {TRIAL_COUNT}",
            "at most 6",
        )


if __name__ == "__main__":
    print_rows(generate_rows())
