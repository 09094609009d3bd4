"""Write a run's messages as an mcap bag."""

from __future__ import annotations

from array import array
from pathlib import Path
from typing import Any

import numpy as np
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from npm_monitor.io.files import atomic_write
from npm_monitor.ros.demo.trace import Trace


def write_bag(trace: Trace, output_directory: Path) -> None:
    types, connections = get_typestore(Stores.LATEST), {}
    with (
        atomic_write(output_directory) as temporary_path,
        Writer(temporary_path, version=8, storage_plugin=StoragePlugin.MCAP) as bag,
    ):
        for time, topic, ros_message in sorted(trace.messages, key=lambda message: message[0]):
            message = _convert_message(ros_message, types.types)
            message_type = message.__msgtype__
            if topic not in connections:
                connections[topic] = bag.add_connection(topic, message_type, typestore=types)
            bag.write(connections[topic], time, types.serialize_cdr(message, message_type))


def _convert_message(value: Any, classes: Any) -> Any:
    """Convert an rclpy message to a rosbags one; rosbags rejects rclpy's serialised padding."""
    if isinstance(value, list):
        return [_convert_message(element, classes) for element in value]
    if isinstance(value, array | bytes):
        return np.array(value) if isinstance(value, array) else value[0]
    if not hasattr(value, "get_fields_and_field_types"):
        return value
    name = f"{type(value).__module__.split('.')[0]}/msg/{type(value).__name__}"
    fields = value.get_fields_and_field_types()
    return classes[name](**{key: _convert_message(getattr(value, key), classes) for key in fields})
