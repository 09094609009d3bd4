"""Everything that the monitor node decides: messages and both clocks in, leases out."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from npm_monitor.bindings.commands import find_non_finite_field
from npm_monitor.bindings.frames import TF_STATIC
from npm_monitor.monitor.monitor import Monitor
from npm_monitor.settings.budget import HEARTBEAT_SHARE, NOMINAL_LATENCY
from npm_monitor.settings.field_expressions import FieldPath
from npm_monitor.settings.settings import Settings
from npm_monitor.simplex.clocks import (
    DISTANT_PAST,
    MAX_TICK_PERIOD,
    TICK_SHARE,
    ClockTracker,
    Instant,
)
from npm_monitor.simplex.protocol import Lease, MonitorConfig, SwitchStatus
from npm_monitor.simplex.publishers import PublisherTracker
from npm_monitor.simplex.supervisor import Decision, Supervisor, find_bundle_block
from npm_monitor.simplex.switches import SwitchRegistry

NOT_ACTIVE = "the monitor is not active"
CLOCK_STOPPED = "the clock has stopped; check /clock"
STALLED = "the monitor stalled, so its simulation time may be out of date"
_IDLE_AFTER = 1.0  # seconds without a message, after which a denial is repeated less often


class Command(NamedTuple):
    """A message of the advanced controller, as received."""

    data: bytes
    type_name: str


class Output(NamedTuple):
    """What to publish. `~/switch` is the negation of `lease.is_granted`."""

    lease: Lease
    decision: Decision | None  # None for a heartbeat
    new_command: bytes | None  # for `~/command`


class MonitorLoop:
    """Lives as long as its process. Call `on_tick` at `next_deadline`, and at each `/clock`."""

    def __init__(self, instance: str) -> None:
        self.supervisor: Supervisor | None = None  # from configure to cleanup
        self.config: MonitorConfig | None = None
        self.decision: Decision | None = None  # the one in force
        self.switches = SwitchRegistry()
        self.is_active = self.is_latched = False
        self.outage = ""  # why no message is being judged
        self.next_deadline = -math.inf  # steady seconds
        self._instance = instance
        self._clocks = ClockTracker()
        self._is_simulated = False
        self._heartbeat_timeout = HEARTBEAT_SHARE * NOMINAL_LATENCY
        self._next_heartbeat = DISTANT_PAST
        self._last_message = -math.inf
        self._sequence = self._revision = self._takeover_count = 0
        self._publishers: dict[str, PublisherTracker] = {}
        self._output_error = ""
        self._unchecked_fields: tuple[FieldPath, ...] = ()
        self._command: Command | None = None
        self._command_expiry = -math.inf  # ROS seconds
        self._command_sequence = self._published_command_sequence = 0

    # The lifecycle.

    def configure(
        self, monitor: Monitor, settings: Settings, *, is_simulated: bool, is_latched: bool
    ) -> None:
        block = find_bundle_block(monitor.bundle.manifest, settings)
        self.supervisor = Supervisor(monitor, settings, is_latched=is_latched, release_block=block)
        self.is_latched, self._is_simulated = is_latched, is_simulated
        self._unchecked_fields = settings.unchecked_fields
        bindings = self.supervisor.bindings
        budget = bindings.budget
        self._heartbeat_timeout = budget.heartbeat_timeout
        self._revision += 1
        self.config = MonitorConfig(
            f"{self._instance}/{self._revision}",
            budget.heartbeat_timeout,
            budget.command_timeout,
            budget.advanced_timeout,
            judges=bindings.command_topic is not None,
            latches=settings.latch,
            input_ranges=bindings.input_ranges,
            max_reading_age=budget.max_reading_age,
        )

    def activate(self) -> None:
        assert self.supervisor
        self.is_active, self.outage, self.decision = True, "", None
        self._clocks = ClockTracker()
        self._publishers = {
            topic: PublisherTracker(topic, max_count, timeout)
            for topic, (max_count, timeout) in self.supervisor.bindings.publisher_limits.items()
        }

    def deactivate(self, now: Instant) -> Output:
        decision = self._interrupt(now, NOT_ACTIVE) if self.is_active else None
        self.is_active = False
        return self._issue_lease(decision, now)

    def clean_up(self) -> None:
        self.supervisor = self.config = self.decision = None

    def reset(self, now: Instant) -> None:
        """Clear the latch, and accept the publishers and the switches that remain."""
        self.is_latched = False
        if self.supervisor:
            self.supervisor.reset()
        for tracker in self._publishers.values():
            tracker.reset()
        self.switches.reset(now.steady)

    # Inputs.

    def tracks_publishers(self, topic: str) -> bool:
        return topic in self._publishers

    def on_publishers(self, topic: str, publishers: Mapping[bytes, str], now: Instant) -> None:
        """Record the publishers of a tracked topic, before each of its messages."""
        self._publishers[topic].on_message(publishers, now.steady)

    def on_output_error(self, error: str) -> None:
        """Record the description of a foreign publisher on one of the monitor's topics, or ''."""
        self._output_error = error

    def on_switch_status(self, status: SwitchStatus, now: Instant) -> None:
        self.switches.on_status(status, now.steady)

    def on_message(
        self, topic: str, message: Any, now: Instant, command: Command | None = None
    ) -> Output | None:
        """Process a message of a bound topic. On the command topic, `command` is its serialisation."""
        assert self.supervisor
        self._last_message = now.steady
        decision = self._update_outage(now)
        # Static transforms come only once, and a simulator may start paused.
        if self.outage and topic == TF_STATIC:
            self.supervisor.bindings.receive(topic, message, now.ros)
        elif not self.outage:
            arrival = self._clocks.earliest_arrival.ros
            if command:
                # While protection is off, no verdict would reject a NaN.
                is_finite = not find_non_finite_field(message, self._unchecked_fields)
                self._command = command if is_finite else None
                self._command_sequence += 1
                self._command_expiry = arrival + self.supervisor.bindings.command_timeout
            decision = self.supervisor.receive(topic, message, now.ros, arrival)
        return self._issue_lease(decision, now) if decision else None

    def on_tick(self, now: Instant) -> Output | None:
        """Check the timeouts. Return a new decision, or the one in force if a heartbeat is due."""
        decision = None
        if self.supervisor and self.is_active:
            decision = self._update_outage(now)
            if not self.outage:
                decision = self.supervisor.tick(now.ros)
        if decision or not now.is_before(self._next_heartbeat):
            return self._issue_lease(decision, now)
        self._update_deadline(now)
        return None

    # The decision.

    def _update_outage(self, now: Instant) -> Decision | None:
        """Hand over to the baseline when an outage begins, or when its reason changes."""
        self._clocks.update(now, self._heartbeat_timeout)
        previous, self.outage = self.outage, self._find_outage(now)
        return self._interrupt(now, self.outage) if self.outage not in ("", previous) else None

    def _find_outage(self, now: Instant) -> str:
        assert self.supervisor
        timeouts = self.supervisor.bindings.budget.timeouts.values()
        if self._clocks.stopped_duration >= max(timeouts, default=NOMINAL_LATENCY):
            return CLOCK_STOPPED
        if self._is_simulated and self._clocks.is_recovering:
            return STALLED
        for tracker in self._publishers.values():
            if tracker.error:
                return tracker.error
        return self._output_error or self.switches.find_multiplexer_error(now.steady)

    def _interrupt(self, now: Instant, reason: str) -> Decision:
        assert self.supervisor
        self._command = None
        return self.supervisor.interrupt(now.ros, reason)

    def _issue_lease(self, decision: Decision | None, now: Instant) -> Output:
        if decision:
            self._takeover_count += self._is_granted() and not decision.advanced
            self.decision, self.is_latched = decision, decision.latched
        is_granted = self._is_granted()
        valid_until = self.supervisor.bindings.next_deadline if self.supervisor else -math.inf
        if self._is_simulated:
            issued, readings_expiry = now, Instant(valid_until, math.inf)
        else:
            issued = Instant(math.inf, now.steady)
            readings_expiry = Instant(math.inf, now.steady + valid_until - now.ros)
        command = self._command if is_granted and now.ros < self._command_expiry else None
        self._sequence += 1
        lease = Lease(
            self._instance,
            self._sequence,
            self.config.revision if self.config else "",
            is_granted,
            self.decision.active if self.decision else True,
            self._takeover_count,
            issued,
            readings_expiry,
            self.switches.get_clock_offsets(now.steady),
            command.data if command else None,
            self._command_sequence,
            command.type_name if command else "",
        )
        new_command = None
        if command and self._command_sequence != self._published_command_sequence:
            new_command, self._published_command_sequence = command.data, self._command_sequence
        self._schedule_heartbeat(is_granted, now)
        return Output(lease, decision, new_command)

    def _is_granted(self) -> bool:
        return self.decision is not None and self.decision.advanced

    def _schedule_heartbeat(self, is_granted: bool, now: Instant) -> None:
        period = self._clocks.get_tick_period(self._heartbeat_timeout)
        if is_granted:
            ros_deadline = now.ros + TICK_SHARE * self._heartbeat_timeout
        else:
            ros_deadline = math.inf
            if now.steady - self._last_message > _IDLE_AFTER and not self._is_simulated:
                period = MAX_TICK_PERIOD
        self._next_heartbeat = Instant(ros_deadline, now.steady + period)
        self._update_deadline(now)

    def _update_deadline(self, now: Instant) -> None:
        self.next_deadline = self._next_heartbeat.steady
        if self.supervisor and not self._is_simulated:
            remaining = self.supervisor.bindings.next_deadline - now.ros
            self.next_deadline = min(self.next_deadline, now.steady + remaining)
