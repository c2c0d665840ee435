"""The stack machine: it translates trees to instructions, and runs the instructions on tiles of rows.

A tree is given as two arrays in prefix order. ``symbols`` holds an opcode, `CONSTANT`, or ``FIRST_INPUT - column``;
``values`` holds each constant at its node's index. An instruction is ``(opcode, result, operand, ...)``, and ``pc``
is its index in ``code``. An operand is ``8 * index + kind``, and refers to a stack slot, an input column or a
constant: leaves are read in place, and a subtree of constants runs on one row.
A traced primitive is one node and several instructions. The numbers inside it are literals, which are never fitted.
"""

from typing import NamedTuple

import numpy as np

from ..primitives.lanes import WIDTH
from ..primitives.table import BUILT_INS, OPCODES
from .instructions import (
    call_python,
    compute_primitive,
    enclose_slopes,
    enclose_values,
    load_float,
    mark_failures,
    propagate_adjoints,
)
from .jit import kernel, shared_kernel, subroutine

TILE = 512
"""Rows per pass, chosen so that a tree's slots and inputs stay in the L1 cache."""
SLOT_LENGTH = TILE + WIDTH
"""Padded, because slots exactly one page apart would map to the same cache sets."""

CONSTANT = -1
FIRST_INPUT = -2
FIRST_FOREIGN = len(OPCODES)

# Operand kinds.
SLOT, INPUT, SCALAR_SLOT, SCALAR, UNUSED, LITERAL = 0, 1, 4, 5, 6, 7
_SCALAR_BIT = 4
"""Set in the operand kinds whose value is the same on every row."""

VALIDITY = 0
"""The slot that is 1 on each row, and becomes NaN on a row where a primitive raises."""
RESULT = 1
"""The slot of a tree's value."""

# The tasks that a kernel can request of a user primitive.
VALUES, PARTIALS, BOUNDS = range(3)

_COPY = OPCODES[BUILT_INS["pos"]]
_MULTIPLY = OPCODES[BUILT_INS["mul"]]
_RAISES = np.array([operation.raises is not None for operation in OPCODES])


class Machine(NamedTuple):
    """Translated trees and the buffers to run them. Not thread-safe."""

    code: np.ndarray
    starts: np.ndarray
    """The index of each tree's first instruction, followed by the total instruction count."""
    values: np.ndarray
    literals: np.ndarray
    stack: np.ndarray
    exchange: np.ndarray
    """The buffer for the arguments and results of user primitives that run in Python."""
    bridge: int
    """The ``id`` of the callback that runs those primitives."""


@subroutine
def _can_raise(opcode: int) -> bool:
    return opcode >= FIRST_FOREIGN or _RAISES[opcode]


@subroutine
def _emit_instruction(code: np.ndarray, pc: int, opcode: int, slot: int, first: int, second: int) -> int:
    code[pc, 0], code[pc, 1], code[pc, 2], code[pc, 3] = opcode, 8 * slot + SLOT, first, second
    for column in range(4, code.shape[1]):
        code[pc, column] = UNUSED
    return pc + 1


