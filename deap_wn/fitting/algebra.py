"""Dense linear algebra for the constant fitter, whose problems are too small to justify a call to LAPACK."""

import math
from functools import partial

import numpy as np

from ..machine.jit import subroutine

DEPENDENCE_TOLERANCE = 1e-7
"""A column is dropped if less than this fraction of its norm remains after the others are projected out."""


@partial(subroutine, fastmath={"reassoc", "contract"})
def dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for i in range(np.uint64(len(a))):
        total += a[i] * b[i]
    return total


@partial(subroutine, fastmath={"contract"})
def project_out(unit: np.ndarray, vector: np.ndarray) -> float:
    """Subtract from ``vector`` its projection on the unit vector ``unit``, and return the coefficient."""
    coefficient = dot(unit, vector)
    for i in range(np.uint64(len(vector))):
        vector[i] -= coefficient * unit[i]
    return coefficient


@subroutine
def multiply(a: np.ndarray, factor: float, out: np.ndarray, n: int) -> None:
    for i in range(np.uint64(n)):
        out[i] = a[i] * factor


@subroutine
def orthonormalize_row(
    basis: np.ndarray, triangle: np.ndarray, level: int, dependence_tolerance: float, constant_tolerance: float
) -> None:
    """Apply one step of modified Gram-Schmidt to ``basis[level]``.

    ``triangle[level]`` gets the row's coordinates. A dependent row becomes zero, with 0 on the diagonal.
    A row is independent if the norm of its remainder exceeds both ``dependence_tolerance`` times its variation about
    level 0 and ``constant_tolerance`` times its original norm.
    """
    row = basis[level]
    original_square = dot(row, row)
    for earlier in range(level):
        triangle[level, earlier] = project_out(basis[earlier], row)
    remaining_square = dot(row, row)
    projections = triangle[level][1:level]
    variation = remaining_square + dot(projections, projections)
    threshold = max(dependence_tolerance**2 * variation, constant_tolerance**2 * original_square, 1e-200)
    is_independent = remaining_square > threshold
    triangle[level, level] = math.sqrt(remaining_square) if is_independent else 0.0
    multiply(row, 1 / math.sqrt(remaining_square) if is_independent else 0.0, row, len(row))


@subroutine
def solve_transposed(triangle: np.ndarray, x: np.ndarray, n: int) -> None:
    """Solve ``triangle.T @ result = x`` in place. ``triangle`` is lower; a zero on its diagonal gives a result of 0."""
    for i in range(n - 1, -1, -1):
        for j in range(i + 1, n):
            x[i] -= triangle[j, i] * x[j]
        x[i] = x[i] / triangle[i, i] if triangle[i, i] > 0 else 0.0


@subroutine
def solve_damped(
    gram: np.ndarray, diagonal: np.ndarray, damping: float, rhs: np.ndarray,
    factor: np.ndarray, x: np.ndarray, n: int,
) -> None:  # fmt: skip
    """Solve ``(gram + damping * diag(diagonal)) @ x = rhs`` by Cholesky's method, from the lower triangle."""
    for i in range(n):
        x[i] = rhs[i]
        for j in range(i + 1):
            remainder = gram[i, j] + (damping * diagonal[i] if i == j else 0.0)
            for k in range(j):
                remainder -= factor[i, k] * factor[j, k]
            if i == j:
                factor[i, i] = math.sqrt(max(remainder, 0.0))
                x[i] = x[i] / factor[i, i] if remainder > 0 else 0.0
            else:
                factor[i, j] = remainder / factor[j, j] if factor[j, j] > 0 else 0.0
                x[i] -= factor[i, j] * x[j]
    solve_transposed(factor, x, n)
