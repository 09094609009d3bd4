"""Messages read in place, against rosbags' own decoding."""

import ctypes
import random

import numpy as np
import pytest
from rosbags.interfaces import Nodetype
from rosbags.serde import SerdeError

from npm_monitor.bags.layouts import create_cdr_decoder
from recordings import STORE, create_joint_state

JOINT_STATE = "sensor_msgs/msg/JointState"


def generate_value(description, shape_rng, value_rng):
    """Return a value whose strings and lengths come from `shape_rng`, and numbers from `value_rng`."""
    kind, detail = description
    if kind == Nodetype.NAME:
        fields = STORE.fielddefs[detail][1]
        return STORE.types[detail](
            *(generate_value(field, shape_rng, value_rng) for _, field in fields)
        )
    if kind == Nodetype.BASE:
        if detail[0] == "string":
            return "".join(shape_rng.choices("aé/", k=shape_rng.randrange(6)))
        if detail[0].startswith("float"):
            return value_rng.uniform(-9, 9)
        if detail[0] == "bool":
            return value_rng.random() < 0.5
        return value_rng.randrange(256) - 128 * detail[0].startswith(("int", "byte"))
    element, count = detail
    count = count if kind == Nodetype.ARRAY else shape_rng.randrange(min(count or 3, 3))
    items = [generate_value(element, shape_rng, value_rng) for _ in range(count)]
    if element[0] == Nodetype.NAME or element[1][0] == "string":
        return items
    return np.array(items, {"char": "uint8"}.get(element[1][0], element[1][0]))


def assert_messages_equal(actual, expected):
    if hasattr(expected, "__msgtype__"):
        for key, _ in STORE.get_msgdef(expected.__msgtype__).fields:
            assert_messages_equal(getattr(actual, key), getattr(expected, key))
    elif isinstance(expected, list | np.ndarray):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_messages_equal(actual_item, expected_item)
    else:
        assert actual == expected


@pytest.mark.parametrize("package", ["sensor", "geometry", "nav", "std", "tf2", "trajectory"])
def test_every_standard_type_reads_as_rosbags_decodes_it(package):
    value_rng = random.Random(0)
    for name in (name for name in STORE.types if name.startswith(f"{package}_msgs/msg/")):
        decode = create_cdr_decoder(STORE, name)
        for iteration, seed in enumerate([0, 1, 2, 3] * 2):
            message = generate_value((Nodetype.NAME, name), random.Random(seed), value_rng)
            data = bytes(STORE.serialize_cdr(message, name))
            assert_messages_equal(actual := decode(data), STORE.deserialize_cdr(data, name))
            assert iteration < 4 or isinstance(actual, ctypes.Structure), name


def test_joints_that_swap_indices_in_a_payload_of_the_same_size_are_distinguished():
    decode = create_cdr_decoder(STORE, JOINT_STATE)
    for is_little_endian in (True, False):
        for message in [create_joint_state(0, a=1, b=2), create_joint_state(0, b=3, a=4)] * 2:
            data = bytes(STORE.serialize_cdr(message, JOINT_STATE, little_endian=is_little_endian))
            assert_messages_equal(decode(data), message)


def test_trailing_bytes_pass_only_as_rclpy_leaves_them_after_empty_arrays():
    decode, message = create_cdr_decoder(STORE, JOINT_STATE), create_joint_state(1, x=0.5)
    data = bytes(STORE.serialize_cdr(message, JOINT_STATE))
    for _ in range(2):
        assert_messages_equal(decode(data + b"12345678"), message)
    with pytest.raises(SerdeError):
        decode(data + bytes(12))


def test_a_damaged_payload_is_never_matched_to_a_cached_layout():
    decode, rng = create_cdr_decoder(STORE, JOINT_STATE), random.Random(0)
    original = bytes(STORE.serialize_cdr(create_joint_state(1, left=1.1, right=2.2), JOINT_STATE))
    decode(original)
    for _ in range(1000):
        data = bytearray(original)
        data[rng.randrange(len(data))] = rng.randrange(128)
        try:
            expected = create_cdr_decoder(STORE, JOINT_STATE)(
                bytes(data)
            )  # a new decoder uses rosbags
        except SerdeError:
            with pytest.raises(SerdeError):
                decode(bytes(data))
        else:
            assert_messages_equal(decode(bytes(data)), expected)
