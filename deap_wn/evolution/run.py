"""`Run`: the state that a toolbox's ``evaluate``, ``map`` and ``select`` share after `register`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice
from random import Random
from typing import Any

from .archive import Archive
from .generators import GLOBAL_RNG
from .guidance import GuidanceState, has_guided_mutation
from .individuals import get_stamp, has_identical_items, remove_duplicate_references
from .ranking import Incumbent
from .toolbox_evaluation import ToolboxEvaluation
from .user_functions import get_registered_function
from .variation import Variation, wrap_variation


class Run:
    """Connects the evaluation, the archive and the variation of a toolbox.

    A population that does not descend from the last selection starts a new run.

    Attributes
    ----------
    options : dict
        The options of `register` as the script gave them, before any default was filled in.
    labels : tuple of str or None
        The inputs' names, if they differ from the primitive set's.
    immigrant_count : int
        The random individuals that were injected, each at the cost of an evaluation.
    """

    def __init__(
        self, evaluation: ToolboxEvaluation, options: dict[str, Any], labels: tuple[str, ...] | None, rng: Random
    ) -> None:
        self.evaluation = evaluation
        self.options = options
        self.labels = labels
        self.rng = rng
        self.toolbox = evaluation.toolbox
        self.evaluator = evaluation.evaluator
        self.archive = Archive(evaluation, self._create_immigrant, rng)
        self.guidance = GuidanceState()
        self.immigrant_count = 0
        self._variations: list[Variation] = []
        self._last_mutate: Any = None
        self._last_selection: tuple[list[Any], Iterator[Any]] = [], iter(())
        self._configure_criterion(self._is_guided)

    @property
    def _is_guided(self) -> bool:
        requested = self.options["guided"]
        return has_guided_mutation(self.toolbox) if requested is None else requested

    def _configure_criterion(self, is_guided: bool) -> None:
        """Select the criterion's penalties for `mutGuided` or for unguided variation."""
        encoder = self.evaluator.encoder
        if encoder.criterion.is_unguided == is_guided:
            encoder.criterion = replace(encoder.criterion, is_unguided=not is_guided)

    def map(self, function: Callable[..., Any], *iterables: Iterable[Any], **options: Any) -> Any:
        """Call the script's ``map``, unless ``function`` is ``evaluate``, which takes the population in one batch."""
        evaluation = self.evaluation
        if get_registered_function(function) is not evaluation.evaluate or len(iterables) != 1:
            return evaluation.user_map(function, *iterables, **options)
        individuals = list(iterables[0])
        evaluation.fit_offspring(individuals)
        return self.evaluator(individuals, evaluation.user_map, self.archive.take_reference_individuals())

    def select(self, individuals: Sequence[Any], k: int, *arguments: Any, **options: Any) -> list[Any]:
        """Return ``k`` references to the parents. Further arguments are for the script's operator, if that was kept."""
        if k <= 2 < len(individuals) // 2:
            # A loop such as gp.harm asks for one pair at a time, and all its calls are one generation.
            if not has_identical_items(self._last_selection[0], individuals):
                parents = self.select(individuals, len(individuals), *arguments, **options)
                self._last_selection = list(individuals), cycle(parents)
            return list(islice(self._last_selection[1], k))
        if not self.archive.is_ancestor_of(individuals):
            self.start_run(individuals)
        elif (mutate := getattr(self.toolbox, "mutate", None)) is not self._last_mutate:
            # The script has registered another mutation during the run.
            self._last_mutate = mutate
            self._configure_criterion(self._is_guided)
        return self.archive.select(individuals, k, *arguments, **options)

    def start_run(self, population: Sequence[Any], step_count: int = 0, descent_probability: float = 0.0) -> None:
        """Reset the run, and the ages and fitness values that a previous run set on ``population``.

        An island passes the ``step_count`` and ``descent_probability`` from which it continues.
        """
        self.archive.start_run()
        self.guidance.step_count = step_count
        self.guidance.descent_probability = descent_probability
        self._configure_criterion(self._is_guided)
        self.evaluation.start_run(population[0])
        self.wrap_operators()
        # A child that was created before the first selection has a stamp of 0, and was fitted then.
        unfitted = [
            individual
            for individual in remove_duplicate_references(population)
            if getattr(individual, "wn_stamp", None) != 0
        ]
        for individual in population:
            if get_stamp(individual):
                individual.age = 0
                del individual.fitness.values
            individual.wn_stamp = self.archive.stamp
        self.fit_individuals(unfitted)

    def wrap_operators(self) -> None:
        """Wrap the ``map``, ``mate`` and ``mutate`` that the toolbox has now."""
        mapper = get_registered_function(self.toolbox.map)
        if mapper != self.map:
            self.evaluation.user_map = map if mapper is map else self.toolbox.map
            self.toolbox.register("map", self.map)
        self._variations = wrap_variation(self.evaluation, self.guidance)
        self._last_mutate = getattr(self.toolbox, "mutate", None)

    def fit_individuals(self, individuals: list[Any]) -> None:
        """Fit individuals that no variation operator has created."""
        if queue := self.evaluation.offspring_queue:
            for individual in individuals:
                queue.add_child(individual, list(individual), self._is_within_limits)
                del individual.fitness.values
            self.evaluation.fit_offspring(individuals)

    def create_snapshot(self) -> dict[str, Any]:
        """Return the state that the next generation depends on. The keys are part of the checkpoint format."""
        archive, queue, script_objective = (
            self.archive,
            self.evaluation.offspring_queue,
            self.evaluator.script_objective,
        )
        return {
            "archive": archive.members,
            "stamp": archive.stamp,
            "standards": archive.best_loss_by_size,
            "is guided": not self.evaluator.encoder.criterion.is_unguided,
            "earned": float(self.guidance.descent_probability),
            "work": self.guidance.step_count,
            "leader": archive.incumbent and tuple(archive.incumbent),
            "nursery": queue and queue.create_snapshot(),
            "script": script_objective and script_objective.create_snapshot(),
        }

    def restore_snapshot(self, snapshot: dict[str, Any]) -> None:
        archive = self.archive
        archive.members = snapshot["archive"]
        archive.stamp = snapshot["stamp"]
        archive.best_loss_by_size = snapshot["standards"]
        archive.incumbent = snapshot["leader"] and Incumbent(*snapshot["leader"])
        self.guidance.step_count = snapshot.get("work", 0)
        self.guidance.descent_probability = snapshot.get("earned", 0.0)
        self._configure_criterion(snapshot["is guided"] or self._is_guided)
        if self.evaluation.offspring_queue:
            self.evaluation.offspring_queue.restore_snapshot(snapshot["nursery"])
        if self.evaluator.script_objective:
            self.evaluator.script_objective.restore_snapshot(snapshot["script"])
        self.wrap_operators()

    def _is_within_limits(self, individual: Any) -> bool:
        return all(variation.is_within_limits(individual) for variation in self._variations)

    def _create_immigrant(self) -> Any:
        self.immigrant_count += 1
        immigrant = self.toolbox.individual()
        self.fit_individuals([immigrant])
        return immigrant


def get_rng(toolbox: Any) -> Random:
    """Return the generator that `register` was given for this toolbox, or else DEAP's."""
    run = get_run(toolbox)
    return GLOBAL_RNG if run is None else run.rng


def get_run(toolbox: Any, required_by: str | None = None) -> Run | Any:
    """Return the `Run` that `register` set on ``toolbox``. Without one, return None, or raise if ``required_by``."""
    run = getattr(toolbox, "_wn_run", None)
    if run is None and required_by:
        raise ValueError(f"{required_by} needs a toolbox that was passed to deap_wn.register.")
    return run
