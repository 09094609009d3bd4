"""The monitor node: topics and clocks into `MonitorLoop`, and its leases out."""

from __future__ import annotations

import sys
import traceback
import uuid
from collections.abc import Callable
from typing import Any

from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn
from std_msgs.msg import Bool, String
from std_srvs.srv import Trigger

from npm_monitor.bindings.coverage import Coverage
from npm_monitor.errors import Failure, InputError
from npm_monitor.monitor.monitor import Monitor
from npm_monitor.monitor.summary import list_warnings
from npm_monitor.ros import clocks, graph
from npm_monitor.ros.diagnostics import DIAGNOSTICS_PERIOD, Diagnostics, create_key_values
from npm_monitor.ros.inputs import Inputs
from npm_monitor.ros.latch_file import LatchFile
from npm_monitor.ros.messages import load_type
from npm_monitor.ros.node import (
    NODE_OPTIONS,
    declare_parameters,
    load_bundle,
    read_node_settings,
    run_node,
)
from npm_monitor.ros.outputs import VerdictPublishers
from npm_monitor.settings.parameters import MONITOR
from npm_monitor.simplex.health import Health
from npm_monitor.simplex.monitor_loop import NOT_ACTIVE, Command, MonitorLoop, Output
from npm_monitor.simplex.protocol import SwitchStatus

SUCCESS, FAILURE = TransitionCallbackReturn.SUCCESS, TransitionCallbackReturn.FAILURE
_ADVANCED, _BASELINE = Bool(data=False), Bool(data=True)  # on ~/switch
_GRAPH_PERIOD = 0.2  # seconds between checks for other publishers


