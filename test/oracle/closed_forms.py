"""Worst cases of simple plants, computed without the package."""

import numpy as np
from scipy.linalg import expm


def compute_linear_response(matrix, input_matrix, output, horizon, step_count=5000):
    """Return the support function of x' = Ax + Bd, |d| <= 1, in the direction `output`.

    The maximum of output . x at time index i is rows[i] . x(0) + forced[i].
    """
    step = horizon / step_count
    transition, rows = expm(matrix * step), [np.array(output, float)]
    for _ in range(step_count):
        rows.append(rows[-1] @ transition)
    rates = np.abs(rows @ input_matrix).sum(axis=1)
    return np.array(rows), np.r_[0, np.cumsum(rates[1:] + rates[:-1]) * step / 2]


def compute_min_time(position, velocity, target_position=0.0, target_velocity=0.0):
    """Return the minimum time to the target of a double integrator with |acceleration| <= 1."""
    min_time = np.inf
    for sign in (1, -1):  # of the first acceleration; it switches once, at `peak` velocity
        squared = sign * (target_position - position) + (velocity**2 + target_velocity**2) / 2
        for peak in np.sqrt(np.maximum(squared, 0)) * [[1], [-1]]:
            first, second = sign * (peak - velocity), sign * (peak - target_velocity)
            is_feasible = (squared >= 0) & (first >= 0) & (second >= 0)
            min_time = np.minimum(min_time, np.where(is_feasible, first + second, np.inf))
    return min_time


def compute_dubins_time(x, y, heading):
    """Return the time to the origin by a turn and then a line, at speed 1 and turn radius 1."""
    min_time = np.inf
    for sign in (1, -1):
        center_x, center_y = x - sign * np.sin(heading), y + sign * np.cos(heading)
        distance = np.hypot(center_x, center_y)
        line_length = np.sqrt(np.maximum(distance**2 - 1, 0))
        line_heading = np.arctan2(-center_y, -center_x) + sign * np.arctan2(1, line_length)
        turn_angle = (sign * (line_heading - heading)) % (2 * np.pi)
        min_time = np.minimum(min_time, np.where(distance >= 1, turn_angle + line_length, np.inf))
    return min_time


def simulate_delayed_peak(start, goal, gain, error, delay, period, duration, step=0.002):
    """Return the maximum of x' = clip(gain * (goal - reading), -1, 1), from rest at `start`.

    Each reading is `error` too low and `delay` old. The command is held for `period`.
    """
    delay_steps, period_steps = round(delay / step), max(1, round(period / step))
    history = [start] * (delay_steps + 1)
    for index in range(round(duration / step)):
        if index % period_steps == 0:
            command = np.clip(gain * (goal - history[-1 - delay_steps] + error), -1, 1)
        history.append(history[-1] + step * command)
    return np.max(history, axis=0)
