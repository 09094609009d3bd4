"""One step of a hybrid system, written as assignments for `native` to compile.

Each event function has the rows `#w0 i` and `#w1 i` for its values at the step's ends. It is bounded
over the whole step, and the kernel inspects the step wherever that bound reaches a level of interest.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from npm_monitor.expressions.expressions import (
    Node,
    clip,
    create_call,
    create_name,
    create_number,
    substitute_all,
)
from npm_monitor.simulation import dense_output, jumps, switches
from npm_monitor.simulation.dense_output import STAGE_WEIGHTS, get_row, sum_slopes
from npm_monitor.simulation.enclosures import Enclosures, hoist_constants
from npm_monitor.simulation.intervals import UNBOUNDED
from npm_monitor.simulation.kernels.block import Function, Row, Status
from npm_monitor.simulation.native import Assignments
from npm_monitor.simulation.operations import (
    ONE,
    ZERO,
    absolute,
    add_all,
    any_of,
    fold_balanced,
    is_equal,
    is_finite,
    maximum,
    minimum,
    select,
)
from npm_monitor.simulation.system import System

MAX_STEPS = 1_000_000  # per run; ends a stiff or endlessly jumping one

# Step size control.
_STEP_SAFETY_FACTOR = 0.8  # aims below the tolerance, so that few steps are rejected
_STEP_FACTOR_RANGE = (0.1, 6)  # the error estimate does not extrapolate further
_NON_FINITE_ERROR = 1e6  # rejects the step, and gives the minimum step factor
_SLIDING_ERROR_SCALE = 1e-3  # loosens the tolerance of steps within the dwell time
_MIN_STEP_FRACTION = 1e-9  # of the dwell time; a run that needs smaller steps has diverged
_FLOAT32_RESOLUTION = 1 / 64  # of the dwell time; a much shorter step would not advance the time
_MIN_HIDDEN_WIDTH = 1e-3  # the error scale of a hidden variable that starts at 0

T, H, END, STOP, STEP = (row.node for row in (Row.T, Row.H, Row.END, Row.STOP, Row.STEP))
FRACTION, STATUS, MARGIN = Row.FRACTION.node, Row.STATUS.node, Row.MARGIN.node
ACTIVE, DWELL, OBJECTIVE = Row.ACTIVE.node, Row.DWELL.node, Row.OBJECTIVE.node
_IS_ACTIVE = is_equal(STATUS, Status.RUNNING) & (T < END) & ~(Row.MARGIN_FLOOR.node > MARGIN)


class Stepper:
    """The functions of the forward pass for one system."""

    def __init__(self, system: System, use_float32: bool) -> None:
        self._system, self._moving = system, list(system.flow)
        self._resolution = DWELL * _FLOAT32_RESOLUTION if use_float32 else jumps.TIME_EPSILON
        self._constants, self._flow = hoist_constants(system.flow)
        self._functions = [*system.terms, *system.events]
        self._term_indices = range(len(system.terms))
        self._enclosures = Enclosures(
            {x: dense_output.build_control_points(x) for x in system.flow}
        )
        self._switches = switches.find_switches(self._flow, self._enclosures)
        self.switch_count = len(self._switches)

    def build_functions(self) -> dict[Function, list[Assignments]]:
        stage_state = {x: get_row("y", x) for x in self._moving}
        derivatives = self._assign_rows("dy", substitute_all(self._flow, stage_state))
        values = {f"#w1 {i}": w for i, w in enumerate(substitute_all(self._functions, stage_state))}
        stages: list[Assignments] = []
        for stage, weights in enumerate(STAGE_WEIGHTS):
            stored_slopes = self._copy_rows("dy", f"k{stage}") if stage else {}
            stages += [stored_slopes | self._assign_state("y", weights), derivatives]
        start = self._assign_rows("y", [create_name(x) for x in self._moving])
        end = self._assign_state("middle", dense_output.MIDDLE_WEIGHTS) | self._estimate_error()
        limit = switches.build_step_limit(
            self._flow, self._switches, self._enclosures, self._resolution
        )
        activity = {Row.ACTIVE.key: _IS_ACTIVE}
        return {
            Function.RESTART: [
                self._constants | start,
                derivatives,
                values,
                self._restart(),
                activity,
            ],
            Function.JUMP: [jumps.build_jump(self._system)],
            Function.ATTEMPT: [
                self._select_step_size(),
                *stages,
                values,
                end,
                limit,
                self._control_step_size(),
                self._build_levels(),
            ],
            Function.TRUNCATE: [self._truncate_step()],
            Function.COMMIT: [self._commit_step(), activity],
        }

    def build_probes(self) -> list[Assignments]:
        """Return for each event function its value and lower bound on a part of the step."""
        start, end = Row.PROBE_START.node, Row.PROBE_END.node
        enclosures = Enclosures(
            {x: dense_output.build_part_control_points(x, start, end) for x in self._moving}
        )
        probes: list[Assignments] = []
        for function in self._functions:
            first, last = (enclosures.evaluate(function, index) for index in (0, -1))
            bound = enclosures.bound_tightly(function, first, last).low
            probes.append({Row.PROBE_VALUE.key: last, Row.PROBE_BOUND.key: bound})
        return probes

    def _restart(self) -> Assignments:
        """Initialize the next step, and select any jump that is due before it."""
        event_values = [get_row("w1", i) for i in range(len(self._functions))]
        return (
            self._start_next_step()
            | self._update_minima(ONE, ZERO, T)
            | jumps.build_jump_selection(self._system, event_values[len(self._term_indices) :])
        )

    def _select_step_size(self) -> Assignments:
        """Limit the step so that it stops at the slot's end, and wherever the system changes."""
        times = [*self._system.stop_times, *jumps.get_enable_times(self._system)]
        stop = minimum(END, *(select(time > T, time, END) for time in times))
        return {Row.STOP.key: stop, Row.H.key: minimum(STEP, stop - T)}

    def _estimate_error(self) -> dict[str, Node]:
        """Estimate the step's error for each unit of time, relative to the state's ranges."""
        errors, model = [ZERO], self._system.model
        for x in self._moving:
            if variable := model.read.get(x):
                centre, width = (variable.low + variable.high) / 2, variable.high - variable.low
            elif hidden := model.hidden.get(x):
                centre, width = 0.0, max(abs(hidden.low), abs(hidden.high)) or _MIN_HIDDEN_WIDTH
            else:
                continue
            scale = maximum(absolute(get_row("y", x) - centre), width)
            errors.append(absolute(sum_slopes(x, dense_output.ERROR_WEIGHTS)) / scale)
        return {"#error": fold_balanced("max", errors)}

    def _control_step_size(self) -> Assignments:
        """Accept or reject the step, and compute the next step size."""
        error, retry = create_name("#error") * (H / Row.TOLERANCE.node), create_name("#retry")
        # Sliding along a switching surface would shrink the step for ever, so the tolerance is
        # looser for steps within the dwell time.
        error = minimum(maximum(error * _SLIDING_ERROR_SCALE, H / DWELL), error)
        indices = [*range(self._system.margin_term_count), *self._get_event_indices()]
        values = [clip(get_row("w1", i), -1, 1) for i in indices]
        error = select(is_finite(add_all(error, *values)), error, _NON_FINITE_ERROR)
        accepted = ACTIVE & (error <= 1) & (retry >= 1)
        fourth_root = create_call("sqrt", create_call("sqrt", error))
        factor = maximum(create_number(_STEP_SAFETY_FACTOR) / fourth_root, _STEP_FACTOR_RANGE[0])
        factor = minimum(factor, select(retry < 1, retry, _STEP_FACTOR_RANGE[1]))
        step = minimum(select(accepted & (H < STEP), STEP, H * factor), Row.MAX_STEP.node)
        status = select(Row.STEPS.node > MAX_STEPS, Status.TOO_STIFF, Status.RUNNING)
        status = select(step < DWELL * _MIN_STEP_FRACTION, Status.DIVERGED, status)
        return {
            Row.FRACTION.key: select(accepted, 1, 0),
            Row.CAUSE.key: create_number(-1),
            Row.STEP.key: select(ACTIVE, step, STEP),
            Row.STEPS.key: Row.STEPS.node + ACTIVE,
            Row.STATUS.key: select(ACTIVE, status, STATUS),
        }

    def _build_levels(self) -> Assignments:
        """Flag each event that may occur in the step, and each term that may reach a new minimum."""
        lows = [
            self._enclosures.bound_tightly(function, get_row("w0", i), get_row("w1", i)).low
            for i, function in enumerate(self._functions)
        ]
        flags, levels = {}, {}
        enable_times = jumps.get_enable_times(self._system)
        for i, time in zip(self._get_event_indices(), enable_times, strict=True):
            flags[i], levels[i] = (time <= T) & ~(minimum(get_row("w1", i), lows[i]) > 0), ZERO
        may_be_truncated = any_of(*flags.values())
        for i in self._term_indices:
            level = select(is_equal(Row.TARGET.node, i), OBJECTIVE, -math.inf)
            level = maximum(level, MARGIN) if i < self._system.margin_term_count else level
            level = select(Row.EXACT.node, get_row("minimum", i), level)
            levels[i] = select(may_be_truncated, level, minimum(get_row("w1", i), level))
            tolerance = minimum(absolute(levels[i]), UNBOUNDED) * Row.BOUND_TOLERANCE.node
            threshold = levels[i] - tolerance
            flags[i] = (levels[i] > -math.inf) & ~(lows[i] >= threshold)
        part = {f"#level {i}": select(flags[i], levels[i], -math.inf) for i in flags}
        return part | {Row.FLAGGED.key: select((FRACTION > 0) & any_of(*flags.values()), 1, 0)}

    def _truncate_step(self) -> Assignments:
        """End the step at an event."""
        return {
            f"#y {x}": select(FRACTION < 1, dense_output.build_value(x, FRACTION), get_row("y", x))
            for x in self._moving
        }

    def _commit_step(self) -> Assignments:
        is_taken, is_full = FRACTION > 0, FRACTION >= 1
        has_arrived = is_full & (H >= STOP - T)
        time = select(has_arrived, STOP, T + H * FRACTION)
        updates = {x: get_row("y", x) for x in self._moving} | self._start_next_step()
        part = {
            key: select(is_taken, new, create_name(key))
            for key, new in (updates | {Row.T.key: time}).items()
        }
        part[Row.PENDING.key] = select((Row.CAUSE.node >= 0) | has_arrived & (STOP < END), 1, 0)
        chatter = switches.build_chatter_update(self.switch_count, is_taken, time)
        return part | chatter | self._update_minima(is_full, ONE, time)

    def _start_next_step(self) -> dict[str, Node]:
        values = {f"#w0 {i}": get_row("w1", i) for i in range(len(self._functions))}
        return self._copy_rows("dy", "k0") | values

    def _update_minima(self, condition: Node, fraction: Node, time: Node) -> dict[str, Node]:
        """Where `condition` holds, include the terms' values at `fraction` of the step."""
        values = [select(condition, get_row("w1", i), math.inf) for i in self._term_indices]
        part = {f"#minimum {i}": minimum(w, get_row("minimum", i)) for i, w in enumerate(values)}
        margin_values = values[: self._system.margin_term_count]
        part[Row.MARGIN.key] = fold_balanced("min", [MARGIN, *margin_values])
        objective = create_number(math.inf)
        for i, value in enumerate(values):
            objective = select(is_equal(Row.TARGET.node, i), value, objective)
        updates = {
            Row.OBJECTIVE: objective,
            Row.OBJECTIVE_TIME: time,
            Row.OBJECTIVE_RECORD: Row.RECORD.node,
            Row.OBJECTIVE_FRACTION: fraction,
        }
        is_lower = objective < OBJECTIVE
        return part | {row.key: select(is_lower, new, row.node) for row, new in updates.items()}

    def _get_event_indices(self) -> range:
        return range(len(self._term_indices), len(self._functions))

    def _assign_state(self, kind: str, weights: Sequence[float]) -> dict[str, Node]:
        return {f"#{kind} {x}": create_name(x) + H * sum_slopes(x, weights) for x in self._moving}

    def _copy_rows(self, source: str, destination: str) -> dict[str, Node]:
        return self._assign_rows(destination, [get_row(source, x) for x in self._moving])

    def _assign_rows(self, kind: str, nodes: Sequence[Node]) -> dict[str, Node]:
        return {f"#{kind} {x}": node for x, node in zip(self._moving, nodes, strict=True)}
