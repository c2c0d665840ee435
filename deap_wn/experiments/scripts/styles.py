"""DEAP scripts in common styles.

Each takes ``(X, y, configure)`` and calls ``configure(toolbox, pset, X, y)``, which is `register` or a no-op, before it
evolves. It returns the best individual of its hall of fame, both compiled by DEAP and as a tree.
"""

import math
import operator
import random
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from deap import algorithms, base, gp, tools

from ...evolution.individuals import create_individual_class

ConfigureToolbox = Callable[[base.Toolbox, gp.PrimitiveSetTyped, Any, Any], None]
ScriptResult = tuple[Callable[..., Any], gp.PrimitiveTree]

HEIGHT_LIMIT = gp.staticLimit(operator.attrgetter("height"), 17)


def divide_or_one(left: float, right: float) -> float:
    try:
        return left / right
    except ZeroDivisionError:
        return 1


def divide_past_threshold(left: float, right: float) -> float:
    return left / right if abs(right) > 1e-6 else 1.0


def log_abs_or_zero(value: float) -> float:
    return math.log(abs(value)) if value != 0 else 0.0


def divide_columns(left: Any, right: Any) -> Any:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(np.abs(right) > 0.001, np.divide(left, right), 1.0)


BINARY_UFUNCS = [np.add, np.subtract, np.multiply, divide_columns]


def choose(condition: bool, if_true: float, if_false: float) -> float:
    return if_true if condition else if_false


def unit_float() -> float:
    return random.uniform(-1, 1)


def unit_integer() -> int:
    return random.randint(-1, 1)


def create_primitive_set(
    n_inputs: int, binary: list[Any], unary: list[Any], constant: Callable[[], Any] | None
) -> gp.PrimitiveSet:
    pset = gp.PrimitiveSet("MAIN", n_inputs)
    for arity, functions in ((2, binary), (1, unary)):
        for function in functions:
            pset.addPrimitive(function, arity)
    if constant:
        pset.addEphemeralConstant(constant.__name__, constant)
    pset.renameArguments(ARG0="x")
    return pset


def create_toolbox(
    pset: gp.PrimitiveSetTyped, evaluate: Callable[[Any], tuple[float]], tournsize: int = 3, weight: float = -1.0
) -> base.Toolbox:
    toolbox = base.Toolbox()
    tree_class = create_individual_class(1, weight)
    toolbox.register("individual", tools.initIterate, tree_class, partial(gp.genHalfAndHalf, pset, 1, 3))
    toolbox.register("population", tools.initRepeat, list, toolbox.individual)
    toolbox.register("evaluate", evaluate)
    toolbox.register("select", tools.selTournament, tournsize=tournsize)
    toolbox.register("mate", gp.cxOnePoint)
    toolbox.register("mutate", gp.mutUniform, expr=partial(gp.genFull, min_=0, max_=2), pset=pset)
    toolbox.decorate("mate", HEIGHT_LIMIT)
    toolbox.decorate("mutate", HEIGHT_LIMIT)
    return toolbox


def _create_row_evaluate(
    pset: gp.PrimitiveSetTyped, X: np.ndarray, y: np.ndarray, compute_loss: Callable[[list[float]], float]
) -> Any:
    rows = list(zip(X.tolist(), y.tolist()))

    def evaluate(individual: gp.PrimitiveTree) -> tuple[float]:
        formula = gp.compile(individual, pset)
        try:
            error = compute_loss([formula(*row) - target for row, target in rows])
        except OverflowError, ValueError:
            error = math.inf
        return (error if math.isfinite(error) else 1e30,)

    return evaluate


def _compute_mean_square(residuals: list[float]) -> float:
    return math.fsum(residual**2 for residual in residuals) / len(residuals)


def run_ea_simple(
    toolbox: base.Toolbox, pset: gp.PrimitiveSetTyped, cxpb: float = 0.5, mutpb: float = 0.1,
    population_size: int = 300, ngen: int = 40,
) -> ScriptResult:  # fmt: skip
    halloffame = tools.HallOfFame(1)
    algorithms.eaSimple(
        toolbox.population(population_size), toolbox, cxpb, mutpb, ngen, halloffame=halloffame, verbose=False
    )
    return gp.compile(halloffame[0], pset), halloffame[0]


def run_tutorial_script(
    X: np.ndarray, y: np.ndarray, configure: ConfigureToolbox, constant: Callable[[], Any] = unit_float
) -> ScriptResult:
    """Run ``eaSimple`` with a try/except division and the mean squared error, evaluated row by row."""
    binary = [operator.add, operator.sub, operator.mul, divide_or_one]
    pset = create_primitive_set(X.shape[1], binary, [operator.neg, math.cos, math.sin], constant)
    toolbox = create_toolbox(pset, _create_row_evaluate(pset, X, y, _compute_mean_square))
    configure(toolbox, pset, X, y)
    return run_ea_simple(toolbox, pset)


def create_column_evaluate(
    pset: gp.PrimitiveSetTyped, X: np.ndarray, y: np.ndarray, compute_score: Callable[[Any, np.ndarray], Any]
) -> Callable[[Any], tuple[float]]:
    """Return an ``evaluate`` that applies ``compute_score(outputs, y)`` to a tree's outputs on all rows at once."""

    @np.errstate(all="ignore")
    def evaluate(individual: gp.PrimitiveTree) -> tuple[float]:
        score = float(compute_score(gp.compile(individual, pset)(*X.T), y))
        return (score if math.isfinite(score) else 1e30,)

    return evaluate


