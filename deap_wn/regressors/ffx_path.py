"""FFX's elastic-net path, which fits a sequence of increasingly large models to a list of bases."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import enet_path

from ..fitting.standard_scores import CONSTANT_COLUMN_TOLERANCE, compute_standard_scores
from ..machine.programs import Programs
from ..machine.tokens import Tokens, apply_primitive, build_weighted_sum
from .training_set import TrainingSet

L1_RATIO = 0.95
RELATIVE_PENALTIES = np.logspace(0, -6, 60).reshape(-1, 10)
"""As fractions of the penalty that zeroes all weights. Each row spans one decade."""
MAX_ITERATION_COUNT = 100
MIN_RELATIVE_IMPROVEMENT = 1e-3
"""The path ends when a decade of penalties reduces the squared error by less than this fraction."""
BLOCK_ROWS = 2048


@dataclass(frozen=True)
class PathModel:
    """``(intercept + numerator . bases) / max(floor, offset + denominator . bases) + center``."""

    bases: Sequence[Tokens]
    intercept: float
    numerator: np.ndarray
    offset: float
    denominator: np.ndarray
    floor: float
    center: float
    error: float

    @property
    def basis_count(self) -> int:
        return int(np.count_nonzero(self.numerator) + np.count_nonzero(self.denominator))

    def to_tokens(self) -> Tokens:
        if not self.denominator.any():
            return build_weighted_sum(self.intercept + self.center, self.numerator, self.bases)
        # The floor is the minimum denominator on the training rows, so it removes every pole at no cost in error.
        denominator = apply_primitive(
            "max", (self.floor,), build_weighted_sum(self.offset, self.denominator, self.bases)
        )
        quotient = apply_primitive("div", build_weighted_sum(self.intercept, self.numerator, self.bases), denominator)
        return apply_primitive("add", quotient, (self.center,))


class ElasticNetPath:
    """The elastic-net path of the target on some bases.

    A rational model y = N / (1 + D) is fitted linearly, as y = N - y D: each basis B has a second
    column, -y B. Target and bases are centred first, so the denominator averages 1. Rows are read in
    blocks, so memory does not grow with their number.

    Attributes
    ----------
    models : list of PathModel
        The models whose denominator is positive on every training row.
    active_bases : list of Tokens
        The bases that the path's last point uses, the earliest to enter first.
    """

    def __init__(self, bases: Sequence[Tokens], data: TrainingSet, rational: bool, max_bases: int) -> None:
        self._bases = bases
        self._data = data
        self._rational = rational
        self._programs = Programs.from_tokens(bases)
        self._target, self._target_mean, self._target_std = compute_standard_scores(data.y, data.weights)
        self._means = np.zeros(len(bases))
        self._max_magnitudes = np.full(len(bases), np.finfo(float).tiny)
        for rows in self._iterate_row_blocks():
            values = self._programs.predict(data.X[rows])
            self._means += values @ data.weights[rows]
            self._max_magnitudes = np.maximum(self._max_magnitudes, np.abs(values).max(axis=1))

        means, covariance = self._compute_moments()
        weights = _fit_elastic_net(covariance, max_bases)
        self.models = self._create_models(means[-1] - weights @ means[:-1], weights)
        is_active = (weights != 0).reshape(len(weights), -1, len(bases)).any(axis=1)
        self.active_bases = [bases[i] for i in np.argsort(-is_active.sum(axis=0), kind="stable") if is_active[-1, i]]

    def _iterate_row_blocks(self) -> Iterator[slice]:
        return (slice(start, start + BLOCK_ROWS) for start in range(0, len(self._target), BLOCK_ROWS))

    def _evaluate_centered_bases(self, rows: slice) -> np.ndarray:
        values = self._programs.predict(self._data.X[rows])
        values -= self._means[:, None]
        values /= self._max_magnitudes[:, None]
        return np.nan_to_num(values, copy=False)  # A basis that overflows becomes a constant.

    def _compute_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the means and covariances of the columns, followed by the target."""
        size = len(self._bases) * (2 if self._rational else 1) + 1
        means = np.zeros(size)
        second_moments = np.zeros((size, size))
        for rows in self._iterate_row_blocks():
            values = self._evaluate_centered_bases(rows)
            target = self._target[rows]
            columns = np.vstack([values, -target * values, target] if self._rational else [values, target])
            means += columns @ self._data.weights[rows]
            columns *= np.sqrt(self._data.weights[rows])
            second_moments += columns @ columns.T
        return means, second_moments - np.outer(means, means)

    def _create_models(self, intercepts: np.ndarray, weights: np.ndarray) -> list[PathModel]:
        """Compute each point's true error, which for a rational model differs from the linearized one."""
        numerator_weights = weights[:, : len(self._bases)]
        denominator_weights = weights[:, len(self._bases) :] if self._rational else np.zeros_like(numerator_weights)
        errors = np.zeros(len(weights))
        floors = np.ones(len(weights))
        for rows in self._iterate_row_blocks():
            values = self._evaluate_centered_bases(rows)
            denominators = 1 + denominator_weights @ values
            predicted = (intercepts[:, None] + numerator_weights @ values) / denominators
            errors += (predicted - self._target[rows]) ** 2 @ self._data.weights[rows]
            floors = np.minimum(floors, denominators.min(axis=1))

        means = np.nan_to_num(self._means / self._max_magnitudes)
        intercepts = self._target_std * (intercepts - numerator_weights @ means)
        offsets = 1 - denominator_weights @ means
        numerator_weights, denominator_weights = (
            np.where(w != 0, w / self._max_magnitudes, 0.0)
            for w in (self._target_std * numerator_weights, denominator_weights)
        )
        points = zip(
            intercepts,
            numerator_weights,
            offsets,
            denominator_weights,
            floors.tolist(),
            [float(self._target_mean)] * len(errors),
            errors,
        )
        models = (PathModel(self._bases, *point) for point in points)
        return [model for model in models if model.floor > 0]


