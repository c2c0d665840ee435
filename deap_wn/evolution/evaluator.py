"""Computes the objectives of `register` for a batch of individuals."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from ..fitting.losses import FAILED
from ..machine.programs import Programs
from ..objectives.age import age
from ..objectives.criterion import Criterion
from ..validation import check_choice
from .individual_encoder import IndividualEncoder
from .individuals import WNFitness, get_partition_seeds, has_identical_items
from .script_objective import ScriptObjective
from .user_functions import Mapper, get_chunk_bounds, map_objective

BUILT_IN_OBJECTIVES = ("error", "wn", "age", "size", "complexity")
MIN_FAILED_MAGNITUDE = FAILED * 1e-7
"""A lower bound on the magnitude of `FAILED` times any allowed weight."""
Objective = str | Callable[[Any], Any]


def get_objective_names(objectives: Sequence[Objective]) -> tuple[str, ...]:
    """Validate ``objectives`` and return a unique name for each."""
    if isinstance(objectives, str) or not isinstance(objectives, Sequence):
        raise TypeError(f"objectives must be a tuple such as ('error', 'wn'); got {objectives!r}.")
    built_in = [objective for objective in objectives if not callable(objective)]
    for name in built_in:
        check_choice("An objective that is not callable", name, BUILT_IN_OBJECTIVES)
    if len(set(built_in)) < len(built_in):
        raise ValueError(f"objectives contains a duplicate: {objectives!r}.")
    if "error" not in built_in and len(built_in) == len(objectives):
        raise ValueError("objectives must include 'error', or a custom function that replaces it.")
    names: list[str] = []
    for objective in objectives:
        name = objective if isinstance(objective, str) else getattr(objective, "__name__", "objective")
        is_taken = callable(objective) and (name in names or name in ("wn", "age", "size", *built_in))
        names.append(f"{name}_{len(names)}" if is_taken else name)
    return tuple(names)


def has_failed(weighted_values: np.ndarray) -> np.ndarray:
    """Return a mask of the rows of ``weighted_values`` that belong to failed individuals, for any allowed weights."""
    return ~(np.abs(weighted_values) < MIN_FAILED_MAGNITUDE).all(axis=1)


def _compute_error_and_wn(criterion: Criterion, task: tuple[Programs, list[int]]) -> np.ndarray:
    return np.array([criterion.compute_errors(task[0]), criterion.compute_wn_scores(*task)])


class Evaluator:
    """Computes fitness values, which are always finite.

    An individual fails if its tree, or one of the user's objectives, is not finite, or if it violates a constraint.
    It then gets `FAILED` in error and in the user's objectives, and pi in WN.

    The objectives are the components of ``fitness`` if it has a weight for each. Otherwise they are stored separately,
    in ``wn_fitness``, and ``fitness`` holds only the error, or all the values of the script's ``evaluate``.
    """

    def __init__(
        self, encoder: IndividualEncoder, objectives: Sequence[Objective], script_objective: ScriptObjective | None
    ) -> None:
        self.encoder = encoder
        self.script_objective = script_objective
        self.objectives = tuple(objectives)
        self.names = get_objective_names(objectives)
        self.user_objectives = {index: function for index, function in enumerate(objectives) if callable(function)}
        self.error_index = self.objectives.index("error") if "error" in objectives else min(self.user_objectives)
        self.width = script_objective.width if script_objective else 1
        self.uses_separate_fitness = False
        self.fitness_weights = (-1.0,) * len(self.names)
        self.weights = np.array(self.fitness_weights)

    @property
    def fit_attr(self) -> str:
        """The attribute of an individual that holds the objectives."""
        return "wn_fitness" if self.uses_separate_fitness else "fitness"

    @property
    def error_columns(self) -> slice:
        """The values of ``fitness`` that come from the error objective or the script's ``evaluate``."""
        return slice(None) if self.uses_separate_fitness else slice(self.error_index, self.error_index + 1)

    def configure_fitness(self, individual: Any) -> None:
        """Validate the fitness weights of ``individual``, and derive from them where the objectives are stored."""
        self.encoder.check_individual(individual)
        weights = tuple(individual.fitness.weights) if hasattr(individual, "fitness") else self.fitness_weights
        is_separate = self.width > 1 or len(weights) == 1 < len(self.names)
        if (weights, is_separate) == (self.fitness_weights, self.uses_separate_fitness):
            return
        if self.width > 1 and len(weights) != self.width:
            raise ValueError(f"The fitness has {len(weights)} weights, but evaluate returns {self.width} values.")
        if not is_separate and len(weights) != len(self.names):
            raise ValueError(
                f"The fitness has {len(weights)} weights, but the objectives {self.names} need one each, or one "
                f"for the error only: create it with weights={(-1.0,) * len(self.names)} or (-1.0,)."
            )
        if self.width == 1:
            for index, weight in zip([self.error_index] if is_separate else range(len(weights)), weights):
                may_maximize = index in self.user_objectives or (
                    index == self.error_index and self.script_objective is not None
                )
                if not 1e-6 <= abs(weight) <= 1e6 or (weight > 0 and not may_maximize):
                    expected = "a value such as -1.0 or 1.0" if may_maximize else "negative, such as -1.0"
                    raise ValueError(f"The weight of {self.names[index]!r} is {weight}; it must be {expected}.")
        self.uses_separate_fitness = is_separate
        self.fitness_weights = weights
        self.weights = -np.ones(len(self.names)) if is_separate else np.array(weights, dtype=float)
        if is_separate and self.width == 1:
            self.weights[self.error_index] = math.copysign(1.0, weights[0])

    def __call__(
        self, individuals: Sequence[Any], mapper: Mapper = map, reference_individuals: Any = None
    ) -> list[tuple[float, ...]]:
        """Return the values for each individual's ``fitness``, and set its ``wn_fitness`` if that is used.

        ``reference_individuals`` must already be evaluated. If they are given, the computation of a WN score stops as
        soon as it shows that the individual is dominated, by one of them or by another of ``individuals``.
        """
        if len(individuals) == 0:
            return []
        self.configure_fitness(individuals[0])
        table = np.zeros((len(individuals), len(self.names)))
        programs, errors, wn_scores = self._encode_and_score(individuals, mapper)
        may_modify_trees = self.user_objectives or (self.script_objective and not self.script_objective.is_compiled)
        original_nodes = list(map(list, individuals)) if may_modify_trees else []

        error_values = self.script_objective(individuals, errors, mapper) if self.script_objective else errors[:, None]
        failed = ~(np.abs(error_values) < FAILED).all(axis=1)
        for index, function in self.user_objectives.items():
            table[~failed, index] = map_objective(function, list(compress(individuals, ~failed)), 1, mapper)[:, 0]
            failed |= ~(np.abs(table[:, index]) < FAILED)
        if not all(map(has_identical_items, original_nodes, individuals)):
            # The user's function has modified a tree, as a local optimiser does.
            programs, errors, wn_scores = self._encode_and_score(individuals, mapper)
            if not self.script_objective or self.user_objectives:
                error_values = (
                    self.script_objective(individuals, errors, mapper) if self.script_objective else errors[:, None]
                )
            failed |= ~(np.abs(error_values) < FAILED).all(axis=1)
        if self.encoder.criterion.constraints:
            failed |= ~self.encoder.criterion.satisfies_constraints(programs)

        for index, objective in enumerate(self.objectives):
            if objective == "error":
                table[:, index] = error_values[:, 0] if self.width == 1 else errors
            elif objective == "age":
                table[:, index] = list(map(age, individuals))
            elif objective == "size":
                table[:, index] = programs.sizes
            elif objective == "complexity":
                table[:, index] = self.encoder.compute_complexities(individuals)
            if objective == "error" or index in self.user_objectives:
                table[failed, index] = -math.copysign(FAILED, self.weights[index])
        if wn_scorer := self.encoder.criterion.wn:
            if wn_scores is None:
                costs = () if reference_individuals is None else self._compute_costs(table, reference_individuals)
                wn_scores = wn_scorer(programs, get_partition_seeds(individuals), *costs)
            table[:, self.names.index("wn")] = np.where(failed, math.pi, wn_scores)

        if self.uses_separate_fitness:
            self._store_values(individuals, table * self.weights)
            table = table[:, [self.error_index]]
            if self.width > 1:
                table = np.where(failed[:, None], -np.copysign(FAILED, self.fitness_weights), error_values)
        return list(zip(*table.T.tolist()))

    def _encode_and_score(
        self, individuals: Sequence[Any], mapper: Mapper
    ) -> tuple[Programs, np.ndarray, np.ndarray | None]:
        """Return the programs, their errors and their WN scores. The scores are None if ``mapper`` is ``map``."""
        programs = self.encoder.to_programs(individuals)
        criterion = self.encoder.criterion
        if mapper is map:
            return programs, criterion.compute_errors(programs), None
        tasks = [
            (programs.slice_trees(start, end), get_partition_seeds(individuals[start:end]))
            for start, end in get_chunk_bounds(len(programs))
        ]
        errors, wn_scores = np.hstack(list(mapper(partial(_compute_error_and_wn, criterion), tasks)))
        return programs, errors, wn_scores

    def _compute_costs(self, table: np.ndarray, references: Sequence[Any]) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the objectives other than WN as costs to minimise, and those of ``references`` with WN appended."""
        wn_index = self.names.index("wn")
        other_indices = [index for index in range(len(self.names)) if index != wn_index]
        costs = (table * -self.weights).take(other_indices, axis=1)
        if not references:
            return costs, None
        reference_costs = -self.get_weighted_values(references).take([*other_indices, wn_index], axis=1)
        reference_costs[:, -1] /= -self.weights[wn_index]
        return costs, reference_costs

    def get_weighted_values(self, individuals: Sequence[Any]) -> np.ndarray:
        """Return the objectives of evaluated individuals times their weights, with shape (individuals, objectives)."""
        attribute = self.fit_attr
        rows = [getattr(individual, attribute).wvalues for individual in individuals]
        return np.array(rows).reshape(-1, len(self.names))

    def _store_values(self, individuals: Sequence[Any], weighted_values: np.ndarray) -> None:
        for individual, values in zip(individuals, weighted_values.tolist()):
            if self.uses_separate_fitness:
                individual.wn_fitness = object.__new__(WNFitness)
            getattr(individual, self.fit_attr).wvalues = tuple(values)

    def is_evaluated(self, individual: Any) -> bool:
        return bool(individual.fitness.wvalues) and (
            not self.uses_separate_fitness or hasattr(individual, "wn_fitness")
        )

    def update_wn_and_age(self, individuals: Sequence[Any]) -> None:
        """Recompute WN and age, which change with each generation, without calling the user's objectives again."""
        wn_scorer = self.encoder.criterion.wn
        if not individuals or not (wn_scorer or "age" in self.names):
            return
        weighted_values = self.get_weighted_values(individuals)
        if wn_scorer:
            index = self.names.index("wn")
            wn_scores = wn_scorer(self.encoder.to_programs(individuals), get_partition_seeds(individuals))
            weighted_values[:, index] = self.weights[index] * np.where(has_failed(weighted_values), math.pi, wn_scores)
        if "age" in self.names:
            index = self.names.index("age")
            weighted_values[:, index] = self.weights[index] * np.array(list(map(age, individuals)))
        self._store_values(individuals, weighted_values)

    def convert_to_losses(self, programs: Programs, values: np.ndarray) -> np.ndarray:
        """Convert the ``values`` of the error objective to the units of the criterion's loss."""
        standard = self.script_objective and self.script_objective.standard
        if standard:
            return np.clip((values - standard.offset) / standard.slope, 0.0, FAILED)
        if self.error_index not in self.user_objectives and (self.script_objective is None or self.width > 1):
            return np.clip(values, 0.0, FAILED)
        errors = self.encoder.criterion.compute_errors(programs)
        comparable = (values > 0) & (values < FAILED) & (errors > 0) & (errors < FAILED)
        if self.weights[self.error_index] > 0 or (values < 0).any() or not comparable.any():
            # Only the order of such values is meaningful, so each gets the error that has the same rank.
            costs = values * -self.weights[self.error_index]
            return np.sort(errors)[np.searchsorted(np.sort(costs), costs)]
        # The user's error may have any unit, but the thresholds for close and exact fits assume that of the loss.
        return values * np.median(errors[comparable] / values[comparable])

    def synchronize_wn_fitness(self, individuals: Sequence[Any]) -> None:
        """Copy the error to ``wn_fitness`` from ``fitness``, which a decorator of ``evaluate`` may have changed."""
        if self.uses_separate_fitness and individuals:
            self([individual for individual in individuals if not hasattr(individual, "wn_fitness")])
            weighted_values = self.get_weighted_values(individuals)
            if self.width == 1:
                weighted_values[:, self.error_index] = [individual.fitness.wvalues[0] for individual in individuals]
                weighted_values[:, self.error_index] /= abs(self.fitness_weights[0])
            self._store_values(individuals, weighted_values)
