"""The switch's view of one monitor: whether its lease is valid, and for which commands."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from npm_monitor.settings.settings import Settings
from npm_monitor.simplex.clocks import (
    DISTANT_PAST,
    MAX_GAP_SHARE,
    MAX_TICK_PERIOD,
    Instant,
    get_earlier,
)
from npm_monitor.simplex.protocol import Lease, MonitorConfig

# An instance counts as running for this long after any lease of it, or for its heartbeat timeout.
_MIN_PRESENCE = 4 * MAX_TICK_PERIOD
_MAX_APPROVALS = 64  # how many commands one judging monitor may be ahead of another


class Grant(NamedTuple):
    """The deadlines of a granted lease, on the switch's clocks."""

    expiry: Instant  # the advanced controller may drive until then
    readings_expiry: Instant  # a judged command may start until then, within `takeover.age`
    fallback_deadline: Instant  # a live fallback must drive by then, within `takeover.latency`


_EXPIRED = Grant(DISTANT_PAST, DISTANT_PAST, DISTANT_PAST)


class Block(NamedTuple):
    """Why the advanced controller must not drive."""

    reason: str
    is_error: bool = True  # false for a denial, which is a monitor's normal operation


class _Presence(NamedTuple):
    sequence: int
    expiry: float  # steady seconds


def compute_grant(issued: Instant, readings_expiry: Instant, heartbeat_timeout: float) -> Grant:
    """Return the deadlines. None depends on when the lease arrives."""
    renewal_time = (1 - MAX_GAP_SHARE) * heartbeat_timeout
    expiry = get_earlier(
        issued.add_seconds(heartbeat_timeout), readings_expiry.add_seconds(renewal_time)
    )
    return Grant(expiry, readings_expiry, readings_expiry.add_seconds(heartbeat_timeout))


class MonitorState:
    """Latest configuration, lease and approved commands of the monitor with this name."""

    def __init__(self, name: str, settings: Settings, switch_instance: str) -> None:
        self.name = name
        self.config: MonitorConfig | None = None
        self.lease: Lease | None = None
        self.is_simulated = False  # it answers this switch, and runs on simulation time
        self.grant = _EXPIRED
        self.approvals: dict[bytes, Grant] = {}  # by judged command, oldest first
        self._settings = settings
        self._switch_instance = switch_instance
        self._config_error = f"no message on {name}/terms"
        self._lease_error = ""
        self._instances: dict[str, _Presence] = {}

    def on_config(self, values: Mapping[str, str]) -> None:
        try:
            config = MonitorConfig.decode(values)
        except ValueError as error:
            self.config, self._config_error = None, f"cannot read {self.name}/terms: {error}"
            return
        # The switch's own parameters can shorten a monitor's timeouts, but not extend them.
        settings = self._settings
        self.config = config._replace(
            heartbeat_timeout=min(config.heartbeat_timeout, settings.heartbeat_timeout or math.inf),
            command_timeout=min(config.command_timeout, settings.command_timeout or math.inf),
        )

    def on_lease(self, text: str, now: Instant) -> None:
        try:
            lease = Lease.decode(text)
        except ValueError as error:
            self.revoke(f"cannot read {self.name}/lease: {error}")
            return
        self._instances = self._find_running_instances(now)
        presence = self._instances.get(lease.instance)
        if presence and lease.sequence <= presence.sequence:
            return
        timeout = max(self.config.heartbeat_timeout if self.config else 0.0, _MIN_PRESENCE)
        self._instances[lease.instance] = _Presence(lease.sequence, now.steady + timeout)
        if self.lease and lease.takeover_count != self.lease.takeover_count:
            lease = lease._replace(is_granted=False)
        self.lease = lease
        if self._switch_instance in lease.clock_offsets:
            self.is_simulated = math.isfinite(lease.issued.ros)
        if not lease.is_granted:
            self.revoke()
        elif problem := self._validate_lease(lease, now):
            self.revoke(problem)
        else:
            self._accept_lease(lease, now)

    def find_block(self, now: Instant) -> Block | None:
        """Return why this monitor does not permit the advanced controller now, or None."""
        instance_count = len(self._find_running_instances(now))
        if instance_count > 1:
            return Block(f"{instance_count} monitors publish {self.name}/lease; stop all but one")
        if self._lease_error:
            return Block(self._lease_error)
        if instance_count and self.lease and not self.lease.is_granted:
            return Block(f"{self.name} calls for the baseline", is_error=False)
        if not (self.lease and now.is_before(self.grant.expiry)):
            return Block(f"no heartbeat from {self.name}")
        if problem := self._validate_config(self.lease):
            return Block(problem)
        return None

    def _find_running_instances(self, now: Instant) -> dict[str, _Presence]:
        return {key: value for key, value in self._instances.items() if now.steady < value.expiry}

    def _validate_config(self, lease: Lease) -> str:
        if self.config is None:
            return self._config_error
        if self.config.revision != lease.revision:
            return f"{self.name}/terms and {self.name}/lease are from different monitors"
        return ""

    def _validate_lease(self, lease: Lease, now: Instant) -> str:
        if problem := self._validate_config(lease):
            return problem
        assert self.config
        if self._switch_instance not in lease.clock_offsets:
            return f"{self.name} has not received {self.name}/switch_status from this switch"
        is_behind = now.ros == 0 or lease.issued.ros > now.ros + self.config.heartbeat_timeout
        if math.isfinite(lease.issued.ros) and is_behind:
            return f"the simulation time of {self.name} is ahead of the switch's; check /clock"
        return ""

    def _accept_lease(self, lease: Lease, now: Instant) -> None:
        assert self.config
        offset = lease.clock_offsets[self._switch_instance]
        issued = Instant(lease.issued.ros, lease.issued.steady + offset)
        readings_expiry = Instant(lease.readings_expiry.ros, lease.readings_expiry.steady + offset)
        self._lease_error = ""
        self.grant = compute_grant(
            get_earlier(issued, now), readings_expiry, self.config.heartbeat_timeout
        )
        if lease.command is None:
            self.approvals.clear()
            return
        self.approvals.pop(lease.command, None)
        self.approvals[lease.command] = self.grant
        if len(self.approvals) > _MAX_APPROVALS:
            del self.approvals[next(iter(self.approvals))]

    def revoke(self, error: str = "") -> None:
        """End the permission until the next granted lease."""
        self.grant, self._lease_error = _EXPIRED, error
        self.approvals.clear()
