"""Messages to samples: the state at one time, or the fault that replaces it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from npm_monitor.bindings import fields
from npm_monitor.bindings.commands import find_unjudged_field
from npm_monitor.bindings.frames import TF, TF_STATIC
from npm_monitor.bindings.lidar import Lidar
from npm_monitor.bindings.scan import Scan
from npm_monitor.bindings.sources import EXPIRED, ReadingStore, SourceReader
from npm_monitor.bindings.topic_reader import TopicReader
from npm_monitor.bindings.transform_reader import TransformReader
from npm_monitor.errors import suggest_name
from npm_monitor.expressions import expressions
from npm_monitor.monitor.bundle import Bundle
from npm_monitor.settings.budget import plan_budget
from npm_monitor.settings.field_expressions import find_paths, reads_lidar
from npm_monitor.settings.settings import Binding, Settings, parse_binding

CONDITION_TIMEOUT = 1.0  # seconds; the default for `active_when` and `resend_while`
CLOCK_JUMPED_BACK = "the clock jumped back"
_FLOAT32_ROUNDING = 1.2e-7  # relative; a limit that crossed a float32 field may be rounded outwards


class Sample(NamedTuple):
    time: float  # seconds, on the caller's clock
    stamp: int  # of the newest state message (its arrival if it has none), in nanoseconds
    state: list[float]  # in the order of `Bindings.variables`; NaN where never read
    fault: str  # why the state must not be judged; empty if it is complete and fresh
    active: bool  # protection is on
    valid_until: float  # when a timeout would change `fault` or `active`; infinite if none would


class Bindings:
    """Collects the variables from their topics. It reads no clock: `now` is always an argument.

    Without a bundle, the variables are those in the settings' `state`. With `arrival_fallback`,
    a topic whose stamps are on another clock is timed by arrival. With `only`, just these
    variables are read.
    """

    def __init__(
        self,
        settings: Settings,
        bundle: Bundle | None = None,
        *,
        arrival_fallback: bool = False,
        only: Sequence[str] | None = None,
    ) -> None:
        self.input_ranges = _get_input_ranges(bundle) if bundle else {}
        state = _match_variables(settings, bundle, self.input_ranges)
        inputs = [name for name in state if name in self.input_ranges]
        self.variables = list(bundle.domain.names if bundle else state)
        self.bindings = [*state.values(), *settings.signals.values()]  # the variables come first
        command_topics = {state[name].topic for name in inputs}
        if len(command_topics) > 1 or None in command_topics:
            settings.entry["state"].fail(f"bind {', '.join(inputs)} to one and the same topic")
        self.command_topic = command_topics.pop() if command_topics else None
        sensors = [b for b in self.bindings if b.source and b.name not in inputs]
        manifest = bundle.manifest if bundle else None
        baseline_names = manifest.baseline.variables if manifest and manifest.baseline else ()
        baseline_sensors = _find_dependencies(state, baseline_names)
        self.budget = plan_budget(settings, manifest, sensors, baseline_sensors)
        command_timeouts = [state[name].timeout or self.budget.advanced_timeout for name in inputs]
        self.command_timeout = min(command_timeouts, default=math.inf)
        if only is not None:
            self.variables, self.command_topic = list(only), None
            used = _find_dependencies(state, only)
            signals = [b for b in self.bindings if b.name in used and b.name not in only]
            self.bindings = [*(state[name] for name in only), *signals]

        self.topics: dict[str, str | None] = {}  # all that it reads, with any pinned type
        # By state topic: the maximum number of publishers, and the timeout.
        self.publisher_limits: dict[str, tuple[int, float]] = {}
        self.store = ReadingStore(len(self.bindings), settings.base_frame, arrival_fallback)
        self.next_deadline = math.inf  # when to call `tick`, unless a message comes first
        self._lidars: list[tuple[str, Lidar]] = []  # each with its topic
        self._readers: dict[str, list[SourceReader]] = {}
        self._add_state_readers(inputs, bundle)
        self._phase = ReadingStore(1, settings.base_frame, arrival_fallback)
        self._phase.frames = self.store.frames
        self._phase.schema_errors = self.store.schema_errors
        self._phase.arrival_timed_sources = self.store.arrival_timed_sources
        if (phase := settings.active_when) and only is None:
            timeout = phase.timeout or CONDITION_TIMEOUT
            self._add_reader(TopicReader(self._phase, {0: phase}, timeout))

        slots = dict(enumerate(self.bindings))
        self._derivations = {
            s: self._create_derivation(b) for s, b in slots.items() if not b.source
        }
        self._ranges = {s: self.input_ranges[b.name] for s, b in slots.items() if b.name in inputs}
        self._covered_fields = [*settings.unchecked_fields]
        for b in self.bindings:
            if b.topic and b.topic == self.command_topic:
                self._covered_fields += find_paths(*filter(None, (b.value, b.valid, b.stamp)))
        self._command_fault = ""
        self._now, self._was_active = -math.inf, True
        self._clear()

    def receive(
        self, topic: str, message: Any, now: float, arrival: float | None = None
    ) -> Sample | None:
        """Process a message of one of `topics`. Return a sample if there is anything new to judge.

        `arrival` is the earliest time at which it can have arrived, if it may have been queued.
        """
        jump = self.discard_readings(now, CLOCK_JUMPED_BACK) if now < self._now else None
        self._now = now
        arrival = now if arrival is None or arrival > now else arrival
        self.store.updated_slots, self._phase.updated_slots = [], []
        if topic in (TF, TF_STATIC):
            try:
                self.store.frames.add_transforms(message, arrival if topic == TF else None)
            except AttributeError:
                self.store.schema_errors[topic] = f"{topic} does not carry transforms"
        for reader in self._readers[topic]:
            reader.read(message, now, arrival)
        if topic == self.command_topic:
            self._command_fault = find_unjudged_field(message, self._covered_fields)
        if jump:
            return jump
        if self.store.updated_slots:
            return self._create_sample()
        if self._phase.updated_slots and self._is_active() != self._was_active:
            return self._create_sample()
        if self._phase.updated_slots and now < self.next_deadline:
            self._create_sample()  # recompute next_deadline; discard the sample
        return None

    def tick(self, now: float) -> Sample | None:
        """Check the timeouts. Return a sample if a reading timed out, or if the clock jumped back."""
        if now < self._now:
            return self.discard_readings(now, CLOCK_JUMPED_BACK)
        self._now = now
        return self._create_sample() if now >= self.next_deadline else None

    def discard_readings(self, now: float, reason: str) -> Sample:
        """Discard every reading, and return a sample with `reason` as its fault."""
        if now < self._now:  # another run, as after a simulator's reset
            self.reset()
        self._now = now
        self._clear()
        return self._create_sample()._replace(fault=reason)

    def reset(self) -> None:
        """Discard remembered obstacles, frames that have stopped, and a contradicted twist."""
        for readers in self._readers.values():
            for reader in readers:
                reader.reset(self._now)

    def get_scans(self) -> dict[tuple[str, str], Scan]:
        """Return the latest scan by topic and frame."""
        return {
            (topic, frame): scans[0]
            for topic, lidar in self._lidars
            for frame, scans in lidar.scans.items()
        }

    def find_fault(self, now: float) -> str:
        """Return why there is no complete, fresh state at this time, or '' if there is one."""
        for slot, expiry in enumerate(self.store.expiries):
            if now >= expiry:
                binding = self.bindings[slot]
                prefix = f"no data yet: {binding.name} on" if expiry == EXPIRED else "stale:"
                return self.store.faults.get(slot) or f"{prefix} {binding.source}"
        return ""

    def lacks_transform(self, now: float) -> bool:
        """Return whether a pose from tf has expired, or a scan that needs one could not be read."""
        return any(
            now >= self.store.expiries[slot]
            if b.tf
            else slot in self.store.faults and reads_lidar(b.value) and not b.mount
            for slot, b in enumerate(self.bindings)
        )

    def compute_ages(self, now: float) -> dict[str, float]:
        """Return the age of each sensor's reading in seconds: infinite where there is none."""
        timeouts = self.budget.timeouts
        return {
            binding.name: now - expiry + timeouts[binding.name]
            for binding, expiry in zip(self.bindings, self.store.expiries, strict=True)
            if binding.name in timeouts
        }

    def needs_queue(self, topic: str, has_header: bool) -> bool:
        """Return whether a subscription should queue messages, or keep only the newest.

        A queue would hide the age of a message that is timed by its arrival.
        """
        if topic == self.command_topic:
            return False
        readers = [reader for reader in self._readers[topic] if isinstance(reader, TopicReader)]
        return any(reader.has_partial_messages for reader in readers) or all(
            r.options.delay is None and (has_header or r.options.stamp) for r in readers
        )

    def _create_sample(self) -> Sample:
        store, now = self.store, self._now
        values, valid_until = store.values, min(store.expiries) if store.expiries else math.inf
        fault = ""
        if now >= valid_until:
            fault, valid_until = self.find_fault(now), math.inf
        for slot, derive in self._derivations.items():
            values[slot] = derive(values)
        for slot, (low, high) in self._ranges.items():
            if not (fault or low <= values[slot] <= high):
                fault = f"command out of range: {self.bindings[slot].name}"
        self._was_active = active = self._is_active()
        if not active:
            valid_until = min(valid_until, self._phase.expiries[0])
        self.next_deadline = valid_until
        state = values[: len(self.variables)]
        return Sample(now, store.stamp, state, fault or self._command_fault, active, valid_until)

    def _is_active(self) -> bool:
        is_off = self._now < self._phase.expiries[0] and self._phase.values[0] == 0
        return not is_off

    def _clear(self) -> None:
        self.store.clear()
        self._phase.clear()
        for slot in self._derivations:
            self.store.expiries[slot] = math.inf
        self.store.frames.discard_moving_links()
        for readers in self._readers.values():
            for reader in readers:
                reader.clear()

    def _add_state_readers(self, inputs: Sequence[str], bundle: Bundle | None) -> None:
        """Add one reader for each group of bindings with the same source and options."""
        groups: dict[object, dict[int, Binding]] = {}
        for slot, b in enumerate(self.bindings):
            if b.source:
                options = sorted((k, str(e.value)) for k, e in b.entry.items() if k != "value")
                groups.setdefault((b.source, b.name in inputs, *options), {})[slot] = b
        for group in groups.values():
            first = next(iter(group.values()))
            is_command = first.name in inputs
            timeout = self.command_timeout if is_command else self.budget.timeouts[first.name]
            if first.tf:
                self._add_reader(TransformReader(self.store, group, timeout))
            else:
                radius = _get_body_radius(group.values(), bundle)
                self._add_reader(TopicReader(self.store, group, timeout, is_command, radius))

    def _add_reader(self, reader: SourceReader) -> None:
        options = reader.options
        if lidar := isinstance(reader, TopicReader) and reader.lidar:
            self._lidars.append((reader.name, lidar))
        if options.tf or lidar:
            for topic in (TF, TF_STATIC):
                self.topics.setdefault(topic, None)
                self._readers.setdefault(topic, []).extend([reader] if options.tf else [])
        if not (topic := options.topic or ""):
            return
        pinned = self.topics.get(topic)
        if pinned and options.type and pinned != options.type:
            options.entry["type"].fail(f"another binding reads {topic} as {pinned}")
        self.topics[topic] = pinned or options.type
        self._readers.setdefault(topic, []).append(reader)
        if topic not in (self.command_topic, TF, TF_STATIC):
            count, timeout = self.publisher_limits.get(topic, (1, math.inf))
            self.publisher_limits[topic] = (
                max(count, options.publishers),
                min(timeout, reader.timeout),
            )

    def _create_derivation(self, binding: Binding) -> Callable[[list[float]], Any]:
        slots = {b.name: slot for slot, b in enumerate(self.bindings) if b.source}
        for name in sorted(expressions.find_names(binding.value) - slots.keys()):
            binding.entry["value"].fail(
                f"without a 'topic', '{name}' must name a binding that has one; "
                f"{suggest_name(name, slots)}"
            )
        nodes = list(expressions.walk(binding.value))
        if any(n.op in ("field", "item", "text") for n in nodes) or any(
            n.op in ("yaw", "pitch", "roll") and len(n.args) == 1 for n in nodes
        ):
            binding.entry["value"].fail("reading a message's fields needs a 'topic'")
        evaluate = fields.create_evaluator(binding.value)
        used = {name: slots[name] for name in expressions.find_names(binding.value)}
        return lambda values: evaluate({name: values[slot] for name, slot in used.items()})


