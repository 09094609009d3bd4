"""A reckless robot in Gazebo, with the monitor, the switch and a marker for RViz."""

from ament_index_python import get_package_share_path
from launch.actions import DeclareLaunchArgument, IncludeLaunchDescription
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from launch import LaunchDescription
from npm_monitor.io.files import get_config_directory

EXAMPLE_DIRECTORY = get_config_directory() / "examples" / "gazebo"
TOPICS = {"advanced": "/cmd_vel_nav", "command": "/cmd_vel"}


def include_launch_file(package, name, **arguments):
    path = get_package_share_path(package) / "launch" / name
    return IncludeLaunchDescription(str(path), launch_arguments=arguments.items())


def generate_launch_description():
    seed = ParameterValue(LaunchConfiguration("seed"), value_type=int)
    return LaunchDescription(
        [
            DeclareLaunchArgument(
                "params",
                default_value=str(EXAMPLE_DIRECTORY / "monitor.yaml"),
                description="the parameter file",
            ),
            DeclareLaunchArgument(
                "seed", default_value="0", description="the random seed of the driver's goals"
            ),
            DeclareLaunchArgument(
                "gz_options",
                default_value="-r",
                description="options for gz sim; add -s to run headless",
            ),
            include_launch_file(
                "npm_monitor", "monitor.launch.py", switch="true", use_sim_time="true", **TOPICS
            ),
            Node(
                package="npm_monitor",
                executable="reckless_node",
                parameters=[{"seed": seed}],
                remappings=[("advanced", TOPICS["advanced"]), ("pose", "/true_pose")],
            ),
            Node(package="npm_monitor", executable="marker_node"),
            Node(
                package="ros_gz_bridge",
                executable="parameter_bridge",
                parameters=[{"config_file": str(EXAMPLE_DIRECTORY / "bridge.yaml")}],
            ),
            include_launch_file(
                "ros_gz_sim",
                "gz_sim.launch.py",
                gz_args=[LaunchConfiguration("gz_options"), f" {EXAMPLE_DIRECTORY / 'world.sdf'}"],
                on_exit_shutdown="true",
            ),
        ]
    )
