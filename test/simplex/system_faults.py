"""Random faults of the plant, the links, the processes and the clock."""

import math
from functools import partial

from system_kernel import LinkFault
from system_processes import BagPlayer, Sensor
from system_scenario import TOPICS

GRAPH_RETENTION = 20.0  # real seconds for which Fast DDS lists a killed process
MAX_DURATION = 3.0  # plant seconds
# A pair is a range of values. Between 0 and 2, the verdict on a distance depends on the command.
_DISTANCES = [(0.0, 1.0), (0.0, 1.0), (0.5, 2.0), math.nan, -math.inf, (-3.0, -1.0)]
CONDITIONS = {
    "speed": [(2.1, 3.0), math.nan, math.inf],
    "front": [*_DISTANCES, "invalid", (10.1, 12.0)],
    "wall": _DISTANCES,
    "advanced": [math.nan, math.inf, 50.0, -1.5, 0.0],
    "baseline": [math.nan, -math.inf],
}
WEIGHTS = {
    "set_condition": 5,
    "disable_protection": 2,
    "degrade_link": 6,
    "reorder_link": 2,
    "delay_commands": 1,
    "drop_commands": 1,
    "freeze_process": 4,
    "freeze_host": 2,
    "exhaust_budget": 2,
    "restart_process": 3,
    "duplicate_process": 1,
    "start_impostor": 1,
    "play_bag": 1,
    "pause_clock": 1,
    "reset_clock": 0.5,
}


