import math
import signal
import subprocess
import sys

import psutil
import pytest
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from geometry_msgs.msg import TransformStamped
from graph import get_values
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from nav_msgs.msg import Odometry
from rcl_interfaces.srv import DescribeParameters, SetParameters
from rclpy.parameter import Parameter
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import JointState, LaserScan
from std_msgs.msg import Bool, Float64, String
from std_srvs.srv import Trigger

from carts import write_cart_bundle
from npm_monitor.ros.graph import LATCHED


class MonitorOutputs:
    """Collects the monitor's verdict and switch messages."""

    def __init__(self, graph):
        self.graph = graph
        self.verdicts = graph.collect_messages(DiagnosticArray, "npm_monitor/verdict")
        self.switch = graph.collect_messages(Bool, "npm_monitor/switch")

    def wait_for_baseline(self, expected_text):
        self.graph.wait_for_message(
            self.verdicts, lambda verdict: expected_text in verdict.status[0].message
        )
        self.graph.wait_for_message(self.switch, lambda message: message.data)

    def wait_for_advanced(self):
        self.graph.wait_for_message(self.switch, lambda message: not message.data)
        verdict = self.graph.wait_for_message(
            self.verdicts, lambda v: get_values(v.status[0])["controller"] == "advanced"
        )
        return get_values(verdict.status[0])


def test_with_only_a_bundle_it_follows_a_best_effort_sensor_through_every_fault(graph, cart):
    graph.start("monitor_node", bundle=cart)
    outputs, state = MonitorOutputs(graph), {"speed": 0.0, "gap": 5.0}
    scalar_outputs = [
        graph.collect_messages(Float64, f"npm_monitor/{name}")
        for name in ("confidence", "credibility")
    ]
    unsafe = graph.collect_messages(Bool, "npm_monitor/unsafe")
    health = graph.wait_for_status("npm_monitor", lambda status: status.level == status.ERROR)
    assert f"nobody publishes {graph.namespace}/state" in health.message
    assert graph.wait_until(lambda: outputs.switch) and all(
        message.data for message in outputs.switch
    )

    sensor = graph.publish_periodically(
        JointState, "state", lambda: graph.create_joint_state(**state)
    )
    verdict = outputs.wait_for_advanced()
    assert (verdict["verdict"], verdict["state.gap"]) == ("safe", "5.0")
    for received, name in zip(scalar_outputs, ("confidence", "credibility"), strict=True):
        graph.wait_for_message(
            received, lambda message, name=name: message.data == float(verdict[name])
        )
    health = get_values(
        graph.wait_for_status("npm_monitor", lambda status: status.level == status.OK)
    )
    assert float(health["rate"]) > 0 and float(health["age.gap"]) < math.inf
    for gap, reason in ((0.5, "predicted unsafe"), (math.nan, "not finite: gap")):
        state["gap"] = gap
        outputs.wait_for_baseline(reason)
    graph.wait_for_message(unsafe, lambda message: message.data)
    state["gap"] = 5.0
    outputs.wait_for_advanced()
    sensor.cancel()
    outputs.wait_for_baseline("stale: state")
    for seconds, reason in ((100, "use_sim_time"), (-100, "in the future")):
        message = graph.create_joint_state(**state)
        message.header.stamp.sec -= seconds
        sensor = graph.publish_periodically(JointState, "state", lambda message=message: message)
        outputs.wait_for_baseline(reason)
        sensor.cancel()


def test_joints_in_back_to_back_messages_are_all_read(graph, cart):
    graph.start("monitor_node", bundle=cart, release_delay=0.1)
    publisher = graph.node.create_publisher(JointState, "state", 10)
    parts = ({"gap": 5.0}, {"speed": 0.5}, {"wheel": 1.0})
    graph.node.create_timer(
        0.05, lambda: [publisher.publish(graph.create_joint_state(**p)) for p in parts]
    )
    assert MonitorOutputs(graph).wait_for_advanced()["state.speed"] == "0.5"


def test_after_a_freeze_the_newest_state_is_evaluated_and_not_the_queue(graph, cart):
    monitor, outputs = (
        graph.start("monitor_node", bundle=cart, release_delay=0.1),
        MonitorOutputs(graph),
    )
    sensor = graph.publish_periodically(
        JointState, "state", lambda: graph.create_joint_state(gap=5.0, speed=0.0)
    )
    publisher = graph.node.create_publisher(JointState, "state", 1000)
    outputs.wait_for_advanced()
    sensor.cancel()
    monitor.popen.send_signal(signal.SIGSTOP)
    for _ in range(300):
        publisher.publish(graph.create_joint_state(gap=6.0, speed=0.0))
    graph.wait(0.6)  # past their timeout
    monitor.popen.send_signal(signal.SIGCONT)
    graph.publish_periodically(
        JointState, "state", lambda: graph.create_joint_state(gap=7.0, speed=0.0)
    )
    graph.wait_until(lambda: outputs.wait_for_advanced()["state.gap"] == "7.0")
    stale_verdicts = [
        v for v in (get_values(m.status[0]) for m in outputs.verdicts) if v["state.gap"] == "6.0"
    ]
    assert {verdict["verdict"] for verdict in stale_verdicts} <= {"unknown"}


