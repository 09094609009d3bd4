"""Test the launch files with launch_testing. Requires a built and sourced colcon workspace."""

import os
import unittest

import pytest

pytest.importorskip("launch_ros")

import launch_testing
from ament_index_python import get_package_share_path
from graph import Graph, assert_safe_across_monitor_kill, init_ros
from launch.actions import IncludeLaunchDescription
from launch.events import matches_action
from launch.events.process import SignalProcess
from launch_testing.actions import ReadyToTest

from launch import LaunchDescription


@pytest.mark.launch_test
@launch_testing.parametrize("plant", ["water_tank", "helicopter"])
def generate_test_description(plant):
    init_ros()
    namespace = f"/launch_{os.getpid()}_{plant}"
    path = get_package_share_path("npm_monitor") / "launch" / f"{plant}.launch.py"
    nodes = IncludeLaunchDescription(str(path), launch_arguments=[("namespace", namespace)])
    return LaunchDescription([nodes, ReadyToTest()]), {"namespace": namespace}


class TestRunning(unittest.TestCase):
    def test_the_plant_stays_safe_before_and_after_the_monitor_is_killed(
        self, namespace, launch_service, proc_info
    ):
        def kill_monitor():
            (monitor,) = (p for p in proc_info.processes() if "monitor_node" in p.name)
            kill_event = SignalProcess(
                signal_number="SIGKILL", process_matcher=matches_action(monitor)
            )
            launch_service.emit_event(kill_event)

        with Graph(None, namespace) as graph:
            assert_safe_across_monitor_kill(graph, kill_monitor)


@launch_testing.post_shutdown_test()
class TestAfterShutdown(unittest.TestCase):
    def test_the_other_nodes_exit_with_code_zero(self, proc_info):
        for name in ("switch_node", "controller_node", "plant_node"):
            launch_testing.asserts.assertExitCodes(proc_info, process=name)
