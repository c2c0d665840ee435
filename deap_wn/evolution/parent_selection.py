"""`selCriterion`: parent selection by the criterion, which includes size, WN and the other penalties."""

from collections.abc import Callable, Sequence
from random import Random
from typing import Any

import numpy as np

from ..fitting.losses import FAILED
from ..objectives.penalties import PRICES
from ..validation import check_count
from .generators import GLOBAL_RNG
from .selection import find_nondominated

FRONT_PROBABILITY = 0.4
"""The probability that a parent is the best of its size. Tournaments alone would keep only the best model's size."""
GUIDED_FRONT_PROBABILITY = 0.8
"""The same for `mutGuided`, which creates diversity itself, and benefits most from the best tree of each size."""
MAX_EXTRA_SIZE = 20
"""A parent from the front has at most this many nodes more than the best model: the data cannot support more."""
FRONT_INDEX_EXPONENT = 0.35
"""The relative index into the front is a uniform draw to this power. Large members can improve the most."""


def selCriterion(
    individuals: Sequence[Any], k: int, criterion: Callable[[Any], float], tournsize: int = 2
) -> list[Any]:  # fmt: skip
    """Select by a criterion: some parents as the best of their size, and the rest by tournaments.

    Copies of one individual enter the tournaments once, so that they cannot take over the population.

    Parameters
    ----------
    individuals : list of gp.PrimitiveTree
        They do not need a valid fitness.
    k : int
        The number of references to return.
    criterion : callable
        Returns an individual's cost, as a `CriterionObjective` does. If it has a method ``many``, that is called
        once with the list.
    tournsize : int
    """
    check_count("tournsize", tournsize, 1)
    evaluate_batch = getattr(criterion, "many", None)
    costs = evaluate_batch(individuals) if evaluate_batch else list(map(criterion, individuals))
    values = np.fmin(np.ravel(costs).astype(float), FAILED)
    sizes = np.array(list(map(len, individuals)))
    indices = draw_parent_indices(values, sizes, find_size_front(values, sizes, PRICES.node), k, GLOBAL_RNG, tournsize)
    return [individuals[index] for index in indices]


def find_size_front(values: np.ndarray, sizes: np.ndarray, node_penalty: float) -> np.ndarray:
    """Return the indices that are nondominated in size and in ``values`` less the size penalty, by increasing size."""
    indices = find_nondominated(np.column_stack([values - node_penalty * sizes, sizes]))
    return indices[np.argsort(sizes[indices])]


def draw_parent_indices(
    values: np.ndarray, sizes: np.ndarray, front: np.ndarray, k: int, rng: Random,
    tournsize: int = 2, front_probability: float = FRONT_PROBABILITY,
) -> list[int]:  # fmt: skip
    """Return the ``k`` indices that `selCriterion` selects. ``front`` is the result of `find_size_front`."""
    eligible_front = front[sizes[front] <= sizes[values.argmin()] + MAX_EXTRA_SIZE].tolist()
    worst_first = np.unique(values, return_index=True)[1][::-1].tolist()
    indices = []
    for _ in range(k):
        if rng.random() < front_probability:
            candidates, exponent = eligible_front, FRONT_INDEX_EXPONENT
        else:
            # The maximum of t uniform draws has the distribution of one draw to the power 1/t.
            candidates, exponent = worst_first, 1 / tournsize
        indices.append(candidates[int(len(candidates) * rng.random() ** exponent) % len(candidates)])
    return indices
