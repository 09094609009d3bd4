import signal

import pytest
from geometry_msgs.msg import Twist, TwistStamped, Vector3
from rclpy.parameter import Parameter
from sensor_msgs.msg import JointState
from std_msgs.msg import String
from std_srvs.srv import SetBool, Trigger

from carts import write_cart_bundle
from npm_monitor.ros.monitor_node import MonitorNode
from npm_monitor.ros.switch_node import SwitchNode


def create_twist(speed):
    return Twist(linear=Vector3(x=speed))


def start_monitor_and_switch(graph, bundle, **parameters):
    """Start a monitor that finds the state safe, and a switch. Return the monitor."""
    graph.publish_periodically(
        JointState, "state", lambda: graph.create_joint_state(gap=5.0, speed=0.5)
    )
    graph.start("switch_node", **parameters)
    return graph.start("monitor_node", bundle=bundle, release_delay=0.1)


def test_a_frozen_or_killed_monitor_means_baseline_for_commands_of_any_type(graph, cart):
    monitor, commands = (
        start_monitor_and_switch(graph, cart),
        graph.collect_messages(String, "command"),
    )
    for name in ("advanced", "baseline"):
        graph.publish_periodically(String, name, lambda name=name: String(data=name))
    for signal_number in (signal.SIGSTOP, signal.SIGKILL):
        graph.wait_for_message(commands, lambda command: command.data == "advanced")
        monitor.popen.send_signal(signal_number)
        graph.wait_for_message(commands, lambda command: command.data == "baseline")
        monitor.popen.send_signal(signal.SIGCONT)
    graph.wait_for_status(
        "npm_switch", lambda status: "no heartbeat from npm_monitor" in status.message
    )
    assert graph.wait_for_message(commands, lambda _: True).data == "baseline"


def test_the_safe_command_is_published_with_new_stamps_when_both_controllers_time_out(graph, cart):
    start_monitor_and_switch(
        graph, cart, safe_command="{twist: {linear: {x: -1}}}", command_timeout=0.3
    )
    commands, speeds = graph.collect_messages(TwistStamped, "command"), iter(range(1, 10**9))
    planner = graph.publish_periodically(
        TwistStamped, "advanced", lambda: TwistStamped(twist=create_twist(1.0 * next(speeds)))
    )
    graph.wait_for_message(commands, lambda command: command.twist.linear.x > 0)
    planner.cancel()
    first, second = (
        graph.wait_for_message(commands, lambda c: c.twist.linear.x == -1) for _ in range(2)
    )
    assert first.header.stamp != second.header.stamp


def test_shadow_mode_forwards_without_a_monitor_and_warns(graph):
    switch, commands = (
        graph.start("switch_node", shadow=True),
        graph.collect_messages(Twist, "command"),
    )
    graph.publish_periodically(Twist, "advanced", lambda: create_twist(1.0))
    graph.publish_periodically(Twist, "baseline", lambda: create_twist(0.0))
    graph.wait_for_status("npm_switch", lambda status: "SHADOW MODE" in status.message)
    assert {command.linear.x for command in graph.wait_until(lambda: commands)} == {1.0}
    assert "SHADOW MODE" in switch.read_output()


def test_a_planner_that_still_publishes_past_the_switch_is_reported(graph):
    graph.start("switch_node", command_type="geometry_msgs/msg/Twist")
    graph.node.create_publisher(Twist, "command", 1)
    expected_text = "command should have one publisher, but has: npm_switch, robot"
    assert graph.wait_for_status("npm_switch", lambda status: expected_text in status.message)


