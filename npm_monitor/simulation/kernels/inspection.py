"""Locate events and minima within a step, by branch and bound on its dense output."""

from __future__ import annotations

from typing import Any

import numpy as np

from npm_monitor.simulation.kernels.block import LANES, Code, Function, Row, Status, compile_kernel
from npm_monitor.simulation.native import execute

STACK_SHAPE = (32 * LANES, 4)  # parts of the step: start, end, lower bound and estimated root
_MAX_PROBES = 4096  # for one function in one step
_MIN_WIDTH = 3e-11  # of a step, in float64
_MIN_WIDTH_FLOAT32 = 1e-5
_TOUCH_RATIO = 1e-9  # of a term's variation in the step; a smaller minimum cannot be told from 0
_ROOT_OFFSET_FRACTIONS = 8.0 ** -np.minimum(np.arange(LANES), np.arange(LANES)[::-1])


@compile_kernel
def inspect_step(block: Any, probe_block: Any, stack: Any, lane: int, code: Code) -> None:
    """End the step of `lane` at its first event, and lower the minima up to there.

    The lanes of `probe_block` all hold this run, each on a different part of the step.
    """
    for index in range(len(code.probe_inputs) - 1, -1, -1):  # events first
        level = block[code.levels + index, lane]
        if level == -np.inf:
            continue
        for row in code.probe_inputs[index]:
            if row < 0:
                break
            value = block[row, lane]
            for column in range(LANES):
                probe_block[row, column] = value
        probe, end = code.addresses[Function.PROBES + index], block[Row.FRACTION.value, lane]
        if index >= code.term_count:
            status, fraction = _locate_event(probe_block, stack, probe, end)
            if fraction > 0:
                block[Row.FRACTION.value, lane] = fraction
                block[Row.CAUSE.value, lane] = index - code.term_count
        else:
            tolerance = block[Row.BOUND_TOLERANCE.value, lane]
            status, value, fraction = _locate_minimum(
                probe_block, stack, probe, end, level, tolerance
            )
            if value < level:
                _store_minimum(block, lane, code, index, value, fraction)
            if index >= code.margin_term_count:
                continue
        if status:
            block[Row.STATUS.value, lane] = status


@compile_kernel
def _store_minimum(
    block: Any, lane: int, code: Code, term: int, value: float, fraction: float
) -> None:
    block[code.minima + term, lane] = min(block[code.minima + term, lane], value)
    if term < code.margin_term_count:
        block[Row.MARGIN.value, lane] = min(block[Row.MARGIN.value, lane], value)
    if term == block[Row.TARGET.value, lane] and value < block[Row.OBJECTIVE.value, lane]:
        block[Row.OBJECTIVE.value, lane] = value
        block[Row.OBJECTIVE_RECORD.value, lane] = block[Row.RECORD.value, lane]
        block[Row.OBJECTIVE_FRACTION.value, lane] = fraction
        time = block[Row.T.value, lane] + fraction * block[Row.H.value, lane]
        block[Row.OBJECTIVE_TIME.value, lane] = time


@compile_kernel
def _locate_minimum(
    probe_block: Any, stack: Any, probe: int, end: float, level: float, tolerance: float
) -> tuple[int, float, float]:
    """Return a status, the lower of `level` and the term's minimum, and its location.

    `tolerance` is relative, so the sign is always right. After _MAX_PROBES the value is a lower bound.
    """
    values, bounds = probe_block[Row.PROBE_VALUE.value], probe_block[Row.PROBE_BOUND.value]
    starts, ends = probe_block[Row.PROBE_START.value], probe_block[Row.PROBE_END.value]
    min_width = _MIN_WIDTH if probe_block.itemsize == 8 else _MIN_WIDTH_FLOAT32
    best, location, variation, probe_count = level, end, 0.0, 0
    unresolved_bound = np.inf
    size = _push(stack, 0, 0.0, end, -np.inf, np.nan)
    while size:
        size -= 1
        if stack[size, 2] >= best - tolerance * abs(best):
            continue
        if probe_count == _MAX_PROBES or size + LANES > len(stack):
            unresolved_bound = min(unresolved_bound, stack[size, 2])
            continue
        _partition(probe_block, stack[size, 0], stack[size, 1], np.nan)
        execute(probe, probe_block)
        probe_count += 1
        for lane in range(LANES):
            if np.isnan(values[lane]):
                return Status.DIVERGED.value, level, location
            if values[lane] < best:
                best, location = values[lane], ends[lane]
            variation = max(variation, values[lane] - best)
        for lane in range(LANES):
            if bounds[lane] >= best - tolerance * abs(best):
                continue
            # A part of the minimum width is a discontinuity, whose two sides have been evaluated.
            if ends[lane] - starts[lane] > min_width:
                size = _push(stack, size, starts[lane], ends[lane], bounds[lane], np.nan)
            elif bounds[lane] <= 0 < best < _TOUCH_RATIO * variation:
                best = 0.0
    is_undecided = unresolved_bound <= 0 < best
    return Status.UNBOUNDED.value if is_undecided else 0, min(best, unresolved_bound), location


