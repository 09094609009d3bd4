"""The switch node: leases, commands and clocks into `Switch`, and its choice out on `command`."""

from __future__ import annotations

import sys
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.serialization import deserialize_message
from std_msgs.msg import String
from std_srvs.srv import Trigger

from npm_monitor.errors import InputError
from npm_monitor.ros import clocks, graph
from npm_monitor.ros.actions import ActionRunner
from npm_monitor.ros.diagnostics import DIAGNOSTICS_PERIOD, Diagnostics
from npm_monitor.ros.latch_file import LatchFile
from npm_monitor.ros.messages import create_template, load_entry_type, load_type
from npm_monitor.ros.node import (
    NODE_OPTIONS,
    declare_parameters,
    read_node_settings,
    reject_parameter_change,
    run_node,
)
from npm_monitor.settings.parameters import SWITCH
from npm_monitor.simplex.clocks import Instant
from npm_monitor.simplex.switch import LATCHED, Placeholder, Switch
from npm_monitor.simplex.switches import STATUS_PERIOD

SHADOW = "SHADOW MODE: the advanced command is always forwarded, and nothing is protected"
_DISCOVERY_PERIOD = 0.05  # seconds


class SwitchNode(Node):  # type: ignore[misc]
    _clock_handle: Any = None  # rclpy also destroys a node whose constructor has failed

    def __init__(self, **options: Any) -> None:
        """`options` are those of rclpy's Node, such as `namespace` and `parameter_overrides`."""
        super().__init__("npm_switch", **NODE_OPTIONS, **options)
        declare_parameters(self, SWITCH, self._validate_parameter_change)
        self._settings = settings = read_node_settings(self)
        self._latch_file = LatchFile(self, settings.latch and not settings.shadow)
        self._switch = Switch(settings, uuid.uuid4().hex, self._latch_file.is_set)
        self._topics = {
            n: graph.resolve_topic(self, n) for n in ("advanced", "baseline", "command")
        }
        if len(set(self._topics.values())) < 3:
            raise InputError(f"the switch needs three different topics, not {self._topics}")
        self._output: Any = None  # created once the command's type is known
        self._controllers: dict[str, Any] = {}  # subscriptions
        self._on_takeover = ActionRunner(self, settings, True) if settings.on_takeover else None
        self._on_release = ActionRunner(self, settings, False) if settings.on_release else None
        self._actions = [runner for runner in (self._on_takeover, self._on_release) if runner]
        self._handover: tuple[bool, int] | None = None  # for which the latest action started
        self._status_publishers = [self._connect_monitor(name) for name in settings.monitors]
        self._driver_publisher = graph.create_publisher(self, String, "driver", graph.LATCHED)
        self._diagnostics = Diagnostics(self)
        self._timer = clocks.DeadlineTimer(self, self._on_tick)
        self._clock_handle = clocks.on_simulation_time(self, self._on_tick)
        self._discovery_timer = clocks.create_steady_timer(self, _DISCOVERY_PERIOD, self._find_type)
        clocks.create_steady_timer(self, STATUS_PERIOD, self._publish_status)
        clocks.create_steady_timer(self, DIAGNOSTICS_PERIOD, self._publish_diagnostics)
        self.create_service(Trigger, "~/reset", self._on_reset)
        if settings.command_type:
            self._connect_controllers(load_entry_type(settings.entry["command_type"]))

    # From a lease or a command to the output.

    def _on_lease(self, monitor: str, message: Any) -> None:
        now = clocks.read_clocks(self)
        self._switch.on_lease(monitor, message.data, now)
        self._step(now)

    def _on_config(self, monitor: str, message: Any) -> None:
        self._switch.on_config(monitor, {pair.key: pair.value for pair in message.values})
        self._on_tick()

    def _on_command(self, store: Callable[[bytes, Instant], None], data: bytes) -> None:
        now = clocks.read_clocks(self)
        store(data, now)
        self._step(now)

    def _on_tick(self) -> None:
        self._step(clocks.read_clocks(self))

    def _step(self, now: Instant) -> None:
        switch, previous_driver = self._switch, self._switch.driver
        self._publish_command(switch.step(now), now)
        self._update_actions()
        if switch.driver != previous_driver:
            self._driver_publisher.publish(String(data=switch.driver))
        self._latch_file.store(switch.is_latched)
        self._timer.set_deadline(switch.next_deadline)

    def _publish_command(self, command: bytes | Placeholder | None, now: Instant) -> None:
        if self._output and command is Placeholder.SAFE_COMMAND:
            self._output.publish(self._create_safe_command({"now": now.ros}))
        elif self._output and command is not None:
            self._output.publish(command)

    def _update_actions(self) -> None:
        is_released = self._switch.block is None
        handover = is_released, self._switch.takeover_count
        if handover == self._handover or self._settings.shadow:
            return
        self._handover = handover
        for runner in self._actions:
            runner.cancel()
        if action := self._on_release if is_released else self._on_takeover:
            action.start()

    def _on_reset(self, request: Any, response: Any) -> Any:
        self._switch.reset()
        self._on_tick()
        response.success = True
        response.message = self._switch.block.reason if self._switch.block else ""
        return response

    def destroy_node(self) -> None:
        if self._clock_handle and self.context.ok():
            self._clock_handle.unregister()
            self._publish_command(self._switch.shut_down(), clocks.read_clocks(self))
            if self._on_takeover and self._switch.block is None and not self._settings.shadow:
                self._on_takeover.start()
        self._clock_handle = None
        super().destroy_node()

    # Connections.

    def _connect_monitor(self, name: str) -> Any:
        """Subscribe to a monitor, and return the publisher of this switch's status to it."""
        graph.resolve_topic(self, name)
        qos = graph.create_best_effort_qos(1)
        on_config, on_lease = partial(self._on_config, name), partial(self._on_lease, name)
        graph.create_subscription(self, DiagnosticStatus, f"{name}/terms", on_config, graph.LATCHED)
        graph.create_subscription(self, String, f"{name}/lease", on_lease, qos)
        return graph.create_publisher(self, String, f"{name}/switch_status", qos)

    def _find_type(self) -> None:
        endpoints = [
            *self.get_publishers_info_by_topic(self._topics["advanced"]),
            *self.get_publishers_info_by_topic(self._topics["baseline"]),
            *self.get_subscriptions_info_by_topic(self._topics["command"]),
        ]
        if endpoints:
            self._connect_controllers(load_type(endpoints[0].topic_type))

    def _connect_controllers(self, message_type: Any) -> None:
        self._discovery_timer.cancel()
        self._create_safe_command = create_template(message_type, self._settings.safe_command)
        self._output = graph.create_publisher(self, message_type, "command", 10)
        switch, qos = self._switch, graph.create_best_effort_qos(1)
        deserialize = partial(deserialize_message, message_type=message_type)
        switch.set_command_type(graph.get_type_name(message_type), deserialize)
        for topic, store in (("advanced", switch.on_advanced), ("baseline", switch.on_baseline)):
            self._controllers[topic] = graph.create_subscription(
                self, message_type, topic, partial(self._on_command, store), qos, raw=True
            )

    def _validate_parameter_change(self, name: str) -> str:
        is_following_monitor = name == "use_sim_time" and self._needs_simulation_time()
        return "" if is_following_monitor else reject_parameter_change(name)

    def _needs_simulation_time(self) -> bool:
        return self._switch.is_simulated() and not clocks.uses_simulation_time(self)

    # Status.

    def _publish_status(self) -> None:
        if self._needs_simulation_time():  # leases expire on the monitors' ROS clock
            self.set_parameters([Parameter("use_sim_time", value=True)])
        if self._on_takeover:
            self._switch.on_action_status(self._on_takeover.find_error())
        status = self._switch.get_status(self.get_fully_qualified_name(), clocks.read_clocks(self))
        for publisher in self._status_publishers:
            publisher.publish(String(data=status.encode()))

    def _publish_diagnostics(self) -> None:
        switch, settings, now = self._switch, self._settings, clocks.read_clocks(self)
        block = switch.block
        problems = [block.reason if block and block.is_error else "", LATCHED * switch.is_latched]
        problems += [switch.find_fallback_error(now), *switch.find_command_errors(now)]
        errors = [self._latch_file.error, *self._find_graph_errors()]
        errors += [runner.get_failure() for runner in self._actions]
        if settings.shadow:
            self.get_logger().warning(SHADOW, throttle_duration_sec=10, skip_first=True)
            warnings = [SHADOW, *problems]
        else:
            errors = [*problems, *errors]
            warnings = [f"{self._topics['baseline']} is silent"] * switch.is_baseline_lost(now)
        reason = block.reason if block else ""
        values = {"driver": switch.driver, "reason": reason, "shadow": settings.shadow}
        self._diagnostics.publish(f"{switch.driver} drives", values, warnings, errors)

    def _find_graph_errors(self) -> list[str]:
        """Return the faults of the three topics. A switch that only runs actions needs none."""
        settings, switch = self._settings, self._switch
        is_published = {name: self.count_publishers(self._topics[name]) for name in self._topics}
        if settings.on_takeover and not (is_published["advanced"] or is_published["baseline"]):
            return []
        is_required = {
            "advanced": settings.forward_advanced and not switch.get_judges(),
            "baseline": not (settings.safe_command or settings.shadow),
        }
        errors = []
        for name, required in is_required.items():
            if is_published[name] and name in self._controllers:
                errors.append(graph.find_publisher_mismatch(self, self._controllers[name]))
            elif required and not is_published[name]:
                errors.append(f"nobody publishes {self._topics[name]}")
        if not (self._output and graph.has_consumer(self, self._output)):
            errors.append(f"no subscriber on {self._topics['command']}")
        if self._output:
            errors += graph.find_incompatible_subscribers(self, self._output)
            errors.append(graph.find_other_publishers(self, self._output))
        return errors


def main() -> int:
    return run_node(SwitchNode)


if __name__ == "__main__":
    sys.exit(main())
