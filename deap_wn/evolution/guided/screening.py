"""Estimates how much each of many new columns would improve a least-squares fit, without refitting."""

from random import Random

import numpy as np

DAMPING = 1e-5
"""The ridge term for the model's derivatives. Without it they could fit anything, by steps too long to be linear."""
MIN_ORTHOGONAL_FRACTION = 1e-3
"""This fraction of a column's squared norm counts as orthogonal to the derivatives, even if it is in their span."""
MAX_NORM_ROW_COUNT = 400
"""The rows on which each column's orthogonal norm is estimated. That is expensive, and need not be precise."""


def estimate_product_gains(
    derivatives: np.ndarray, residual: np.ndarray, effects: np.ndarray, features: np.ndarray, rng: Random
) -> tuple[np.ndarray, np.ndarray]:
    """Return the fraction of the squared error that each column ``effect * feature`` removes, and its coefficient.

    ``derivatives``, ``effects`` and ``features`` have one vector per row. The coefficients of the ``derivatives`` are
    refitted too. Both results have shape (n_effects, n_features), and are NaN for a vector that is zero or not finite.
    """
    derivatives = _normalize_rows(derivatives)[0]
    derivatives[~np.isfinite(derivatives)] = 0.0
    effects, effect_norms = _normalize_rows(effects)
    features, feature_norms = _normalize_rows(features)
    basis = _compute_basis(derivatives)
    inner_products = (effects * (residual - basis @ residual @ basis)) @ features.T

    row_fraction = min(1.0, MAX_NORM_ROW_COUNT / len(residual))
    if row_fraction < 1:
        start = rng.randrange(len(residual) - MAX_NORM_ROW_COUNT + 1)
        rows = slice(start, start + MAX_NORM_ROW_COUNT)
        effects, features = effects[:, rows], features[:, rows]
        basis = _compute_basis(derivatives[:, rows] / row_fraction**0.5)
    slopes = inner_products * row_fraction / _compute_orthogonal_squared_norms(effects, features, basis)
    return slopes * inner_products / (residual @ residual), slopes / effect_norms[:, None] / feature_norms


def _normalize_rows(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    norms = np.sqrt(np.vecdot(vectors, vectors))
    return vectors / norms[:, None], norms


def _compute_basis(vectors: np.ndarray) -> np.ndarray:
    """Return orthogonal rows that span ``vectors``. Their norm is 1, except where `DAMPING` shrinks it."""
    eigenvalues, eigenvectors = np.linalg.eigh(vectors @ vectors.T)
    return (eigenvectors / np.sqrt(np.maximum(eigenvalues, 0) + DAMPING)).T @ vectors


def _compute_orthogonal_squared_norms(effects: np.ndarray, features: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Return the squared norm of the part of each ``effect * feature`` that is orthogonal to ``basis``."""
    effects, features, basis = (vectors.astype(np.float32) for vectors in (effects, features, basis))
    projections = (effects[:, None] * basis).reshape(-1, basis.shape[1]) @ features.T
    projections = projections.reshape(len(effects), len(basis), len(features))
    squared_norms = effects**2 @ features.T**2
    return (1 + MIN_ORTHOGONAL_FRACTION) * squared_norms - np.einsum("ebf,ebf->ef", projections, projections)
