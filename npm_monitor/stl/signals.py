"""The operators of the logic on step signals, in time linear in the number of steps.

Time is an integer number of ticks, doubled: the key 2t is the instant t, and 2t + 1 is the open interval
from t to the next tick. `until` needs the difference, as its result can change just after an instant.
A signal is a pair of arrays, keys and values, and each value lasts until the next key.

The values are margins: the robustness negated, with STRICT_EPSILON for false with robustness 0.
So a formula holds exactly where its margin is at most 0, even if its robustness is 0. `or` is the
minimum. Operators take a `sign`, which is 1 for a minimum and -1 for a maximum, and the `first` and
`last` key at which their result is needed. They write it to `out`, and return its length.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from npm_monitor.io.jit import compile_cached
from npm_monitor.util.arrays import Floats, Ints

_Function = TypeVar("_Function", bound=Callable[..., Any])
Signal = tuple[Ints, Floats]
ATOM, NOT, JOIN, WINDOW, OPEN_WINDOW, UNTIL = range(6)
STRICT_EPSILON = 1e-300  # as `expressions.build_margin` adds for a strict comparison
_MAX_KEY = 2**62


class Step(NamedTuple):
    """A row of a plan. `left` and `right` are earlier rows, but an atom's `left` is its index."""

    operation: int
    left: int
    right: int
    first: int
    last: int
    sign: int = 1
    start: int = 0
    end: int = 0


def _compile_kernel(function: _Function) -> _Function:
    """Compile without reference counts, which take most of the time on short traces."""
    compiled: _Function = compile_cached(_nrt=False)(function)
    return compiled


@_compile_kernel
def compute_key(time: float, rate: float) -> int:
    """Return the key of a time from the trace's start, at `rate` ticks per time unit."""
    return 2 * int(time * rate + 0.5)


@_compile_kernel
def compute_instants(times: Floats, rate: float, rows: Floats, keys: Ints) -> int:
    """Fill in the distinct keys, and return their number. Each row keeps its last value at each."""
    for i in range(len(times)):
        keys[i] = compute_key(times[i] - times[0], rate)
    duplicate_count = 0
    for i in range(len(times) - 1):
        duplicate_count += keys[i] == keys[i + 1]
    if duplicate_count:
        count = 0
        for i in range(len(times)):
            if i + 1 == len(times) or keys[i] != keys[i + 1]:
                keys[count] = keys[i]
                for row in range(len(rows)):
                    rows[row, count] = rows[row, i]
                count += 1
    return len(times) - duplicate_count


@compile_cached(nogil=True)
def evaluate_runs(plan: Ints, times: Floats, rate: float, runs: Floats) -> Floats:
    """Return the margin of each run. Of samples at one instant, `runs` keeps only the last."""
    keys, margins = np.empty(len(times), np.int64), np.empty(len(runs))
    keys = keys[: compute_instants(times, rate, runs.reshape(-1, len(times)), keys)]
    workspace = np.empty((2, 3 * len(times)))
    for run in range(len(runs)):
        while not evaluate(plan, keys, runs[run], workspace, margins[run:]):
            workspace = np.empty((2, 2 * workspace.shape[1]))
    return margins


@_compile_kernel
def evaluate(plan: Ints, keys: Ints, atoms: Floats, workspace: Floats, margin: Floats) -> bool:
    """Put a formula's margin at time 0 in `margin[0]`, given its atoms' margins at the keys.

    `workspace` has two rows, for the keys and the values of the plan's results. It starts with
    the start and end index of each. Return False if it is too small.
    """
    pool: Signal = workspace[0].view(np.int64), workspace[1]
    top = 2 * len(plan)
    if top > len(pool[0]):
        return False
    for row in range(len(plan)):
        operation, left_row, right_row, first, last, sign, start, end = plan[row]
        if operation == ATOM:
            pool[0][2 * row], pool[0][2 * row + 1] = (
                _find_step_index(keys, first),
                _find_step_index(keys, last) + 1,
            )
            continue
        left = _get_result(plan, left_row, keys, atoms, pool)
        right = _get_result(plan, right_row, keys, atoms, pool)
        if top + len(left[0]) + len(right[0]) > len(pool[0]):
            return False
        out = pool[0][top:], pool[1][top:]
        if operation == NOT:
            count = len(left[0])
            for i in range(count):
                out[0][i], out[1][i] = left[0][i], STRICT_EPSILON - left[1][i]
        elif operation == JOIN:
            count = _evaluate_join(left, right, float(sign), first, last, out)
        elif operation == UNTIL:
            count = _evaluate_until(left, right, start, first, last, out)
        else:
            open_end = np.int64(operation == OPEN_WINDOW)
            count = _evaluate_window(left, float(sign), start, end, open_end, first, last, out)
        pool[0][2 * row], pool[0][2 * row + 1] = top, top + count
        top += count
    margin[0] = _get_result(plan, len(plan) - 1, keys, atoms, pool)[1][0]
    return True


