"""A ground-truth formula, and the data from which a search must recover it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...formulas.model import Model

DEFAULT_ROW_COUNT = 1000
MAX_TARGET = float(np.finfo(np.float32).max)
"""As in SRSD, a row is redrawn if its target overflows single precision."""
MAX_BATCH_COUNT = 1000

Sampler = Callable[[np.random.Generator, int], np.ndarray]
"""Draws a given number of values of one input."""


class Problem(NamedTuple):
    """The search receives `X` and `y`. Its formula is compared with the ground truth at `points`."""

    ground_truth: Model
    X: pd.DataFrame
    y: np.ndarray
    points: np.ndarray
    is_measured: bool = False
    spans_decades: bool = False


ProblemFactory = Callable[[float, int], Problem]
"""Creates a problem from the noise level, as a fraction of the target's root mean square, and the instance number."""


def uniform(low: float, high: float) -> Sampler:
    return lambda rng, count: rng.uniform(low, high, count)


def log_uniform(low: float, high: float) -> Sampler:
    return lambda rng, count: low * (high / low) ** rng.random(count)


def integer(low: float, high: float) -> Sampler:
    """Return a sampler of integers from `low` (inclusive) to `high` (exclusive)."""
    return lambda rng, count: rng.integers(int(low), int(high), count).astype(float)


def simulated(
    formula: str, inputs: dict[str, Sampler], noise: float, instance: int, row_count: int = DEFAULT_ROW_COUNT
) -> Problem:
    """Create a problem on randomly drawn rows, which depend on `instance` but not on `noise`."""
    ground_truth = Model.from_text(formula, list(inputs))
    rng = np.random.default_rng(instance)
    X = np.empty((0, len(inputs)))
    for _ in range(MAX_BATCH_COUNT):
        batch = np.column_stack([sampler(rng, row_count) for sampler in inputs.values()])
        X = np.vstack([X, batch[np.abs(ground_truth.predict(batch)) <= MAX_TARGET]])
        if len(X) >= row_count:
            return _create_noisy_problem(ground_truth, X[:row_count], noise, rng)
    raise ValueError(f"{formula} is finite on fewer than {row_count} rows in {MAX_BATCH_COUNT} batches of its inputs.")


def create_problem_on_rows(formula: str, X: pd.DataFrame, noise: float, instance: int) -> Problem:
    """Create a problem on the rows `X`. Only the noise depends on `instance`."""
    ground_truth = Model.from_text(formula, list(X.columns))
    return _create_noisy_problem(ground_truth, X.to_numpy(float), noise, np.random.default_rng(instance))


def _create_noisy_problem(ground_truth: Model, X: np.ndarray, noise: float, rng: np.random.Generator) -> Problem:
    y_true = ground_truth.predict(X)
    y = rng.normal(y_true, noise * np.sqrt(np.mean(y_true**2)))
    return Problem(ground_truth, pd.DataFrame(X, columns=list(ground_truth.names)), y, X)


def create_measured_problem(formula: str, X: pd.DataFrame, y: pd.Series, spans_decades: bool = False) -> Problem:
    """Create a problem from measured data, without adding noise.

    The table may have too few rows to distinguish formulas, so they are compared at interpolated points.
    """
    ground_truth = Model.from_text(formula, list(X.columns))
    rows = X.to_numpy(float)
    frame = pd.DataFrame(rows, columns=list(ground_truth.names))
    points = _interpolate_rows(rows)
    return Problem(ground_truth, frame, y.to_numpy(float), points, is_measured=True, spans_decades=spans_decades)


def _interpolate_rows(rows: np.ndarray) -> np.ndarray:
    """Return points between random pairs of `rows`, which preserves relations such as n1 < n2.

    Positive columns are interpolated on a logarithmic scale.
    """
    rng = np.random.default_rng(0)
    is_positive = (rows > 0).all(axis=0)
    scaled = np.log(rows, out=rows.copy(), where=is_positive)
    starts, ends = rng.choice(scaled, (2, DEFAULT_ROW_COUNT))
    points = starts + rng.random((DEFAULT_ROW_COUNT, 1)) * (ends - starts)
    return np.exp(points, out=points, where=is_positive)
