"""The Gazebo example without Gazebo: its model, bindings and bundle, in the kinematic simulator."""

import csv
import math
import re
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from rosbags.highlevel import AnyReader

import arena
import compare
import gap
from arena import ANGLES, BEAMS, PARAMETERS, RADIUS, STOP, TICK, Arena, Reading
from carts import Message, create_header
from guards import DirectedZone, MonitorGuard, StopZone, TimeToCollision, allow_command
from kinematic import KinematicSimulator
from mission import run_mission
from npm_monitor import Monitor
from npm_monitor.expressions.evaluation import create_array_evaluator
from npm_monitor.io.documents import read_yaml
from npm_monitor.io.files import find_model, get_config_directory
from npm_monitor.model.file import load_model
from npm_monitor.settings.settings import read_settings
from npm_monitor.simplex.supervisor import Supervisor
from paths import ROOT, SHARED

BAGS = SHARED / "bags"
NEATO = get_config_directory() / "examples" / "neato.yaml"
MODEL, ARENA, ORIGIN = load_model("mobile_robot"), Arena(), (0.0, 0.0, 0.0)
needs_bags = pytest.mark.skipif(not BAGS.is_dir(), reason="needs ../shared/bags")


@pytest.fixture(scope="module")
def monitor():
    return Monitor.load("mobile_robot")


def get_constant(name):
    return float(create_array_evaluator(MODEL.scope[name])({}))


def create_single_return(beam, distance):
    ranges = np.full(BEAMS, np.inf)
    ranges[beam] = distance
    return Reading(1.0, ORIGIN, ORIGIN, STOP, ranges)


def run_constant_command(guard, pose, command, seconds, lidar_cutoff_time=math.inf):
    """Return the readings of a robot whose driver never changes its command."""
    robot = KinematicSimulator()
    readings = [robot.restart(pose, 0)]
    for tick in range(round(seconds / TICK)):
        reading = (
            readings[-1] if tick * TICK < lidar_cutoff_time else readings[-1]._replace(ranges=None)
        )
        readings.append(robot.tick(command if guard(reading, command) else STOP))
    return readings


def compute_min_clearance(readings):
    return min(ARENA.compute_clearance(reading.pose) for reading in readings)


def test_the_shipped_bundle_comes_from_the_shipped_model(monitor):
    assert monitor.bundle.manifest.model == MODEL.document


def test_kinematic_constants_match_the_world_file():
    world = ElementTree.parse(arena.WORLD)

    def read_number(path):
        return float(world.findtext(f".//{path}"))

    assert read_number("collision[@name='body']//radius") == RADIUS == get_constant("radius")
    limits = [read_number(f"max_{kind}_acceleration") for kind in ("linear", "angular")]
    assert limits == arena.ACCELERATION.tolist()
    assert read_number("max_step_size") == arena.STEP
    assert read_number("odom_publish_frequency") == pytest.approx(1 / TICK)
    assert read_number("update_rate") == pytest.approx(1 / TICK / arena.TICKS_PER_SCAN)
    beams = np.linspace(
        read_number("min_angle"), read_number("max_angle"), int(read_number("samples"))
    )
    assert beams == pytest.approx(ANGLES, abs=1e-6)


def test_kinematic_lidar_agrees_with_clearance():
    for pose in map(ARENA.sample_start_pose, range(30)):
        assert ARENA.compute_ranges(pose).min() - RADIUS == pytest.approx(
            ARENA.compute_clearance(pose), abs=0.02
        )


def test_touching_any_return_is_unsafe_in_the_sectors_that_the_bindings_give(monitor):
    rng, unsafe = np.random.default_rng(0), create_array_evaluator(MODEL.unsafe)
    guard = MonitorGuard(monitor)
    for beam, distance in enumerate(rng.uniform(0.3, 1.5, BEAMS)):
        guard(create_single_return(beam, distance)._replace(time=1 + beam * TICK), STOP)
        state = dict(zip(monitor.variables, guard.decision.state, strict=True))
        offsets = get_constant("r") * np.exp(1j * rng.uniform(0, math.tau, 50)) * 0.999
        centres = distance * np.exp(1j * ANGLES[beam]) + offsets
        assert unsafe({**state, "x": centres.real, "y": centres.imag}).all(), beam
        assert not unsafe({**state, "x": 0.0, "y": 0.0})