@kernel
def translate_trees(
    symbols: np.ndarray, ends: np.ndarray, headers: np.ndarray, steps: np.ndarray, keep_intermediates: bool,
    operand_stack: np.ndarray, code: np.ndarray, starts: np.ndarray,
) -> int:  # fmt: skip
    """Fill ``code`` and ``starts``. Return the slot count, or ``-1 - tree_index`` for a malformed tree.

    ``headers`` and ``steps`` are those of `Routines`. With ``keep_intermediates``, no slot is reused within a tree, as
    derivatives and intervals require. The last entry of the machine's ``values`` is 1, and initializes slot `VALIDITY`.
    """
    pc = 0
    first_node = 0
    slot_count = RESULT + 1
    for tree_index in range(len(ends)):
        starts[tree_index] = pc
        depth = 0
        next_slot = RESULT + 1
        can_fail = False
        for node in range(ends[tree_index] - 1, first_node - 1, -1):
            opcode = symbols[node]
            if opcode < 0:
                operand_stack[depth] = 8 * node + SCALAR if opcode == CONSTANT else 8 * (FIRST_INPUT - opcode) + INPUT
                depth += 1
                continue
            arity, first_step, step_count = headers[opcode, 0], headers[opcode, 1], headers[opcode, 2]
            if arity > depth:
                return -1 - tree_index
            if headers[opcode, 3] and not can_fail:
                can_fail = True
                pc = _emit_instruction(code, pc, _COPY, VALIDITY, 8 * len(symbols) + SCALAR, UNUSED)
            top = depth - 1
            depth = depth - arity
            # Each stack level alternates between two slots, so that a result never overwrites an argument that the
            # failure check still needs. A routine's intermediate steps use slots above the stack.
            result_slot = RESULT + 1 + 2 * depth
            if arity > 0 and operand_stack[depth] | _SCALAR_BIT == 8 * result_slot + SCALAR_SLOT:
                result_slot += 1
            for step in range(step_count):
                code[pc, 0] = steps[first_step + step, 0]
                kind = SLOT if keep_intermediates or _can_raise(code[pc, 0]) else SCALAR_SLOT
                for column in range(2, code.shape[1]):
                    operand = steps[first_step + step, column - 1]
                    if operand & 7 == INPUT:
                        operand = operand_stack[top - (operand >> 3)]
                    elif operand & 7 == SLOT:
                        operand = code[pc - step + (operand >> 3), 1]
                    code[pc, column] = operand
                    kind &= operand
                if keep_intermediates:
                    slot = next_slot
                elif step == step_count - 1:
                    slot = result_slot
                else:
                    slot = RESULT + 1 + 2 * (top + 2) + step
                next_slot += 1
                slot_count = max(slot_count, slot + 1)
                code[pc, 1] = 8 * slot + kind
                pc += 1
            operand_stack[depth] = code[pc - 1, 1]
            depth += 1
        if depth != 1:
            return -1 - tree_index
        if can_fail:
            pc = _emit_instruction(code, pc, _MULTIPLY, RESULT, operand_stack[0], 8 * VALIDITY + SLOT)
        elif pc == starts[tree_index]:
            pc = _emit_instruction(code, pc, _COPY, RESULT, operand_stack[0], UNUSED)
        else:
            code[pc - 1, 1] = 8 * RESULT + SLOT
        first_node = ends[tree_index]
    starts[len(ends)] = pc
    return slot_count


@subroutine
def _get_address(array: np.ndarray, row: int, offset: int) -> int:
    return np.int64(array.ctypes.data) + row * array.strides[0] + 8 * offset  # type: ignore[return-value]


@subroutine
def _get_base_addresses(machine: Machine, stack: np.ndarray, inputs: np.ndarray, offset: int) -> tuple[int, ...]:
    scalar_bases = _get_address(machine.values, 0, 0), _get_address(machine.literals, 0, 0)
    return (_get_address(stack, 0, 0), _get_address(inputs, 0, offset), inputs.strides[0]) + scalar_bases


@subroutine
def _locate_operand(operand: int, bases: tuple[int, ...]) -> int:
    stack, inputs, input_stride, values, literals = bases
    kind = operand & 7
    row_base = inputs if kind == INPUT else stack
    row_stride = input_stride if kind == INPUT else 8 * SLOT_LENGTH
    other_base = literals if kind == LITERAL else row_base
    base = values if kind == SCALAR else other_base
    stride = 8 if kind >= SCALAR else row_stride
    return base + (operand >> 3) * stride


@subroutine
def _locate_sources(code: np.ndarray, pc: int, bases: tuple[int, ...]) -> tuple[int, int, int]:
    return _locate_operand(code[pc, 2], bases), _locate_operand(code[pc, 3], bases), _locate_operand(code[pc, 4], bases)


@subroutine
def _get_scalar_flags(code: np.ndarray, pc: int) -> tuple[bool, bool, bool]:
    return code[pc, 2] & _SCALAR_BIT > 0, code[pc, 3] & _SCALAR_BIT > 0, code[pc, 4] & _SCALAR_BIT > 0


@subroutine
def _export_arguments(machine: Machine, pc: int, bases: tuple[int, ...], n: int, first_row: int) -> None:
    """Copy an instruction's arguments to ``machine.exchange[first_row:]``."""
    for argument in range(machine.code.shape[1] - 2):
        operand = machine.code[pc, 2 + argument]
        if operand != UNUSED:
            address = _locate_operand(operand, bases)
            stride = 0 if operand & _SCALAR_BIT else 8
            for i in range(n):
                machine.exchange[first_row + argument, i] = load_float(address + stride * i)


