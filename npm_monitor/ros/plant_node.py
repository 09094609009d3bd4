"""The plant node: simulates the bundle's model, with `command` in and `state` out."""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np
from rclpy.node import Node
from sensor_msgs.msg import JointState

from npm_monitor.ros import clocks
from npm_monitor.ros.node import (
    NODE_OPTIONS,
    declare_parameters,
    load_bundle,
    read_node_settings,
    require_dynamics,
    run_node,
)
from npm_monitor.ros.truth import MARGIN, TIME, TRUTH
from npm_monitor.settings.parameters import PLANT
from npm_monitor.simulation.plant import Plant

_MAX_MARGIN = 1e30  # replaces a margin that is not finite


class PlantNode(Node):  # type: ignore[misc]
    """Advances by one period at most once a period, and only on a new command.

    So a busy machine slows the simulation down, and does not starve the baseline of a moving plant.
    An input's delay is in simulated time.
    """

    def __init__(self) -> None:
        super().__init__("npm_plant", **NODE_OPTIONS)
        declare_parameters(self, PLANT)
        settings = read_node_settings(self)
        self._model = model = require_dynamics(load_bundle(settings), settings)
        self._period, self._end_time = (
            model.require_missions().period,
            settings.duration or math.inf,
        )
        self._plant = Plant(model, 1, np.random.default_rng(int(settings.seed)))
        self._command: list[float] | None = None
        self._min_subscriber_count = settings.audience
        self._state_publisher = self.create_publisher(JointState, "state", 100)
        self._truth_publisher = self.create_publisher(JointState, TRUTH, 100)
        self.create_subscription(JointState, "command", self._on_command, 1)
        clocks.create_steady_timer(self, self._period, self._step)

    def _on_command(self, message: Any) -> None:
        positions = dict(zip(message.name, message.position, strict=False))
        command = [positions.get(name, math.nan) for name in self._model.inputs]
        if all(map(math.isfinite, command)):
            self._command = command
        else:
            expected_names = ", ".join(self._model.inputs)
            self.get_logger().warning(
                f"a command needs a finite position for each of: {expected_names}",
                throttle_duration_sec=5,
            )

    def _step(self) -> None:
        plant, model = self._plant, self._model
        started = (
            plant.time > 0
            or self._truth_publisher.get_subscription_count() >= self._min_subscriber_count
        )
        if started and self._command is not None and plant.time < self._end_time:
            low, high = np.reshape(list(model.inputs.values()), (-1, 2)).T
            plant.advance(np.clip([self._command], low, high), plant.time + self._period)
            self._command = None
        state = JointState(name=list(model.read), position=plant.get_readings()[0].tolist())
        state.header.stamp = self.get_clock().now().to_msg()
        margin = float(
            np.nan_to_num(
                plant.margin[0], nan=-_MAX_MARGIN, posinf=_MAX_MARGIN, neginf=-_MAX_MARGIN
            )
        )
        truth = [*plant.state[0].tolist(), plant.time, margin]
        self._state_publisher.publish(state)
        self._truth_publisher.publish(
            JointState(header=state.header, name=[*model.state, TIME, MARGIN], position=truth)
        )


def main() -> int:
    return run_node(PlantNode)


if __name__ == "__main__":
    sys.exit(main())
