"""Detection of recording errors in the target, as opposed to heavy tails, discrete levels, rounding and model error."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..machine.tokens import get_used_columns
from .loss import MAD_TO_STD
from .proximity import compute_column_ranks, find_clustered_rows, find_nearest_neighbors
from .recorded_values import compute_rounding_errors, count_occurrences, find_levels, find_sentinels
from .tangent import TangentModel

MAX_OUTLIER_FRACTION = 0.2
MIN_DEGREES_OF_FREEDOM = 6
"""With fewer residual degrees of freedom, the noise level is too uncertain to exclude a row."""
SMALL_SAMPLE_DEGREES_OF_FREEDOM = 4.0
"""At this many degrees of freedom the residual threshold doubles, since a search underestimates the noise."""
MIN_RELATIVE_STD = 1e-4
"""A lower bound on the noise, relative to the target's scale, so that approximation error is not an outlier."""
MAX_RELATIVE_STD = 10.0
"""Remaining residuals above this multiple of the target's scale come from its extreme values, not from noise."""
RELATIVE_ROUND_OFF = 1e-12
TAIL_FRACTION = 0.1
"""The tail index is estimated from this fraction of the residuals, the largest."""
MIN_TAIL_ROW_COUNT = 4
PRIOR_TAIL_INDEX = 0.2
"""Hill's estimate for the top tenth of Gaussian residuals."""
PRIOR_ROW_COUNT = 10
"""The weight of `PRIOR_TAIL_INDEX` as a prior."""
MAX_MODEL_DISAGREEMENT = 5.0
"""In standard errors. A simpler formula does not assess a row on which it differs more from a better formula."""
CLOSE_FIT_ERROR = 0.1
"""A formula whose median residual is below this fraction of the target's scale identifies the relevant inputs."""
INPUT_NEIGHBOR_COUNT = 4
PREDICTION_NEIGHBOR_COUNT = 16
MIN_LOCAL_RATIO = 3.0
"""An outlier's residual is this many times those of the nearest rows, both by input and by prediction."""
TRIMMING_ITERATIONS = 4
TRIMMING_THRESHOLD = 3.5
"""Rows beyond this many robust standard deviations are omitted from the refit, so that outliers cannot mask others."""
HIGH_LEVERAGE = 0.5
MAX_VARIANCE_INFLATION = 1024.0
"""At a leverage closer to 1, round-off dominates a row's residual, so the refit omits that row too."""
MAX_EXTRAPOLATION = 0.4
EXTRAPOLATION_FACTOR = 6.0
"""The residual of a row at a relative distance d beyond the other rows is divided by 1 + this factor * d, with
d limited to `MAX_EXTRAPOLATION`."""
MIN_BOUNDARY_DISTANCE = 0.012
"""A large residual at this relative distance beyond the other rows may be a steep rise at the boundary."""


class OutlierOptions(NamedTuple):
    """The residuals of an unfinished search are mostly signal, so it may use weaker tests and restore rows later."""

    strictness: float = 1.0
    """A factor on the thresholds. Below 1, the test against a heavy tail is skipped too."""
    threshold_grows_with_count: bool = True
    unit: float = 1.0
    """``unit * y`` is the target as it was recorded."""


DEFAULT_OPTIONS = OutlierOptions()


class _LeaveOneOutResiduals(NamedTuple):
    """One formula's statistics for each row, from a refit without that row."""

    predictions: np.ndarray
    absolute_errors: np.ndarray
    """Studentised, so that they have the same variance on every row."""
    is_extreme: np.ndarray
    std: float
    """Of the residuals that are not extreme."""
    variance_inflation: np.ndarray
    """The variance of the leave-one-out residual over that of the noise."""
    may_be_boundary_effect: np.ndarray


@np.errstate(all="ignore")
def find_outliers(
    formulas: Sequence[TangentModel], y: np.ndarray, sqrt_weights: np.ndarray, excluded: np.ndarray,
    options: OutlierOptions = DEFAULT_OPTIONS,
) -> np.ndarray:  # fmt: skip
    """Return a mask of the rows for which a recording error is the only plausible explanation.

    A formula can hide an outlier with a term for that row alone, so each row is assessed by the formula that
    predicts it from the other rows with the smallest standard error.

    Parameters
    ----------
    formulas : sequence of Tangent
        From the most accurate to the simplest.
    excluded : ndarray of bool
        The rows without which the formulas were fitted.
    """
    is_outlier = np.zeros(len(y), bool)
    min_standard_errors = np.full(len(y), np.inf)
    predictions = y.copy()
    for formula in formulas:
        residuals = _compute_residuals(formula, y, sqrt_weights, ~excluded, options)
        if residuals is None:
            continue
        standard_errors = residuals.std * np.sqrt(residuals.variance_inflation)
        disagrees = abs(residuals.predictions - predictions) * sqrt_weights > (
            MAX_MODEL_DISAGREEMENT * min_standard_errors
        )
        is_assessed = (standard_errors < min_standard_errors) & ~disagrees
        candidates = is_assessed & residuals.is_extreme & ~residuals.may_be_boundary_effect
        if candidates.any():
            candidates = _find_isolated_rows(formula.X, residuals, candidates, options.strictness)
        is_outlier[is_assessed] = candidates[is_assessed]
        min_standard_errors[is_assessed] = standard_errors[is_assessed]
        predictions[is_assessed] = residuals.predictions[is_assessed]
        if residuals.variance_inflation.max() < 1 / (1 - HIGH_LEVERAGE):
            break
    return is_outlier


