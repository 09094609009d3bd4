"""Compile assignments of expressions to machine code that numba kernels call.

The code works on a block: a C-contiguous float array with a row for each name and a column for each
SIMD lane. Kernels take the code's address as an argument, so numba compiles them once for all models.
Names become row numbers, so nothing that a user wrote reaches the compiler as text.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import llvmlite
from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic

from npm_monitor.expressions.expressions import Node, find_names, walk
from npm_monitor.io.cache import load_or_compute
from npm_monitor.simulation.lowering import Lowering

# Simultaneous assignments: each reads the rows as they were before any of them.
Assignments = Mapping[str, Node]
_SIGNATURE = ir.FunctionType(ir.VoidType(), [ir.IntType(8).as_pointer()])
_INDEX = ir.IntType(64)
_MAX_NARROW_CONSTANT_COUNT = 100  # above this, loading constants costs more than spilling registers


class Program:
    """Functions over one layout of rows, each a sequence of parts. Keep it alive while they run.

    Unless `exact`, operations may be fused or replaced by faster ones that round differently.
    With `use_float32` the block is float32, and otherwise float64.
    """

    def __init__(
        self,
        rows: Sequence[str],
        functions: Mapping[str, Sequence[Assignments]],
        lanes: int,
        exact: bool = False,
        use_float32: bool = False,
    ) -> None:
        self.rows = {name: index for index, name in enumerate(rows)}
        self.lanes, self._exact = lanes, exact
        self._element_type, element_size = (
            (ir.FloatType(), 4) if use_float32 else (ir.DoubleType(), 8)
        )
        register_size = 64 if binding.get_host_cpu_features().get("avx512f") else 32  # bytes
        self._register_lanes = min(lanes, register_size // element_size)
        module = ir.Module()
        parts = {id(part): part for function in functions.values() for part in function}
        lowered = {key: self._lower_part(module, part) for key, part in parts.items()}
        for index, function in enumerate(functions.values()):
            builder = ir.IRBuilder(
                ir.Function(module, _SIGNATURE, f"f{index}").append_basic_block()
            )
            for part in function:
                builder.call(lowered[id(part)], builder.function.args)
            builder.ret_void()
        self._engine, self._code = _load_engine(str(module))
        self.addresses: dict[str, int] = {
            name: self._engine.get_function_address(f"f{index}")
            for index, name in enumerate(functions)
        }

    def _lower_part(self, module: Any, part: Assignments) -> Any:
        function = ir.Function(module, _SIGNATURE, module.get_unique_name("part"))
        function.linkage = "internal"
        function.attributes.add("noinline")  # merged parts spill too
        builder = ir.IRBuilder(function.append_basic_block())
        # Vectors wider than a register spill to the stack, but load each constant only once.
        constant_count = sum(node.op == "number" for node in walk(*part.values()))
        width = self.lanes if constant_count > _MAX_NARROW_CONSTANT_COUNT else self._register_lanes
        vector = ir.VectorType(self._element_type, width)
        block = builder.bitcast(function.args[0], vector.as_pointer())
        with _emit_loop(builder, self.lanes // width) as offset:
            self._emit_assignments(
                builder, builder.gep(block, [offset], inbounds=True), vector, part
            )
        builder.ret_void()
        return function

    def _emit_assignments(self, builder: Any, vectors: Any, vector: Any, part: Assignments) -> None:
        def get_row_pointer(name: str) -> Any:
            index = self.rows[name] * self.lanes // vector.count
            return builder.gep(vectors, [_INDEX(index)], inbounds=True)

        lowering = Lowering(
            builder,
            vector,
            lambda name: builder.load(get_row_pointer(name), align=4),
            part.values(),
            self._exact,
        )
        input_names, deferred = find_names(*part.values()), []
        for name, node in part.items():
            if name in input_names:
                deferred.append((name, lowering.emit_expression(node)))
            else:
                builder.store(lowering.emit_expression(node), get_row_pointer(name), align=4)
        for name, value in deferred:
            builder.store(value, get_row_pointer(name), align=4)


@contextmanager
def _emit_loop(builder: Any, count: int) -> Iterator[Any]:
    """Repeat the instructions that are built inside, and yield their counter."""
    entry_block, body, exit_block = (
        builder.block,
        builder.append_basic_block(),
        builder.append_basic_block(),
    )
    builder.branch(body)
    builder.position_at_end(body)
    counter = builder.phi(_INDEX)
    yield counter
    counter.add_incoming(_INDEX(0), entry_block)
    counter.add_incoming(next_counter := builder.add(counter, _INDEX(1)), body)
    builder.cbranch(builder.icmp_signed("<", next_counter, _INDEX(count)), body, exit_block)
    builder.position_at_end(exit_block)


def _load_engine(source: str) -> tuple[Any, bytes]:
    """Return an engine and the code that it runs, compiled now or taken from the user's cache."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    cpu, features = binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
    target = binding.Target.from_default_triple()
    machine = target.create_target_machine(cpu, features, opt=2, jit=True)

    def compile_object() -> Any:
        module = binding.parse_assembly(source)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(1))
        passes.getModulePassManager().run(module, passes)
        return machine.emit_object(module)

    code = load_or_compute(
        f"{llvmlite.__version__} {cpu} {features} {source}", ".o", compile_object
    )
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine, code


@intrinsic  # type: ignore[untyped-decorator]
def execute(typing_context: Any, address: Any, block: Any) -> Any:
    """In a numba kernel, `execute(address, block)` runs a program's function on a block."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(signature.args[1])(context, builder, args[1]).data
        function = builder.inttoptr(args[0], _SIGNATURE.as_pointer())
        builder.call(function, [builder.bitcast(data, _SIGNATURE.args[0])])

    return types.void(types.int64, block), generate