@shared_kernel
def run_forward_pass(
    machine: Machine, tree_index: int, inputs: np.ndarray, offset: int, n: int, out: np.ndarray
) -> None:
    """Write a tree's values on ``inputs[:, offset : offset + n]`` to ``out``, for n <= `TILE`.

    ``out`` replaces slot `RESULT`, and must be padded to a multiple of `WIDTH`.
    """
    code, stack = machine.code, machine.stack
    bases = _get_base_addresses(machine, stack, inputs, offset)
    for pc in range(machine.starts[tree_index], machine.starts[tree_index + 1]):
        opcode, slot = code[pc, 0], code[pc, 1] >> 3
        if opcode < FIRST_FOREIGN:
            target = _get_address(out, 0, 0) if slot == RESULT else _get_address(stack, slot, 0)
            sources = _locate_sources(code, pc, bases)
            scalar_flags = _get_scalar_flags(code, pc)
            compute_primitive(opcode, 1 if code[pc, 1] & _SCALAR_BIT else n, target, sources, scalar_flags)
            if _RAISES[opcode]:
                mark_failures(opcode, n, (target, _get_address(stack, VALIDITY, 0)), sources, scalar_flags)
        else:
            _export_arguments(machine, pc, bases, n, 0)
            call_python(machine.bridge, VALUES, opcode, n)
            for i in range(n):
                stack[slot, i] = machine.exchange[0, i]
                stack[VALIDITY, i] *= machine.exchange[1, i]


@subroutine
def _get_adjoint_row(operand: int, adjoint_rows: np.ndarray) -> int:
    """Return the row for an operand's adjoint: that of its slot or constant, or `VALIDITY`, which is never read."""
    kind, index = operand & 7, operand >> 3
    if kind == SLOT:
        return index
    return max(adjoint_rows[index], VALIDITY) if kind == SCALAR else VALIDITY


@shared_kernel
def run_backward_pass(
    machine: Machine, tree_index: int, inputs: np.ndarray, offset: int, n: int,
    adjoints: np.ndarray, adjoint_rows: np.ndarray,
) -> None:  # fmt: skip
    """Compute reverse-mode derivatives, directly after `run_forward_pass` with ``out=machine.stack[RESULT]``.

    The code requires ``keep_intermediates=True``. ``adjoints[RESULT]`` times the derivative with respect to the
    constant at ``node`` is written to ``adjoints[adjoint_rows[node]]``, a row after the slots. ``adjoint_rows`` is
    negative for fixed constants.
    """
    code, stack = machine.code, machine.stack
    bases = _get_base_addresses(machine, stack, inputs, offset)
    for pc in range(machine.starts[tree_index + 1] - 1, machine.starts[tree_index] - 1, -1):
        opcode, slot = code[pc, 0], code[pc, 1] >> 3
        if opcode < FIRST_FOREIGN:
            targets = (
                _get_address(adjoints, _get_adjoint_row(code[pc, 2], adjoint_rows), 0),
                _get_address(adjoints, _get_adjoint_row(code[pc, 3], adjoint_rows), 0),
                _get_address(adjoints, _get_adjoint_row(code[pc, 4], adjoint_rows), 0),
            )
            node = _get_address(stack, slot, 0), _get_address(adjoints, slot, 0)
            propagate_adjoints(opcode, n, node, _locate_sources(code, pc, bases), _get_scalar_flags(code, pc), targets)
        else:
            _export_arguments(machine, pc, bases, n, 0)
            call_python(machine.bridge, PARTIALS, opcode, n)
            for argument in range(code.shape[1] - 2):
                row = _get_adjoint_row(code[pc, 2 + argument], adjoint_rows)
                for i in range(n):
                    adjoints[row, i] = adjoints[slot, i] * machine.exchange[argument, i]


