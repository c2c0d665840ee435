"""The problems of the scripts study that the peers study does not define."""

from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.datasets import load_breast_cancer, load_diabetes

from ..peers.study import draw_problem_split
from ..problems import Split

QUARTIC = "quartic"
PAGIE = "Pagie-1"
TRAIN_ROW_COUNT = 200
TEST_ROW_COUNT = 1000

Table = tuple[np.ndarray, np.ndarray]


def _draw_pagie_table(rng: np.random.Generator) -> Table:
    X = rng.uniform(-5, 5, (TRAIN_ROW_COUNT + TEST_ROW_COUNT, 2))
    return X, np.sum(1 / (1 + X**-4), axis=1)


def _draw_logistic_table(compute_logits: Callable[[np.ndarray], np.ndarray], rng: np.random.Generator) -> Table:
    """Draw four standard normal inputs, and 0/1 labels whose log odds are ``compute_logits(X.T)``."""
    X = rng.normal(size=(TRAIN_ROW_COUNT + TEST_ROW_COUNT, 4))
    return X, (compute_logits(X.T) > rng.logistic(size=len(X))).astype(float)


def _shuffle_and_standardize(X: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> Table:
    order = rng.permutation(len(X))
    X_train = X[order[:TRAIN_ROW_COUNT]]
    return (X[order] - X_train.mean(axis=0)) / X_train.std(axis=0), labels[order].astype(float)


def _draw_breast_cancer_table(rng: np.random.Generator) -> Table:
    X, labels = load_breast_cancer(return_X_y=True)
    return _shuffle_and_standardize(X, labels, rng)


def _draw_diabetes_table(rng: np.random.Generator) -> Table:
    X, progression = load_diabetes(return_X_y=True)
    return _shuffle_and_standardize(X, progression > np.median(progression), rng)


CLASSIFICATION_PROBLEMS: dict[str, Callable[[np.random.Generator], Table]] = {
    "linear boundary": partial(_draw_logistic_table, lambda x: 2.5 * x[0] - 1.5 * x[1] + x[2] - 1),
    "circular boundary": partial(_draw_logistic_table, lambda x: 3 * (x[0] ** 2 + x[1] ** 2) - 4),
    "interaction": partial(_draw_logistic_table, lambda x: 4 * x[0] * x[1] + x[2]),
    "breast cancer": _draw_breast_cancer_table,
    "diabetes": _draw_diabetes_table,
}


def draw_split(problem: str, seed: int) -> Split:
    """Return the training and test rows of one instance of ``problem``."""
    if problem == QUARTIC:
        train = np.arange(-10, 10)[:, None] / 10
        test = np.linspace(-0.99, 0.89, 100)[:, None]
        return Split(train, np.polyval([1, 1, 1, 1, 0], train[:, 0]), test, np.polyval([1, 1, 1, 1, 0], test[:, 0]))
    draw_table = _draw_pagie_table if problem == PAGIE else CLASSIFICATION_PROBLEMS.get(problem)
    if draw_table is None:
        return draw_problem_split(problem, seed)
    X, y = draw_table(np.random.default_rng(seed))
    return Split(X[:TRAIN_ROW_COUNT], y[:TRAIN_ROW_COUNT], X[TRAIN_ROW_COUNT:], y[TRAIN_ROW_COUNT:])
