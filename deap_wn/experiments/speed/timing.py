"""Time and memory measurements for the speed study."""

import time
import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np

Row = dict[str, Any]

ROUND_COUNT = 12
"""The number of rounds of an interleaved measurement."""
ROUND_BUDGET_SECONDS = 0.03
"""The time budget of each function in one round."""


def measure_seconds(function: Callable[[], Any], budget: float = 0.3) -> float:
    """Return the minimum wall time of ``function`` over repeated calls that take ``budget`` seconds in total.

    At least five calls are made, unless the total exceeds ten times ``budget`` first.
    """
    durations: list[float] = []
    while sum(durations) < budget or (len(durations) < 5 and sum(durations) < 10 * budget):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return min(durations)


def measure_seconds_interleaved(*functions: Callable[[], Any]) -> list[float]:
    """Return each function's minimum wall time. Calls alternate, so drift in machine speed affects all equally."""
    durations = [
        [measure_seconds(function, ROUND_BUDGET_SECONDS) for function in functions] for _ in range(ROUND_COUNT)
    ]
    return np.min(durations, axis=0).tolist()


def measure_peak_megabytes(function: Callable[[], Any]) -> float:
    """Return a call's peak traced memory, including its result. Kernels do not allocate, so nothing is untraced."""
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def measure_time_and_memory(function: Callable[[], Any]) -> Row:
    # Measure memory first: the first call also compiles the kernels, so it must not be timed.
    megabytes = measure_peak_megabytes(function)
    return {"seconds": measure_seconds(function), "peak MB": megabytes}


def create_regression_data(row_count: int, input_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return X and y, where y is a smooth function of at most four inputs plus 10% noise."""
    rng = np.random.default_rng(0)
    X = rng.uniform(0.5, 3.0, (row_count, input_count))
    y = np.sin(2 * X[:, 0]) * X[:, 1 % input_count] + X[:, 2 % input_count] ** 2 / X[:, 3 % input_count]
    return X, y + 0.1 * y.std() * rng.standard_normal(row_count)
