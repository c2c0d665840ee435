"""Screening of FFX's bases on wide tables, because a path's memory is quadratic in its number of bases."""

from collections.abc import Sequence

import numpy as np

from ..machine.programs import Programs
from ..machine.tokens import Tokens
from .ffx_path import ElasticNetPath
from .training_set import TrainingSet

EXTRA_SCREENED_BASIS_COUNT = 500
"""The number of bases that screening keeps in addition to ``max_bases``."""


def fit_screened_path(bases: Sequence[Tokens], data: TrainingSet, rational: bool, max_bases: int) -> ElasticNetPath:
    """Fit the path on all `bases` if they are few, and otherwise on a screened subset.

    This is iterated sure independence screening (Fan and Lv, 2008). The first pass ranks the bases by correlation
    with the target. The second keeps the first path's active bases, and adds those most correlated with its residuals.
    """
    screened_count = max_bases + EXTRA_SCREENED_BASIS_COUNT
    if len(bases) <= screened_count:
        return ElasticNetPath(bases, data, rational, max_bases)

    def fit_top_bases(scores: np.ndarray) -> ElasticNetPath:
        # Restore the original order, which breaks ties between duplicate bases.
        indices = np.sort(np.argsort(-scores, kind="stable")[:screened_count])
        return ElasticNetPath([bases[i] for i in indices], data, rational, max_bases)

    programs = Programs.from_tokens(bases)
    first_path = fit_top_bases(_compute_correlations(programs, data.y, data))
    residuals = data.y - Programs.from_tokens([first_path.models[-1].to_tokens()]).predict(data.X)[0]
    active_bases = set(first_path.active_bases)
    is_active = [basis in active_bases for basis in bases]
    return fit_top_bases(np.where(is_active, np.inf, _compute_correlations(programs, residuals, data)))


def _compute_correlations(bases: Programs, target: np.ndarray, data: TrainingSet) -> np.ndarray:
    """Return each basis's absolute correlation with `target`, up to a common factor, or 0 where it is undefined."""
    weighted_target = data.weights * (target - data.weights @ target)
    offsets = bases.predict(data.X[:1])  # Subtracted to avoid cancellation in the variance.
    means, squares, products = np.zeros((3, len(bases)))
    for trees, rows, values in bases.predict_blocks(data.X):
        values -= offsets[trees]
        means[trees] += values @ data.weights[rows]
        squares[trees] += np.square(values) @ data.weights[rows]
        products[trees] += values @ weighted_target[rows]
    return np.nan_to_num(np.abs(products) / np.sqrt(squares - means**2), posinf=0.0)
