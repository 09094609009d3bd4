"""Faults of processes and topics, over real DDS. The latency is 1 s.

An advanced command carries the time at which it was published, so a test can assert that none
from after a fault went out, however late this process receives it.
"""

import math
import signal
import time

import psutil
import pytest
import rclpy
from diagnostic_msgs.msg import DiagnosticStatus, KeyValue
from geometry_msgs.msg import TransformStamped, Twist, Vector3
from graph import get_values
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import JointState
from std_msgs.msg import Bool, Float64, String
from std_srvs.srv import Trigger

from carts import MODEL, write_cart_bundle
from handmade import parse_model_text, write_faces_bundle
from npm_monitor.ros.graph import LATCHED

BASELINE, SAFE = -1.0, -2.0
SAFE_COMMAND = f"{{data: {SAFE}}}"
MAX_DELAY = 0.9  # the latency less the actuation delay


class Robot:
    """A sensor, two controllers and a motor in this process; monitor and switch in their own."""

    def __init__(self, graph, bundle, has_baseline=True, **parameters):
        self.graph, self.gap = graph, 5.0
        self.parameters = {"bundle": bundle, "release_delay": 0, **parameters}
        self.start_monitor()
        self.start_switch()
        self.commands = graph.collect_messages(Float64, "command")
        self.sensor = graph.publish_periodically(JointState, "state", self.create_state)
        graph.publish_periodically(Float64, "advanced", lambda: Float64(data=self.get_time()))
        if has_baseline:
            self.baseline = graph.publish_periodically(
                Float64, "baseline", lambda: Float64(data=BASELINE)
            )

    def start_monitor(self):
        self.monitor = self.graph.start("monitor_node", **self.parameters)

    def start_switch(self):
        self.switch = self.graph.start("switch_node", **self.parameters)

    def get_time(self):
        return time.time()

    def create_state(self):
        state = JointState(name=["gap", "speed"], position=[self.gap, 0.0])
        state.header.stamp.sec, state.header.stamp.nanosec = divmod(
            int(self.get_time() * 1e9), 10**9
        )
        return state

    def wait_for_advanced(self):
        start = self.get_time()
        self.graph.wait_for_message(self.commands, lambda command: command.data > start)
        return self

    def wait_for_command(self, value):
        self.graph.wait_for_message(self.commands, lambda command: command.data == value)

    def wait_for_error(self, node, text):
        return self.graph.wait_for_status(node, lambda s: s.level == s.ERROR and text in s.message)

    def assert_no_advanced_after(self, deadline, duration=0.5):
        self.graph.wait(duration)
        assert max(command.data for command in self.commands) <= deadline


def freeze_process(graph, process):
    process.popen.send_signal(signal.SIGSTOP)
    graph.wait_until(lambda: psutil.Process(process.popen.pid).status() == psutil.STATUS_STOPPED)


def resume_process(process):
    process.popen.send_signal(signal.SIGCONT)


@pytest.fixture
def other_node(graph):
    node = rclpy.create_node("player", namespace=graph.namespace)
    yield node
    node.destroy_node()


def test_nothing_is_released_without_a_live_fallback_and_a_dying_one_takes_over(graph, cart):
    robot = Robot(graph, cart, has_baseline=False)
    graph.wait_for_status(
        "npm_monitor", lambda status: get_values(status)["controller"] == "advanced"
    )
    status = robot.wait_for_error("npm_switch", "no live fallback")
    assert f"nobody publishes {graph.namespace}/baseline" in status.message and not robot.commands
    baseline = graph.publish_periodically(Float64, "baseline", lambda: Float64(data=BASELINE))
    robot.wait_for_advanced()
    baseline.cancel()
    fault_time = time.time()
    robot.wait_for_command(BASELINE)
    robot.assert_no_advanced_after(fault_time + MAX_DELAY, duration=1)
    assert robot.commands[-1].data == BASELINE


def test_the_safe_command_replaces_a_baseline_that_froze_within_the_latency(graph, cart):
    robot = Robot(graph, cart, safe_command="{data: -now}").wait_for_advanced()
    robot.sensor.cancel()
    fault_time = time.time()
    graph.wait(0.45)
    robot.baseline.cancel()
    safe_command = graph.wait_for_message(
        robot.commands, lambda command: command.data < -fault_time
    )
    assert -safe_command.data < fault_time + 1
    robot.assert_no_advanced_after(fault_time + MAX_DELAY)


