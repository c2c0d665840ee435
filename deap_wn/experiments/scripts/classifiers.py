"""DEAP scripts for binary classification. A tree's output is a score, and a positive score predicts class 1."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .styles import (
    BINARY_UFUNCS,
    ConfigureToolbox,
    ScriptResult,
    create_column_evaluate,
    create_primitive_set,
    create_toolbox,
    run_ea_simple,
    unit_float,
)


def compute_log_loss(logits: Any, labels: np.ndarray) -> float:
    return np.mean(np.logaddexp(0, logits) - labels * logits)


def compute_accuracy(scores: Any, labels: np.ndarray) -> float:
    return np.mean((scores > 0) == labels)


def compute_hinge_loss(scores: Any, labels: np.ndarray) -> float:
    return np.mean(np.maximum(0, 1 - labels * scores))


@dataclass(frozen=True)
class ClassifierScript:
    """An ``eaSimple`` script whose fitness is ``compute_score(outputs, labels)``, with the labels it expects."""

    compute_score: Callable[[Any, np.ndarray], float]
    fitness_weight: float = -1.0
    negative_label: float = 0.0

    def _encode_labels(self, y: np.ndarray) -> np.ndarray:
        return np.where(y == 1, 1.0, self.negative_label)

    def run_script(self, X: np.ndarray, y: np.ndarray, configure: ConfigureToolbox) -> ScriptResult:
        labels = self._encode_labels(y)
        pset = create_primitive_set(X.shape[1], BINARY_UFUNCS, [np.tanh], unit_float)
        evaluate = create_column_evaluate(pset, X, labels, self.compute_score)
        toolbox = create_toolbox(pset, evaluate, weight=self.fitness_weight)
        configure(toolbox, pset, X, labels)
        return run_ea_simple(toolbox, pset, 0.6, 0.2, population_size=60, ngen=20)

    @np.errstate(all="ignore")
    def compute_test_loss(self, outputs: np.ndarray, y: np.ndarray) -> float:
        """Return the script's score on test rows, or one minus the score if the script maximises it."""
        score = float(self.compute_score(outputs, self._encode_labels(y)))
        if math.isnan(score):
            return math.inf
        return 1 - score if self.fitness_weight > 0 else score


CLASSIFIERS = {
    "log_loss": ClassifierScript(compute_log_loss),
    "accuracy": ClassifierScript(compute_accuracy, fitness_weight=1.0),
    "hinge": ClassifierScript(compute_hinge_loss, negative_label=-1.0),
}
