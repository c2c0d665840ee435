import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import mean_absolute_error, mean_poisson_deviance, r2_score

import deap_wn as wn

pytestmark = pytest.mark.filterwarnings("ignore:The target has outliers")

RNG = np.random.default_rng(0)
X = RNG.uniform(1, 5, (200, 3))
NOISE = RNG.normal(size=200)
GROUND_TRUTH = X[:, 0] * X[:, 1] / X[:, 2]
ROW_INDICES = np.arange(200)
WIDE_X = 10 ** RNG.uniform(-4, 4, (200, 3))
FORCE = 3 * WIDE_X[:, 0] * WIDE_X[:, 1] / WIDE_X[:, 2] ** 2
T = np.linspace(0, 10, 200)


def fit_regressor(X, y, sample_weight=None, **options):
    regressor = wn.WNRegressor(**{"max_steps": 800, "random_state": 0} | options)
    return regressor.fit(np.reshape(X, (len(y), -1)), y, sample_weight)


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


def test_outliers_are_excluded_and_reported_once_by_position():
    y = pd.Series(GROUND_TRUTH + 0.05 * NOISE, index=ROW_INDICES[::-1])
    weights = np.where(ROW_INDICES < 5, 0, 1)
    y.iloc[[17, 140]] *= 10
    with pytest.warns(UserWarning, match="2 of the rows.*17, 140") as recorded_warnings:
        regressor = fit_regressor(X, y, weights)
    assert len(recorded_warnings) == 1 and recorded_warnings[0].filename == __file__
    assert regressor.outliers_.tolist() == [17, 140] and regressor.loss_ == "squared"
    assert rmse(regressor.predict(X), GROUND_TRUTH) < 0.02
    inlier_indices = np.delete(ROW_INDICES, [*range(5), 17, 140])
    error = regressor.front_.scores["error"][regressor.front_.index(regressor.model_)]
    assert error == pytest.approx(rmse(regressor.predict(X[inlier_indices]), y.iloc[inlier_indices]))


@pytest.mark.parametrize(
    "outlier_mask, value, noise",
    [
        (ROW_INDICES % 10 == 0, GROUND_TRUTH + 60, 0.05),
        (ROW_INDICES % 40 == 0, -9999, 0.05),
        (ROW_INDICES == 7, 1e30, 0.05),
        (ROW_INDICES == 7, 1.1 * GROUND_TRUTH, 0),
    ],
)
def test_outliers_of_any_magnitude_are_detected(outlier_mask, value, noise):
    regressor = fit_regressor(X, np.where(outlier_mask, value, GROUND_TRUTH + noise * NOISE))
    assert_array_equal(regressor.outliers_, ROW_INDICES[outlier_mask])
    assert rmse(regressor.predict(X), GROUND_TRUTH) < 1e-9 + noise / 2


def test_dominant_outlier_in_small_dataset_is_detected():
    x = np.linspace(-1, 1, 20)
    ground_truth = x**3 - x
    regressor = fit_regressor(
        x, (ground_truth + 0.04 * NOISE[:20]) * np.where(ROW_INDICES[:20] == 8, 8, 1), max_steps=1500
    )
    assert regressor.outliers_.tolist() == [8] and rmse(regressor.predict(x[:, None]), ground_truth) < 0.05


def test_outliers_outside_search_sample_are_detected():
    rng = np.random.default_rng(1)
    inputs = rng.uniform(1, 5, (45_000, 2))
    outlier_indices = [3, 20_000, 44_999]
    y = inputs[:, 0] * inputs[:, 1] + rng.normal(0, 0.1, 45_000)
    y[outlier_indices] *= 1000
    regressor = fit_regressor(inputs, y, max_steps=400)
    assert regressor.outliers_.tolist() == outlier_indices and regressor.predict([[2, 3]]) == pytest.approx(6, abs=0.01)


