"""`WNRegressor`'s search: a sequence of ordinary DEAP runs that use the public operators."""

from collections.abc import Callable, Sequence
from functools import partial
from random import Random
from typing import Any

import numpy as np
from deap import base, gp

from ..evolution.constants import ConstantFitter
from ..evolution.guided.mutation import mutGuided
from ..evolution.individuals import create_individual_class
from ..evolution.island_tasks import deserialize_trees, serialize_tree
from ..evolution.islands import IslandModel
from ..evolution.registration import register
from ..fitting.dataset import Dataset
from ..fitting.loss import Loss
from ..interrupts import stop_on_interrupt
from ..objectives.constraints import Constraint
from .budget import Budget
from .noise_estimator import NoiseEstimator
from .space import SearchSpace

POPULATION_SIZE = 24
"""Small, so that a good offspring soon becomes a parent. Each step already evaluates many candidates."""

TreeObserver = Callable[[gp.PrimitiveTree], bool]
"""It is called with the best tree after each round, and returns whether to stop."""


def create_toolbox(
    pset_factory: Callable[[], tuple[gp.PrimitiveSet, tuple[str, ...]]], X: np.ndarray, y: np.ndarray,
    max_size: int, constraints: Sequence[Constraint], **data_options: Any,
) -> base.Toolbox:  # fmt: skip
    """Return the regressor's toolbox, set up as a user's script would do it."""
    toolbox = base.Toolbox()
    pset, functions = pset_factory()
    toolbox.register("individual", create_individual_class(3), [pset.mapping[pset.arguments[0]]])
    toolbox.register("mutate", mutGuided, toolbox=toolbox, max_size=max_size, functions=functions)
    register(
        toolbox, pset, X, y, ("error", "size", "wn"),
        generator=Random(), linear_scaling=False, fit_constants=False, constraints=constraints, **data_options,
    )  # fmt: skip
    return toolbox


def evolve_in_stages(
    space: SearchSpace, noise_estimator: NoiseEstimator, budget: Budget, observe: TreeObserver
) -> tuple[list[gp.PrimitiveTree], bool]:
    """Return the final archive, and whether the user interrupted the search.

    Each stage after the first has a larger sample or different row weights.
    """
    if not space.scaler.has_signal:
        return space.initial_trees, False
    islands = None
    is_stage_complete = False
    rng = np.random.default_rng(space.seed)
    with stop_on_interrupt():
        for row_count in budget.iter_sample_sizes():
            trees = deserialize_trees(space.pset, islands.trees) if islands else space.initial_trees
            is_stage_complete = False
            sample = noise_estimator.create_stage_data(row_count)
            islands = _create_islands(space, trees, sample, noise_estimator.search_loss, budget)
            is_stage_complete = _run_stage(islands, space, noise_estimator, budget, observe, rng)
            islands.merge_archives()
            if not is_stage_complete:
                break
            needs_verification = budget.is_exact and row_count < budget.max_sample_size
            if needs_verification and space.prioritize_inexact_rows(_get_best_trees(islands, space)[0]):
                budget.needs_more_rows = True
    archive = deserialize_trees(space.pset, islands.trees) if islands else space.initial_trees
    return archive, not is_stage_complete


def _create_islands(
    space: SearchSpace, trees: list[gp.PrimitiveTree], sample: Dataset, loss: Loss, budget: Budget
) -> IslandModel:
    """Return islands on ``sample`` that start from ``trees``, refitted to it."""
    data_options: dict[str, Any] = {"metric": loss, "sample_weight": sample.weights, "domain": sample.domain}
    trees = [gp.PrimitiveTree(space.remove_clamps(tree)) for tree in trees]
    # The fit is precise, as the constants may be the user's estimates or come from a smaller sample.
    fitter = ConstantFitter(
        space.pset, sample.X, sample.y, max_rows=len(sample), steps=30, tolerance=1e-6, **data_options
    )
    fitter.many(trees)
    toolbox_factory = partial(
        create_toolbox, space.pset_factory, sample.X, sample.y, budget.max_size, space.constraints, **data_options
    )
    return IslandModel(toolbox_factory, list(map(serialize_tree, trees)), POPULATION_SIZE, budget.n_jobs)


def _run_stage(
    islands: IslandModel, space: SearchSpace, noise_estimator: NoiseEstimator, budget: Budget, observe: TreeObserver,
    rng: np.random.Generator,
) -> bool:  # fmt: skip
    """Run rounds until ``budget`` ends the stage. Return False if ``observe`` ended it."""
    while True:
        island_count, limits = budget.plan_round()
        seeds = rng.choice(2**31, island_count, replace=False).tolist()
        budget.add_steps(islands.run_epoch(seeds, **limits))
        is_stage_end = budget.check_stage_end(islands.best_result.incumbent)
        trees = _get_best_trees(islands, space)
        noise_estimator.update_reference_formulas(map(space.sum_codec.codec.to_tokens, trees))
        budget.review_weights(noise_estimator.update_weights, is_stage_end)
        if observe(trees[0]):
            return False
        if is_stage_end or budget.needs_restart:
            return True


def _get_best_trees(islands: IslandModel, space: SearchSpace) -> list[gp.PrimitiveTree]:
    """Return the best individual of the last round, followed by the archive of its island."""
    return deserialize_trees(space.pset, [islands.best_result.incumbent.individual, *islands.best_result.trees])
