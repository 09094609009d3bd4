"""The ground truth, and the invariants. Times are plant seconds.

A value in a monitor's state only identifies a reading. Whether a sensor took that reading, when,
and whether it is safe comes from the sensors' own record and the bundle's closed form.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from system_scenario import (
    ACTUATION_DELAY,
    HEARTBEAT_TIMEOUT,
    LATENCY,
    MAX_START_AGE,
    PHASE_TIMEOUT,
)

from npm_monitor.bindings.bindings import CLOCK_JUMPED_BACK

TOLERANCE = 1e-5  # rounding of wall time and of the network's float32


class InvariantError(AssertionError):
    def __init__(self, invariant, detail):
        super().__init__(f"{invariant}: {detail}")
        self.invariant = invariant


class AdvancedCommand(NamedTuple):
    value: float
    switch: Any  # the process that must replace it


@dataclass
class _Record:
    """What the oracle has observed of one monitor or switch process."""

    must_hold_latch: bool = False
    is_permitting: bool = False
    safe_since: float | None = None  # on the monitor's ROS clock
    newest_readings: dict = field(default_factory=dict)  # time by sensor
    newest_leases: dict = field(default_factory=dict)  # (index, is_granted) by monitor process
    baseline_time: float = -math.inf


def _create_times():
    return defaultdict(lambda: -math.inf)


class Oracle:
    def __init__(self, kernel, scenario):
        self._kernel, self._scenario = kernel, scenario
        self._timings = {k: v for k, v in scenario.timings.items() if k != "phase"}
        self._reading_times = {}  # by (sensor, value); safe values are unique
        self._unprotected_time = -math.inf  # of the newest true reading with protection off
        # By (monitor name, judged command or None): the oldest reading of the best safe verdict.
        self._safe_times, self._stamped_safe_times = _create_times(), _create_times()
        self._records = {}
        self._latched_names = set()
        self._in_force = None
        self._previous_time = 0.0
        self.advanced_duration = 0.0
        self.last_advanced_time = -math.inf  # of a publication

    # Sensors and the operator.

    def on_reading(self, sensor, value):
        if sensor != "phase":
            self._reading_times[sensor, value] = self._kernel.plant_time
        elif not value:
            self._unprotected_time = self._kernel.plant_time

    def on_start(self, process):
        self._records[process] = _Record(must_hold_latch=process.name in self._latched_names)

    def on_reset(self, process):
        record = self._records[process]
        record.must_hold_latch = False
        if process.name == "switch":
            record.is_permitting = False
        self._latched_names.discard(process.name)

    # Monitors.

    def on_decision(self, monitor, decision, values, is_outage):
        """`values` has the value that the monitor holds for each sensor, and for `cmd`."""
        record = self._records[monitor]
        if is_outage or decision.fault == CLOCK_JUMPED_BACK:
            record.newest_readings.clear()
        times = {s: self._reading_times.get((s, values[s]), -math.inf) for s in self._timings}
        if not decision.fault:
            self._check_reading_order(record, times)
        if decision.verdict.safe and _is_safe(values):
            key = monitor.name, values.get("cmd")
            stamped_time = min(t for s, t in times.items() if self._timings[s] == "stamped")
            self._safe_times[key] = max(self._safe_times[key], min(times.values()))
            self._stamped_safe_times[key] = max(self._stamped_safe_times[key], stamped_time)
        if not decision.verdict.safe:
            record.safe_since = None
        elif record.safe_since is None:
            record.safe_since = decision.time
        if decision.advanced and decision.active:
            self._require(decision.verdict.safe, "verdict", f"granted on {decision}")
            self._require(not record.must_hold_latch, "latch", f"{monitor.name} granted a lease")
            duration = decision.time - record.safe_since
            is_due = record.is_permitting or duration >= self._scenario.release_delay - TOLERANCE
            self._require(is_due, "release delay", f"released after {duration:.3f} s")
        if record.is_permitting and not decision.advanced:
            self._set_latch(monitor)
        record.is_permitting = decision.advanced

    def _check_reading_order(self, record, times):
        for sensor, time in times.items():
            if self._timings[sensor] != "unstamped" and time > -math.inf:
                is_newest = time >= record.newest_readings.get(sensor, time)
                self._require(is_newest, "reading order", f"{sensor} went back to {time:.3f}")
                record.newest_readings[sensor] = time

    # Switches.

    def on_lease(self, switch, monitor, index, is_granted):
        leases = self._records[switch].newest_leases
        leases[monitor] = max(leases.get(monitor, (-1, False)), (index, is_granted))

    def on_baseline(self, switch, value):
        if math.isfinite(value):
            self._records[switch].baseline_time = self._kernel.plant_time

    def on_step(self, switch, block):
        record = self._records[switch]
        if record.is_permitting and block and block.is_error:
            self._set_latch(switch)
        record.is_permitting |= block is None
        in_force = self._in_force
        if in_force and not in_force.switch.is_alive and switch.is_first_step:
            # A new switch can replace its predecessor's command at once only with a safe_command.
            self._require(self._scenario.fallback == "baseline", "restart", "nothing was sent")
        self.check_command_in_force()

    def on_command(self, switch, controller, value):
        self._require(math.isfinite(value), "valid command", f"{controller} sent {value}")
        previous, self._in_force = self._in_force, None
        if controller != "advanced":
            return
        self._in_force = AdvancedCommand(value, switch)
        self.last_advanced_time = self._kernel.plant_time
        self.check_command_in_force()
        record, now = self._records[switch], switch.get_plant_time()
        self._require(not record.must_hold_latch, "latch", "the switch forwarded a command")
        has_fallback = self._scenario.fallback != "baseline" or now < record.baseline_time + LATENCY
        self._require(has_fallback, "fallback", f"last baseline at {record.baseline_time:.3f}")
        granting = {m.name for m, (_, is_granted) in record.newest_leases.items() if is_granted}
        is_granted = len(granting) == self._scenario.monitor_count
        self._require(is_granted, "lease order", f"only {granting} granted last")
        if self._is_unprotected(now):
            return
        self._require(abs(value) <= 1, "valid command", f"advanced sent {value}")
        if self._scenario.is_judged and not (previous and previous.value == value):
            age = now - self._get_safe_time(self._stamped_safe_times, value)
            # With two switches, one may repeat a command that the other has replaced.
            is_start = value != switch.previous_value
            is_early = age <= MAX_START_AGE - ACTUATION_DELAY + TOLERANCE
            self._require(is_early or not is_start, "start age", f"the reading is {age:.3f} s old")

    def check_command_in_force(self):
        """The main invariant. Call it before each event, and after each step of a switch."""
        elapsed = self._kernel.plant_time - self._previous_time
        self._previous_time = self._kernel.plant_time
        if not self._in_force:
            return
        value, switch = self._in_force
        if switch.is_alive and not switch.is_frozen and switch.has_stepped:
            self.advanced_duration += elapsed
            now = switch.get_plant_time()
            age = now - self._get_safe_time(self._safe_times, value)
            if age > LATENCY - ACTUATION_DELAY + TOLERANCE:
                detail = f"the last safe verdict's reading is {age:.3f} s old"
                self._require(self._is_unprotected(now), "latency", detail)

    def _get_safe_time(self, times, value):
        command = value if self._scenario.is_judged else None
        return min(times[name, command] for name in self._scenario.monitor_names)

    def _is_unprotected(self, now):
        # As for any reading, the end of its timeout takes a heartbeat timeout to reach the switch.
        return now <= self._unprotected_time + PHASE_TIMEOUT + HEARTBEAT_TIMEOUT

    def _set_latch(self, process):
        record = self._records[process]
        if self._scenario.has_latch and not record.must_hold_latch:
            record.must_hold_latch = True
            self._latched_names.add(process.name)

    def _require(self, condition, invariant, detail):
        if not condition:
            time = self._kernel.plant_time
            raise InvariantError(invariant, f"{detail}, at {time:.3f} s of {self._scenario}")


def _is_safe(values):
    """Return the verdict of carts.cart_bundle in closed form."""
    command, distances = values.get("cmd", 0.0), [values["front"], values.get("wall", math.inf)]
    is_clear = all(distance > 1.01 + command - TOLERANCE for distance in distances)
    return is_clear and min(distances) <= 10 and abs(values["speed"]) <= 2 and abs(command) <= 1
