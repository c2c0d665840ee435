"""The final check that a formula estimates the mean of the target."""

import math

import numpy as np

from ..fitting.dataset import Dataset
from ..fitting.loss import Loss
from ..fitting.losses import Poisson, RelativeLoss
from ..machine.programs import Programs
from ..machine.tokens import Token, Tokens, apply_primitive
from .criterion import Criterion

MAX_LOG_LOSS_INCREASE = 2 * math.log(2)
"""Reject a correction that doubles a relative error, as it degrades an accurate formula to fit a few large rows."""


def is_additive(loss: Loss) -> bool:
    """Return whether the loss is unweighted least squares, under which a fitted intercept removes any bias."""
    return loss.is_least_squares and not isinstance(loss, RelativeLoss)


def find_bias_correction(formula: Tokens, criterion: Criterion) -> tuple[str, float] | None:
    """Return "add" or "mul" and a constant, if the bias of the mean prediction exceeds one standard error.

    That happens when a rough fit loses its intercept or has its constants rounded, and when relative weights hide an
    error in the largest targets. Losses that do not estimate the mean get no correction.
    """
    loss, data = criterion.loss, criterion.data
    if not (loss.is_least_squares or isinstance(loss, Poisson)):
        return None
    if data.sigma is not None:
        weights = data.normalized_weights * np.square(data.sigma / data.sigma.min())
        data = Dataset(data.X, data.y, weights / weights.sum())
    mean_prediction = float(data.normalized_weights @ Programs.from_tokens([formula]).predict(data.X)[0])
    standard_error = data.unit * np.linalg.norm(data.normalized_weights * (data.y - data.mean) / data.unit)
    round_off = len(data) * np.finfo(float).eps * data.unit
    if not standard_error + round_off < abs(data.mean - mean_prediction) < np.inf:
        return None
    correction = "add", data.mean - mean_prediction
    if is_additive(loss):
        return correction
    if np.sign(data.mean) == np.sign(mean_prediction):
        correction = "mul", data.mean / mean_prediction
    log_loss, corrected_log_loss = criterion.compute_log_losses([formula, apply_bias_correction(formula, *correction)])
    return correction if corrected_log_loss < log_loss + MAX_LOG_LOSS_INCREASE else None


def apply_bias_correction(formula: Tokens, operation_name: str, constant: Token) -> Tokens:
    """Return the formula with a result of `find_bias_correction` applied."""
    if operation_name == "add":
        return apply_primitive("add", formula, (constant,))
    return apply_primitive("mul", (constant,), formula)
