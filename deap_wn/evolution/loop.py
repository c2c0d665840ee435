"""`eaFront`: the thesis's loop."""

import os
from collections.abc import Callable
from typing import Any

from deap import base, tools

from .individuals import remove_duplicate_references
from .monitor import LoopMonitor
from .run import get_rng
from .selection import evaluate_individuals, repeat_to_length


def eaFront(
    population: list[Any], toolbox: base.Toolbox, ngen: int,
    stats: Any = None, halloffame: Any = None, verbose: bool = False, *,
    cxpb: float = 0.0, progress: bool = False, callback: Callable[[int, list[Any]], Any] | None = None,
    keep_fronts: bool = False, max_time: float | None = None,
    checkpoint: str | os.PathLike[str] | None = None, checkpoint_every: int = 50,
) -> tuple[list[Any], tools.Logbook]:  # fmt: skip
    """Evolve a population from its nondominated front (Grindle 2018, section 4.1)::

        evaluate(population)
        for each generation:
            parents = select(population)
            population = the distinct parents + mutated copies of them, until it is full
            evaluate(population)

    At least a quarter of each generation is new. Ctrl-C returns the last complete generation.

    Parameters
    ----------
    population : list
        Changed in place, as in DEAP's loops.
    toolbox : deap.base.Toolbox
        With ``evaluate``, ``select`` and ``mutate``.
    ngen : int
    stats, halloffame, verbose
        As in DEAP's loops; see `objective_statistics` and `Front`.
    cxpb : float
        The probability that a child is created by ``toolbox.mate`` instead of ``toolbox.mutate``.
    progress : bool
        Show a progress bar, in a terminal or a notebook.
    callback : callable, optional
        Called with each generation's number and population. Returning True stops the run.
    keep_fronts : bool
        Log copies of each generation's nondominated individuals, as ``logbook.select("front")``.
    max_time : float, optional
        The time limit in seconds. No generation starts after it.
    checkpoint : path, optional
        Save the run to this file every ``checkpoint_every`` generations and at its end, and resume
        from it if it exists. It is a pickle, so resume only from files that you trust.

    Returns
    -------
    population, logbook
    """
    population_size = len(population)
    with LoopMonitor(
        population, toolbox, ngen, stats, halloffame, verbose,
        cxpb, progress, callback, keep_fronts, max_time, checkpoint, checkpoint_every,
    ) as monitor:  # fmt: skip
        if not monitor.is_resumed:
            monitor.record_generation(evaluate_individuals(population, toolbox))
        for _ in monitor.iterate_generations():
            parents = toolbox.select(population, population_size)
            survivors = remove_duplicate_references(parents)[: population_size - max(1, population_size // 4)]
            offspring = _create_offspring(parents, population_size - len(survivors), toolbox, cxpb)
            evaluation_count = evaluate_individuals(monitor.get_stale_survivors(survivors) + offspring, toolbox)
            population[:] = survivors + offspring
            monitor.record_generation(evaluation_count)
    return population, monitor.logbook


def _create_offspring(parents: list[Any], count: int, toolbox: base.Toolbox, cxpb: float) -> list[Any]:
    rng = get_rng(toolbox)
    # A parent that is selected twice is drawn twice as often, unless the repetitions only pad the list to its length.
    unique_parents = remove_duplicate_references(parents)
    if parents == repeat_to_length(unique_parents, len(parents)):
        parents = unique_parents
    offspring = []
    for parent in rng.choices(parents, k=count):
        child = toolbox.clone(parent)
        if cxpb and rng.random() < cxpb:
            offspring.append(toolbox.mate(child, toolbox.clone(rng.choice(parents)))[0])
        else:
            offspring.append(toolbox.mutate(child)[0])
    return offspring
