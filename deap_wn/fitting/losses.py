"""The built-in losses. To add one, subclass `Loss` and put it in `LOSSES`."""

import math

import numpy as np

from ..machine.programs import Programs
from ..serialization.pickles import VersionedPickleMixin
from ..validation import check_choice
from .dataset import Dataset
from .function_loss import FunctionLoss, LossFunction
from .loss import FAILED, MAD_TO_STD, Loss


class MeanAbsolute(Loss):
    name = "mae"
    reweighs = True
    HUBER_THRESHOLD = 2.0
    """In median absolute residuals. Smaller residuals get equal weights, as in Huber's loss, so that a few rows with
    near-zero residuals do not dominate the fit."""
    OUTLIER_THRESHOLD = 10.0
    """In median absolute residuals. Beyond it the weights fall quadratically, since the weighted squares would
    otherwise inflate the noise estimate and make an intercept appear insignificant."""

    def row_weights(self, residuals: np.ndarray) -> np.ndarray:
        absolute_errors = np.abs(residuals)
        median = np.median(absolute_errors)
        huber_threshold = median * self.HUBER_THRESHOLD
        outlier_threshold = median * self.OUTLIER_THRESHOLD
        return 1 / np.maximum(huber_threshold, absolute_errors * np.maximum(1.0, absolute_errors / outlier_threshold))

    def cost(self, residuals: np.ndarray) -> np.ndarray:
        return np.abs(residuals, out=residuals)


class MeanSquared(Loss):
    name = "mse"
    power = 2
    is_least_squares = True

    def cost(self, residuals: np.ndarray) -> np.ndarray:
        return np.square(residuals, out=residuals)


class RootMeanSquared(MeanSquared):
    name = "rmse"
    power = 1

    def inverse(self, mean_costs: np.ndarray) -> np.ndarray:
        return np.sqrt(mean_costs)


class Cauchy(RootMeanSquared):
    """Close to the RMSE on Gaussian noise, but the cost of an outlier grows only logarithmically.

    The residual scale is computed from each model's median absolute residual, so a model's error depends on no other
    model. A constant fits all the targets that equal it exactly, so the median skips `Dataset.tied_fraction` of the
    rows.
    """

    name = "cauchy"
    is_least_squares = False
    reweighs = True
    WIDTH = 2.385 * MAD_TO_STD
    """In median absolute residuals: the width at which the fit is 95% efficient on Gaussian noise."""
    MEDIAN_SAMPLE_SIZE = 4096

    def cost(self, residuals: np.ndarray) -> np.ndarray:
        return np.log1p(np.square(residuals))

    def row_weights(self, residuals: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.square(residuals))

    def compute_residual_scales(self, programs: Programs, data: Dataset) -> np.ndarray:
        sample = data.sample(self.MEDIAN_SAMPLE_SIZE)
        absolute_errors = np.fmin(np.abs(programs.predict(sample.X) - sample.y), FAILED)
        quantile_level = (1 + data.tied_fraction) / 2
        if sample.weights is None:
            medians = np.quantile(absolute_errors, quantile_level, axis=1)
        else:
            medians = np.quantile(
                absolute_errors, quantile_level, axis=1, weights=sample.weights, method="inverted_cdf"
            )
        return np.maximum(self.WIDTH * medians, np.finfo(float).eps * data.scale)


class RelativeLoss(VersionedPickleMixin, RootMeanSquared):
    """The root mean square of the residuals, each relative to its target.

    Parameters
    ----------
    floor : float
        Each residual is divided by ``hypot(target, floor)``, so targets well below ``floor``, including zeros, have
        additive errors.
    """

    name = "relative"

    def __init__(self, floor: float = 0.0) -> None:
        if not 0 <= floor < math.inf:
            raise ValueError(f"floor must be finite and at least 0, not {floor!r}.")
        self.floor = float(floor)

    def compute_noise_scales(self, predictions: np.ndarray) -> np.ndarray:
        return np.hypot(predictions, self.floor)

    def prepare_data(self, data: Dataset) -> Dataset:
        if data.sigma is not None:
            return data
        if not self.floor and not data.y.all():
            raise ValueError(
                f"The relative loss divides by the target, which is zero in {np.count_nonzero(data.y == 0)} of the "
                "rows. Remove them, or use RelativeLoss(floor) with the magnitude below which errors are additive."
            )
        return data.apply_sigma(self.compute_noise_scales(data.y))

    def get_normalization(self, data: Dataset) -> tuple[float, float]:
        data = self.prepare_data(data)
        return 1, data.scale / data.typical_sigma

    @np.errstate(over="ignore")
    def compute_errors(self, programs: Programs, data: Dataset) -> np.ndarray:
        data = self.prepare_data(data)
        errors = super().compute_errors(programs, data)
        return np.where(errors < FAILED, np.fmin(errors / data.typical_sigma, FAILED), FAILED)


def _poisson_deviances(counts: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Return the deviances, extended linearly below `Poisson.MIN_RELATIVE_MEAN` so that such means can be ranked."""
    excess = (means - counts) / counts
    clipped = np.maximum(excess, Poisson.MIN_RELATIVE_MEAN - 1)
    half_deviances = counts * (excess - np.log1p(clipped) + (clipped - excess) / Poisson.MIN_RELATIVE_MEAN)
    return 2 * np.where(counts > 0, half_deviances, abs(means))


class Poisson(FunctionLoss):
    """The mean Poisson deviance, for counts."""

    MIN_RELATIVE_MEAN = 1e-3
    """A predicted mean below this fraction of the count is effectively zero."""
    MIN_WEIGHTING_MEAN = 0.01
    """For the row weights, predicted means are raised to this fraction of the smallest positive count."""

    def __init__(self) -> None:
        self.function = _poisson_deviances
        self.name = "poisson"

    def compute_noise_scales(self, predictions: np.ndarray) -> np.ndarray:
        return np.sqrt(np.maximum(predictions, 0.0))

    def prepare_data(self, data: Dataset) -> Dataset:
        if data.y.min() < 0:
            raise ValueError(f"The Poisson loss is for counts, but the target has negative values: {data.y.min():g}.")
        return data

    @np.errstate(all="ignore")
    def get_normalization(self, data: Dataset) -> tuple[float, float]:
        return 2, math.sqrt(self._compute_mean_cost(data, np.full(len(data), data.mean)) or 1.0)

    def compute_errors(self, programs: Programs, data: Dataset) -> np.ndarray:
        return super().compute_errors(programs, self.prepare_data(data))

    def _compute_irls_weights(self, program: Programs, data: Dataset) -> np.ndarray:
        min_count = data.y.min(where=data.y > 0, initial=data.unit)
        return min_count / np.maximum(program.predict(data.X)[0], self.MIN_WEIGHTING_MEAN * min_count)


LOSSES: dict[str, Loss] = {
    loss.name: loss for loss in (MeanAbsolute(), MeanSquared(), RootMeanSquared(), Cauchy(), RelativeLoss(), Poisson())
}
LOSSES["squared"] = LOSSES["rmse"]

LossLike = str | Loss | LossFunction


def resolve_loss(loss: LossLike, parameter: str = "metric") -> Loss:
    """Convert a name or a function ``f(y_true, y_pred)`` to a `Loss`. Error messages name ``parameter``."""
    if isinstance(loss, Loss):
        return loss
    if isinstance(loss, type):
        raise TypeError(f"{parameter} must be an instance, such as {loss.__name__}(), and not the class.")
    if callable(loss):
        return FunctionLoss(loss)
    check_choice(parameter, loss, LOSSES)
    return LOSSES[loss]
