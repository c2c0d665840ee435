"""First-order sensitivity of a form's constants to the data.

Everything is computed from the triangular factor R of the weighted Jacobian's QR decomposition, whose size does not
depend on the row count. Unlike the Gram matrix, R stays accurate when an input is far from zero, as a date is.
"""

from collections.abc import Iterator, Mapping

import numpy as np
from scipy.linalg.lapack import dtpqrt

from ..machine.derivatives import compute_tree_jacobian
from ..machine.programs import Programs

_BLOCK_ROW_COUNT = 4096
_QR_BLOCK_SIZE = 16
REDUNDANCY_TOLERANCE = 1e-12
"""A Jacobian column is redundant if less than this fraction of its norm is independent of the other columns."""
_NULL_SPACE_TOLERANCE = 1e-6
"""A quantity is undetermined if more than this fraction of its gradient lies in the null space of the Jacobian."""


def get_parameter_scales(program: Programs, occurrences: Mapping[int, int]) -> np.ndarray:
    """Return a power of two near each constant's magnitude.

    Derivatives are taken in these units, since the one by ``a`` in ``a*exp(b*year)`` can be near overflow.
    """
    scales = np.ones(len(set(occurrences.values())))
    for node_index, constant_index in occurrences.items():
        scales[constant_index] = np.ldexp(0.5, np.frexp(program.values[node_index])[1])
    return scales


def iter_jacobian_blocks(
    program: Programs, occurrences: Mapping[int, int], X: np.ndarray, scales: np.ndarray | None = None
) -> Iterator[tuple[slice, np.ndarray]]:  # fmt: skip
    """Yield each slice of rows and its Jacobian, of shape (n_rows, n_constants), times the constants' ``scales``.

    ``program`` is one tree, made with ``keep_intermediates=True``, and ``occurrences`` is as `Form.occurrences`.
    """
    constant_indices = list(occurrences.values())
    free_mask = np.zeros(len(program.symbols), bool)
    free_mask[list(occurrences)] = True
    for start in range(0, len(X), _BLOCK_ROW_COUNT):
        rows = slice(start, start + _BLOCK_ROW_COUNT)
        block = compute_tree_jacobian(program, X[rows], free_mask)
        if scales is not None:
            block *= scales[constant_indices]
        # The derivative of a root at zero is infinite, although a factor inside the root has no effect there.
        block[~np.isfinite(block)] = 0.0
        if constant_indices != list(range(len(constant_indices))):
            # Sum the columns of all the occurrences of each constant.
            block = block @ np.eye(max(constant_indices) + 1)[constant_indices]
        yield rows, block


def compute_jacobian_qr(
    program: Programs, occurrences: Mapping[int, int], X: np.ndarray, row_factors: np.ndarray, residuals: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return R and the coordinates Q'r of the ``residuals``, with the rows multiplied by ``row_factors``.

    The Jacobian is in the units of `get_parameter_scales`.
    """
    scales = get_parameter_scales(program, occurrences)
    size = len(scales) + 1
    triangle = np.zeros((size, size), order="F")
    for rows, block in iter_jacobian_blocks(program, occurrences, X, scales) if len(scales) else ():
        weighted = np.column_stack([block, residuals[rows]]) * row_factors[rows, None]
        triangle = dtpqrt(0, min(_QR_BLOCK_SIZE, size), triangle, weighted, overwrite_a=True, overwrite_b=True)[0]
    return triangle[:-1, :-1].copy(), triangle[:-1, -1].copy()


def compute_gauss_newton_step(triangle: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    """Return the step from the constants to their least-squares values, given the results of `compute_jacobian_qr`."""
    column_scales = _get_column_scales(triangle)
    return np.linalg.lstsq(triangle / column_scales, coordinates, rcond=REDUNDANCY_TOLERANCE)[0] / column_scales


def _get_column_scales(matrix: np.ndarray) -> np.ndarray:
    return np.abs(matrix).max(axis=0, initial=np.finfo(float).tiny)


def find_independent_constants(triangle: np.ndarray) -> np.ndarray:
    """Return a mask of the constants whose Jacobian columns are linearly independent of the earlier columns."""
    return np.abs(triangle.diagonal()) > REDUNDANCY_TOLERANCE * _get_column_scales(triangle)


class ErrorPropagator:
    """Converts derivatives with respect to the constants into standard errors, for noise of variance 1.

    If the noise is not what the fit's weights assumed, ``noise_triangle`` is R with each row multiplied also by its
    actual noise, and the result is the sandwich estimate.
    """

    def __init__(self, triangle: np.ndarray, noise_triangle: np.ndarray | None = None) -> None:
        self._column_scales = _get_column_scales(triangle)
        _, singular_values, directions = np.linalg.svd(triangle / self._column_scales, full_matrices=False)
        is_nonzero = singular_values > REDUNDANCY_TOLERANCE
        self._covariance_factor = directions[is_nonzero].T / singular_values[is_nonzero]
        self._null_space = directions[~is_nonzero].T
        if noise_triangle is not None:
            noise_factor = noise_triangle / self._column_scales @ self._covariance_factor
            self._covariance_factor = self._covariance_factor @ noise_factor.T

    @np.errstate(all="ignore")
    def __call__(self, derivatives: np.ndarray) -> np.ndarray:
        """Return a standard error for each row of ``derivatives``; inf if the training rows do not determine it."""
        scaled = derivatives / self._column_scales
        row_scales = _get_column_scales(scaled.T)
        scaled /= row_scales[:, None]
        is_determined = np.linalg.norm(scaled @ self._null_space, axis=1) <= _NULL_SPACE_TOLERANCE
        return np.where(is_determined, row_scales * np.linalg.norm(scaled @ self._covariance_factor, axis=1), np.inf)