@pytest.mark.parametrize(
    "inputs, y",
    [
        (T, T + 8 * np.exp(-(((T - 4.03) / 0.04) ** 2)) + NOISE / 10),
        (X, GROUND_TRUTH + 8 * np.exp(-(((X[:, 0] - 3) / 0.06) ** 2)) + NOISE / 10),
        (T, T + 5 * (T > 9.8) + NOISE / 10),
        (X, np.where(ROW_INDICES % 20 == 0, 5 + NOISE, 0)),
        (X, GROUND_TRUTH + np.exp(0.7 * NOISE)),
    ],
    ids=["peak of three rows", "ridge", "late step", "mostly zeros", "skewed noise"],
)
def test_sharp_features_and_heavy_tails_are_not_outliers(inputs, y):
    assert fit_regressor(inputs, y, max_steps=1500).outliers_.tolist() == []


def test_default_loss_equals_squared_loss_on_ordinary_data():
    y = np.sin(2 * X[:, 0]) + X[:, 1] + NOISE / 5
    with warnings.catch_warnings(action="error"):
        assert list(fit_regressor(X, y).front_) == list(fit_regressor(X, y, loss="squared").front_)


@pytest.mark.parametrize("signs", [1, -1, np.sign(NOISE)])
def test_wide_range_target_is_exact_on_every_row(signs):
    inputs = WIDE_X * np.column_stack(np.broadcast_arrays(signs, 1, 1))
    y = signs * FORCE + 1e-6 * inputs[:, 0]  # The second term is significant only in the small targets.
    regressor = fit_regressor(inputs, y, max_steps=3000)
    assert regressor.loss_ == "relative" and regressor.outliers_.tolist() == []
    assert_allclose(regressor.predict(inputs), y, rtol=1e-6)


def test_proportional_noise_with_outliers_gives_unbiased_fit():
    y = FORCE * (1 + 0.15 * NOISE)
    y[FORCE.argsort()[[60, 150]]] *= 0, 10
    regressor = fit_regressor(WIDE_X, y)
    assert regressor.loss_ == "relative" and FORCE.argsort()[150] in regressor.outliers_
    assert np.median(abs(regressor.predict(WIDE_X) / FORCE - 1)) < 0.025  # Weights of 1/y**2 would bias it by -5%.


@pytest.mark.parametrize("noise", [0.1, 100])
def test_additive_noise_on_wide_target_selects_squared_loss(noise):
    ground_truth = np.exp(1.5 * T)
    regressor = fit_regressor(T, ground_truth + noise * NOISE, max_steps=1500)
    assert regressor.loss_ == "squared" and regressor.outliers_.tolist() == []
    assert rmse(regressor.predict(T[:, None]), ground_truth) < noise / 3


@pytest.mark.parametrize("loss", ["auto", "poisson"])
def test_count_target_gets_poisson_maximum_likelihood_fit(loss):
    counts = np.random.default_rng(0).poisson(500 * np.exp(-0.7 * T))
    regressor = fit_regressor(T, counts, loss=loss, functions=["mul", "exp"], max_size=9)
    reference = PoissonRegressor(alpha=0, tol=1e-10).fit(T[:, None], counts).predict(T[:, None])
    error = regressor.front_.scores["error"][regressor.front_.index(regressor.model_)]
    assert regressor.loss_ == "poisson" and error == pytest.approx(mean_poisson_deviance(counts, reference), rel=1e-3)


def test_noise_model_is_invariant_to_row_order_and_units():
    y = FORCE * (1 + 0.05 * NOISE)
    order = RNG.permutation(200)
    factors = np.array([1e-6, 37, 0.3])
    y[5] *= 10
    original = fit_regressor(WIDE_X, y)
    transformed = fit_regressor(WIDE_X[order] * factors, 1e-9 * y[order])
    assert original.outliers_.tolist() == order[transformed.outliers_].tolist() == [5]
    assert original.loss_ == transformed.loss_ == "relative"
    # The search is bit-identical. The refit is in the user's units, where round-off changes overfitted members.
    history, transformed_history = (regressor.history_.query("steps < 800") for regressor in (original, transformed))
    assert len(history) > 2 and history["steps"].tolist() == transformed_history["steps"].tolist()
    assert_allclose(transformed_history["error"], 1e-9 * history["error"], rtol=1e-6)
    assert_allclose(transformed.predict(WIDE_X * factors), 1e-9 * original.predict(WIDE_X), rtol=0.02)


