"""Conversion of any container of numbers to a float64 array. Non-numeric values are rejected, never coerced."""

import datetime
from collections.abc import Sequence
from typing import Any

import numpy as np

from .levels import MISSING_TYPES, Levels, convert_to_array, encode_levels, is_categorical
from .names import get_column_keys, get_column_labels

_NUMERIC_KINDS = "fiub"

_GROUPS_ADVICE = "WNRegressor and FormulaRegressor take a DataFrame's categorical column as groups."

# NumPy or `float` would silently convert these types to numbers.
_ADVICE_BY_REJECTED_TYPES: dict[tuple[type, ...], str] = {
    (datetime.date, np.datetime64): (
        "Convert dates to numbers in a unit of your choice, such as (dates - start) / datetime.timedelta(days=1)."
    ),
    (datetime.timedelta, np.timedelta64): (
        "Convert durations to numbers in a unit of your choice, such as durations / datetime.timedelta(seconds=1)."
    ),
    (datetime.time,): "Convert times of day to numbers, such as hours since midnight.",
    (complex, np.complexfloating): "Complex data not supported: pass the real and imaginary parts as columns.",
    (str, bytes): (
        "Convert text to numbers, with pandas.to_numeric or polars' cast; or give each label a column of 0 and 1, "
        f"with pandas.get_dummies or polars' to_dummies. {_GROUPS_ADVICE}"
    ),
}


class NonNumericDataError(TypeError, ValueError):
    """The data contains values that are not real numbers. NumPy and scikit-learn raise either base class."""


def to_float_array(data: Any, data_name: str, columns: Sequence[int] | None = None) -> np.ndarray:
    """Convert ``data`` to float64 in the same shape, with NaN for missing values. Float64 data is not copied.

    ``data_name`` is used in error messages. ``columns`` are the indices of the columns to read from a labeled table.
    """
    keys = get_column_keys(data)
    labels = get_column_labels(data)
    if keys is not None:
        if columns is None and _has_numeric_dtypes(data):
            return np.asarray(data, dtype=float)
        return _stack_columns(_select_columns(data, keys, columns), data_name)
    label = labels[0] if labels else None
    array = _to_array(data, data_name, label)
    if array.dtype.kind in _NUMERIC_KINDS:
        return np.asarray(np.ma.filled(array.astype(float, copy=False), np.nan))
    if array.ndim == 2:
        return _stack_columns(list(enumerate(array.T)), data_name)
    if array.ndim != 1:
        raise NonNumericDataError(
            f"{data_name} must be an array, a list or a DataFrame of numbers, not {type(data).__name__}."
        )
    return _convert_cells(array, data_name, label)


def encode_table(X: Any, levels: Levels, columns: Sequence[int] | None, used_mask: np.ndarray | None) -> np.ndarray:
    """Convert a table as `to_float_array` does, but encode the columns in ``levels`` with `encode_levels`."""
    if keys := get_column_keys(X):
        labeled_columns = _select_columns(X, keys, columns)
    else:
        cells = X if np.ma.isMaskedArray(X) else np.asarray(X, dtype=object)
        if cells.ndim not in (1, 2):
            raise ValueError(f"X must have shape (rows, inputs), not {cells.shape}.")
        labeled_columns = list(enumerate(np.atleast_2d(cells.T)))
    encoded_columns = [
        (label, encode_levels(column, levels[index], label, used_mask) if index in levels else column)
        for index, (label, column) in enumerate(labeled_columns)
    ]
    return _stack_columns(encoded_columns, "X")


def format_location(row: int, column: Any) -> str:
    """Format the location of a value for an error message."""
    return f"row {row}" if column is None else f"row {row}, column {column!r}"


def _select_columns(table: Any, keys: list[Any], columns: Sequence[int] | None) -> list[tuple[Any, Any]]:
    selected_keys = keys if columns is None else [keys[index] for index in columns]
    return [(key, table[key]) for key in selected_keys]


def _has_numeric_dtypes(table: Any) -> bool:
    dtypes = getattr(table, "dtypes", [None])
    return all(isinstance(dtype, np.dtype) and dtype.kind in _NUMERIC_KINDS for dtype in dtypes)


def _stack_columns(columns: list[tuple[Any, Any]], data_name: str) -> np.ndarray:
    """Convert (label, column) pairs one at a time, because a common dtype would hide each column's type."""
    table = np.empty((len(columns[0][1]) if columns else 0, len(columns)), order="F")
    for index, (label, column) in enumerate(columns):
        array = _to_array(column, data_name, label)
        if array.ndim != 1:
            raise NonNumericDataError(f"{data_name} has multiple values per row in column {label!r}; split the column.")
        is_numeric = array.dtype.kind in _NUMERIC_KINDS
        table[:, index] = to_float_array(array, data_name) if is_numeric else _convert_cells(array, data_name, label)
    return table


def _to_array(data: Any, data_name: str, label: Any) -> np.ndarray:
    """Convert ``data`` to an array, preserving its mask and the types of non-numeric values."""
    if isinstance(data, np.ndarray):
        return data if np.ma.isMaskedArray(data) else np.asarray(data)
    if hasattr(type(data), "toarray"):
        raise NonNumericDataError(f"{data_name} is sparse; pass {data_name}.toarray().")
    if is_categorical(data):
        location = "" if label is None else f" in column {label!r}"
        raise NonNumericDataError(
            f"{data_name} has categories{location}. Give each a column of 0 and 1, with pandas.get_dummies or "
            f"polars' to_dummies; or, if they are quantities, convert them to floats. {_GROUPS_ADVICE}"
        )
    if not isinstance(data, list | tuple):
        return convert_to_array(data)
    try:
        array = np.ma.array(data) if any(map(np.ma.isMaskedArray, data)) else np.asarray(data)
    except ValueError:
        row = next((row for row, values in enumerate(data) if np.size(values) != np.size(data[0])), 0)
        raise ValueError(
            f"{data_name} must be a rectangular table of numbers, but row {row} has a different length."
        ) from None
    # If one element is a string, NumPy converts all the numbers to strings too.
    return np.array(data, dtype=object) if array.dtype.kind in "US" else array


def _convert_cells(cells: np.ndarray, data_name: str, label: Any) -> np.ndarray:
    """Convert a column with a non-numeric dtype to floats, cell by cell."""
    types = set(map(type, cells))
    for rejected_types, advice in _ADVICE_BY_REJECTED_TYPES.items():
        found_types = {cls for cls in types if issubclass(cls, rejected_types) and cls.__name__ not in MISSING_TYPES}
        if found_types:
            rows = [row for row, cell in enumerate(cells) if type(cell) in found_types]
            # One non-numeric string makes a CSV reader load the entire column as text, so report that string.
            row = next((row for row in rows if not _is_numeric_text(cells[row])), rows[0])
            raise NonNumericDataError(f"{data_name} has {str(cells[row])!r} at {format_location(row, label)}. {advice}")
    values = np.empty(len(cells))
    for row, cell in enumerate(cells):
        try:
            values[row] = np.nan if type(cell).__name__ in MISSING_TYPES else float(cell)
        except (TypeError, ValueError, OverflowError) as error:
            raise NonNumericDataError(
                f"{data_name} must hold numbers, but at {format_location(row, label)}: {error}."
            ) from None
    return values


def _is_numeric_text(cell: Any) -> bool:
    try:
        float(str(cell))
    except ValueError:
        return False
    return True
