"""The forward pass over a schedule's slots, and the backward pass that gives a gradient.

Each lane has its own time, step size and slot. For a gradient, the forward pass copies the block to
a tape after every step and before every jump.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from npm_monitor.simulation.kernels.block import (
    LANES,
    Code,
    Function,
    Row,
    Status,
    compile_kernel,
    copy_array,
    is_any_above,
)
from npm_monitor.simulation.kernels.inspection import inspect_step
from npm_monitor.simulation.kernels.slots import Schedule, reverse_slot, start_slot
from npm_monitor.simulation.native import execute


class Request(NamedTuple):
    """The inputs and outputs of a pass, with a first index for each run."""

    variables: Any
    # Columns: a term, and the first and last slot in which it is minimized; the run ends there.
    # If the first is after the last, only the run's end counts.
    # Without rows, every run covers the whole schedule.
    targets: Any
    recorded_rows: Any
    samples: Any  # (runs, boundaries, recorded rows)
    gradients: Any  # like `variables`; without rows, there is no backward pass


class Workspace(NamedTuple):
    block: Any
    probe_block: Any
    stack: Any
    history: Any  # (lanes, slots, taps + 1)
    history_adjoints: Any
    tape: Any  # (records, taped rows * lanes)


@compile_kernel
def simulate_blocks(
    runs: Any,
    first_run: int,
    count: int,
    code: Code,
    schedule: Schedule,
    request: Request,
    space: Any,
) -> int:
    """Simulate the columns of `runs` from `first_run` on. Return where the tape was full, or `count`."""
    block, rows = space.block, code.persistent_rows
    for start in range(first_run, count, LANES):
        lane_count, offset = min(LANES, count - start), np.uint64(start)
        for index in range(len(rows)):
            row = np.uint64(rows[index])
            for lane in range(LANES):
                block[row, lane] = runs[index, offset + np.uint64(lane)]
        record_count = _run_forward(start, lane_count, code, schedule, request, space)
        if record_count > len(space.tape):
            return start
        for index in range(len(rows)):
            row = np.uint64(rows[index])
            for lane in range(LANES):
                runs[index, offset + np.uint64(lane)] = block[row, lane]
        if record_count:
            _run_backward(start, lane_count, code, schedule, request, space)
    return count


@compile_kernel
def _run_forward(
    start: int, lane_count: int, code: Code, schedule: Schedule, request: Request, space: Any
) -> int:
    """Return the number of records, which exceeds the tape's length if they do not fit."""
    block, addresses = space.block, code.addresses
    for lane in range(LANES):
        block[Row.PENDING.value, lane] = block[Row.RECORD.value, lane] = 0
        block[Row.TARGET.value, lane] = -1
    for lane in range(lane_count):
        _enter_slot(start + lane, lane, 0, code, schedule, request, space)
    record_count, has_gradient, is_first = 0, len(request.gradients) > 0, True
    while record_count <= len(space.tape):
        while is_any_above(block, Row.PENDING.value, 0):
            execute(addresses[Function.RESTART.value], block)
            if is_any_above(block, Row.JUMP.value, -1):
                record_count = _record(space, code, record_count) if has_gradient else 0
                execute(addresses[Function.JUMP.value], block)
        if is_first and len(request.recorded_rows):
            for lane in range(lane_count):
                _sample(block, lane, request, start + lane, 0)
        is_first = False
        if not is_any_above(block, Row.ACTIVE.value, 0):
            break
        execute(addresses[Function.ATTEMPT.value], block)
        if is_any_above(block, Row.FLAGGED.value, 0):
            for lane in range(lane_count):
                if block[Row.FLAGGED.value, lane] > 0:
                    inspect_step(block, space.probe_block, space.stack, lane, code)
        has_record = has_gradient and is_any_above(block, Row.FRACTION.value, 0)
        if has_record:
            _copy_to_tape(space, code, record_count)
        if is_any_above(block, Row.CAUSE.value, -1):
            execute(addresses[Function.TRUNCATE.value], block)
        execute(addresses[Function.COMMIT.value], block)
        if has_record:
            record_count = _advance_record(block, record_count)
        if len(schedule.times) > 2:
            _leave_slots(start, lane_count, code, schedule, request, space)
    if len(request.targets):
        for lane in range(lane_count):
            block[Row.TARGET.value, lane] = request.targets[start + lane, 0]
        execute(addresses[Function.RESTART.value], block)
    if len(request.recorded_rows):
        for lane in range(lane_count):
            _sample(block, lane, request, start + lane, int(block[Row.SLOT.value, lane]) + 1)
    return _record(space, code, record_count) if has_gradient else 0


