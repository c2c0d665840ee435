"""`NoiseEstimator`: `WNRegressor`'s estimate of the noise, which is updated between the stages of its search.

A loss that reweights the rows for each parent slows every step. So each stage uses least squares with fixed row
weights, and the search starts a new stage only when the residuals indicate different weights.
"""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ..fitting.dataset import Dataset
from ..fitting.function_loss import FunctionLoss, LossFunction
from ..fitting.loss import Loss
from ..fitting.losses import LOSSES, Poisson, RelativeLoss
from ..fitting.noise import NoiseEstimate, compute_sqrt_weights, estimate_noise, select_reference_formulas
from ..fitting.noise_kinds import AdditiveNoise, Phase, PoissonNoise, ProportionalNoise, find_plausible_kinds
from ..fitting.outliers import OutlierOptions, find_outliers
from ..fitting.tangent import TangentModel
from ..machine.tokens import Tokens
from ..objectives.criterion import Criterion
from .data_scaler import DataScaler

RESTART_THRESHOLD = 0.15
"""A new stage starts if the changes in the rows' log noise levels have a larger standard deviation than this."""
MAX_EARLY_OUTLIER_COUNT = 2
"""Up to this many outliers are excluded early. More may be a feature of the data that the search has yet to fit."""
SMALL_SAMPLE_SIZE = 80
"""With fewer rows, one outlier can mask the signal and escape detection. Early reviews then use a lower threshold."""
EXACT_ROW_TOLERANCE = 1e-6


