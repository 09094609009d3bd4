"""Simulate many runs of a model at once."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from npm_monitor.expressions.expressions import create_call, create_name, find_names, walk
from npm_monitor.model.spec import Controller, Model
from npm_monitor.simulation.adjoint import build_adjoint_functions
from npm_monitor.simulation.dense_output import DENSE_KINDS
from npm_monitor.simulation.jumps import DISABLED_JUMP_TIME, get_enable_times
from npm_monitor.simulation.kernels.block import LANES, Code, Function, Row, Status
from npm_monitor.simulation.kernels.inspection import STACK_SHAPE
from npm_monitor.simulation.kernels.passes import Request, Workspace, simulate_blocks
from npm_monitor.simulation.kernels.slots import Schedule
from npm_monitor.simulation.native import Assignments, Program
from npm_monitor.simulation.stepper import Stepper
from npm_monitor.simulation.system import Connections, System, create_system
from npm_monitor.util.arrays import Floats, Ints

# Values at precision 0. Each further level divides by the corresponding divisor.
_STEP_TOLERANCE = 1e-5  # a step's error, relative to the state's ranges
_BOUND_TOLERANCE, _MIN_BOUND_TOLERANCE = 1e-4, 1e-6  # a minimum's error, relative to it
_TOLERANCE_DIVISOR = 10
_DWELL_TIMES_PER_RUN = 4096  # bounds how often one jump repeats, so that a Zeno run ends
_DWELL_DIVISOR = 4
_MIN_STEP_COUNT = 8  # keeps the enclosures tight where the flow has no integration error
_MAX_STEP_DIVISOR = 1.5  # about 10 ** (1 / 5), as the tolerance implies for a fifth-order method

_INITIAL_TAPE_LENGTH = 256
_MAX_TAPE_BYTES = 512 << 20  # for each thread
_CACHE_LINE_BYTES = 64
_CLOSED = "#closed"
_NO_INDICES, _NO_VALUES = np.empty((0, 0), np.int64), np.empty((0, 0))

FAILURE_DESCRIPTIONS = {
    Status.BLOCKED: "could neither flow nor jump (write 'blocked: ends' if that should end a run)",
    Status.DIVERGED: "blew up or turned NaN",
    Status.TOO_STIFF: "took too many steps (the model is too stiff, or its jumps never end)",
    Status.UNBOUNDED: "stayed too close to a condition's boundary to tell whether it crossed it",
    Status.INTEGRATION_UNCONVERGED: (
        "had a margin that did not converge with smaller steps (the plant may be chaotic; "
        "shorten the horizon)"
    ),
    Status.SEARCH_UNCONVERGED: (
        "was still getting worse when the search ended (shorten the horizon, or omit the fastest "
        "dynamics)"
    ),
}


def describe_failures(counts: Mapping[int, int], total: int) -> list[str]:
    """Return a sentence for each key of FAILURE_DESCRIPTIONS with a nonzero count."""
    return [
        f"From {counts[key]:,} of {total:,} states a run {text}. They count as unsafe."
        for key, text in FAILURE_DESCRIPTIONS.items()
        if counts.get(key)
    ]


class CompiledSystem:
    """A system's machine code. `use_float32` is faster, but too coarse to locate jumps."""

    def __init__(
        self, system: System, use_float32: bool = False, has_gradient: bool = False
    ) -> None:
        self.system, self.dtype = system, np.float32 if use_float32 else np.float64
        stepper = Stepper(system, use_float32)
        forward, probes = stepper.build_functions(), stepper.build_probes()
        backward = build_adjoint_functions(system) if has_gradient else {}
        all_functions = forward | backward
        functions = [all_functions.get(Function(index), []) for index in range(Function.PROBES)]
        functions += [[probe] for probe in probes]

        variables = [*system.variables, *(row.value for row in get_enable_times(system))]
        taped = [*(row.key for row in Row), *variables]
        taped += [f"#{kind} {x}" for kind in DENSE_KINDS for x in system.flow]
        minima = [f"#minimum {index}" for index in range(len(system.terms))]
        levels = [f"#level {index}" for index in range(len(probes))]
        forward_rows = list(dict.fromkeys([*taped, *minima, *levels, *_list_rows(forward)]))
        adjoints = [f"#adjoint {name}" for name in variables]
        self._program = Program(
            list(dict.fromkeys([*forward_rows, *adjoints, *_list_rows(backward)])),
            {str(index): parts for index, parts in enumerate(functions)},
            LANES,
            use_float32=use_float32,
        )
        self.rows = rows = self._program.rows
        persistent = [*(row.key for row in Row if row < Row.TARGET), Row.T.key, *variables]
        persistent += [f"#chatter_end {index}" for index in range(stepper.switch_count)]
        self.persistent_rows = {name: index for index, name in enumerate(persistent)}
        probe_inputs = np.full((len(probes), len(rows)), -1)
        for input_rows, probe in zip(probe_inputs, probes, strict=True):
            indices = sorted(rows[name] for name in find_names(*probe.values()))
            input_rows[: len(indices)] = indices
        self._code = Code(
            np.array(list(self._program.addresses.values())),
            probe_inputs,
            np.array([rows[name] for name in persistent]),
            tape_end=len(taped),
            minima=len(taped),
            levels=len(taped) + len(minima),
            term_count=len(minima),
            margin_term_count=system.margin_term_count,
            adjoint_offset=len(forward_rows) - len(Row),
            adjoint_start=len(forward_rows),
        )
        attempt = forward[Function.ATTEMPT]
        self.work_per_step = sum(bool(n.args) for part in attempt for n in walk(*part.values()))
        self._thread_data = threading.local()  # a new tape would cost more than a short pass

    def run(self, data: Floats, count: int, schedule: Schedule, request: Request) -> None:
        """Simulate the first `count` columns of `data`, which has the persistent rows."""
        block, probe_block = self._allocate(2, len(self.rows), LANES)
        history_shape = (2, LANES, len(schedule.times), len(schedule.taps) + 1)
        stack, (history, history_adjoints) = np.empty(STACK_SHAPE), np.zeros(history_shape)
        tape, start = getattr(self._thread_data, "tape", None), 0
        if tape is None:
            tape = self._allocate_tape(_INITIAL_TAPE_LENGTH * bool(len(request.gradients)))
        while True:
            space = Workspace(block, probe_block, stack, history, history_adjoints, tape)
            start = simulate_blocks(data, start, count, self._code, schedule, request, space)
            if start >= count:
                break
            if 2 * tape.nbytes <= _MAX_TAPE_BYTES:
                tape = self._allocate_tape(max(2 * len(tape), _INITIAL_TAPE_LENGTH))
            else:
                # Only the longest runs fail. The block is then simulated again without them.
                is_longest = ~(block[Row.STEPS] < block[Row.STEPS].max())
                data[Row.STATUS, start + np.flatnonzero(is_longest)] = Status.TOO_STIFF
        self._thread_data.tape = tape

    def _allocate_tape(self, length: int) -> Floats:
        return self._allocate(length, self._code.tape_end - Row.T, LANES)

    def _allocate(self, *shape: int) -> Floats:
        """Return zeros whose rows are aligned to cache lines."""
        size = int(np.prod(shape))
        buffer: Floats = np.zeros(size + _CACHE_LINE_BYTES, self.dtype)
        offset = -buffer.ctypes.data % _CACHE_LINE_BYTES // buffer.itemsize
        return buffer[offset : offset + size].reshape(shape)