def _find_dependencies(state: Mapping[str, Binding], names: Sequence[str]) -> set[str]:
    """Return `names`, and the names of the bindings from which they are derived."""
    derived = (b.value for name, b in state.items() if name in names and not b.source)
    return {*names, *expressions.find_names(*derived)}


def _get_body_radius(bindings: Iterable[Binding], bundle: Bundle | None) -> float:
    """Return the lower limit of the variables that are sector distances: nearer is the robot."""
    lows = {variable.name: variable.low for variable in bundle.manifest.variables} if bundle else {}
    limits = [
        lows.get(b.name, 0) if b.value.op == "nearest" else 0
        for b in bindings
        if reads_lidar(b.value)
    ]
    return min(limits, default=0)


def _get_input_ranges(bundle: Bundle) -> dict[str, tuple[float, float]]:
    ranges = dict(bundle.model.inputs if bundle.model else {})
    ranges |= {v.name: (v.low, v.high) for v in bundle.manifest.variables if v.input}
    widened = {}
    for name, (low, high) in ranges.items():
        tolerance = _FLOAT32_ROUNDING * max(abs(low), abs(high))
        widened[name] = low - tolerance, high + tolerance
    return widened


def _match_variables(
    settings: Settings, bundle: Bundle | None, inputs: Mapping[str, object]
) -> dict[str, Binding]:
    """Return the bindings under `state` by name, with the bundle's variables first, in its order."""
    section = settings.entry["state"]
    if bundle is None:
        if not settings.state:
            section.fail("bind at least one variable, as in speed: {topic: /odom, value: ...}")
        return dict(settings.state)
    variables = {variable.name: variable for variable in bundle.manifest.variables}
    for name, binding in settings.state.items():
        if name not in variables and name not in inputs:
            binding.entry.fail(f"the bundle has no such variable; {suggest_name(name, variables)}")
    for name, binding in settings.signals.items():
        if name in variables or name in inputs:
            binding.entry.fail("the bundle has a variable of this name; bind it under 'state'")
    if settings.state and (missing := [name for name in variables if name not in settings.state]):
        section.fail(f"no binding for {', '.join(missing)}; 'npm-monitor init' writes a full file")
    return {
        name: settings.state.get(name)
        or parse_binding(name, section[name], "advanced" if variable.input else "state")
        for name, variable in variables.items()
    } | dict(settings.state)
