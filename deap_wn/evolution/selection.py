"""The thesis's selection operators: the nondominated front, with binning or with age as an objective."""

import math
from collections.abc import Sequence
from itertools import chain, compress, cycle, islice
from random import Random
from typing import Any

import moocore
import numpy as np

from ..objectives.age import age
from ..validation import check_choice, check_count
from .evaluator import MIN_FAILED_MAGNITUDE, has_failed
from .generators import GLOBAL_RNG
from .individuals import remove_duplicate_references

KEEP_CHOICES = ("random", "best")


def selBinnedFront(
    individuals: Sequence[Any], k: int, bins: int | None = None, keep: str = "random", *,
    error_index: int = 0, fit_attr: str = "fitness", rng: Random = GLOBAL_RNG,
) -> list[Any]:  # fmt: skip
    """Select the nondominated front, reduced to one member per bin (Grindle 2018, section 4.1).

    Parameters
    ----------
    individuals : list
        Evaluated individuals. Of two with equal fitness, the later in the list is the newer, and survives.
    k : int
        The number of references to return; they cycle over the survivors.
    bins : int, optional
        The number of bins on each objective except the error; by default the square root of ``k``.
    keep : {"random", "best"}
        Which member of a bin survives: a random one, as in the thesis, or the one with the lowest error.
    error_index : int
        The index of the error among the objectives.
    fit_attr : str
        The attribute that holds the objectives, as in DEAP's operators.
    rng : random.Random
        By default the global generator of ``random``, which DEAP uses.
    """
    front = select_nondominated(individuals, error_index, fit_attr)
    survivors = _select_per_bin(
        front, get_default_bin_count(k) if bins is None else bins, keep, error_index, fit_attr, rng
    )
    return repeat_to_length(_sample_front(survivors, k, rng), k)


def _select_per_bin(
    front: Sequence[Any], bins: int, keep: str, error_index: int, fit_attr: str, rng: Random
) -> list[Any]:
    """Return one member from each occupied bin, in the order of ``front``.

    The bins span the range of ``front`` on every objective except the error.
    """
    check_count("bins", bins, 1)
    check_choice("keep", keep, KEEP_CHOICES)
    objectives = list(zip(*_get_wvalues(front, fit_attr)))
    del objectives[error_index]
    bin_indices = [_compute_bin_indices(wvalues, bins) for wvalues in objectives]
    indices_by_cell: dict[tuple[int, ...], list[int]] = {}
    for index, *cell in zip(range(len(front)), *bin_indices):
        indices_by_cell.setdefault(tuple(cell), []).append(index)
    kept = (indices[0] if keep == "best" else rng.choice(indices) for indices in indices_by_cell.values())
    return [front[index] for index in sorted(kept)]


def _compute_bin_indices(wvalues: Sequence[float], bins: int) -> list[int]:
    best = max(wvalues)
    extent = best - min(wvalues)
    return [int(min(bins - 1, (best - value) * bins / extent)) if extent > 0 else 0 for value in wvalues]


def selAFPO(
    individuals: Sequence[Any], k: int, toolbox: Any, bins: int | None = None, keep: str = "random", *,
    error_index: int = 0, fit_attr: str = "fitness", rng: Random = GLOBAL_RNG,
) -> list[Any]:  # fmt: skip
    """Age-fitness Pareto selection (Schmidt and Lipson 2011).

    The nondominated individuals survive, their ages are incremented, and a random immigrant of age 0 is added.

    Parameters
    ----------
    individuals : list
        Evaluated individuals, with `age` among their objectives.
    k : int
        The number of references to return; they cycle over the survivors and then the immigrant.
    toolbox : deap.base.Toolbox
        Its ``individual`` creates the immigrant. Its ``evaluate``, if it has one, then evaluates all selected
        individuals, so that their fitness has the new age.
    bins, keep, error_index, fit_attr, rng
        As in `selBinnedFront`, except that by default there are no bins. They help with three objectives or more.
    """
    front = select_nondominated(remove_duplicate_references(individuals), error_index, fit_attr)
    if bins is not None:
        front = _select_per_bin(front, bins, keep, error_index, fit_attr, rng)
    return repeat_to_length(increment_ages_and_add_immigrant(_sample_front(front, k - 1, rng), k, toolbox), k)


