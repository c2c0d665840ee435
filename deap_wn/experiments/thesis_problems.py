"""The problems of the thesis's studies: its ten curves, plus multivariate functions and real data."""

import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..validation import check_choice
from .curves import CURVES, TEST_ROW_COUNT, CurveData, Sample, draw
from .small_tables import draw_table

SURFACE_ROW_COUNT = 50


class Surface(NamedTuple):
    """A function of several inputs, each sampled from -`half_width` to `half_width`."""

    function: Callable[[np.ndarray], np.ndarray]
    input_count: int
    half_width: float


SURFACES = {
    "Nguyen-10": Surface(lambda X: 2 * np.sin(X[:, 0]) * np.cos(X[:, 1]), input_count=2, half_width=1.0),
    "Keijzer-14": Surface(lambda X: 8 / (2 + (X**2).sum(axis=1)), input_count=2, half_width=3.0),
}
REAL_DATASETS = ("diabetes", "CCS-100", "ENH-50")


def compute_seed(problem: str, run: int) -> int:
    """Return the seed of a run's data and initial population. All methods use it, so their runs are paired."""
    return zlib.crc32(f"{problem} {run}".encode())


def data_of(problem: str, run: int, noise: float = 0.1) -> CurveData:
    """Draw the four data sets of one run.

    Parameters
    ----------
    problem : str
        A key of `CURVES` or `SURFACES`, or one of `REAL_DATASETS`.
    run : int
        The run index. Each run has different data.
    noise : float
        As in `curves.draw`. A real data set gets no noise, and its extrapolation set is empty.
    """
    check_choice("problem", problem, (*CURVES, *SURFACES, *REAL_DATASETS))
    seed = compute_seed(problem, run)
    if problem in CURVES:
        return draw(problem, seed, noise)
    if problem in SURFACES:
        return _draw_surface(SURFACES[problem], seed, noise)
    return _split_table(problem, seed)


def get_domain(problem: str) -> tuple[float, float] | None:
    """Return each input's bounds for the extrapolation set and WN's extra data, or None for real data."""
    if problem in SURFACES:
        return -2 * SURFACES[problem].half_width, 2 * SURFACES[problem].half_width
    return CURVES[problem].domain if problem in CURVES else None


def _draw_surface(surface: Surface, seed: int, noise: float) -> CurveData:
    function, input_count, half_width = surface
    rng = np.random.default_rng(seed)
    points = [
        rng.uniform(-half_width, half_width, (row_count, input_count))
        for row_count in (SURFACE_ROW_COUNT, SURFACE_ROW_COUNT, TEST_ROW_COUNT)
    ]
    candidates = rng.uniform(-2 * half_width, 2 * half_width, (2 * TEST_ROW_COUNT, input_count))
    points.append(candidates[np.abs(candidates).max(axis=1) > half_width][:TEST_ROW_COUNT])
    noise_std = noise * np.ptp(function(points[0]))
    return CurveData(*(Sample(X, rng.normal(function(X), noise_std)) for X in points))


def _split_table(name: str, seed: int) -> CurveData:
    X_train, y_train, X, y = draw_table(name, seed)
    validation_count = min(len(y_train), len(y) // 2)
    validation = Sample(X[:validation_count], y[:validation_count])
    interpolation = Sample(X[validation_count:], y[validation_count:])
    return CurveData(Sample(X_train, y_train), validation, interpolation, Sample(X[:0], y[:0]))
