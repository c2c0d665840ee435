"""`Archive`: keeps the survivors across generations, in any evolutionary loop."""

import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from random import Random
from types import SimpleNamespace
from typing import Any

import numpy as np
from deap import tools

from .individuals import SEED_BITS, get_stamps, remove_duplicate_references
from .ranking import DEFAULT_LOSS_THRESHOLD, Incumbent, PopulationRanking
from .selection import (
    get_default_bin_count,
    increment_ages_and_add_immigrant,
    repeat_to_length,
    selAFPO,
    selBinnedFront,
    select_unique_valid,
)
from .toolbox_evaluation import ToolboxEvaluation
from .user_functions import get_registered_function


class Archive:
    """Stores the survivors, which compete in the next selection.

    ``eaSimple`` varies every individual that it selects, so it would lose them otherwise.
    Each selection is one generation: it ages the survivors and draws new partitions for the WN score.

    Attributes
    ----------
    members : list
    stamp : int
        The run id in the high bits, and this generation's partition seed in the lowest `SEED_BITS` bits.
    incumbent : Incumbent or None
        The best individual by the criterion in the last selection.
    best_loss_by_size : ndarray
    stale_members : list
        The survivors whose scores `eaFront` is to update, in one call with their offspring's.
    """

    def __init__(self, evaluation: ToolboxEvaluation, create_immigrant: Callable[[], Any], rng: Random) -> None:
        self.evaluation = evaluation
        self.evaluator = evaluation.evaluator
        self.rng = rng
        # This toolbox for `selAFPO` has no ``evaluate``, as the survivors are scored on the next partitions.
        self._immigrant_toolbox = SimpleNamespace(individual=create_immigrant)
        self.members: list[Any] = []
        self.stale_members: list[Any] = []
        self.stamp = 0
        self.incumbent: Incumbent | None = None
        self.best_loss_by_size = np.empty(0)
        self._is_in_ea_front = self._prunes_scores = self._defers_scores = False

    @property
    def _selects_by_criterion(self) -> bool:
        return self.evaluation.settings.selects_by_criterion(self.evaluator.objectives)

    def start_run(self) -> None:
        self.members = []
        self.incumbent = None
        self.best_loss_by_size = np.empty(0)
        self.stamp = uuid.uuid4().int << SEED_BITS

    def is_ancestor_of(self, population: Sequence[Any]) -> bool:
        """Whether ``population`` descends from the last selection, so that it continues this run."""
        counts = Counter(get_stamps(population))
        if self.stamp == 0 or self.stamp not in counts:
            return False
        run_id = self.stamp >> SEED_BITS
        return 2 * sum(count for stamp, count in counts.items() if stamp >> SEED_BITS == run_id) >= len(population)

    def get_loss_thresholds(self, max_size: int) -> np.ndarray:
        """Return, for each size, the log loss that a new model has to beat."""
        thresholds = np.full(max_size + 1, DEFAULT_LOSS_THRESHOLD)
        thresholds[: len(self.best_loss_by_size)] = self.best_loss_by_size[: max_size + 1]
        return np.minimum.accumulate(thresholds)

    def select(self, individuals: Sequence[Any], k: int, *arguments: Any, **options: Any) -> list[Any]:
        """Return ``k`` references to the parents. Unless stale, they have the next generation's WN and age."""
        pool = self._create_pool(individuals)
        by_criterion = self._selects_by_criterion
        is_guided = not self.evaluator.encoder.criterion.is_unguided
        ranking = self._rank(pool) if by_criterion or is_guided else None
        self.members = self._select_survivors(pool, k, *arguments, **options)
        if ranking and by_criterion:
            parents = ranking.select_parents(k, self.members[0], self.rng)
            self.members = remove_duplicate_references([*self.members, *ranking.best_of_each_size])
        else:
            parents = repeat_to_length(self.members, k)
        self.stamp = self.stamp >> SEED_BITS << SEED_BITS | self.rng.getrandbits(SEED_BITS)
        selected = remove_duplicate_references([*self.members, *(parents if by_criterion else ())])
        if self._defers_scores:
            self.stale_members = list(filter(self.evaluator.is_evaluated, selected))
            selected = [individual for individual in selected if not self.evaluator.is_evaluated(individual)]
            for survivor in self.stale_members:
                survivor.wn_stamp = self.stamp
        self._update_scores(selected)
        return parents

    def take_reference_individuals(self) -> list[Any] | None:
        """Return the individuals that may dominate the next batch, or None without pruning. Clear the stale members."""
        # Stale members are part of the batch.
        references = [] if self.stale_members else self.members
        self.stale_members = []
        return references if self._prunes_scores else None

    @contextmanager
    def enter_ea_front(self, population: list[Any], scores_are_observed: bool) -> Iterator[None]:
        """Within `eaFront` a dominated child cannot survive, so its WN score need not be completed.

        If the evaluation is fully compiled, it is also cheaper to score the survivors in one batch with the offspring.
        """
        evaluation, evaluator = self.evaluation, self.evaluator
        uses_all_scores = (
            scores_are_observed
            or self._selects_by_criterion
            or evaluation.settings.select
            or evaluator.uses_separate_fitness
        )
        calls_python = (
            evaluation.offspring_queue
            or evaluator.user_objectives
            or evaluator.script_objective
            or evaluation.user_map is not map
        )
        self._is_in_ea_front = True
        self._prunes_scores = not uses_all_scores
        self._defers_scores = self._prunes_scores and evaluation.is_installed and not calls_python
        try:
            yield
        finally:
            if self._prunes_scores and evaluation.is_installed:
                evaluator.update_wn_and_age(list(filter(evaluator.is_evaluated, population)))
            self._is_in_ea_front = self._prunes_scores = self._defers_scores = False
            self.stale_members = []

    def _create_pool(self, individuals: Sequence[Any]) -> list[Any]:
        """Return the individuals that compete, all scored on this generation's partitions."""
        self.evaluation.check_evaluate(individuals[0])
        pool = remove_duplicate_references([*self.members, *individuals])
        # Offspring that are still pending were evaluated in another process, without being fitted.
        for child in self.evaluation.fit_offspring(pool):
            del child.fitness.values
        script_objective = self.evaluator.script_objective
        if script_objective and script_objective.has_stale_values:
            script_objective.reset_state()
            for individual in pool:
                del individual.fitness.values
        is_evaluated = self.evaluator.is_evaluated
        pairs = zip(pool, get_stamps(pool))
        self._update_scores([member for member, stamp in pairs if stamp != self.stamp or not is_evaluated(member)])
        return pool

    def _rank(self, pool: list[Any]) -> PopulationRanking:
        ranking = PopulationRanking(pool, self.evaluator)
        self.incumbent = ranking.incumbent
        self.best_loss_by_size = ranking.best_loss_by_size
        if queue := self.evaluation.offspring_queue:
            queue.best_value = min(queue.best_value, ranking.incumbent.value)
        return ranking

    def _select_survivors(self, pool: list[Any], k: int, *arguments: Any, **options: Any) -> list[Any]:
        names, settings = self.evaluator.names, self.evaluation.settings
        if settings.select:
            return self._apply_user_selection(settings.select, select_unique_valid(pool), k, *arguments, **options)
        bins = settings.bins or get_default_bin_count(k)
        keywords: dict[str, Any] = {"error_index": self.evaluator.error_index, "fit_attr": self.evaluator.fit_attr}
        if "age" not in names:
            return remove_duplicate_references(selBinnedFront(pool, k, bins, settings.keep, rng=self.rng, **keywords))
        age_bins = bins if len(names) > 2 else None
        return remove_duplicate_references(
            selAFPO(pool, k, self._immigrant_toolbox, age_bins, settings.keep, rng=self.rng, **keywords)
        )

    def _apply_user_selection(
        self, select: Any, pool: list[Any], k: int, /, *arguments: Any, **options: Any
    ) -> list[Any]:
        # eaFront selects n of n, and an operator such as selNSGA2 would keep them all.
        if self._is_in_ea_front:
            k = (k + 1) // 2
        has_age = "age" in self.evaluator.names
        immigrant_count = 1 if has_age else 0
        survivor_count = min(max(1, k - immigrant_count), len(pool))
        if get_registered_function(select) is tools.selTournamentDCD:
            tools.emo.assignCrowdingDist(pool)
            pool = repeat_to_length(pool, len(pool) + -len(pool) % 4)
        survivors = list(select(pool, survivor_count, *arguments, **options))[:survivor_count]
        if has_age:
            survivors = increment_ages_and_add_immigrant(
                remove_duplicate_references(survivors), k, self._immigrant_toolbox
            )
            vars(survivors[-1].fitness).setdefault("crowding_dist", np.inf)
        return survivors

    def _update_scores(self, individuals: list[Any]) -> None:
        if individuals:
            for individual in individuals:
                individual.wn_stamp = self.stamp
            self.evaluation.update_fitness(individuals)
