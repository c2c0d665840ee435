"""Callbacks from kernels to Python for the values, derivatives and bounds of untraced user primitives."""

import itertools
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ..primitives.foreign import Foreign
from .interpreter import BOUNDS, FIRST_FOREIGN, PARTIALS, TILE


class Bridge:
    """The callback that evaluates user primitives. Arguments and results pass through the ``exchange`` buffer."""

    def __init__(self, operations: Sequence[Foreign], max_arity: int) -> None:
        self.operations = operations = tuple(operations)
        self.exchange = np.empty((2 * max_arity, TILE))

        # Subtrees recur within a population, so most calls are cache hits.
        @lru_cache(maxsize=2048)
        def evaluate_cached(index: int, n: int, arguments: bytes) -> tuple[np.ndarray, np.ndarray | float]:
            return operations[index](np.frombuffer(arguments).reshape(-1, n))

        self._evaluate_cached = evaluate_cached

    def __call__(self, task: int, opcode: int, n: int) -> None:
        operation = self.operations[opcode - FIRST_FOREIGN]
        arguments = self.exchange[: operation.arity, :n]
        if task == PARTIALS:
            arguments[:] = _compute_central_differences(operation, arguments)
        elif task == BOUNDS:
            highs = self.exchange[len(self.exchange) // 2 :][: operation.arity, :n]
            self.exchange[:2, :n] = _estimate_bounds(operation, arguments, highs)
        else:
            values, validity = self._evaluate_cached(opcode - FIRST_FOREIGN, n, arguments.tobytes())
            self.exchange[0, :n] = values
            self.exchange[1, :n] = validity


@np.errstate(all="ignore")
def _compute_central_differences(operation: Foreign, arguments: np.ndarray) -> np.ndarray:
    partials = np.zeros_like(arguments)
    for index in (i for i, kind in enumerate(operation.kinds) if kind == "float"):
        step = np.zeros_like(arguments)
        step[index] = 6e-6 * np.maximum(np.abs(arguments[index]), 1e-3)
        partials[index] = (operation(arguments + step)[0] - operation(arguments - step)[0]) / (2 * step[index])
    return partials


@np.errstate(all="ignore")
def _estimate_bounds(operation: Foreign, lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
    """Return the extreme values over each box's endpoints, midpoint and point nearest zero. They are not rigorous."""
    points = np.stack([lows, highs, (lows + highs) / 2, np.clip(0.0, lows, highs)], axis=1)
    grid = np.array(list(itertools.product(range(4), repeat=min(operation.arity, 3))), dtype=int)
    samples = np.array([points[i, grid[:, i % 3]].ravel() for i in range(operation.arity)])
    values = operation(samples.reshape(operation.arity, len(grid) * lows.shape[1]))[0].reshape(len(grid), -1)
    is_finite = np.isfinite(values).all(axis=0) & np.isfinite(points).all(axis=(0, 1))
    return np.where(is_finite, [values.min(axis=0), values.max(axis=0)], np.nan)
