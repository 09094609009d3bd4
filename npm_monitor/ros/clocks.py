"""A node's two clocks, and timers on the steady one."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import Any

from rclpy.clock import Clock, ClockType, JumpThreshold
from rclpy.duration import Duration

from npm_monitor.simplex.clocks import Instant

_MIN_DELAY = 0.0002  # seconds


def read_clocks(node: Any) -> Instant:
    clock = node.get_clock()
    # Without simulation time, ROS time is the system clock, which Python reads ten times as fast.
    ros_time = clock.now().nanoseconds * 1e-9 if clock.ros_time_is_active else time.time()
    return Instant(ros_time, time.monotonic())


def uses_simulation_time(node: Any) -> bool:
    return bool(node.get_parameter("use_sim_time").value)


def on_simulation_time(node: Any, callback: Callable[[], None]) -> Any:
    """Call back at each change of `/clock`, for as long as the returned handle is referenced."""
    threshold = JumpThreshold(
        min_forward=Duration(nanoseconds=1),
        min_backward=Duration(nanoseconds=-1),
        on_clock_change=False,
    )
    return node.get_clock().create_jump_callback(threshold, post_callback=lambda _: callback())


def create_steady_timer(node: Any, period: float, callback: Callable[[], None]) -> Any:
    """Return a timer that fires whatever the ROS clock does."""
    return node.create_timer(period, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))


class DeadlineTimer:
    """Calls back at once, and then at each deadline. The callback must set the next deadline."""

    def __init__(self, node: Any, callback: Callable[[], None]) -> None:
        self._timer = create_steady_timer(node, _MIN_DELAY, callback)

    def set_deadline(self, steady_time: float) -> None:
        if steady_time == math.inf:
            self._timer.cancel()
            return
        self._timer.timer_period_ns = math.ceil(
            max(steady_time - time.monotonic(), _MIN_DELAY) * 1e9
        )
        self._timer.reset()
