"""The attributes that a run sets on an individual, and functions that create, copy and modify individuals."""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from operator import is_
from typing import Any

from deap import base, gp

from ..serialization.pickles import VersionedPickleMixin

SEED_BITS = 32
_FAST_CLONE_ATTRIBUTES = {"fitness", "wn_fitness", "age", "wn_stamp"}


class WNFitness(VersionedPickleMixin, base.Fitness):
    """``individual.wn_fitness``: the objectives of `register`, when ``fitness`` keeps the script's values.

    All are minimised, so an error that the script maximises is negated here. An instance is replaced and never
    modified, so clones may share it.
    """

    def __init__(self, values: Iterable[float] = ()) -> None:
        self.wvalues = tuple([-value for value in values])

    @property
    def weights(self) -> tuple[float, ...]:
        return (-1.0,) * len(self.wvalues)


def get_stamp(individual: Any) -> int:
    """Return the run id and the partition seed, packed in one int, of the individual's or its parent's last selection.

    The seed is stored on the individual, so that ``evaluate`` returns the same values in any process. The stamp is 0
    before the first selection.
    """
    return getattr(individual, "wn_stamp", 0)


def get_stamps(individuals: Iterable[Any]) -> list[int]:
    return [getattr(individual, "wn_stamp", 0) for individual in individuals]


def get_partition_seeds(individuals: Iterable[Any]) -> list[int]:
    mask = (1 << SEED_BITS) - 1
    return [getattr(individual, "wn_stamp", 0) & mask for individual in individuals]


def remove_duplicate_references(individuals: Iterable[Any]) -> list[Any]:
    """Remove duplicates by identity: DEAP's loops put the same object in a population several times."""
    return list({id(individual): individual for individual in individuals}.values())


def is_multigene(individual: Any) -> bool:
    """Return whether ``individual`` is a list of trees (genes) rather than a single tree."""
    return isinstance(individual, list) and len(individual) > 0 and isinstance(individual[0], gp.PrimitiveTree)


def copy_nodes(individual: Any) -> list[Any]:
    """Return a tree's nodes, or copies of the genes. With these, `set_nodes` can undo any operator."""
    if isinstance(individual, gp.PrimitiveTree):
        return list.copy(individual)
    return list(map(clone, individual) if is_multigene(individual) else individual)


def has_identical_items(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Return whether two sequences hold identical objects, compared with ``is``."""
    return len(first) == len(second) and all(map(is_, first, second))


def set_nodes(individual: list[Any], nodes: Iterable[Any]) -> None:
    """Replace the nodes of ``individual``. ``nodes`` must be a complete tree: DEAP's slow check of that is skipped."""
    list.__setitem__(individual, slice(None), nodes)


def clone(individual: Any) -> Any:
    """Equivalent to ``copy.deepcopy``, and ten times faster for a tree or genes without custom attributes."""
    is_tree = isinstance(individual, gp.PrimitiveTree)
    has_attributes = is_tree or (is_multigene(individual) and hasattr(individual, "__dict__"))
    if not has_attributes or not individual.__dict__.keys() <= _FAST_CLONE_ATTRIBUTES:
        return deepcopy(individual)
    duplicate = list.__new__(type(individual))
    duplicate += individual if is_tree else map(clone, individual)
    duplicate.__dict__ = attributes = individual.__dict__.copy()
    if "fitness" in attributes:
        attributes["fitness"] = fitness = object.__new__(type(individual.fitness))
        fitness.__dict__ = individual.fitness.__dict__.copy()
    return duplicate


def create_individual_class(objective_count: int, weight: float = -1.0) -> type:
    """Return a class like that of ``creator.create``, without adding it to the shared ``creator`` module."""
    fitness_class = type("Fitness", (base.Fitness,), {"weights": (weight,) * objective_count})

    class Individual(gp.PrimitiveTree):
        def __init__(self, nodes: list[Any]) -> None:
            super().__init__(nodes)
            self.fitness = fitness_class()

    return Individual