class FaultInjector:
    """Each method in WEIGHTS starts one fault, and returns the function that ends it, if any."""

    def __init__(self, system):
        self._system, self._kernel, self._scenario = system, system.kernel, system.scenario
        self._rng = system.kernel.rng
        self._names = list(self._scenario.fault_names or WEIGHTS)
        self._active = []  # the functions that end the current faults
        self._is_stopped = False

    def inject_fault(self):
        if self._is_stopped:
            return
        rng = self._rng
        (name,) = rng.choices(self._names, [WEIGHTS[name] for name in self._names])
        self._run_fault(getattr(self, name), rng.uniform(0, rng.choice([0.3, 1.2, MAX_DURATION])))
        interval = rng.expovariate(1 / self._scenario.fault_interval)
        self._kernel.schedule_scaled(interval, self.inject_fault)

    def stop(self):
        self._is_stopped = True
        while self._active:
            self._end_fault(self._active[0])
        for publishers in self._system.graph.values():
            publishers[:] = [process for process in publishers if process.is_alive]

    def set_condition(self):
        name = self._rng.choice([n for n in CONDITIONS if n in self._system.process_types])
        return self._set_condition(name, self._rng.choice(CONDITIONS[name]))

    def disable_protection(self):
        return self._set_condition("phase", True)

    def degrade_link(self):
        rng = self._rng
        delay = rng.uniform(0, rng.choice([0.1, 0.5, 2.0]))
        options = rng.choice(
            [
                {"drop_probability": 1.0},
                {"drop_probability": 0.6},
                {"min_delay": delay, "max_delay": delay},
                {"max_delay": delay, "duplicate_probability": 0.5, "drop_probability": 0.2},
            ]
        )
        return self._add_link_fault(LinkFault(*self._choose_link(), **options))

    def reorder_link(self):
        fault = LinkFault(*self._choose_link(), duplicate_probability=0.5, max_delay=0.3)
        return self._add_link_fault(fault)

    def delay_commands(self):
        """Put one monitor a command or two behind the other."""
        monitor = self._rng.choice(self._scenario.monitor_names)
        return self._add_link_fault(LinkFault("advanced", monitor, min_delay=0.12, max_delay=0.18))

    def drop_commands(self):
        """Leave the monitors with different commands."""
        monitor = self._rng.choice(self._scenario.monitor_names)
        return self._add_link_fault(LinkFault("advanced", monitor, drop_probability=0.8))

    def freeze_process(self):
        return self._freeze(self._choose_name())

    def freeze_host(self):
        """Freeze several processes at once. Each resumes at a time of its own."""
        for name in self._system.process_types:
            if self._rng.random() < (0.7 if name in self._system.node_names else 0.25):
                self._run_fault(partial(self._freeze, name), self._rng.uniform(0, 2))

    def exhaust_budget(self):
        """Delay a sensor's last reading at each stage in turn, so that the delays add up."""
        rng, monitor = self._rng, self._rng.choice(self._scenario.monitor_names)
        source = rng.choice([*self._scenario.timings, "advanced"])
        lease_loss = LinkFault(f"{monitor}/lease", None, drop_probability=1.0)
        stages = [
            (0.0, rng.uniform(0.1, 0.5), partial(self._freeze, monitor)),
            (0.1, 1.2, partial(self._freeze, source)),
            (rng.uniform(0.4, 0.9), 0.6, partial(self._add_link_fault, lease_loss)),
            (rng.uniform(0.2, 1.0), rng.uniform(0, 0.25), partial(self._freeze, "switch")),
        ]
        for delay, duration, start_fault in stages:
            self._kernel.schedule_scaled(delay, self._run_fault, start_fault, duration)

    def restart_process(self):
        name = self._choose_name()
        processes = [p for p in self._kernel.processes if p.name == name]
        if len(processes) != 1:
            return None
        processes[0].kill()

        def start_successor():
            self._system.start_process(name)
            self._remove_later(processes[0])

        return start_successor

    def duplicate_process(self):
        name = self._choose_name()
        processes = [p for p in self._kernel.processes if p.name == name]
        if len(processes) != 1:
            return None
        processes.append(self._system.start_process(name))
        return lambda: self._stop_process(self._rng.choice(processes))

    def start_impostor(self):
        # /tf has many legitimate publishers, so an impostor on it cannot be detected.
        name = self._rng.choice([name for name in self._scenario.timings if name != "wall"])
        impostor = Sensor(self._system, name, is_impostor=True)
        return lambda: self._stop_process(impostor)

    def play_bag(self):
        topics = [topic for topic in self._get_topics() if self._rng.random() < 0.4]
        # A second /clock is a second simulator. A replayed postdated transform looks current.
        excluded = ["/clock"] + ["/tf"] * (self._scenario.wall_timing == "postdated")
        player = BagPlayer(self._system, [topic for topic in topics if topic not in excluded])
        return lambda: self._stop_process(player)

    def pause_clock(self):
        if not self._kernel.is_simulated or self._kernel.is_paused:
            return None
        self._kernel.is_paused = True
        return lambda: setattr(self._kernel, "is_paused", False)

    def reset_clock(self):
        """Set ROS time back so far that no earlier stamp becomes current again."""
        self._kernel.ros_offset -= min(100.0, self._kernel.ros_offset)

    def _run_fault(self, start_fault, duration):
        if not self._is_stopped and (end_fault := start_fault()):
            self._active.append(end_fault)
            self._kernel.schedule_scaled(duration, self._end_fault, end_fault)

    def _end_fault(self, end_fault):
        if end_fault in self._active:
            self._active.remove(end_fault)
            end_fault()

    def _set_condition(self, name, condition):
        self._system.conditions[name] = condition
        return lambda: self._system.conditions.pop(name, None)

    def _add_link_fault(self, fault):
        self._kernel.link_faults.append(fault)
        return lambda: self._kernel.link_faults.remove(fault)

    def _freeze(self, name):
        processes = [p for p in self._kernel.processes if p.name == name and not p.is_frozen]
        for process in processes:
            process.freeze()

        def resume_processes():
            for process in processes:
                process.resume()

        return resume_processes

    def _stop_process(self, process):
        process.kill()
        self._remove_later(process)

    def _remove_later(self, process):
        """Remove a process from the graph: at once after a clean exit, later after SIGKILL."""
        delay = GRAPH_RETENTION if self._rng.random() < 0.1 and not self._is_stopped else 0.0
        self._kernel.schedule(delay, self._remove_from_graph, process)

    def _remove_from_graph(self, process):
        for publishers in self._system.graph.values():
            publishers[:] = [other for other in publishers if other is not process]

    def _choose_name(self):
        return self._rng.choice([*self._system.process_types, *self._system.node_names * 2])

    def _choose_link(self):
        leases = [f"{name}/lease" for name in self._scenario.monitor_names]
        topic = self._rng.choice(self._get_topics() + leases)
        receivers = [process.name for process in self._kernel.subscribers[topic]]
        return topic, self._rng.choice([None, *receivers])

    def _get_topics(self):
        topics = ["advanced", "baseline", *(TOPICS[name] for name in self._scenario.timings)]
        for name in self._scenario.monitor_names:
            topics += [f"{name}/lease", f"{name}/terms", f"{name}/switch_status"]
        return topics + ["/clock"] * self._kernel.is_simulated
