"""Derivative-free fitting of the constants inside step functions, such as ``b`` in ``sign(x - b)``."""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations

import numpy as np

from ..machine.derivatives import compute_tree_jacobian
from ..machine.programs import Programs
from ..machine.tokens import Tokens, get_built_in_label, get_used_columns
from ..primitives.foreign import Foreign

STEP_FUNCTIONS = frozenset("sign floor if_then_else lt le gt ge".split())
GRID = np.linspace(-1, 1, 33)
ZOOM_FACTOR = 4.0
MAX_ZOOM_COUNT = 40
MAX_SWEEP_COUNT = 5
MAX_PAIRED_CONSTANT_COUNT = 6
MIN_RELATIVE_GAIN = 1e-9


def find_step_constants(formula: Tokens, X: np.ndarray) -> list[int]:
    """Return the node indices of the constants whose derivative is zero on every row because of a step function."""
    if not any(isinstance(token, Foreign) or get_built_in_label(token) in STEP_FUNCTIONS for token in formula):
        return []
    indices = [index for index, token in enumerate(formula) if isinstance(token, float)]
    has_derivative = compute_tree_jacobian(Programs.from_tokens([formula], keep_intermediates=True), X).any(axis=0)
    return [index for index, is_smooth in zip(indices, has_derivative) if not is_smooth]


def get_search_width(formula: Tokens, X: np.ndarray) -> float:
    """Return a width for `search_step_constants` that reaches a step anywhere in the range of the formula's inputs."""
    return float(np.ptp(X[:, get_used_columns(formula)], axis=0).max(initial=0.0))


def search_step_constants(
    compute_loss: Callable[[np.ndarray], float], values: np.ndarray, indices: Sequence[int], width: float
) -> np.ndarray:
    """Return ``values`` with the entries at ``indices`` moved to minimise a piecewise constant loss."""
    loss = compute_loss(values)
    for _ in range(MAX_SWEEP_COUNT):
        previous_loss = loss
        for direction in _generate_directions(len(values), indices):
            initial_width = max(width, np.abs(values[direction != 0]).max())
            values, loss = _search_line(compute_loss, values, loss, initial_width * direction)
        if not loss < previous_loss:
            break
    return values


def _generate_directions(size: int, indices: Sequence[int]) -> Iterator[np.ndarray]:
    """Yield each axis, and the diagonals of each pair: one edge of a pulse depends on its position and its width."""
    axes = [1.0 * (np.arange(size) == index) for index in indices]
    yield from axes
    if len(axes) <= MAX_PAIRED_CONSTANT_COUNT:
        for first, second in combinations(axes, 2):
            yield first + second
            yield first - second


def _search_line(
    compute_loss: Callable[[np.ndarray], float], values: np.ndarray, loss: float, step: np.ndarray
) -> tuple[np.ndarray, float]:
    """Evaluate ever finer grids around the best point, until a grid is too fine to move a step past any row."""
    for _ in range(MAX_ZOOM_COUNT):
        candidates = values + GRID[:, None] * step
        losses = np.array([compute_loss(candidate) for candidate in candidates])
        if np.allclose(losses, loss, rtol=MIN_RELATIVE_GAIN, atol=0):
            break
        best = int(np.argmin(losses))
        if losses[best] < loss * (1 - MIN_RELATIVE_GAIN):
            values, loss = candidates[best], float(losses[best])
        step = step / ZOOM_FACTOR
    return values, loss
