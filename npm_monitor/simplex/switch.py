"""Which command goes out: the advanced one under valid leases, and otherwise a fallback."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import reduce
from typing import Any, Literal

from npm_monitor.bindings.commands import find_input_out_of_range, find_non_finite_field
from npm_monitor.settings.budget import HEARTBEAT_SHARE, NOMINAL_LATENCY
from npm_monitor.settings.settings import Settings
from npm_monitor.simplex.clocks import (
    DISTANT_FUTURE,
    DISTANT_PAST,
    ClockTracker,
    Instant,
    get_earlier,
    get_later,
)
from npm_monitor.simplex.lease import Block, Grant, MonitorState
from npm_monitor.simplex.protocol import MonitorConfig, SwitchStatus

ActiveController = Literal["advanced", "baseline", "safe_command", "nobody"]
LATCHED = "latched: waiting for a reset of the switch"
NO_FALLBACK = "no live fallback; run a controller on 'baseline', or set safe_command"
STALLED = "the switch stalled, so its simulation time may be out of date"


class Placeholder(Enum):
    SAFE_COMMAND = "the message in the parameter safe_command"


@dataclass
class _Command:
    """The latest valid command of one controller."""

    data: bytes | None = None
    expiry: Instant = DISTANT_PAST  # it is fresh until then, however long it was queued
    is_new: bool = False  # it has not been sent
    hold_expiry: Instant = DISTANT_PAST  # the baseline drives until then; it releases nothing
    error: str = ""  # why a later command was discarded
    range_error: str = ""  # blocks the command while protection is on


class Switch:
    """Starts on the baseline. Call `step` after each `on_*` method, and at `next_deadline`."""

    def __init__(self, settings: Settings, instance: str, is_latched: bool = False) -> None:
        self.monitors = {name: MonitorState(name, settings, instance) for name in settings.monitors}
        self.driver: ActiveController = "nobody"
        self.block: Block | None = Block("starting")  # None: the advanced controller is released
        self.is_latched = is_latched
        self.takeover_count = 0  # withdrawn permissions of any monitor, whatever the others permit
        self.next_deadline = -math.inf  # steady seconds
        self._settings, self._instance = settings, instance
        self._clocks = ClockTracker()
        self._advanced, self._baseline = _Command(), _Command()
        self._stalled_duration_at_read = 0.0  # when the last baseline message was read
        self._command_type = ""
        self._deserialize: Callable[[bytes], Any] = bytes
        self._command_sequence = -1  # of the judged command in `_advanced`
        self._permitting: set[str] = set()  # the monitors without a block at the last step
        self._was_released = False  # since the start or a reset; only then can a takeover latch
        self._action_error = "on_takeover has not started" if settings.on_takeover else ""
        self._fallback_deadline = DISTANT_FUTURE
        self._next_safe_command = DISTANT_PAST

    # Inputs.

    def set_command_type(self, name: str, deserialize: Callable[[bytes], Any]) -> None:
        self._command_type, self._deserialize = name, deserialize

    def on_config(self, monitor: str, values: Mapping[str, str]) -> None:
        state = self.monitors[monitor]
        previous = state.config
        state.on_config(values)
        if state.config != previous and not self._settings.shadow:
            self._advanced = _Command()  # it was checked against another configuration

    def on_lease(self, monitor: str, text: str, now: Instant) -> None:
        self.monitors[monitor].on_lease(text, now)

    def on_baseline(self, data: bytes, now: Instant) -> None:
        self._update_clocks(now)
        # The subscription has depth 1, so only stalls since its last read delayed this message
        # there. It may have waited longer in a socket buffer, which only `expiry` covers.
        queue_duration = self._clocks.stalled_duration - self._stalled_duration_at_read
        self._stalled_duration_at_read = self._clocks.stalled_duration
        message, configs = self._deserialize(data), self._get_configs()
        timeouts = [config.command_timeout for config in configs]
        timeout = min(timeouts, default=self._settings.command_timeout or NOMINAL_LATENCY)
        # A command's readings are at least as old as its stamp.
        max_age = min((c.max_reading_age + c.command_timeout for c in configs), default=math.inf)
        age = _compute_stamp_age(message, now)
        error = find_non_finite_field(message, self._settings.unchecked_fields)
        if not error and age >= max_age:
            error = f"its stamp is older than {max_age:g} s; check its clock and its delay"
        if error:
            self._baseline = _Command(self._baseline.data, error=f"baseline: {error}")
            return
        expiry = self._compute_expiry(self._clocks.earliest_arrival, min(timeout, max_age - age))
        hold_expiry = self._compute_expiry(now, min(timeout - queue_duration, max_age - age))
        self._baseline = _Command(
            data, expiry, is_new=True, hold_expiry=get_later(expiry, hold_expiry)
        )

    def on_advanced(self, data: bytes, now: Instant) -> None:
        if self.get_judges():
            return
        self._update_clocks(now)
        message, configs = self._deserialize(data), self._get_configs()
        error = find_non_finite_field(message, self._settings.unchecked_fields)
        if error and not self._settings.shadow:
            self._advanced = _Command(error=f"advanced: {error}")
            return
        timeouts = [config.advanced_timeout for config in configs]
        own_timeout = self._settings.advanced_timeout or self._settings.command_timeout
        timeout = own_timeout or min(timeouts, default=NOMINAL_LATENCY)
        expiry = self._compute_expiry(self._clocks.earliest_arrival, timeout)
        self._advanced = _Command(data, expiry, is_new=True)
        for config in configs:
            if error := find_input_out_of_range(message, config.input_ranges):
                self._advanced.range_error = f"advanced: {error}"

    def on_action_status(self, error: str) -> None:
        """Record the reason why `on_takeover` would have no effect, or '' if there is none."""
        self._action_error = error

    def reset(self) -> None:
        self.is_latched = self._was_released = False

    # The decision.

    def step(self, now: Instant) -> bytes | Placeholder | None:
        """Return what to publish now, if anything."""
        self._update_clocks(now)
        self._update_block(now)
        grants = [state.grant for state in self.monitors.values()]
        if self.get_judges():
            grants += self._select_judged_command(self._get_lease_time(now))
        previous = self.driver
        command: bytes | Placeholder | None
        if self._can_advanced_drive(now):
            self.driver = "advanced"
            self._fallback_deadline = reduce(get_earlier, (g.fallback_deadline for g in grants))
            command = self._take_advanced(previous)
        else:
            command = self._take_fallback(previous, now)
        self._update_deadline(grants, now)
        return command

    def shut_down(self) -> bytes | Placeholder | None:
        """Return the last message to publish, so that no advanced command stays in force."""
        if self._settings.shadow:
            return None
        if self._settings.safe_command:
            return Placeholder.SAFE_COMMAND
        return self._baseline.data if self.driver == "advanced" else None

    def _update_clocks(self, now: Instant) -> None:
        self._clocks.update(now, self._get_heartbeat_timeout())
        if self._clocks.has_jumped_back:  # no stored deadline applies to the new ROS time
            self._advanced.expiry = self._baseline.expiry = self._baseline.hold_expiry = (
                DISTANT_PAST
            )
            for state in self.monitors.values():
                state.revoke()

    def _update_block(self, now: Instant) -> None:
        blocks: list[Block] = []
        needs_latch, lease_time = False, self._get_lease_time(now)
        for name, state in self.monitors.items():
            if block := state.find_block(lease_time):
                self.takeover_count += name in self._permitting
                self._permitting.discard(name)
                blocks.append(block)
                needs_latch |= block.is_error or not (state.config and state.config.latches)
            else:
                self._permitting.add(name)
        if error := self._find_own_error(now):
            blocks.append(Block(error))
            needs_latch = True
        if needs_latch and self._was_released and self._settings.latch:
            self.is_latched = True
        if self.is_latched:
            blocks.append(Block(LATCHED))
        self.block = max(blocks, key=lambda block: block.is_error, default=None)
        self._was_released |= self.block is None

    def _find_own_error(self, now: Instant) -> str:
        if self._clocks.is_recovering and self.is_simulated():
            return STALLED
        for state in self.get_judges():
            command_type = state.lease.command_type if state.lease else ""
            if command_type and self._command_type and command_type != self._command_type:
                return f"{state.name} judges {command_type}, but 'command' is {self._command_type}"
        return self.find_fallback_error(now)

    def _select_judged_command(self, now: Instant) -> list[Grant]:
        """Store the newest command that every judge approves, and return their grants for it."""
        judges = self.get_judges()
        in_force = self._advanced.data if self.driver == "advanced" else None
        for data in reversed(judges[0].approvals):
            grants = [judge.approvals[data] for judge in judges if data in judge.approvals]
            if len(grants) < len(judges) or not all(now.is_before(g.expiry) for g in grants):
                continue
            if data == in_force or all(now.is_before(g.readings_expiry) for g in grants):
                lease = judges[0].lease
                assert lease
                is_new = data != in_force
                if data == lease.command:  # a controller may send the same command repeatedly
                    is_new |= lease.command_sequence != self._command_sequence
                    self._command_sequence = lease.command_sequence
                self._advanced = _Command(data, DISTANT_FUTURE, is_new)
                return grants
        self._advanced = _Command()
        return []

    def _can_advanced_drive(self, now: Instant) -> bool:
        if self._settings.shadow:
            return True
        if self.block:
            return False
        if not self._settings.forward_advanced:
            return True
        if self._advanced.range_error and self._is_protected():
            return False
        return now.is_before(self._advanced.expiry) and self._has_fallback_command(now)

    def _take_advanced(self, previous: ActiveController) -> bytes | None:
        if not self._settings.forward_advanced:
            return None
        return _take_command(self._advanced, is_handover=previous != "advanced")

    def _take_fallback(
        self, previous: ActiveController, now: Instant
    ) -> bytes | Placeholder | None:
        settings, baseline = self._settings, self._baseline
        if previous == "advanced" and settings.safe_command:
            # The baseline may have frozen since this command, and the latency still applies.
            baseline.expiry = get_earlier(baseline.expiry, self._fallback_deadline)
            baseline.hold_expiry = get_earlier(baseline.hold_expiry, self._fallback_deadline)
        if now.is_before(baseline.hold_expiry):
            self.driver = "baseline"
            return _take_command(baseline, is_handover=previous != "baseline")
        if settings.safe_command:
            self.driver = "safe_command"
            if previous == "safe_command" and now.is_before(self._next_safe_command):
                return None
            self._next_safe_command = now.add_seconds(settings.safe_period)
            return Placeholder.SAFE_COMMAND
        self.driver = "nobody"
        # Even an expired command replaces an advanced one, or an older one of the baseline.
        return _take_command(baseline, is_handover=previous == "advanced")

    def _update_deadline(self, grants: list[Grant], now: Instant) -> None:
        deadlines = [grant.expiry for grant in grants]
        deadlines += [self._advanced.expiry, self._next_safe_command]
        deadlines += [self._baseline.expiry, self._baseline.hold_expiry]
        tick = now.steady + self._clocks.get_tick_period(self._get_heartbeat_timeout())
        self.next_deadline = min([tick, *(d.steady for d in deadlines if now.is_before(d))])

    def _compute_expiry(self, arrival: Instant, timeout: float) -> Instant:
        expiry = arrival.add_seconds(timeout)
        if self.is_simulated():
            # In a slow simulation the controllers are slow too. Leases still expire on both clocks.
            return Instant(expiry.ros, math.inf)
        return expiry

    # Queries.

    def get_judges(self) -> list[MonitorState]:
        """Return the monitors that must approve each command."""
        if self._settings.shadow:
            return []
        return [state for state in self.monitors.values() if state.config and state.config.judges]

    def is_simulated(self) -> bool:
        """Return whether a monitor that answers this switch runs on simulation time."""
        return any(state.is_simulated for state in self.monitors.values())

    def find_fallback_error(self, now: Instant) -> str:
        """Return why a takeover would have no effect, or '' if it would."""
        if self._settings.on_takeover:
            return self._action_error
        return "" if self._has_fallback_command(now) else self._baseline.error or NO_FALLBACK

    def find_command_errors(self, now: Instant) -> list[str]:
        """Return why commands that arrive are not forwarded."""
        errors = [self._advanced.error, self._advanced.range_error, self._baseline.error]
        if now.is_before(self._advanced.expiry) and not self._has_fallback_command(now):
            errors.append(NO_FALLBACK)
        return [error for error in errors if error]

    def is_baseline_lost(self, now: Instant) -> bool:
        return self._baseline.data is not None and not now.is_before(self._baseline.hold_expiry)

    def get_status(self, name: str, now: Instant) -> SwitchStatus:
        settings = self._settings
        error = "" if settings.shadow else self.find_fallback_error(now)
        return SwitchStatus(name, self._instance, now.steady, settings.forward_advanced, error)

    def _get_lease_time(self, now: Instant) -> Instant:
        """Return the time to compare with a lease's deadlines: the latest that it can be."""
        return Instant(self._clocks.max_ros_time, now.steady) if self.is_simulated() else now

    def _has_fallback_command(self, now: Instant) -> bool:
        has_safe_command = bool(self._settings.safe_command and self._command_type)
        return has_safe_command or now.is_before(self._baseline.expiry)

    def _is_protected(self) -> bool:
        return any(state.lease and state.lease.is_protected for state in self.monitors.values())

    def _get_configs(self) -> list[MonitorConfig]:
        return [state.config for state in self.monitors.values() if state.config]

    def _get_heartbeat_timeout(self) -> float:
        timeouts = [config.heartbeat_timeout for config in self._get_configs()]
        return min(timeouts, default=HEARTBEAT_SHARE * NOMINAL_LATENCY)


def _compute_stamp_age(message: Any, now: Instant) -> float:
    """Return the age of the header's stamp in seconds, or 0 if the message has no stamp."""
    stamp = getattr(getattr(message, "header", None), "stamp", None)
    seconds = stamp.sec + stamp.nanosec * 1e-9 if stamp else 0.0
    return now.ros - seconds if seconds else 0.0


def _take_command(command: _Command, is_handover: bool) -> bytes | None:
    """Return a command once, and again at a handover, when the other controller's is in force."""
    is_due, command.is_new = command.is_new or is_handover, False
    return command.data if is_due else None
