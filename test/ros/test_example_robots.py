"""The files in config/examples, against mocks for the three robots.

Each mock waits for the nodes before it moves on, and the bundles' latency is scaled to
match, so that these test the wiring and the logic whatever else the machine is doing.
"""

import math
from dataclasses import replace
from types import SimpleNamespace

import pytest
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import TransformStamped, TwistStamped
from graph import get_values
from nav_msgs.msg import Odometry
from sensor_msgs.msg import JointState, LaserScan
from std_msgs.msg import Float64MultiArray
from std_srvs.srv import SetBool, Trigger

from handmade import write_faces_bundle
from npm_monitor.bindings.bindings import Bindings
from npm_monitor.io.documents import parse_yaml
from npm_monitor.io.files import get_config_directory
from npm_monitor.model.file import load_model
from npm_monitor.monitor.bundle import read_bundle
from npm_monitor.ros.graph import LATCHED
from npm_monitor.settings.settings import read_settings

EXAMPLES = get_config_directory() / "examples"
STEP = 0.1  # simulated seconds


def prepare_example(name, directory, faces, latency_scale=40):
    model = load_model(EXAMPLES / f"{name}.model.yaml")
    latency, age = model.takeover.latency * latency_scale, model.takeover.age
    model = replace(
        model, takeover=replace(model.takeover, latency=latency, age=age and age * latency_scale)
    )
    bundle = str(write_faces_bundle(directory / name, model, faces))
    return EXAMPLES / f"{name}.params.yaml", {"bundle": bundle, "release_delay": 0}


def wait_for_decision(graph, verdicts, **state):
    """Wait for a decision on this state, and return it."""

    def matches_state(message):
        values = get_values(message.status[0])
        return all(abs(float(values[f"state.{k}"]) - v) < 1e-5 for k, v in state.items())

    return get_values(graph.wait_for_message(verdicts, matches_state).status[0])


@pytest.mark.parametrize("behind_twist_mux", [False, True])
def test_the_base_stops_before_a_wall_and_then_backs_away(graph, tmp_path, behind_twist_mux):
    faces = [[-1, 0, 0.3, 0.5, 0.45], [0, -1, -0.3, -0.5, 0.45]]
    params, overrides = prepare_example("nav2_base", tmp_path, faces)
    remap = {"advanced": "cmd_vel_advanced", "command": "cmd_vel", "/tf_static": "tf_static"}
    graph.start("monitor_node", params, remap=remap, **overrides)
    verdicts, commands = graph.collect_messages(DiagnosticArray, "npm_monitor/verdict"), []
    if behind_twist_mux:  # which forwards whichever of its two inputs is published
        overrides["forward_advanced"] = read_settings(
            EXAMPLES / "twist_mux.params.yaml", "npm_switch"
        ).forward_advanced
        graph.collect_messages(TwistStamped, "npm_monitor/command", received=commands)
    graph.collect_messages(TwistStamped, "cmd_vel", received=commands)
    graph.start("switch_node", params, remap=remap, **overrides)
    front, odometry, proposed = 1.5, Odometry(), TwistStamped()
    mount, speed = TransformStamped(child_frame_id="laser"), odometry.twist.twist.linear
    mount.header.frame_id = "base_link"
    graph.node.create_publisher(TransformStamped, "tf_static", LATCHED).publish(mount)

    def create_scan():
        message = LaserScan(angle_increment=math.pi, range_max=9.0, ranges=[front, math.inf])
        message.header.frame_id = "laser"
        return graph.stamp_message(message)

    graph.publish_periodically(LaserScan, "scan", create_scan, 0.01)
    graph.publish_periodically(Odometry, "odom", lambda: graph.stamp_message(odometry), 0.01)
    graph.publish_periodically(TwistStamped, "cmd_vel_advanced", lambda: proposed, 0.01)
    path = []
    for proposed.twist.linear.x in [0.5] * 30 + [-0.3] * 15:
        decision = wait_for_decision(
            graph, verdicts, front=front, speed=speed.x, cmd=proposed.twist.linear.x
        )
        command = proposed.twist.linear.x if decision["controller"] == "advanced" else 0.0
        graph.wait_for_message(
            commands, lambda message, command=command: message.twist.linear.x == command
        )
        speed.x += min(max(command - speed.x, -1.5 * STEP), 1.5 * STEP)
        path.append(front := front - speed.x * STEP)
    assert 0.25 < min(path) == path[29] < 1 and path[-1] > path[29] + 0.3


