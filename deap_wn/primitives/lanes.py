"""SIMD arithmetic, written as ordinary Python.

A function of `Lanes` runs once, while numba compiles a kernel, and emits vector instructions.
numba has no vector ``sin`` or ``exp``, and its loop vectoriser can fail silently.
With explicit vectors, every primitive is vectorised, with IEEE semantics and no ``fastmath``.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils

WIDTH = 16
"""Rows per vector. LLVM splits a vector among as many processor registers as necessary."""

DOUBLE = ir.DoubleType()
FLOATS = ir.VectorType(DOUBLE, WIDTH)
INTEGERS = ir.VectorType(ir.IntType(64), WIDTH)
_INTEGER_THRESHOLD = 2.0**52
"""Every float of at least this magnitude is an integer."""


def _create_binary_operator(instruction: str, reflected: bool = False) -> Callable[[Lanes, Lanes | float], Lanes]:
    def emit_instruction(self: Lanes, other: Lanes | float) -> Lanes:
        operands = (self.value, self.broadcast(other).value)
        return self.wrap(getattr(self.builder, instruction)(*(operands[::-1] if reflected else operands)))

    return emit_instruction


def _create_comparison(relation: str) -> Callable[[Lanes, Any], Any]:
    def emit_comparison(self: Lanes, other: Lanes | float) -> Lanes:
        # As in Python, only != is true for NaN.
        compare = self.builder.fcmp_unordered if relation == "!=" else self.builder.fcmp_ordered
        return self.wrap(compare(relation, self.value, self.broadcast(other).value))

    return emit_comparison


class Lanes:
    """`WIDTH` floats, integers or booleans in a register."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder = builder
        self.value = value

    def wrap(self, value: ir.Value) -> Lanes:
        return Lanes(self.builder, value)

    def broadcast(self, other: Lanes | float) -> Lanes:
        """Return ``other`` as `Lanes`. A number is converted to the element type of ``self``."""
        return other if isinstance(other, Lanes) else self.wrap(ir.Constant(self.value.type, [other] * WIDTH))

    __add__ = _create_binary_operator("fadd")
    __radd__ = _create_binary_operator("fadd", reflected=True)
    __sub__ = _create_binary_operator("fsub")
    __rsub__ = _create_binary_operator("fsub", reflected=True)
    __mul__ = _create_binary_operator("fmul")
    __rmul__ = _create_binary_operator("fmul", reflected=True)
    __truediv__ = _create_binary_operator("fdiv")
    __rtruediv__ = _create_binary_operator("fdiv", reflected=True)
    __and__ = _create_binary_operator("and_")
    __or__ = _create_binary_operator("or_")
    __xor__ = _create_binary_operator("xor")
    __lshift__ = _create_binary_operator("shl")
    __rshift__ = _create_binary_operator("lshr")
    add_integer = _create_binary_operator("add")
    subtract_integer = _create_binary_operator("sub")
    __lt__, __le__, __gt__, __ge__ = map(_create_comparison, ("<", "<=", ">", ">="))
    __eq__ = _create_comparison("==")
    __ne__ = _create_comparison("!=")

    def __neg__(self) -> Lanes:
        return self.wrap(self.builder.fneg(self.value))

    def __invert__(self) -> Lanes:
        return self.wrap(self.builder.not_(self.value))

    def __abs__(self) -> Lanes:
        return _call_intrinsic("fabs", self)

    def to_bits(self) -> Lanes:
        return self.wrap(self.builder.bitcast(self.value, INTEGERS))

    def to_floats(self) -> Lanes:
        return self.wrap(self.builder.bitcast(self.value, FLOATS))


def _call_intrinsic(name: str, first: Lanes, *rest: Lanes | float) -> Lanes:
    values = [first.value, *(first.broadcast(other).value for other in rest)]
    signature = ir.FunctionType(FLOATS, [FLOATS] * len(values))
    function = cgutils.get_or_insert_function(first.builder.module, signature, f"llvm.{name}.v{WIDTH}f64")
    return first.wrap(first.builder.call(function, values))


def sqrt(x: Lanes) -> Lanes:
    return _call_intrinsic("sqrt", x)


def floor(x: Lanes) -> Lanes:
    """Computed by addition, since before SSE4.1 ``llvm.floor`` is a library call for each lane."""
    nearest = copysign(where(abs(x) < _INTEGER_THRESHOLD, (abs(x) + _INTEGER_THRESHOLD) - _INTEGER_THRESHOLD, x), x)
    return nearest - where(nearest > x, 1.0, 0.0)


def copysign(magnitude: Lanes, sign: Lanes) -> Lanes:
    return _call_intrinsic("copysign", magnitude, sign)


@cache
def has_fused_multiply_add() -> bool:
    """Return whether the processor that numba compiles for can multiply and add with one rounding."""
    product_minus_one = numba.njit(fastmath={"contract"})(lambda a, b: a * b - 1.0)
    return bool(product_minus_one(1 + 2.0**-30, 1 - 2.0**-30))


def multiply_add(a: Lanes, b: Lanes | float, c: Lanes | float) -> Lanes:
    """Return ``a * b + c``, with one rounding only if the processor supports it: emulation is 100 times slower."""
    return _call_intrinsic("fma", a, b, c) if has_fused_multiply_add() else a * b + c


def where(mask: Lanes, if_true: Lanes | float, if_false: Lanes | float) -> Lanes:
    prototype = mask.wrap(ir.Constant(FLOATS, None))
    return mask.wrap(
        mask.builder.select(mask.value, prototype.broadcast(if_true).value, prototype.broadcast(if_false).value)
    )


def clamp_max(x: Lanes, limit: Lanes | float) -> Lanes:
    """Return the smaller of ``x`` and ``limit``, or ``x`` if either is NaN."""
    return where(x > limit, limit, x)


def clamp_min(x: Lanes, limit: Lanes | float) -> Lanes:
    """Return the larger of ``x`` and ``limit``, or ``x`` if either is NaN."""
    return where(x < limit, limit, x)


def is_finite(x: Lanes) -> Lanes:
    return abs(x) < float("inf")


def polynomial(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    """Evaluate by Horner's rule. ``coefficients`` starts with the constant term."""
    total = x.broadcast(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = multiply_add(total, x, coefficient)
    return total


def libm(name: str, *arguments: Lanes) -> Lanes:
    """Call the C library's function ``name`` on each lane."""
    builder = arguments[0].builder
    signature = ir.FunctionType(DOUBLE, [DOUBLE] * len(arguments))
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    results = cgutils.alloca_once_value(builder, ir.Constant(FLOATS, None))
    with cgutils.for_range(builder, ir.IntType(32)(WIDTH)) as lane:
        result = builder.call(function, [builder.extract_element(a.value, lane.index) for a in arguments])
        builder.store(builder.insert_element(builder.load(results), result, lane.index), results)
    return Lanes(builder, builder.load(results))


def where_unlikely(mask: Lanes, compute_if_true: Callable[[], Lanes], if_false: Lanes) -> Lanes:
    """Like `where`, but the code of ``compute_if_true`` runs only if ``mask`` is true in some lane."""
    builder = mask.builder
    result = cgutils.alloca_once_value(builder, if_false.value)
    packed = builder.bitcast(mask.value, ir.IntType(WIDTH))
    with builder.if_then(cgutils.is_not_null(builder, packed), likely=False):
        builder.store(where(mask, compute_if_true(), if_false).value, result)
    return mask.wrap(builder.load(result))
