"""Calls a user's objective functions, in this process or through the user's ``map``."""

import math
import pickle
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any

import cloudpickle
import numpy as np
from joblib import cpu_count

from ..primitives.domain_errors import is_arithmetic_failure

Mapper = Callable[..., Any]


def get_registered_function(operator: Any) -> Any:
    """Return the function that ``toolbox.register`` wrapped in ``operator``, unless it also bound arguments."""
    is_unbound_partial = isinstance(operator, partial) and not operator.args and not operator.keywords
    return operator.func if is_unbound_partial else operator


def get_chunk_bounds(item_count: int) -> list[tuple[int, int]]:
    """Return the start and end index of one chunk for each core."""
    bounds = np.linspace(0, item_count, min(cpu_count(), item_count) + 1, dtype=int).tolist()
    return list(zip(bounds, bounds[1:]))


def call_objective(function: Callable[[Any], Any], individual: Any) -> np.ndarray:
    """Return ``function(individual)`` as an array of floats, or a single NaN after an arithmetic error."""
    try:
        result = function(individual)
    except Exception as error:
        if not is_arithmetic_failure(error):
            raise
        result = math.nan
    values = np.ravel(result)
    if values.dtype.kind not in "biufcO" or any(value is None for value in values[:1]):
        raise TypeError(f"An objective must return numbers, but returned {result!r}.")
    return np.where(np.iscomplex(values), math.nan, values.real.astype(float))


class _Chunk(list[Any]):
    """The individuals of one task of a ``map``. They are copied only if the task is sent to another process."""

    def __reduce__(self) -> tuple[Any, ...]:
        # A pool's standard pickler would fail on a tree whose constants are drawn by a lambda.
        return pickle.loads, (cloudpickle.dumps(list(self)),)


def _evaluate_chunk(function: Callable[[Any], Any], individuals: Sequence[Any]) -> list[np.ndarray]:
    return [call_objective(function, individual) for individual in individuals]


def map_objective(function: Callable[[Any], Any], individuals: Sequence[Any], width: int, mapper: Mapper) -> np.ndarray:
    """Return the ``width`` values of ``function`` for each individual. Its method ``many`` is used if it has one."""
    if many := getattr(function, "many", None):
        return np.reshape(np.asarray(many(individuals), dtype=float), (len(individuals), width))
    if mapper is map:
        rows = _evaluate_chunk(function, individuals)
    else:
        chunks = [_Chunk(individuals[start:end]) for start, end in get_chunk_bounds(len(individuals))]
        rows = list(chain.from_iterable(mapper(partial(_evaluate_chunk, function), chunks)))
    table = np.empty((len(rows), width))
    for index, row in enumerate(rows):
        if len(row) != width and not (len(row) == 1 and math.isnan(row[0])):
            expected = "one number or a one-tuple" if width == 1 else f"{width} numbers"
            raise TypeError(f"An objective must return {expected}, but returned {tuple(row.tolist())}.")
        table[index] = row
    return table