def test_after_a_freeze_queued_readings_without_a_stamp_are_stale(graph, cart):
    state = {name: {"topic": "state", "value": "data"} for name in ("gap", "speed")}
    monitor = graph.start("monitor_node", bundle=cart, state=state, release_delay=0)
    outputs, reading = MonitorOutputs(graph), Float64(data=1.5)
    sensor = graph.publish_periodically(Float64, "state", lambda: reading)
    outputs.wait_for_advanced()
    monitor.popen.send_signal(signal.SIGSTOP)
    graph.wait_until(lambda: psutil.Process(monitor.popen.pid).status() == psutil.STATUS_STOPPED)
    reading.data = 1.75
    graph.wait(0.3)
    sensor.cancel()
    graph.wait(0.6)  # past their timeout
    monitor.popen.send_signal(signal.SIGCONT)
    get_verdicts = lambda: [get_values(message.status[0]) for message in outputs.verdicts]  # noqa: E731
    queued = graph.wait_until(lambda: [v for v in get_verdicts() if v["state.gap"] == "1.75"])
    assert queued[0]["reason"] == "stale: state"


def test_static_transforms_are_kept_while_a_simulator_is_paused(graph, cart):
    state = {
        "gap": {"topic": "scan", "value": "nearest(-0.5, 0.5)", "delay": 0},
        "speed": {"topic": "scan", "value": "scan_time", "delay": 0},
    }
    remap = {"/tf": "tf", "/tf_static": "tf_static"}
    graph.start("monitor_node", bundle=cart, state=state, use_sim_time=True, remap=remap)
    outputs, mount = MonitorOutputs(graph), TransformStamped(child_frame_id="laser")
    scan = LaserScan(angle_increment=math.pi, range_max=9.0, ranges=[4.0, 0.5])
    scan.header.frame_id, mount.header.frame_id = "laser", "base_link"
    graph.wait_for_status("npm_monitor", lambda status: "the clock has stopped" in status.message)
    static = graph.node.create_publisher(TransformStamped, "tf_static", LATCHED)
    static.publish(mount)
    graph.wait_until(static.get_subscription_count)
    graph.wait(0.5)
    graph.publish_periodically(
        Clock, "/clock", lambda: Clock(clock=graph.node.get_clock().now().to_msg())
    )
    graph.publish_periodically(LaserScan, "scan", lambda: scan)
    assert outputs.wait_for_advanced()["state.gap"] == "4.0"


def test_types_come_from_the_graph_and_poses_from_tf(graph, cart):
    state = {
        "gap": {"topic": "scan", "value": "nearest(-0.5, 0.5)"},
        "speed": {
            "topic": "odom",
            "value": "twist.twist.linear.x",
            "frame": "odom",
            "timeout": 0.5,
        },
    }
    remap = {"/tf": "tf", "/tf_static": "tf_static"}
    graph.start("monitor_node", bundle=cart, state=state, release_delay=0, remap=remap)
    outputs, odometry, mount = (
        MonitorOutputs(graph),
        Odometry(),
        TransformStamped(child_frame_id="laser"),
    )
    odometry.header.frame_id = "odom"
    scan = LaserScan(angle_increment=math.pi, range_max=9.0, ranges=[0.5, 4.0])
    scan.header.frame_id, mount.header.frame_id = "laser", "base_link"
    mount.transform.rotation.z, mount.transform.rotation.w = 1.0, 0.0
    graph.publish_periodically(LaserScan, "scan", lambda: graph.stamp_message(scan))
    graph.publish_periodically(Odometry, "odom", lambda: graph.stamp_message(odometry))
    graph.node.create_publisher(TransformStamped, "tf_static", 1).publish(mount)
    graph.wait_for_status(
        "npm_monitor", lambda status: "tf_static does not match: durability" in status.message
    )
    graph.node.create_publisher(TransformStamped, "tf_static", LATCHED).publish(mount)
    assert outputs.wait_for_advanced()["state.gap"] == "4.0"
    health = graph.wait_for_status(
        "npm_monitor", lambda status: "coverage.scan.laser" in get_values(status)
    )
    assert (
        get_values(health)["coverage.scan.laser"],
        get_values(health)["blind_angles.scan.laser"],
    ) == (
        "1.0",
        "[]",
    )
    odometry.header.frame_id = "map"
    outputs.wait_for_baseline("its frame is 'map'")


def test_a_topic_of_another_type_is_reported(graph, cart):
    graph.start("monitor_node", bundle=cart)
    graph.publish_periodically(String, "state", String)
    assert graph.wait_for_status(
        "npm_monitor", lambda status: "is std_msgs/msg/String" in status.message
    )


