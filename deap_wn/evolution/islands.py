"""`eaIslands`: short runs of `eaFront` as serializable tasks, which joblib may send to processes or to a cluster."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from functools import partial
from itertools import chain
from typing import Any

import joblib
from deap import base, creator

from ..interrupts import stop_on_interrupt
from ..validation import check_count
from .generators import use_seed
from .island_tasks import IslandResult, IslandTask, SerializedTree, ToolboxFactory, run_island_task, serialize_tree
from .run import get_rng
from .selection import evaluate_individuals

DEFAULT_ISLAND_COUNT = 4
MAX_WORKER_FAILURES = 3
"""Raise after this many worker crashes in one epoch, because the task itself probably causes them."""


def _create_parallel(n_jobs: int | None) -> joblib.Parallel:
    """A back end that cannot yield results as they complete, such as "multiprocessing", returns them as a list."""
    backend, _ = joblib.parallel.get_active_backend()
    return_as = "generator_unordered" if backend.supports_return_generator else "list"
    return joblib.Parallel(n_jobs, return_as=return_as, batch_size=1, pre_dispatch="all")


class IslandModel:
    """Runs the islands in epochs. Migration: every island starts from the archives of all islands of the last epoch.

    Attributes
    ----------
    trees : tuple of `SerializedTree`
        The union of those archives. After an interrupt, it includes the results of the unfinished epoch.
    best_result : `IslandResult`
        The last epoch's result with the best incumbent.
    """

    best_result: IslandResult

    def __init__(
        self, make_toolbox: Callable[[], base.Toolbox], trees: Sequence[SerializedTree], population_size: int,
        n_jobs: int | None,
    ) -> None:  # fmt: skip
        self.toolbox_factory = ToolboxFactory(make_toolbox)
        self.trees = tuple(trees)
        self.population_size = population_size
        self.n_jobs = n_jobs
        self.step_count = 0
        self.descent_probability = 0.0
        self.is_merged = True

    def run_epoch(self, seeds: Sequence[int], **limits: Any) -> int:
        """Run one `IslandTask` per seed, and return the total step count. Ctrl-C is re-raised after the update."""
        state = self.toolbox_factory, self.trees, self.population_size, self.step_count, self.descent_probability
        results: list[IslandResult] = []
        for result in self._run_tasks([IslandTask(*state, seed, **limits) for seed in seeds]):
            results.append(result)
            self.trees = tuple(dict.fromkeys([*self.trees, *result.trees]))
            self.is_merged = False
            if result.was_interrupted:
                raise KeyboardInterrupt
        # Make the order independent of which worker finished first.
        results.sort(key=lambda result: (result.incumbent.value, result.seed))
        self.trees = tuple(dict.fromkeys(chain.from_iterable(result.trees for result in results)))
        self.best_result = results[0]
        self.is_merged = len(seeds) == 1
        epoch_step_count = sum(result.step_count for result in results)
        self.step_count += epoch_step_count
        self.descent_probability = sum(result.descent_probability for result in results) / len(seeds)
        return epoch_step_count

    def _run_tasks(self, tasks: list[IslandTask]) -> Iterator[IslandResult]:
        """Yield the results in order of completion. The task of a crashed worker is rerun, with the same result."""
        if len(tasks) == 1:
            yield run_island_task(tasks[0])
            return
        pending_tasks = {task.seed: task for task in tasks}
        for attempt in range(1, MAX_WORKER_FAILURES + 1):
            parallel = _create_parallel(self.n_jobs)
            try:
                for result in parallel(list(map(joblib.delayed(run_island_task), pending_tasks.values()))):
                    del pending_tasks[result.seed]
                    yield result
                return
            except BrokenExecutor:
                if attempt == MAX_WORKER_FAILURES:
                    raise

    def merge_archives(self) -> None:
        """Reduce ``trees`` to a single archive by selection."""
        if not self.is_merged:
            self.run_epoch([0], generations=0)


def _create_seeded_toolbox(_creator_classes: list[type], make_toolbox: Callable[[], base.Toolbox]) -> base.Toolbox:
    """Unpickling ``_creator_classes`` defines them in a worker's ``creator``, where ``make_toolbox`` looks them up."""
    with use_seed(seed=0):
        return make_toolbox()


def eaIslands(
    population: list[Any], make_toolbox: Callable[[], base.Toolbox], ngen: int, halloffame: Any = None, *,
    islands: int = DEFAULT_ISLAND_COUNT, migrate_every: int = 10, n_jobs: int | None = None,
) -> list[Any]:  # fmt: skip
    """Run `eaFront` on several islands in parallel, which exchange their archives periodically::

        until the islands have run ngen generations:
            send each island the archives of all islands
            on each island, select a population from them, and evolve it for migrate_every generations

    The state of ``random`` and the parameters determine the result, regardless of the workers. Dask's workers also draw
    from ``random``, so with Dask this requires `register`'s ``generator`` or ``on_dask``. Ctrl-C returns the best so
    far. Only the trees migrate, so ages and custom attributes are reset.

    Parameters
    ----------
    population : list of gp.PrimitiveTree
        The initial population of every island. Its length is the islands' population size.
    make_toolbox : callable
        Returns a toolbox with ``individual`` and ``mutate`` that was passed to `register`. Each process calls it once.
    ngen : int
    halloffame : optional
        Updated with the result.
    islands, migrate_every : int
    n_jobs : int, optional
        Processes, or the workers of the back end that ``joblib.parallel_config`` has chosen.

    Returns
    -------
    list
        The archive, evaluated.
    """
    for name, count in {"ngen": ngen, "islands": islands, "migrate_every": migrate_every}.items():
        check_count(name, count, 1)
    if len(population) == 0:
        raise ValueError("The population is empty.")
    creator_classes: list[type] = [value for value in vars(creator).values() if isinstance(value, creator.MetaCreator)]
    create_toolbox = partial(_create_seeded_toolbox, creator_classes, make_toolbox)
    island_model = IslandModel(create_toolbox, list(map(serialize_tree, population)), len(population), n_jobs)
    toolbox = island_model.toolbox_factory.toolbox
    with stop_on_interrupt():
        for generation in range(0, ngen, migrate_every):
            seeds = get_rng(toolbox).sample(range(2**31), islands)
            island_model.run_epoch(seeds, generations=min(migrate_every, ngen - generation))
    island_model.merge_archives()
    archive = island_model.toolbox_factory.create_individuals(island_model.trees)
    evaluate_individuals(archive, toolbox)
    if halloffame is not None:
        halloffame.update(archive)
    return archive
