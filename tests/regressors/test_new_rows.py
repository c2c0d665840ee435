"""Predictions of default fits on new rows."""

import os
from pathlib import Path

import numpy as np
import pytest
import sympy
from sklearn.base import clone

import deap_wn as wn
from deap_wn.experiments.safety import run_fit

ESTIMATORS = {
    "multigene": wn.MultiGeneRegressor(random_state=0),
    "ffx": wn.FFXRegressor(),
    "efs": wn.EFSRegressor(patience=30, clip=False, random_state=0),
}


@pytest.fixture(params=ESTIMATORS)
def estimator(request):
    return clone(ESTIMATORS[request.param])


def test_default_model_does_not_overfit_small_dataset(estimator):
    rng = np.random.default_rng(0)
    X_test = rng.normal(size=(1000, 6))
    errors = []
    for X in rng.normal(size=(4, 40, 6)):
        front = estimator.fit(X, 2 * X[:, 0] - X[:, 1] + rng.normal(size=40)).front_
        test_errors = front.errors(X_test, 2 * X_test[:, 0] - X_test[:, 1])
        errors.append(test_errors[[front.index(estimator.model_), front.index(front.best())]])
    selected_error, best_fit_error = np.mean(errors, axis=0)
    assert selected_error < min(1, best_fit_error)  # The noise has a standard deviation of 1.


def test_predictions_stay_near_targets_with_long_tailed_inputs(estimator):
    rng = np.random.default_rng(0)
    X = np.exp(rng.normal(size=(300, 3)))
    y = np.sqrt(X[:, 0] * X[:, 1]) + np.log(X[:, 2]) + rng.normal(0, 0.5, 300)
    predicted = estimator.fit(X, y).predict([[1e3, 1e3, 1], [0, 0, 0], [-1, 1, 1e4]])
    assert np.abs(predicted - y.mean()).max() < 2 * np.ptp(y)


def test_noisy_trend_extrapolates(estimator):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 10, (200, 1))
    assert estimator.fit(X, 2 * X[:, 0] + rng.normal(0, 2, 200)).predict([[50]]) == pytest.approx(100, rel=0.2)


@pytest.mark.parametrize("noise", [0, 0.1])
def test_accurate_formula_is_unclamped_and_extrapolates(noise):
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 5, (200, 3))
    y = 3 * X[:, 0] * X[:, 1] / X[:, 2]
    regressor = wn.MultiGeneRegressor(functions=["mul", "div"], max_genes=1, generations=20, random_state=0)
    model = regressor.fit(X, y + rng.normal(0, noise * y.std(), 200)).model_
    assert not model.sympy().has(sympy.Max, sympy.Min)
    assert model.predict([[100, 100, 0.01]]) == pytest.approx(3e6, rel=0.03)


@pytest.mark.skipif("DEAP_WN_DATA" not in os.environ, reason="needs the real data")
@pytest.mark.parametrize(
    ("name", "dataset", "split"), [("FFX", "218_house_8L", 0), ("multigene", "218_house_8L", 1), ("FFX", "503_wind", 1)]
)
def test_predictions_are_bounded_on_long_tailed_real_data(name, dataset, split):
    result = run_fit(name, dataset, split, 500, str(Path(os.environ["DEAP_WN_DATA"]) / "pmlb"))
    assert result["miss"] < 3 and result["r2"] > -1
