"""Earlier faults of the product, each with the scenarios that expose it."""

import math
from collections.abc import Callable
from contextlib import contextmanager
from typing import NamedTuple
from unittest.mock import patch

from system_oracle import InvariantError
from system_scenario import draw_scenario
from system_simulation import System

from npm_monitor.bindings.sources import SourceReader
from npm_monitor.bindings.stamps import StampOrder
from npm_monitor.simplex import monitor_loop
from npm_monitor.simplex.clocks import ClockTracker, Instant
from npm_monitor.simplex.lease import MonitorState, compute_grant
from npm_monitor.simplex.monitor_loop import MonitorLoop
from npm_monitor.simplex.publishers import PublisherTracker
from npm_monitor.simplex.switch import Switch

MAX_SEEDS = 40
MINIMAL_SYSTEM = {
    "rate": None,
    "front_timing": "stamped",
    "wall_timing": None,
    "has_phases": False,
    "is_judged": False,
    "monitor_count": 1,
    "fallback": "both",
    "has_latch": False,
    "release_delay": 0.0,
    "fault_interval": 0.6,
    "fault_duration": 8.0,
}


class Mutation(NamedTuple):
    owner: object
    attribute: str
    replacement: Callable  # takes the original function, then its arguments
    invariant: str  # the one that must fail
    fault_names: tuple[str, ...]
    overrides: dict  # of MINIMAL_SYSTEM

    @contextmanager
    def apply(self):
        original = getattr(self.owner, self.attribute)

        def call_replacement(*arguments, **options):
            return self.replacement(original, *arguments, **options)

        with patch.object(self.owner, self.attribute, call_replacement):
            yield


def find_failing_scenario(mutation, monitors):
    """Return the first scenario in which the mutation breaks its invariant, or None."""
    overrides = MINIMAL_SYSTEM | mutation.overrides
    with mutation.apply():
        for seed in range(MAX_SEEDS):
            scenario = draw_scenario(seed, fault_names=mutation.fault_names, **overrides)
            try:
                System(scenario, monitors).run()
            except InvariantError as error:
                if error.invariant == mutation.invariant:
                    return scenario
    return None


def expire_from_arrival(original, state, lease, now):
    original(state, lease, now)
    timeout = state.config.heartbeat_timeout
    state.grant = compute_grant(now, now.add_seconds(timeout), timeout)


def accept_last_lease(original, state, text, now):
    state._instances, state.lease = {}, None
    original(state, text, now)


def ignore_stalls(original, tracker, now, heartbeat_timeout):
    original(tracker, now, math.inf)
    tracker.max_ros_time = now.ros


def expire_on_steady_clock(original, state, lease, now):
    original(state, lease, now)
    state.grant = state.grant._replace(expiry=Instant(math.inf, state.grant.expiry.steady))


def ignore_stored_latch(original, loop, *arguments, is_simulated, is_latched):
    original(loop, *arguments, is_simulated=is_simulated, is_latched=False)


def keep_judged_command(original, switch, now):
    previous = switch._advanced
    grants = original(switch, now)
    if not grants:
        switch._advanced = previous
    return grants


def trust_queued_stamp(original, reader, stamp, now, arrival, *arguments, **options):
    return original(reader, stamp, now, now if stamp < now else arrival, *arguments, **options)


def create_constant(value):
    return lambda *arguments: value


# fmt: off
MUTATIONS = {
    "lease_expires_from_arrival": Mutation(
        MonitorState, "_accept_lease", expire_from_arrival,
        "latency", ("freeze_host",), {"fallback": "safe_command", "fault_interval": 1.5},
    ),
    "last_lease_wins": Mutation(
        MonitorState, "on_lease", accept_last_lease,
        "lease order", ("reorder_link", "set_condition"), {"fault_interval": 0.2},
    ),
    "no_stall_detection": Mutation(
        ClockTracker, "update", ignore_stalls,
        "latency", ("freeze_host",), {"rate": 10.0, "fault_interval": 1.5},
    ),
    "clock_rate_ignored": Mutation(
        ClockTracker, "_update_rate", create_constant(None),
        "latency", ("freeze_host",), {"rate": 10.0, "fault_interval": 1.5},
    ),
    "expiry_on_steady_clock_only": Mutation(
        MonitorState, "_accept_lease", expire_on_steady_clock,
        "latency", ("freeze_process",), {"rate": 10.0},
    ),
    "release_without_fallback": Mutation(
        Switch, "_has_fallback_command", create_constant(True),
        "fallback", ("restart_process",), {"fallback": "baseline"},
    ),
    "older_stamp_replaces_newer": Mutation(
        StampOrder, "accept_stamp", create_constant(True),
        "reading order", ("reorder_link",), {},
    ),
    "latch_lost_at_restart": Mutation(
        MonitorLoop, "configure", ignore_stored_latch,
        "latch", ("restart_process", "set_condition"), {"has_latch": True},
    ),
    "no_publisher_tracking": Mutation(
        PublisherTracker, "on_message", create_constant(None),
        "latency", ("start_impostor", "set_condition"), {"fault_interval": 0.3},
    ),
    "old_judged_command_stays": Mutation(
        Switch, "_select_judged_command", keep_judged_command,
        "latency", ("drop_commands",), {"is_judged": True, "monitor_count": 2},
    ),
    "postdated_stamp_ages_in_queue": Mutation(
        SourceReader, "_compute_validity", trust_queued_stamp,
        "latency", ("exhaust_budget",), {"front_timing": "postdated", "fault_interval": 1.3},
    ),
    "nan_approved_while_unprotected": Mutation(
        monitor_loop, "find_non_finite_field", create_constant(""),
        "valid command", ("set_condition", "disable_protection"),
        {"is_judged": True, "has_phases": True, "fault_interval": 0.2},
    ),
}
# fmt: on
