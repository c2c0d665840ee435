"""Box subdivision, to prove the absence of poles where one pass of interval arithmetic cannot.

Bounds are loose where an input occurs twice: those of ``x*x - x + 1`` include zero on a wide box, but on no narrow one.
An unverified box is therefore split, depth first, into `WIDTH` subboxes, which one vector pass evaluates together.
"""

import math
from typing import NamedTuple

import numpy as np

from ..primitives.lanes import WIDTH
from .interpreter import INPUT, RESULT, SLOT, VALIDITY, Machine, run_on_boxes
from .jit import subroutine

_MAX_DEPTH = 3
"""The maximum nesting of splits, which limits the work on a true pole."""
_MAX_SPLIT_COUNT = 48
"""The maximum total of splits, which limits the work on loose bounds."""
_BISECTION_COUNT = WIDTH.bit_length() - 1
_VERIFIED = -1


class Subboxes(NamedTuple):
    """A box, and buffers for its subboxes. Not thread-safe."""

    endpoints: np.ndarray
    """Indexed by (depth, low or high, input, subbox). Depth 0 is the original box."""
    failed_pcs: np.ndarray
    """Indexed by (depth, subbox): the first instruction without finite bounds there, or `_VERIFIED`."""

    @classmethod
    def from_box(cls, box: np.ndarray) -> Subboxes:
        endpoints = np.empty((1 + _MAX_DEPTH, *box.shape, WIDTH))
        endpoints[0] = box[:, :, None]
        return cls(endpoints, np.empty((1 + _MAX_DEPTH, WIDTH), np.int64))


@subroutine
def _find_failed_pc(machine: Machine, tree_index: int, subbox: int) -> int:
    # Untaken branches count too: a division that is cut off near zero is bounded on small subboxes, but has a spike.
    for pc in range(machine.starts[tree_index], machine.starts[tree_index + 1]):
        if math.isnan(machine.stack[machine.code[pc, 1] >> 3, subbox]):
            return pc
    return _VERIFIED


@subroutine
def _find_unverified_subbox(failed_pcs: np.ndarray) -> int:
    """Return the index of the first unverified subbox, or `WIDTH` if there is none."""
    subbox = 0
    while subbox < WIDTH and failed_pcs[subbox] == _VERIFIED:
        subbox += 1
    return subbox


@subroutine
def _select_input(machine: Machine, tree_index: int, failed_pc: int, endpoints: np.ndarray, depth: int) -> int:
    """Return the input of greatest relative width that occurs twice in the subtree of ``failed_pc``; -1 if none."""
    code = machine.code
    seen_mask = 0
    selected = -1
    max_relative_width = 0.0
    first_slot = len(machine.stack)
    for pc in range(failed_pc, machine.starts[tree_index] - 1, -1):
        if pc < failed_pc and VALIDITY < code[pc, 1] >> 3 < first_slot:
            break
        for operand in code[pc, 2:]:
            kind, index = operand & 7, operand >> 3
            if kind == SLOT:
                first_slot = min(first_slot, index)
            elif kind == INPUT:
                width = endpoints[depth, 1, index, 0] - endpoints[depth, 0, index, 0]
                full_width = endpoints[0, 1, index, 0] - endpoints[0, 0, index, 0]
                if seen_mask >> (index & 63) & 1 and width > max_relative_width * full_width:
                    selected = index
                    max_relative_width = width / full_width
                seen_mask |= 1 << (index & 63)
    return selected


@subroutine
def _split_box(
    machine: Machine, tree_index: int, failed_pc: int, endpoints: np.ndarray, depth: int, parent: int
) -> bool:
    """Split subbox ``parent`` of ``depth - 1`` into ``endpoints[depth]``. Return False if no split can help."""
    for pc in range(machine.starts[tree_index], machine.starts[tree_index + 1]):
        for operand in machine.code[pc, 2:]:
            for subbox in range(WIDTH if operand & 7 == INPUT else 0):
                for side in range(2):
                    endpoints[depth, side, operand >> 3, subbox] = endpoints[depth - 1, side, operand >> 3, parent]
    for bisection in range(_BISECTION_COUNT):
        column = _select_input(machine, tree_index, failed_pc, endpoints, depth)
        if column < 0:
            return False
        for subbox in range(WIDTH):
            midpoint = endpoints[depth, 0, column, subbox] / 2 + endpoints[depth, 1, column, subbox] / 2
            endpoints[depth, subbox >> bisection & 1, column, subbox] = midpoint
    return True


@subroutine
def _has_sign_change(machine: Machine, failed_pc: int, upper: np.ndarray) -> bool:
    """Return whether the last computed argument of ``failed_pc`` provably crosses zero, which indicates a pole."""
    slot = VALIDITY
    for operand in machine.code[failed_pc, 2:]:
        slot = operand >> 3 if operand & 7 == SLOT else slot
    has_positive = has_negative = False
    for subbox in range(WIDTH if slot != VALIDITY else 0):
        has_positive = has_positive or machine.stack[slot, subbox] > 0
        has_negative = has_negative or upper[slot, subbox] < 0
    return has_positive and has_negative


@subroutine
def enclose_by_subdivision(
    machine: Machine, tree_index: int, subboxes: Subboxes, upper: np.ndarray
) -> tuple[float, float]:
    """Return a tree's bounds on the box, or NaN if it may have a pole. ``upper`` is a buffer as large as the stack."""
    endpoints, failed_pcs = subboxes
    run_on_boxes(machine, tree_index, endpoints[0, 0], endpoints[0, 1], 1, upper)
    if not math.isnan(machine.stack[RESULT, 0]):
        return machine.stack[RESULT, 0], upper[RESULT, 0]
    low, high = math.inf, -math.inf
    depth, parent = 0, 0
    failed_pcs[0, 0] = _find_failed_pc(machine, tree_index, 0)
    for _ in range(_MAX_SPLIT_COUNT):
        failed_pc = failed_pcs[depth, parent]
        failed_pcs[depth, parent] = _VERIFIED
        depth += 1
        if depth > _MAX_DEPTH or not _split_box(machine, tree_index, failed_pc, endpoints, depth, parent):
            break
        run_on_boxes(machine, tree_index, endpoints[depth, 0], endpoints[depth, 1], WIDTH, upper)
        for subbox in range(WIDTH):
            failed_pcs[depth, subbox] = _find_failed_pc(machine, tree_index, subbox)
            if failed_pcs[depth, subbox] == _VERIFIED:
                low, high = min(low, machine.stack[RESULT, subbox]), max(high, upper[RESULT, subbox])
        if _find_unverified_subbox(failed_pcs[depth]) < WIDTH and _has_sign_change(machine, failed_pc, upper):
            break
        while depth and _find_unverified_subbox(failed_pcs[depth]) == WIDTH:
            depth -= 1
        if depth == 0:
            return low, high
        parent = _find_unverified_subbox(failed_pcs[depth])
    return math.nan, math.nan
