"""Standard scores of columns, whatever their magnitude."""

import numpy as np

CONSTANT_COLUMN_TOLERANCE = 1e-12
"""A column whose standard deviation is below this fraction of its largest value is constant, up to round-off."""


@np.errstate(all="ignore")
def compute_standard_scores(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Centre and scale along the last axis, with ``weights`` that sum to 1.

    Return the standard scores, the means and the standard deviations. Where the values are constant or not finite,
    the scores are 0 and the standard deviation is 1.
    """
    max_magnitudes = np.abs(values).max(axis=-1, keepdims=True, initial=np.finfo(float).tiny)
    scores = values / max_magnitudes  # so that no square overflows or underflows
    means = scores @ weights[:, None]
    scores -= means
    stds = np.sqrt(np.square(scores) @ weights[:, None])
    is_varying = stds > CONSTANT_COLUMN_TOLERANCE
    scores = np.where(is_varying, scores / stds, 0.0)
    return scores, (means * max_magnitudes)[..., 0], np.where(is_varying, stds * max_magnitudes, 1.0)[..., 0]
