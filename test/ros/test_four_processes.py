"""Plant, controllers, switch and monitor over real DDS, as the launch files start them."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
from graph import TIMEOUT_SECONDS, assert_safe_across_monitor_kill
from rosbags.highlevel import AnyReader

from handmade import parse_model_text, write_faces_bundle
from npm_monitor.io.files import get_config_directory

SLED = """
name: sled
state: {gap: {range: [0, 2], unit: m}}
inputs: {push: [-1, 1]}
flow: {gap: -push}
unsafe: gap <= 0
controllers: {advanced: {set: {push: 1}}, baseline: {set: {push: gap - 1}}}
takeover: {latency: 0.3, horizon: 1}
missions: {start: {gap: 0.8}, duration: 1.5, period: 0.02}
"""
# The baseline must cancel a drift that no reading provides, or the gap closes.
ONBOARD_SLED = """
name: onboard_sled
state:
  gap: {range: [0, 2], unit: m}
  drift: {start: [-1, 3]}
inputs: {push: [-4, 1]}
flow: {gap: -push - drift, drift: 0}
unsafe: gap <= 0
controllers:
  advanced: {set: {push: 1 - drift}}
  baseline: {set: {push: gap - 1 - drift}, feedback: true_state}
takeover: {latency: 0.3, horizon: 1}
missions: {start: {gap: 0.8, drift: 3}, duration: 1.5, period: 0.02}
"""


@pytest.mark.parametrize("plant", ["water_tank", "helicopter"])
def test_the_plant_stays_safe_through_takeovers_and_a_killed_monitor(graph, plant):
    params = get_config_directory() / f"{plant}.yaml"
    monitor, *_ = [
        graph.start(f"{n}_node", params) for n in ("monitor", "switch", "plant", "controller")
    ]

    assert_safe_across_monitor_kill(graph, monitor.popen.kill)


def start_demo(tmp_path, *arguments, model_text=SLED):
    model = parse_model_text(model_text)
    bundle = write_faces_bundle(tmp_path / "sled", model, [[-1, 0.4]], has_baseline_delay=True)
    command = [sys.executable, "-m", "npm_monitor", "demo", bundle, *arguments]
    return subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, start_new_session=True
    )


def test_the_demo_is_unsafe_without_the_monitor_and_safe_with_it(tmp_path):
    process = start_demo(tmp_path, "--record", "bag")
    output = process.communicate()[0]
    assert process.returncode == 0
    assert (
        "Without the monitor: UNSAFE after 0.8 s" in output and "With the monitor: safe" in output
    )
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")
    with AnyReader([tmp_path / "bag"]) as bag:
        messages = [(c.topic, bag.deserialize(data, c.msgtype)) for c, _, data in bag.messages()]
    assert {topic for topic, _ in messages} == {
        "/state",
        "/advanced",
        "/driver",
        "/npm_monitor/verdict",
    }
    assert 0 < min(message.position[0] for topic, message in messages if topic == "/state") < 0.8


def test_the_demo_runs_a_true_state_baseline_on_the_plants_true_state(tmp_path):
    process = start_demo(tmp_path, model_text=ONBOARD_SLED)
    output = process.communicate()[0]
    assert process.returncode == 0
    assert "Without the monitor: UNSAFE" in output and "With the monitor: safe" in output


def test_the_demo_refuses_a_period_above_a_true_state_baselines_command_timeout(tmp_path, capfd):
    process = start_demo(tmp_path, model_text=ONBOARD_SLED.replace("period: 0.02", "period: 0.2"))
    process.communicate()
    assert process.returncode == 2
    assert "command times out after 0.15 s" in capfd.readouterr().err


def test_the_controller_refuses_a_true_state_baseline_unless_simulated(graph, tmp_path):
    bundle = write_faces_bundle(tmp_path / "sled", parse_model_text(ONBOARD_SLED), [[-1, 0.4]])
    controller = graph.start("controller_node", bundle=str(bundle))
    assert graph.wait_for_exit_code(controller) == 2
    assert "reads the true state (gap, drift)" in controller.read_output()


@pytest.mark.parametrize(
    ("send_signal", "signal_number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGKILL)]
)
def test_an_interrupted_demo_leaves_no_process_behind(tmp_path, send_signal, signal_number):
    process, deadline = start_demo(tmp_path), time.monotonic() + TIMEOUT_SECONDS
    while len(children := psutil.Process(process.pid).children()) < 4:
        assert time.monotonic() < deadline
        time.sleep(0.05)
    send_signal(process.pid, signal_number)
    process.communicate()
    assert process.returncode == (130 if signal_number == signal.SIGINT else -signal_number)
    _, alive = psutil.wait_procs(children, 3)
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)
