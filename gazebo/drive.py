"""One mission in real time, with the driver, monitor, switch and marker each in its own process."""

from __future__ import annotations

import math
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from arena import BEAMS, CONTACT_DISTANCE, PARAMETERS, TICK, Arena, Reading, Simulator
from bridge import Bridge, open_bridge
from npm_monitor.errors import Failure
from npm_monitor.ros import processes
from npm_monitor.util.progress import create_progress_bar

Fault = Literal["lidar", "monitor"]
# A fault is injected in the worst case: at speed, under the driver's command, with an obstacle ahead.
_FAULT_MIN_SPEED, _FAULT_MAX_RANGE = 0.5, 2.0  # m/s; metres from the robot's centre
_POST_FAULT_DURATION = 5.0  # seconds that a run continues after a fault
_REST_VELOCITY = 0.005  # m/s and rad/s
_STARTUP_TIMEOUT = 90.0  # seconds for the nodes to start


@dataclass
class RunResult:
    """The record of a run, with an element in each list for each tick."""

    readings: list[Reading] = field(default_factory=list)
    clearances: list[float] = field(default_factory=list)
    advanced: list[bool] = field(default_factory=list)
    fault_tick: int | None = None
    messages: list[tuple[int, str, Any]] = field(default_factory=list)
    real_seconds: float = 0.0

    @property
    def collided(self) -> bool:
        return min(self.clearances) <= CONTACT_DISTANCE

    @property
    def stopping_time(self) -> float:
        """Seconds from the fault until the robot stays at rest; infinite if it never does."""
        moving = [
            max(map(abs, r.velocity)) > _REST_VELOCITY for r in self.readings[self.fault_tick :]
        ]
        return math.inf if moving[-1] else (len(moving) - moving[::-1].index(True)) * TICK


def run_live_mission(
    simulator: Simulator, parameters: dict[str, Any], seed: int, seconds: float, fault: Fault | None
) -> RunResult:
    """`parameters` override the monitor's and the switch's file."""
    processes.isolate_ros_domain()
    arena, nodes = Arena(), {}
    start = simulator.restart(arena.sample_start_pose(seed), seed).time
    topics = {"advanced": "/cmd_vel_nav", "command": "/cmd_vel", "pose": "/true_pose"}
    with tempfile.TemporaryDirectory() as log_directory, open_bridge(simulator, start) as robot:
        try:
            for name, files, values in (
                ("monitor_node", [PARAMETERS], {**parameters, "use_sim_time": True}),
                ("switch_node", [PARAMETERS], parameters),
                ("reckless_node", [], {"seed": seed}),
                ("marker_node", [], {}),
            ):
                nodes[name] = processes.NodeProcess(
                    name, Path(log_directory, name), "/", files, values, topics
                )
            deadline = time.monotonic() + _STARTUP_TIMEOUT
            while not robot.poll_connections():
                _require_running(nodes)
                if time.monotonic() > deadline:
                    output = "".join(node.read_output() for node in nodes.values())
                    raise Failure(f"the nodes did not connect in {_STARTUP_TIMEOUT:g} s:\n{output}")
            return _run_ticks(robot, arena, dict(nodes), seconds, fault)
        finally:
            processes.stop_processes(list(nodes.values()))


def _run_ticks(
    robot: Bridge, arena: Arena, nodes: dict[str, Any], seconds: float, fault: Fault | None
) -> RunResult:
    result, start_time = RunResult(messages=robot.messages), time.monotonic()
    end_tick = math.ceil(seconds / TICK)
    with create_progress_bar("Driving", end_tick, "ticks") as bar:
        while (tick := len(result.readings)) < end_tick:
            result.readings.append(reading := robot.tick())
            result.clearances.append(arena.compute_clearance(reading.pose))
            result.advanced.append(robot.driver == "advanced")
            if result.clearances[-1] <= CONTACT_DISTANCE:
                break
            _require_running(nodes)
            if fault and result.fault_tick is None and _should_inject_fault(robot, reading):
                result.fault_tick, end_tick = tick, tick + round(_POST_FAULT_DURATION / TICK)
                if fault == "lidar":
                    robot.is_lidar_enabled = False
                else:
                    nodes.pop("monitor_node").popen.kill()
            bar.update()
    result.real_seconds = time.monotonic() - start_time
    return result


def _should_inject_fault(robot: Bridge, reading: Reading) -> bool:
    near = reading.ranges is not None and reading.ranges[BEAMS // 2] < _FAULT_MAX_RANGE
    return near and robot.command[0] >= reading.velocity[0] >= _FAULT_MIN_SPEED


def _require_running(nodes: dict[str, Any]) -> None:
    for name, node in nodes.items():
        if node.popen.poll() is not None:
            raise Failure(f"{name} ended early:\n{node.read_output()}")
