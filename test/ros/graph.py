"""A ROS graph for a test: nodes in their own processes, and this process as the robot."""

import itertools
import os
import time

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import qos_profile_sensor_data
from ruamel.yaml import YAML
from sensor_msgs.msg import JointState
from std_msgs.msg import String

from npm_monitor.ros import processes
from npm_monitor.ros.graph import LATCHED
from npm_monitor.ros.truth import MARGIN, TIME

TIMEOUT_SECONDS = 60  # only a failing test waits this long
_counter = itertools.count()


def init_ros():
    if not rclpy.ok():
        processes.isolate_ros_domain()
        rclpy.init(args=["--ros-args", "--disable-external-lib-logs"])


def get_values(status):
    return {pair.key: pair.value for pair in status.values}


class Graph:
    """Everything in it lives in a namespace of its own."""

    def __init__(self, directory, namespace=None):
        self.directory, self.namespace = (
            directory,
            namespace or f"/test_{os.getpid()}_{next(_counter)}",
        )
        self.node = rclpy.create_node("robot", namespace=self.namespace)
        self.executor = SingleThreadedExecutor()
        self.executor.add_node(self.node)
        self.processes = []

    def __enter__(self):
        return self

    def __exit__(self, *error):
        processes.stop_processes(self.processes)
        self.executor.shutdown()
        self.node.destroy_node()

    def start(self, executable, *files, remap=None, **parameters):
        """Start a node with these parameter files, and then these parameters in one of their own."""
        path = self.directory / f"{executable}_{next(_counter)}.yaml"
        if parameters:
            YAML().dump({"/**": {"ros__parameters": parameters}}, path)
            files = (*files, path)
        log_path = path.with_suffix(".log")
        self.processes.append(
            processes.NodeProcess(executable, log_path, self.namespace, files, remap=remap)
        )
        return self.processes[-1]

    def wait_until(self, condition):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not (result := condition()):
            logs = time.monotonic() > deadline and [
                process.read_output() for process in self.processes
            ]
            assert logs is False, "timed out; node output:\n" + "\n".join(logs)
            self.executor.spin_once(0.02)
        return result

    def wait(self, seconds):
        end_time = time.monotonic() + seconds
        while (remaining := end_time - time.monotonic()) > 0:
            self.executor.spin_once(remaining)

    def collect_messages(self, interface_type, topic, qos=1000, received=None):
        """Return a list that grows by each message of a topic."""
        received = [] if received is None else received

        def drain(message):  # take all queued messages, so that a busy test does not fall behind
            received.append(message)
            while taken := subscription.handle.take_message(interface_type, False):
                received.append(taken[0])

        subscription = self.node.create_subscription(interface_type, topic, drain, qos)
        return received

    def wait_for_message(self, received, condition):
        """Wait for a message, after those already in `received`, that satisfies `condition`."""
        start = len(received)
        return self.wait_until(
            lambda: [message for message in received[start:] if condition(message)]
        )[0]

    def publish_periodically(
        self, interface_type, topic, create_message, period=0.02, qos=qos_profile_sensor_data
    ):
        """Publish what `create_message` returns, unless that is None. Return the timer."""
        publisher = self.node.create_publisher(interface_type, topic, qos)

        def publish():
            if (message := create_message()) is not None:
                publisher.publish(message)

        return self.node.create_timer(period, publish)

    def stamp_message(self, message):
        message.header.stamp = self.node.get_clock().now().to_msg()
        return message

    def create_joint_state(self, **positions):
        return self.stamp_message(
            JointState(name=list(positions), position=list(positions.values()))
        )

    def call_service(self, interface_type, service, **request):
        client = self.node.create_client(interface_type, service)
        self.wait_until(client.service_is_ready)
        call = client.call_async(interface_type.Request(**request))
        self.wait_until(call.done)
        self.node.destroy_client(client)
        return call.result()

    def wait_for_status(self, node, condition):
        """Wait for a status of this node on /diagnostics that meets a condition."""
        name, received = (
            f"{self.namespace}/{node}",
            self.collect_messages(DiagnosticArray, "/diagnostics"),
        )
        return self.wait_for_message(
            received, lambda m: m.status[0].name == name and condition(m.status[0])
        ).status[0]

    def wait_for_exit_code(self, process):
        self.wait_until(lambda: process.popen.poll() is not None)
        return process.popen.returncode


def assert_safe_across_monitor_kill(graph, kill_monitor):
    """Check a simulated plant while its monitor lives, and after."""
    truths, drivers = (
        graph.collect_messages(JointState, "truth"),
        graph.collect_messages(String, "driver", LATCHED),
    )

    def get_true_value(name):
        return truths[-1].position[truths[-1].name.index(name)] if truths else 0

    # Unprotected, the tank leaves its band in 0.3 s.
    graph.wait_until(lambda: get_true_value(TIME) > 2)
    graph.wait_until(lambda: drivers and drivers[-1].data == "advanced")
    kill_monitor()
    graph.wait_until(lambda: drivers[-1].data == "baseline")
    end_time = get_true_value(TIME) + 1
    graph.wait_until(lambda: get_true_value(TIME) > end_time)
    assert get_true_value(MARGIN) > 0 and drivers[-1].data != "advanced"
