"""Detects a ``toolbox.evaluate`` that no longer measures the rows that were passed to `register`."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .evaluate import Evaluate
from .evaluator import Evaluator
from .generators import use_seed
from .individuals import clone, copy_nodes, set_nodes
from .script_objective import find_affine_loss
from .user_functions import map_objective

_STALE_DATA_MESSAGE = (
    "Fitting and selection would go on using the X and y that were passed to deap_wn.register, including any rows "
    "that are now held out. Call deap_wn.register again with the current training rows."
)


def check_toolbox_evaluate(
    function: Callable[..., Any], installed: Evaluate, probes: Sequence[Any], individual: Any
) -> None:
    """Raise unless ``function`` wraps the ``installed`` one, or is a standard error on the registered rows."""
    if inspect.unwrap(function) is installed:
        return
    call_count = installed.call_count
    values = _evaluate_probes(function, len(individual.fitness.weights), probes, individual)
    if installed.call_count > call_count:
        return
    encoder = installed.evaluator.encoder
    if not any(find_affine_loss(column, encoder.to_programs(probes), encoder.criterion.data) for column in values.T):
        raise ValueError(f"toolbox.evaluate was replaced after deap_wn.register. {_STALE_DATA_MESSAGE}")


def check_script_data(evaluator: Evaluator, probes: Sequence[Any], individual: Any) -> None:
    """Raise if a recognised ``evaluate`` now reads other data, for example through a global variable."""
    objective = evaluator.script_objective
    if objective is None or objective.standard is None:
        return
    values = _evaluate_probes(objective.function, 1, probes, individual)[:, 0]
    errors = objective.standard.loss.compute_errors(evaluator.encoder.to_programs(probes), objective.data)
    if not objective.standard.match_values(errors, values, errors.min()).any():
        raise ValueError(f"The data that evaluate reads changed after deap_wn.register. {_STALE_DATA_MESSAGE}")


def _evaluate_probes(function: Callable[..., Any], width: int, probes: Sequence[Any], individual: Any) -> np.ndarray:
    """Return the ``width`` values of ``function`` for each probe, which is passed in a clone of ``individual``."""
    candidates = [clone(individual) for _ in probes]
    for candidate, probe in zip(candidates, probes):
        set_nodes(candidate, copy_nodes(probe))
    with use_seed(seed=0), np.errstate(all="ignore"):
        return map_objective(function, candidates, width, map)
