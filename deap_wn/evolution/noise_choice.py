"""`choose_noise`: the noise model selection of ``WNRegressor(loss="auto")``, for DEAP scripts."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..fitting.dataset import Dataset
from ..fitting.loss import Loss
from ..fitting.noise import NoiseEstimate, compute_sqrt_weights, estimate_noise, select_reference_formulas
from ..fitting.noise_kinds import find_plausible_kinds
from ..fitting.outliers import OutlierOptions
from ..formulas.model import Model
from ..validation import check_row_order, get_used_row_mask, normalize_sample_weight, validate_inputs
from .front import Front


class NoiseChoice(NamedTuple):
    """The result of `choose_noise`."""

    loss: Loss
    """For `register`'s ``metric``."""
    outliers: np.ndarray
    """The indices of the rows whose targets are outliers."""
    sample_weight: np.ndarray
    """For `register`: zero on the outliers, and proportional to the given weights elsewhere."""


def choose_noise(
    fitted: Front | Model, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
) -> NoiseChoice:  # fmt: skip
    """Choose between squared, relative and Poisson errors by likelihood, and find the outliers in the target.

    Parameters
    ----------
    fitted : Front or Model
        From a run on these rows. A front is better: its small models reveal an outlier that a large one has fitted.
    X : array-like of shape (rows, inputs)
    y : array-like of shape (rows,)
    sample_weight : array-like of shape (rows,), optional
    """
    if not isinstance(fitted, Front | Model):
        raise TypeError(f"choose_noise needs a Front or a Model, not {type(fitted).__name__}.")
    if isinstance(fitted, Front):
        best, other_models = fitted.pick(), list(fitted)
    else:
        best, other_models = fitted, []
    check_row_order(X, y, sample_weight)
    inputs = validate_inputs(
        X, best.names, strict=True, levels=best._groups.levels, used_mask=get_used_row_mask(X, sample_weight)
    )
    data = Dataset.from_user_data(inputs, y, best.names, sample_weight)
    weights = normalize_sample_weight(sample_weight, len(inputs))
    reference_formulas = select_reference_formulas(best.tokens, (model.tokens for model in other_models))
    kinds = find_plausible_kinds(data.y, compute_sqrt_weights(data))
    noise = estimate_noise(
        NoiseEstimate.create_initial(kinds, data.y), reference_formulas, data, kinds, OutlierOptions()
    )
    outliers = np.flatnonzero(weights)[noise.outlier_mask]
    weights[outliers] = 0.0
    return NoiseChoice(noise.kind.loss, outliers, weights)
