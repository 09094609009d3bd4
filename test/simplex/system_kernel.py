"""The event queue, the true clocks, the transport, and processes that can freeze."""

import heapq
import itertools
import math
import random
from collections import defaultdict, deque
from typing import Any, NamedTuple

from npm_monitor.simplex.clocks import Instant

WALL_EPOCH = 1.7e9
MAX_BASE_DELAY = 0.001  # real seconds on a link without a fault
SOCKET_CAPACITY = 20  # messages per topic
BACKLOG_INTERVAL = 0.0001  # real seconds per queued message


class Envelope(NamedTuple):
    topic: str
    message: Any
    sender: Any
    truth: Any  # for the oracle; never passed to the product


class LinkFault(NamedTuple):
    topic: str
    receiver: str | None  # a process name; None for all
    drop_probability: float = 0.0
    duplicate_probability: float = 0.0
    min_delay: float = 0.0  # plant seconds
    max_delay: float = 0.0


class Kernel:
    """`time` is real time. Plant time follows ROS time, including pauses, but never jumps."""

    def __init__(self, seed, rate):
        self.rng = random.Random(seed)
        self.is_simulated, self.rate = rate is not None, rate or 1.0
        self.time = self.plant_time = 0.0
        self.ros_offset = 1000.0 if self.is_simulated else WALL_EPOCH
        self.is_paused = False
        self.event_count = 0
        self.processes = []
        self.subscribers = defaultdict(list)
        self.link_faults = []
        self.delay_limits = {}  # plant seconds, by topic whose readings are timed by arrival
        self.history = defaultdict(lambda: deque(maxlen=200))  # for the bag player
        self._events, self._indices = [], itertools.count()

    @property
    def ros_time(self):
        return self.plant_time + self.ros_offset

    def schedule(self, delay, callback, *arguments):
        heapq.heappush(self._events, (self.time + delay, next(self._indices), callback, arguments))

    def schedule_scaled(self, plant_delay, callback, *arguments):
        self.schedule(plant_delay / self.rate, callback, *arguments)

    def run_until(self, end_time, before_event):
        while self._events[0][0] < end_time:
            time, _, callback, arguments = heapq.heappop(self._events)
            if not self.is_paused:
                self.plant_time += (time - self.time) * self.rate
            self.time = time
            before_event()
            self.event_count += callback(*arguments) is not False  # False: a cancelled timer

    def send(self, envelope):
        rng, topic = self.rng, envelope.topic
        for receiver in self.subscribers[topic]:
            delays = [0.0]
            for fault in self.link_faults:
                if fault.topic == topic and fault.receiver in (None, receiver.name):
                    delays += [0.0] * (rng.random() < fault.duplicate_probability)
                    delays = [
                        delay + rng.uniform(fault.min_delay, fault.max_delay)
                        for delay in delays
                        if rng.random() >= fault.drop_probability
                    ]
            base_delay = rng.uniform(0.1, 1) * MAX_BASE_DELAY
            limit = max(self.delay_limits.get(topic, math.inf) / self.rate, base_delay)
            for delay in delays:
                if (total := base_delay + delay / self.rate) <= limit:
                    self.schedule(total, receiver.on_arrival, envelope)


class Process:
    """Runs one callback at a time. While it is frozen, its timers and messages wait."""

    def __init__(self, kernel, name):
        self.kernel, self.name = kernel, name
        self.instance = f"{name}-{kernel.rng.getrandbits(48):x}"
        self.is_alive, self.is_frozen = True, False
        self.uses_simulation_time = False
        self._steady_offset = kernel.rng.uniform(1, 1e5)
        self._simulation_time = 0.0
        self._queue_depths = {}
        self._backlog = deque()  # (topic or None for a timer, callback, arguments)
        self._is_draining = False
        self._timer_generation = 0
        kernel.processes.append(self)

    def read_clocks(self):
        kernel = self.kernel
        if self.uses_simulation_time:
            ros_time = self._simulation_time
        else:
            ros_time = WALL_EPOCH + kernel.time if kernel.is_simulated else kernel.ros_time
        return Instant(ros_time, kernel.time + self._steady_offset)

    def subscribe(self, topic, depth=1):
        self._queue_depths[topic] = depth
        self.kernel.subscribers[topic].append(self)

    def use_simulation_time(self):
        self.uses_simulation_time = True
        self.subscribe("/clock")

    def publish(self, topic, message, truth=None):
        envelope = Envelope(topic, message, self, truth)
        self.kernel.history[topic].append(envelope)
        self.kernel.send(envelope)

    def start_timer(self, period, callback):
        """Call back every `period` real seconds."""

        def on_timer():
            self.kernel.schedule(period, self._dispatch, None, on_timer)
            callback()

        self.kernel.schedule(period * self.kernel.rng.random(), self._dispatch, None, on_timer)

    def set_deadline(self, steady_time):
        """Call `on_tick` at this time, as ros.clocks.DeadlineTimer does."""
        self._timer_generation += 1
        delay = max(steady_time - self._steady_offset - self.kernel.time, 0.0002)
        self.kernel.schedule(delay + 1e-9, self._on_deadline, self._timer_generation)

    def on_arrival(self, envelope):
        return self._dispatch(envelope.topic, self._handle_envelope, envelope)

    def on_message(self, envelope):
        raise NotImplementedError

    def on_tick(self):
        raise NotImplementedError

    def kill(self):
        if self.is_alive:
            self.is_alive = False
            self.kernel.processes.remove(self)
            for topic in self._queue_depths:
                self.kernel.subscribers[topic].remove(self)

    def freeze(self):
        self.is_frozen = True

    def resume(self):
        """Keep part of each topic's backlog, and interleave the topics in a random order."""
        rng, queues = self.kernel.rng, defaultdict(list)
        for entry in self._backlog:
            queues[entry[0]].append(entry)
        for topic, entries in queues.items():
            if topic:
                depth = self._queue_depths[topic]
                oldest, remainder = entries[:SOCKET_CAPACITY], entries[SOCKET_CAPACITY:]
                latest = entries[-depth:]
                entries[:] = rng.choice([latest, oldest, oldest + remainder[-depth:]])
        order = [topic for topic, entries in queues.items() for _ in entries]
        rng.shuffle(order)
        self._backlog = deque(queues[topic].pop(0) for topic in order)
        self.is_frozen = False
        if not self._is_draining:
            self._drain_backlog()

    def _drain_backlog(self):
        self._is_draining = bool(self._backlog) and self.is_alive and not self.is_frozen
        if self._is_draining:
            _, callback, arguments = self._backlog.popleft()
            callback(*arguments)
            self.kernel.schedule(BACKLOG_INTERVAL, self._drain_backlog)

    def _dispatch(self, topic, callback, *arguments):
        if self.is_alive and (self.is_frozen or self._backlog):
            self._backlog.append((topic, callback, arguments))
        elif self.is_alive:
            callback(*arguments)
        return self.is_alive

    def _on_deadline(self, generation):
        return generation == self._timer_generation and self._dispatch(None, self.on_tick)

    def _handle_envelope(self, envelope):
        if envelope.topic != "/clock":
            self.on_message(envelope)
        elif envelope.message != self._simulation_time:
            self._simulation_time = envelope.message
            self.on_tick()
