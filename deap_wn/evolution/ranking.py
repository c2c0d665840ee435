"""Ranks one generation by the criterion."""

from random import Random
from typing import Any, NamedTuple

import numpy as np

from ..fitting.losses import FAILED
from ..objectives.criterion import select_minimum
from .evaluator import Evaluator, has_failed
from .individuals import remove_duplicate_references
from .parent_selection import FRONT_PROBABILITY, GUIDED_FRONT_PROBABILITY, draw_parent_indices, find_size_front

DEFAULT_LOSS_THRESHOLD = 10.0
"""The log loss threshold of a size that has no model yet. Any model has a lower log loss."""


class Incumbent(NamedTuple):
    """The best individual by the criterion."""

    individual: Any
    value: float
    size: int
    is_exact: bool


class PopulationRanking:
    """The criterion value of each individual of an evaluated pool.

    Attributes
    ----------
    incumbent : Incumbent
    best_loss_by_size : ndarray
        For each size, the log loss of the best individual of that size, or `DEFAULT_LOSS_THRESHOLD`.
    """

    def __init__(self, pool: list[Any], evaluator: Evaluator) -> None:
        criterion = evaluator.encoder.criterion
        programs = evaluator.encoder.to_programs(pool)
        weighted_values = evaluator.get_weighted_values(pool)
        objectives = dict(zip(evaluator.names, (weighted_values / evaluator.weights).T))
        errors = evaluator.convert_to_losses(programs, objectives[evaluator.names[evaluator.error_index]])
        sizes = programs.sizes
        failed = has_failed(weighted_values)

        def find_front(values: np.ndarray) -> np.ndarray:
            return find_size_front(np.where(failed, FAILED, values), sizes, criterion.node_penalty)

        scores = programs, errors, objectives.get("wn", np.zeros(len(pool)))
        if criterion.is_unguided:
            # Unguided variation would bloat on noise-free data, so it gets the pick's penalty for nodes beyond a close
            # fit. Its generations are cheap, so the expensive penalties are computed for the incumbent only.
            values = criterion.score_for_selection(
                *scores, lambda values: select_minimum(np.where(failed, FAILED, values))
            )
        else:
            values = criterion(*scores, find_front)
        values[failed] = FAILED
        self._pool, self._values, self._sizes = pool, values, sizes
        self._front = find_front(values)
        self._front_fraction = FRONT_PROBABILITY if criterion.is_unguided else GUIDED_FRONT_PROBABILITY

        log_losses = criterion.to_log_losses(errors)
        best_index = int(values.argmin())
        is_exact = bool(log_losses[best_index] <= criterion.exact_log_loss)
        self.incumbent = Incumbent(pool[best_index], values[best_index], sizes[best_index], is_exact)
        self.best_loss_by_size = np.full(sizes[self._front[-1]] + 1, DEFAULT_LOSS_THRESHOLD)
        self.best_loss_by_size[sizes[self._front]] = log_losses[self._front]

    @property
    def best_of_each_size(self) -> list[Any]:
        return [self._pool[index] for index in self._front.tolist()]

    def select_parents(self, k: int, most_accurate: Any, rng: Random) -> list[Any]:
        """Return ``k`` parents: ``most_accurate`` and the incumbent as the elite, and the rest as in `selCriterion`."""
        elite = remove_duplicate_references([most_accurate, self.incumbent.individual])
        indices = draw_parent_indices(
            self._values, self._sizes, self._front, k - len(elite), rng, front_probability=self._front_fraction
        )
        return [*elite, *(self._pool[index] for index in indices)][:k]
