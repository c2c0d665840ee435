"""`ResidualSummary`: the distribution of a fitted formula's residuals, for prediction intervals."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtri, stdtrit

_LEVELS = np.array([0.25, 0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.997, 0.999])
"""The probabilities at which the quantiles of the absolute residuals are stored."""
_NORMAL_QUANTILES = ndtri(0.5 + _LEVELS / 2)
_PRIOR_ROW_COUNT = 3.0
"""The weight of each Gaussian quantile as a prior. An empirical quantile's weight is the number of rows above it."""
_SIGNIFICANCE_LEVEL = 0.01
"""Of the chi-square test that rejects the user's stated noise as too small."""


class ResidualSummary(NamedTuple):
    """A summary of the residuals, each divided by its row's relative noise. The field names are stored in pickles."""

    deviation: float
    freedom: float
    """The degrees of freedom of `deviation`."""
    quantiles: np.ndarray
    """The quantiles of the absolute residuals at `_LEVELS`, in units of `deviation`."""
    reduced_chi_square: float
    """Over all rows, outliers included. NaN unless the noise was stated."""

    @classmethod
    @np.errstate(all="ignore")
    def from_errors(
        cls, absolute_errors: np.ndarray, is_inlier: np.ndarray, constant_count: int, stated_std: float | None,
        is_searched: bool,
    ) -> ResidualSummary:  # fmt: skip
        """Summarise ``absolute_errors``. Rows outside ``is_inlier`` are outliers, which affect only the tails."""
        row_count = len(absolute_errors)
        inlier_count = int(np.count_nonzero(is_inlier))
        max_error = absolute_errors.max(where=is_inlier, initial=np.finfo(float).tiny)
        norm = max_error * np.linalg.norm(absolute_errors[is_inlier] / max_error)
        degrees_of_freedom = float(max(inlier_count - constant_count, 0))
        reduced_chi_square = math.nan
        if stated_std and degrees_of_freedom:
            reduced_chi_square = np.square(absolute_errors / stated_std).sum() / (row_count - constant_count)
        quantiles = _NORMAL_QUANTILES
        if is_searched:
            # A search selects terms that fit the noise by chance, so each constant costs about two degrees of freedom.
            degrees_of_freedom *= min(degrees_of_freedom / max(inlier_count - 1, 1), 1.0)
            empirical = np.interp(_LEVELS * (row_count + 1), np.arange(1.0, row_count + 1), np.sort(absolute_errors))
            empirical *= math.sqrt(inlier_count) / (norm or 1.0)
            tail_counts = row_count * (1 - _LEVELS) if norm else 0.0
            weighted_sums = tail_counts * empirical + _PRIOR_ROW_COUNT * _NORMAL_QUANTILES
            quantiles = np.maximum.accumulate(weighted_sums / (tail_counts + _PRIOR_ROW_COUNT))
        std = norm / math.sqrt(degrees_of_freedom) if degrees_of_freedom else math.inf
        return cls(float(std), degrees_of_freedom, quantiles, float(reduced_chi_square))

    def compute_half_width(self, level: float, stated_std: float | None) -> float:
        """Return the half-width that covers a fraction ``level`` of new rows, assuming that the formula is exact."""
        z = ndtri(0.5 + level / 2)
        if stated_std and not chdtrc(self.freedom, self.freedom * self.reduced_chi_square) < _SIGNIFICANCE_LEVEL:
            return float(stated_std * z)
        if not self.freedom:
            return math.inf
        clipped_z = np.clip(z, _NORMAL_QUANTILES[0], _NORMAL_QUANTILES[-1])
        tail_factor = np.interp(clipped_z, _NORMAL_QUANTILES, self.quantiles) / clipped_z
        return float(self.deviation * tail_factor * stdtrit(self.freedom, 0.5 + level / 2))
