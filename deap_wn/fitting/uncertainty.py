"""The covariance of a formula's fitted constants, and rounding within their uncertainty."""

from collections.abc import Callable

import numpy as np

_RIDGE = 1e-13
"""Added to the unit diagonal of the Gram matrix, to make it invertible. A redundant constant gets a huge variance."""


@np.errstate(all="ignore")
def compute_inverse_gram(jacobian: np.ndarray) -> np.ndarray:
    """Return the constants' covariance for noise of variance 1. The rows of ``jacobian`` are already weighted."""
    columns = np.where(np.isfinite(jacobian), jacobian, 0.0)
    max_magnitudes = np.abs(columns).max(axis=0, initial=np.finfo(float).tiny ** 0.25)
    columns /= max_magnitudes
    norms = np.maximum(np.linalg.norm(columns, axis=0), 1.0)
    columns /= norms
    inverse = np.linalg.inv(columns.T @ columns + _RIDGE * np.eye(len(norms)))
    return inverse / (norms * max_magnitudes) / (norms * max_magnitudes)[:, None]


CandidateProposer = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""Maps the constants to rounding candidates, of shape (n_candidates, n_constants), and to the reward of each.

A reward is the largest acceptable increase in the sum of squares, in noise variances. NaN means no candidate.
"""


@np.errstate(all="ignore")
def snap_constants(
    values: np.ndarray, covariance: np.ndarray, propose_candidates: CandidateProposer
) -> tuple[np.ndarray, np.ndarray]:
    """Greedily fix constants at the rounding candidates whose reward most exceeds their Wald statistic.

    Return the new values and a mask of the fixed constants. The other constants are updated to first order, so a
    refit should confirm the result.
    """
    values = values.copy()
    covariance = covariance.copy()
    is_fixed = np.zeros(len(values), bool)
    for _ in values:
        candidates, rewards = propose_candidates(values)
        gains = rewards - np.square(candidates - values) / np.abs(covariance.diagonal())
        gains[np.isnan(gains) | is_fixed] = -np.inf
        candidate_index, index = divmod(int(gains.argmax()), len(values))
        if gains[candidate_index, index] <= 0:
            break
        slopes = np.where(is_fixed, 0.0, covariance[index] / covariance[index, index])
        values += slopes * (candidates[candidate_index, index] - values[index])
        covariance -= slopes[:, None] * covariance[index]
        values[index] = candidates[candidate_index, index]
        is_fixed[index] = True
    return values, is_fixed