def test_a_latch_holds_through_restarts_of_either_node_until_a_reset(graph, cart):
    robot = Robot(graph, cart, latch=True).wait_for_advanced()
    robot.gap = 0.5
    robot.wait_for_command(BASELINE)
    takeover_time, robot.gap = time.time(), 5.0
    graph.wait_for_status("npm_monitor", lambda status: "latched" in status.message)
    robot.monitor.popen.kill()
    robot.start_monitor()
    robot.wait_for_error("npm_switch", "latched")
    robot.switch.popen.kill()
    robot.start_switch()
    graph.wait_for_status("npm_monitor", lambda status: "latched" in status.message)
    assert graph.call_service(Trigger, "npm_monitor/reset").message == "the latch is cleared"
    graph.wait_for_status(
        "npm_switch", lambda status: get_values(status)["reason"].startswith("latched")
    )
    robot.assert_no_advanced_after(takeover_time)
    graph.call_service(Trigger, "npm_switch/reset")
    robot.wait_for_advanced()

    for process in (robot.monitor, robot.switch):  # an orderly stop of both is no takeover
        process.popen.terminate()
    assert graph.wait_for_exit_code(robot.monitor) == graph.wait_for_exit_code(robot.switch) == 0
    robot.start_monitor()
    robot.start_switch()
    robot.wait_for_advanced()


def test_a_second_monitor_or_a_bag_on_the_switch_topic_means_baseline(graph, cart, other_node):
    robot = Robot(graph, cart).wait_for_advanced()
    leases = graph.collect_messages(String, "npm_monitor/lease", rclpy.qos.qos_profile_sensor_data)
    recorded = graph.wait_for_message(leases, lambda lease: '"is_granted": true' in lease.data)
    second = graph.start("monitor_node", remap={"state": "other_state"}, **robot.parameters)
    graph.publish_periodically(
        JointState, "other_state", lambda: graph.create_joint_state(gap=5.0, speed=0.0)
    )
    robot.wait_for_error("npm_switch", "2 monitors publish npm_monitor/lease")
    robot.assert_no_advanced_after(time.time())
    second.popen.terminate()
    robot.wait_for_advanced()

    switch = other_node.create_publisher(Bool, "npm_monitor/switch", 1)
    lease = other_node.create_publisher(String, "npm_monitor/lease", 1)
    graph.node.create_timer(0.005, lambda: (switch.publish(Bool()), lease.publish(recorded)))
    robot.wait_for_error(
        "npm_monitor", "switch should have one publisher, but has: npm_monitor, pl"
    )
    fault_time = time.time()
    robot.monitor.popen.kill()
    robot.assert_no_advanced_after(fault_time, duration=1)


def test_a_switch_that_resumes_does_not_trust_the_leases_in_its_queue(graph, cart):
    robot = Robot(graph, cart).wait_for_advanced()
    freeze_process(graph, robot.switch)
    fault_time = time.time()
    graph.wait(0.3)
    freeze_process(graph, robot.monitor)
    graph.wait(1.2)
    resume_process(robot.switch)
    robot.wait_for_command(BASELINE)
    robot.assert_no_advanced_after(fault_time)


class SimulatedRobot(Robot):
    """Only the monitor has use_sim_time; the switch follows it."""

    def __init__(self, graph, bundle, rate):
        self.start_time, self.rate, self.time = time.monotonic(), rate, 1000.0
        graph.publish_periodically(Clock, "clock", self.advance_clock, 0.002)
        super().__init__(graph, bundle, safe_command=SAFE_COMMAND)

    def advance_clock(self):
        # This process's own stalls pause the simulation, as they would a simulator.
        now = time.monotonic()
        self.time += min(now - self.start_time, 0.004) * self.rate
        self.start_time = now
        return Clock(clock=self.create_state().header.stamp)

    def get_time(self):
        return self.time

    def start_monitor(self):
        options = {"remap": {"/clock": "clock"}, "use_sim_time": True}
        self.monitor = self.graph.start("monitor_node", **options, **self.parameters)

    def start_switch(self):
        self.switch = self.graph.start("switch_node", remap={"/clock": "clock"}, **self.parameters)


def test_in_simulation_time_a_monitor_that_resumes_does_not_judge_its_queue(graph, cart):
    robot = SimulatedRobot(graph, cart, rate=1)
    switch = graph.collect_messages(Bool, "npm_monitor/switch")
    for _ in range(2):
        robot.gap = 5.0
        robot.wait_for_advanced()
        freeze_process(graph, robot.monitor)
        graph.wait(0.2)
        fault_time, robot.gap = robot.time, 0.5
        graph.wait(1)
        switch.clear()
        resume_process(robot.monitor)
        robot.assert_no_advanced_after(fault_time + MAX_DELAY - 0.2)
        assert graph.wait_until(lambda: switch) and all(message.data for message in switch)


