"""Categorical and text columns. In a float array, a level is encoded as its index among the column's levels."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .names import get_column_keys, get_column_labels

Level = str | int | float
Levels = Mapping[int, tuple[Level, ...]]
"""The levels of each categorical column, by column index."""

MAX_LEVELS = 200
_MIN_ROWS_PER_LEVEL = 2
_MAX_REPORTED_LEVELS = 10
_NUMERIC_TEXT = re.compile(r"\s*[-+−<>$€£]*\s*[.,]?\d[\d.,' ]*([eE][-+]?\d+)?\s*%?\s*")
# Compared by name, so that pandas need not be imported.
MISSING_TYPES = ("NoneType", "NAType", "NaTType", "MaskedConstant")


def is_categorical(column: Any) -> bool:
    # Arrow calls a dtype a type, and categories a dictionary.
    dtype_name = str(getattr(column, "dtype", getattr(column, "type", "")))
    return dtype_name.lower().startswith(("categor", "enum", "dictionary"))


def convert_to_array(data: Any) -> np.ndarray:
    """``np.asarray``, but with Python integers for polars' 128-bit types, on whose conversion polars panics."""
    if "Int128" in str(getattr(data, "dtype", "")):
        return np.fromiter(data.to_list(), dtype=object)
    return np.asarray(data)


def _read_levels(column: Any) -> list[Level | None]:
    """Return each row's level, or None where it is missing."""
    cells = column.to_pylist() if hasattr(column, "to_pylist") else list(column)
    return [cell if type(cell) is str else _to_level(cell) for cell in cells]


def _to_level(cell: Any) -> Level | None:
    if type(cell).__name__ in MISSING_TYPES or (isinstance(cell, float | np.floating) and math.isnan(cell)):
        return None
    cell = cell.item() if isinstance(cell, np.number | np.bool_) else cell
    return cell if type(cell) in (int, bool) or (type(cell) is float and math.isfinite(cell)) else str(cell)


def _is_text_column(column: Any) -> bool:
    """Return whether ``column`` contains only strings and missing values, and most distinct strings are not numbers."""
    cells = convert_to_array(column)
    if cells.ndim != 1 or cells.dtype.kind not in "OUT":
        return False
    strings = {cell for cell in cells if isinstance(cell, str)}
    if not strings or any(_to_level(cell) is not None for cell in cells if not isinstance(cell, str)):
        return False
    return 2 * sum(_NUMERIC_TEXT.fullmatch(string) is not None for string in strings) < len(strings)


def find_categorical_columns(X: Any) -> list[int]:
    """Return the indices of a table's categorical and text columns."""
    columns = [X[key] for key in get_column_keys(X) or ()] if get_column_labels(X) else []
    return [index for index, column in enumerate(columns) if is_categorical(column) or _is_text_column(column)]


def collect_levels(X: Any, columns: Sequence[int], used_mask: np.ndarray) -> Levels:
    """Return the sorted levels of each of the ``columns`` of ``X``, on the rows in ``used_mask``."""
    keys = get_column_keys(X) or []
    levels = {}
    for column in columns:
        cells = _read_levels(X[keys[column]])
        distinct_levels = {cell for cell, is_used in zip(cells, used_mask) if is_used and cell is not None}
        if len(distinct_levels) > min(MAX_LEVELS, max(1, used_mask.sum() / _MIN_ROWS_PER_LEVEL)):
            raise ValueError(
                f"Column {keys[column]!r} has {len(distinct_levels):,} levels in {used_mask.sum():,} rows, "
                f"but the limits are {MAX_LEVELS} levels and at least {_MIN_ROWS_PER_LEVEL} rows per level on average. "
                "Drop it if it identifies the rows, convert it to numbers if it holds quantities, or merge its levels."
            )
        if len(set(map(str, distinct_levels))) < len(distinct_levels):
            raise ValueError(f"Column {keys[column]!r} has a level both as a number and as text; give it one type.")
        levels[column] = tuple(sorted(distinct_levels, key=lambda level: (isinstance(level, str), level)))
    return levels


def encode_levels(column: Any, levels: Sequence[Level], label: Any, used_mask: np.ndarray | None) -> np.ndarray:
    """Return each row's index in ``levels``, or NaN if missing. Reject unseen levels on the rows in ``used_mask``."""
    code_by_level = {None: math.nan} | {level: float(code) for code, level in enumerate(levels)}
    cells = _read_levels(column)
    codes = np.array([code_by_level.get(cell, -1.0) for cell in cells], dtype=float)
    unseen_rows = np.flatnonzero((codes < 0) & (True if used_mask is None else used_mask))
    if len(unseen_rows):
        row = unseen_rows[0]
        level_list = ", ".join(map(repr, levels[:_MAX_REPORTED_LEVELS]))
        if len(levels) > _MAX_REPORTED_LEVELS:
            level_list += ", ..."
        raise ValueError(
            f"X has the level {cells[row]!r} at row {row}, column {label!r}, which the fit did not see, "
            f"so its constants are unknown. The levels are {level_list}."
        )
    return codes
