"""Sensors, controllers, a bag player, and the two nodes as npm_monitor.ros drives them."""

import math

from system_kernel import Process
from system_scenario import TOPICS

from carts import Message, create_joint_state, create_transform
from npm_monitor.simplex.monitor_loop import Command, MonitorLoop
from npm_monitor.simplex.protocol import SwitchStatus
from npm_monitor.simplex.switch import Placeholder, Switch
from npm_monitor.simplex.switches import STATUS_PERIOD

COMMAND_TYPE = "sensor_msgs/msg/JointState"
SAMPLE_PERIOD = 0.1  # plant seconds, of sensors and controllers
CLOCK_PERIOD = 0.04  # plant seconds
TRANSFORM_POSTDATING = 1.0  # seconds


def decode_command(data):
    """Return the controller and the value of a command such as b'advanced 0.5'."""
    controller, value = data.decode().split()
    return controller, float(value)


def deserialize_command(data):
    return create_joint_state(0, cmd=decode_command(data)[1])


class ClockServer(Process):
    def __init__(self, system, name):
        super().__init__(system.kernel, name)
        self.start_timer(CLOCK_PERIOD / self.kernel.rate, self._publish_clock)

    def _publish_clock(self):
        self.publish("/clock", self.kernel.ros_time, self.kernel.plant_time)


class Sensor(Process):
    """An impostor publishes safe values, whatever the true state."""

    def __init__(self, system, name, is_impostor=False):
        super().__init__(system.kernel, "impostor" if is_impostor else name)
        self._system, self._sensor, self._is_impostor = system, name, is_impostor
        self.topic = TOPICS[name]
        system.graph[self.topic].append(self)
        self.start_timer(SAMPLE_PERIOD / self.kernel.rate, self._publish_reading)

    def _publish_reading(self):
        if self.kernel.is_paused:
            return
        sensor, rng, stamp = self._sensor, self.kernel.rng, self.kernel.ros_time
        if self._system.scenario.timings[sensor] == "postdated":
            stamp += TRANSFORM_POSTDATING if sensor == "wall" else self._get_max_lead()
        condition = None if self._is_impostor else self._system.conditions.get(sensor)
        if sensor == "phase":
            value = not (condition or self._is_impostor)
        elif condition in (None, "invalid"):
            value = rng.uniform(-1, 1) if sensor == "speed" else rng.uniform(2.1, 9)
        else:
            value = rng.uniform(*condition) if isinstance(condition, tuple) else condition
        if not (self._is_impostor or condition == "invalid"):
            self._system.oracle.on_reading(sensor, value)
        if sensor == "speed":
            message = create_joint_state(stamp, speed=value)
        elif sensor == "front":
            message = Message(x=value, ok=condition != "invalid", time=stamp)
        elif sensor == "wall":
            message = create_transform(stamp, "base", "wall", (value, 0, 0))
        else:
            message = Message(data=value)
        self.publish(self.topic, message)

    def _get_max_lead(self):
        """Return just under half the default timeout, less the lag of the monitor's clock."""
        timeout = 0.4 if self._system.scenario.is_judged else 0.5
        return timeout / 2 - 0.005 - (CLOCK_PERIOD + 0.01) * self.kernel.is_simulated


class Controller(Process):
    def __init__(self, system, name):
        super().__init__(system.kernel, name)
        self._conditions = system.conditions
        self.start_timer(SAMPLE_PERIOD / self.kernel.rate, self._publish_command)

    def _publish_command(self):
        if not self.kernel.is_paused:
            value = self._conditions.get(self.name, self.kernel.rng.uniform(-1, 1))
            self.publish(self.name, f"{self.name} {value!r}".encode())


class BagPlayer(Process):
    """Replays earlier messages of some topics, in order."""

    def __init__(self, system, topics):
        super().__init__(system.kernel, "player")
        self._recordings = []
        for topic in topics:
            system.graph[topic].append(self)
            recording = list(self.kernel.history[topic])
            self._recordings.append(recording[self.kernel.rng.randint(0, len(recording)) :])
        self.start_timer(SAMPLE_PERIOD / 2 / self.kernel.rate, self._publish_next)

    def _publish_next(self):
        for recording in filter(None, self._recordings):
            self.kernel.send(recording.pop(0)._replace(sender=self))


class LatchFlag:
    """ros.latch_file.LatchFile, with a set of node names as the file system."""

    def __init__(self, system, name):
        self._files, self._name = system.latch_files, name
        self.is_set = name in self._files

    def store(self, is_latched):
        if is_latched != self.is_set:
            self.is_set = is_latched
            (self._files.add if is_latched else self._files.discard)(self._name)


