"""A validated model of a plant. Constants and definitions are already inlined in its expressions."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from npm_monitor.errors import InputError
from npm_monitor.expressions.expressions import Node, create_number, substitute
from npm_monitor.model.domain import Variable

Question = Literal["reach", "takeover"]
Interval = tuple[float, float]
Feedback = Literal["readings", "true_state"]


@dataclass(frozen=True)
class Parameter:
    """An unknown constant. The oracle covers its range, and the parametric commands vary it."""

    default: float
    low: float
    high: float


@dataclass(frozen=True)
class HiddenVariable:
    """A state variable that the monitor does not read. At a reading it is within [low, high]."""

    low: float
    high: float
    reset: bool = False  # it restarts at each reading

    @property
    def nominal(self) -> float:
        return (self.low + self.high) / 2


@dataclass(frozen=True)
class Controller:
    outputs: Mapping[str, Node]  # for every input, clipped to its range
    period: float | None  # None: continuous feedback
    feedback: Feedback = "true_state"  # `readings` have the variables' errors
    delay: float = 0.0  # the maximum age of the feedback behind a command that is in force


@dataclass(frozen=True)
class Jump:
    guard: Node
    resets: Mapping[str, Node]
    optional: bool


@dataclass(frozen=True)
class Takeover:
    latency: float
    horizon: float
    given: tuple[str, ...]
    age: float | None  # with `given`: how much of the latency passes before the judged command acts


@dataclass(frozen=True)
class Missions:
    start: Mapping[str, Interval]  # for every state variable
    random_driver: bool
    duration: float
    period: float
    delay: Node  # of the monitor's readings, in seconds; may use parameters
    release: Node | None  # seconds; may use parameters


@dataclass(frozen=True)
class Model:
    name: str
    source: str  # where it was read from, for messages
    document: dict[str, Any]  # the file's content, with matrix files inlined
    read: Mapping[str, Variable]  # the state variables that the monitor reads
    hidden: Mapping[str, HiddenVariable]  # the others
    parameters: Mapping[str, Parameter]
    inputs: Mapping[str, Interval]
    input_delays: Mapping[str, float]  # for every input: the time from a command to its effect
    disturbances: Mapping[str, Interval]
    scope: Mapping[str, Node]  # the expression of each name in the file
    flow: Mapping[str, Node]  # for every state variable; empty where the file has no dynamics
    invariant: Node | None
    blocked_ends: bool
    jumps: tuple[Jump, ...]
    unsafe: Node | None
    formula: str | None  # the `property` that replaces `unsafe` and `horizon`
    horizon: float | None
    tolerance: float  # the oracle's maximum error; subtracted from every margin
    advanced: Controller | None
    baseline: Controller | None
    takeover: Takeover | None
    missions: Missions | None

    @property
    def state(self) -> list[str]:
        """The names of all state variables: those read, then the hidden ones."""
        return [*self.read, *self.hidden]

    @property
    def defaults(self) -> dict[str, float]:
        return {name: parameter.default for name, parameter in self.parameters.items()}

    @property
    def nominal_values(self) -> dict[str, float]:
        """A value for each hidden variable and parameter."""
        return {name: variable.nominal for name, variable in self.hidden.items()} | self.defaults

    @property
    def start_invariant(self) -> Node | None:
        """The invariant as a condition on readings alone."""
        fixed = {name: create_number(value) for name, value in self.nominal_values.items()}
        return self.invariant and substitute(self.invariant, fixed)

    def resolve_question(self, asked: Question | None = None) -> Question:
        """Return the question asked, or else the model's default one."""
        if asked == "takeover" and not self.takeover:
            raise self.create_error("takeover", "the takeover question needs this section")
        return asked or ("takeover" if self.takeover else "reach")

    def get_variables(self, question: Question) -> tuple[Variable, ...]:
        """Return what a monitor for this question reads: the state, then any judged inputs."""
        given = self.takeover.given if self.takeover and question == "takeover" else ()
        judged = (Variable(name, *self.inputs[name], input=True) for name in given)
        return (*self.read.values(), *judged)

    def require_missions(self) -> Missions:
        if not self.missions:
            raise self.create_error(
                "missions", "missing; add {start: {...}, duration: 20, period: 0.02}"
            )
        return self.missions

    def create_error(self, key: str, problem: str) -> InputError:
        return InputError(f"{self.source}: {key}: {problem}")