class Simulator(CompiledSystem):
    """A plant. A continuous `controller` is compiled in; `Runs.set_closed_loop` enables it."""

    def __init__(self, model: Model, controller: Controller | None = None) -> None:
        outputs = controller.outputs if controller and not controller.period else {}
        inputs = {
            name: create_call("if", create_name(_CLOSED), output, create_name(name))
            for name, output in outputs.items()
        }
        super().__init__(create_system(model, Connections(inputs)))


class Runs:
    """Runs that advance together. Index by name for a writable row with a value for each run.

    `time_scale` is the question's duration, and each level of `precision` reduces the step size.
    """

    def __init__(
        self,
        simulator: CompiledSystem,
        count: int,
        values: Mapping[str, Any],
        time_scale: float,
        precision: int,
    ) -> None:
        self._simulator, self.count = simulator, count
        model, level = simulator.system.model, max(precision, 0)
        max_step = time_scale / _MIN_STEP_COUNT / _MAX_STEP_DIVISOR**level
        controls = {
            Row.MARGIN: np.inf,
            Row.OBJECTIVE: np.inf,
            Row.MARGIN_FLOOR: -np.inf,
            Row.TOLERANCE: _STEP_TOLERANCE / _TOLERANCE_DIVISOR**precision,
            Row.BOUND_TOLERANCE: max(
                _BOUND_TOLERANCE / _TOLERANCE_DIVISOR**level, _MIN_BOUND_TOLERANCE
            ),
            Row.DWELL: time_scale / _DWELL_TIMES_PER_RUN / _DWELL_DIVISOR**level,
            Row.STEP: max_step,
            Row.MAX_STEP: max_step,
        }
        shape = (len(simulator.persistent_rows), -(-count // LANES) * LANES)
        self._data: Floats = np.zeros(shape, simulator.dtype)
        self._data[Row.STATUS, count:] = Status.ENDED
        for row, value in controls.items():
            self._data[row] = value
        for index, jump in enumerate(model.jumps):
            self.enable_jump(index, DISABLED_JUMP_TIME if jump.optional else 0)
        for name, value in {**model.nominal_values, **values}.items():
            self[name] = value

    def __getitem__(self, name: str) -> Floats:
        return self._data[self._simulator.persistent_rows[name], : self.count]

    def __setitem__(self, name: str, value: Any) -> None:
        self._data[self._simulator.persistent_rows[name], : self.count] = value

    def get_values(self) -> dict[str, Floats]:
        """Return the rows of the state, inputs, disturbances and parameters."""
        model = self._simulator.system.model
        names = (*model.state, *model.inputs, *model.disturbances, *model.parameters)
        return {name: self[name] for name in names}

    def set_closed_loop(self, closed: Any) -> None:
        """Select the runs in which the compiled controller sets the inputs. The others hold theirs."""
        if _CLOSED in self._simulator.persistent_rows:
            self[_CLOSED] = closed

    def enable_jump(self, index: int, enable_time: Any) -> None:
        """Take jump `index` when its guard holds from `enable_time` on; an optional jump only once."""
        self[f"#enable_time {index}"] = enable_time

    def advance(self, end: float) -> None:
        """Advance to the time `end`, with every variable that does not flow held."""
        no_rows = np.empty((0, 0), np.uint64)
        loads, taps = (
            (np.zeros(2, np.int64), no_rows, _NO_VALUES),
            (no_rows, np.empty(0), np.zeros(1, np.uint64), np.empty(0)),
        )
        schedule = Schedule(np.array([0.0, end]), *loads, *taps, 0, 0, 0)
        self.follow(schedule, np.empty((self.count, 0)))

    def follow(
        self,
        schedule: Schedule,
        variables: Floats,
        targets: Ints = _NO_INDICES,
        recorded: Sequence[str] = (),
        has_gradient: bool = False,
    ) -> Request:
        """Run a schedule with a row of decision `variables` for each run. See `Request`.

        A run that ends early leaves its later samples infinite.
        """
        request = Request(
            np.ascontiguousarray(variables, float),
            np.ascontiguousarray(targets, np.int64),
            np.array([self._simulator.rows[name] for name in recorded], np.int64),
            np.full((self.count, len(schedule.times), len(recorded)), np.inf),
            np.zeros(variables.shape) if has_gradient else _NO_VALUES,
        )
        self._simulator.run(self._data, self.count, schedule, request)
        return request

    @property
    def failure(self) -> Ints:
        """For each run, its key in FAILURE_DESCRIPTIONS, or 0."""
        status = self[Row.STATUS.key]
        status = np.where(np.isnan(self[Row.MARGIN.key] + status), Status.DIVERGED, status)
        return np.where(status > Status.ENDED, status, 0).astype(np.int8)

    @property
    def margin(self) -> Floats:
        """The minimum margin of each run so far, or -inf for a failed run."""
        return np.where(self.failure > 0, -np.inf, self[Row.MARGIN.key].astype(float))

    @property
    def work(self) -> float:
        """The operation count so far: a machine-independent measure of time."""
        return float(np.nansum(self[Row.STEPS.key], dtype=float)) * self._simulator.work_per_step


def _list_rows(functions: Mapping[Function, Sequence[Assignments]]) -> list[str]:
    return [name for parts in functions.values() for part in parts for name in part]
