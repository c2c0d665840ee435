"""The demo's runs, and the selection of a representative trial."""

import random
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from deap import base, gp

from ..evolution.registration import register
from ..experiments.curves import CurveData, Sample, draw
from ..experiments.metrics import has_catastrophic_error, rmse
from ..experiments.scripts.styles import run_tutorial_script
from ..formulas.model import Model
from ..machine.evaluation import predict

SIGNIFICANT_DIGITS = 4
REGISTER_CALL = "wn.register(toolbox, pset, X, y)"
CATASTROPHIC_ERROR_DEFINITION = "an absolute test error that exceeds the range of the targets"


class Outcome(NamedTuple):
    """The best individual of a script's hall of fame, and its error on the interpolation test set."""

    formula: str
    function: Callable[[np.ndarray], np.ndarray]
    error: float
    has_catastrophic_error: bool


class Trial(NamedTuple):
    """The script's outcomes for one seed and data set, before and after adding `register`."""

    seed: int
    train: Sample
    before: Outcome
    after: Outcome


def _run_script(data: CurveData, seed: int, use_register: bool) -> Outcome:
    psets = []

    def configure_toolbox(toolbox: base.Toolbox, pset: gp.PrimitiveSetTyped, X: np.ndarray, y: np.ndarray) -> None:
        psets.append(pset)
        if use_register:
            register(toolbox, pset, X, y)

    def predict_tree(x: np.ndarray) -> np.ndarray:
        return predict([tree], psets[0], x)[0]

    random.seed(seed)
    tree = run_tutorial_script(*data.train, configure_toolbox)[1]
    X_test, y_test = data.interpolation
    predicted = predict_tree(X_test)
    formula = Model(tree, psets[0]).infix(SIGNIFICANT_DIGITS)
    return Outcome(
        formula, predict_tree, rmse(predicted, y_test), has_catastrophic_error(predicted, y_test, data.train.y)
    )


def run_trial(problem: str, seed: int) -> Trial:
    data = draw(problem, seed)
    before = _run_script(data, seed, use_register=False)
    after = _run_script(data, seed, use_register=True)
    return Trial(seed, data.train, before, after)


def get_test_errors(trials: Sequence[Trial]) -> np.ndarray:
    """Return the test errors before and after, with shape (trials, 2)."""
    return np.array([(trial.before.error, trial.after.error) for trial in trials])


def select_typical_trial(trials: Sequence[Trial]) -> Trial:
    """Return the trial whose errors before and after are both nearest, by ratio, to their medians."""
    errors = get_test_errors(trials)
    log_ratios = np.log(errors / np.median(errors, axis=0))
    return trials[int(np.abs(log_ratios).max(axis=1).argmin())]