def test_only_judged_commands_are_forwarded_and_the_baseline_replaces_the_rest(graph, tmp_path):
    parameters = {
        "bundle": write_cart_bundle(tmp_path / "cart", judged=True),
        "state": {
            "gap": {"topic": "range"},
            "speed": {"topic": "state"},
            "cmd": {"topic": "advanced", "value": "linear.x"},
        },
        "release_delay": 0,
        "command_type": "geometry_msgs/msg/Twist",
        "output": {"linear": {"x": "cmd"}},
    }
    graph.start("switch_node")  # it learns from the monitor that commands are judged
    for node in ("monitor_node", "controller_node"):
        graph.start(node, **parameters)
    graph.publish_periodically(JointState, "state", lambda: graph.create_joint_state(speed=0.5))
    lidar = graph.publish_periodically(
        JointState, "range", lambda: graph.create_joint_state(gap=1.2)
    )
    commands, proposed_speeds = (
        graph.collect_messages(Twist, "command"),
        iter([0.1, 0.1, 0.1, 0.9, -0.5, -3.0] * 10**4),
    )
    graph.publish_periodically(Twist, "advanced", lambda: create_twist(next(proposed_speeds)))
    get_speeds = lambda: [command.linear.x for command in commands]  # noqa: E731
    graph.wait_until(lambda: min(get_speeds().count(speed) for speed in (0.1, -0.5, -0.25)) >= 10)
    assert set(get_speeds()) == {0.1, -0.5, -0.25}
    lidar.cancel()  # the baseline does not need it
    graph.wait_until(lambda: set(get_speeds()[-30:]) == {-0.25})


def test_a_service_is_retried_and_its_failure_reported_and_the_takeover_latches(graph, cart):
    calls, failure_count, state = [], [2], {"gap": 0.5, "speed": 0.0}

    def on_request(request, response):
        calls.append("start" if request.data else "stop")
        response.success = request.data or failure_count[0] <= 0
        failure_count[0] -= not request.data
        return response

    action = {"service": "motors", "type": "std_srvs/srv/SetBool", "timeout": 0.2, "retries": 2}
    release = {**action, "message": {"data": True}}
    graph.start("switch_node", on_takeover=action, on_release=release)
    graph.start("monitor_node", bundle=cart, release_delay=0)
    graph.publish_periodically(JointState, "state", lambda: graph.create_joint_state(**state))
    graph.wait_for_status(
        "npm_switch", lambda status: "motors: no subscriber or server" in status.message
    )
    graph.node.create_service(SetBool, "motors", on_request)
    graph.wait_until(lambda: calls == ["stop"] * 3)
    state["gap"] = 5.0
    graph.wait_until(lambda: "start" in calls)
    failure_count[0], state["gap"] = 10**6, 0.5
    graph.wait_for_status("npm_switch", lambda status: "on_takeover failed" in status.message)
    failure_count[0], state["gap"] = 0, 5.0
    graph.wait_for_status("npm_switch", lambda status: status.message.startswith("latched"))
    assert calls.count("start") == 1
    assert graph.call_service(Trigger, "npm_switch/reset").success
    graph.wait_until(lambda: calls[-1] == "start")


def test_the_nodes_compose_in_one_process_on_rclpys_executor(graph, cart):
    overrides = [Parameter("bundle", value=cart), Parameter("safe_command", value="{}")]
    options = {"namespace": graph.namespace, "parameter_overrides": overrides}
    nodes = [MonitorNode(**options), SwitchNode(**options)]
    try:
        for node in nodes:
            graph.executor.add_node(node)
        sensor = graph.publish_periodically(
            JointState, "state", lambda: graph.create_joint_state(gap=5.0, speed=0.0)
        )
        graph.publish_periodically(Twist, "advanced", lambda: create_twist(1.0))
        commands = graph.collect_messages(Twist, "command")
        graph.wait_for_message(commands, lambda command: command.linear.x == 1)
        sensor.cancel()
        graph.wait_for_message(commands, lambda command: command.linear.x == 0)
    finally:
        for node in nodes:
            graph.executor.remove_node(node)
            node.destroy_node()


@pytest.mark.parametrize(
    ("parameters", "expected_text"),
    [
        ({"command_type": "geometry_msgs/Twist", "safe_command": "{lineer: {x: 0}}"}, "'linear'"),
        ({"command_type": "std_msgs/UInt8", "safe_command": "{data: 256}"}, "does not fit uint8"),
        ({"command_type": "no_such/msg/Type"}, "is not installed"),
    ],
)
def test_a_message_that_cannot_be_built_is_refused_at_the_start(graph, parameters, expected_text):
    switch = graph.start("switch_node", **parameters)
    assert graph.wait_for_exit_code(switch) == 2 and expected_text in switch.read_output()
