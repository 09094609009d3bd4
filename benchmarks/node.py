"""The live nodes: latency beside a bare rclpy relay, takeover time, load, memory and start-up.

`--long` runs 300 kills, 100 trials of each other takeover, 20 starts and
10 minutes at 1 kHz. Name jobs to run only those.
"""

import argparse
import dataclasses
import gc
import random
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import numpy as np
import psutil
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import Twist
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import JointState
from std_msgs.msg import Bool, String

from common import Row, print_rows
from npm_monitor.monitor.bundle import read_bundle, write_bundle

sys.path.append(str(Path(__file__).parents[1] / "test" / "ros"))
from graph import Graph, init_ros

LEVELS = {"x1": 5.0, "x2": 5.0, "x3": 5.0}
SWITCH_TOPICS = ("npm_monitor/switch", "relay/switch")
ROUND_TRIP_COUNT = 1200  # the first 100 warm up
LATENCY = read_bundle("water_tank").manifest.latency


@contextmanager
def open_graph(directory):
    """Create a new DDS participant; an old one may take seconds to discover a restarted node."""
    init_ros()
    gc.disable()  # a collection in this process would be timed as the nodes' delay
    try:
        with Graph(directory) as graph:
            yield graph
    finally:
        gc.enable()
        rclpy.shutdown()


def write_slow_bundle(directory, is_judged):
    """Write the tank's network with a long latency, so that no reading times out."""
    bundle = read_bundle("water_tank")
    *state, last = bundle.manifest.variables
    manifest = dataclasses.replace(
        bundle.manifest,
        variables=(*state, dataclasses.replace(last, input=is_judged)),
        latency=10.0,
        age=5.0 if is_judged else None,
    )
    write_bundle(dataclasses.replace(bundle, manifest=manifest), directory / "bundle")
    return str(directory / "bundle")


