"""Standard errors and intervals have their nominal coverage."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import deap_wn as wn

NOISE_MODELS = {
    "growing": lambda x, z: 0.1 + 0.05 * x**2,
    "shrinking": lambda x, z: 3 * np.exp(-0.4 * x),
    "largest in the middle": lambda x, z: 0.2 + 2 * np.sin(np.pi * x / 10) ** 2,
    "by an unused input": lambda x, z: 0.2 + 0.3 * z,
}


def generate_rows(noise_model, row_count, rng):
    X = pd.DataFrame(rng.uniform(0, 10, (row_count, 2)), columns=["x", "z"])
    std = noise_model(X["x"], X["z"])
    return X, rng.normal(30.3 - 0.53 * X["x"], std), std


@pytest.mark.parametrize("name", NOISE_MODELS)
@pytest.mark.parametrize(
    "estimator",
    [wn.FormulaRegressor("a*x + b"), wn.WNRegressor(max_steps=20, random_state=0)],
    ids=["known", "searched"],
)
def test_intervals_cover_highest_and_lowest_noise_rows(estimator, name):
    coverages = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        estimator.fit(*generate_rows(NOISE_MODELS[name], 500, rng)[:2])
        X, y, std = generate_rows(NOISE_MODELS[name], 5000, rng)
        low, high = estimator.predict_interval(X, level=0.95).T
        is_covered = (low <= y) & (y <= high)
        coverages.append([is_covered[std > std.quantile(0.8)].mean(), is_covered[std < std.quantile(0.2)].mean()])
        assert stats.spearmanr(high - low, std).statistic > 0.9
    high_noise_coverage, low_noise_coverage = np.mean(coverages, axis=0)
    assert high_noise_coverage == pytest.approx(0.95, abs=0.02)
    assert low_noise_coverage > 0.93  # Here the error of the fitted line dominates, and it is one draw for each seed.


def test_searched_formula_has_sandwich_errors_under_heteroscedasticity():
    X, y, std = generate_rows(NOISE_MODELS["growing"], 2000, np.random.default_rng(0))
    regressor = wn.WNRegressor(max_steps=20, functions=["add"], random_state=0).fit(X[["x"]], y)
    design = np.column_stack([X["x"], np.ones(len(X))])
    projection = np.linalg.pinv(design)
    offsets = np.sort(abs(regressor.constants_.value)) - np.sort(abs(projection @ y))
    expected = np.hypot(np.linalg.norm(projection * std.to_numpy(), axis=1), offsets)
    assert_allclose(np.sort(regressor.constants_.standard_error), expected, rtol=0.15)


def test_rounded_constant_has_least_squares_coverage():
    x = np.linspace(1, 10, 50)[:, None]
    is_covered, is_rounded = [], []
    for seed in range(30):
        y = np.random.default_rng(seed).normal(2.025 * x[:, 0] + 5.37, 0.2)
        regressor = wn.WNRegressor(max_steps=5, functions=["add"], random_state=0).fit(x, y)
        value, standard_error = regressor.constants_.iloc[0]
        reference = stats.linregress(x[:, 0], y)
        assert standard_error == pytest.approx(np.hypot(reference.stderr, value - reference.slope), rel=0.15)
        is_covered.append(abs(value - 2.025) <= 2.01 * standard_error)
        is_rounded.append(value == 2)
    assert sum(is_rounded) >= 5 and sum(is_covered) >= 26
