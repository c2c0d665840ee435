"""Common subexpression elimination for calls such as ``exp(x0)``, which recur throughout a population."""

import numpy as np

from ..primitives.table import OPCODES
from .interpreter import FIRST_INPUT

# A primitive that raises invalidates the whole tree's value on that row, which an input column cannot express.
_IS_EXTRACTABLE = np.array([operation.arity == 1 and not operation.raises for operation in OPCODES])
_MIN_USE_COUNT = 3
_MAX_COLUMN_COUNT = 256
"""A tile with this many columns approximately fills the L2 cache."""


def extract_common_calls(
    symbols: np.ndarray, values: np.ndarray, ends: np.ndarray, input_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the arrays of `Programs` with each frequent unary call on an input replaced by a new input column.

    The new columns are numbered from ``input_count``. For each, a tree that computes it is appended.
    """
    calls = np.flatnonzero((symbols[1:] <= FIRST_INPUT) & (symbols[:-1] >= 0) & (symbols[:-1] < len(OPCODES)))
    calls = calls[_IS_EXTRACTABLE[symbols[calls]]]
    keys = (FIRST_INPUT - symbols[calls + 1]).astype(np.int64) * len(OPCODES) + symbols[calls]
    _, first_uses, key_indices, use_counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    common = np.argsort(-use_counts)[: min(np.count_nonzero(use_counts >= _MIN_USE_COUNT), _MAX_COLUMN_COUNT)]
    if len(common) == 0:
        return symbols, values, ends

    columns = np.full(len(use_counts), -1)
    columns[common] = input_count + np.arange(len(common))
    is_replaced = columns[key_indices] >= 0
    removed_nodes = calls[is_replaced]
    new_symbols = symbols.copy()
    new_symbols[removed_nodes + 1] = FIRST_INPUT - columns[key_indices[is_replaced]]
    definitions = symbols[calls[first_uses[common], None] + [0, 1]].ravel()
    ends = ends - np.searchsorted(removed_nodes, ends)
    return (
        np.append(np.delete(new_symbols, removed_nodes), definitions),
        np.append(np.delete(values, removed_nodes), np.zeros(len(definitions))),
        np.append(ends, ends[-1] + 2 * np.arange(1, len(common) + 1)),
    )