class NoiseEstimator:
    """Estimates the noise on all the rows, in the search's units.

    Parameters
    ----------
    loss : Loss or None
        If None, the kind of noise is estimated and outliers are detected.
    has_sigma : bool
        Whether the user has given each row's noise level, which fixes the kind of noise.

    Attributes
    ----------
    reference_formulas : list of Tokens
        The reference formulas, from whose residuals the noise is estimated.
    """

    def __init__(self, scaler: DataScaler, loss: Loss | None, has_sigma: bool) -> None:
        self.scaler = scaler
        self.loss = loss
        self.reference_formulas: list[Tokens] = []
        self._sample_size = 0
        self.kinds = self._select_kinds(scaler.scaled, has_sigma)
        self.noise = NoiseEstimate.create_initial(self.kinds, scaler.scaled.y)

    def _select_kinds(self, data: Dataset, has_sigma: bool) -> list[AdditiveNoise]:
        # If the target is so far from zero that it is centered, every kind gives nearly uniform row weights.
        if self.scaler.target_offset or not self.scaler.has_signal:
            return [AdditiveNoise()]
        if isinstance(self.loss, RelativeLoss):
            return [ProportionalNoise(self.loss.floor / self.scaler.data.std)]
        if isinstance(self.loss, Poisson):
            return [PoissonNoise.from_count_unit(data.y[data.y > 0].min())]
        return [AdditiveNoise()] if self.loss or has_sigma else find_plausible_kinds(data.y, compute_sqrt_weights(data))

    @property
    def search_loss(self) -> Loss:
        if self.loss is None or isinstance(self.loss, RelativeLoss | Poisson):
            return LOSSES["squared"]
        if isinstance(self.loss, FunctionLoss):
            return FunctionLoss(_wrap_loss_function(self.loss.function, self.scaler))
        return self.loss

    def create_stage_data(self, row_count: int) -> Dataset:
        """Return the weighted sample of a stage. If it has new rows, the estimate is updated first."""
        if not self._sample_size and not self.reference_formulas:
            self._exclude_extreme_targets(row_count)
        elif row_count > self._sample_size:
            self.update_weights(row_count)
        self._sample_size = row_count
        return self.noise.select_rows(self.scaler.get_sample_indices(row_count)).apply_weights(
            self.scaler.get_sample(row_count)
        )

    def _exclude_extreme_targets(self, row_count: int) -> None:
        """Provisionally exclude the outliers of a constant model, so that the first stage does not fit them."""
        if self.loss is not None:
            return
        indices = self.scaler.get_sample_indices(row_count)
        sample = self.scaler.get_sample(row_count)
        noise = self.noise.select_rows(indices)
        sqrt_weights = compute_sqrt_weights(sample) / noise.kind.compute_scales(noise.predictions)
        options = self._get_outlier_options(len(sample), "early")
        is_outlier = find_outliers(
            [TangentModel((0.0,), sample.X)], sample.y, sqrt_weights, noise.outlier_mask, options
        )
        if np.count_nonzero(is_outlier) <= MAX_EARLY_OUTLIER_COUNT:
            self.noise = self.noise.replace_rows(indices, replace(noise, outlier_mask=is_outlier))

    def update_reference_formulas(self, formulas: Iterable[Tokens]) -> None:
        """Select reference formulas, unless the noise is fixed. ``formulas`` has the best, then the others by error."""
        if self.loss is None or self.kinds != [AdditiveNoise()]:
            best, *others = formulas
            self.reference_formulas = select_reference_formulas(best, others)

    def update_weights(self, row_count: int, is_early: bool = False, is_exact: bool = False) -> bool:
        """Estimate the noise on a sample of ``row_count`` rows. Return whether the change justifies a new stage."""
        indices = self.scaler.get_sample_indices(row_count)
        sample = self.scaler.get_sample(row_count)
        old = self.noise.select_rows(indices)
        new = self._estimate_noise(old, sample, "early" if is_early else "search")
        if is_early and np.count_nonzero(new.outlier_mask) > MAX_EARLY_OUTLIER_COUNT:
            new = replace(new, outlier_mask=old.outlier_mask & new.outlier_mask)
        if is_exact and not (new.outlier_mask & ~old.outlier_mask).any() and _is_exact_on_every_row(new, sample.y):
            return False
        log_ratios = np.log(
            new.kind.estimate_sigma(sample.y, new.predictions) / old.kind.estimate_sigma(sample.y, old.predictions)
        )
        has_changed = bool((new.outlier_mask != old.outlier_mask).any() or log_ratios.std() > RESTART_THRESHOLD)
        if has_changed:
            self.noise = self.noise.replace_rows(indices, new)
        return has_changed

    def create_final_criterion(self, criterion: Criterion) -> Criterion:
        """Estimate the noise on all the rows, and return the criterion for the final refit and selection."""
        self.noise = self._estimate_noise(self.noise, self.scaler.scaled, "final")
        noise = self.noise.rescale_target(self.scaler.data.std, self.scaler.target_offset)
        data = criterion.data
        loss = self.loss or noise.kind.loss
        weighted_data = noise.apply_weights(data) if loss.is_least_squares else data.mask_targets(noise.outlier_mask)
        return replace(criterion, data=weighted_data, loss=loss)

    def _estimate_noise(self, noise: NoiseEstimate, data: Dataset, phase: Phase) -> NoiseEstimate:
        if not self.reference_formulas:
            return noise
        options = None if self.loss else self._get_outlier_options(len(data), phase)
        return estimate_noise(noise, self.reference_formulas, data, self.kinds, options, phase)

    def _get_outlier_options(self, row_count: int, phase: Phase) -> OutlierOptions:
        strictness = min(1.0, math.sqrt(row_count / SMALL_SAMPLE_SIZE)) if phase == "early" else 1.0
        # Many outliers mask the signal, so they must be excluded before any formula can confirm their magnitude.
        return OutlierOptions(strictness, threshold_grows_with_count=phase != "search", unit=self.scaler.data.scale)


def _is_exact_on_every_row(noise: NoiseEstimate, y: np.ndarray) -> bool:
    """Return whether every row has a small relative error, so that no other weights could improve the fit."""
    return np.allclose(noise.predictions[~noise.outlier_mask], y[~noise.outlier_mask], rtol=EXACT_ROW_TOLERANCE, atol=0)


def _wrap_loss_function(function: LossFunction, scaler: DataScaler) -> LossFunction:
    """Adapt ``function`` to scaled values. It receives the user's exact targets, although scaling rounds them."""
    scaled_targets = np.sort(scaler.scaled.y)
    original_targets = np.sort(scaler.data.y)

    def compute_loss(y: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        original_y = np.interp(y, scaled_targets, original_targets)
        return function(original_y, original_y + scaler.data.std * (predictions - y))

    return compute_loss
