"""A question as a closed loop: what sets the plant's inputs, and everything that is unknown in it.

Time 0 is the reading that the monitor judges. In the takeover question any command acts until the
takeover, or until `age` and the judged command from then on. Each input's delay shifts its times.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

from npm_monitor.expressions.expressions import (
    Node,
    create_call,
    create_name,
    create_number,
    find_names,
    substitute_all,
)
from npm_monitor.model.file import MAX_PERIODS
from npm_monitor.model.influence import find_influential_names
from npm_monitor.model.spec import Controller, Model, Question
from npm_monitor.simulation.system import STEP_START, Connections, Sampler

AGE, SLOT_START, SLOT_LENGTH = "#age", "#slot_start", "#slot_length"
_EARLIEST_FRACTION = 1e-6  # of the latency; a takeover at time 0 itself would have no gradient
_CLOCK, _TAKEOVER, _PHASE = "#clock", "#takeover", "#phase"


class Kind(Enum):
    ERROR = auto()  # of the judged reading; it is added to the variable
    CONSTANT = auto()  # a parameter, or a hidden variable's start
    TIME = auto()  # of the takeover, or of a sampled baseline's first decision
    SIGNAL = auto()  # may change at any moment
    AGE = auto()  # a signal: how old the baseline's feedback is
    JUMP = auto()  # a signal: whether an optional jump is enabled


class Unknown(NamedTuple):
    kind: Kind
    row: str
    low: float
    high: float
    start: float = 0.0  # a signal matters from `start` to `end`
    end: float = float("inf")

    @property
    def is_signal(self) -> bool:
        return self.kind in (Kind.SIGNAL, Kind.AGE, Kind.JUMP)


class Tap(NamedTuple):
    """A variable's value from `delay` and the age earlier: at a slot's start, and at its end."""

    variable: str
    delay: float
    is_continuous: bool  # otherwise it holds its value within a slot

    @property
    def rows(self) -> tuple[str, str]:
        return f"#past0 {self.delay} {self.variable}", f"#past1 {self.delay} {self.variable}"


@dataclass(frozen=True)
class ClosedLoop:
    connections: Connections
    unknowns: Sequence[Unknown]
    taps: Sequence[Tap]  # in the order of their delays
    breakpoints: Sequence[float]  # from 0 to the duration; the last interval is the horizon
    controller: Controller | None


def get_given_row(name: str) -> str:
    return f"#given {name}"


def create_closed_loop(
    model: Model, question: Question, horizon: float | None, conditions: Sequence[Node]
) -> ClosedLoop:
    """Return the loop, with only the unknowns that can influence `conditions`."""
    takeover = model.takeover if question == "takeover" else None
    controller = model.baseline if takeover else model.advanced
    if not (horizon := horizon or (takeover.horizon if takeover else model.horizon)):
        raise model.create_error("horizon", "missing; the reach question needs it")
    builder = _LoopBuilder(model, controller, find_influential_names(model, controller, conditions))
    breakpoints = builder.connect_takeover(horizon) if takeover else builder.connect_reach(horizon)
    if controller and controller.period and breakpoints[-1] / controller.period > MAX_PERIODS:
        raise model.create_error("controllers", f"over {MAX_PERIODS:,} periods fit in the horizon")
    return builder.build(breakpoints)


def _merge_breakpoints(breakpoints: Sequence[float]) -> list[float]:
    """Keep the last of those that differ only by rounding, as 0.1 + 0.2 and 0.3 do."""
    kept = [a for a, b in pairwise(breakpoints) if not math.isclose(a, b, rel_tol=1e-12)]
    return [*kept, breakpoints[-1]]


class _LoopBuilder:
    def __init__(self, model: Model, controller: Controller | None, influential: set[str]) -> None:
        self._model, self._controller, self._influential = model, controller, influential
        self._controller_names = find_names(*controller.outputs.values()) if controller else set()
        self._period = controller.period if controller and self._controller_names else None
        self._inputs: dict[str, Node] = {}
        self._samplers: list[Sampler] = []
        self._stop_times: list[Node] = []
        self._taps: list[Tap] = []
        self._unknowns = list(self._generate_plant_unknowns())

    def connect_reach(self, horizon: float) -> list[float]:
        """Return the breakpoints. Commands that are in flight at time 0 are arbitrary."""
        delays = self._model.input_delays
        for name, delay in delays.items():
            self._add_free_input(name, delay if self._controller else horizon)
        if not self._controller:
            return [0, horizon]
        self._connect_controller(create_number(0), {name: create_name(name) for name in delays})
        return sorted({0, *(delay for delay in delays.values() if delay < horizon), horizon})

    def connect_takeover(self, horizon: float) -> list[float]:
        model, takeover, baseline = self._model, self._model.takeover, self._controller
        assert takeover and baseline
        has_feedback = not self._controller_names.isdisjoint(model.state)
        # Until its delay has passed, the baseline's commands may rest on values from before time 0.
        age = max(takeover.age or takeover.latency, baseline.delay if has_feedback else 0)
        latency, period = max(takeover.latency, age), self._period or 0
        # Without a judged command, free inputs can imitate an earlier takeover.
        moment = create_name(_TAKEOVER) if takeover.given else create_number(latency)
        if takeover.given:
            self._unknowns.append(
                Unknown(Kind.TIME, _TAKEOVER, _EARLIEST_FRACTION * latency, latency)
            )
        if period:
            self._unknowns.append(Unknown(Kind.TIME, _PHASE, 0, period))
        earlier_inputs, breakpoints = {}, {0.0}
        for name, delay in model.input_delays.items():
            earlier_inputs[name], is_given = create_name(name), name in takeover.given
            if is_given:
                is_judged = (age + delay <= STEP_START) & (moment + delay > STEP_START)
                given = create_name(get_given_row(name))
                earlier_inputs[name] = create_call("if", is_judged, given, create_name(name))
                self._stop_times += [moment + delay] if period else []
            self._add_free_input(
                name, delay + (age if is_given and not period else latency + period)
            )
            breakpoints |= {age + delay, latency + period + delay}
        self._connect_controller(moment + create_name(_PHASE) if period else moment, earlier_inputs)
        start = 0.0 if takeover.given else latency
        if has_feedback and baseline.delay:
            self._unknowns.append(Unknown(Kind.AGE, AGE, 0, baseline.delay, start))
        for name, variable in model.read.items():
            if baseline.feedback == "readings" and name in self._controller_names:
                error = variable.error
                self._unknowns.append(Unknown(Kind.SIGNAL, f"#error {name}", -error, error, start))
        return [*sorted(breakpoints), max(latency, *breakpoints) + horizon]

    def build(self, breakpoints: Sequence[float]) -> ClosedLoop:
        flow = {_CLOCK: create_number(1)} if self._taps else {}
        return ClosedLoop(
            Connections(self._inputs, flow, self._samplers, self._stop_times),
            [u for u in self._unknowns if u.low < u.high and u.start < u.end],
            self._taps,
            _merge_breakpoints(breakpoints),
            self._controller,
        )

    def _generate_plant_unknowns(self) -> Iterator[Unknown]:
        model = self._model
        for unknown in (
            *(Unknown(Kind.ERROR, x, -v.error, v.error) for x, v in model.read.items()),
            *(Unknown(Kind.CONSTANT, x, v.low, v.high) for x, v in model.hidden.items()),
            *(Unknown(Kind.CONSTANT, x, p.low, p.high) for x, p in model.parameters.items()),
            *(Unknown(Kind.SIGNAL, x, *limits) for x, limits in model.disturbances.items()),
        ):
            if unknown.row in self._influential:
                yield unknown
        for name in sorted(self._controller_names & model.parameters.keys()):
            yield Unknown(Kind.CONSTANT, f"#known {name}", 0, 1)
        for index, jump in enumerate(model.jumps):
            if jump.optional:
                yield Unknown(Kind.JUMP, f"#enable_time {index}", 0, 1)

    def _add_free_input(self, name: str, end: float) -> None:
        if name in self._influential:
            self._unknowns.append(Unknown(Kind.SIGNAL, name, *self._model.inputs[name], end=end))

    def _connect_controller(self, start: Node, earlier_inputs: dict[str, Node]) -> None:
        """Let the controller's commands act from `start`, plus each input's delay."""
        assert self._controller
        delays = self._model.input_delays
        for delay in sorted(set(delays.values())):
            names = [name for name in delays if delays[name] == delay]
            outputs = [self._controller.outputs[name] for name in names]
            feedback = {x: self._build_feedback(x, delay) for x in sorted(find_names(*outputs))}
            commands = dict(zip(names, substitute_all(outputs, feedback), strict=True))
            time = create_number(start.value + delay) if start.op == "number" else start + delay
            if self._period:
                elapsed = create_name(f"#elapsed {delay}")
                resets = {f"#held {name}": command for name, command in commands.items()}
                resets[elapsed.value] = elapsed + self._period
                self._samplers.append(Sampler(time + elapsed, resets))
                commands = {name: create_name(f"#held {name}") for name in names}
            if time.value != 0:
                self._stop_times.append(time)
                commands = {
                    name: create_call("if", time <= STEP_START, command, earlier_inputs[name])
                    for name, command in commands.items()
                }
            self._inputs |= commands

    def _build_feedback(self, name: str, delay: float) -> Node:
        """Return the value of a name as the controller sees it, for inputs with this delay."""
        assert self._controller
        model, value = self._model, create_name(name)
        if parameter := model.parameters.get(name):
            return (value - parameter.default) * create_name(f"#known {name}") + parameter.default
        is_continuous = name in model.flow and model.flow[name].value != 0
        is_reset = any(name in jump.resets for jump in model.jumps)
        is_changing = is_continuous or is_reset or self._is_shared_disturbance(name)
        if is_changing and (delay or self._controller.delay):
            value = self._build_past_value(Tap(name, delay, is_continuous))
        if (
            self._controller.feedback == "readings"
            and name in model.read
            and model.read[name].error
        ):
            value = value + create_name(f"#error {name}")
        return value

    def _is_shared_disturbance(self, name: str) -> bool:
        """Whether a disturbance also acts with another delay. Otherwise its delay has no effect."""
        model = self._model
        if name not in model.disturbances:
            return False
        roots = [node for jump in model.jumps for node in (jump.guard, *jump.resets.values())]
        has_several_delays = len(set(model.input_delays.values())) > 1
        return has_several_delays or name in find_names(*model.flow.values(), *roots)

    def _build_past_value(self, tap: Tap) -> Node:
        """Interpolate a tap within the slot. Its error is quadratic in the slot's length."""
        self._taps.append(tap)
        value, length = create_name(tap.variable), create_name(SLOT_LENGTH)
        first, last = map(create_name, tap.rows)
        delay = create_name(AGE) + tap.delay
        if not tap.is_continuous:
            return create_call("if", delay > 0, first, value)
        # A tap is at least one slot old, so a shorter delay mixes it with the current value.
        weight = create_call("min", delay / length, 1)
        rate = weight * (last - first) / length
        offset = weight * first - rate * create_name(SLOT_START)
        return value * (create_number(1) - weight) + (create_name(_CLOCK) * rate + offset)
