"""Proofs that a tree's value, or its slope along an input, stays on one side of a limit throughout a box.

Interval arithmetic is loose on a wide box, so an unverified box is bisected, depth first. One vector pass evaluates
the halves along every input, and the bisection that improves the bounds most is selected.
"""

import math
from typing import NamedTuple

import numpy as np

from .interpreter import FIRST_FOREIGN, RESULT, SLOT_LENGTH, TILE, Machine, run_on_boxes, run_slopes_on_boxes
from .jit import kernel, subroutine
from .programs import Programs, allocate_aligned

VALUE = -1
"""The ``column`` of a claim about the tree's value instead of a slope."""
_MAX_DEPTH = 48
_MAX_BISECTION_COUNT = 400
_MIN_GAIN = 0.01
"""If no bisection closes this fraction of the gap, the widest input is bisected: the bounds of a periodic function
improve only after several bisections."""
_UNBOUNDED = -1e300


class Claim(NamedTuple):
    """The claim ``sign * (quantity - limit) >= 0``. The quantity is the slope along ``column``, or see `VALUE`."""

    column: int
    sign: float
    limit: float


class _Workspace(NamedTuple):
    columns: np.ndarray
    """The inputs that may be bisected."""
    subboxes: np.ndarray
    """A stack of unverified boxes, indexed by (level, low or high, input). Level 0 is the original box."""
    depths: np.ndarray
    lanes: np.ndarray
    """Indexed by (low or high, input, lane). Lanes 2k and 2k + 1 are a subbox's halves along ``columns[k]``, and the
    next lane after all halves is the subbox itself."""
    upper: np.ndarray
    slopes: np.ndarray
    margins: np.ndarray
    """Bounds on ``sign * (quantity - limit)``, indexed by (low or high, lane)."""


@subroutine
def _copy_box(source: np.ndarray, target: np.ndarray) -> None:
    for side in range(2):
        for column in range(source.shape[1]):
            target[side, column] = source[side, column]


@subroutine
def _narrow_to_worst_face(machine: Machine, sign: float, workspace: _Workspace, subbox: np.ndarray) -> None:
    """Along each input in which the tree is monotonic, shrink ``subbox`` to the face that has the extreme value."""
    lows, highs = workspace.lanes[0], workspace.lanes[1]
    _copy_box(subbox, workspace.lanes[:, :, 0])
    run_on_boxes(machine, 0, lows, highs, 1, workspace.upper)
    for column in workspace.columns:
        if subbox[0, column] < subbox[1, column] and not math.isnan(machine.stack[RESULT, 0]):
            run_slopes_on_boxes(machine, 0, lows, highs, 1, workspace.upper, column, workspace.slopes)
            is_increasing = workspace.slopes[0, RESULT, 0] >= 0
            is_decreasing = workspace.slopes[1, RESULT, 0] <= 0
            if is_increasing or is_decreasing:
                subbox[0, column] = subbox[1, column] = subbox[int(is_increasing != (sign > 0)), column]


@subroutine
def _evaluate_bisections(machine: Machine, claim: Claim, workspace: _Workspace, subbox: np.ndarray) -> None:
    """Fill ``workspace.lanes`` and ``workspace.margins``."""
    lanes = workspace.lanes
    lane_count = 2 * len(workspace.columns) + 1
    for lane in range(lane_count):
        _copy_box(subbox, lanes[:, :, lane])
    for k, column in enumerate(workspace.columns):
        low, high = subbox[0, column], subbox[1, column]
        # A product or a power may equal the limit at zero, which is provable only if zero is an endpoint.
        split_point = 0.0 if low < 0 < high else min(max(low / 2 + high / 2, low), high)
        lanes[1, column, 2 * k] = lanes[0, column, 2 * k + 1] = split_point
    run_on_boxes(machine, 0, lanes[0], lanes[1], lane_count, workspace.upper)
    lows, highs = machine.stack[RESULT], workspace.upper[RESULT]
    if claim.column != VALUE:
        run_slopes_on_boxes(machine, 0, lanes[0], lanes[1], lane_count, workspace.upper, claim.column, workspace.slopes)
        lows, highs = workspace.slopes[0, RESULT], workspace.slopes[1, RESULT]
    for lane in range(lane_count):
        endpoints = claim.sign * (lows[lane] - claim.limit), claim.sign * (highs[lane] - claim.limit)
        is_defined = not math.isnan(machine.stack[RESULT, lane])
        workspace.margins[0, lane] = max(min(endpoints), _UNBOUNDED) if is_defined else _UNBOUNDED
        workspace.margins[1, lane] = max(endpoints) if is_defined else math.inf