@_compile_kernel
def _get_result(plan: Ints, row: int, keys: Ints, atoms: Floats, pool: Signal) -> Signal:
    low, high = pool[0][2 * row], pool[0][2 * row + 1]
    if plan[row, 0] == ATOM:
        return keys[low:high], atoms[plan[row, 1], low:high]
    return pool[0][low:high], pool[1][low:high]


@_compile_kernel
def _find_step_index(keys: Ints, key: int) -> int:
    """Return the index of the step that holds a key."""
    low, high = 0, len(keys)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if keys[middle] <= key else (low, middle)
    return low


@_compile_kernel
def _evaluate_join(
    left: Signal, right: Signal, sign: float, first: int, last: int, out: Signal
) -> int:
    (left_keys, left_values), (right_keys, right_values) = left, right
    i, count, previous = _find_step_index(left_keys, first), 0, np.nan
    for j in range(_find_step_index(right_keys, first), len(right_keys)):
        key = max(right_keys[j], first)
        end_key = right_keys[j + 1] if j + 1 < len(right_keys) else last + 1
        while key < end_key:
            value = sign * min(sign * left_values[i], sign * right_values[j])
            out[0][count], out[1][count] = key, value
            count, previous = count + (value != previous), value
            key = left_keys[i + 1] if i + 1 < len(left_keys) else _MAX_KEY
            i += key <= end_key
    return count


@compile_cached(_nrt=False, fastmath={"nnan", "nsz", "reassoc"})
def _compute_extremum(values: Floats, sign: float) -> float:
    """Margins are never NaN here, so the `nnan` flag lets the loop vectorise."""
    minimum = np.inf
    for i in range(len(values)):
        value = sign * values[i]
        minimum = value if value < minimum else minimum
    return sign * minimum


@_compile_kernel
def _evaluate_window(
    signal: Signal,
    sign: float,
    start: int,
    end: int,
    open_end: Any,
    first: int,
    last: int,
    out: Signal,
) -> int:
    """Compute the extremum of a signal over [t + start, t + end], without t + end if `open_end` is 1.

    The best step stays until a better one enters the window, or it leaves. Its successor is then found
    as in a two-stack queue, which visits each step twice in total, for any window length.
    """
    low = _find_step_index(signal[0], first + start)
    high = _find_step_index(signal[0], last + end - (open_end & ~last)) + 1
    keys, values, size = signal[0][low:high], signal[1][low:high], high - low
    if first == last:
        out[0][0], out[1][0] = first, _compute_extremum(values, sign)
        return 1

    suffix_minima = out[0][size:]  # at n: the best of the n + 1 steps before `split`
    best = split = scanned = prefix_best = count = 0  # `prefix_best`: in [split, scanned)
    key, entering = first, 1
    while key <= last:
        if count > 0 and out[0][count - 1] == key:
            count -= 1
        out[0][count], out[1][count] = key, values[best]
        count += 1
        key, minimum = keys[best + 1] - start if best + 1 < size else _MAX_KEY, sign * values[best]
        while entering < size and (keys[entering] - end) | open_end <= key:
            entering += 1
            if sign * values[entering - 1] <= minimum:
                best = entering - 1
                key = max((keys[best] - end) | open_end, first)
                break
        else:
            if best + 1 >= split:
                split = scanned = entering
                suffix_best = prefix_best = split - 1
                for step in range(split - 1, best, -1):
                    if sign * values[step] < sign * values[suffix_best]:
                        suffix_best = step
                    suffix_minima[split - 1 - step] = suffix_best
            for step in range(scanned, entering):
                if sign * values[step] <= sign * values[prefix_best]:
                    prefix_best = step
            suffix_best, scanned = (
                suffix_minima[split - 2 - best] if key <= last else best,
                entering,
            )
            best = (
                prefix_best
                if sign * values[prefix_best] <= sign * values[suffix_best]
                else suffix_best
            )
    return count


@_compile_kernel
def _evaluate_until(
    left: Signal, right: Signal, start: int, first: int, last: int, out: Signal
) -> int:
    """Compute the unbounded `until` at t + start. It iterates backwards, then reverses the output."""
    (left_keys, left_values), (right_keys, right_values), (keys, values) = left, right, out
    i, j, key, count = len(left_keys) - 1, len(right_keys) - 1, _MAX_KEY, 0
    suffix_value, previous = np.inf, np.nan
    while key > first + start:
        key, holds = max(left_keys[i], right_keys[j]), left_values[i]
        value = min(right_values[j], max(holds, suffix_value))
        # To reach into a step that is open at its start, the left must hold in part of that step too.
        suffix_value = max(holds, value) if key & 1 else value
        if key <= last + start:
            count, previous = count + (value != previous), value
            keys[count - 1], values[count - 1] = key - start, value
        if left_keys[i] == key:
            i -= 1
        if right_keys[j] == key:
            j -= 1
    for i in range(count // 2):
        j = count - 1 - i
        keys[i], keys[j], values[i], values[j] = keys[j], keys[i], values[j], values[i]
    return count
