"""Exact simulation of a population model by Gillespie's direct method, with a formula checked on
the exact event times.

Runs advance in parallel SIMD lanes. Each has its own random stream, so a result depends on neither
the lane count, the batch size nor the core count.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from itertools import accumulate, pairwise

import numba
import numpy as np

from npm_monitor.errors import InputError
from npm_monitor.expressions import expressions
from npm_monitor.expressions.evaluation import create_scalar_evaluator
from npm_monitor.expressions.expressions import Node, create_call, create_name, fold_nodes
from npm_monitor.io.jit import compile_cached
from npm_monitor.simulation.native import Assignments, Program, execute
from npm_monitor.stl import Formula
from npm_monitor.stl.semantics import EvaluationPlan
from npm_monitor.stl.signals import compute_instants, evaluate
from npm_monitor.util.arrays import Floats, Ints
from npm_monitor.util.parallel import map_in_parallel
from npm_training.parametric.population import Population

_LANE_COUNT = 16
_INITIAL_CAPACITY = 3000  # recorded steps; longer runs restart with a larger buffer
_MAX_HISTORY_VALUES = 8_000_000  # over all lanes; longer runs use a single lane
_COMPLETED, _CAPACITY_EXCEEDED, _INVALID_STATE = range(3)
# The first rows of the block. The recorded rows follow `@time`, and the parameters come last.
_CONTROL_ROWS = ("@draw", "@wait", "@total", "@fired", "@running", "@time")
_DRAW, _WAIT, _TOTAL, _FIRED, _RUNNING, _TIME = range(6)
_SPLITMIX_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_STREAM_WORD_COUNT = 3  # SFC64 state, without its counter
_ONE_BITS, _TWO_POW_52_BITS = np.array([1.0, 2.0**52]).view(np.uint64)  # IEEE 754 encodings
_ATANH_COEFFICIENTS = tuple(
    2 / k for k in range(19, 0, -2)
)  # the series of 2 atanh(s), to 1e-16 within +-0.172


class GillespieSimulator:
    """A population model and a formula, compiled together. With `traced` it records the species."""

    def __init__(
        self, model: Population, formula: Formula, duration: float, traced: bool = False
    ) -> None:
        self.model, self._formula, self._duration = model, formula, float(duration)
        self._plan = EvaluationPlan(formula, duration)
        recorded = [*map(expressions.build_margin, formula.conditions)]
        recorded += map(create_name, model.species if traced else ())
        records = {f"@record{index}": node for index, node in enumerate(recorded)}
        sums = [f"@sum{index}" for index in range(len(model.reactions))]
        rows = [*_CONTROL_ROWS, *records, *sums, *model.species, *model.parameters]
        self._recorded_row_count = 1 + len(records)
        # With these values the first step advances no time and fires no reaction.
        start = {"@total": 1, "@running": 1, **model.species}
        self._start = np.array([float(start.get(row, 0)) for row in rows])
        step = {
            "step": [
                _build_reaction_step(model, sums),
                _build_rate_update(model, sums, records, duration),
            ]
        }
        self._programs = [Program(rows, step, lanes, exact=True) for lanes in (_LANE_COUNT, 1)]

    def compute_margins(
        self, parameters: Floats, rng: np.random.Generator, on_progress: Callable[[int], object]
    ) -> Floats:
        """Return the formula's margin in one run for each row of parameter values."""
        seeds = rng.integers(2**64, size=len(parameters), dtype=np.uint64)
        # Chunks of a few million events bound the latency of progress updates and Ctrl-C.
        steps = self._run(parameters[:1], seeds[:1])[1].shape[1]
        chunk_size = max(2**22 // steps, 1)
        chunk_size = min(chunk_size - chunk_size % _LANE_COUNT or chunk_size, 4096)

        def run(first: int) -> Floats:
            return self._run(
                parameters[first : first + chunk_size], seeds[first : first + chunk_size]
            )[0]

        margins = []
        for chunk in map_in_parallel(run, range(0, len(parameters), chunk_size)):
            margins.append(chunk)
            on_progress(len(chunk))
        return np.concatenate(margins)

    def trace(
        self, parameters: Floats, rng: np.random.Generator
    ) -> tuple[Floats, dict[str, Floats]]:
        """Return the event times and the counts of one run, up to its end."""
        seeds = rng.integers(2**64, size=1, dtype=np.uint64)
        traced = GillespieSimulator(self.model, self._formula, self._duration, traced=True)
        history = traced._run(parameters[None], seeds)[1].T
        times = np.append(history[history[:, 0] <= self._duration, 0], self._duration)
        species = self.model.species
        counts = history[[*range(len(times) - 1), len(times) - 2], -len(species) :]
        return times, dict(zip(species, counts.T, strict=True))

    def _run(self, parameters: Floats, seeds: Ints) -> tuple[Floats, Floats]:
        """Return the runs' margins, and the history of a last run as (rows, steps)."""
        limit, margins = self.model.max_events + 2, np.empty(len(parameters))
        vector_capacity = min(
            _MAX_HISTORY_VALUES // (_LANE_COUNT * self._recorded_row_count), limit
        )
        vector_program, scalar_program = self._programs
        for program, capacity in (
            (vector_program, min(_INITIAL_CAPACITY, vector_capacity)),
            (vector_program, vector_capacity),
            (scalar_program, limit),
        ):
            block = _allocate_aligned(len(program.rows), program.lanes)
            history = np.empty((program.lanes, self._recorded_row_count, capacity))
            inputs = self._start, np.ascontiguousarray(parameters), seeds
            timing = self._plan.steps, self._plan.rate, self._duration
            status, steps = _simulate(
                program.addresses["step"], block, history, margins, *inputs, *timing
            )
            if status == _COMPLETED:
                return margins, history[0, :, :steps]
            if status == _INVALID_STATE:
                break
        lane = np.argmax(np.isnan(block[_RUNNING]))
        values = dict(zip(program.rows, block[:, lane].tolist(), strict=True))
        reported_names = [*self.model.species, *self.model.parameters][:20]
        state = ", ".join(f"{key} = {values[key]:.10g}" for key in reported_names)
        problem, remedy = self._describe_fault(values, status)
        location = f"at time {values['@time']:.6g} ({state})"
        raise InputError(f"{self.model.source}: {problem} {location}; {remedy}")

    def _describe_fault(self, values: Mapping[str, float], status: int) -> tuple[str, str]:
        model = self.model
        if status == _CAPACITY_EXCEEDED:
            problem = f"a run reached the limit of {model.max_events:,} reactions"
            return problem, "the population may be exploding; if it is not, raise 'max_events'"
        for species in model.species:
            if values[species] < 0:
                fired = model.reactions[int(values["@fired"])].name
                problem = f"reactions.{fired}: it made the count of {species} negative"
                return problem, f"its rate must be 0 when the count of {species} is insufficient"
        for index, reaction in enumerate(model.reactions):
            rate = create_scalar_evaluator(reaction.rate)(values)
            if rate < 0 or not math.isfinite(values[f"@sum{index}"]):
                problem = f"reactions.{reaction.name}: the rate is {rate:g}"
                return problem, "a rate must be finite and not negative"
        atoms = enumerate(self._formula.atoms)
        text = next(atom.text for index, atom in atoms if math.isnan(values[f"@record{index}"]))
        return (
            f"'{text[:80]}' evaluated to NaN",
            "keep the formula's functions within their domains",
        )


def _allocate_aligned(*shape: int) -> Floats:
    """Return an array that starts on a cache line: SIMD stores that straddle two are slow."""
    buffer = np.empty(math.prod(shape) + 8)
    return buffer[-buffer.ctypes.data % 64 // 8 :][: math.prod(shape)].reshape(shape)


def _build_reaction_step(model: Population, sums: list[str]) -> Assignments:
    """Advance the time, and fire the reaction whose cumulative rate interval contains the draw."""
    threshold = create_name("@draw") * create_name("@total")
    passed = [create_name(row) <= threshold for row in sums]
    selected = [~passed[0], *(before & ~after for before, after in pairwise(passed))]
    counts = {species: create_name(species) for species in model.species}
    for reaction, fires in zip(model.reactions, selected, strict=True):
        for species, step in reaction.change.items():
            counts[species] = create_call("if", fires, counts[species] + step, counts[species])
    next_time = create_name("@time") + create_name("@wait") / create_call(
        "abs", create_name("@total")
    )
    time = create_call("if", create_name("@running"), next_time, math.inf)
    return {**counts, "@fired": fold_nodes("add", passed), "@time": time}


def _build_rate_update(
    model: Population, sums: list[str], records: Mapping[str, Node], duration: float
) -> Assignments:
    """Compute the running sums of the rates, and the records. `@running` is NaN after a fault."""
    rates = [reaction.rate for reaction in model.reactions]
    totals = list(accumulate(rates))
    consumed_species = [
        s for s in model.species if any(r.change.get(s, 0) < 0 for r in model.reactions)
    ]
    checks = [fold_nodes("min", [*rates, *map(create_name, consumed_species)]) >= 0]
    checks += [
        create_call("finite", totals[-1]),
        *(create_call("eq", node, node) for node in records.values()),
    ]
    validity = create_call("if", fold_nodes("and", checks), 1, math.nan)
    outputs = {
        "@total": totals[-1],
        "@running": create_call("if", create_name("@time") <= duration, validity, 0),
    }
    return {**dict(zip(sums, totals, strict=True)), **records, **outputs}


@compile_cached(nogil=True)
def _simulate(
    step: int,
    block: Floats,
    history: Floats,
    margins: Floats,
    start: Floats,
    parameters: Floats,
    seeds: Ints,
    plan: Ints,
    rate: float,
    duration: float,
) -> tuple[int, int]:
    """Fill `margins`. Return the status, and the step count of the last group of lanes."""
    lanes, recorded, capacity = history.shape
    streams, parameter_offset = (
        np.empty((_STREAM_WORD_COUNT, lanes), np.uint64),
        len(block) - parameters.shape[1],
    )
    keys, buffer = np.empty(capacity, np.int64), np.empty((2, 1024))
    draws, waits, running = block[_DRAW], block[_WAIT], block[_RUNNING]
    steps = 0
    for first in range(0, len(margins), lanes):
        for lane in range(lanes):
            run = min(first + lane, len(margins) - 1)
            for word in range(_STREAM_WORD_COUNT):
                streams[word, lane] = _mix_splitmix64(
                    seeds[run] + np.uint64(word) * _SPLITMIX_INCREMENT
                )
            for row in range(len(block)):
                block[row, lane] = (
                    start[row]
                    if row < parameter_offset
                    else parameters[run, row - parameter_offset]
                )
        steps, running_count = 0, 1.0
        while running_count > 0:
            if steps == capacity:
                return _CAPACITY_EXCEEDED, steps
            execute(step, block)
            for row in range(recorded):
                for lane in range(lanes):
                    history[lane, row, steps] = block[_TIME + row, lane]
            _draw_variates(streams, np.uint64(2 * steps), draws, waits)
            steps, running_count = steps + 1, _sum_unordered(running)
        if running_count != 0:
            return _INVALID_STATE, steps
        for lane in range(min(lanes, len(margins) - first)):
            times, atoms = history[lane, 0], history[lane, 1:]
            events = np.searchsorted(times[:steps], duration, "right")
            count = compute_instants(times[:events], rate, atoms, keys)
            while not evaluate(plan, keys[:count], atoms, buffer, margins[first + lane :]):
                buffer = np.empty((2, 2 * buffer.shape[1]))
    return _COMPLETED, steps


@numba.njit(_nrt=False, fastmath={"reassoc"})  # type: ignore[untyped-decorator]
def _sum_unordered(values: Floats) -> float:
    """Add in any order, so that it vectorises."""
    total = 0.0
    for i in range(len(values)):
        total += values[i]
    return total


@numba.njit(_nrt=False, error_model="numpy", fastmath={"contract"})  # type: ignore[untyped-decorator]
def _draw_variates(streams: Ints, counter: np.uint64, draws: Floats, waits: Floats) -> None:
    """Draw a uniform and an exponential number in each lane.

    The loop must vectorise, so the logarithm is a series and integers are bit-cast to floats.

    numpy's generator cannot give each run its own stream within 20% of this CPU time. An SIR run
    takes 1.7 to 2.8 µs. Drawing from one shared `Generator` adds 12%, but makes results depend on
    the lane count and batch size. Setting its state for each run adds another 0.9 µs, for a total of
    45% to 70%.
    """
    for lane in range(len(draws)):
        a, b, c = streams[0, lane], streams[1, lane], streams[2, lane]
        first, a, b, c = _advance_sfc64(a, b, c, counter)
        second, a, b, c = _advance_sfc64(a, b, c, counter + np.uint64(1))
        streams[0, lane], streams[1, lane], streams[2, lane] = a, b, c
        draws[lane] = _mantissa_to_float(first >> np.uint64(12)) - 1
        bits = np.float64(2 - _mantissa_to_float(second >> np.uint64(12))).view(np.uint64)
        exponent = np.uint64(bits >> np.uint64(52) | _TWO_POW_52_BITS).view(np.float64) - (
            2.0**52 + 1023
        )
        mantissa = _mantissa_to_float(bits & np.uint64(2**52 - 1))
        s, series = (mantissa - math.sqrt(2)) / (mantissa + math.sqrt(2)), 0.0
        for coefficient in _ATANH_COEFFICIENTS:
            series = series * (s * s) + coefficient
        wait = -(exponent + 0.5) * math.log(2) - s * series
        waits[lane] = wait if wait > 1e-17 else 1e-17


@numba.njit  # type: ignore[untyped-decorator]
def _mantissa_to_float(fraction: np.uint64) -> np.float64:
    return np.uint64(fraction | _ONE_BITS).view(np.float64)


@numba.njit  # type: ignore[untyped-decorator]
def _advance_sfc64(
    a: np.uint64, b: np.uint64, c: np.uint64, counter: np.uint64
) -> tuple[np.uint64, ...]:
    """Return the output and the next state of Doty-Humphrey's SFC64, which needs no multiplication."""
    output, rotated = a + b + counter, c << np.uint64(24) | c >> np.uint64(40)
    return output, b ^ b >> np.uint64(11), c + (c << np.uint64(3)), rotated + output


@numba.njit  # type: ignore[untyped-decorator]
def _mix_splitmix64(state: np.uint64) -> np.uint64:
    """SplitMix64's output function (Steele, Lea and Flood)."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))
