"""Statistics by objective name. DEAP's tutorial ones would take a minimum over error, age and WN together."""

from collections.abc import Callable, Sequence
from functools import partial
from statistics import median
from typing import Any

from deap import base, tools

from ..fitting.losses import FAILED
from .evaluator import Evaluator
from .run import get_run


def _get_objective_value(evaluator: Evaluator, index: int, individual: Any) -> float:
    if not evaluator.is_evaluated(individual):
        evaluator.synchronize_wn_fitness([individual])
    return getattr(individual, evaluator.fit_attr).wvalues[index] / float(evaluator.weights[index])


def _aggregate_valid_values(aggregate: Callable[[Sequence[float]], float], values: Sequence[float]) -> float:
    return aggregate([value for value in values if abs(value) < FAILED / 2] or values)


def objective_statistics(toolbox: base.Toolbox) -> tools.MultiStatistics:
    """The min, median and max of each objective, for any loop's ``stats``; failed evaluations are excluded.

    Read them back with ``logbook.chapters["error"].select("min")``.
    """
    evaluator = get_run(toolbox, "objective_statistics").evaluator
    keys = {name: partial(_get_objective_value, evaluator, index) for index, name in enumerate(evaluator.names)}
    stats = tools.MultiStatistics({name: tools.Statistics(key) for name, key in keys.items()})
    for aggregate in (min, median, max):
        stats.register(aggregate.__name__, _aggregate_valid_values, aggregate)
    return stats