@pytest.mark.parametrize("speed", [0, 0.3, 0.6, 0.8, 0.9, 1])
def test_full_speed_is_safe_beyond_the_analytic_stopping_distance(monitor, speed):
    rate, latency = get_constant("acceleration"), get_constant("latency")
    first = speed + get_constant("speed_error")
    last = max(first, min(first + rate * latency, get_constant("top_speed")))
    travel = (
        last * latency - (last - first) ** 2 / (2 * rate) + last**2 / (2 * get_constant("braking"))
    )
    state = dict.fromkeys(monitor.variables, 10.0)
    state.update(speed=speed, turn=0, cmd_speed=1, cmd_turn=0)
    near, far = (state | {"front": get_constant("r") + travel + offset} for offset in (-0.04, 0.04))
    assert not monitor.check(near).safe and monitor.check(far).safe


@pytest.mark.parametrize("transport_delay", [0.0, 0.025])
def test_a_10_hz_lidar_that_stamps_its_first_ray_causes_no_takeover(monitor, transport_delay):
    supervisor, decisions = Supervisor(monitor, read_settings(PARAMETERS)), []
    twist = Message(linear=Message(x=0.5), angular=Message(z=0.0))
    scan = Message(angle_min=-math.pi, angle_increment=math.tau / BEAMS, ranges=np.full(BEAMS, 6.0))
    scan.range_min, scan.range_max = arena.RANGE
    for index in range(1000):
        now = 10 + index / 100
        decisions.append(supervisor.tick(now))
        if index % 10 == 0:
            scan.header = create_header(now - 0.1 - transport_delay, "base_link")
            decisions.append(supervisor.receive("/scan", scan, now))
        odometry = Message(header=create_header(now), twist=Message(twist=twist))
        decisions.append(supervisor.receive("/odom", odometry, now))
        decisions.append(supervisor.receive("/cmd_vel_nav", twist, now))
    assert all(decision.advanced for decision in list(filter(None, decisions))[2:])


def test_the_neato_has_the_same_sectors():
    gazebo_sectors, neato_sectors = (
        {name: binding["value"] for name, binding in state.value.items()}
        for state in (read_yaml(p)["/**"]["ros__parameters"]["state"] for p in (PARAMETERS, NEATO))
    )
    assert gazebo_sectors == neato_sectors


def test_missions_collide_without_the_monitor_and_reach_goals_with_it(monitor):
    unguarded = [run_mission(KinematicSimulator(), ARENA, allow_command, seed) for seed in range(8)]
    guarded = [
        run_mission(KinematicSimulator(), ARENA, MonitorGuard(monitor), seed) for seed in range(8)
    ]
    assert sum(outcome.collided for outcome in unguarded) >= 4
    assert not any(outcome.collided or outcome.stuck for outcome in guarded)
    assert sum(outcome.goal_count for outcome in guarded) > 1.5 * sum(
        outcome.goal_count for outcome in unguarded
    )


def test_a_robot_that_may_only_turn_counts_as_stuck():
    outcome = run_mission(KinematicSimulator(), ARENA, lambda _, command: float(command[0] == 0), 0)
    assert outcome.stuck and outcome.blocked_time < 30


@pytest.mark.parametrize("y", [0.6, -2.42], ids=["doorway", "corridor"])
def test_robot_passes_a_narrow_passage_at_speed_and_stops_before_the_wall(monitor, y):
    readings = run_constant_command(MonitorGuard(monitor), (-3.0, y, 0.0), (1.0, 0.0), 18)
    assert next(reading for reading in readings if reading.pose[0] > 0).velocity[0] > 0.5
    assert (
        0 < ARENA.compute_clearance(readings[-1].pose) < 0.15
        and compute_min_clearance(readings) > 0
    )


def test_it_backs_away_from_the_wall_that_stopped_it(monitor):
    stopped = run_constant_command(MonitorGuard(monitor), (2.5, 0.6, 0.0), (1.0, 0.0), 10)[-1].pose
    assert (
        run_constant_command(MonitorGuard(monitor), stopped, (-0.3, 0.0), 2)[-1].pose[0]
        < stopped[0] - 0.4
    )


@pytest.mark.parametrize("cutoff_time", np.arange(0.5, 4, 0.35).round(2))
def test_it_stops_short_of_the_wall_whenever_the_lidar_is_cut_off(monitor, cutoff_time):
    readings = run_constant_command(
        guard := MonitorGuard(monitor), (1.0, 0.6, 0.0), (1.0, 0.0), 7, cutoff_time
    )
    assert guard.decision.reason == "stale: /scan"
    assert readings[-1].velocity == STOP and compute_min_clearance(readings) > 0