def _compute_residuals(
    formula: TangentModel, y: np.ndarray, sqrt_weights: np.ndarray, is_used: np.ndarray, options: OutlierOptions
) -> _LeaveOneOutResiduals | None:
    """Return None if the formula gives no reliable estimate of the noise."""
    # If most targets are equal, a constant fits them exactly, and only the other rows show the noise.
    median = np.median(y)
    is_informative = y != median if np.mean(y == median) > 0.5 else np.ones(len(y), bool)
    constant_count = sum(isinstance(token, float) for token in formula.formula)
    degrees_of_freedom = np.count_nonzero(is_informative) - constant_count
    if degrees_of_freedom < MIN_DEGREES_OF_FREEDOM or not np.isfinite(formula.values).all():
        return None
    target_scale = np.median((abs(y - median) * sqrt_weights)[is_informative])
    min_std = MIN_RELATIVE_STD * target_scale

    for _ in range(TRIMMING_ITERATIONS):
        fitted, leverage = formula.refit_predictions(y, sqrt_weights, is_used)
        if not leverage.min() > -MIN_RELATIVE_STD:  # The constants nearly cancel, and round-off dominates the refit.
            return None
        variances = np.where(is_used, np.maximum(1 - leverage, 1 / MAX_VARIANCE_INFLATION), 1 + leverage)
        scales = sqrt_weights / np.sqrt(variances)
        errors = abs(y - fitted) * scales
        inflation = np.where(is_used, 1 / variances, variances)
        predictions = np.where(is_used, y + (fitted - y) / variances, fitted)
        robust_std = max(min_std, MAD_TO_STD * np.median(errors[is_informative]))
        is_typical = (errors <= TRIMMING_THRESHOLD * robust_std) & (inflation < MAX_VARIANCE_INFLATION)
        if (is_typical == is_used).all() or not is_typical.any():
            break
        is_used = is_typical

    # With many inputs, many rows are extreme in one of them, so only the relevant inputs count if they are known.
    is_close_fit = np.median(errors[is_informative]) < CLOSE_FIT_ERROR * target_scale
    distances = _compute_extrapolation(formula.X[:, get_used_columns(formula.formula)] if is_close_fit else formula.X)
    is_steep = abs(y - predictions) * sqrt_weights > target_scale
    may_be_boundary_effect = (distances > MIN_BOUNDARY_DISTANCE) & is_steep & (_compute_extrapolation(y[:, None]) < 1)
    scales /= 1 + EXTRAPOLATION_FACTOR * np.minimum(distances, MAX_EXTRAPOLATION)
    errors = abs(y - fitted) * scales

    rounding_errors = compute_rounding_errors(options.unit * y) / options.unit
    unexplained_errors = np.maximum(errors - scales * rounding_errors, 0.0)
    threshold_factor = 1 + SMALL_SAMPLE_DEGREES_OF_FREEDOM / degrees_of_freedom
    is_extreme = np.zeros(len(y), bool)
    is_extreme[is_informative] = _find_extreme_rows(
        y[is_informative], errors[is_informative] / target_scale, unexplained_errors[is_informative] / target_scale,
        threshold_factor, options,
    )  # fmt: skip
    std = max(min_std, np.sqrt(np.mean(np.square(errors[is_informative & ~is_extreme]))))
    if std > MAX_RELATIVE_STD * target_scale:
        return None
    return _LeaveOneOutResiduals(predictions, errors, is_extreme, std, inflation, may_be_boundary_effect)


def _compute_extrapolation(X: np.ndarray) -> np.ndarray:
    """Return how far each row lies outside the ranges of the other rows, in widths of those ranges."""
    low, high = np.partition(X, [1, -2], axis=0)[[1, -2]]
    distances = np.maximum(low - X, X - high) / (high - low)
    return np.nan_to_num(distances).max(axis=1, initial=0.0)


