"""From the arguments of `train` to a bundle: by an oracle, or from data."""

from __future__ import annotations

import argparse
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from npm_monitor.errors import InputError
from npm_monitor.model.domain import Domain
from npm_monitor.model.premises import check_takeover_premises
from npm_monitor.model.sampling import sample_states
from npm_monitor.model.spec import Model, Question
from npm_monitor.monitor.bundle import Bundle
from npm_monitor.oracle.oracle import Oracle
from npm_monitor.settings.settings import read_settings
from npm_monitor.util.progress import log_message
from npm_training.calibration.assemble import (
    MODEL_ASSUMPTIONS,
    BundleSpecification,
    add_training_metadata,
)
from npm_training.calibration.calibration import CalibrationSet
from npm_training.calibration.coverage import compute_covered_ranges
from npm_training.cli import data_options
from npm_training.cli.train_defaults import (
    DEFAULT_MISSION_COUNT,
    DEFAULT_SIMULATOR_LABELS,
    PENALTY_OPTIONS,
    SIMULATOR_OPTIONS,
)
from npm_training.labelling import external
from npm_training.labelling.csv_data import read_data
from npm_training.labelling.data import LabelledData
from npm_training.labelling.labeller import Labeller, LabelSource
from npm_training.methods import from_data, from_network, training
from npm_training.methods.certification import TrainingOptions
from npm_training.networks.foreign import load_network

_VALIDATION_STATE_COUNT = 1000  # on which an imported network is validated
_UNCHECKED_TAKEOVER_NOTE = (
    "Neither the takeover horizon nor missions were checked: that takes the model's own oracle."
)


def train_from_oracle(args: argparse.Namespace, model: Model) -> tuple[Bundle, CalibrationSet]:
    method = "network" if args.network else args.method or "margin"
    specification = BundleSpecification.from_model(
        model, model.resolve_question(args.question), method, args.seed
    )
    predictor = None
    if args.network:
        domain = Domain(specification.variables, model.start_invariant)
        states = sample_states(domain, _VALIDATION_STATE_COUNT, np.random.default_rng(0))
        predictor = load_network(args.network, args.network_output or "logit", states)
    with ExitStack() as stack:
        source: LabelSource
        if args.oracle:
            source = stack.enter_context(
                external.open_external(
                    model, specification.question, _build_simulator_options(args)
                )
            )
            assumption = f"The labels of {args.oracle} are right."
            specification = replace(specification, assumptions=(MODEL_ASSUMPTIONS[0], assumption))
        elif not model.flow:
            raise model.create_error("flow", "missing; without it, give --oracle, --data or --bags")
        else:
            if specification.question == "takeover":
                check_takeover_premises(model)
            log_message(
                f"Preparing the oracle for the {specification.question} question on {model.name}"
            )
            source = Oracle(model, specification.question)
        cap = args.labels or (DEFAULT_SIMULATOR_LABELS if args.oracle else None)
        labeller = Labeller(source, np.random.default_rng(args.seed), cap)
        missions = DEFAULT_MISSION_COUNT if args.missions is None else args.missions
        options = TrainingOptions(args.miss_rate, args.rounds, missions)
        if predictor:
            bundle, calibration_set = from_network.calibrate_network(
                specification, labeller, options, predictor
            )
        elif method == "margin":
            bundle, calibration_set = training.train(specification, labeller, options)
        else:
            from npm_training.methods import paper  # torch takes seconds to import

            penalties = paper.Penalties(**data_options.get_given_options(args, PENALTY_OPTIONS))
            bundle, calibration_set = paper.train(specification, labeller, options, penalties)
    if isinstance(source, external.ExternalOracle):
        bundle = _add_notes(bundle, source.describe_failures())
    return bundle, calibration_set


def train_from_data(args: argparse.Namespace, model: Model | None) -> tuple[Bundle, CalibrationSet]:
    question: Question = (
        "reach" if args.bags or not model else model.resolve_question(args.question)
    )
    if args.question not in (None, question):
        remedy = "bags tell only what happened" if args.bags else "give a MODEL with its latency"
        raise InputError(f"--question takeover: {remedy}")
    if args.bags:
        model = _resolve_bag_model(args, model)
        data = data_options.read_bags(args, model)
    else:
        data = read_data(args.data, model.get_variables(question) if model else None, args.columns)
    declared = model.get_variables(question) if model and args.model else None
    if model and declared:
        data = data.restrict_to_domain(Domain(declared, model.start_invariant))
    variables = compute_covered_ranges(data.drop_repeated_states(), declared)
    name = model.name if model and args.model else args.output.resolve().name
    if args.bags and not args.model:  # so that `replay` knows the unsafe set and the horizon
        state = {v.name: {"range": [v.low, v.high]} for v in variables}
        model = data_options.parse_bag_model(args, {"name": name, "state": state}, "--bags")

    predictor = None
    if args.network:
        log_message(f"The network is given {', '.join(data.names)}, in this order")
        predictor = load_network(
            args.network, args.network_output or "logit", _subsample_states(data)
        )
    method = "network" if predictor else "data"
    specification = BundleSpecification(name, question, variables, model, method, args.seed)
    bundle, calibration_set = from_data.train(specification, data, args.miss_rate, predictor)
    return _add_notes(bundle, []), calibration_set


def _build_simulator_options(args: argparse.Namespace) -> external.SimulatorOptions:
    directory = args.output.resolve()
    store = args.store or directory.with_name(f"{directory.name}.labels")
    if store.resolve().is_relative_to(directory):
        raise InputError(f"--store {store}: training replaces {directory}; keep it outside")
    return external.SimulatorOptions(
        args.oracle, store, **data_options.get_given_options(args, SIMULATOR_OPTIONS)
    )


def _resolve_bag_model(args: argparse.Namespace, model: Model | None) -> Model:
    if model:
        return data_options.parse_bag_model(args, model.document, model.source)
    if not (names := list(read_settings(args.params).state)):
        raise InputError("--bags needs --params with the bindings under 'state', or a MODEL")
    return data_options.parse_bag_model(
        args, data_options.create_unbounded_document(names), "--bags"
    )


def _subsample_states(data: LabelledData) -> np.ndarray:
    return data.samples.states[:: max(1, data.samples.size // _VALIDATION_STATE_COUNT)]


def _add_notes(bundle: Bundle, notes: list[str]) -> Bundle:
    """Add notes to a bundle whose labels did not come from the model's own oracle."""
    manifest = bundle.manifest
    unchecked = [_UNCHECKED_TAKEOVER_NOTE] if manifest.question == "takeover" else []
    return add_training_metadata(bundle, notes=[*manifest.training["notes"], *notes, *unchecked])
