"""Assemble a bundle from a calibrated network and its metadata."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from npm_monitor.model.domain import Variable
from npm_monitor.model.spec import Model, Question
from npm_monitor.monitor.bundle import Bundle
from npm_monitor.monitor.conformal import Thresholds
from npm_monitor.monitor.manifest import BaselineFeedback, Guarantee, Manifest
from npm_monitor.util.arrays import Floats
from npm_training.calibration.assumptions import (
    REACH_ASSUMPTION,
    list_mission_assumptions,
    list_model_assumptions,
)
from npm_training.calibration.bounds import CONFIDENCE
from npm_training.calibration.calibration import CalibrationSet, compute_acceptance_mask

MODEL_ASSUMPTIONS = (
    "States are drawn uniformly from the domain, as in calibration. A robot's are not: it spends more "
    "time near the boundary, where the misses are.",
    "The oracle's labels are right. It searches for the worst run and does not prove that it found it.",
)


@dataclass(frozen=True)
class BundleSpecification:
    """A bundle's question, variables and model, and its training method and seed."""

    name: str
    question: Question
    variables: tuple[Variable, ...]
    model: Model | None
    method: str
    seed: int
    assumptions: Sequence[str] = MODEL_ASSUMPTIONS  # on the samples and their labels

    @classmethod
    def from_model(
        cls, model: Model, question: Question, method: str, seed: int
    ) -> BundleSpecification:
        return cls(model.name, question, model.get_variables(question), model, method, seed)


def assemble_bundle(
    specification: BundleSpecification,
    calibration_set: CalibrationSet,
    thresholds: Thresholds,
    miss_bound: float,
    label_count: int,
    training: dict[str, Any],
    scores: Floats | None = None,
) -> Bundle:
    """Return a bundle without its report. `scores` override those of `calibration_set`."""
    model = specification.model
    takeover = model.takeover if model and specification.question == "takeover" else None
    arrays = calibration_set.arrays | ({} if scores is None else {"scores": scores})
    assumptions = _list_assumptions(specification)
    is_accepted = compute_acceptance_mask(thresholds, arrays["scores"], calibration_set.logits)
    has_safe_verdict = (is_accepted & (calibration_set.logits <= 0))[
        ~calibration_set.samples.unsafe
    ]
    manifest = Manifest(
        name=specification.name,
        question=specification.question,
        variables=specification.variables,
        thresholds=thresholds,
        guarantee=Guarantee(
            miss_bound, CONFIDENCE, len(calibration_set.unsafe_logits), assumptions
        ),
        method=specification.method,
        seed=specification.seed,
        labels=label_count,
        rejection_share=1 - float(is_accepted.mean()),
        accepted_safe_share=float(has_safe_verdict.mean()) if len(has_safe_verdict) else None,
        horizon=takeover.horizon if takeover else model.horizon if model else None,
        latency=takeover.latency if takeover else None,
        age=takeover.age if takeover else None,
        margin_scale=calibration_set.predictor.margin_scale if "margins" in arrays else None,
        model=model.document if model else None,
        training=training,
        baseline=BaselineFeedback.from_model(model) if model and takeover else None,
    )
    return Bundle(manifest, calibration_set.predictor.onnx, arrays)


def add_training_metadata(bundle: Bundle, **entries: Any) -> Bundle:
    """Return the bundle with `entries` added to its manifest's `training`."""
    training = bundle.manifest.training | entries
    return replace(bundle, manifest=replace(bundle.manifest, training=training))


def _list_assumptions(specification: BundleSpecification) -> tuple[str, ...]:
    model, question = specification.model, specification.question
    has_oracle_labels = MODEL_ASSUMPTIONS[1] in specification.assumptions
    if model and has_oracle_labels:
        lines = [*list_model_assumptions(model, question), *list_mission_assumptions(model)]
        return (*specification.assumptions, *lines)
    if model and question == "takeover":
        coverage = "The labels cover every case that the following assumptions allow."
        return (*specification.assumptions, coverage, *list_model_assumptions(model, question))
    return (*specification.assumptions, REACH_ASSUMPTION)