def _find_extreme_rows(
    y: np.ndarray, errors: np.ndarray, unexplained_errors: np.ndarray, threshold_factor: float, options: OutlierOptions
) -> np.ndarray:
    """Return a mask of the largest set of rows whose errors are both influential and beyond the others' tail.

    An error is influential if its square exceeds the sum of squares of all the remaining rows. A smaller one less than
    doubles the variance of the fit, so the row is kept whatever its cause. Recording errors are rare, and many such
    rows suggest a subpopulation, so each of k > 2 errors must be k times as large. ``unexplained_errors`` are the
    ``errors`` less what rounding explains; both are relative to the target's scale.
    """
    is_sentinel = find_sentinels(y)
    unexplained_errors = np.where(find_levels(y) & ~is_sentinel, 0.0, unexplained_errors)
    order = np.argsort(-unexplained_errors)
    squares = np.square(np.maximum(errors[order], MIN_RELATIVE_STD))
    remaining_sums = np.cumsum(squares[::-1])[::-1]
    is_extreme = np.zeros(len(y), bool)
    counts = np.arange(1, int(MAX_OUTLIER_FRACTION * len(y)) + 1)
    thresholds = options.strictness * threshold_factor * np.sqrt(remaining_sums[counts])
    if options.threshold_grows_with_count:
        thresholds *= np.where(counts > 2, counts, 1)
    for count in reversed(counts[unexplained_errors[order[counts - 1]] > thresholds].tolist()):
        rows = order[:count]
        smallest_error = unexplained_errors[order[count - 1]]
        # Independent recording errors do not repeat a value, whereas a ceiling or a fixed amount does.
        if ((count_occurrences(y[rows]) > 1) & ~is_sentinel[rows]).any():
            continue
        if options.strictness < 1 or _exceeds_tail(smallest_error, count, errors[order[count:]]):
            is_extreme[rows] = True
            break
    return is_extreme


def _exceeds_tail(error: float, count: int, other_errors: np.ndarray) -> bool:
    """Test whether ``count`` errors of at least ``error`` are too large for a Pareto tail fitted to ``other_errors``.

    In such a tail, each gap between the logarithms of consecutive errors, times its rank, is an exponential variable
    whose mean is the tail index. The test compares the gap below ``error`` with the gaps that follow it. Its
    significance level is one over the row count, since the more rows there are, the less an outlier harms the fit.
    """
    tail_row_count = max(MIN_TAIL_ROW_COUNT, int(TAIL_FRACTION * len(other_errors)))
    tail = np.maximum(np.sort(other_errors)[::-1][: tail_row_count + 1], RELATIVE_ROUND_OFF)
    log_gaps = -np.diff(np.log([error, *tail]))
    scaled_gap, *tail_gaps = log_gaps * np.arange(count, count + len(log_gaps))
    gap_sum = sum(tail_gaps) + PRIOR_ROW_COUNT * PRIOR_TAIL_INDEX
    log_p_value = -(len(tail_gaps) + PRIOR_ROW_COUNT) * math.log1p(max(scaled_gap, 0.0) / gap_sum)
    return log_p_value < -math.log(count + len(other_errors))


def _find_isolated_rows(
    X: np.ndarray, residuals: _LeaveOneOutResiduals, candidates: np.ndarray, strictness: float
) -> np.ndarray:
    """Return a mask of the ``candidates`` whose residuals are not confirmed by similar rows."""
    points = compute_column_ranks(X)
    errors = residuals.absolute_errors
    rows = np.flatnonzero(candidates & ~find_clustered_rows(points, residuals.is_extreme))
    input_neighbors = find_nearest_neighbors(points, rows, INPUT_NEIGHBOR_COUNT)
    prediction_neighbors = find_nearest_neighbors(
        compute_column_ranks(residuals.predictions[:, None]), rows, PREDICTION_NEIGHBOR_COUNT
    )
    typical_errors = np.where(residuals.is_extreme, residuals.std, errors)
    local_std = np.sqrt(np.mean(np.square(typical_errors[prediction_neighbors]), axis=1))
    # The cluster test needs three rows. Among more than two, some are adjacent by chance.
    is_adjacent = residuals.is_extreme[input_neighbors].any(axis=1) & (np.count_nonzero(residuals.is_extreme) == 2)
    neighbor_errors = np.sort(typical_errors[input_neighbors], axis=1)[:, -2]
    is_isolated = np.zeros(len(X), bool)
    thresholds = strictness * MIN_LOCAL_RATIO * np.maximum(neighbor_errors, local_std)
    is_isolated[rows] = (errors[rows] > thresholds) & ~is_adjacent
    return is_isolated