@subroutine
def _select_bisection(workspace: _Workspace, subbox: np.ndarray) -> int:
    """Return the index in ``workspace.columns`` of the input to bisect."""
    low_margins = workspace.margins[0]
    box = workspace.subboxes[0]
    best, best_gap = -1, (1 - _MIN_GAIN) * 2 * low_margins[2 * len(workspace.columns)]
    widest, max_width = 0, 0.0
    for k, column in enumerate(workspace.columns):
        gap = min(low_margins[2 * k], 0.0) + min(low_margins[2 * k + 1], 0.0)
        width = (subbox[1, column] - subbox[0, column]) / (box[1, column] - box[0, column])
        if gap > best_gap:
            best, best_gap = k, gap
        if width > max_width:
            widest, max_width = k, width
    return widest if best < 0 else best


@kernel
def _find_unverified_level(machine: Machine, claim: Claim, workspace: _Workspace) -> int:
    """Return the level in ``workspace.subboxes`` of a box on which ``claim`` is false or unproved; 0 if none."""
    top = 1
    low_margins = workspace.margins[0]
    parent_lane = 2 * len(workspace.columns)
    for _ in range(_MAX_BISECTION_COUNT):
        subbox = workspace.subboxes[top]
        depth = workspace.depths[top] + 1
        if claim.column == VALUE:
            _narrow_to_worst_face(machine, claim.sign, workspace, subbox)
        _evaluate_bisections(machine, claim, workspace, subbox)
        if low_margins[parent_lane] < 0 and (workspace.margins[1, parent_lane] < 0 or depth > _MAX_DEPTH):
            break
        top -= 1
        first_lane = 2 * _select_bisection(workspace, subbox)
        # Push the worse half last, so that a false claim is refuted early.
        worse_lane = first_lane + (low_margins[first_lane + 1] < low_margins[first_lane])
        for lane in (worse_lane ^ 1, worse_lane):
            if low_margins[parent_lane] < 0 and low_margins[lane] < 0:
                top += 1
                workspace.depths[top] = depth
                _copy_box(workspace.lanes[:, :, lane], workspace.subboxes[top])
        if top == 0:
            break
    return top


def find_unverified_point(program: Programs, box: np.ndarray, claim: Claim) -> np.ndarray | None:
    """Return None if the tree is finite and ``claim`` holds throughout ``box``, or else a point where the proof fails.

    ``program`` is one tree with ``keep_intermediates=True``. The proof fails if any primitive runs in Python.
    """
    if program.code[: program.starts[1], 0].max() >= FIRST_FOREIGN:
        return box[0]
    columns = program.get_used_columns()[: TILE // 2 - 1]
    if len(columns) == 0:
        columns = np.zeros(1, np.int64)
    lane_count = 2 * len(columns) + 1
    subboxes = np.empty((_MAX_DEPTH + 3, *box.shape))
    subboxes[:2] = box
    depths = np.zeros(len(subboxes), np.int64)
    lanes, slopes = (
        allocate_aligned(2 * n, lane_count).reshape(2, n, -1) for n in (box.shape[1], program.slot_count + 2)
    )
    slopes[:, -1] = 1.0
    upper = allocate_aligned(program.slot_count, SLOT_LENGTH, np.empty)
    workspace = _Workspace(columns, subboxes, depths, lanes, upper, slopes, np.empty((2, lane_count)))
    level = _find_unverified_level(program.machine, claim, workspace)
    return (subboxes[level] / 2).sum(axis=0) if level else None
