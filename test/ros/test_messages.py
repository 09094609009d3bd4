import math

import pytest
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.serialization import deserialize_message, serialize_message
from sensor_msgs.msg import Imu

from npm_monitor import InputError
from npm_monitor.io.documents import Entry
from npm_monitor.ros.messages import create_template, load_type


def fill_and_round_trip(message_type, text, **values):
    message = create_template(message_type, Entry(text, "robot.yaml", "output"), values)(
        {**values, "now": 1.5}
    )
    return deserialize_message(serialize_message(message), message_type)


def test_templates_fill_nested_lists_and_stamp_the_header():
    message = fill_and_round_trip(
        DiagnosticArray, "{status: [{level: u + 1, values: [{key: u}]}]}", u=1.0
    )
    assert (message.status[0].level, message.status[0].values[0].key) == (b"\x02", "u")
    assert (message.header.stamp.sec, message.header.stamp.nanosec) == (1, 500_000_000)


def test_fixed_arrays_take_exactly_their_length():
    message = fill_and_round_trip(Imu, {"orientation_covariance": ["nan", *range(8)]})
    assert math.isnan(message.orientation_covariance[0]) and message.orientation_covariance[8] == 7
    with pytest.raises(InputError, match="output.orientation_covariance: 1 values do not fit"):
        fill_and_round_trip(Imu, "{orientation_covariance: [0]}")


@pytest.mark.parametrize(
    "name", ["os.path/Join", "Twist", "std_msgs/srv/Bool", "std_msgs/msg/Nope"]
)
def test_only_installed_message_types_load(name):
    with pytest.raises(InputError):
        load_type(name)
