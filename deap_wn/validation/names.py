"""Column labels, and the matching of a formula's inputs to a table's columns."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

_POSITIONAL_ADVICE = "To match columns by position, pass an array, such as X.to_numpy()."


def get_column_keys(table: Any) -> list[Any] | None:
    """Return the column keys of a DataFrame, an Arrow table or a structured array; otherwise None."""
    if isinstance(table, np.ndarray):
        return list(table.dtype.names) if table.dtype.names else None
    # Inspect the type, because a pandas instance also exposes its columns or rows as attributes.
    if hasattr(type(table), "collect"):
        raise ValueError("A lazy table has no rows yet; pass X.collect().")
    for attribute in ("column_names", "columns"):
        if hasattr(type(table), attribute):
            return list(getattr(table, attribute))
    return None


def get_column_labels(data: Any) -> tuple[str, ...] | None:
    """Return the column labels of a table or the name of a Series, as strings."""
    keys = get_column_keys(data)
    if keys is not None:
        return validate_distinct_names(keys)
    name = getattr(data, "name", None)
    return None if name is None or str(name) == "" else (str(name),)


def get_column_names(X: Any) -> tuple[str, ...] | None:
    """Return the labels of a DataFrame or a Series, or None if they are only the column indices."""
    labels = get_column_labels(X)
    return None if labels is None or labels == _create_numbered_names(len(labels)) else labels


def resolve_input_names(X: Any, arguments: tuple[str, ...]) -> tuple[str, ...]:
    """Return the input names for formulas: the labels of ``X``, or ``arguments`` if it has none or has them all."""
    labels = get_column_names(X)
    return labels if labels and not set(arguments) <= set(labels) else arguments


def validate_distinct_names(labels: Sequence[Any]) -> tuple[str, ...]:
    names = tuple(map(str, labels))
    if len(set(names)) < len(names):
        duplicate = Counter(names).most_common(1)[0][0]
        raise ValueError(f"Two inputs are named {duplicate!r}; a formula needs distinct names.")
    return names


def find_column_indices(X: Any, names: Sequence[str], strict: bool) -> list[int] | None:
    """Return the column index in ``X`` of each name, or None to read the columns by position. See `validate_inputs`."""
    labels = get_column_labels(X)
    if labels is None or labels == tuple(names):
        return None
    index_by_label = {label: index for index, label in enumerate(labels)}
    missing_names = [name for name in names if name not in index_by_label]
    if names and not missing_names:
        return [index_by_label[name] for name in names]
    if strict:
        check_column_numbering(X, names)
        is_mismatched = len(missing_names) < len(names) or not _are_default_names(names)
    else:
        is_mismatched = not _are_default_names(names) and _has_name_at_other_index(labels, names)
    if is_mismatched and get_column_names(X):
        raise ValueError(
            f"X lacks the columns {missing_names}; it has {list(labels)}. Rename them. {_POSITIONAL_ADVICE}"
        )
    return None


def check_column_numbering(X: Any, names: Sequence[str]) -> None:
    """Raise `ValueError` if ``X`` has integer labels that show a different column order from the training data."""
    labels = get_column_labels(X) or ()
    index_labels = _create_numbered_names(len(names))
    if _are_default_names(names):
        is_mismatched = labels != index_labels and set(labels) == set(index_labels)
    else:
        is_mismatched = labels == index_labels != tuple(names) and all(name.isdigit() for name in names)
    if is_mismatched:
        raise ValueError(
            f"X has the columns {list(labels)}, but the inputs are {list(names)}. Put them in order. "
            + _POSITIONAL_ADVICE
        )


def _create_numbered_names(count: int, prefix: str = "") -> tuple[str, ...]:
    return tuple(f"{prefix}{index}" for index in range(count))


def _are_default_names(names: Sequence[str]) -> bool:
    """Return whether ``names`` are those that DEAP or an estimator gives to unnamed inputs."""
    return tuple(names) in (_create_numbered_names(len(names), "ARG"), _create_numbered_names(len(names), "x"))


def _has_name_at_other_index(labels: Sequence[str], names: Sequence[str]) -> bool:
    """Return whether an input's name, ignoring case, labels a column at a different index."""
    labels, names = ([text.strip().casefold() for text in texts] for texts in (labels, names))
    return any(label != name and label in names for label, name in zip(labels, names))
