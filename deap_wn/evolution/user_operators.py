"""Retrieves the operators that `register` replaced, so that a second call does not wrap them twice."""

from typing import Any

from deap import base

from .evaluate import Evaluate
from .run import Run
from .user_functions import get_registered_function


def get_user_evaluate(toolbox: base.Toolbox) -> Any:
    evaluate = getattr(toolbox, "evaluate", None)
    function = get_registered_function(evaluate)
    return function.user_evaluate if isinstance(function, Evaluate) else evaluate


def get_user_select(toolbox: base.Toolbox) -> Any:
    select = getattr(toolbox, "select", None)
    return toolbox._wn_select if isinstance(getattr(get_registered_function(select), "__self__", None), Run) else select


def unwrap_operator(operator: Any) -> Any:
    """Return the user's operator that ``operator`` replaces, if `register` installed it, and else ``operator``."""
    function = get_registered_function(operator)
    if isinstance(function, Evaluate):
        return function.evaluator.objectives[function.evaluator.error_index]
    run = getattr(function, "__self__", None)
    if isinstance(run, Run):
        return run.evaluation.user_map if function == run.map else run.evaluation.settings.select
    return map if function is map else operator
