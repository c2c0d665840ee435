"""Metrics and timing shared by the studies."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import sympy


def rmse(predicted: np.ndarray, y: np.ndarray) -> float:
    """Return the root mean squared error, or infinity if any prediction is not finite."""
    with np.errstate(over="ignore"):
        error = float(np.sqrt(np.mean((predicted - y) ** 2)))
    return np.inf if np.isnan(error) else error


def has_catastrophic_error(predicted: np.ndarray, y: np.ndarray, y_train: np.ndarray) -> bool:
    """Return whether any test prediction is NaN or has an absolute error above the range of `y_train` and `y`."""
    return not np.all(np.abs(predicted - y) <= np.ptp(np.concatenate([y_train, y])))


def count_sympy_nodes(expression: sympy.Expr) -> int:
    """Return the number of nodes in the sympy tree, a size that is comparable across libraries."""
    return sum(1 for _ in sympy.preorder_traversal(expression))


@contextmanager
def measure_elapsed_time() -> Iterator[dict[str, float]]:
    """Time a block. The yielded dict receives ``wall_seconds`` and ``cpu_seconds`` when the block exits."""
    seconds: dict[str, float] = {}
    wall_start = time.perf_counter()
    cpu_start = time.process_time()
    yield seconds
    seconds.update(wall_seconds=time.perf_counter() - wall_start, cpu_seconds=time.process_time() - cpu_start)