@shared_kernel
def run_on_boxes(
    machine: Machine, tree_index: int, lows: np.ndarray, highs: np.ndarray, n: int, upper: np.ndarray
) -> None:
    """Run interval arithmetic on n <= `TILE` boxes. Lower bounds go to the stack, and upper bounds to ``upper``."""
    code, lower = machine.code, machine.stack
    low_bases = _get_base_addresses(machine, lower, lows, 0)
    high_bases = _get_base_addresses(machine, upper, highs, 0)
    for pc in range(machine.starts[tree_index], machine.starts[tree_index + 1]):
        opcode, slot = code[pc, 0], code[pc, 1] >> 3
        if opcode < FIRST_FOREIGN:
            targets = _get_address(lower, slot, 0), _get_address(upper, slot, 0)
            low_sources, high_sources = _locate_sources(code, pc, low_bases), _locate_sources(code, pc, high_bases)
            enclose_values(opcode, n, targets, low_sources, high_sources, _get_scalar_flags(code, pc))
        else:
            _export_arguments(machine, pc, low_bases, n, 0)
            _export_arguments(machine, pc, high_bases, n, code.shape[1] - 2)
            call_python(machine.bridge, BOUNDS, opcode, n)
            for i in range(n):
                lower[slot, i], upper[slot, i] = machine.exchange[0, i], machine.exchange[1, i]


@subroutine
def _locate_slopes(operand: int, column: int, slopes: np.ndarray) -> tuple[int, int]:
    kind, index = operand & 7, operand >> 3
    if kind == SLOT:
        row = index
    elif kind == INPUT and index == column:
        row = len(slopes[0]) - 1
    else:
        row = len(slopes[0]) - 2
    return _get_address(slopes[0], row, 0), _get_address(slopes[1], row, 0)


@shared_kernel
def run_slopes_on_boxes(
    machine: Machine, tree_index: int, lows: np.ndarray, highs: np.ndarray, n: int, upper: np.ndarray,
    column: int, slopes: np.ndarray,
) -> None:  # fmt: skip
    """Bound each slot's slope along input ``column``, directly after `run_on_boxes`. The code must not call Python.

    ``slopes`` is indexed by (low or high, slot, box). After the slots, it has a row of zeros and a row of ones.
    """
    code, lower = machine.code, machine.stack
    low_bases = _get_base_addresses(machine, lower, lows, 0)
    high_bases = _get_base_addresses(machine, upper, highs, 0)
    for pc in range(machine.starts[tree_index], machine.starts[tree_index + 1]):
        slot = code[pc, 1] >> 3
        value_bounds = _get_address(lower, slot, 0), _get_address(upper, slot, 0)
        node = value_bounds + _locate_slopes(code[pc, 1], column, slopes)
        argument_slopes = (
            _locate_slopes(code[pc, 2], column, slopes)
            + _locate_slopes(code[pc, 3], column, slopes)
            + _locate_slopes(code[pc, 4], column, slopes)
        )
        low_sources, high_sources = _locate_sources(code, pc, low_bases), _locate_sources(code, pc, high_bases)
        enclose_slopes(code[pc, 0], n, node, low_sources, high_sources, _get_scalar_flags(code, pc), argument_slopes)


@subroutine
def copy_values(source: np.ndarray, target: np.ndarray, n: int) -> None:
    for i in range(np.uint64(n)):  # Unsigned, because the check for negative indices would prevent vectorization.
        target[i] = source[i]


@kernel
def run_on_table(
    machine: Machine, first_tree: int, end_tree: int, X: np.ndarray, used_columns: np.ndarray,
    block: np.ndarray, out: np.ndarray, out_offset: int,
) -> None:  # fmt: skip
    """Write the values of the trees in ``range(first_tree, end_tree)`` on the rows of ``X`` to ``out[:, out_offset:]``.

    ``X`` may have any memory layout: its ``used_columns`` are gathered into ``block``, once for all trees.
    If ``block`` holds more inputs than ``X``, the machine's last trees compute the extra ones.
    """
    block_length = block.shape[1] // TILE * TILE
    input_count = X.shape[1]
    tree_count = len(machine.starts) - 1
    for start in range(0, X.shape[0], block_length):
        row_count = min(block_length, X.shape[0] - start)
        for offset in range(0, row_count, TILE):
            n = min(TILE, row_count - offset)
            for column in used_columns:
                copy_values(X[start + offset :, column], block[column][offset:], n)
            for column in range(input_count, len(block)):
                run_forward_pass(machine, tree_count - len(block) + column, block, offset, n, block[column][offset:])
        for tree_index in range(first_tree, end_tree):
            for offset in range(0, row_count, TILE):
                n = min(TILE, row_count - offset)
                target = out[tree_index - first_tree][out_offset + start + offset :]
                if n % WIDTH == 0:
                    run_forward_pass(machine, tree_index, block, offset, n, target)
                else:
                    run_forward_pass(machine, tree_index, block, offset, n, machine.stack[RESULT])
                    copy_values(machine.stack[RESULT], target, n)