def _fit_elastic_net(covariance: np.ndarray, max_bases: int) -> np.ndarray:
    """Return weights of shape (points, columns), from the covariances of the columns and, last, the target."""
    stds = np.sqrt(np.maximum(covariance.diagonal(), 0))
    scales = np.where(stds > CONSTANT_COLUMN_TOLERANCE, stds, np.inf)
    correlation = covariance / np.outer(scales, scales)
    is_duplicate = np.triu(np.abs(correlation[:-1, :-1]) > 1 - 1e-10, k=1).any(axis=0)
    kept = np.flatnonzero(np.isfinite(scales[:-1]) & ~is_duplicate)

    points = [np.zeros(len(kept))]
    points += _run_coordinate_descent(
        np.ascontiguousarray(correlation[np.ix_(kept, kept)]), correlation[kept, -1], max_bases
    )
    weights = np.zeros((len(points), len(scales) - 1))
    weights[:, kept] = np.array(points) * stds[-1] / scales[kept]
    return weights


def _run_coordinate_descent(gram: np.ndarray, correlations: np.ndarray, max_bases: int) -> Iterator[np.ndarray]:
    """Yield the weights at decreasing penalties, until more than `max_bases` are nonzero or the error converges."""
    if not correlations.any():
        return
    # Given the Gram matrix, scikit-learn reads only the width of X and the norm of y.
    X, y = np.zeros((1, len(gram)), order="F"), np.ones(1)
    weights = np.zeros(len(gram))
    error = 1.0
    for penalties in RELATIVE_PENALTIES * np.abs(correlations).max() / L1_RATIO:
        # A point that has not converged is still a model, and is scored by its actual error.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            # Cyclic descent uses no random numbers, but without random_state it draws a seed from np.random.
            _, path, _ = enet_path(
                X, y, l1_ratio=L1_RATIO, alphas=penalties, precompute=gram, Xy=correlations,
                coef_init=weights.copy(), max_iter=MAX_ITERATION_COUNT, check_input=False, random_state=0,
            )  # fmt: skip
        for weights in path.T:
            if np.count_nonzero(weights) > max_bases:
                return
            yield weights
        previous_error = error
        error = 1 - 2 * weights @ correlations + weights @ gram @ weights
        if error > (1 - MIN_RELATIVE_IMPROVEMENT) * previous_error:
            return
