import numpy as np
import pytest
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from deap_wn import WNRegressor
from deap_wn.fitting.dataset import Dataset
from deap_wn.machine.programs import Programs
from deap_wn.search.ridge import RIDGE_ALPHAS, fit_ridge_formula


def create_correlated_data(row_count, input_count, noise, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 1)) * 0.5 + rng.normal(size=(row_count, input_count))
    y = X @ rng.choice([-1.0, 1.0], input_count)
    return 3 + X * np.geomspace(1e-3, 1e3, input_count), 7 + y + noise * y.std() * rng.normal(size=row_count)


def predict_formula(formula, X):
    return Programs.from_tokens([formula]).predict(X)[0]


def test_ridge_formula_matches_ridge_cv():
    X, y = create_correlated_data(30, 12, 0.7)
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    reference = RidgeCV(30 * RIDGE_ALPHAS).fit(Z, y)
    formula, optimism = fit_ridge_formula(Dataset(X, y), 12)
    assert predict_formula(formula, X) == pytest.approx(reference.predict(Z))
    assert np.exp(optimism) * np.mean((predict_formula(formula, X) - y) ** 2) == pytest.approx(-reference.best_score_)


def test_ridge_formula_uses_sample_weights():
    X, y = create_correlated_data(30, 5, 0.5)
    weights = np.random.default_rng(1).dirichlet(np.ones(30))
    Z = X / np.sqrt(np.cov(X.T, aweights=weights, bias=True).diagonal())
    predicted = predict_formula(fit_ridge_formula(Dataset(X, y, weights), 5)[0], X)
    assert any(np.allclose(predicted, Ridge(alpha).fit(Z, y, weights).predict(Z)) for alpha in RIDGE_ALPHAS)


def test_ridge_formula_keeps_most_important_inputs():
    X = np.random.default_rng(0).normal(size=(80, 30))
    formula, _ = fit_ridge_formula(Dataset(X, X[:, [3, 17, 29]].sum(axis=1) + 0.1 * X[:, 0]), 3)
    assert {token.column for token in formula if hasattr(token, "column")} == {3, 17, 29}


def test_input_selection_does_not_underestimate_error_on_noise():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 300))
    y = rng.normal(size=40)
    formula, optimism = fit_ridge_formula(Dataset(X, y), 16)
    assert np.exp(optimism) * np.mean((predict_formula(formula, X) - y) ** 2) > 0.8 * y.var()


@pytest.mark.parametrize("noise", [0.3, 0.6])
def test_regressor_matches_ridge_on_small_wide_data(noise):
    X, y = create_correlated_data(1045, 14, noise)
    regressor = WNRegressor(max_steps=200, random_state=0).fit(X[:45], y[:45])
    reference = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-3, 3, 25))).fit(X[:45], y[:45])
    error, reference_error = (np.std(model.predict(X[45:]) - y[45:]) for model in (regressor, reference))
    assert error < 1.1 * reference_error and regressor.model_ in regressor.front_ and regressor.pole_free_


def test_ridge_formula_respects_max_size():
    X, y = create_correlated_data(45, 14, 0.3)
    assert WNRegressor(max_size=45, max_steps=100, random_state=0).fit(X, y).model_.n_nodes <= 45


def test_short_linear_formula_is_preferred_to_ridge():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 5))
    y = 2 * X[:, 0] + 3 * X[:, 1] + rng.normal(size=30) / 2
    assert WNRegressor(max_steps=200, random_state=0).fit(X, y).model_.n_nodes <= 9