def test_at_ten_times_real_time_takeovers_keep_to_the_latency_in_simulated_seconds(graph, cart):
    robot = SimulatedRobot(graph, cart, rate=10).wait_for_advanced()
    robot.sensor.cancel()
    robot.assert_no_advanced_after(robot.time + MAX_DELAY)
    robot.sensor.reset()
    robot.wait_for_advanced()
    freeze_process(graph, robot.monitor)
    robot.assert_no_advanced_after(robot.time + MAX_DELAY)


def test_commands_that_are_not_finite_or_out_of_range_never_go_out(graph, cart):
    parameters = {"bundle": cart, "release_delay": 0, "safe_command": "{name: [safe]}"}
    for node in ("monitor_node", "switch_node"):
        graph.start(node, **parameters)
    sent, commands = (
        {"advanced": 1.0, "baseline": -1.0},
        graph.collect_messages(JointState, "command"),
    )
    graph.publish_periodically(
        JointState, "state", lambda: graph.create_joint_state(gap=5.0, speed=0.0)
    )
    for topic in sent:
        graph.publish_periodically(
            JointState, topic, lambda topic=topic: graph.create_joint_state(cmd=sent[topic])
        )
    for value in (math.nan, math.inf, 50.0):
        sent["advanced"] = 1.0
        graph.wait_for_message(commands, lambda command: list(command.position) == [1])
        sent["advanced"] = value
        graph.wait_for_message(commands, lambda command: list(command.position) == [-1])
    sent["baseline"] = math.nan
    graph.wait_for_message(commands, lambda command: command.name == ["safe"])
    status = graph.wait_for_status(
        "npm_switch", lambda s: "baseline: position['cmd'] is nan" in s.message
    )
    assert "advanced: position['cmd'] is 50, outside -1 to 1" in status.message
    assert {value for command in commands for value in command.position} == {1, -1}


def test_two_judges_pass_no_twist_with_a_field_that_they_do_not_read(graph, tmp_path):
    state = {"gap": {"topic": "state"}, "speed": {"topic": "state"}}
    parameters = {
        "bundle": write_cart_bundle(tmp_path / "cart", judged=True),
        "state": state | {"cmd": {"topic": "advanced", "value": "linear.x"}},
        "monitors": ["first", "second"],
        "release_delay": 0,
        "safe_command": "{linear: {x: -1}}",
    }
    for name in parameters["monitors"]:
        graph.start("monitor_node", remap={"__node": name}, **parameters)
    graph.start("switch_node", **parameters)
    proposed, commands = Twist(linear=Vector3(x=0.9)), graph.collect_messages(Twist, "command")
    graph.publish_periodically(
        JointState, "state", lambda: graph.create_joint_state(gap=5.0, speed=0.0)
    )
    graph.publish_periodically(Twist, "advanced", lambda: proposed)
    for proposed.linear.x in (0.9, 0.0):
        graph.wait_for_message(commands, lambda command: command.linear.x == proposed.linear.x)
    proposed.angular.z = 3.0
    graph.wait_for_status("first", lambda status: "the command's angular.z" in status.message)
    assert commands[-1].linear.x == -1 and not any(command.angular.z for command in commands)


def test_a_postdated_transform_that_waited_in_the_queue_releases_nothing(graph, cart):
    state = {
        "gap": {"tf": ["base", "wall"], "value": "translation.x"},
        "speed": {"value": "0 * gap"},
    }
    remap = {"/tf": "tf", "/tf_static": "tf_static"}
    monitor = graph.start("monitor_node", bundle=cart, state=state, release_delay=0, remap=remap)
    switch = graph.collect_messages(Bool, "npm_monitor/switch")

    def create_transform():
        transform = graph.stamp_message(TransformStamped(child_frame_id="wall"))
        transform.header.frame_id, transform.transform.translation.x = "base", 5.0
        transform.header.stamp.sec += 3
        return transform

    localiser = graph.publish_periodically(TransformStamped, "tf", create_transform)
    graph.wait_for_message(switch, lambda message: not message.data)
    freeze_process(graph, monitor)
    graph.wait(0.2)
    localiser.cancel()
    graph.wait(1)
    switch.clear()
    resume_process(monitor)
    graph.wait_until(lambda: len(switch) > 12)
    assert all(message.data for message in switch)