def test_custom_loss_receives_original_targets_and_pickles():
    y = 1000 * (GROUND_TRUTH + NOISE)

    def pinball(y_true, y_pred):
        assert np.isin(y_true, y).all()
        return np.maximum(0.9 * (y_true - y_pred), 0.1 * (y_pred - y_true))

    regressor = pickle.loads(pickle.dumps(fit_regressor(X, y, loss=pinball, max_steps=300)))
    assert regressor.loss_ == "pinball" and np.mean(regressor.predict(X) > y) == pytest.approx(0.9, abs=0.03)
    assert regressor.front_.scores["error"][0] == pytest.approx(
        regressor.loss(y, regressor.front_[0].predict(X)).mean()
    )


def test_custom_loss_may_return_scalar():
    y = GROUND_TRUTH + 0.05 * NOISE + 60 * (ROW_INDICES % 20 == 0)
    assert rmse(fit_regressor(X, y, loss=mean_absolute_error, max_steps=300).predict(X), GROUND_TRUTH) < 0.1


def test_cauchy_loss_fits_mostly_constant_target():
    y = np.maximum(T - 7, 0)
    assert rmse(fit_regressor(T, y, loss="cauchy").predict(T[:, None]), y) < 0.1


@pytest.mark.parametrize("loss", ["auto", "relative", "poisson", lambda y, p: abs(y - p)])
@pytest.mark.parametrize(
    "y",
    [[2.0], [3.0] * 9, [1e-9, 1, 1e9], 1e9 + ROW_INDICES[:9]],
    ids=["single row", "constant", "wide range", "large offset"],
)
def test_every_loss_accepts_degenerate_data(loss, y):
    with warnings.catch_warnings(action="error"):
        predicted = fit_regressor(ROW_INDICES[: len(y)], y, loss=loss, max_steps=50).predict([[0]])
    assert predicted == pytest.approx(y[0]) or len(y) == 3 and np.isfinite(predicted)


@pytest.mark.parametrize(
    "loss, weights, message",
    [
        ("poisson", None, "negative"), ("relative", None, "zero in 1 of"), (r2_score, None, "lowest"),
        (lambda y, p: (y - p)[:5], None, "per row"), (lambda y, p: np.log(y - p), None, "not finite"),
        (mean_absolute_error, ROW_INDICES + 1, "cannot be weighted"), (wn.Loss, None, "instance"),
    ],
)  # fmt: skip
def test_invalid_loss_raises_before_search(loss, weights, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit_regressor(X, ROW_INDICES - 3.0, weights, loss=loss, max_steps=10**9)


@pytest.mark.parametrize("mode", ["free", "form", "groups"])
def test_accurate_fit_extrapolates_after_outlier_is_excluded(mode):
    x = np.linspace(0.1, 3, 80)
    X = pd.DataFrame({"x": x})
    y = 2 / x + np.random.default_rng(0).normal(0, 0.02, 80) + 30 * (np.arange(80) == 40)
    X = X.assign(site=["a", "b"] * 40) if mode == "groups" else X
    with pytest.warns(UserWarning, match="has outliers"):
        regressor = wn.WNRegressor(form="a*f(x)" if mode == "form" else None, max_steps=600, random_state=0).fit(X, y)
    assert regressor.outliers_.tolist() == [40]
    assert_allclose(regressor.predict(X.assign(x=0.01)), 200, rtol=0.1)