@compile_kernel
def _leave_slots(
    start: int, lane_count: int, code: Code, schedule: Schedule, request: Request, space: Any
) -> None:
    """Move each lane that is at the end of a slot, other than its last, to the next one."""
    block, targets = space.block, request.targets
    for lane in range(lane_count):
        run, slot = start + lane, int(block[Row.SLOT.value, lane])
        if (
            block[Row.T.value, lane] >= block[Row.END.value, lane]
            and block[Row.STATUS.value, lane] == Status.RUNNING.value
            and not block[Row.MARGIN.value, lane] < block[Row.MARGIN_FLOOR.value, lane]
            and slot < (targets[run, 2] if len(targets) else len(schedule.times) - 2)
        ):
            _sample(block, lane, request, run, slot + 1)
            _enter_slot(run, lane, slot + 1, code, schedule, request, space)


@compile_kernel
def _enter_slot(
    run: int, lane: int, slot: int, code: Code, schedule: Schedule, request: Request, space: Any
) -> None:
    block, targets = space.block, request.targets
    block[Row.SLOT.value, lane], block[Row.END.value, lane] = slot, schedule.times[slot + 1]
    block[Row.PENDING.value, lane] = 1
    if len(targets) and slot >= targets[run, 1]:
        block[Row.TARGET.value, lane] = targets[run, 0]
    for term in range(code.term_count):
        block[code.minima + term, lane] = np.inf
    start_slot(block, lane, slot, schedule, request.variables[run], space.history[lane])


@compile_kernel
def _sample(block: Any, lane: int, request: Request, run: int, boundary: int) -> None:
    for index in range(len(request.recorded_rows)):
        request.samples[run, boundary, index] = block[request.recorded_rows[index], lane]


@compile_kernel
def _record(space: Any, code: Code, record_count: int) -> int:
    """Record the state alone, without a step."""
    for lane in range(LANES):
        space.block[Row.FRACTION.value, lane] = 0
    _copy_to_tape(space, code, record_count)
    return int(_advance_record(space.block, record_count))


@compile_kernel
def _advance_record(block: Any, record_count: int) -> int:
    for lane in range(LANES):
        block[Row.RECORD.value, lane] = record_count + 1
    return record_count + 1


@compile_kernel
def _copy_to_tape(space: Any, code: Code, record: int) -> None:
    if record < len(space.tape):
        copy_array(space.block[Row.T.value : code.tape_end], space.tape[record])


@compile_kernel
def _run_backward(
    start: int, lane_count: int, code: Code, schedule: Schedule, request: Request, space: Any
) -> None:
    block, addresses = space.block, code.addresses
    for row in range(code.adjoint_start, len(block)):
        for lane in range(LANES):
            block[row, lane] = 0
    last_record = 0
    for lane in range(lane_count):
        last_record = max(last_record, int(block[Row.OBJECTIVE_RECORD.value, lane]))
    for record in range(last_record, -1, -1):
        copy_array(space.tape[record], block[Row.T.value : code.tape_end])
        if is_any_above(block, Row.JUMP.value, -1):
            execute(addresses[Function.REVERSE_JUMP.value], block)
        has_objective = False
        for lane in range(LANES):
            has_objective |= block[Row.OBJECTIVE_RECORD.value, lane] == record
        if has_objective:
            execute(addresses[Function.SEED.value], block)
        if is_any_above(block, Row.FRACTION.value, 0):
            execute(addresses[Function.REVERSE_STEP.value], block)
            if is_any_above(block, Row.CROSSED.value, 0):
                execute(addresses[Function.REVERSE_CROSSING.value], block)
        for lane in range(lane_count):
            slot = int(block[Row.SLOT.value, lane])
            is_slot_start = not record or space.tape[record - 1, Row.SLOT - Row.T, lane] < slot
            if is_slot_start and record <= block[Row.OBJECTIVE_RECORD.value, lane]:
                reverse_slot(
                    block[code.adjoint_offset :],
                    lane,
                    slot,
                    schedule,
                    request.gradients[start + lane],
                    space.history[lane],
                    space.history_adjoints[lane],
                )
