"""Expressional complexity, as in GPTIPS: of two trees of equal size, the shallower is the simpler."""

import numpy as np

from ..machine.jit import kernel
from ..machine.programs import Programs, get_arities


@kernel
def _compute_subtree_sizes(symbols: np.ndarray, arity_table: np.ndarray, sizes: np.ndarray) -> None:
    for node in range(len(symbols) - 1, -1, -1):
        sizes[node] = 1
        for _ in range(arity_table[symbols[node]] if symbols[node] >= 0 else 0):
            sizes[node] += sizes[node + sizes[node]]


def compute_complexities(programs: Programs) -> np.ndarray:
    """Return, for each tree, the sum of the sizes of all its subtrees."""
    sizes = np.empty(len(programs.symbols), np.int64)
    _compute_subtree_sizes(programs.symbols, get_arities(programs.foreign), sizes)
    return programs.count_nodes(sizes)