def test_the_heartbeat_continues_when_a_simulated_clock_stops_or_jumps_back(graph, cart):
    graph.start("monitor_node", bundle=cart, use_sim_time=True, release_delay=0.1)
    outputs, clock, state = (
        MonitorOutputs(graph),
        Clock(),
        graph.create_joint_state(gap=5.0, speed=0.0),
    )
    clock.clock.sec, state.header.stamp = 100, clock.clock
    graph.wait_for_message(outputs.switch, lambda message: message.data)  # with no /clock at all

    def advance_clock():
        seconds, clock.clock.nanosec = divmod(clock.clock.nanosec + 20_000_000, 10**9)
        clock.clock.sec += seconds
        return clock

    simulator = graph.publish_periodically(Clock, "/clock", advance_clock)
    graph.publish_periodically(JointState, "state", lambda: state)
    outputs.wait_for_advanced()
    simulator.cancel()
    outputs.wait_for_baseline("the clock has stopped")
    simulator.reset()
    outputs.wait_for_advanced()
    clock.clock.sec = 5
    outputs.wait_for_baseline("the clock jumped back")
    outputs.wait_for_advanced()


def test_a_latch_persists_across_a_bundle_reload_through_the_lifecycle(graph, cart, tmp_path):
    monitor = graph.start(
        "monitor_node", bundle=cart, autostart=False, latch=True, release_delay=0.1
    )
    outputs, configs = (
        MonitorOutputs(graph),
        graph.collect_messages(DiagnosticStatus, "npm_monitor/terms"),
    )
    graph.publish_periodically(
        JointState, "state", lambda: graph.create_joint_state(gap=5.0, speed=0.0)
    )

    def change_state(name):
        transition = Transition(id=getattr(Transition, f"TRANSITION_{name}"))
        return graph.call_service(
            ChangeState, "npm_monitor/change_state", transition=transition
        ).success

    def set_parameter(name, value):
        parameters = [Parameter(name, value=value).to_parameter_msg()]
        return graph.call_service(
            SetParameters, "npm_monitor/set_parameters", parameters=parameters
        ).results[0]

    graph.wait_for_message(outputs.switch, lambda message: message.data)
    assert change_state("CONFIGURE") and all(message.data for message in outputs.switch)
    assert change_state("ACTIVATE") and outputs.wait_for_advanced()
    assert "clean up first" in set_parameter("release_delay", 5).reason
    assert change_state("DEACTIVATE") and change_state("CLEANUP")
    graph.wait_for_message(outputs.switch, lambda message: message.data)
    assert set_parameter("bundle", "no_such_bundle").successful and not change_state("CONFIGURE")
    assert "no bundle at 'no_such_bundle'" in monitor.read_output()
    assert set_parameter("bundle", write_cart_bundle(tmp_path / "slower", latency=5)).successful
    assert change_state("CONFIGURE") and change_state("ACTIVATE")
    graph.wait_until(lambda: configs and get_values(configs[-1])["heartbeat_timeout"] == "2.0")
    outputs.wait_for_baseline("latched")
    assert graph.call_service(Trigger, "npm_monitor/reset").success and outputs.wait_for_advanced()
    response = graph.call_service(
        DescribeParameters, "npm_monitor/describe_parameters", names=["latch"]
    )
    assert "~/reset" in response.descriptors[0].description
    monitor.popen.terminate()
    assert graph.wait_for_exit_code(monitor) == 0
    graph.wait_until(lambda: outputs.switch[-1].data)


@pytest.mark.parametrize(
    ("parameters", "expected_text"),
    [
        ({"release_dely": 1}, "did you mean 'release_delay'"),
        ({"state": {"gap": {"timeout": 1}, "speed": {"timeout": 1}}}, "= 1.3 s, which exceeds"),
        ({"state": {"gap": {"topic": "a b"}, "speed": {"topic": "c"}}}, "not a valid ROS name"),
        ({"state": {"gap": {"mount": [0, 0, 3.14]}}}, "must all have a decimal point"),
    ],
)
def test_a_failed_start_logs_its_cause_and_exits_with_2(graph, cart, parameters, expected_text):
    monitor = graph.start("monitor_node", bundle=cart, **parameters)
    assert graph.wait_for_exit_code(monitor) == 2
    assert expected_text in monitor.read_output() and "Traceback" not in monitor.read_output()


def test_parameters_that_ros_would_ignore_under_a_namespace_are_refused(graph, cart, tmp_path):
    (path := tmp_path / "robot.yaml").write_text("npm_monitor: {ros__parameters: {latch: true}}")
    monitor = graph.start("monitor_node", path, bundle=cart)
    assert graph.wait_for_exit_code(monitor) == 2 and "ROS ignores these" in monitor.read_output()


def test_the_on_board_nodes_import_nothing_heavy_and_onnxruntime_starts_no_threads(cart):
    script = f"""
import os, sys
import npm_monitor.ros.monitor_node, npm_monitor.ros.switch_node, npm_monitor.ros.controller_node
threads = len(os.listdir("/proc/self/task"))
monitor = npm_monitor.Monitor.load({cart!r})
monitor.check([5, 0])
assert len(os.listdir("/proc/self/task")) == threads
assert not {{"torch", "numba", "polars", "matplotlib", "scipy", "rosbags"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
