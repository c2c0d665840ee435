"""`register`: adds constant fitting and selection by the criterion to a DEAP toolbox."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from random import Random
from types import SimpleNamespace
from typing import Any

from deap import base, gp
from numpy.typing import ArrayLike

from ..fitting.losses import LossLike
from ..objectives.constraints import Constraint, Directions, OutputRange
from ..objectives.penalties import Penalty
from ..objectives.wn import Seed
from .evaluator import Objective
from .generators import GLOBAL_RNG
from .individuals import clone
from .run import Run
from .run_builder import RunBuilder
from .user_operators import get_user_evaluate, get_user_select


def register(
    toolbox: base.Toolbox, pset: gp.PrimitiveSetTyped, X: ArrayLike, y: ArrayLike,
    objectives: Sequence[Objective] | None = None, *, preset: str = "default", metric: LossLike | None = None,
    sample_weight: ArrayLike | None = None, linear_scaling: bool | None = None, fit_constants: int | None = None,
    guard: bool | None = None, penalties: Sequence[Penalty] | None = None, select: Callable[..., Any] | None = None,
    bins: int | None = None, keep: str = "best", max_height: int | None = None,
    monotonic_cst: Directions | None = None, output_range: OutputRange | None = None,
    constraints: Sequence[Constraint] = (), per_individual: bool = False, rng: Seed = 0,
    generator: Random = GLOBAL_RNG, guided: bool | None = None, **wn_options: Any,
) -> None:  # fmt: skip
    """Make a toolbox fit its trees, and select them by error, size and WN, in `eaFront` or DEAP's loops.

    Call it after your other registrations. It replaces ``evaluate``, ``select`` and ``clone``, and wraps
    ``mate``, ``mutate`` and ``map``. It draws no random number, and calling it again resets its state.

    Parameters
    ----------
    toolbox : deap.base.Toolbox
        With "age" among the objectives, its ``individual`` creates the random immigrants. If that returns lists of
        trees, as `genGenes` does, each list represents its least-squares weighted sum.
    pset : gp.PrimitiveSet
    X : array-like of shape (rows, inputs), or (rows,) for one input
    y : array-like of shape (rows,)
    objectives : tuple, default=("error", "wn")
        "error", "wn", "age", "size", "complexity" (the sum of all subtrees' sizes), or a custom function of an
        individual, which returns a number or a one-tuple.
        If it has a method ``many``, that is called with a list of individuals. If the fitness has one weight for each
        objective, they are its values. If it has a single weight, it holds the error, and ``wn_fitness`` holds them.
    preset : {"default", "thesis"}
        "thesis" is the original method: the mean absolute error and the binned front, with no fitting and no guard.
    metric : {"mae", "mse", "rmse", "relative", "cauchy", "poisson"}, Loss or f(y_true, y_pred), optional
        What "error" measures. By default it is the toolbox's existing ``evaluate``, or "mae" if there is none.
    sample_weight : array-like of shape (rows,), optional
        Each row's weight in the error. A row of weight zero is ignored.
    linear_scaling : bool, optional
        Write least-squares weights and an intercept into each new tree, as `ConstantFitter` does.
        By default it is on, except for a classifier: an unrecognised ``evaluate`` with class labels in ``y``.
    fit_constants : int, optional
        Levenberg-Marquardt steps on the ephemeral constants of each new tree. True is 8 steps. Constants that are
        drawn as integers are fitted only if this option is given.
    guard : bool, optional
        Keep poles out of the data's box, and let a child have the run's lowest error only if it is also the best by
        the criterion. By default it is on, unless the trees have no constants to fit.
    penalties : sequence of callable, optional
        What the criterion adds to the error; by default ``wn.penalties.PENALTIES``.
    select : callable, optional
        A custom survivor selection, such as ``tools.selNSGA2``. By default a toolbox's multi-objective or lexicase
        selection is kept, and so is a classifier's.
    bins : int, optional
        As in `selBinnedFront`.
    keep : {"best", "random"}
        Which member of a bin survives. The thesis keeps a random member, which can lose the best model.
    max_height : int, optional
        A child that exceeds this height reverts to its parent: a cheap ``gp.staticLimit``.
    monotonic_cst : list or dict, optional
        For each input, or by name: 1 if the formula must be non-decreasing in it, -1 if non-increasing, or 0.
    output_range : (low, high), optional
        Limits on the formula's value; either may be None.
    constraints : sequence of Constraint
        Custom constraints. A tree fails unless all are proved in the ranges of ``X`` and the ``domain``;
        see ``docs/constraints.md``.
    per_individual : bool
        Draw separate partitions for each individual, as in the thesis, instead of one set per generation.
    rng : int or numpy.random.Generator
        Seeds the extra points of a ``domain`` with several inputs.
    generator : random.Random, optional
        The generator for the selection, `mutGuided` and `eaFront`, instead of the global generator of ``random``.
        DEAP's operators still draw from the global one, which `register` then neither seeds nor restores.
    guided : bool, optional
        Use the criterion's penalties for `mutGuided`, which finds far more formulas that fit noise. By default they
        are used while `mutGuided` or a function that calls it is registered in the toolbox.
    **wn_options
        ``scale``, ``points``, ``partition``, ``aggregate``, ``neighbors``, ``max_segments`` (here 96) and
        ``domain``, as in `wn_score`. The guard covers the domain too.
    """
    options = {
        name: value for name, value in locals().items() if name not in ("toolbox", "pset", "X", "y", "wn_options")
    }
    # A checkpoint may have to repeat this call, so it needs the state that rng has now.
    stored_options = options | wn_options | {"rng": deepcopy(rng)}
    builder = RunBuilder(toolbox, pset, X, y, SimpleNamespace(**options), wn_options)
    evaluation = builder.create_evaluation()
    run = Run(evaluation, stored_options, builder.custom_labels, generator)

    evaluation.evaluate.user_evaluate = get_user_evaluate(toolbox)
    toolbox._wn_select = get_user_select(toolbox)
    toolbox._wn_run = run
    toolbox.register("evaluate", evaluation.evaluate)
    toolbox.register("select", run.select)
    toolbox.register("map", run.map)
    toolbox.register("clone", clone)
    run.wrap_operators()
