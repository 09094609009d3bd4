"""One run of the whole system: start-up, random faults, and recovery."""

from collections import defaultdict
from typing import NamedTuple

from system_faults import FaultInjector
from system_kernel import Kernel
from system_oracle import InvariantError, Oracle
from system_processes import ClockServer, Controller, MonitorProcess, Sensor, SwitchProcess
from system_scenario import DECLARED_DELAY, LATENCY, TOPICS

from carts import write_cart_bundle
from npm_monitor import Monitor

RESET_PERIOD = 2.0  # plant seconds between the operator's resets
RECOVERY_TIMEOUT = 10.0  # seconds, on the slower of plant time and real time


class Result(NamedTuple):
    event_count: int
    duration: float  # plant seconds until the faults ended
    advanced_duration: float  # the part of them with an advanced command in force


def load_monitors(directory):
    """Return the cart's monitors, by whether they judge commands."""
    return {
        is_judged: Monitor.load(
            write_cart_bundle(directory / f"cart_{is_judged}", LATENCY, is_judged)
        )
        for is_judged in (False, True)
    }


def compute_advanced_share(results):
    return sum(r.advanced_duration for r in results) / sum(r.duration for r in results)


class System:
    def __init__(self, scenario, monitors):
        self.scenario, self.monitor = scenario, monitors[scenario.is_judged]
        self.settings = scenario.create_settings()
        self.kernel = Kernel(scenario.seed, scenario.rate)
        self.oracle = Oracle(self.kernel, scenario)
        self.graph = defaultdict(list)  # the listed publishers, by topic
        self.conditions = {}  # abnormal true values, by sensor or controller
        self.latch_files = set()
        self.node_names = [*scenario.monitor_names, "switch"]
        self.process_types = dict.fromkeys(scenario.timings, Sensor) | {"advanced": Controller}
        if scenario.fallback != "safe_command":
            self.process_types["baseline"] = Controller
        self.process_types |= dict.fromkeys(scenario.monitor_names, MonitorProcess)
        self.process_types["switch"] = SwitchProcess
        for name, timing in scenario.timings.items():
            # Such a reading is dated by its arrival, so its link must keep to the declared delay.
            if timing != "stamped":
                has_delay = name == "front" and timing == "unstamped"
                self.kernel.delay_limits[TOPICS[name]] = DECLARED_DELAY * has_delay

    def start_process(self, name):
        return self.process_types[name](self, name)

    def run(self):
        """Return the result, or raise InvariantError."""
        kernel, oracle, injector = self.kernel, self.oracle, FaultInjector(self)
        if kernel.is_simulated:
            ClockServer(self, "simulator")
        for name in self.process_types:
            self.start_process(name)
        if self.scenario.fault_interval:
            kernel.schedule_scaled(1.0, injector.inject_fault)
        kernel.schedule_scaled(RESET_PERIOD, self._reset_nodes)
        kernel.run_until(self.scenario.fault_duration / kernel.rate, oracle.check_command_in_force)
        duration, advanced_duration = kernel.plant_time, oracle.advanced_duration
        injector.stop()
        self._wait_for_recovery()
        return Result(kernel.event_count, duration, advanced_duration)

    def _reset_nodes(self):
        for process in self.kernel.processes:
            if process.name in self.node_names and not process.is_frozen:
                process.reset()
        self.kernel.schedule_scaled(RESET_PERIOD, self._reset_nodes)

    def _wait_for_recovery(self):
        """Require an advanced command later than any that the faults can have left permitted."""
        kernel, oracle = self.kernel, self.oracle
        earliest_time = kernel.plant_time + LATENCY
        deadline = kernel.time + RECOVERY_TIMEOUT / min(kernel.rate, 1.0)
        while oracle.last_advanced_time < earliest_time:
            if kernel.time > deadline:
                raise InvariantError("recovery", f"no advanced command in {self.scenario}")
            kernel.run_until(kernel.time + 0.2 / kernel.rate, oracle.check_command_in_force)
