"""Read and validate a plant's model file."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from npm_monitor.expressions import expressions
from npm_monitor.io.documents import Entry, read_yaml
from npm_monitor.io.files import find_model
from npm_monitor.model import dynamics, names
from npm_monitor.model.domain import Variable
from npm_monitor.model.dynamics import Scope
from npm_monitor.model.overrides import apply_overrides
from npm_monitor.model.spec import (
    Controller,
    Feedback,
    HiddenVariable,
    Interval,
    Missions,
    Model,
    Takeover,
)

MAX_PERIODS = 100_000  # controller decisions in a horizon, or monitor decisions in a mission
# Of the latency: what the default timing budget leaves after the heartbeat timeout.
DEFAULT_BASELINE_DELAY_SHARE = 0.6
_DECLARATION_KEYS = ("state", "constants", "parameters", "inputs", "disturbances", "define")
_DYNAMICS_KEYS = ("flow", "linear", "modes")
_OTHER_KEYS = (
    "name",
    "invariant",
    "blocked",
    "jumps",
    "unsafe",
    "property",
    "horizon",
    "tolerance",
)


def load_model(
    model: str | os.PathLike[str], overrides: Mapping[str, float] | None = None
) -> Model:
    """Load the model file at this path, or else the shipped one of this name.

    `overrides` gives values to parameters and constants. They are constants in `Model.document`.
    """
    path = find_model(model)
    document = read_yaml(path)
    dynamics.inline_matrix(document, path.parent)
    return parse_model(apply_overrides(document, overrides) if overrides else document)


def parse_model(document: Entry) -> Model:
    """Validate a model. One with no dynamics is allowed, for labels that come from elsewhere."""
    if document["reactions"]:
        document.fail("this is a population model; use estimate, smooth, optimize or synthesize")
    document.reject_unknown_keys(
        *_DECLARATION_KEYS, *_DYNAMICS_KEYS, *_OTHER_KEYS, "controllers", "takeover", "missions"
    )
    names.check_names(*(document[key] for key in _DECLARATION_KEYS))
    constants = names.parse_constants(document["constants"])
    read, hidden = names.parse_state(document["state"], constants)
    parameters = names.parse_parameters(document["parameters"], constants)
    inputs, input_delays = names.parse_inputs(document["inputs"], constants)
    disturbances = {
        name: entry.as_interval(constants) for name, entry in document["disturbances"].items()
    }

    state = [name for name, _ in document["state"].items()]
    scope = constants | {
        n: expressions.create_name(n) for n in (*state, *parameters, *inputs, *disturbances)
    }
    for name, variable in read.items():
        if variable.wrap:
            scope[name] = expressions.wrap(scope[name], variable.low, variable.high)
    scope = names.parse_definitions(document["define"], scope)

    flow = {}
    if any(document[key] for key in _DYNAMICS_KEYS):
        discrete = [name for name, variable in read.items() if variable.values]
        flow = dynamics.parse_flow(document, state, discrete, list(inputs), scope)
    state_names = [*state, *parameters]
    unsafe, horizon = document["unsafe"], document["horizon"]
    controllers = document["controllers"].reject_unknown_keys("advanced", "baseline")
    takeover = _parse_takeover(document["takeover"], inputs, constants)
    model = Model(
        name=document["name"].default(Path(document.source).stem).as_text(),
        source=document.source,
        document=document.value,
        read=read,
        hidden=hidden,
        parameters=parameters,
        inputs=inputs,
        input_delays=input_delays,
        disturbances=disturbances,
        scope=scope,
        flow=flow,
        invariant=dynamics.parse_invariant(document, scope, state_names),
        blocked_ends=document["blocked"].default("unsafe").as_choice(("unsafe", "ends")) == "ends",
        jumps=dynamics.parse_jumps(document["jumps"], flow, scope),
        unsafe=dynamics.parse_condition(unsafe, scope, state_names) if unsafe else None,
        formula=document["property"].as_text() if document["property"] else None,
        horizon=horizon.as_positive(constants) if horizon else None,
        tolerance=document["tolerance"].as_positive(constants) if document["tolerance"] else 0.0,
        advanced=_parse_controller(controllers["advanced"], inputs, scope, constants),
        baseline=_parse_baseline(controllers["baseline"], inputs, scope, constants, takeover),
        takeover=takeover,
        missions=_parse_missions(
            document["missions"], read, hidden, scope, constants, set(parameters)
        ),
    )
    _check_sections(model, document)
    return model


def _check_sections(model: Model, document: Entry) -> None:
    if model.formula and (model.unsafe or model.horizon or model.takeover):
        document["property"].fail("it replaces 'unsafe', 'horizon' and 'takeover'")
    if not model.flow:
        return
    if not model.formula and not model.unsafe:
        document["unsafe"].fail("missing; give the condition to avoid, as in 'unsafe: x <= 0'")
    if not (model.formula or model.horizon or model.takeover):
        document["horizon"].fail("missing; give the time to look ahead, or a 'takeover' section")
    if model.takeover and not model.baseline:
        document["controllers"]["baseline"].fail("missing; the takeover question needs it")


def _parse_baseline(
    section: Entry,
    inputs: Mapping[str, Interval],
    scope: Scope,
    constants: Scope,
    takeover: Takeover | None,
) -> Controller | None:
    controller = _parse_controller(section, inputs, scope, constants, "feedback", "delay")
    if not controller:
        return None
    choice = section["feedback"].default("readings").as_choice(("readings", "true_state"))
    feedback: Feedback = "readings" if choice == "readings" else "true_state"
    default_delay = 0.0
    if takeover and feedback == "readings":
        budget_delay = round(DEFAULT_BASELINE_DELAY_SHARE * takeover.latency, 9)
        default_delay = min(budget_delay, takeover.age or budget_delay)
    delay = names.parse_delay(section["delay"], default_delay, constants)
    return replace(controller, feedback=feedback, delay=delay)


def _parse_controller(
    section: Entry, inputs: Mapping[str, Interval], scope: Scope, constants: Scope, *other_keys: str
) -> Controller | None:
    if not section:
        return None
    outputs = dynamics.parse_assignments(
        section.reject_unknown_keys("set", "period", *other_keys)["set"], inputs, scope
    )
    for name in inputs:
        if name not in outputs:
            section["set"].fail(f"no value for the input '{name}'; a controller sets every input")
        for other in sorted(expressions.find_names(outputs[name]) & inputs.keys()):
            section["set"][name].fail(f"a controller cannot read the input '{other}'")
    return Controller(
        {name: expressions.clip(outputs[name], *limits) for name, limits in inputs.items()},
        section["period"].as_positive(constants) if section["period"] else None,
    )


def _parse_takeover(
    section: Entry, inputs: Mapping[str, Interval], constants: Scope
) -> Takeover | None:
    if not section:
        return None
    latency = section.reject_unknown_keys("latency", "horizon", "given", "age")[
        "latency"
    ].as_positive(constants)
    given = tuple(
        dict.fromkeys(entry.as_choice(inputs) for entry in section["given"].as_elements())
    )
    for name in given:
        if inputs[name][0] == inputs[name][1]:
            section["given"].fail(
                f"the range of '{name}' has no width, so there is nothing to judge"
            )
    if section["age"] and not given:
        section["age"].fail("it applies to judged commands only; add 'given' or remove it")
    age = section["age"].default(latency / 2).as_positive(constants)
    if age >= latency:
        section["age"].fail(f"must be less than the latency, {latency:g}")
    return Takeover(
        latency, section["horizon"].as_positive(constants), given, age if given else None
    )


def _parse_missions(
    section: Entry,
    read: Mapping[str, Variable],
    hidden: Mapping[str, HiddenVariable],
    scope: Scope,
    constants: Scope,
    parameters: set[str],
) -> Missions | None:
    if not section:
        return None
    section.reject_unknown_keys("start", "driver", "duration", "period", "delay", "release")
    start = {name: (variable.low, variable.high) for name, variable in read.items()}
    start |= {name: (variable.low, variable.high) for name, variable in hidden.items()}
    for name, entry in section["start"].reject_unknown_keys(*start).items():
        fixed = not isinstance(entry.value, list)
        start[name] = (entry.as_number(constants),) * 2 if fixed else entry.as_interval(constants)
    duration, period = (section[key].as_positive(constants) for key in ("duration", "period"))
    if not 1 <= duration / period <= MAX_PERIODS:
        section["period"].fail(f"a mission must have between 1 and {MAX_PERIODS:,} periods")
    fixed_scope = {name: scope[name] for name in (*constants, *parameters)}
    return Missions(
        start=start,
        random_driver=section["driver"].default("advanced").as_choice(("advanced", "random"))
        == "random",
        duration=duration,
        period=period,
        delay=section["delay"].default(0).as_expression(fixed_scope),
        release=section["release"].as_expression(fixed_scope) if section["release"] else None,
    )
