"""One mission, with plant, controllers, switch and monitor each in its own process."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from npm_monitor.errors import Failure
from npm_monitor.model.spec import Model
from npm_monitor.ros import processes
from npm_monitor.ros.demo.plot import select_plotted_variables
from npm_monitor.ros.demo.recorder import Recorder, open_recorder
from npm_monitor.ros.demo.trace import Trace
from npm_monitor.util.interrupts import Interrupted, defer_signals
from npm_monitor.util.progress import create_progress_bar
from npm_monitor.util.temporary import open_temporary_directory

_POST_VIOLATION_FRACTION = 0.1  # fraction of the mission that runs after a violation
_PROGRESS_TIMEOUT = 90.0  # seconds without progress; the plant may first have to be compiled


def run_mission(
    model: Model, files: Sequence[Path], parameters: Mapping[str, Any], protected: bool
) -> Trace:
    """Without protection the switch is in shadow mode, so the monitor still gives its verdicts."""
    trace = Trace("With the monitor" if protected else "Without the monitor")
    namespace = f"/demo_{os.getpid()}/{'protected' if protected else 'unprotected'}"
    parameters = {**parameters, "shadow": not protected, "audience": 2}  # driver and recorder
    nodes: list[processes.NodeProcess] = []
    with (
        defer_signals() as signals,  # an exception could be lost in a fork or inside rclpy
        open_temporary_directory() as log_directory,
        open_recorder(namespace, trace) as recorder,
    ):
        wait_until = partial(_wait_until, recorder, nodes, signals)

        def start_nodes(*executables: str) -> None:
            for name in executables:
                log_path = Path(log_directory, name)
                nodes.append(processes.NodeProcess(name, log_path, namespace, files, parameters))

        try:
            start_nodes("monitor_node", "switch_node", "plant_node")
            topics = ("npm_monitor/terms", "driver", "state")
            wait_until(lambda: all(map(recorder.has_publisher, topics)))
            start_nodes("controller_node")
            wait_until(lambda: recorder.has_publisher("advanced"))
            recorder.subscribe_to_truth()
            _run_to_completion(wait_until, trace, model)
        finally:
            processes.stop_processes(nodes)
    return trace


def _run_to_completion(
    wait_until: Callable[[Callable[[], bool]], None], trace: Trace, model: Model
) -> None:
    duration, plotted_names = model.require_missions().duration, select_plotted_variables(model)
    with create_progress_bar(trace.title, duration, "s") as bar:
        bar.bar_format = "{desc}: {bar:20} {n:4.1f} of {total:g} s{postfix}"
        while (
            trace.time
            < min(duration, (trace.violation or duration) + _POST_VIOLATION_FRACTION * duration)
            - 1e-6
        ):
            previous_time = trace.time
            wait_until(lambda: trace.time > previous_time)  # noqa: B023
            state = " ".join(f"{name}={trace.rows[-1][name]:.2f}" for name in plotted_names)
            driver = "advanced" if trace.advanced[-1] else "baseline"
            bar.set_postfix_str(
                f"{state}, {driver}{', UNSAFE' * (trace.margin <= 0)}", refresh=False
            )
            bar.update(min(trace.time, duration) - bar.n)


def _wait_until(
    recorder: Recorder,
    nodes: list[processes.NodeProcess],
    signals: list[int],
    condition: Callable[[], bool],
) -> None:
    deadline = time.monotonic() + _PROGRESS_TIMEOUT
    while not condition():
        recorder.spin_once(0.1)
        exited = [node for node in nodes if node.popen.poll() is not None]
        if signals:  # Ctrl-C reaches the nodes too
            raise Interrupted(signals[0])
        if exited:
            raise Failure(f"{exited[0].executable} ended early:\n{exited[0].read_output()}")
        if time.monotonic() > deadline:
            output = "".join(node.read_output() for node in nodes)
            raise Failure(
                f"the nodes made no progress for {_PROGRESS_TIMEOUT:g} s; their output:\n{output}"
            )
