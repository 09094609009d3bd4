"""What a bundle's bounds assume of the robot, in sentences with the model's values."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

from npm_monitor.expressions.evaluation import create_scalar_evaluator
from npm_monitor.expressions.expressions import find_names
from npm_monitor.model.influence import find_influential_names
from npm_monitor.model.spec import Controller, Interval, Model, Question, Takeover
from npm_monitor.monitor.manifest import BaselineFeedback
from npm_monitor.simulation.default_missions import add_default_missions

REACH_ASSUMPTION = "The plant and its advanced controller behave as they did for the labels."


def list_model_assumptions(model: Model, question: Question) -> list[str]:
    """Return the assumptions that apply to this model and question."""
    takeover = model.takeover if question == "takeover" else None
    controller = model.baseline if takeover else model.advanced
    names = set(model.scope)
    if model.unsafe and model.flow:
        names = find_influential_names(model, controller, [model.unsafe])
    return [
        *(_describe_takeover(takeover) if takeover else _describe_reach(model)),
        *(_describe_baseline(model) if takeover else ()),
        *_describe_readings(model),
        *_describe_hidden_variables(model, names, is_takeover=takeover is not None),
        *_describe_parameters(model, controller, names),
        *_describe_inputs(model, names),
    ]


def list_mission_assumptions(model: Model) -> list[str]:
    """Return the timing for which a bound on missions holds, if the model can have one."""
    if not (model.baseline and (missions := add_default_missions(model).missions)):
        return []
    sensor_delay = create_scalar_evaluator(missions.delay)(model.defaults)
    text = (
        f"A bound for missions holds for missions of {missions.duration:g} s, with a verdict every "
        f"{missions.period:g} s on readings that are {sensor_delay:g} s old."
    )
    if model.takeover:
        text += f" In them, a takeover comes up to {model.takeover.latency:g} s after a reading."
    if model.baseline.delay and find_names(*model.baseline.outputs.values()) & set(model.state):
        text += f" The baseline's feedback is up to {model.baseline.delay:g} s old."
    return [text]


def _describe_takeover(takeover: Takeover) -> Iterator[str]:
    yield (
        f"The baseline takes over at any moment up to the latency, {takeover.latency:g} s, after a "
        "reading: sensor delay + the largest timeout + the heartbeat timeout + actuation delay is "
        "at most that."
    )
    if takeover.age:
        yield (
            f"The judged command ({', '.join(takeover.given)}) is in force at most "
            f"{takeover.age:g} s after the reading (takeover.age). Any command may act before it."
        )
    yield f"The baseline settles within the horizon, {takeover.horizon:g} s after the latency."


def _describe_reach(model: Model) -> Iterator[str]:
    yield REACH_ASSUMPTION
    if model.horizon:
        yield f"Nothing is predicted beyond the horizon, {model.horizon:g} time units."


def _describe_baseline(model: Model) -> Iterator[str]:
    yield "The switch and the baseline keep working, with whatever sensors the baseline needs."
    if not (model.baseline and (baseline := BaselineFeedback.from_model(model))):
        return
    names, period = ", ".join(baseline.variables), model.baseline.period
    if not baseline.variables:
        yield "The baseline reads no state, so reading errors and delays do not affect its command."
    elif baseline.feedback == "true_state":
        yield f"The baseline has sensors of its own, and sees {names} without error (true_state)."
    else:
        errors = _format_errors(model, baseline.variables)
        error_text = f"with errors that may change at any moment: {errors}"
        yield f"The baseline sees readings of {names}, {error_text if errors else 'without error'}."
    if baseline.variables and not baseline.delay:
        yield "The baseline's feedback has no delay."
    elif baseline.variables:
        subject = "Each decision of the baseline" if period else "A baseline command in force"
        yield (
            f"{subject} rests on values that are at most {baseline.delay:g} s old "
            "(controllers.baseline.delay)"
            + (": sensor delay + age + time held + actuation delay." if not period else ".")
        )
    if period:
        yield (
            f"The baseline decides every {period:g} s, at any phase, and holds its command. "
            "Any command may act until its first decision after a takeover."
        )


def _describe_readings(model: Model) -> Iterator[str]:
    if errors := _format_errors(model, model.read):
        yield f"The monitor's readings are within these errors of the true state: {errors}."
    limits = []
    for name, variable in model.read.items():
        limits += [f"{name} below {variable.low:g}"] * (variable.saturate in ("low", "both"))
        limits += [f"{name} above {variable.high:g}"] * (variable.saturate in ("high", "both"))
    if limits:
        yield f"A state is no less safe beyond a saturating limit than at it: {', '.join(limits)}."


def _describe_hidden_variables(
    model: Model, names: Collection[str], is_takeover: bool
) -> Iterator[str]:
    ranges: dict[str, Interval] = {}
    resets: dict[str, Interval] = {}
    for name, variable in model.hidden.items():
        if name in names:
            (resets if variable.reset else ranges)[name] = variable.low, variable.high
    if ranges:
        moment = "At every reading" if is_takeover else "At the start of each prediction"
        yield f"{moment}, the hidden variables have these values: {_format_ranges(ranges)}."
    if resets:
        yield f"These hidden variables restart at each reading: {_format_ranges(resets)}."


def _describe_parameters(
    model: Model, controller: Controller | None, names: Collection[str]
) -> Iterator[str]:
    parameters = {name: value for name, value in model.parameters.items() if name in names}
    if ranges := {name: (value.low, value.high) for name, value in parameters.items()}:
        yield f"Each parameter is an unknown constant within its range: {_format_ranges(ranges)}."
    used_names = find_names(*controller.outputs.values()) if controller else set()
    if defaults := {n: (p.default, p.default) for n, p in parameters.items() if n in used_names}:
        yield (
            "The controller uses a parameter's default, its true value, or a value between them. "
            f"The defaults: {_format_ranges(defaults)}."
        )


def _describe_inputs(model: Model, names: Collection[str]) -> Iterator[str]:
    if model.inputs:
        yield f"Commands stay within the inputs' ranges: {_format_ranges(model.inputs)}."
    if delays := [f"{name} by {delay:g} s" for name, delay in model.input_delays.items() if delay]:
        yield (
            f"Between the switch and the plant, inputs are delayed further: {', '.join(delays)}. "
            "Commands in flight at a reading are arbitrary."
        )
    if disturbances := {n: bounds for n, bounds in model.disturbances.items() if n in names}:
        yield (
            "Disturbances may change at any moment, and stay within their ranges: "
            f"{_format_ranges(disturbances)}."
        )


def _format_errors(model: Model, names: Collection[str]) -> str:
    variables = (variable for name, variable in model.read.items() if name in names)
    return ", ".join(f"{v.name} ±{v.error:g} {v.unit}".rstrip() for v in variables if v.error)


def _format_ranges(ranges: Mapping[str, Interval]) -> str:
    return ", ".join(
        f"{name} = {low:g}" if low == high else f"{name} in [{low:g}, {high:g}]"
        for name, (low, high) in ranges.items()
    )
