import os

import pytest


@pytest.fixture(scope="session")
def ros(tmp_path_factory):
    import rclpy
    from graph import init_ros

    os.environ["ROS_HOME"] = str(tmp_path_factory.mktemp("ros_home"))  # latches are stored there
    init_ros()
    yield
    rclpy.shutdown()


@pytest.fixture
def graph(ros, tmp_path):
    from graph import Graph

    with Graph(tmp_path) as graph:
        yield graph


@pytest.fixture(scope="session")
def cart(tmp_path_factory):
    """A bundle whose latency of 1 s tolerates a busy machine."""
    from carts import write_cart_bundle

    return write_cart_bundle(tmp_path_factory.mktemp("cart"))
