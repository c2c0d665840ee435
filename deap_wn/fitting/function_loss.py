"""`FunctionLoss`: a function of the targets and the predictions, as a `Loss`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..machine.programs import Programs
from .dataset import Dataset
from .loss import FAILED, Loss

LossFunction = Callable[[np.ndarray, np.ndarray], Any]

RELATIVE_STEP = 0.01
"""The relative change in the residuals for the finite-difference derivative of the function."""
MIN_RESIDUAL = 0.1
"""In median absolute residuals. Smaller residuals are weighted as if they were this large, so that a few rows with
near-zero residuals do not dominate the fit."""
GROUP_COUNT = 8
"""A function that returns a scalar is differentiated on this many groups of rows, sorted by residual."""
MAX_IRLS_POWER = 2.5
"""Reweighting diverges for costs that grow as the cube of the residual, so higher powers use least squares."""


class FunctionLoss(Loss):
    """``function(y_true, y_pred)`` minus its value for a perfect fit. It returns a cost per row, or a scalar."""

    reweighs = True

    def __init__(self, function: LossFunction) -> None:
        self.function = function
        self.name = getattr(function, "__name__", "function")

    @np.errstate(all="ignore")
    def prepare_data(self, data: Dataset) -> Dataset:
        costs = np.asarray(self.function(data.y.copy(), np.full(len(data), data.mean)), dtype=float)
        if costs.shape not in ((), data.y.shape):
            raise ValueError(f"The loss {self.name} must return a scalar or one cost per row; got shape {costs.shape}.")
        if not np.isfinite(costs).all():
            raise ValueError(f"The loss {self.name} is not finite when every prediction is the mean target.")
        if not costs.ndim and data.weights is not None and np.ptp(data.weights):
            raise ValueError(
                f"The loss {self.name} returns a scalar, so rows cannot be weighted; return one cost per row."
            )
        shifted_targets = [data.y + sign * RELATIVE_STEP * data.std for sign in (-1, 1)]
        if (self._compute_excess_costs(data, *shifted_targets) < 0).any():
            raise ValueError(f"The loss {self.name} must be lowest where y_pred equals y_true; is it a score?")
        return data

    @np.errstate(all="ignore")
    def get_normalization(self, data: Dataset) -> tuple[float, float]:
        # The error of predicting the mean, and the error with those residuals halved.
        baseline, halved = self._compute_excess_costs(data, np.full(len(data), data.mean), data.y / 2 + data.mean / 2)
        if not 0 < halved <= baseline < math.inf:
            return 1.0, baseline if 0 < baseline < math.inf else 1.0
        power = max(1.0, math.log2(baseline / halved))
        return power, baseline ** (1 / power)

    @np.errstate(all="ignore")
    def compute_errors(self, programs: Programs, data: Dataset) -> np.ndarray:
        perfect_cost = self._compute_perfect_cost(data)
        predictions = (programs.slice_trees(tree, tree + 1).predict(data.X)[0] for tree in range(len(programs)))
        errors = [self._compute_mean_cost(data, predicted) - perfect_cost for predicted in predictions]
        return np.fmin(np.maximum(errors, 0.0), FAILED)

    def _compute_irls_weights(self, program: Programs, data: Dataset) -> np.ndarray:
        if self.get_normalization(data)[0] > MAX_IRLS_POWER:
            return np.ones(len(data))
        residuals = program.predict(data.X)[0] - data.y
        residuals = np.copysign(np.maximum(abs(residuals), MIN_RESIDUAL * np.median(abs(residuals))), residuals)
        predicted = data.y + residuals
        squares = np.square(residuals / data.unit)
        costs = self._compute_costs(data.y, predicted)
        if costs.ndim:
            return np.fmax((costs - self._compute_costs(data.y, predicted - RELATIVE_STEP * residuals)) / squares, 0.0)
        groups = residuals.argsort().argsort() * GROUP_COUNT // len(data)
        perturbed_costs = [
            self._compute_costs(data.y, predicted - RELATIVE_STEP * residuals * (groups == group))
            for group in range(GROUP_COUNT)
        ]
        return np.fmax((costs - perturbed_costs) / np.bincount(groups, squares, GROUP_COUNT), 0.0)[groups]

    def _compute_costs(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """Return NaN if ``predicted`` is not finite or the function raises ValueError, as a logarithm may."""
        try:
            return np.asarray(self.function(y.copy(), predicted.copy()) if np.isfinite(predicted).all() else np.nan)
        except ValueError:
            return np.asarray(np.nan)

    def _compute_mean_cost(self, data: Dataset, predicted: np.ndarray) -> float:
        costs = self._compute_costs(data.y, predicted)
        return float(np.average(costs, weights=data.weights) if costs.ndim else costs)

    def _compute_perfect_cost(self, data: Dataset) -> float:
        # In a likelihood, 0 * log(0) is defined as 0.
        costs = np.nan_to_num(self._compute_costs(data.y, data.y), posinf=0.0, neginf=0.0)
        return float(np.average(costs, weights=data.weights) if costs.ndim else costs)

    def _compute_excess_costs(self, data: Dataset, *predictions: np.ndarray) -> np.ndarray:
        return np.array(
            [self._compute_mean_cost(data, predicted) for predicted in predictions]
        ) - self._compute_perfect_cost(data)
