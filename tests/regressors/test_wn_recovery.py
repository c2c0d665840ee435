import numpy as np
import pytest

import deap_wn as wn


@pytest.mark.parametrize("max_size", [5, 6, 72])
def test_power_law_is_recovered_in_five_nodes(max_size):
    x = np.linspace(1, 10, 50)[:, None]
    model = wn.WNRegressor(max_size=max_size, max_steps=100, random_state=0).fit(x, 2 * x[:, 0] ** 1.7).model_
    assert model.infix() == "2*x0**1.7"


def test_front_includes_power_law_without_intercept():
    x = np.linspace(1, 10, 50)[:, None]
    front = wn.WNRegressor(max_steps=300, random_state=0).fit(x, 2 * x[:, 0] ** 1.7 + 0.3).front_
    assert front.best(max_size=5).predict(x) == pytest.approx(2 * x[:, 0] ** 1.7, abs=0.4)


def test_exponent_can_be_an_input():
    X = np.random.default_rng(0).uniform(0.5, 4, (80, 2))
    model = wn.WNRegressor(functions=["pow"], max_steps=500, random_state=0).fit(X, X[:, 0] ** X[:, 1]).model_
    assert model.infix() == "x0**x1"


def test_product_of_exponentials_is_fitted_exactly():
    X = np.random.default_rng(0).integers(1, 10, (300, 4))
    y = np.prod(np.array([2.0, 3, 5, 7]) ** X, axis=1)
    assert wn.WNRegressor(max_steps=500, random_state=0).fit(X, y).predict(X) == pytest.approx(y, rel=1e-6)


def test_target_with_flat_zero_crossing_is_fitted():
    X = np.random.default_rng(0).random((30, 4))
    y = (X[:, 0] * X[:, 3] - X[:, 1] * X[:, 2]) ** 3
    assert wn.WNRegressor(max_steps=300, random_state=0).fit(X, y).score(X, y) > 0.8


def test_narrow_target_with_proportional_noise_keeps_squared_loss():
    x = np.linspace(1, 5, 400)
    y = 3 * x * np.random.default_rng(0).normal(1, 0.05, len(x))
    assert wn.WNRegressor(max_steps=300, random_state=0).fit(x[:, None], y).loss_ == "squared"


@pytest.mark.parametrize("seed", range(3))
def test_steep_edge_row_is_not_an_outlier(seed):
    x = np.linspace(0.3, 10, 30)
    y = np.exp(-x / 6) - 3 * np.exp(-6 * x) + np.random.default_rng(seed).normal(0, 0.02, len(x))
    assert len(wn.WNRegressor(max_steps=600, random_state=seed).fit(x[:, None], y).outliers_) == 0


def fit_model(X, y, **options):
    return wn.WNRegressor(max_steps=300, random_state=0, **options).fit(X, y).model_


def test_steep_ground_truth_is_preferred_to_smoother_approximation():
    rng = np.random.default_rng(0)
    X = rng.uniform([1, 1, 3], [5, 2, 10], (1000, 3))
    ground_truth = X[:, 0] / (1 - X[:, 1] / X[:, 2])
    model = fit_model(X, ground_truth + rng.normal(0, 0.1, len(X)))
    assert model.predict([[1, 2.7, 3]]) == pytest.approx(10, rel=0.1)


def test_distant_row_does_not_mask_exponential_growth():
    x = np.r_[-500, 1:9.0]
    y = (3 + 2**x) * np.random.default_rng(0).normal(1, 0.01, len(x))
    assert fit_model(x[:, None], y).predict([[6.5]]) == pytest.approx(3 + 2**6.5, rel=0.05)


def test_logarithm_is_preferred_to_equivalent_small_power():
    x = np.geomspace(100, 900, 20)
    assert "log(x0)" in fit_model(x[:, None], 5 + 2.5 * np.log(x) + 0.3 * (-1) ** np.arange(20)).infix()


def test_alternatives_use_only_requested_functions():
    X = np.random.default_rng(0).uniform([1, 3], [2, 9], (60, 2))
    text = fit_model(X, np.arcsin(X[:, 0] / X[:, 1]), functions=["add", "mul", "div"]).infix()
    assert not any(name in text for name in ("asin", "atan", "log", "exp", "sqrt"))


@pytest.mark.parametrize("exponent", [0.63, 1.73])
def test_noisy_power_law_is_selected_and_extrapolates(exponent):
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 500, (60, 1))
    y = 0.03 * x[:, 0] ** exponent
    regressor = wn.WNRegressor(max_steps=300, random_state=0).fit(x, rng.normal(y, 0.05 * y.std()))
    assert regressor.predict([[5000]])[0] == pytest.approx(0.03 * 5000**exponent, rel=0.15)
