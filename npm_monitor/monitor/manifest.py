"""A bundle's metadata: the content of `manifest.json`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from npm_monitor.expressions.expressions import find_names
from npm_monitor.io.documents import Entry
from npm_monitor.model.domain import Variable
from npm_monitor.model.spec import Feedback, Model, Question
from npm_monitor.monitor.conformal import Thresholds

# The newest format. It increases only where an older release would misread a bundle. Unknown keys
# are ignored, so a field that is safe to ignore needs only a default, and a line in `parse_manifest`.
FORMAT = 2


@dataclass(frozen=True)
class Guarantee:
    """Upper bounds that hold with probability `confidence` over the calibration samples."""

    miss_bound: float  # on P(the verdict is safe | the state is unsafe)
    confidence: float
    unsafe_samples: int  # the sample size of `miss_bound`
    assumptions: tuple[str, ...]
    over: str = "states"  # the sampling unit: states, or recorded runs
    mission_bound: float | None = None  # on P(a mission has a violation)
    missions: int = 0


@dataclass(frozen=True)
class BaselineFeedback:
    """What the labels assume of the baseline's feedback. The nodes enforce `delay` on readings."""

    feedback: Feedback
    delay: float  # seconds; the maximum age of the values behind a command that is in force
    variables: tuple[str, ...]  # the state variables that it reads; none for a constant baseline

    @classmethod
    def from_model(cls, model: Model) -> BaselineFeedback | None:
        if model.baseline is None:
            return None
        names = find_names(*model.baseline.outputs.values())
        variables = tuple(name for name in model.state if name in names)
        return cls(model.baseline.feedback, model.baseline.delay, variables)

    @property
    def uses_readings(self) -> bool:
        return self.feedback == "readings" and bool(self.variables)


@dataclass(frozen=True)
class Manifest:
    name: str
    question: Question
    variables: tuple[Variable, ...]
    thresholds: Thresholds
    guarantee: Guarantee
    method: str
    seed: int
    labels: int
    rejection_share: float  # of the calibration states
    horizon: float | None = None  # seconds; for takeover, after the latency
    latency: float | None = None  # takeover only
    age: float | None = None  # only where commands are judged: the part of the latency before that
    margin_scale: float | None = None  # if fitted to margins: margin = -logit * this, roughly
    model: dict[str, Any] | None = None  # the model file's content, with matrix files inlined
    training: dict[str, Any] = field(default_factory=dict)  # figures for the report
    baseline: BaselineFeedback | None = None  # takeover only, and not in format 1
    accepted_safe_share: float | None = None  # of the safe calibration states, with a safe verdict
    worst_false_safe: float | None = (
        None  # the least margin that a search found under a safe verdict
    )
    format: int = FORMAT


def parse_manifest(document: Entry) -> Manifest:
    """Validate a manifest of any format up to `FORMAT`."""

    def parse_optional(entry: Entry) -> float | None:
        return entry.as_positive() if entry else None

    def parse_optional_number(entry: Entry) -> float | None:
        return entry.as_number() if entry else None

    guarantee, thresholds = document["guarantee"], document["thresholds"]
    manifest = Manifest(
        name=document["name"].as_text(),
        question="reach"
        if document["question"].as_choice(("reach", "takeover")) == "reach"
        else "takeover",
        variables=tuple(map(_parse_variable, document["variables"].as_elements())),
        thresholds=Thresholds(*(thresholds[key].as_number() for key in vars(Thresholds()))),
        guarantee=Guarantee(
            miss_bound=guarantee["miss_bound"].as_number(),
            confidence=guarantee["confidence"].as_number(),
            unsafe_samples=int(guarantee["unsafe_samples"].as_number()),
            assumptions=tuple(entry.as_text() for entry in guarantee["assumptions"].as_elements()),
            over=guarantee["over"].as_text(),
            mission_bound=parse_optional(guarantee["mission_bound"]),
            missions=int(guarantee["missions"].as_number()),
        ),
        method=document["method"].as_text(),
        seed=int(document["seed"].as_number()),
        labels=int(document["labels"].as_number()),
        rejection_share=document["rejection_share"].as_number(),
        horizon=parse_optional(document["horizon"]),
        latency=parse_optional(document["latency"]),
        age=parse_optional(document["age"]),
        accepted_safe_share=parse_optional_number(document["accepted_safe_share"]),
        worst_false_safe=parse_optional_number(document["worst_false_safe"]),
        margin_scale=parse_optional(document["margin_scale"]),
        model=document["model"].value,
        training={key: entry.value for key, entry in document["training"].items()},
        baseline=_parse_baseline(document["baseline"]) if document["baseline"] else None,
        format=int(document["format"].as_number()),
    )
    if not manifest.variables:
        document["variables"].fail("there are none")
    if manifest.question == "takeover" and manifest.latency is None:
        document["latency"].fail("a takeover bundle needs it")
    return manifest


def _parse_baseline(entry: Entry) -> BaselineFeedback:
    feedback: Any = entry["feedback"].as_choice(("readings", "true_state"))
    if (delay := entry["delay"].as_number()) < 0:
        entry["delay"].fail(f"must be at least 0, not {delay:g}")
    variables = tuple(name.as_text() for name in entry["variables"].as_elements())
    return BaselineFeedback(feedback, delay, variables)


def _parse_variable(entry: Entry) -> Variable:
    saturate: Any = (
        entry["saturate"].as_choice(("low", "high", "both")) if entry["saturate"] else None
    )
    variable = Variable(
        name=entry["name"].as_text(),
        low=entry["low"].as_number(),
        high=entry["high"].as_number(),
        unit=entry["unit"].as_text(),
        saturate=saturate,
        wrap=entry["wrap"].as_flag(),
        error=entry["error"].as_number(),
        values=tuple(value.as_number() for value in entry["values"].as_elements()),
        input=entry["input"].as_flag(),
    )
    if variable.low > variable.high or (variable.wrap and variable.low == variable.high):
        entry.fail("the range is empty")
    return variable
