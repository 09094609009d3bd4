"""The controller node: the bundle's own baseline on the bound state, and a simulated driver."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.node import Node
from sensor_msgs.msg import JointState
from std_msgs.msg import String

from npm_monitor.io.documents import Entry
from npm_monitor.model.spec import Model
from npm_monitor.ros import clocks, graph
from npm_monitor.ros.inputs import Inputs
from npm_monitor.ros.messages import create_template, load_entry_type
from npm_monitor.ros.node import (
    NODE_OPTIONS,
    declare_parameters,
    load_bundle,
    read_node_settings,
    require_dynamics,
    run_node,
)
from npm_monitor.ros.truth import TIME, TRUTH
from npm_monitor.settings.parameters import CONTROLLER
from npm_monitor.simplex.baseline import BaselineController, clip_command, needs_true_state
from npm_monitor.simplex.monitor_loop import Command
from npm_monitor.simulation.drivers import ControllerInputSource, InputSource, RandomInputSource


class ControllerNode(Node):  # type: ignore[misc]
    _clock_handle: Any = None  # rclpy also destroys a node whose constructor has failed

    def __init__(self, **options: Any) -> None:
        super().__init__("npm_controller", **NODE_OPTIONS, **options)
        declare_parameters(self, CONTROLLER)
        self._settings = settings = read_node_settings(self)
        self._bundle = load_bundle(settings)
        model = require_dynamics(self._bundle, settings)
        inputs = list(model.inputs)
        if settings.output:
            command_type, output = load_entry_type(settings.entry["command_type"]), settings.output
        elif (
            settings.command_type and load_entry_type(settings.entry["command_type"]) != JointState
        ):
            settings.entry["output"].fail("missing; give the fields, as in {linear: {x: speed}}")
        else:
            command_type, output = JointState, Entry({"name": inputs, "position": inputs}, "output")
        has_header = command_type.get_fields_and_field_types().get("header") == "std_msgs/Header"
        can_backdate = has_header and "stamp" not in str(output.value)  # the user's stamp is kept
        required_names: list[str] = []
        truth_sources: dict[str, InputSource] = {}  # by output topic
        if "baseline" in settings.controllers:
            if settings.simulated and model.baseline and needs_true_state(model):
                truth_sources["baseline"] = ControllerInputSource(model, model.baseline, 1)
            else:
                required_names = self._start_baseline(can_backdate)
        if "advanced" in settings.controllers:
            truth_sources["advanced"] = self._create_driver(model)
        if truth_sources:
            self._subscribe_to_truth(model, truth_sources)
        self._fill = create_template(command_type, output, [*inputs, *required_names])
        self._outputs = {
            name: self.create_publisher(command_type, name, 1) for name in settings.controllers
        }

    def _start_baseline(self, can_backdate: bool) -> list[str]:
        self._baseline = baseline = BaselineController(self._settings, self._bundle, can_backdate)
        self._inputs = Inputs(self, baseline.bindings, self._on_message)
        self._timer = clocks.DeadlineTimer(self, self._on_tick)
        self._clock_handle = clocks.on_simulation_time(self, self._on_tick)
        self.create_subscription(String, "driver", self._on_driver, graph.LATCHED)
        for name in self._settings.monitors:
            graph.resolve_topic(self, name)
            graph.create_subscription(
                self, DiagnosticStatus, f"{name}/terms", self._on_config, graph.LATCHED
            )
        return baseline.bindings.variables

    def _create_driver(self, model: Model) -> InputSource:
        if model.advanced and not model.require_missions().random_driver:
            return ControllerInputSource(model, model.advanced, 1)
        return RandomInputSource(model, 1, np.random.default_rng([int(self._settings.seed), 1]))

    def _subscribe_to_truth(self, model: Model, sources: Mapping[str, InputSource]) -> None:
        """Evaluate each source on the simulated plant's true state, and publish on its topic."""

        def on_truth(truth: Any) -> None:
            values = dict(zip(truth.name, truth.position, strict=True))
            if all(map(math.isfinite, values.values())):
                arrays = {name: np.array([value]) for name, value in values.items()}
                for topic, source in sources.items():
                    inputs = clip_command(model, source(values[TIME], arrays)[0].tolist())
                    self._publish_command(topic, values | inputs if inputs else None)

        self.create_subscription(JointState, TRUTH, on_truth, 1)

    def _on_message(self, topic: str, message: Any, command: Command | None) -> None:
        self._publish_baseline(self._baseline.on_message(topic, message, clocks.read_clocks(self)))

    def _on_tick(self) -> None:
        self._publish_baseline(self._baseline.on_tick(clocks.read_clocks(self)))

    def _on_config(self, message: Any) -> None:
        self._baseline.on_config({pair.key: pair.value for pair in message.values})

    def _on_driver(self, driver: Any) -> None:
        if driver.data == "baseline":
            self._baseline.on_takeover()

    def _publish_baseline(self, values: Mapping[str, float] | None) -> None:
        self._publish_command("baseline", values)
        self._timer.set_deadline(self._baseline.next_deadline)
        if self._baseline.fault:
            self.get_logger().warning(self._baseline.fault, throttle_duration_sec=5)

    def _publish_command(self, topic: str, values: Mapping[str, float] | None) -> None:
        if values is not None:
            message = self._fill({"now": clocks.read_clocks(self).ros, **values})
            self._outputs[topic].publish(message)

    def destroy_node(self) -> None:
        if self._clock_handle and self.context.ok():
            self._clock_handle.unregister()
        self._clock_handle = None
        super().destroy_node()


def main() -> int:
    return run_node(ControllerNode)


if __name__ == "__main__":
    sys.exit(main())
