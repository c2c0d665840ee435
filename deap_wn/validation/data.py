"""Validation of inputs, targets and weights, and their conversion to float64 arrays."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .conversion import encode_table, format_location, to_float_array
from .levels import Levels
from .names import find_column_indices, get_column_labels

MAX_DATA_MAGNITUDE = 1e150
"""A weighted sum of terms below this magnitude cannot overflow."""
_MAX_REPORTED_COLUMNS = 20


def validate_inputs(
    X: Any, names: Sequence[str] | None = None, *,
    strict: bool = False, levels: Levels | None = None, used_mask: np.ndarray | None = None,
) -> np.ndarray:  # fmt: skip
    """Return ``X`` as a finite array of shape (rows, inputs); a 1-D ``X`` is one input.

    With ``names``, there must be one column per name. A DataFrame that has all the names is read by name,
    regardless of column order and extra columns. For any other DataFrame:

    - Without ``strict`` (a primitive set's arguments), it is read by position, unless the name of a renamed argument
      labels a column at a different index.
    - With ``strict`` (a model's names), it is rejected, unless ``names`` are defaults such as x0 and it has none.

    Columns in ``levels`` are encoded as level indices. Rows where ``used_mask`` is false may have missing values,
    and are set to zero.
    """
    columns = None if names is None else find_column_indices(X, names, strict)
    labels = get_column_labels(X) if columns is None else names
    table = encode_table(X, levels, columns, used_mask) if levels else to_float_array(X, "X", columns)
    if table.ndim == 1:
        table = table[:, None]
    if table.ndim != 2 or (names is None and table.shape[1] == 0):
        raise ValueError(f"X must have shape (rows, inputs), not {table.shape}.")
    if names is not None and table.shape[1] != len(names):
        raise ValueError(f"X has {table.shape[1]} columns, but there are {len(names)} inputs: {list(names)}.")
    table = _validate_finite(table, "X", labels, used_mask)
    return table if table.flags.aligned else table.copy()


def validate_target(y: ArrayLike, row_count: int, used_mask: np.ndarray | None = None) -> np.ndarray:
    """Return ``y`` with shape (row_count,); a single column is accepted. For ``used_mask``, see `validate_inputs`."""
    target = _validate_vector(y, "y", row_count, used_mask)
    if row_count == 0:
        raise ValueError("X and y have no rows.")
    return target


def normalize_sample_weight(sample_weight: ArrayLike | None, row_count: int) -> np.ndarray:
    """Validate the row weights and scale them to sum to 1. A positive weight never underflows to zero."""
    raw_weights = 1.0 if sample_weight is None else sample_weight
    if np.isscalar(raw_weights):
        raw_weights = np.full(row_count, raw_weights)
    weights = _validate_vector(raw_weights, "sample_weight", row_count)
    _raise_if_any(weights < 0, "sample_weight has a negative value", "a weight must be zero or more")
    if not weights.any():
        raise ValueError("sample_weight is zero on every row.")
    with np.errstate(under="ignore"):
        scaled_weights = weights / weights.max()  # Prevents overflow in the sum.
        return np.where(weights > 0, np.maximum(scaled_weights / scaled_weights.sum(), np.finfo(float).tiny), 0.0)


def get_used_row_mask(X: Any, sample_weight: ArrayLike | None) -> np.ndarray | None:
    """Return the mask of the rows of ``X`` with positive weight, or None if ``sample_weight`` is None."""
    if sample_weight is None:
        return None
    if isinstance(X, list | tuple):
        return normalize_sample_weight(sample_weight, len(X)) > 0
    shape = X.shape if hasattr(X, "shape") else np.asarray(X).shape
    return normalize_sample_weight(sample_weight, shape[0] if shape else 0) > 0


def validate_sigma(X: Any, sigma: ArrayLike) -> np.ndarray:
    """Return the measurement error of each row of ``X``. A scalar ``sigma`` is broadcast."""
    if hasattr(sigma, "iloc"):
        try:
            check_row_order(X, sigma)
        except ValueError:
            raise ValueError("sigma has the index of X in another order; pass sigma.loc[X.index].") from None
    errors = to_float_array(sigma, "sigma")
    row_shape = np.shape(X)[:1]
    if errors.shape not in ((), row_shape, (*row_shape, 1)):
        raise ValueError(f"sigma must be one number, or one for each row of X; got shape {errors.shape}.")
    errors = np.broadcast_to(errors.ravel(), row_shape or 1)
    invalid_rows = np.flatnonzero(~((errors > 0) & (errors < np.inf)))
    if len(invalid_rows):
        row = invalid_rows[0]
        raise ValueError(f"sigma must be positive and finite, but is {errors[row]:g} at row {row}.")
    return errors


def check_row_order(X: Any, y: Any, sample_weight: Any = None) -> None:
    """Raise `ValueError` if pandas indexes have the same labels in different orders.

    pandas would pair such rows by label and NumPy by position, and either may be what the user means.
    """
    arguments = {"X": X, "y": y, "sample_weight": sample_weight}
    indexes = [(data_name, data.index) for data_name, data in arguments.items() if hasattr(data, "iloc")]
    for (first, first_index), (second, second_index) in combinations(indexes, 2):
        if (
            len(first_index) == len(second_index)
            and not first_index.equals(second_index)
            and set(first_index) == set(second_index)
        ):
            raise ValueError(
                f"{second} has the index of {first} in another order. To pair rows by label, pass "
                f"{second}.loc[{first}.index]; to pair them by position, pass {second}.to_numpy()."
            )


def check_magnitude(values: np.ndarray, data_name: str, labels: Sequence[str] | None = None) -> None:
    """Raise `ValueError` if ``values`` are too large for least squares."""
    too_large = (values >= MAX_DATA_MAGNITUDE) | (values <= -MAX_DATA_MAGNITUDE)
    _raise_if_any(
        too_large,
        f"{data_name} has values beyond {MAX_DATA_MAGNITUDE:g}",
        "their squares overflow, so rescale them",
        labels,
    )


def _validate_vector(data: Any, data_name: str, row_count: int, used_mask: np.ndarray | None = None) -> np.ndarray:
    if data is None:
        raise ValueError(f"{data_name} should be a 1d array, with one number per row, not None.")
    values = to_float_array(data, data_name)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        raise ValueError(f"{data_name} must hold one number per row, but has shape {values.shape}.")
    if len(values) != row_count:
        raise ValueError(f"X has {row_count} rows but {data_name} has {len(values)}; their lengths must match.")
    return _validate_finite(values, data_name, get_column_labels(data), used_mask)


def _validate_finite(
    values: np.ndarray, data_name: str, labels: Sequence[str] | None, used_mask: np.ndarray | None
) -> np.ndarray:
    """Return ``values`` with zeros on the rows outside ``used_mask``. Raise `ValueError` for any other NaN or inf."""
    if used_mask is not None and not used_mask.all():
        values = np.where(used_mask, values.T, 0.0).T
    invalid_mask = ~np.isfinite(values)
    if invalid_mask.any():
        counts = invalid_mask.reshape(len(values), -1).sum(axis=0)
        names = labels or (range(values.shape[1]) if values.ndim > 1 else ())
        summaries = []
        for column in np.flatnonzero(counts)[:_MAX_REPORTED_COLUMNS]:
            summary = f"{counts[column]:,} rows" if counts[column] > 1 else "1 row"
            summaries.append(f"{summary} in column {names[column]!r}" if names else summary)
        advice = f"missing and masked values count as NaN, so drop or fill such rows first ({', '.join(summaries)})"
        _raise_if_any(invalid_mask, f"{data_name} has NaN or inf", advice, labels)
    return values


def _raise_if_any(invalid_mask: np.ndarray, problem: str, advice: str, labels: Sequence[str] | None = None) -> None:
    """Raise `ValueError` with the location of the first true element of ``invalid_mask``, if there is one."""
    if invalid_mask.any():
        row, *other_indices = map(int, np.unravel_index(invalid_mask.argmax(), invalid_mask.shape))
        column = other_indices[0] if other_indices else None
        raise ValueError(f"{problem} at {format_location(row, labels[column or 0] if labels else column)}; {advice}.")
