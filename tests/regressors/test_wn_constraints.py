"""`WNRegressor`'s ``monotonic_cst`` and ``output_range``."""

import pickle

import numpy as np
import pandas as pd
import pytest

import deap_wn as wn

X = np.linspace(0, 3, 40)[:, None]
NOISE = np.random.default_rng(0).normal(0, 0.05, 40)


def fit_regressor(X, y, **options):
    return wn.WNRegressor(**{"max_steps": 200, "random_state": 0} | options).fit(X, y)


def predict_front_on_grid(regressor, low=0, high=3):
    return np.array([model.predict(np.linspace(low, high, 3001)[:, None]) for model in regressor.front_])


@pytest.mark.parametrize("offset, unit", [(0, 1), (1e6, 1), (0, 1e-30)])
def test_front_satisfies_constraints_on_domain_in_any_units(offset, unit):
    y = offset + unit * (np.sin(X[:, 0]) + NOISE)
    limits = (offset + 0.1 * unit, offset + 0.8 * unit)
    regressor = fit_regressor(X, y, monotonic_cst=[1], output_range=limits, domain=(-1, 5))
    values = predict_front_on_grid(regressor, -1, 5)
    assert limits[0] <= values.min() and values.max() <= limits[1] and np.diff(values).min() >= -1e-9 * unit
    assert np.ptp(values, axis=1).max() > 0.3 * unit


@pytest.mark.parametrize("loss", ["auto", "cauchy"])
def test_constraints_apply_to_initial_formula_and_warm_start(loss):
    regressor = fit_regressor(X, np.sin(X[:, 0]) + NOISE, initial_formula="sin(x0)", warm_start=True, loss=loss)
    regressor.set_params(monotonic_cst=[-1]).fit(X, np.sin(X[:, 0]) + NOISE)
    assert np.diff(predict_front_on_grid(regressor)).max() <= 1e-12


def test_constraints_apply_to_ridge_formula():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(30, 1)) + 0.7 * rng.normal(size=(30, 14))
    y = inputs.sum(axis=1) + rng.normal(size=30)
    test_points = np.array([inputs.mean(axis=0)] * 2)
    test_points[1, 0] += 0.5
    assert np.diff(fit_regressor(inputs, y).predict(test_points)) > 0
    assert all(
        np.diff(model.predict(test_points)) <= 0
        for model in fit_regressor(inputs, y, monotonic_cst=[-1] + [0] * 13).front_
    )


def test_ground_truth_that_touches_bound_is_recovered():
    regressor = fit_regressor(X, 2 * X[:, 0] ** 2, monotonic_cst=[1], output_range=(0, None))
    assert regressor.model_.infix() == "2*x0**2"


def test_active_bound_becomes_clamp():
    y = np.maximum(0, 1.7 * X[:, 0] - 2.3)
    regressor = fit_regressor(X, y, output_range=(0, None), loss="squared")
    assert regressor.predict(X) == pytest.approx(y, abs=1e-6) and regressor.model_.n_nodes <= 7


def test_mean_outside_output_range_is_clipped():
    regressor = fit_regressor(np.ones((40, 1)), NOISE - 0.03, output_range=(0, None))
    assert regressor.predict([[1.0]]) == [0.0]


def test_monotonic_cst_accepts_column_names_and_pickles():
    inputs = pd.DataFrame(np.random.default_rng(0).random((40, 2)), columns=["a", "b"])
    regressor = pickle.loads(
        pickle.dumps(fit_regressor(inputs, inputs["a"] - inputs["b"] + NOISE, monotonic_cst={"b": 1}))
    )
    baseline, with_larger_a, with_larger_b = regressor.predict(
        pd.DataFrame({"a": [0.2, 0.8, 0.2], "b": [0.2, 0.2, 0.8]})
    )
    assert with_larger_a > baseline + 0.3 and with_larger_b >= baseline