class MonitorNode(LifecycleNode):  # type: ignore[misc]
    _clock_handle: Any = None  # rclpy also destroys a node whose constructor has failed

    def __init__(self, **options: Any) -> None:
        """`options` are those of rclpy's Node, such as `namespace` and `parameter_overrides`."""
        super().__init__("npm_monitor", allow_undeclared_parameters=True, **NODE_OPTIONS, **options)
        self._loop = MonitorLoop(uuid.uuid4().hex)
        self._inputs: Inputs | None = None  # while active
        self._transition_error: Exception | None = None
        declare_parameters(self, MONITOR, self._validate_parameter_change)
        settings = read_node_settings(self)
        self._latch_file = LatchFile(self, settings.latch)
        self._loop.is_latched = self._latch_file.is_set
        # Plain publishers and steady timers work in every lifecycle state, and on any ROS clock.
        best_effort = graph.create_best_effort_qos(10)
        self._switch_publisher = graph.create_publisher(self, Bool, "~/switch", 10)
        self._lease_publisher = graph.create_publisher(self, String, "~/lease", best_effort)
        self._config_publisher = graph.create_publisher(
            self, DiagnosticStatus, "~/terms", graph.LATCHED
        )
        self._command_publisher: Any = None  # created once the command's type is known
        self._verdicts, self._diagnostics = VerdictPublishers(self), Diagnostics(self)
        graph.create_subscription(self, String, "~/switch_status", self._on_status, best_effort)
        self._timer = clocks.DeadlineTimer(self, self._on_tick)
        self._clock_handle = clocks.on_simulation_time(self, self._on_tick)
        clocks.create_steady_timer(self, _GRAPH_PERIOD, self._check_graph)
        clocks.create_steady_timer(self, DIAGNOSTICS_PERIOD, self._publish_diagnostics)
        self.create_service(Trigger, "~/reset", self._on_reset)
        if settings.autostart and not (
            self.trigger_configure() == SUCCESS and self.trigger_activate() == SUCCESS
        ):
            error_type = InputError if isinstance(self._transition_error, InputError) else Failure
            raise error_type("the monitor did not start")

    # From a message to the switch command.

    def _on_message(self, topic: str, message: Any, command: Command | None) -> None:
        assert self._inputs
        now = clocks.read_clocks(self)
        if self._loop.tracks_publishers(topic):
            self._loop.on_publishers(topic, self._inputs.get_publishers(topic), now)
        if command and not self._command_publisher:
            message_type = load_type(command.type_name)
            self._command_publisher = graph.create_publisher(self, message_type, "~/command", 1)
        self._publish_output(self._loop.on_message(topic, message, now, command))

    def _on_tick(self) -> None:
        self._publish_output(self._loop.on_tick(clocks.read_clocks(self)))

    def _publish_output(self, output: Output | None) -> None:
        if output:
            self._switch_publisher.publish(_ADVANCED if output.lease.is_granted else _BASELINE)
            self._lease_publisher.publish(String(data=output.lease.encode()))
            if output.new_command:
                self._command_publisher.publish(output.new_command)
            self._latch_file.store(self._loop.is_latched)
            if output.decision:
                self._health.record_decision(output.decision, clocks.read_clocks(self).ros)
                self._verdicts.publish(output.decision)
        self._timer.set_deadline(self._loop.next_deadline)

    def _on_status(self, message: Any) -> None:
        try:
            status = SwitchStatus.decode(message.data)
        except ValueError as error:
            self.get_logger().warning(f"~/switch_status: {error}", throttle_duration_sec=10)
        else:
            self._loop.on_switch_status(status, clocks.read_clocks(self))

    def _check_graph(self) -> None:
        publishers = [self._switch_publisher, self._lease_publisher, self._config_publisher]
        publishers += [self._command_publisher] if self._command_publisher else []
        errors = (graph.find_other_publishers(self, publisher) for publisher in publishers)
        self._loop.on_output_error(next(filter(None, errors), ""))
        if self._inputs:
            self._inputs.refresh_publishers()

    def _on_reset(self, request: Any, response: Any) -> Any:
        response.message = "the latch is cleared" if self._loop.is_latched else "it was not latched"
        self._loop.reset(clocks.read_clocks(self))
        self._latch_file.store(False)
        response.success = True
        return response

    # The lifecycle.

    def on_configure(self, state: Any) -> Any:
        return self._run_transition(self._configure)

    def on_activate(self, state: Any) -> Any:
        return self._run_transition(self._activate)

    def on_deactivate(self, state: Any) -> Any:
        return self._run_transition(self._deactivate)

    def on_cleanup(self, state: Any) -> Any:
        return self._run_transition(self._loop.clean_up)

    def on_shutdown(self, state: Any) -> Any:
        return self._run_transition(self._shut_down)

    def destroy_node(self) -> None:
        if self._clock_handle and self.context.ok():
            self._clock_handle.unregister()
            self._shut_down()
        self._clock_handle = None
        super().destroy_node()

    def _run_transition(self, transition: Callable[[], None]) -> Any:
        """Run a transition, and log why it fails: rclpy discards the exception."""
        try:
            transition()
        except Exception as error:
            self._transition_error = error
            is_input_error = isinstance(error, InputError)
            self.get_logger().error(str(error) if is_input_error else traceback.format_exc())
            return FAILURE
        self._transition_error = None
        return SUCCESS

    def _configure(self) -> None:
        settings = read_node_settings(self)
        monitor = Monitor(load_bundle(settings))
        self._latch_file = LatchFile(self, settings.latch)
        self._health = Health(monitor.bundle)
        self._verdicts.set_variables(monitor.variables)
        is_simulated, is_latched = clocks.uses_simulation_time(self), self._latch_file.is_set
        self._loop.configure(monitor, settings, is_simulated=is_simulated, is_latched=is_latched)
        self._publish_config()
        assert self._loop.supervisor
        self.get_logger().info(f"loaded {settings.bundle}: {self._loop.supervisor.bindings.budget}")
        for warning in list_warnings(monitor.bundle.manifest):
            self.get_logger().warning(warning)

    def _activate(self) -> None:
        assert self._loop.supervisor
        self._inputs = Inputs(self, self._loop.supervisor.bindings, self._on_message)
        self._loop.activate()

    def _deactivate(self) -> None:
        self._publish_output(self._loop.deactivate(clocks.read_clocks(self)))
        if self._inputs:
            self._inputs.close()
        if self._command_publisher:
            self.destroy_publisher(self._command_publisher)
        self._inputs = self._command_publisher = None

    def _shut_down(self) -> None:
        # Stopping the whole system is no takeover. A switch that keeps running latches by itself.
        self._latch_file = LatchFile(self, is_enabled=False)
        self._deactivate()

    def _validate_parameter_change(self, name: str) -> str:
        if self._loop.supervisor and name != "bundle":
            return f"'{name}' is read by configure; deactivate and clean up first"
        if self._loop.supervisor:
            self.get_logger().warning("the new bundle is loaded at the next configure")
        return ""

    # Status.

    def _publish_config(self) -> None:
        if config := self._loop.config:
            self._config_publisher.publish(
                DiagnosticStatus(values=create_key_values(config.encode()))
            )

    def _publish_diagnostics(self) -> None:
        self._publish_config()  # replaces any message of another publisher that has gone
        loop, now = self._loop, clocks.read_clocks(self)
        errors = [self._latch_file.error, *loop.switches.find_errors(now.steady)]
        if not (loop.supervisor and self._inputs):
            errors.append(str(self._transition_error or ""))
            self._diagnostics.publish("", {}, [NOT_ACTIVE], errors)
            return
        bindings, decision = loop.supervisor.bindings, loop.decision
        figures, warnings = self._health.create_report(now.ros, DIAGNOSTICS_PERIOD)
        figures |= {f"age.{name}": age for name, age in bindings.compute_ages(now.ros).items()}
        fault = decision.fault if decision else bindings.find_fault(now.ros)
        reason = decision.reason if decision else fault
        values = {
            "reason": reason,
            "controller": decision.controller if decision else "baseline",
            "last_takeover": self._health.last_takeover,
            "switches": ", ".join(loop.switches.get_running_names(now.steady)),
            **{name: f"{figure:.6g}" for name, figure in figures.items()},
        }
        for (topic, frame), scan in bindings.get_scans().items():
            (coverage := Coverage()).add_scan(scan)
            values |= {
                f"{key}.{topic}.{frame}": value for key, value in coverage.summarize().items()
            }
        faults = [fault, *self._inputs.find_graph_errors(now.ros)] if fault else []
        warnings += graph.find_incompatible_subscribers(self, self._switch_publisher)
        if decision and not decision.active:
            warnings = [reason, *warnings, *faults]
        else:
            errors = [*faults, loop.supervisor.release_block, *errors]
            warnings += [reason] if loop.is_latched else []
        self._diagnostics.publish(reason, values, warnings, errors)


def main() -> int:
    return run_node(MonitorNode)


if __name__ == "__main__":
    sys.exit(main())