class MonitorProcess(Process):
    def __init__(self, system, name):
        super().__init__(system.kernel, name)
        self._system, self._latch = system, LatchFlag(system, name)
        self._loop = loop = MonitorLoop(self.instance)
        self._lease_count = 0
        is_simulated = self.kernel.is_simulated
        loop.configure(
            system.monitor,
            system.settings,
            is_simulated=is_simulated,
            is_latched=self._latch.is_set,
        )
        loop.activate()
        self._bindings = bindings = loop.supervisor.bindings
        for topic in bindings.topics:
            self.subscribe(topic, 32 if bindings.needs_queue(topic, topic == "state") else 1)
        self.subscribe(f"{name}/switch_status", 10)
        if is_simulated:
            self.use_simulation_time()
        system.graph[f"{name}/lease"].append(self)
        system.oracle.on_start(self)
        self.publish_config()
        self.start_timer(1.0, self.publish_config)
        self.start_timer(0.1, self._check_graph)
        self.set_deadline(-math.inf)

    def on_message(self, envelope):
        topic, message, now, command = envelope.topic, envelope.message, self.read_clocks(), None
        if topic.endswith("/switch_status"):
            self._loop.on_switch_status(SwitchStatus.decode(message), now)
            return
        if self._loop.tracks_publishers(topic):
            publishers = [*self._system.graph[topic], envelope.sender]
            self._loop.on_publishers(topic, {p.instance.encode(): p.name for p in publishers}, now)
        if topic == "advanced":
            message, command = deserialize_command(message), Command(message, COMMAND_TYPE)
        self._publish_output(self._loop.on_message(topic, message, now, command))

    def on_tick(self):
        self._publish_output(self._loop.on_tick(self.read_clocks()))

    def reset(self):
        self._system.oracle.on_reset(self)
        self._loop.reset(self.read_clocks())
        self._latch.store(False)

    def publish_config(self):
        self.publish(f"{self.name}/terms", self._loop.config.encode())

    def _check_graph(self):
        has_other = self._system.graph[f"{self.name}/lease"] != [self]
        self._loop.on_output_error("another node publishes ~/lease" * has_other)

    def _publish_output(self, output):
        if output:
            if output.decision:
                names = (binding.name for binding in self._bindings.bindings)
                values = dict(zip(names, self._bindings.store.values, strict=True))
                values.setdefault("front", values["gap"])
                is_outage = bool(self._loop.outage)
                self._system.oracle.on_decision(self, output.decision, values, is_outage)
            self._lease_count += 1
            truth = self, self._lease_count, output.lease.is_granted
            self.publish(f"{self.name}/lease", output.lease.encode(), truth)
            self._latch.store(self._loop.is_latched)
        self.set_deadline(self._loop.next_deadline)


class SwitchProcess(Process):
    def __init__(self, system, name):
        super().__init__(system.kernel, name)
        self._system, self._oracle, self._latch = system, system.oracle, LatchFlag(system, name)
        self._switch = Switch(system.settings, self.instance, self._latch.is_set)
        self._switch.set_command_type(COMMAND_TYPE, deserialize_command)
        self.is_first_step = True
        self.has_stepped = False  # since it started or last froze
        self.previous_value = None  # of the last command that it published
        self._clock_plant_time = None
        for topic in ("advanced", "baseline"):
            self.subscribe(topic)
        for monitor in system.scenario.monitor_names:
            self.subscribe(f"{monitor}/lease")
            self.subscribe(f"{monitor}/terms")
            if configs := self.kernel.history[f"{monitor}/terms"]:  # transient local
                self.kernel.schedule(0.001, self.on_arrival, configs[-1])
        self._oracle.on_start(self)
        self.start_timer(STATUS_PERIOD, self._publish_status)
        self.set_deadline(-math.inf)

    def get_plant_time(self):
        """Under simulation time, return that of the last /clock to arrive, even if still queued."""
        return self.kernel.plant_time if self._clock_plant_time is None else self._clock_plant_time

    def freeze(self):
        super().freeze()
        self.has_stepped = False

    def on_arrival(self, envelope):
        if envelope.topic == "/clock":
            self._clock_plant_time = envelope.truth
        return super().on_arrival(envelope)

    def on_message(self, envelope):
        monitor, _, topic = envelope.topic.rpartition("/")
        message, now = envelope.message, self.read_clocks()
        if topic == "lease":
            self._oracle.on_lease(self, *envelope.truth)
            self._switch.on_lease(monitor, message, now)
        elif topic == "terms":
            self._switch.on_config(monitor, message)
        elif topic == "advanced":
            self._switch.on_advanced(message, now)
        else:
            self._oracle.on_baseline(self, decode_command(message)[1])
            self._switch.on_baseline(message, now)
        self.on_tick()

    def on_tick(self):
        command = self._switch.step(self.read_clocks())
        self.has_stepped = True
        if command is not None:
            is_safe_command = command is Placeholder.SAFE_COMMAND
            controller, value = (
                ("safe_command", 0.0) if is_safe_command else decode_command(command)
            )
            self._oracle.on_command(self, controller, value)
            self.previous_value = value
        self._oracle.on_step(self, self._switch.block)
        self.is_first_step = False
        self._latch.store(self._switch.is_latched)
        self.set_deadline(self._switch.next_deadline)

    def reset(self):
        self._oracle.on_reset(self)
        self._switch.reset()
        self.on_tick()

    def _publish_status(self):
        if self._switch.is_simulated() and not self.uses_simulation_time:
            self.use_simulation_time()
        status = self._switch.get_status(self.name, self.read_clocks()).encode()
        for monitor in self._system.scenario.monitor_names:
            self.publish(f"{monitor}/switch_status", status)
