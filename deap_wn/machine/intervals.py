"""Interval arithmetic: bounds on a tree's values over a box of inputs, and whether the tree may have a pole.

Built-in and traced primitives have interval rules. Primitives that run in Python are only sampled, which can miss a
pole. The guard and `compute_bounds` accept such estimates, because a search could otherwise never use those primitives.
Bounds that are reported to the user come from `compute_proven_bounds`, which accepts none.
"""

import numpy as np

from ..primitives.foreign import Foreign
from ..primitives.operation import Operation
from ..primitives.steps import collect_steps, is_step
from .interpreter import RESULT, SLOT_LENGTH, Machine, run_on_boxes
from .jit import kernel
from .programs import Programs, allocate_aligned, to_padded_columns
from .subdivision import Subboxes, enclose_by_subdivision
from .tokens import Token, Tokens, expand_traced_value, fold_tree, get_used_columns

_MAX_BOX_COUNT = 256
"""The number of subboxes for tight bounds. It must not exceed `TILE`."""


@kernel
def _enclose_trees(machine: Machine, subboxes: Subboxes, upper: np.ndarray, out: np.ndarray) -> None:
    for tree_index in range(out.shape[1]):
        out[0, tree_index], out[1, tree_index] = enclose_by_subdivision(machine, tree_index, subboxes, upper)


def compute_all_bounds(programs: Programs, box: np.ndarray) -> np.ndarray:
    """Return each tree's lower and upper bound on ``box``, with shape (2, trees); NaN if it may have a pole."""
    if not programs.keep_intermediates:
        programs = Programs(programs.symbols, programs.values, programs.ends, programs.foreign, keep_intermediates=True)
    out = np.empty((2, len(programs)))
    upper = allocate_aligned(programs.slot_count, SLOT_LENGTH, np.empty)
    _enclose_trees(programs.machine, Subboxes.from_box(box), upper, out)
    return out


def compute_bounds(tokens: Tokens, low: np.ndarray, high: np.ndarray) -> tuple[float, float]:
    """Return `compute_all_bounds` for one tree. With a primitive that runs in Python, it is only an estimate."""
    lower, upper = compute_all_bounds(
        Programs.from_tokens([tokens], keep_intermediates=True), np.array([low, high], dtype=float)
    )[:, 0].tolist()
    return lower, upper


def _compute_tight_bounds(tokens: Tokens, low: np.ndarray, high: np.ndarray) -> tuple[float, float]:
    """Tighten the bounds by bisecting the box, unverified subboxes first; `compute_bounds` stops at a proof."""
    program = Programs.from_tokens([tokens], keep_intermediates=True)
    columns = get_used_columns(tokens)
    lows, highs = np.array([low], dtype=float), np.array([high], dtype=float)
    widths = np.where(highs[0] > lows[0], highs[0] - lows[0], np.inf)[columns]
    while True:
        upper_stack = allocate_aligned(program.slot_count, SLOT_LENGTH)
        run_on_boxes(program.machine, 0, to_padded_columns(lows), to_padded_columns(highs), len(lows), upper_stack)
        lower, upper = program.machine.stack[RESULT, : len(lows)], upper_stack[RESULT, : len(lows)]
        is_unverified = np.isnan(lower)
        to_split = np.flatnonzero(is_unverified | ~is_unverified.any())[: _MAX_BOX_COUNT - len(lows)]
        if not columns or len(to_split) == 0:
            return (
                compute_bounds(tokens, low, high) if is_unverified.any() else (float(lower.min()), float(upper.max()))
            )
        axes = np.array(columns)[np.argmax((highs - lows)[to_split][:, columns] / widths, axis=1)]
        midpoints = (lows[to_split, axes] + highs[to_split, axes]) / 2
        lows, highs = np.vstack([lows, lows[to_split]]), np.vstack([highs, highs[to_split]])
        highs[to_split, axes] = lows[np.arange(-len(to_split), 0), axes] = midpoints


def _has_untraced_primitive(tokens: Tokens) -> bool:
    return any(isinstance(token, Foreign) and token.trace is None for token in set(tokens))


def compute_proven_bounds(tokens: Tokens, low: np.ndarray, high: np.ndarray) -> tuple[float, float]:
    """Return rigorous bounds. They are NaN if a primitive that runs in Python has a non-constant argument."""
    if _has_untraced_primitive(tokens):
        tokens = fold_constants(tokens)
    if _has_untraced_primitive(tokens):
        return np.nan, np.nan
    tight_bounds = _compute_tight_bounds(tokens, low, high)
    if np.isfinite(tight_bounds[0]) and _has_masked_pole(tokens, low, high):
        return np.nan, np.nan
    return tight_bounds


def _has_masked_pole(tokens: Tokens, low: np.ndarray, high: np.ndarray) -> bool:
    """Return whether a traced primitive has a divisor that crosses zero.

    ``a / b if abs(b) > 0.001 else 1`` has finite bounds on small boxes, but so high a spike counts as a pole.
    """
    if not any(isinstance(token, Foreign) for token in tokens) or np.isfinite(compute_bounds(tokens, low, high)[0]):
        return False
    quotients: list[Tokens] = []

    def collect_quotients(token: Token, arguments: list[Tokens]) -> Tokens:
        subtree = sum(arguments, (token,))
        if isinstance(token, Foreign) and (trace := token.trace):
            divisions = [
                traced_step for traced_step in collect_steps(trace.value) if is_step(traced_step, "div", "inv")
            ]
            if divisions and np.isnan(compute_bounds(subtree, low, high)[0]):
                quotients.extend(expand_traced_value(division, arguments) for division in divisions)
        return subtree

    fold_tree(tokens, collect_quotients)
    return any(np.isnan(_compute_tight_bounds(quotient, low, high)[0]) for quotient in quotients)


def fold_constants(tokens: Tokens) -> Tokens:
    """Replace each subtree that has no input by its value, even if that is not finite."""

    def fold_node(token: Token, arguments: list[Tokens]) -> Tokens:
        subtree = sum(arguments, (token,))
        if isinstance(token, Operation) and all(isinstance(argument[0], float) for argument in arguments):
            return (float(Programs.from_tokens([subtree]).predict(np.zeros((1, 1)))[0, 0]),)
        return subtree

    return fold_tree(tokens, fold_node)
