"""The machine's instructions: a switch over the table of primitives, with a vector loop in each case.

Operands are raw addresses of rows of float64. A row is read and written in vectors of `WIDTH` elements,
so every buffer is padded to a multiple of `WIDTH`.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from ..primitives.lanes import DOUBLE, FLOATS, WIDTH, Lanes, where
from ..primitives.operation import BuiltIn
from ..primitives.slope_rules import apply_chain_rule, get_slope_rule
from ..primitives.table import FAN_OUT, OPCODES

_INDEX = ir.IntType(64)
intrinsic: Callable[..., Callable[..., Any]] = (
    extending.intrinsic
)  # Callers omit the first argument, the typing context.


class _Row:
    """A row of floats in memory. If ``is_scalar`` is true at run time, a single float is broadcast."""

    def __init__(self, builder: ir.IRBuilder, address: ir.Value, is_scalar: ir.Value | None = None) -> None:
        self.builder = builder
        self.start = builder.inttoptr(address, FLOATS.as_pointer())
        self.stride = _INDEX(1)
        if is_scalar is not None:
            value = builder.load(builder.inttoptr(address, DOUBLE.as_pointer()))
            broadcast = ir.Constant(FLOATS, None)
            for lane in range(WIDTH):
                broadcast = builder.insert_element(broadcast, value, _INDEX(lane))
            buffer = cgutils.alloca_once(builder, FLOATS)
            builder.store(broadcast, buffer)
            self.start = builder.select(is_scalar, buffer, self.start)
            self.stride = builder.select(is_scalar, _INDEX(0), self.stride)

    def _get_pointer(self, step: ir.Value) -> ir.Value:
        return self.builder.gep(self.start, [self.builder.mul(step, self.stride)])

    def __getitem__(self, step: ir.Value) -> Lanes:
        return Lanes(self.builder, self.builder.load(self._get_pointer(step), align=8))

    def __setitem__(self, step: ir.Value, lanes: Lanes) -> None:
        self.builder.store(lanes.value, self._get_pointer(step), align=8)


def _unpack_rows(builder: ir.IRBuilder, *tuples: ir.Value) -> list[_Row]:
    """Return the rows at a tuple of addresses. An optional second tuple holds their scalar flags."""
    return [_Row(builder, *fields) for fields in zip(*(cgutils.unpack_tuple(builder, t) for t in tuples))]


@contextmanager
def _emit_vector_loop(builder: ir.IRBuilder, n: ir.Value) -> Iterator[ir.Value]:
    """Emit a loop over the vector steps for n >= 1 elements. Unrolling is disabled because it spills registers."""
    entry = builder.block
    body = builder.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    step = builder.phi(_INDEX)
    step.add_incoming(_INDEX(0), entry)
    yield step
    next_step = builder.add(step, _INDEX(1))
    end = builder.append_basic_block()
    step.add_incoming(next_step, builder.block)
    back_edge = builder.cbranch(builder.icmp_signed("<", builder.mul(next_step, _INDEX(WIDTH)), n), body, end)
    hint = builder.module.add_metadata([body.name, builder.module.add_metadata(["llvm.loop.unroll.disable"])])
    hint.operands = (hint, hint.operands[1])  # LLVM requires loop metadata to refer to itself.
    back_edge.set_metadata("llvm.loop", hint)
    builder.position_at_end(end)


def _emit_switch(builder: ir.IRBuilder, opcode: ir.Value, get_rule: Callable[[BuiltIn], Any]) -> Iterator[BuiltIn]:
    """Emit a switch on ``opcode`` with one case per distinct rule. The caller fills each case as it is yielded."""
    end = builder.append_basic_block()
    switch = builder.switch(opcode, end)
    blocks: dict[Any, ir.Block] = {}
    for operation, code in OPCODES.items():
        key = get_rule(operation), operation.arity
        if key not in blocks:
            blocks[key] = builder.append_basic_block()
            builder.position_at_end(blocks[key])
            yield operation
            builder.branch(end)
        switch.add_case(code, blocks[key])
    builder.position_at_end(end)


def _define_intrinsic(emit_body: Callable[..., None], *argument_types: Any) -> tuple[Any, Callable[..., Any]]:
    def codegen(context: Any, builder: ir.IRBuilder, _signature: Any, arguments: list[ir.Value]) -> Any:
        emit_body(builder, *arguments)
        return context.get_dummy_value()

    return types.void(*argument_types), codegen


@intrinsic
def compute_primitive(_context: Any, opcode: Any, n: Any, target: Any, sources: Any, scalar_flags: Any) -> Any:
    """Write a primitive's values on ``n`` rows to ``target``, which may be one of the ``sources``."""

    def emit_body(builder: ir.IRBuilder, opcode: Any, n: Any, target: Any, sources: Any, scalar_flags: Any) -> None:
        result = _Row(builder, target)
        operands = _unpack_rows(builder, sources, scalar_flags)
        for operation in _emit_switch(builder, opcode, lambda operation: operation.kernel):
            with _emit_vector_loop(builder, n) as i:
                result[i] = operation.kernel(*(operand[i] for operand in operands[: operation.arity]))

    return _define_intrinsic(emit_body, opcode, types.int64, target, sources, scalar_flags)


@intrinsic
def mark_failures(_context: Any, opcode: Any, n: Any, targets: Any, sources: Any, scalar_flags: Any) -> Any:
    """Set the validity to NaN on the rows where the primitive raises. ``targets`` is (result, validity)."""

    def emit_body(builder: ir.IRBuilder, opcode: Any, n: Any, targets: Any, sources: Any, scalar_flags: Any) -> None:
        result, validity = _unpack_rows(builder, targets)
        operands = _unpack_rows(builder, sources, scalar_flags)
        for operation in _emit_switch(builder, opcode, lambda operation: operation.raises):
            if operation.raises:
                with _emit_vector_loop(builder, n) as i:
                    failed = operation.raises(result[i], *(operand[i] for operand in operands[: operation.arity]))
                    validity[i] = where(failed, math.nan, validity[i])

    return _define_intrinsic(emit_body, opcode, types.int64, targets, sources, scalar_flags)


