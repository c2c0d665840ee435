"""Validation of the data that users pass to the estimators."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import column_or_1d, validate_data

from ..fitting.dataset import Dataset
from ..machine.tokens import Tokens
from ..validation import (
    Levels,
    check_column_numbering,
    check_magnitude,
    check_row_order,
    collect_levels,
    encode_table,
    find_categorical_columns,
    get_column_names,
    get_used_row_mask,
    normalize_sample_weight,
    to_float_array,
    validate_inputs,
    validate_sigma,
    validate_target,
)


class TrainingSet(NamedTuple):
    """Validated float64 data. Rows of weight zero are removed, and the `weights` sum to 1."""

    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    names: tuple[str, ...]
    levels: Levels = {}
    row_indices: np.ndarray = np.empty(0, int)
    """The index of each row in the user's table."""
    sigma: np.ndarray | None = None
    """The measurement errors as the user gave them, in no particular order."""

    def sort_rows(self) -> TrainingSet:
        """Return the rows in an order that depends on their values alone, so that a fit is permutation invariant."""
        order = np.argsort(self.y)
        if (self.y[order[1:]] == self.y[order[:-1]]).any():
            order = np.lexsort([*self.X.T, self.y])
        return self._replace(
            X=self.X[order], y=self.y[order], weights=self.weights[order], row_indices=self.row_indices[order]
        )

    @property
    def mean_model(self) -> Tokens:
        """The best constant, which belongs on every front."""
        return (Dataset(self.X, self.y, self.weights).mean,)


def validate_training_data(
    estimator: BaseEstimator, X: Any, y: ArrayLike, sample_weight: ArrayLike | None, sigma: ArrayLike | None,
    accepts_levels: bool,
) -> TrainingSet:  # fmt: skip
    """Validate the arguments of ``fit``, and record the columns of ``X`` on the estimator as scikit-learn does."""
    if sigma is not None and sample_weight is not None:
        raise TypeError("fit takes sample_weight or sigma, not both: sigma weights each row by 1 / sigma**2.")
    row_sigma = None if sigma is None else validate_sigma(X, sigma)
    if row_sigma is not None:
        sample_weight = np.maximum(np.square(row_sigma.min(initial=np.inf) / row_sigma), np.finfo(float).tiny)
    levels: Levels = {}
    if accepts_levels and (columns := find_categorical_columns(X)):
        levels = collect_levels(X, columns, normalize_sample_weight(sample_weight, len(X)) > 0)
    inputs = _validate_inputs(estimator, X, True, levels, get_used_row_mask(X, sample_weight))
    target, weights = validate_target_and_weights(X, y, sample_weight, len(inputs))
    column_or_1d(to_float_array(y, "y"), warn=True)  # scikit-learn's estimators warn of a y that is a column.
    check_magnitude(inputs, "X", get_column_names(X))
    check_magnitude(target, "y")
    is_used = weights > 0
    inputs = np.ascontiguousarray(inputs[is_used])
    names = _get_input_names(estimator)
    return TrainingSet(inputs, target[is_used], weights[is_used], names, levels, np.flatnonzero(is_used), row_sigma)


def validate_new_inputs(estimator: Any, X: Any, used: np.ndarray | None = None) -> np.ndarray:
    """Return ``X`` as the array that the fitted estimator's formulas take. For ``used``, see `validate_inputs`."""
    check_column_numbering(X, _get_input_names(estimator))
    return _validate_inputs(estimator, X, False, estimator.model_._groups.levels, used)


def validate_target_and_weights(
    X: Any, y: ArrayLike, sample_weight: ArrayLike | None, row_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the target and the normalized weights for the ``row_count`` rows of ``X``."""
    check_row_order(X, y, sample_weight)
    weights = normalize_sample_weight(sample_weight, row_count) if row_count else np.empty(0)
    return validate_target(y, row_count, weights > 0), weights


def _validate_inputs(
    estimator: BaseEstimator, X: Any, reset: bool, levels: Levels | None, used: np.ndarray | None
) -> np.ndarray:  # fmt: skip
    """Use scikit-learn to record or check the shape and the names, but not to convert values: it misreads some."""
    names = get_column_names(X)
    if levels and names and not reset:
        # Report reordered columns before their values are interpreted as levels.
        validate_data(estimator, pd.DataFrame(columns=names), reset=False, skip_check_array=True)
    table = encode_table(X, levels, None, used) if levels else to_float_array(X, "X")
    if names and table.ndim == 1:  # The name of a Series shows that it is a column.
        table = table[:, None]
    # Pass the labels as strings: scikit-learn ignores numeric labels, and rejects mixed types.
    labeled = pd.DataFrame(table, columns=names, copy=False) if names else table
    validate_data(estimator, labeled, reset=reset, ensure_all_finite=False)
    return validate_inputs(labeled, used_mask=used)


def _get_input_names(estimator: BaseEstimator) -> tuple[str, ...]:
    defaults = (f"x{column}" for column in range(estimator.n_features_in_))
    return tuple(getattr(estimator, "feature_names_in_", defaults))
