"""Reject a model for which a safe takeover verdict would not hold on the robot."""

from __future__ import annotations

from npm_monitor.expressions.evaluation import create_scalar_evaluator
from npm_monitor.expressions.expressions import find_names
from npm_monitor.model.influence import find_influential_names
from npm_monitor.model.spec import Model


def check_takeover_premises(model: Model) -> None:
    """Raise an InputError with the remedy for the first premise that `model` violates."""
    if not (model.flow and model.baseline):
        return
    _check_baseline_feedback(model)
    for name in list_persistent_hidden_names(model):
        variable = model.hidden[name]
        if variable.low == variable.high and _can_change(model, name):
            raise model.create_error(
                f"state.{name}",
                f"this hidden variable changes and influences the unsafe set, but every verdict "
                f"would assume that it is {variable.low:g}. Give all values that it can have at a "
                "reading, as in {start: [low, high]}; or measure it, with {range: [low, high]}; or, "
                "only if it restarts at each reading, add 'reset: true'",
            )


def list_persistent_hidden_names(model: Model) -> list[str]:
    """Return the hidden variables without `reset` that influence the unsafe set in a takeover."""
    conditions = [model.unsafe] if model.unsafe else []
    influential = find_influential_names(model, model.baseline, conditions)
    return [name for name, v in model.hidden.items() if name in influential and not v.reset]


def _check_baseline_feedback(model: Model) -> None:
    assert model.baseline
    referenced_names = find_names(*model.baseline.outputs.values())
    for name, variable in model.hidden.items():
        if name not in referenced_names:
            continue
        if variable.reset and _can_change(model, name):
            raise model.create_error(
                "controllers.baseline",
                f"it reads '{name}', which has 'reset: true'. Readings continue during a takeover "
                "and restart that variable, whereas the oracle integrates it from one reading. "
                "Write the baseline in terms of variables without 'reset'",
            )
        if model.baseline.feedback == "readings":
            raise model.create_error(
                "controllers.baseline",
                f"it reads '{name}', which is hidden, so no reading supplies it. Measure it, with "
                f"{name}: {{range: [low, high]}}; or, only if the baseline has sensors of its own, "
                "add 'feedback: true_state'",
            )


def _can_change(model: Model, name: str) -> bool:
    derivative = model.flow[name]
    return (
        bool(find_names(derivative))
        or create_scalar_evaluator(derivative)({}) != 0
        or any(name in jump.resets for jump in model.jumps)
    )
