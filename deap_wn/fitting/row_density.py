"""Extra prediction variance where training rows are sparse: data support a searched formula only near the rows."""

import math

import numpy as np

from ..formulas.model import compute_column_ranges

_MAX_BIN_COUNT = 32
_EXTRAPOLATION_ERROR = 2.0
"""The assumed error, in noise standard deviations, at a distance of one range width beyond an input's range."""


def compute_input_histograms(X: np.ndarray) -> np.ndarray:
    """Return a coarse histogram of each input, with shape (n_inputs, n_bins)."""
    bin_count = min(max(math.isqrt(len(X)), 2), _MAX_BIN_COUNT)
    histograms = []
    for column, column_range in zip(X.T, compute_column_ranges(X).T):
        bin_indices = np.minimum(bin_count * _scale_to_range(column, column_range), bin_count - 1).astype(np.intp)
        histograms.append(np.bincount(bin_indices, minlength=bin_count))
    return np.array(histograms)


def estimate_sparsity_variance(X: np.ndarray, ranges: np.ndarray, counts: np.ndarray, columns: list[int]) -> np.ndarray:
    """Return the variance of undetected model error at each row, relative to the noise variance.

    A local deviation as large as the noise is undetectable without rows, and each nearby row in the histograms
    ``counts`` reduces it. The result is the maximum over ``columns``.
    """
    bin_centers = (np.arange(counts.shape[1]) + 0.5) / counts.shape[1]
    variances = np.zeros(len(X))
    for column in columns:
        positions = _scale_to_range(X[:, column], ranges[:, column])
        distances = np.maximum(np.abs(positions - 0.5) - 0.5, 0.0)
        local_counts = np.interp(positions, bin_centers, counts[column])
        variances = np.maximum(variances, 1 / (1 + local_counts) + np.square(_EXTRAPOLATION_ERROR * distances))
    return variances


def _scale_to_range(values: np.ndarray, value_range: np.ndarray) -> np.ndarray:
    return (values - value_range[0]) / (value_range[1] - value_range[0] or math.inf)
