"""Expression nodes to LLVM instructions on SIMD vectors, with the semantics of `evaluation`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from llvmlite import ir

from npm_monitor.expressions.expressions import Node, walk

Value = Any  # llvmlite has no types
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_INTRINSICS = {"abs": "fabs"} | {
    op: op for op in ("sqrt", "floor", "ceil", "log", "log10", "log2", "pow")
}
_SINE_COEFFICIENTS = [
    (-1) ** k / math.factorial(2 * k + 1) for k in range(10)
]  # to 3e-16 within +-pi/2
_FLOAT32_SINE_TERMS = 6  # to 6e-8
_EXP_COEFFICIENTS = [1 / math.factorial(k) for k in range(13)]  # to 2e-16 within +-ln(2)/2
_PI_RESIDUAL = 1.2246467991473532e-16  # pi - math.pi


class Lowering:
    """Emits nodes into one function. It also implements those of `operations`."""

    def __init__(
        self,
        builder: Any,
        vector: Any,
        load: Callable[[str], Value],
        roots: Iterable[Node],
        exact: bool,
    ):
        self._builder, self._type, self._lanes, self._load = builder, vector, vector.count, load
        self._float: np.finfo[Any] = np.finfo("f4" if vector.element == ir.FloatType() else "f8")
        self._values: dict[Node, Value] = {}
        self._conditions: dict[Node, tuple[Value, Value]] = {}  # true, and unknown (NaN)
        # Multiplying by a reciprocal is faster, but these operations would magnify its rounding error.
        discontinuous_ops = ("floor", "ceil", *_COMPARISONS)
        self._fast_math = not exact
        self._exact_nodes = {
            arg for node in walk(*roots) if node.op in discontinuous_ops for arg in node.args
        }

    def emit_expression(self, root: Node) -> Value:
        for node in walk(root, known=self._values):
            self._values[node] = self._emit_node(node, [self._values[arg] for arg in node.args])
        return self._values[root]

    def _emit_node(self, node: Node, args: list[Value]) -> Value:
        b, constant = self._builder, self._create_constant
        match node.op:
            case "number":
                return constant(node.value)
            case "name":
                return self._load(node.value)
            case "add" | "sub" | "mul":
                return getattr(b, f"f{node.op}")(
                    *args, flags=["contract"] if self._fast_math else []
                )
            case "div":
                return b.fdiv(
                    *args,
                    flags=["arcp"] if self._fast_math and node not in self._exact_nodes else [],
                )
            case "neg":
                return b.fneg(*args)
            case "min" | "max":
                if node.args[1].op == "number":  # first, where it needs no test for NaN
                    args.reverse()
                first = b.fcmp_ordered("<" if node.op == "min" else ">", *args)
                return b.select(b.or_(first, self._is_nan(args[0])), *args)
            case "minimum" | "maximum":
                return b.select(b.fcmp_ordered("<" if node.op == "minimum" else ">", *args), *args)
            case "select":
                return b.select(self._get_condition(node.args[0])[0], args[1], args[2])
            case "sign":
                one = self._emit_intrinsic("copysign", constant(1), args[0])
                return b.select(b.fcmp_ordered("!=", args[0], constant(0)), one, args[0])
            case "if":
                true, unknown = self._get_condition(node.args[0])
                return b.select(unknown, constant(math.nan), b.select(true, args[1], args[2]))
            case "lt" | "le" | "eq" | "ne" | "and" | "or" | "not" | "finite":
                true, unknown = self._conditions[node] = self._emit_predicate(node, args)
                return b.select(
                    unknown, constant(math.nan), b.select(true, constant(1), constant(0))
                )
            case "pow" if node.args[1].op == "number" and node.args[1].value in range(2, 9):
                product = args[0]
                for _ in range(int(node.args[1].value) - 1):
                    product = b.fmul(product, args[0])
                return product
            case "sin" | "cos":
                return self._emit_sine(args[0], 0.5 if node.op == "cos" else 0)
            case "exp":
                return self._emit_exponential(args[0])
            case op if op in _INTRINSICS:
                return self._emit_intrinsic(_INTRINSICS[op], *args)
        return self._emit_scalar_calls(node.op, args)

    def _emit_predicate(self, node: Node, args: list[Value]) -> tuple[Value, Value]:
        b = self._builder
        if node.op in _COMPARISONS:
            return b.fcmp_ordered(_COMPARISONS[node.op], *args), b.fcmp_unordered("uno", *args)
        if node.op == "finite":
            true = b.fcmp_ordered(
                "<", self._emit_intrinsic("fabs", *args), self._create_constant(math.inf)
            )
            return true, b.xor(true, true)
        true, unknown = zip(*map(self._get_condition, node.args), strict=True)
        if node.op == "not":
            return b.not_(*true), unknown[0]
        return (b.and_ if node.op == "and" else b.or_)(*true), b.or_(*unknown)

    def _get_condition(self, node: Node) -> tuple[Value, Value]:
        if node in self._conditions:
            return self._conditions[node]
        value = self._values[node]
        return self._builder.fcmp_ordered("!=", value, self._create_constant(0)), self._is_nan(
            value
        )

    # The C library is scalar, so the most common functions are polynomials on whole vectors.

    def _emit_sine(self, x: Value, shift: float) -> Value:
        """Return sin(x + shift * pi)."""
        b, constant = self._builder, self._create_constant
        half_periods = self._emit_intrinsic(
            "floor", self._emit_fma(x, constant(1 / math.pi), constant(shift + 0.5))
        )
        offset = b.fsub(half_periods, constant(shift))
        pi = self._round_to_dtype(math.pi)
        remainder = self._emit_fma(offset, constant(-pi), x)
        remainder = self._emit_fma(offset, constant(pi - math.pi - _PI_RESIDUAL), remainder)
        odd = self._emit_fma(
            self._emit_intrinsic("floor", b.fmul(half_periods, constant(0.5))),
            constant(-2),
            half_periods,
        )
        signed = b.fmul(remainder, self._emit_fma(odd, constant(-2), constant(1)))
        coefficients = _SINE_COEFFICIENTS[: _FLOAT32_SINE_TERMS if self._float.bits == 32 else None]
        return b.fmul(signed, self._emit_polynomial(coefficients, b.fmul(remainder, remainder)))

    def _emit_exponential(self, x: Value) -> Value:
        b, constant = self._builder, self._create_constant
        power = self._emit_intrinsic(
            "floor", self._emit_fma(x, constant(1 / math.log(2)), constant(0.5))
        )
        series = self._emit_polynomial(
            _EXP_COEFFICIENTS, self._emit_fma(power, constant(-math.log(2)), x)
        )
        # Adding 2**mantissa_bits leaves the biased exponent in the low bits, ready for the shift.
        mantissa_bits, bias = self._float.nmant, self._float.maxexp - 1
        integers = ir.VectorType(ir.IntType(self._float.bits), self._lanes)
        bits = b.bitcast(b.fadd(power, constant(2.0**mantissa_bits + bias)), integers)
        scale = b.bitcast(
            b.shl(bits, ir.Constant(integers, [mantissa_bits] * self._lanes)), self._type
        )
        underflows = b.fcmp_ordered("<", power, constant(1 - bias))
        result = b.select(underflows, constant(0), b.fmul(series, scale))
        return b.select(b.fcmp_ordered(">", power, constant(bias)), constant(math.inf), result)

    def _emit_polynomial(self, coefficients: list[float], x: Value) -> Value:
        total = self._create_constant(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            total = self._emit_fma(total, x, self._create_constant(coefficient))
        return total

    def _emit_scalar_calls(self, function: str, args: list[Value]) -> Value:
        b, result = self._builder, self._create_constant(0)
        callee = self._declare_function(
            function + "f" * (self._float.bits == 32), self._type.element, len(args)
        )
        for lane in (ir.Constant(ir.IntType(32), lane) for lane in range(self._lanes)):
            scalar = b.call(callee, [b.extract_element(arg, lane) for arg in args])
            result = b.insert_element(result, scalar, lane)
        return result

    def _emit_fma(self, a: Value, b: Value, c: Value) -> Value:
        return self._emit_intrinsic("fmuladd", a, b, c)

    def _emit_intrinsic(self, function: str, *args: Value) -> Value:
        name = f"llvm.{function}.v{self._lanes}f{self._float.bits}"
        callee = self._declare_function(name, self._type, len(args))
        return self._builder.call(callee, args)

    def _declare_function(self, function: str, value_type: Any, arity: int) -> Value:
        module = self._builder.module
        if function not in module.globals:
            ir.Function(module, ir.FunctionType(value_type, [value_type] * arity), function)
        return module.globals[function]

    def _is_nan(self, value: Value) -> Value:
        return self._builder.fcmp_unordered("uno", value, value)

    def _create_constant(self, value: float) -> Value:
        return self._type([self._type.element(self._round_to_dtype(value))] * self._lanes)

    def _round_to_dtype(self, value: float) -> float:
        with np.errstate(over="ignore"):
            return float(self._float.dtype.type(value))
