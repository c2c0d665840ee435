"""Support for checkpoints that were written with an earlier format or with earlier defaults of `register`."""

import hashlib
from collections.abc import Callable
from copy import copy, deepcopy
from functools import partial
from typing import Any

from deap import base

from ..front import Front
from ..individuals import remove_duplicate_references
from ..registration import register
from ..run import Run, get_run
from .fingerprints import compute_fingerprint


# Do not rename: checkpoints of upgraded version 1 runs hash this function's name, as a part of ``select``.
def _each_once(select: Callable[..., Any], individuals: list[Any], k: int) -> list[Any]:
    """Select without duplicates. In version 1, being selected twice did not give an individual more offspring."""
    return remove_duplicate_references(select(individuals, k))


def _repeat_registration(run: Run, toolbox: base.Toolbox, overrides: dict[str, Any]) -> Run:
    """Call `register` on ``toolbox`` with the data and options of ``run``, and return the new run."""
    data = run.evaluator.encoder.criterion.data
    options = run.options | overrides
    options.update(sample_weight=data.weights, rng=deepcopy(options["rng"]))
    register(toolbox, run.evaluator.encoder.pset, data.X, data.y, **options)
    return get_run(toolbox)


def register_with_v1_defaults(run: Run) -> Run:
    """Return a new run with the defaults of version 1, which are those of ``preset="thesis"``."""
    toolbox = base.Toolbox()
    if hasattr(run.toolbox, "individual"):
        toolbox.individual = run.toolbox.individual
    overrides: dict[str, Any] = {"preset": "thesis"}
    if run.options["select"]:
        overrides["select"] = partial(_each_once, run.options["select"])
    return _repeat_registration(run, toolbox, overrides)


def register_with_regression_defaults(run: Run) -> Run:
    """Return a new run without the defaults for classifiers and integer terminals, which older checkpoints predate."""
    constraints = run.evaluator.encoder.criterion.constraints
    overrides: dict[str, Any] = {"monotonic_cst": None, "output_range": None, "constraints": constraints}
    if run.evaluation.settings.preset == "default" and "error" in run.evaluator.objectives:
        overrides |= {name: True for name in ("guard", "linear_scaling") if run.options[name] is None}
        if (
            run.options["objectives"] is None
            and run.evaluator.script_objective
            and run.evaluator.script_objective.width == 1
        ):
            overrides["objectives"] = ("error", "wn")
    return _repeat_registration(run, copy(run.toolbox), overrides)


def copy_run_settings(target: Run, source: Run) -> None:
    """Update ``target`` and its evaluator in place, because the toolbox, fronts and statistics refer to them."""
    vars(target.evaluator).update(vars(source.evaluator))
    target.evaluation.offspring_queue = source.evaluation.offspring_queue
    target.evaluation.settings = source.evaluation.settings


def compute_v1_identity(run: Run, population: list[Any], halloffame: Any) -> dict[str, Any]:
    """Return the values that identify a run in a version 1 checkpoint."""
    criterion = run.evaluator.encoder.criterion
    settings = run.evaluation.settings
    data = criterion.data
    scorer = criterion.wn
    options = (
        settings.bins,
        settings.keep,
        settings.max_height,
        settings.linear_scaling,
        settings.fitting_step_count > 0,
    )
    return {
        "data": data.weights is None and hashlib.sha256(data.X.tobytes() + data.y.tobytes()).hexdigest(),
        "primitives": sorted(run.evaluator.encoder.pset.mapping),
        "objectives": (run.evaluator.names, tuple(population[0].fitness.weights), criterion.loss.name),
        "population size": len(population),
        "halloffame": type(halloffame).__name__,
        "constraints": compute_fingerprint(criterion.constraints),
        "options": not settings.guard and options,
        "WN options": scorer and (scorer.per_individual, *scorer.segment_set.get_fingerprint_fields()),
    }


def upgrade_v1_state(state: dict[str, Any], run: Run, halloffame: Any) -> dict[str, Any]:
    """Convert the ``state`` of a version 1 checkpoint to the current format."""
    archive, run_stamp = state["run"]
    halloffame_state = state["halloffame"]
    if isinstance(halloffame, Front):
        models, costs = halloffame_state
        # In version 1, a model's size excluded the nodes of its linear scaling.
        costs[:, halloffame.objectives.index("size")] = [model.n_nodes for model in models]
        halloffame_state = [model.to_json() for model in models], costs
    if run.evaluation.settings.linear_scaling:
        # In version 1, the scaling was implicit. Write it into each tree, so that the tree's error equals its fitness.
        halloffame_trees = [] if isinstance(halloffame, Front) else halloffame_state
        trees = remove_duplicate_references([*state["progress"][1], *archive, *halloffame_trees])
        run.wrap_operators()
        run.fit_individuals(trees)
        for tree, values in zip(trees, run.toolbox.map(run.toolbox.evaluate, trees)):
            tree.fitness.values = values
    return state | {
        "run": run.create_snapshot() | {"archive": archive, "stamp": run_stamp},
        "halloffame": halloffame_state,
    }
