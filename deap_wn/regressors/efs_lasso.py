"""EFS's lasso path, on the correlations of standardised features."""

import warnings
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import lars_path_gram

from ..fitting.standard_scores import CONSTANT_COLUMN_TOLERANCE

POINT_COUNT = 100
RIDGE_PENALTY = 1e-9
"""Added to the Gram matrix's diagonal, so that a linear combination of other features, such as x + y, can enter."""
R2_TOLERANCE = 1e-5
"""The path ends when the relative increase in R², or 1 - R², is below this."""


class LassoPath(NamedTuple):
    """`weights` of shape (points, features) and the training `r2` of each point, by decreasing penalty."""

    weights: np.ndarray
    r2: np.ndarray

    @property
    def importance(self) -> np.ndarray:
        """Each feature's R² summed over the points that use it, or 0 if the last one does not."""
        is_active = self.weights != 0
        return self.r2 @ is_active * is_active[-1]


def compute_lasso_path(gram: np.ndarray, correlations: np.ndarray, min_penalty_ratio: float) -> LassoPath:
    """Lower the penalty from the value that zeroes all weights to `min_penalty_ratio` times it, or to convergence."""
    max_correlation = np.abs(correlations).max(initial=0.0)
    if max_correlation == 0:
        return LassoPath(np.zeros((1, len(gram))), np.zeros(1))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        penalties, _, knots = lars_path_gram(
            correlations / max_correlation,
            gram + RIDGE_PENALTY * np.eye(len(gram)),
            n_samples=1,
            alpha_min=min_penalty_ratio,
            method="lasso",
        )
    knots[np.abs(knots) < CONSTANT_COLUMN_TOLERANCE] = (
        0.0  # LARS leaves rounding error in the weight of a dropped feature.
    )
    # The path is linear between its knots, so the evenly spaced points are exact.
    positions = np.interp(-np.geomspace(1, min_penalty_ratio, POINT_COUNT), -penalties, np.arange(len(penalties)))
    before = knots.T[np.floor(positions).astype(int)]
    after = knots.T[np.ceil(positions).astype(int)]
    weights = max_correlation * (before + positions[:, None] % 1 * (after - before))
    r2 = np.sum(weights * (2 * correlations - weights @ gram), axis=1)

    is_converged = (np.diff(r2, prepend=0) < R2_TOLERANCE * r2) | (r2 > 1 - R2_TOLERANCE)
    is_converged[:4] = False
    is_converged[-1] = True
    end = is_converged.argmax() + 1
    return LassoPath(weights[:end], r2[:end])