def test_a_second_publisher_of_the_state_is_an_error_that_outlasts_the_sensor(
    graph, cart, other_node
):
    robot = Robot(graph, cart).wait_for_advanced()
    player = other_node.create_publisher(JointState, "state", 1)
    graph.node.create_timer(0.02, lambda: player.publish(robot.create_state()))
    names = f"{graph.namespace}/player, {graph.namespace}/robot"
    robot.wait_for_error("npm_monitor", f"state has 2 publishers: {names}")
    fault_time = time.time()
    robot.sensor.cancel()
    graph.node.destroy_publisher(next(p for p in graph.node.publishers if p.topic == "state"))
    robot.wait_for_error("npm_monitor", f"state was published by {names}")
    robot.assert_no_advanced_after(fault_time)
    graph.call_service(Trigger, "npm_monitor/reset")
    robot.wait_for_advanced()


def test_a_reach_bundle_releases_nothing_unless_that_is_allowed(graph, tmp_path):
    text = MODEL.split("controllers")[0] + "horizon: 1\ncontrollers: {advanced: {set: {cmd: 1}}}"
    bundle = str(write_faces_bundle(tmp_path / "reach", parse_model_text(text), [[-1, 0, 1]]))
    robot = Robot(graph, bundle)
    graph.wait_for_status(
        "npm_monitor", lambda status: "allow_reach_bundle" in get_values(status)["reason"]
    )
    robot.wait_for_command(BASELINE)
    robot.assert_no_advanced_after(0)
    robot.monitor.popen.terminate()
    robot.parameters["allow_reach_bundle"] = True
    robot.start_monitor()
    robot.wait_for_advanced()


def test_misspelt_topics_and_a_dead_switch_are_errors_that_name_the_topic(graph, cart):
    remap = {"command": "comand", "advanced": "advnced"}
    switch = graph.start("switch_node", remap=remap)
    graph.start("monitor_node", bundle=cart)
    graph.publish_periodically(
        JointState, "state", lambda: graph.create_joint_state(gap=5.0, speed=0.0)
    )
    for topic in ("advanced", "baseline"):
        graph.publish_periodically(Float64, topic, Float64)
    graph.collect_messages(Float64, "command")
    status = graph.wait_for_status(
        "npm_switch", lambda status: get_values(status)["driver"] == "baseline"
    )
    assert status.level == status.ERROR
    assert f"nobody publishes {graph.namespace}/advnced" in status.message
    assert f"no subscriber on {graph.namespace}/comand" in status.message
    graph.wait_for_status(
        "npm_monitor", lambda status: status.level == status.OK and get_values(status)["switches"]
    )
    switch.popen.kill()
    status = graph.wait_for_status("npm_monitor", lambda status: status.level == status.ERROR)
    assert "npm_switch has stopped: no message on ~/switch_status" in status.message


def test_a_recorder_is_no_subscriber_of_a_takeover_action(graph, cart):
    recorder = rclpy.create_node("rosbag2_recorder", namespace=graph.namespace)
    recorder.create_subscription(Bool, "hold", lambda _: None, 1)
    action = {"topic": "hold", "type": "std_msgs/Bool"}
    robot = Robot(graph, cart, on_takeover=action)
    graph.wait_for_status(
        "npm_monitor", lambda status: get_values(status)["controller"] == "advanced"
    )
    robot.wait_for_error("npm_switch", "hold: no subscriber")
    robot.assert_no_advanced_after(0)
    orders = graph.collect_messages(Bool, "hold", rclpy.qos.qos_profile_sensor_data)
    robot.wait_for_advanced()
    orders.clear()
    robot.gap = 0.5
    graph.wait_until(lambda: len(orders) > 1)
    recorder.destroy_node()


def test_unreadable_terms_mean_baseline_and_the_switch_survives(graph, cart, other_node):
    robot = Robot(graph, cart).wait_for_advanced()
    terms = other_node.create_publisher(DiagnosticStatus, "npm_monitor/terms", LATCHED)
    terms.publish(DiagnosticStatus(values=[KeyValue(key="judges", value="yes")] * 5))
    robot.wait_for_error("npm_monitor", "terms should have one publisher")
    robot.assert_no_advanced_after(time.time())
    other_node.destroy_publisher(terms)
    robot.wait_for_advanced()
