"""What the recorded target values reveal without a model: rounding, discrete levels and missing-value codes."""

import numpy as np

MAX_ROUNDED_DIGITS = 6
FLOAT32_TOLERANCE = 1e-7
"""Relative tolerance for matching a short decimal, which may have been stored in single precision."""
MIN_LEVEL_FRACTION = 0.02
"""A repeated value that this fraction of the rows share is a level of a discrete or censored target."""
MIN_SENTINEL_DISTANCE = 10.0
"""The distance of a missing-value code from the other targets, in widths of their range."""


@np.errstate(all="ignore")
def compute_rounding_errors(y: np.ndarray) -> np.ndarray:
    """Return half a unit in the last significant digit of each value, or 0 if it is not a short decimal."""
    errors = np.zeros(len(y))
    exponents = np.floor(np.log10(np.abs(y) * (1 + FLOAT32_TOLERANCE)))
    for digit_count in range(MAX_ROUNDED_DIGITS, 0, -1):
        resolutions = 10 ** (exponents + 1 - digit_count)
        is_rounded = np.isclose(np.round(y / resolutions) * resolutions, y, rtol=FLOAT32_TOLERANCE, atol=0)
        errors[is_rounded] = resolutions[is_rounded] / 2
    return errors


def count_occurrences(y: np.ndarray) -> np.ndarray:
    """Return, for each value, the number of rows that have it."""
    _, inverse, counts = np.unique(y, return_inverse=True, return_counts=True)
    return counts[inverse]


def find_levels(y: np.ndarray) -> np.ndarray:
    """Return a mask of the values that a process produces exactly: zero, and any frequent value."""
    return (y == 0) | (count_occurrences(y) >= max(2, MIN_LEVEL_FRACTION * len(y)))


def find_sentinels(y: np.ndarray) -> np.ndarray:
    """Return a mask of the missing-value codes, such as -9999: repeated, nonzero, and far from all other targets."""
    values = np.unique(y)
    is_remote = np.zeros(len(y), bool)
    if len(values) < 3:
        return is_remote
    for extreme, nearest, farthest in (values[[0, 1, -1]], values[[-1, -2, 0]]):
        if abs(extreme - nearest) > MIN_SENTINEL_DISTANCE * abs(nearest - farthest):
            is_remote |= y == extreme
    return is_remote & (y != 0) & (count_occurrences(y) > 1)
