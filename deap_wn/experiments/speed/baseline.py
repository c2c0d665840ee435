"""The baselines of the speed study: efficient implementations of the same runs in unmodified DEAP."""

import math
import operator
import random
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from deap import base, gp, tools

from ...evolution.individuals import create_individual_class
from ...objectives.partitions import draw_partitions

GRID_COUNT = 32
"""The number of random partition sets drawn before a run. Each evaluation selects one, at negligible cost."""


def create_toolbox(pset: gp.PrimitiveSet, objective_count: int, static_limit: bool) -> base.Toolbox:
    toolbox = base.Toolbox()
    toolbox.register(
        "individual",
        tools.initIterate,
        create_individual_class(objective_count),
        partial(gp.genHalfAndHalf, pset, 2, 6),
    )
    toolbox.register("mutate", gp.mutUniform, expr=partial(gp.genGrow, min_=0, max_=2), pset=pset)
    toolbox.register("mate", gp.cxOnePoint)
    if static_limit:
        for name in ("mate", "mutate"):
            toolbox.decorate(name, gp.staticLimit(operator.attrgetter("height"), 17))
    return toolbox


def _create_thesis_pset(divide: Callable[..., Any], math_module: Any, max_constant: float) -> gp.PrimitiveSet:
    pset = gp.PrimitiveSet("main", 1)
    for function in (operator.add, operator.sub, operator.mul, divide):
        pset.addPrimitive(function, 2)
    pset.addPrimitive(math_module.sin, 1)
    pset.addPrimitive(math_module.cos, 1)
    pset.addEphemeralConstant("constant", partial(random.uniform, -max_constant, max_constant))
    return pset


def _divide_arrays(a: Any, b: Any) -> Any:
    return np.where(b == 0, 1.0, np.divide(a, b))


def protectedDiv(a: float, b: float) -> float:
    try:
        return a / b
    except ZeroDivisionError:
        return 1


def create_scalar_pset() -> gp.PrimitiveSet:
    """Return the primitive set of a typical DEAP script, whose primitives accept only scalars."""
    return _create_thesis_pset(protectedDiv, math, 1.0)


def evaluate_row_by_row(
    individual: gp.PrimitiveTree, pset: gp.PrimitiveSet, rows: list[tuple[float, float]]
) -> tuple[float]:
    function = gp.compile(individual, pset)
    try:
        return (math.fsum(abs(function(x) - y) for x, y in rows) / len(rows),)
    except ArithmeticError, ValueError:
        return (1e150,)


@np.errstate(all="ignore")
def run_thesis_protocol(
    objective: str, x: np.ndarray, y: np.ndarray, domain: tuple[float, float], ngen: int
) -> list[Any]:
    """Run WN or AFPO with one vectorised NumPy call per tree, precomputed partitions and ``sortLogNondominated``."""
    pset = _create_thesis_pset(_divide_arrays, np, 1000.0)
    toolbox = create_toolbox(pset, 2, static_limit=True)
    rng = np.random.default_rng(0)
    step = np.ptp(x) / (len(x) - 1)
    knots = np.unique(np.r_[np.arange(x.min(), domain[0], -step), x, np.arange(x.max(), domain[1], step)])

    def draw_grid() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        fractions = draw_partitions("random", len(knots) - 1, 25, rng)
        grid = knots[:-1, None] + fractions * np.diff(knots)[:, None]
        return grid, np.append(x, grid), np.diff(grid)

    grids = [draw_grid() for _ in range(GRID_COUNT)] if objective == "wn" else [(x[:0], x, x[:0])]

    def evaluate(individual: Any) -> tuple[float, float]:
        grid, points, widths = random.choice(grids)
        values = np.broadcast_to(gp.compile(individual, pset)(points), points.shape)
        error = np.abs(values[: len(x)] - y).mean()
        if objective == "age":
            return error if math.isfinite(error) else 1e150, individual.age
        values = values[len(x) :].reshape(grid.shape)
        chord_angles = np.arctan((values[:, -1] - values[:, 0]) / (grid[:, -1] - grid[:, 0]))
        score = np.abs(np.arctan(np.diff(values) / widths) - chord_angles[:, None]).max()
        return (error, score) if math.isfinite(error + score) else (1e150, math.pi)

    def create_immigrant() -> Any:
        individual = toolbox.individual()
        individual.age = 0
        return individual

    population = [create_immigrant() for _ in range(100)]
    for _ in range(ngen + 1):
        for individual in population:
            if objective == "wn" or not individual.fitness.valid:
                individual.fitness.values = evaluate(individual)
        unique_individuals = list({individual.fitness.values: individual for individual in population}.values())
        front = tools.sortLogNondominated(unique_individuals, len(unique_individuals), first_front_only=True)
        if objective == "wn":
            scores = [individual.fitness.values[1] for individual in front]
            min_score = min(scores)
            bin_width = (max(scores) - min_score) / 10 or 1.0
            random.shuffle(front)
            member_by_bin = {
                min(int((member.fitness.values[1] - min_score) / bin_width), 9): member for member in front
            }
            front = list(member_by_bin.values())
        else:
            for individual in front:
                individual.age += 1
                individual.fitness.values = individual.fitness.values[0], individual.age
            front.append(create_immigrant())
        offspring = [toolbox.mutate(toolbox.clone(member))[0] for member in random.choices(front, k=100 - len(front))]
        for child in offspring:
            del child.fitness.values
        population = front + offspring
    return population
