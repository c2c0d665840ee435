"""A cache of an expensive function of single trees."""

from collections.abc import Callable, Iterable

import numpy as np

from ..machine.interpreter import CONSTANT
from ..machine.programs import Programs

MAX_CACHE_SIZE = 4096


class TreeCache:
    """Cache ``function`` by the tree's nodes, because surviving trees are scored again in every generation.

    ``function`` receives a single tree, encoded with ``keep_intermediates=True``.
    """

    def __init__(self, function: Callable[[Programs], float]) -> None:
        self._function = function
        self._results: dict[tuple[object, ...], float] = {}

    def __call__(self, programs: Programs, tree_indices: Iterable[int]) -> np.ndarray:
        return np.array([self._get_result(programs, index) for index in tree_indices])

    def _get_result(self, programs: Programs, tree_index: int) -> float:
        end = programs.ends.item(tree_index)
        nodes = slice(end - programs.sizes.item(tree_index), end)
        symbols, values = programs.symbols[nodes], programs.values[nodes]
        key = symbols.tobytes(), values[symbols == CONSTANT].tobytes(), *programs.foreign
        if (result := self._results.get(key)) is None:
            if len(self._results) >= MAX_CACHE_SIZE:
                self._results.clear()
            tree = Programs(
                symbols, np.append(values, 1.0), np.array([len(symbols)]), programs.foreign, keep_intermediates=True
            )
            result = self._results[key] = self._function(tree)
        return result