def test_the_multicopter_takes_off_holds_above_its_floor_and_lands(graph, tmp_path):
    """px4_msgs is not installed, so the mock has the same numbers in an array with no header."""
    params, overrides = prepare_example("px4_multicopter", tmp_path, [[-1, -1, 2.5], [-1, 0, 2.5]])
    reading = {"valid": "data[1]", "stamp": "data[0] * 1e-6"}
    overrides |= {
        "state": {
            "altitude": {"value": "-data[2]", **reading},
            "climb": {"value": "-data[3]", **reading},
        },
        "active_when": {"value": "data[0] == 2 and data[1] == 14", "timeout": 30},
        "on_takeover": {
            "type": "std_msgs/msg/Float64MultiArray",
            "message": "{data: [176, 1, 4, 3]}",
        },
    }
    takeoff, offboard, hold, land = 17, 14, 4, 18
    drone = SimpleNamespace(altitude=0.0, climb=0.0, mode=hold)

    def create_position():
        microseconds = graph.node.get_clock().now().nanoseconds / 1e3
        return Float64MultiArray(data=[microseconds, 1.0, -drone.altitude, -drone.climb])

    graph.publish_periodically(
        Float64MultiArray, "fmu/out/vehicle_local_position_v1", create_position, 0.01
    )
    create_status = lambda: Float64MultiArray(data=[2.0, float(drone.mode)])  # noqa: E731
    graph.publish_periodically(Float64MultiArray, "fmu/out/vehicle_status_v4", create_status, 0.01)
    vehicle_commands = graph.collect_messages(Float64MultiArray, "fmu/in/vehicle_command")
    verdicts = graph.collect_messages(DiagnosticArray, "npm_monitor/verdict")
    graph.start("switch_node", params, **overrides)
    graph.wait_until(lambda: vehicle_commands)  # the baseline drives at start-up
    graph.start("monitor_node", params, **overrides)
    # The reason clears once the switch receives the monitor's lease.
    graph.wait_for_status("npm_switch", lambda status: not get_values(status)["reason"])

    command_count = len(vehicle_commands)

    def simulate_flight(mode, demand, steps):
        drone.mode, min_altitude = mode, math.inf
        graph.wait_for_message(
            verdicts, lambda v: get_values(v.status[0])["active"] == str(mode == offboard)
        )
        for _ in range(steps):
            decision = wait_for_decision(
                graph, verdicts, altitude=drone.altitude, climb=drone.climb
            )
            if drone.mode == offboard and decision["controller"] == "baseline":
                # The mock drops the first two commands.
                graph.wait_until(lambda: len(vehicle_commands) >= command_count + 3)
                drone.mode, demand = hold, 0
            drone.climb += (demand - drone.climb) * STEP / 0.5
            drone.altitude = max(drone.altitude + drone.climb * STEP, 0)
            min_altitude = min(min_altitude, drone.altitude)
        return min_altitude

    simulate_flight(takeoff, 3, 25)
    assert drone.altitude > 5 and len(vehicle_commands) == command_count
    assert 2 < simulate_flight(offboard, -1.5, 50) < 4 and drone.mode == hold
    simulate_flight(land, -1.5, 5)
    command_count = len(vehicle_commands)
    assert simulate_flight(land, -1.5, 35) == 0 and len(vehicle_commands) == command_count
    assert {tuple(vehicle_command.data) for vehicle_command in vehicle_commands} == {(176, 1, 4, 3)}
    assert (
        float(get_values(graph.wait_for_status("npm_monitor", lambda _: True))["inactive_time"]) > 0
    )