def increment_ages_and_add_immigrant(survivors: list[Any], k: int, toolbox: Any) -> list[Any]:
    """Increment the survivors' ages, add a random immigrant if there are fewer than ``k``, and evaluate them all."""
    for survivor in survivors:
        survivor.age = age(survivor) + 1
    if len(survivors) < k:
        survivors = [*survivors, toolbox.individual()]
    if hasattr(toolbox, "evaluate"):
        evaluate_individuals(survivors, toolbox)
    return survivors


def evaluate_individuals(individuals: list[Any], toolbox: Any) -> int:
    """Set each individual's fitness with ``toolbox.evaluate``, and return the number of evaluations."""
    for individual, values in zip(individuals, toolbox.map(toolbox.evaluate, individuals)):
        individual.fitness.values = values
    return len(individuals)


def _get_wvalues(individuals: Sequence[Any], fit_attr: str) -> list[tuple[float, ...]]:
    wvalues = [getattr(individual, fit_attr).wvalues for individual in individuals]
    if not wvalues or not all(wvalues):
        raise ValueError("Selection needs individuals, all with a valid fitness; evaluate them first.")
    return wvalues


def _to_array(wvalues: list[tuple[float, ...]]) -> np.ndarray:
    return np.fromiter(chain.from_iterable(wvalues), float).reshape(len(wvalues), -1)


def select_unique_valid(individuals: Sequence[Any]) -> list[Any]:
    """Return the newest (last) individual of each distinct fitness, without failures. If all failed, keep the last."""
    valid = compress(individuals, ~has_failed(_to_array(_get_wvalues(individuals, "fitness"))))
    return list({individual.fitness.wvalues: individual for individual in valid}.values() or individuals[-1:])


def find_nondominated(costs: np.ndarray) -> np.ndarray:
    """Return the indices of the nondominated rows of ``costs``, which are minimised. Of equal rows, keep the first."""
    if costs.shape[1] == 1 or len(costs) < 2:
        return np.argsort(costs[:, 0], kind="stable")[:1]
    return moocore.is_nondominated(costs, keep_weakly=False).nonzero()[0]


def select_nondominated(individuals: Sequence[Any], error_index: int = 0, fit_attr: str = "fitness") -> list[Any]:
    """Return the nondominated individuals that have not failed, the best error first. Of equal ones, keep the last."""
    wvalues = _get_wvalues(individuals, fit_attr)
    if len(wvalues[0]) == 2:
        indices = _find_nondominated_pairs(wvalues)
    else:
        table = _to_array(wvalues)
        newest_first = np.flatnonzero(~has_failed(table))[::-1]
        indices = newest_first[find_nondominated(-table[newest_first])].tolist()
    indices.sort(key=lambda index: -wvalues[index][error_index])
    return [individuals[index] for index in indices] or list(individuals[-1:])


def _find_nondominated_pairs(pairs: list[tuple[float, ...]]) -> list[int]:
    """Sweep ``pairs`` by decreasing first value, and return the index of each that improves on the second value."""
    valid_indices = [
        index for index, (a, b) in enumerate(pairs) if abs(a) < MIN_FAILED_MAGNITUDE and abs(b) < MIN_FAILED_MAGNITUDE
    ]
    indices = []
    best_second = -math.inf
    for index in sorted(valid_indices, key=pairs.__getitem__)[::-1]:  # Of equal pairs, the newest comes first.
        if pairs[index][1] > best_second:
            indices.append(index)
            best_second = pairs[index][1]
    return indices


def _sample_front(front: list[Any], max_count: int, rng: Random) -> list[Any]:
    """Return the first member and a sample of the others, in random order because ``varAnd`` mates neighbours."""
    return front[:1] + rng.sample(front[1:], max(0, min(max_count, len(front)) - 1))


def repeat_to_length(survivors: Sequence[Any], k: int) -> list[Any]:
    """Return exactly ``k`` references: a shorter list would permanently shrink the population of ``eaSimple``."""
    return list(islice(cycle(survivors), k))


def get_default_bin_count(k: int) -> int:
    return max(1, math.isqrt(k))
