"""`Loss`: the interface of an error metric, for fitting and scoring."""

import numpy as np

from ..machine.programs import Programs
from .dataset import Dataset

FAILED = 1e150
"""The error of a tree that is not finite on the data. Its square is finite, so statistics stay finite."""
MAD_TO_STD = 1.4826
"""The ratio of the standard deviation of Gaussian noise to its median absolute value."""


class Loss:
    """An error metric: the mean `cost` of the residuals, converted to the target's units by `inverse`.

    The residuals that these methods receive are divided by the model's entry of `compute_residual_scales`.
    """

    name: str
    power = 1
    """The error is in the target's units to this power."""
    is_least_squares = False
    """Whether it ranks models as the squared error does on the result of `prepare_data`."""
    reweighs = False
    """Whether constants are fitted with `row_weights`. Otherwise they minimise the squared error."""

    def cost(self, residuals: np.ndarray) -> np.ndarray:
        """Return the cost of each residual. It may overwrite ``residuals``."""
        raise NotImplementedError(f"{type(self).__name__} needs a method cost(residuals).")

    def inverse(self, mean_costs: np.ndarray) -> np.ndarray:
        return mean_costs

    def row_weights(self, residuals: np.ndarray) -> np.ndarray:
        """Return the weights for iteratively reweighted least squares: the cost's derivative over the residual."""
        return np.ones_like(residuals)

    def compute_residual_scales(self, programs: Programs, data: Dataset) -> np.ndarray:
        return np.full(len(programs), data.unit)

    def compute_noise_scales(self, predictions: np.ndarray) -> np.ndarray:
        """Return the noise standard deviation that this loss assumes at each prediction, up to a common factor."""
        return np.ones_like(predictions)

    def prepare_data(self, data: Dataset) -> Dataset:
        """Return ``data`` with this loss's weights, or raise ValueError if the loss does not apply. Idempotent."""
        return data

    def get_normalization(self, data: Dataset) -> tuple[float, float]:
        """Return ``(power, scale)``.

        The error grows as the residuals to this ``power``, and ``scale ** power`` is the error of a constant model.
        """
        return self.power, data.scale

    @np.errstate(all="ignore")
    def compute_errors(self, programs: Programs, data: Dataset) -> np.ndarray:
        """Return each tree's error, at most `FAILED`. Memory use does not grow with the row count."""
        totals = np.zeros(len(programs))
        scales = self.compute_residual_scales(programs, data)
        for trees, rows, values in programs.predict_blocks(data.X):
            values -= data.y[rows]
            values *= 1 / scales[trees, None]
            costs = self.cost(values)
            if data.weights is not None:
                costs *= data.weights[rows]
            totals[trees] += costs.sum(axis=1)
        means = totals / len(data) if data.weights is None else totals
        return np.fmin(self.inverse(means) * scales**self.power, FAILED)

    @np.errstate(all="ignore")
    def compute_fitting_weights(self, program: Programs, data: Dataset) -> np.ndarray | None:
        """Return the row weights for refitting one model."""
        if not self.reweighs:
            return data.weights
        weights = self._compute_irls_weights(program, data)
        weights = weights if data.weights is None else weights * data.weights
        return weights if 0 < weights.sum() < np.inf else data.weights

    def _compute_irls_weights(self, program: Programs, data: Dataset) -> np.ndarray:
        return self.row_weights((program.predict(data.X)[0] - data.y) / self.compute_residual_scales(program, data))