def test_the_px4_file_reads_px4s_own_fields(tmp_path):
    params, overrides = prepare_example(
        "px4_multicopter", tmp_path, [[-1, -1, 2.5]], latency_scale=1
    )
    bindings = Bindings(read_settings(params), read_bundle(overrides["bundle"]))
    position = SimpleNamespace(timestamp=10**7, z=-5.0, vz=1.0, z_valid=True, v_z_valid=True)
    position_topic, status_topic = bindings.topics
    assert bindings.receive(position_topic, position, 10.01)[2:5] == ([5, -1], "", True)
    assert not bindings.receive(
        status_topic, SimpleNamespace(arming_state=1, nav_state=14), 10.02
    ).active


def test_the_px4_file_names_its_release_and_addresses_any_system_id():
    path = EXAMPLES / "px4_multicopter.params.yaml"
    message = parse_yaml(read_settings(path).on_takeover.message.value, "message").value
    assert message["target_system"] == 0 and "PX4 1.18" in path.read_text()


def test_the_arm_always_has_an_active_controller():
    settings = read_settings(EXAMPLES / "arm_joint.params.yaml", "npm_switch")
    takeover, release = (
        parse_yaml(action.message.value, "message").value
        for action in (settings.on_takeover, settings.on_release)
    )
    assert takeover["activate_controllers"] == release["deactivate_controllers"] != []
    assert takeover["deactivate_controllers"] == release["activate_controllers"] != []


def test_the_arms_controller_is_stopped_before_either_joints_limit(graph, tmp_path):
    """controller_manager_msgs is not installed, so the mock's service takes just a flag."""
    params, overrides = prepare_example("arm_joint", tmp_path, [[-1, 0.3, 0.1]])
    for name, active in (("on_takeover", "false"), ("on_release", "true")):
        overrides[name] = {
            "type": "std_srvs/srv/SetBool",
            "message": f"{{data: {active}}}",
            "timeout": 30,
        }
    calls = []

    def on_switch_controller(request, response):
        calls.append(request.data)
        response.success = True
        return response

    graph.node.create_service(SetBool, "controller_manager/switch_controller", on_switch_controller)
    joints = JointState(name=["elbow", "shoulder"], position=[1.5, 0.5], velocity=[0.0, 0.0])
    graph.publish_periodically(
        JointState, "joint_states", lambda: graph.stamp_message(joints), 0.01
    )
    graph.start("switch_node", params, **overrides)
    for name in ("shoulder_monitor", "elbow_monitor"):
        graph.start("monitor_node", params, remap={"__node": name}, **overrides)
    for index, name, midpoint, half_range, speed in (
        (0, "elbow", 1.3, 1.3, 1.5),
        (1, "shoulder", 0, 2, -1.5),
    ):
        verdicts = graph.collect_messages(DiagnosticArray, f"{name}_monitor/verdict")
        graph.wait_until(lambda: calls and calls[-1])
        joints.velocity[index] = speed
        while True:
            joints.position[index] += speed * STEP
            room = half_range - abs(joints.position[index] - midpoint)
            if wait_for_decision(graph, verdicts, room=room)["controller"] == "baseline":
                break
        graph.wait_until(lambda: not calls[-1])
        assert speed**2 / (2 * 6) < room < 0.6  # enough to brake in
        joints.position[index], joints.velocity[index] = midpoint + 0.2, 0.0
        decision = wait_for_decision(graph, verdicts, room=half_range - 0.2)
        assert decision["controller"] == "baseline"  # latched
        graph.call_service(Trigger, f"{name}_monitor/reset")
    graph.wait_until(lambda: calls[-4:] == [False, True, False, True])