def test_the_rules_of_nav2_on_one_return():
    ahead, forward, back = create_single_return(BEAMS // 2, 0.8), (0.5, 0.0), (-0.3, 0.0)
    assert TimeToCollision(2, 0.2)(ahead, forward) == pytest.approx(0.6 / 0.5 / 2, abs=0.015)
    assert TimeToCollision(1, 0.2)(ahead, forward) == TimeToCollision(2, 0.2)(ahead, back) == 1
    assert [StopZone(0.9, 0.3)(ahead, command) for command in (forward, back)] == [0, 0]
    assert [DirectedZone(0.9, 0.3)(ahead, command) for command in (forward, back)] == [0, 1]
    assert StopZone(0.7, 0.3)(ahead, forward) == DirectedZone(0.7, 0.3)(ahead, forward) == 1


def test_tuning_finds_the_first_reach_without_a_collision():
    rule, seeds = compare.RULES["stop_zone"], [0, 1, 2]
    tuned = compare.find_min_reach(KinematicSimulator(), rule, 0.3, list(seeds))
    shorter = rule.reaches[rule.reaches.index(tuned.reach) - 1]
    assert [outcome.collided for outcome in tuned.outcomes] == [False] * 3
    assert any(
        run_mission(KinematicSimulator(), ARENA, StopZone(shorter, 0.3), s).collided for s in seeds
    )


@pytest.fixture(scope="module")
def killed_monitor_run(tmp_path_factory):
    """The output directory of a run with the real nodes, in which the monitor was killed at speed."""
    pytest.importorskip("rclpy")
    output_directory = tmp_path_factory.mktemp("live") / "run"
    options = (
        "--kinematic",
        "--fault",
        "monitor",
        "--no-oracle",
        "--seed",
        "9",
        "-o",
        output_directory,
    )
    subprocess.run([sys.executable, ROOT / "gazebo" / "live.py", *options], check=True)
    return output_directory


def test_the_robot_stops_and_the_marker_turns_grey_when_the_monitor_is_killed(killed_monitor_run):
    last, captions = {}, []
    with AnyReader([killed_monitor_run / "bag"]) as reader:
        for connection, _, data in reader.messages():
            last[connection.topic] = message = reader.deserialize(data, connection.msgtype)
            if connection.topic == "/npm_marker/markers":
                captions.append(message.markers[1].text)
    assert last["/cmd_vel_nav"].linear.x != 0 or last["/cmd_vel_nav"].angular.z != 0
    assert (last["/driver"].data, last["/odom"].twist.twist.linear.x) == ("safe_command", 0)
    assert "advanced: predicted safe" in captions and captions[-1] == "no recent verdict"
    assert (killed_monitor_run / "report.html").is_file() and (
        killed_monitor_run / "run.png"
    ).is_file()


def test_gap_measures_braking_and_rejects_an_optimistic_model(killed_monitor_run, tmp_path):
    measured = gap.measure_errors(gap.read_tables(killed_monitor_run / "bag"), 3.0)
    assert measured["braking"] == pytest.approx(arena.ACCELERATION[0], abs=0.005)
    assert 0 < measured["position_error"].max() < 5 * arena.NOISE
    text = find_model("mobile_robot").read_text().replace(" braking: 0.475", " braking: 0.52")
    (model := tmp_path / "optimistic.yaml").write_text(text)
    command = sys.executable, gap.__file__, killed_monitor_run / "bag", "--model", model
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1 and re.search(r"`braking` .* 0.52 \| NO", result.stdout)


def replay_neato(npm, tmp_path, bag):
    """Return the decisions that had a whole, fresh state inside the domain."""
    csv_path = tmp_path / "out.csv"
    options = "--params", NEATO, "--csv", csv_path, "--oracle", 0
    assert npm("replay", "mobile_robot", BAGS / bag, *options).code == 0
    rows = csv.DictReader(csv_path.read_text().splitlines())
    return [row for row in rows if "predict" in row["reason"]]


@needs_bags
@pytest.mark.parametrize("bag", ["neato_drive_square", "ros1_neato_test_drive"])
def test_a_neato_in_the_open_may_drive(npm, tmp_path, bag):
    verdicts = [row["verdict"] for row in replay_neato(npm, tmp_path, bag)]
    assert len(verdicts) > 50 and verdicts.count("safe") > 0.9 * len(verdicts)


@needs_bags
def test_the_obstacle_ahead_of_the_neato_is_detected(npm, tmp_path):
    rows = replay_neato(npm, tmp_path, "neato_person_follower")
    assert min(float(row["front"]) for row in rows) == pytest.approx(0.256710, abs=1e-6)
    near = {row["verdict"] for row in rows if float(row["front"]) < RADIUS + 0.08}
    assert "unsafe" in near and "safe" not in near
    assert {row["verdict"] for row in rows if float(row["front"]) > 0.5} == {"safe"}
