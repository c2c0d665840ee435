"""The nine problems of Žegklitz and Pošík's comparison (arXiv:1701.03641).

The sampling is the one that reproduces the paper's linear-regression errors. For S2 and UB it is not
the standard one: both train on the test range.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .curves import CURVES
from .datasets import DATASETS, load_dataset

TRAINING_FRACTION = 0.7

Sampler = Callable[[np.random.Generator], np.ndarray]


class Split(NamedTuple):
    """One instance of a problem, as writable float arrays."""

    X_train: np.ndarray
    y_train: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray


class SyntheticProblem(NamedTuple):
    """A noise-free function of a (rows, inputs) array, with samplers of its training and test inputs."""

    function: Callable[[np.ndarray], np.ndarray]
    train: Sampler
    test: Sampler


def _create_uniform_sampler(low: float, high: float, row_count: int, input_count: int) -> Sampler:
    return lambda rng: rng.uniform(low, high, (row_count, input_count))


def _create_grid_sampler(*counts: int) -> Sampler:
    # The first input varies slowest. The order affects the SVR baseline, whose folds are not shuffled.
    axes = [np.linspace(-0.5, 10.5, count) for count in counts]
    return lambda rng: np.column_stack([axis.ravel() for axis in np.meshgrid(*axes, indexing="ij")])


def _salustowicz(x: np.ndarray) -> np.ndarray:
    return np.exp(-x) * x**3 * np.cos(x) * np.sin(x) * (np.cos(x) * np.sin(x) ** 2 - 1)


SYNTHETIC_PROBLEMS: dict[str, SyntheticProblem] = {
    "Koza-1": SyntheticProblem(
        lambda X: CURVES["Koza-1"].function(X[:, 0]),
        _create_uniform_sampler(-1, 1, 20, 1),
        _create_uniform_sampler(-1, 1, 100, 1),
    ),
    "Korns-11": SyntheticProblem(
        lambda X: 6.87 + 11 * np.cos(7.23 * X[:, 0] ** 3),
        _create_uniform_sampler(-50, 50, 10_000, 5),
        _create_uniform_sampler(-50, 50, 10_000, 5),
    ),
    "S1": SyntheticProblem(lambda X: _salustowicz(X[:, 0]), _create_grid_sampler(110), _create_grid_sampler(220)),
    "S2": SyntheticProblem(
        lambda X: _salustowicz(X[:, 0]) * (X[:, 1] - 5), _create_grid_sampler(110, 5), _create_grid_sampler(220, 22)
    ),
    "UB": SyntheticProblem(
        lambda X: 10 / (5 + ((X - 3) ** 2).sum(axis=1)),
        _create_uniform_sampler(-0.25, 6.35, 1024, 5),
        _create_uniform_sampler(-0.25, 6.35, 5000, 5),
    ),
}
PROBLEMS = (*SYNTHETIC_PROBLEMS, *DATASETS)
GRID_PROBLEMS = ("S1", "S2")  # All instances of these problems are identical.


def draw_problem(name: str, instance: int) -> Split:
    """Return one instance of a problem: a fresh sample, or a random 70/30 split of real data.

    Parameters
    ----------
    name : str
        One of `PROBLEMS`. The real ones are read by `load_dataset`.
    instance : int
        The seed of the sample or split.
    """
    if name not in PROBLEMS:
        raise ValueError(f"Unknown problem {name!r}; choose from {', '.join(PROBLEMS)}.")
    rng = np.random.default_rng(instance)
    if name in DATASETS:
        X, y = load_dataset(name)
        return split_randomly(X, y, round(TRAINING_FRACTION * len(y)), rng)
    function, train, test = SYNTHETIC_PROBLEMS[name]
    X_train, X_test = train(rng), test(rng)
    return Split(X_train, function(X_train), X_test, function(X_test))


def split_randomly(X: ArrayLike, y: ArrayLike, training_row_count: int, rng: np.random.Generator) -> Split:
    """Train on `training_row_count` random rows and test on all the others."""
    X, y = np.asarray(X, dtype=float), np.asarray(y, dtype=float)
    train, test = np.split(rng.permutation(len(y)), [training_row_count])
    return Split(X[train], y[train], X[test], y[test])
