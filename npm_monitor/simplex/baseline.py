"""Everything that the controller node decides for the baseline: messages in, commands out."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

from npm_monitor.bindings.bindings import Bindings, Sample
from npm_monitor.expressions.evaluation import create_scalar_evaluator
from npm_monitor.model.spec import Model
from npm_monitor.monitor.bundle import Bundle
from npm_monitor.monitor.manifest import BaselineFeedback
from npm_monitor.settings.settings import Settings
from npm_monitor.simplex.clocks import ClockTracker, Instant
from npm_monitor.simplex.protocol import MonitorConfig

Values = dict[str, float]  # a command's inputs, and the state from which they were computed
_CONSTANT_COMMANDS_PER_TIMEOUT = 4
_ROUNDING_SHARE = 1e-6  # of the period, so that a rounding error skips no decision
_LAST_REPEAT_SHARE = 0.8  # of the maximum reading age; the rest allows for a late timer


def clip_command(model: Model, command: Sequence[float]) -> Values | None:
    """Return the inputs by name, clipped to their ranges, or None if one is not finite."""
    if not all(map(math.isfinite, command)):
        return None
    pairs = zip(model.inputs.items(), command, strict=True)
    return {name: float(min(max(value, low), high)) for (name, (low, high)), value in pairs}


def needs_true_state(model: Model) -> bool:
    """Return whether the baseline reads state from its own sensors, instead of the readings."""
    baseline = BaselineFeedback.from_model(model)
    return bool(baseline and baseline.variables and baseline.feedback == "true_state")


class BaselineController:
    """Evaluates the model's baseline. Call `on_tick` at `next_deadline`, and at each `/clock`.

    It returns a command only while that command's oldest reading is at most `max_reading_age` old,
    plus the baseline's period if it has one. The switch holds a command for `command_timeout`, and
    the budget fits both into the baseline's delay. A command is repeated shortly before it reaches
    that age, so that a late reading may use the whole delay.

    With `can_backdate`, an older command is returned with the time of its reading as `now`, for
    its header's stamp. The switch then holds it only for what remains of the delay.
    """

    def __init__(self, settings: Settings, bundle: Bundle, can_backdate: bool = False) -> None:
        model = bundle.model
        if model is None or model.baseline is None:
            settings.entry["controllers"].fail("the bundle's model has no baseline")
        self.bindings = Bindings(settings, bundle, only=_find_variables(model, settings))
        self.fault = ""  # why the latest call withheld a command
        self.next_deadline = -math.inf  # steady seconds
        self._model, self._period = model, model.baseline.period or 0.0
        self._evaluators = [
            create_scalar_evaluator(model.baseline.outputs[name]) for name in model.inputs
        ]
        midpoints = {name: (low + high) / 2 for name, (low, high) in model.disturbances.items()}
        self._nominal_values = midpoints | model.defaults
        self._max_reading_age = self.bindings.budget.max_reading_age
        self._command_timeout = self.bindings.budget.command_timeout
        self._constant_period = min(
            settings.safe_period, self._command_timeout / _CONSTANT_COMMANDS_PER_TIMEOUT
        )
        self._can_backdate = can_backdate
        self._clocks = ClockTracker()
        self._sample: Sample | None = None  # the latest one
        self._command: Values | None = None
        # ROS seconds.
        self._measured = -math.inf  # the oldest reading behind `_command`
        self._next_decision = -math.inf
        self._next_repeat = math.inf

    def on_config(self, values: Mapping[str, str]) -> None:
        """Adopt a monitor's shorter reading age, since the switch takes its timeout from there."""
        with contextlib.suppress(ValueError):  # the switch reports it, and blocks the release
            config = MonitorConfig.decode(values)
            self._max_reading_age = min(self._max_reading_age, config.max_reading_age)

    def on_takeover(self) -> None:
        """Make a baseline with a period decide next, and count its periods from then."""
        self._next_decision = -math.inf

    def on_message(self, topic: str, message: Any, now: Instant) -> Values | None:
        """Process a message of one of `bindings.topics`. Return the command to publish, if any."""
        self._update_clocks(now)
        # After a stall, only a stamp tells for how long a message was queued.
        is_stamped = all(
            b.delay is None and (b.tf or b.stamp or hasattr(message, "header"))
            for b in self.bindings.bindings
            if b.tf or b.topic == topic
        )
        arrival = None if is_stamped else self._clocks.earliest_arrival.ros
        if not (sample := self.bindings.receive(topic, message, now.ros, arrival)):
            return None
        self._sample, self.fault = sample, sample.fault
        if sample.fault:
            self._command = None
        elif self._is_decision_due(now):
            self._decide(sample, now)
        return self._issue_command(now)

    def on_tick(self, now: Instant) -> Values | None:
        """Return a command that is due without a new reading, if any."""
        self._update_clocks(now)
        if not self.bindings.variables:
            if now.steady < self.next_deadline:
                return None
            self.next_deadline = now.steady + self._constant_period
            return self._evaluate({})
        sample = self._sample
        is_fresh = sample and not sample.fault and now.ros < sample.valid_until
        if sample and is_fresh and self._has_timer_decisions() and self._is_decision_due(now):
            self._decide(sample, now)
        elif now.ros < self._next_repeat:
            self._update_deadline(now)
            return None
        return self._issue_command(now, is_repeat=True)

    def _update_clocks(self, now: Instant) -> None:
        self.fault = ""
        self._clocks.update(now, 2 * self._command_timeout)  # a stall exceeds `command_timeout`
        if self._clocks.has_jumped_back:
            self._sample = self._command = None
            self._next_decision = -math.inf

    def _has_timer_decisions(self) -> bool:
        return bool(self._period) and math.isfinite(self._max_reading_age)

    def _is_decision_due(self, now: Instant) -> bool:
        rounding_tolerance = _ROUNDING_SHARE * self._period
        return self._command is None or now.ros + rounding_tolerance >= self._next_decision

    def _decide(self, sample: Sample, now: Instant) -> None:
        ages = self.bindings.compute_ages(now.ros)
        self._measured = now.ros - max(
            (ages[b.name] + (b.delay or 0) for b in self.bindings.bindings if b.name in ages),
            default=0.0,
        )
        self._command = self._evaluate(
            dict(zip(self.bindings.variables, sample.state, strict=True))
        )
        if self._period:
            lateness = now.ros + _ROUNDING_SHARE * self._period - self._next_decision
            if 0 <= lateness < math.inf:
                self._next_decision += self._period * (1 + lateness // self._period)
            else:
                self._next_decision = now.ros + self._period

    def _evaluate(self, state: Values) -> Values | None:
        if not all(map(math.isfinite, state.values())):
            return None
        values = self._nominal_values | state
        inputs = clip_command(self._model, [evaluate(values) for evaluate in self._evaluators])
        return None if inputs is None else state | inputs

    def _issue_command(self, now: Instant, is_repeat: bool = False) -> Values | None:
        command, age = self._command, now.ros - self._measured
        age_limit = self._max_reading_age + self._period
        if command is not None and age > age_limit:
            if self._can_backdate and age < age_limit + self._command_timeout:
                command = command | {"now": self._measured + self._period}
            else:
                command = None
                self.fault = "" if is_repeat else self._describe_late_reading(age, age_limit)
        last_repeat = self._measured + _LAST_REPEAT_SHARE * self._max_reading_age + self._period
        self._next_repeat = math.inf
        if command is not None and now.ros < last_repeat < math.inf:
            self._next_repeat = min(now.ros + self._command_timeout / 2, last_repeat)
        self._update_deadline(now)
        return command

    def _describe_late_reading(self, age: float, age_limit: float) -> str:
        return (
            f"the baseline's oldest reading is {age:.3g} s old, and its delay allows "
            f"{age_limit:g} s; shorten command_timeout ({self._command_timeout:g} s), or train "
            "with a longer controllers.baseline.delay"
        )

    def _update_deadline(self, now: Instant) -> None:
        due_time = self._next_repeat
        if self._has_timer_decisions() and now.ros < self._next_decision:
            due_time = min(due_time, self._next_decision)
        tick_period = self._clocks.get_tick_period(2 * self._command_timeout)
        self.next_deadline = now.steady + min(due_time - now.ros, tick_period)


def _find_variables(model: Model, settings: Settings) -> list[str]:
    """Return the variables that the baseline reads, and reject those that no reading provides."""
    baseline, entry = BaselineFeedback.from_model(model), settings.entry["controllers"]
    assert baseline
    if needs_true_state(model):
        entry.fail(
            f"the baseline reads the true state ({', '.join(baseline.variables)}), and "
            "controller_node has only readings; run the controller that has those sensors, or "
            "train with 'controllers.baseline.feedback: readings'. With plant_node, set 'simulated'"
        )
    for name in baseline.variables:
        if name in model.hidden:
            entry.fail(
                f"the baseline reads '{name}', which is hidden; give it a range in the model"
            )
    return list(baseline.variables)