@intrinsic
def propagate_adjoints(
    _context: Any, opcode: Any, n: Any, node: Any, sources: Any, scalar_flags: Any, targets: Any
) -> Any:
    """Apply the chain rule: from ``node``, which is (value, adjoint), write each argument's adjoint to ``targets``."""

    def emit_body(
        builder: ir.IRBuilder, opcode: Any, n: Any, node: Any, sources: Any, scalar_flags: Any, targets: Any
    ) -> None:
        result, adjoint = _unpack_rows(builder, node)
        operands = _unpack_rows(builder, sources, scalar_flags)
        adjoints = _unpack_rows(builder, targets)
        for operation in _emit_switch(builder, opcode, lambda operation: operation.partials):
            with _emit_vector_loop(builder, n) as i:
                outer = adjoint[i]
                partials = operation.partials(result[i], *(operand[i] for operand in operands[: operation.arity]))
                for target, partial in zip(adjoints, partials):
                    if operation is FAN_OUT:
                        target[i] = target[i] + outer
                    else:
                        # A zero adjoint, as in an untaken branch, stays zero even if the partial is not finite.
                        target[i] = where(outer == 0.0, 0.0, outer * partial)

    return _define_intrinsic(emit_body, opcode, types.int64, node, sources, scalar_flags, targets)


@intrinsic
def enclose_values(_context: Any, opcode: Any, n: Any, targets: Any, lows: Any, highs: Any, scalar_flags: Any) -> Any:
    """Write a primitive's bounds on ``n`` boxes. Both are NaN if either, or a strict argument's, is not finite."""

    def emit_body(
        builder: ir.IRBuilder, opcode: Any, n: Any, targets: Any, lows: Any, highs: Any, scalar_flags: Any
    ) -> None:
        low, high = _unpack_rows(builder, targets)
        operands = list(zip(_unpack_rows(builder, lows, scalar_flags), _unpack_rows(builder, highs, scalar_flags)))
        for operation in _emit_switch(builder, opcode, lambda operation: operation.interval):
            with _emit_vector_loop(builder, n) as i:
                intervals = [(a[i], b[i]) for a, b in operands[: operation.arity]]
                endpoints = operation.interval(*intervals)
                zero_or_nan = sum(
                    a * 0.0 + b * 0.0 for a, b in ((endpoints, *intervals) if operation.strict else (endpoints,))
                )
                low[i], high[i] = endpoints[0] + zero_or_nan, endpoints[1] + zero_or_nan

    return _define_intrinsic(emit_body, opcode, types.int64, targets, lows, highs, scalar_flags)


@intrinsic
def enclose_slopes(
    _context: Any, opcode: Any, n: Any, node: Any, lows: Any, highs: Any, scalar_flags: Any, slopes: Any
) -> Any:  # fmt: skip
    """Apply the chain rule to intervals on ``n`` boxes.

    ``node`` is (value low, value high, slope low, slope high), and the last two are written.
    ``slopes`` holds the low and high of each argument's slope in turn.
    """

    def emit_body(builder: ir.IRBuilder, opcode: Any, n: Any, node: Any, *arguments: Any) -> None:
        lows, highs, scalar_flags, slopes = arguments
        value_low, value_high, slope_low, slope_high = _unpack_rows(builder, node)
        slope_rows = _unpack_rows(builder, slopes)
        operands = list(zip(_unpack_rows(builder, lows, scalar_flags), _unpack_rows(builder, highs, scalar_flags)))
        for operation in _emit_switch(builder, opcode, get_slope_rule):
            with _emit_vector_loop(builder, n) as i:
                intervals = [(a[i], b[i]) for a, b in operands[: operation.arity]]
                argument_slopes = [(slope_rows[2 * k][i], slope_rows[2 * k + 1][i]) for k in range(operation.arity)]
                slope_low[i], slope_high[i] = apply_chain_rule(
                    operation, (value_low[i], value_high[i]), intervals, argument_slopes
                )

    return _define_intrinsic(emit_body, opcode, types.int64, node, lows, highs, scalar_flags, slopes)


@intrinsic
def load_float(_context: Any, address: Any) -> Any:
    def codegen(_context: Any, builder: ir.IRBuilder, _signature: Any, arguments: list[ir.Value]) -> Any:
        return builder.load(builder.inttoptr(arguments[0], DOUBLE.as_pointer()))

    return types.float64(address), codegen


@intrinsic
def call_python(_context: Any, callable_id: Any, task: Any, opcode: Any, n: Any) -> Any:
    """Acquire the GIL and call the object whose ``id`` is ``callable_id``. Exceptions propagate out of the kernel."""

    def codegen(context: Any, builder: ir.IRBuilder, _signature: Any, arguments: list[ir.Value]) -> Any:
        api = context.get_python_api(builder)
        gil = api.gil_ensure()
        boxed = [api.long_from_longlong(argument) for argument in arguments[1:]]
        result = api.call_function_objargs(builder.inttoptr(arguments[0], api.pyobj), boxed)
        for reference in (*boxed, result):
            api.decref(reference)
        api.gil_release(gil)
        with builder.if_then(cgutils.is_null(builder, result), likely=False):
            context.call_conv.return_exc(builder)
        return context.get_dummy_value()

    return types.void(*[types.int64] * 4), codegen