def measure_round_trips(directory, job, pause, burst):
    """Time a message to its response through our nodes and through relays, `burst` each in turn.

    A heartbeat cannot be mistaken for a response: each message postpones the next one by 0.1 s.
    """
    is_judged, has_switch = "judged" in job, job.endswith("command")
    with open_graph(directory) as graph:
        state = {name: {"topic": "state"} for name in LEVELS}
        if is_judged:
            state["x3"] = {"topic": "advanced", "value": "linear.x"}
        parameters = {"bundle": write_slow_bundle(directory, is_judged), "state": state}
        parameters |= {"release_delay": 0, "safe_command": "{}"}
        for name in ("monitor_node", "switch_node")[: 1 + has_switch]:
            graph.start(name, **parameters)
        script = Path(__file__).with_name("node_relay.py")
        relays = [
            subprocess.Popen([sys.executable, script, f"{graph.namespace}/relay", role])
            for role in ("monitor", "switch")[: 1 + has_switch]
        ]
        try:
            command, arrivals = Twist(), []
            command.linear.x = 5.0
            response_type = Twist if has_switch else Bool
            for topic in ("command", "relay/command") if has_switch else SWITCH_TOPICS:
                graph.node.create_subscription(
                    response_type, topic, lambda _: arrivals.append(time.perf_counter()), 10
                )
            message_type, topic = (Twist, "advanced") if is_judged else (JointState, "state")
            publishers = [
                graph.node.create_publisher(message_type, prefix + topic, 10)
                for prefix in ("", "relay/")
            ]
            if is_judged:
                graph.publish_periodically(
                    JointState, "state", lambda: graph.create_joint_state(**LEVELS), period=1
                )
            graph.wait_until(lambda: all(p.get_subscription_count() for p in publishers))
            warm_up = graph.node.create_timer(
                0.02,
                lambda: publishers[0].publish(
                    command if is_judged else graph.create_joint_state(**LEVELS)
                ),
            )
            graph.wait(3)
            warm_up.cancel()
            durations = [[], []]
            for _ in range(ROUND_TRIP_COUNT // burst):
                for index, _ in product(range(2), range(burst)):
                    message = command if is_judged else graph.create_joint_state(**LEVELS)
                    graph.wait(pause)
                    arrivals.clear()
                    start = time.perf_counter()
                    publishers[index].publish(message)
                    graph.wait_until(lambda: arrivals)
                    durations[index].append(arrivals[0] - start)
        finally:
            for relay in relays:
                relay.kill()
                relay.wait()
    peer = "two bare rclpy relays" if has_switch else "bare rclpy relay"
    for name, percentile, target in (("median", 50, "≤ 1.5 times the peer"), ("p99", 99, "")):
        node_latency, relay_latency = (np.percentile(d[100:], percentile) * 1e6 for d in durations)
        yield Row(
            f"{job}, {pause * 1e3:g} ms apart, {name}",
            node_latency,
            "µs",
            target,
            peer,
            relay_latency,
        )


def benchmark_round_trips(directory, long):
    for job in ("state to ~/switch", "judged command to ~/switch", "judged command to command"):
        yield from measure_round_trips(directory, job, pause=0.004, burst=1)
        yield from measure_round_trips(directory, job, pause=0.0007, burst=50)


def measure_takeover_times(directory, name, count):
    """Time from the reading behind the last safe verdict to the baseline's command on the output."""
    with open_graph(directory) as graph:
        monitor = graph.start("monitor_node", bundle="water_tank")
        graph.start("switch_node", bundle="water_tank")
        sensor = graph.publish_periodically(
            JointState, "state", lambda: graph.create_joint_state(**LEVELS)
        )
        for topic in ("advanced", "baseline"):
            graph.publish_periodically(String, topic, lambda topic=topic: String(data=topic))
        verdicts, commands = graph.collect_messages(DiagnosticArray, "npm_monitor/verdict"), []

        def on_command(command):  # timed on receipt, in the process that publishes the state too
            commands.append((command.data, time.time()))

        graph.node.create_subscription(String, "command", on_command, 100)

        def run_trial(inject_fault):
            graph.wait_for_message(
                verdicts, lambda verdict: verdict.status[0].level == verdict.status[0].OK
            )
            graph.wait_for_message(commands, lambda command: command[0] == "advanced")
            graph.wait(random.uniform(0.02, 0.06))
            if commands[-1][0] != "advanced":  # a stall of the machine took over first
                return run_trial(inject_fault)
            commands.clear()
            fault_time = time.time()
            inject_fault()
            output = graph.wait_until(
                lambda: [
                    receive_time
                    for name, receive_time in commands
                    if name == "baseline" and receive_time > fault_time
                ]
            )[0]
            safe_stamps = (
                v.header.stamp for v in reversed(verdicts) if v.status[0].level == v.status[0].OK
            )
            stamp = next(safe_stamps)
            return output - (stamp.sec + stamp.nanosec * 1e-9)

        def freeze_late():  # the worst case: the last heartbeat comes just before the timeout
            sensor.cancel()
            graph.wait(0.3 * LATENCY)
            monitor.popen.send_signal(signal.SIGSTOP)

        faults = {
            "the sensor stops": sensor.cancel,
            "SIGSTOP": lambda: monitor.popen.send_signal(signal.SIGSTOP),
            "the sensor stops, then SIGSTOP": freeze_late,
            "SIGKILL": lambda: monitor.popen.kill(),
        }
        times = []
        for _ in range(count):
            times.append(run_trial(faults[name]))
            sensor.reset()
            if name == "SIGKILL":
                monitor.popen.wait()
                monitor = graph.start("monitor_node", bundle="water_tank")
            monitor.popen.send_signal(signal.SIGCONT)
        return times


def create_worst_case_row(name, times):
    job = f"takeover after {name}, worst of {len(times)} (median {np.median(times) * 1e3:.0f} ms)"
    return Row(job, max(times) * 1e3, "ms", f"≤ {LATENCY * 1e3:g} ms")


def benchmark_takeovers(directory, long):
    for name in ("the sensor stops", "SIGSTOP", "the sensor stops, then SIGSTOP"):
        yield create_worst_case_row(
            name, measure_takeover_times(directory, name, 100 if long else 5)
        )


def benchmark_kills(directory, long):
    yield create_worst_case_row(
        "SIGKILL", measure_takeover_times(directory, "SIGKILL", 300 if long else 5)
    )


def benchmark_soak(directory, long):
    seconds = 600 if long else 10
    with open_graph(directory) as graph:
        monitor = psutil.Process(graph.start("monitor_node", bundle="water_tank").popen.pid)
        publisher = graph.node.create_publisher(JointState, "state", 100)
        message_type, topic = DiagnosticArray, "npm_monitor/verdict"
        verdicts = graph.node.create_subscription(
            message_type, topic, lambda _: None, 1000, raw=True
        ).handle
        graph.wait_until(
            lambda: publisher.get_subscription_count() and graph.node.count_publishers(topic)
        )
        graph.wait(1)
        state, memory, stamps = graph.create_joint_state(**LEVELS), [], set()

        def drain_verdicts():
            while taken := verdicts.take_message(message_type, True):
                stamps.add(taken[0][4:12])  # the header's stamp; a timeout repeats the last one

        monitor.cpu_percent()
        deadline = start = time.monotonic()
        for count in range(seconds * 1000):
            # After a stall of its own, the sender does not compensate with a burst.
            deadline = max(deadline + 0.001, time.monotonic() - 0.002)
            time.sleep(max(deadline - time.monotonic(), 0))
            publisher.publish(graph.stamp_message(state))
            drain_verdicts()
            if count % 1000 == 999:
                memory.append(monitor.memory_info().rss / 1e6)
        rate, load = seconds * 1000 / (time.monotonic() - start), monitor.cpu_percent()
        time.sleep(0.02)
        drain_verdicts()
    job = f"{seconds} s at {rate:.0f} Hz"
    yield Row(f"{job}: states not decided on", 100 - len(stamps) / seconds / 10, "%", "≤ 0.1%")
    yield Row(f"{job}: memory", max(memory), "MB", "< 150 MB")
    yield Row(f"{job}: growth after the first tenth", memory[-1] - memory[seconds // 10], "MB", "0")
    yield Row(f"{job}: load", load, "% of a core")


def benchmark_idle(directory, long):
    for job, simulated, target in (("idle", False, "< 2%"), ("1 kHz /clock", True, "")):
        with open_graph(directory) as graph:
            node = graph.start("monitor_node", bundle="water_tank", use_sim_time=simulated)
            if simulated:
                graph.publish_periodically(
                    Clock,
                    "/clock",
                    lambda g=graph: Clock(clock=g.create_joint_state().header.stamp),
                    0.001,
                )
            graph.wait_for_message(
                graph.collect_messages(Bool, "npm_monitor/switch"), lambda _: True
            )
            graph.wait(1)
            process = psutil.Process(node.popen.pid)
            process.cpu_percent()
            graph.wait(8)
            yield Row(f"load, {job}", process.cpu_percent(), "% of a core", target)


def benchmark_start_up(directory, long):
    times = []
    for _ in range(20 if long else 3):
        with open_graph(directory) as graph:
            graph.publish_periodically(
                JointState, "state", lambda g=graph: g.create_joint_state(**LEVELS)
            )
            verdicts, start = (
                graph.collect_messages(DiagnosticArray, "npm_monitor/verdict"),
                time.monotonic(),
            )
            graph.start("monitor_node", bundle="water_tank")
            graph.wait_for_message(
                verdicts, lambda verdict: verdict.status[0].level == verdict.status[0].OK
            )
            times.append(time.monotonic() - start)
    yield Row(f"start to first verdict, median of {len(times)}", np.median(times), "s", "≤ 1.5 s")
    yield Row(f"start to first verdict, worst of {len(times)}", max(times), "s", "≤ 1.5 s")


JOBS = {
    "start_up": benchmark_start_up,
    "round_trips": benchmark_round_trips,
    "takeovers": benchmark_takeovers,
    "kills": benchmark_kills,
    "soak": benchmark_soak,
    "idle": benchmark_idle,
}


def generate_rows(long=False, jobs=()):
    for name in jobs or JOBS:
        with tempfile.TemporaryDirectory() as directory:
            yield from JOBS[name](Path(directory), long)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--long", action="store_true")
    print_rows(generate_rows(**vars(parser.parse_args())))