def _sum_squared_errors(outputs: Any, y: np.ndarray) -> float:
    return np.sum((outputs - y) ** 2)


def run_vectorized_script(X: np.ndarray, y: np.ndarray, configure: ConfigureToolbox) -> ScriptResult:
    """Run ``eaSimple`` with vectorised NumPy primitives and the sum of squared errors."""
    pset = create_primitive_set(X.shape[1], BINARY_UFUNCS, [np.sin, np.cos], unit_float)
    toolbox = create_toolbox(pset, create_column_evaluate(pset, X, y, _sum_squared_errors))
    configure(toolbox, pset, X, y)
    return run_ea_simple(toolbox, pset, 0.7, 0.2)


def run_integer_terminals_script(X: np.ndarray, y: np.ndarray, configure: ConfigureToolbox) -> ScriptResult:
    """Run ``eaSimple`` with the terminals 1 and 2, no ephemeral constant, and a high crossover rate."""
    pset = create_primitive_set(X.shape[1], BINARY_UFUNCS, [np.negative, np.sin, np.cos], None)
    pset.addTerminal(1)
    pset.addTerminal(2)
    toolbox = create_toolbox(pset, create_column_evaluate(pset, X, y, _sum_squared_errors))
    configure(toolbox, pset, X, y)
    return run_ea_simple(toolbox, pset, 0.85, 0.15, population_size=150)


def run_mu_plus_lambda_script(X: np.ndarray, y: np.ndarray, configure: ConfigureToolbox) -> ScriptResult:
    """Run ``eaMuPlusLambda`` with thresholded primitives and the root mean squared error."""
    binary = [operator.add, operator.sub, operator.mul, divide_past_threshold]
    pset = create_primitive_set(X.shape[1], binary, [log_abs_or_zero, math.tanh], unit_float)
    toolbox = create_toolbox(
        pset, _create_row_evaluate(pset, X, y, lambda residuals: math.sqrt(_compute_mean_square(residuals)))
    )
    configure(toolbox, pset, X, y)
    halloffame = tools.HallOfFame(5)
    algorithms.eaMuPlusLambda(
        toolbox.population(100), toolbox, 100, 200, 0.6, 0.3, 30, halloffame=halloffame, verbose=False
    )
    return gp.compile(halloffame[0], pset), halloffame[0]


def run_custom_loop_script(X: np.ndarray, y: np.ndarray, configure: ConfigureToolbox) -> ScriptResult:
    """Run a custom generational loop with elitism, the built-in ``map``, and the mean absolute error."""
    pset = create_primitive_set(
        X.shape[1], [operator.add, operator.sub, operator.mul, divide_or_one], [math.sin], unit_float
    )
    evaluate = _create_row_evaluate(pset, X, y, lambda residuals: sum(map(abs, residuals)) / len(residuals))
    toolbox = create_toolbox(pset, evaluate, tournsize=5)
    configure(toolbox, pset, X, y)
    population = toolbox.population(200)
    halloffame = tools.HallOfFame(1)
    for generation in range(41):
        if generation:
            offspring = algorithms.varAnd(toolbox.select(population, len(population) - 1), toolbox, 0.8, 0.2)
            population = [toolbox.clone(halloffame[0]), *offspring]
        unevaluated = [individual for individual in population if not individual.fitness.valid]
        for individual, values in zip(unevaluated, map(toolbox.evaluate, unevaluated)):
            individual.fitness.values = values
        halloffame.update(population)
    return gp.compile(halloffame[0], pset), halloffame[0]


def run_typed_script(X: np.ndarray, y: np.ndarray, configure: ConfigureToolbox) -> ScriptResult:
    """Run ``eaSimple`` on a typed primitive set with a comparison and an if-then-else."""
    pset = gp.PrimitiveSetTyped("MAIN", [float] * X.shape[1], float)
    for function in (operator.add, operator.sub, operator.mul, divide_or_one):
        pset.addPrimitive(function, [float, float], float)
    pset.addPrimitive(operator.lt, [float, float], bool)
    pset.addPrimitive(choose, [bool, float, float], float)
    pset.addTerminal(True, bool)
    pset.addEphemeralConstant("typed_float", unit_float, float)
    toolbox = create_toolbox(pset, _create_row_evaluate(pset, X, y, _compute_mean_square))
    configure(toolbox, pset, X, y)
    return run_ea_simple(toolbox, pset, 0.5, 0.2)


SCRIPTS: dict[str, Callable[[np.ndarray, np.ndarray, ConfigureToolbox], ScriptResult]] = {
    "tutorial": run_tutorial_script,
    "vectorised": run_vectorized_script,
    "mu_plus_lambda": run_mu_plus_lambda_script,
    "by_hand": run_custom_loop_script,
    "typed": run_typed_script,
    "whole_numbers": partial(
        run_tutorial_script, constant=unit_integer
    ),  # The constants -1, 0 and 1, as in DEAP's symbreg.py.
    "integer_terminals": run_integer_terminals_script,
}
