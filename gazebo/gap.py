"""Measure how far the robot in some bags is from the model, beside the constants that cover that.

A bag needs /odom, /cmd_vel, /scan and /true_pose, the last at odometry's stamps. The exit code is 1
if a constant does not cover what was measured.
"""

from __future__ import annotations

import argparse
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from arena import RADIUS, Arena, get_planar_pose
from npm_monitor.bags.bag import open_bag
from npm_monitor.errors import InputError
from npm_monitor.expressions.evaluation import create_array_evaluator
from npm_monitor.model.file import load_model
from npm_monitor.util.arrays import Floats
from script import run_script

_TYPES = {
    "/odom": "nav_msgs/msg/Odometry",
    "/true_pose": "nav_msgs/msg/Odometry",
    "/cmd_vel": "geometry_msgs/msg/Twist",
    "/scan": "sensor_msgs/msg/LaserScan",
}
# Poses; a rate over fewer is dominated by body oscillation, which position_error covers.
_WINDOW_SIZE = 6
# m/s and rad/s from the command; the model reduces its rate within this band.
_SETTLING_BAND = np.array([0.05, 0.15])
_LOWER_BOUNDS = {"braking", "turn_braking"}


def read_tables(path: Path) -> dict[str, Floats]:
    """Return a table for each topic, with the time in the first column."""
    rows: dict[str, list[Any]] = defaultdict(list)
    with open_bag(path) as bag:
        for topic, message_type in _TYPES.items():
            bag.require_topic(topic, message_type)
        for time, topic, message in bag.read_messages({topic: topic for topic in _TYPES}):
            if topic == "/cmd_vel":
                rows[topic].append([time, message.linear.x, message.angular.z])
                continue
            time = message.header.stamp.sec + message.header.stamp.nanosec * 1e-9
            if topic == "/scan":
                rows[topic].append([time, np.nanmin(message.ranges)])
            else:
                twist = message.twist.twist
                rows[topic].append(
                    [time, *get_planar_pose(message.pose.pose), twist.linear.x, twist.angular.z]
                )
    if min(len(rows[topic]) for topic in _TYPES) < 2 * _WINDOW_SIZE:
        raise InputError(f"{path}: too few messages; record some seconds of driving and braking")
    return {topic: np.array(table) for topic, table in rows.items()}


def measure_errors(tables: dict[str, Floats], stop_time: float) -> dict[str, Floats]:
    """Return the samples of each kind of error, and of each rate."""
    true_poses, odometry, scans = tables["/true_pose"], tables["/odom"], tables["/scan"]
    for table in (true_poses, odometry):
        table[:, 3] = np.unwrap(table[:, 3])
    times, poses = true_poses[:, 0], true_poses[:, 1:4]
    odometry = _interpolate(times, odometry)
    x_rate, y_rate, turn = np.gradient(poses, times, axis=0).T
    velocity = np.c_[x_rate * np.cos(poses[:, 2]) + y_rate * np.sin(poses[:, 2]), turn]
    errors = np.abs(odometry[:, 3:] - velocity)[1:-1]
    rates = _compute_rates(times, velocity, tables["/cmd_vel"])

    end_indices = np.searchsorted(times, times + stop_time).clip(max=len(times) - 1)
    slip = np.abs(
        _compute_displacements(poses, end_indices) - _compute_displacements(odometry, end_indices)
    )
    arena = Arena()
    true_min_ranges = [
        arena.compute_clearance(pose) + RADIUS
        for pose in _interpolate(scans[:, 0], true_poses)[:, :3]
    ]
    return {
        "speed_error": errors[:, 0],
        "turn_error": errors[:, 1],
        "braking": rates[0],
        "acceleration": rates[0],
        "turn_braking": rates[1],
        "turn_acceleration": rates[1],
        # A lidar that underestimates a range costs only permissiveness.
        "position_error": slip + max((scans[:, 1] - true_min_ranges).max(), 0),
    }


def _interpolate(times: Floats, table: Floats) -> Floats:
    return np.array([np.interp(times, table[:, 0], column) for column in table.T[1:]]).T


def _compute_displacements(poses: Floats, end_indices: Any) -> Any:
    """Return the displacement from each pose to a later one, as x + iy in the frame of the first."""
    positions = poses[:, 0] + 1j * poses[:, 1]
    return (positions[end_indices] - positions) * np.exp(-1j * poses[:, 2])


def _compute_rates(times: Floats, velocity: Floats, commands: Floats) -> list[Floats]:
    """Return how fast speed and turn rate moved towards commands that stayed well to one side."""
    axis_rates: list[list[float]] = [[], []]
    for window in sliding_window_view(np.arange(len(times)), _WINDOW_SIZE + 2):
        # The outer two poses enter the differences, so the command must hold from one to the other.
        first, last = np.searchsorted(commands[:, 0], times[window[[0, -1]]], side="right")
        if first == 0:
            continue
        commanded, measured, (start, end) = (
            commands[first - 1 : last, 1:],
            velocity[window],
            window[[1, -2]],
        )
        rising = commanded.min(0) > measured.max(0) + _SETTLING_BAND
        falling = commanded.max(0) < measured.min(0) - _SETTLING_BAND
        change = (velocity[end] - velocity[start]) / (times[end] - times[start])
        for axis in np.flatnonzero(rising | falling):
            axis_rates[axis].append(change[axis] if rising[axis] else -change[axis])
    return [np.array(rates) for rates in axis_rates]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bags", metavar="BAG", type=Path, nargs="+")
    parser.add_argument(
        "--model", default="mobile_robot", help="a file or a shipped name; default: mobile_robot"
    )


def run(args: argparse.Namespace) -> int:
    scope = load_model(args.model).scope

    def get_constant(name: str) -> float:
        if name not in scope:
            raise InputError(f"{args.model}: no constant '{name}'; give a copy of mobile_robot")
        return float(create_array_evaluator(scope[name])({}))

    measured = [measure_errors(read_tables(bag), get_constant("stop_time")) for bag in args.bags]
    print("| Constant | Measured | In the model | Covered | Samples |\n|---|---|---|---|---|")
    failed = False
    for name in measured[0]:
        samples, limit = np.concatenate([bag[name] for bag in measured]), get_constant(name)
        worst = (min if name in _LOWER_BOUNDS else max)(samples, default=np.nan)
        covered = worst >= limit if name in _LOWER_BOUNDS else worst <= limit
        print(
            f"| `{name}` | {worst:.3f} | {limit:g} | {'yes' if covered else 'NO'} | {len(samples):,} |"
        )
        failed |= not covered
    return int(failed)


if __name__ == "__main__":
    run_script(__doc__, add_arguments, run)
