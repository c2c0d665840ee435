"""Heteroscedasticity: a model of how the size of the residuals depends on the inputs and on the prediction."""

from collections.abc import Iterable, Sequence
from typing import TypedDict

import numpy as np
from scipy.special import chdtrc

PREDICTION = -1
"""The feature index that denotes the model's prediction. Other indices are input columns."""
SIGNIFICANCE_LEVEL = 0.01
"""Of the Breusch-Pagan test that admits a feature, over all the candidate features together."""
MAX_FEATURE_COUNT = 3
MIN_ROW_COUNT = 15
KNOTS_PER_CUBE_ROOT = 0.6
"""Of the row count: 2 knots for 30 rows, 5 for 500 and 10 for 4,000."""
MIN_RELATIVE_ERROR = 0.02
"""A floor on the absolute errors, relative to their mean, which keeps the logarithm of the scale finite."""
MIN_KNOT_SPACING = 1e-300
SCORING_ITERATIONS = 30
SCORING_TOLERANCE = 1e-3


class VarianceTerm(TypedDict):
    """A piecewise linear function of one feature, constant beyond its knots, that adds to the log noise scale."""

    feature: int
    knots: np.ndarray
    log_scales: np.ndarray


def predict_noise_scales(terms: Sequence[VarianceTerm], X: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """Return the factor on each row's noise."""
    log_scales = np.zeros(len(X))
    for term in terms:
        log_scales += np.interp(_get_feature(term["feature"], X, predictions), term["knots"], term["log_scales"])
    return np.exp(log_scales)


def count_parameters(terms: Sequence[VarianceTerm]) -> int:
    """Return the number of fitted parameters, including the common scale."""
    return 1 + sum(len(term["knots"]) - 1 for term in terms)


def fit_variance_function(
    X: np.ndarray, predictions: np.ndarray, absolute_errors: np.ndarray, features: Iterable[int]
) -> list[VarianceTerm]:
    """Select significant ``features`` one at a time, and fit them by gamma regression of the absolute errors.

    The result is empty for homoscedastic errors. Dividing the errors by its scales preserves their mean square.
    """
    mean_error = absolute_errors.mean()
    if len(X) < MIN_ROW_COUNT or not 0 < mean_error < np.inf:
        return []
    errors = np.maximum(absolute_errors / mean_error, MIN_RELATIVE_ERROR)
    knots = {feature: _select_knots(_get_feature(feature, X, predictions)) for feature in features}

    def build_basis(feature: int) -> np.ndarray:
        values = _get_feature(feature, X, predictions)
        return np.column_stack([np.interp(values, knots[feature], row) for row in np.eye(len(knots[feature]))])

    candidates = [feature for feature in knots if len(knots[feature]) > 1]
    selected: list[int] = []
    log_scales = np.zeros(len(X))
    coefficients = np.zeros(0)
    while candidates and len(selected) < MAX_FEATURE_COUNT:
        standardized_errors = errors * np.exp(-log_scales)
        p_values = [_test_dependence(build_basis(feature), standardized_errors) for feature in candidates]
        if not min(p_values) < SIGNIFICANCE_LEVEL / len(knots):
            break
        selected.append(candidates.pop(int(np.argmin(p_values))))
        design = np.hstack([build_basis(feature) for feature in selected])
        coefficients = _fit_gamma_regression(design, errors)
        log_scales = design @ coefficients

    terms: list[VarianceTerm] = []
    start = 0
    for feature in selected:
        stop = start + len(knots[feature])
        terms.append({"feature": feature, "knots": knots[feature], "log_scales": coefficients[start:stop].copy()})
        start = stop
    if terms:
        terms[0]["log_scales"] += np.log(np.linalg.norm(errors * np.exp(-log_scales)) / np.linalg.norm(errors))
    return terms


def _get_feature(feature: int, X: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    return predictions if feature == PREDICTION else X[:, feature]


def _select_knots(values: np.ndarray) -> np.ndarray:
    """Return evenly spaced quantiles, without those so close together that the slope between them could overflow."""
    levels = np.linspace(0, 1, max(2, round(KNOTS_PER_CUBE_ROOT * np.cbrt(len(values)))))
    quantiles = np.quantile(values, levels, method="nearest")
    return quantiles[np.diff(quantiles, prepend=-np.inf) > MIN_KNOT_SPACING]


def _test_dependence(basis: np.ndarray, errors: np.ndarray) -> float:
    """Return the p-value of Koenker's studentised Breusch-Pagan test, which does not assume Gaussian noise."""
    centered = errors - errors.mean()
    if not centered.any():
        return 1.0
    explained = basis @ np.linalg.lstsq(basis, centered)[0]
    return float(chdtrc(basis.shape[1] - 1, len(errors) * (explained @ explained) / (centered @ centered)))


def _fit_gamma_regression(design: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Fisher scoring with a log link. Its weights are constant, so one pseudo-inverse serves every iteration."""
    inverse = np.linalg.pinv(design, rcond=1e-10)
    coefficients = np.zeros(design.shape[1])
    for _ in range(SCORING_ITERATIONS):
        step = inverse @ (errors * np.exp(-design @ coefficients) - 1)
        step_size = np.abs(design @ step).max()
        coefficients += step / max(step_size, 1.0)
        if step_size < SCORING_TOLERANCE:
            break
    return coefficients
