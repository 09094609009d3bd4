"""The layout of a block: a row for each value, and a column for each SIMD lane."""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum, auto
from typing import Any, NamedTuple

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from npm_monitor.expressions.expressions import Node, create_name
from npm_monitor.io.jit import compile_cached

LANES = 16
# Nothing allocates, so numba need not count references, which it does with slow atomic operations.
compile_kernel: Callable[[Callable[..., Any]], Any] = compile_cached(
    nogil=True, error_model="numpy", _nrt=False, forceinline=True
)


class Status(IntEnum):
    RUNNING = 0
    ENDED = 1  # blocked, in a model where that ends a run
    BLOCKED = 2
    DIVERGED = 3
    TOO_STIFF = 4
    UNBOUNDED = 5  # an event function could not be bounded away from 0 within a step
    INTEGRATION_UNCONVERGED = 6
    SEARCH_UNCONVERGED = 7


class Row(IntEnum):
    """The first rows of every block. Those from T on, and the model's next ones, go on the tape."""

    STEP = 0  # the proposed step size
    STEPS = auto()  # the number of attempts
    STATUS = auto()
    MARGIN = auto()
    OBJECTIVE = auto()  # the minimum of the term TARGET,
    OBJECTIVE_TIME = auto()  # and its location: as a time,
    OBJECTIVE_RECORD = auto()  # and as a fraction of the step in a record of the tape
    OBJECTIVE_FRACTION = auto()
    TOLERANCE = auto()  # of a step's error
    BOUND_TOLERANCE = auto()  # of a minimum within a step, relative to it
    DWELL = auto()
    MAX_STEP = auto()
    MARGIN_FLOOR = auto()  # a run stops when its margin is below this
    EXACT = auto()  # whether every term's minimum in every slot is located
    TARGET = auto()  # a term's index, or -1
    END = auto()  # of the slot
    ACTIVE = auto()
    PENDING = auto()  # whether a jump may be due
    FLAGGED = auto()  # whether the step needs inspection
    PROBE_START = auto()  # a part of the step, as fractions
    PROBE_END = auto()
    PROBE_VALUE = auto()  # at its end
    PROBE_BOUND = auto()  # a lower bound over it
    T = auto()
    H = auto()  # the size of the attempted step
    STOP = auto()  # the time that it could not pass
    FRACTION = auto()  # of the step that is taken; 0 if it is rejected
    CAUSE = auto()  # the index of the event that ends the step, or -1
    CROSSED = auto()  # whether the flow is discontinuous within the step
    JUMP = auto()  # the index of the jump or sampler that is applied, or -1
    SLOT = auto()
    RECORD = auto()  # the index of the tape's next record

    @property
    def key(self) -> str:
        return f"#{self.name.lower()}"

    @property
    def node(self) -> Node:
        return create_name(self.key)


class Function(IntEnum):
    """Indices of the compiled functions. One probe for each event function follows."""

    RESTART = 0
    JUMP = auto()
    ATTEMPT = auto()
    TRUNCATE = auto()
    COMMIT = auto()
    REVERSE_JUMP = auto()
    SEED = auto()
    REVERSE_STEP = auto()
    REVERSE_CROSSING = auto()
    PROBES = auto()


class Code(NamedTuple):
    """A compiled system: its functions, and the indices of its own rows."""

    addresses: Any  # by Function
    probe_inputs: Any  # for each event function the rows that its probe reads, padded with -1
    persistent_rows: Any  # the block's row for each row of the runs
    tape_end: int
    minima: int  # of each term in the slot
    levels: int  # for each event function: -inf, or the value below which it may fall in the step
    term_count: int
    margin_term_count: int
    adjoint_offset: int  # from a variable's row to its adjoint's
    adjoint_start: int  # the rows from here on belong to the backward pass


@compile_kernel
def is_any_above(block: Any, row: int, value: float) -> bool:
    found = False
    for lane in range(LANES):
        found |= block[row, lane] > value
    return found


@intrinsic  # type: ignore[untyped-decorator]
def copy_array(typing_context: Any, source: Any, destination: Any) -> Any:
    """In a kernel, copy a contiguous array to another of its size. A loop would not be vectorized."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pairs = zip(signature.args, args, strict=True)
        start, end = (context.make_array(kind)(context, builder, value) for kind, value in pairs)
        cgutils.raw_memcpy(builder, end.data, start.data, start.nitems, start.itemsize)

    assert source.layout == destination.layout == "C" and source.dtype == destination.dtype
    return types.void(source, destination), generate
