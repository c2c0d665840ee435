"""Ridge regression as an alternative to `WNRegressor`'s pick.

On few rows of many correlated inputs, the criterion rejects a formula with a term for each input. Ridge regression
uses every input, with far fewer effective degrees of freedom than its node count suggests.
"""

import math
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import RidgeCV

from ..evolution.weighted_sum_codec import TERM_OVERHEAD
from ..fitting.dataset import Dataset
from ..fitting.least_squares import EXACT_FIT_TOLERANCE
from ..machine.programs import Programs
from ..machine.tokens import Input, Tokens, build_weighted_sum
from ..objectives.criterion import Criterion
from ..objectives.target_range import MAX_PENALTY_ROW_COUNT

RIDGE_ALPHAS = np.append(np.logspace(-12, -5, 8), np.logspace(-4.5, 2, 27))
"""As fractions of an input's variance."""
MAX_VALUE_COUNT = 1_000_000
"""A wide table is sampled down to this many values, but not below `MIN_ROW_COUNT` rows."""
MIN_ROW_COUNT = 200
CLAMP_SIZE = 4
MARGIN_PER_ROW = 0.1
"""The ridge formula is harder to read, so its estimated test error must be 5% lower."""
SINGLE_TERM_PENALTY = 10.0
"""The criterion's penalty for a formula of one term, which also applies to the ridge formula."""
FULL_PENALTY_ERROR = 0.5
"""From this normalized error up, the pick's full penalty estimates its overfitting. Below, it is scaled down."""


class RidgeFit(NamedTuple):
    """The errors are weighted means of squares."""

    slopes: np.ndarray
    training_error: float
    leave_one_out_error: float


def fit_ridge(X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> RidgeFit:
    """Return the fit whose alpha has the lowest leave-one-out error. The ``weights`` sum to 1."""
    regression = RidgeCV(RIDGE_ALPHAS, gcv_mode="svd").fit(X, y, weights)
    training_error = weights @ np.square(regression.predict(X) - y)
    return RidgeFit(regression.coef_, float(training_error), -regression.best_score_ * len(y))


def fit_ridge_formula(data: Dataset, max_input_count: int) -> tuple[Tokens, float] | None:
    """Return the formula and ``log(leave_one_out_error / training_error)``, or None with fewer than two inputs."""
    data = data.sample(min(MAX_PENALTY_ROW_COUNT, max(MIN_ROW_COUNT, MAX_VALUE_COUNT // data.X.shape[1])))
    weights = data.normalized_weights
    inputs = data.varying_columns
    if min(len(inputs), max_input_count) < 2 or not data.std:
        return None
    magnitudes = np.abs(data.ranges[:, inputs]).max(axis=0)
    means = weights @ (data.X[:, inputs] / magnitudes)
    columns = data.X[:, inputs] / magnitudes - means
    stds = np.maximum(np.sqrt(weights @ np.square(columns)), np.finfo(float).eps)
    columns = columns / stds
    target = (data.y - data.mean) / data.std

    selected = np.arange(len(inputs))
    fit = full_fit = fit_ridge(columns, target, weights)
    while len(selected) > max_input_count:
        # Each refit drops half of the excess, so that an input can gain the weight of dropped correlated inputs.
        selected = selected[np.sort(np.argsort(-abs(fit.slopes))[: (len(selected) + max_input_count) // 2])]
        fit = fit_ridge(columns[:, selected], target, weights)
    slopes = data.std * fit.slopes / stds[selected]
    terms: list[Tokens] = [(Input(column),) for column in inputs[selected].tolist()]
    formula = build_weighted_sum(
        float(data.mean - slopes @ means[selected]), (slopes / magnitudes[selected]).tolist(), terms
    )
    # The inputs were selected on all the rows, so the leave-one-out error of the subset is biased downwards.
    test_error = max(fit.leave_one_out_error, full_fit.leave_one_out_error, EXACT_FIT_TOLERANCE)
    return formula, math.log(test_error / max(fit.training_error, EXACT_FIT_TOLERANCE))


@np.errstate(all="ignore")
def propose_ridge_formula(criterion: Criterion, pick: Tokens, pick_wn_score: float, max_size: int) -> Tokens | None:
    """Return a ridge regression, if its estimated test error is clearly lower than that of the criterion's ``pick``."""
    data = criterion.data
    max_input_count = (max_size - 1 - CLAMP_SIZE) // (1 + TERM_OVERHEAD)
    result = fit_ridge_formula(data, max_input_count)
    if result is None:
        return None
    linear_formula, optimism = result
    programs = Programs.from_tokens([pick, linear_formula])
    errors = criterion.compute_errors(programs)
    pick_log_loss, ridge_log_loss = criterion.to_log_losses(errors)
    pick_value = criterion(programs.slice_trees(0, 1), errors[:1], np.array([pick_wn_score]))[0]
    pick_penalty = pick_value - len(data) * pick_log_loss
    penalty_fraction = min(math.exp(pick_log_loss / 2) / FULL_PENALTY_ERROR, 1.0)
    overfitting_penalty = penalty_fraction * (pick_penalty - SINGLE_TERM_PENALTY)
    ridge_excess = len(data) * (ridge_log_loss + optimism + MARGIN_PER_ROW - pick_log_loss)
    return linear_formula if ridge_excess < overfitting_penalty else None
