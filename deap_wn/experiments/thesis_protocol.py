"""One run of the thesis's experiment (chapter 4), built on the public operators."""

import random
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from deap import base, gp, tools

import deap_wn as wn

from ..evolution.individuals import create_individual_class, remove_duplicate_references
from ..evolution.selection import select_nondominated
from ..formulas.simplification.identities import simplify
from .curves import Sample
from .metrics import measure_elapsed_time
from .runner import Row
from .thesis_problems import compute_seed, data_of, get_domain

INITIAL_HEIGHTS = (2, 6)
MUTATION_HEIGHTS = (0, 2)
STAGES = (10, 25, 50, *range(100, 1001, 100))
"""The generations at which a run also reports the model that validation selects so far."""


class DerivativeError:
    """The alternative objective of the thesis's reference 1, as its section 2.3 describes it, for one input.

    It is the mean absolute difference between a tree's derivative at each point, taken numerically,
    and the slope of the data from there to the next point.
    """

    STEP_SIZE = 1e-6

    def __init__(self, pset: gp.PrimitiveSet, data: Sample) -> None:
        if data.X.shape[1] != 1:
            raise ValueError(f"The derivative error is defined for one input, but X has {data.X.shape[1]}.")
        x, indices = np.unique(data.X, return_index=True)
        self.pset = pset
        self.slopes = np.diff(data.y[indices]) / np.diff(x)
        self.points = np.concatenate([x[:-1] - self.STEP_SIZE, x[:-1] + self.STEP_SIZE])

    @np.errstate(all="ignore")
    def many(self, trees: Sequence[gp.PrimitiveTree]) -> np.ndarray:
        before, after = np.hsplit(wn.predict(trees, self.pset, self.points), 2)
        return np.abs((after - before) / (2 * self.STEP_SIZE) - self.slopes).mean(axis=1)

    def __call__(self, tree: gp.PrimitiveTree) -> float:
        return float(self.many([tree])[0])


def thesis_toolbox(pset: gp.PrimitiveSet, train: Sample, objectives: Sequence[Any], **options: Any) -> base.Toolbox:
    """Return a toolbox with ramped half-and-half, subtree mutation and `register`'s ``objectives`` and ``options``."""
    generate_tree = partial(gp.genHalfAndHalf, pset, *INITIAL_HEIGHTS)
    toolbox = base.Toolbox()
    toolbox.register("individual", tools.initIterate, create_individual_class(len(objectives)), generate_tree)
    toolbox.register("population", tools.initRepeat, list, toolbox.individual)
    min_height, max_height = MUTATION_HEIGHTS
    toolbox.register("mutate", wn.mutGrow, pset=pset, min_=min_height, max_=max_height)
    wn.register(toolbox, pset, *train, objectives, preset="thesis", **options)
    return toolbox


@np.errstate(all="ignore")
def mean_absolute_errors(trees: Sequence[gp.PrimitiveTree], pset: gp.PrimitiveSet, data: Sample) -> np.ndarray:
    """Return each tree's error: infinite if it is not finite on the data, and NaN if there is no data."""
    if len(data.y) == 0:
        return np.full(len(trees), np.nan)
    errors = np.abs(wn.predict(trees, pset, data.X) - data.y).mean(axis=1)
    return np.where(np.isnan(errors), np.inf, errors)


def pick(population: Sequence[gp.PrimitiveTree], pset: gp.PrimitiveSet, validation: Sample) -> gp.PrimitiveTree:
    """Return the member with the lowest validation error."""
    return population[int(np.argmin(mean_absolute_errors(population, pset, validation)))]


def evolve(
    problem: str, run: int, noise: float, objectives: str, population_size: int, generations: int,
    extra_data: bool = False, **options: Any,
) -> list[Row]:  # fmt: skip
    """Execute one run, and describe the model with the lowest validation error at each of the `STAGES` and at the end.

    Parameters
    ----------
    problem, run, noise
        As in `data_of`. The first two also fix the initial population.
    objectives : str
        Names joined by ``+``: those of `register`, or "derivative".
    population_size, generations : int
    extra_data : bool
        Score WN out to the ends of the extrapolation set (section 4.2).
    **options
        For `register`.

    Returns
    -------
    list of dict
        Per stage: the generation, the CPU seconds so far, the formula, its node count and its error on each
        data set. The last also has section 5.6's node count, and the front's size before and after binning.
    """
    data = data_of(problem, run, noise)
    pset = wn.primitive_set(data.train.X.shape[1])
    objective_list = [
        DerivativeError(pset, data.train) if name == "derivative" else name for name in objectives.split("+")
    ]
    domain = get_domain(problem) if extra_data else None
    toolbox = thesis_toolbox(pset, data.train, objective_list, domain=domain, **options)
    random.seed(compute_seed(problem, run))
    population = toolbox.population(population_size)
    wn.eaFront(population, toolbox, 0)  # Loads the kernels before timing starts.

    rows: list[Row] = []
    completed_generations = 0
    cpu_seconds = 0.0
    for stage in [*(stage for stage in STAGES if stage < generations), generations]:
        with measure_elapsed_time() as times:
            logbook = wn.eaFront(population, toolbox, stage - completed_generations)[1]
        if len(logbook) <= stage - completed_generations:
            raise KeyboardInterrupt  # eaFront returns early on Ctrl-C, and an incomplete run must not be stored.
        completed_generations = stage
        cpu_seconds += times["cpu_seconds"]
        tree = pick(population, pset, data.validation)
        model = wn.Model(tree, pset)
        errors = {name: float(mean_absolute_errors([tree], pset, sample)[0]) for name, sample in data._asdict().items()}
        rows.append(
            {"generation": stage, "cpu_seconds": cpu_seconds, **errors, "nodes": len(tree), "formula": str(model)}
        )
    rows[-1] |= {
        "simplified_nodes": len(simplify(model.tokens, constant_on=data.train.X)),
        "front_size": len(select_nondominated(population)),
        "binned_size": len(remove_duplicate_references(wn.selBinnedFront(population, population_size))),
    }
    return rows