@compile_kernel
def _locate_event(probe_block: Any, stack: Any, probe: int, end: float) -> tuple[int, float]:
    """Return a status, and the first fraction up to `end` where the function is <= 0, or -1."""
    values, bounds = probe_block[Row.PROBE_VALUE.value], probe_block[Row.PROBE_BOUND.value]
    starts, ends = probe_block[Row.PROBE_START.value], probe_block[Row.PROBE_END.value]
    location, probe_count = -1.0, 0
    size = _push(stack, 0, 0.0, end, -np.inf, np.nan)
    while size:
        size -= 1
        if probe_count == _MAX_PROBES or size + LANES > len(stack):
            return Status.UNBOUNDED.value, location
        width = stack[size, 1] - stack[size, 0]
        _partition(probe_block, stack[size, 0], stack[size, 1], stack[size, 3])
        execute(probe, probe_block)
        probe_count += 1
        last_lane = LANES - 1
        for lane in range(LANES):
            if np.isnan(values[lane]):
                return Status.DIVERGED.value, location
            if values[lane] <= 0 and ends[lane] > starts[lane]:
                location, last_lane, size = ends[lane], lane, 0  # the stack has only later parts
                break
        for lane in range(last_lane, -1, -1):
            part_width = ends[lane] - starts[lane]
            if part_width <= _MIN_WIDTH or (bounds[lane] > 0 and values[lane] > 0):
                continue
            root = np.nan
            # Use the secant method while it narrows the bracket faster than a uniform partition.
            if lane and values[lane] <= 0 < values[lane - 1] and part_width < width / 8:
                weight = values[lane - 1] / (values[lane - 1] - values[lane])
                root = starts[lane] + part_width * weight
            size = _push(stack, size, starts[lane], ends[lane], bounds[lane], root)
    return 0, location


@compile_kernel
def _push(stack: Any, size: int, start: float, end: float, bound: float, root: float) -> int:
    stack[size, 0], stack[size, 1], stack[size, 2], stack[size, 3] = start, end, bound, root
    return size + 1


@compile_kernel
def _partition(probe_block: Any, start: float, end: float, root: float) -> None:
    """Divide [start, end] among the lanes: geometrically around `root`, or uniformly if it is NaN."""
    starts, ends = probe_block[Row.PROBE_START.value], probe_block[Row.PROBE_END.value]
    if np.isnan(root):
        for lane in range(LANES):
            starts[lane] = start + (end - start) * (lane / LANES)
            ends[lane] = start + (end - start) * ((lane + 1) / LANES)
    else:
        # With a smaller offset, rounding could make the truncated step end before the event.
        min_offset = _MIN_WIDTH / 3
        for lane in range(LANES // 2):
            offset = max((root - start) * _ROOT_OFFSET_FRACTIONS[lane], min_offset)
            starts[lane] = max(start, root - offset)
        for lane in range(LANES // 2, LANES):
            offset = max((end - root) * _ROOT_OFFSET_FRACTIONS[lane], min_offset)
            starts[lane] = min(end, root + offset)
        for lane in range(LANES - 1):
            ends[lane] = starts[lane + 1]
    starts[0], ends[LANES - 1] = start, end
