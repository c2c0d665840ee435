"""Properties of default fits: valid rows are kept, predictions estimate the mean, printed formulas are accurate."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.base import clone

import deap_wn as wn

SEEDS = range(3)


def fit_regressor(X, y, seed=0, **options):
    return wn.WNRegressor(**{"max_steps": 150, "random_state": seed} | options).fit(X, y)


def compute_bias(regressor, X, y):
    """Return the error of the mean prediction in standard errors of the mean target."""
    return (regressor.predict(X).mean() - np.mean(y)) / stats.sem(y)


TARGETS = {
    "structural zeros": lambda x, rng: rng.normal(10 + 2 * x, 0.1) * (rng.random(len(x)) > 0.1),
    "rare structural zeros": lambda x, rng: rng.normal(10 + 2 * x, 0.1) * (np.arange(len(x)) % 90 != 40),
    "rare ceiling value": lambda x, rng: np.where(np.arange(len(x)) % 90 == 40, 40.0, rng.normal(10 + 2 * x, 0.1)),
    "subpopulation": lambda x, rng: rng.normal(10 + 2 * x, 0.3) + 20 * (rng.random(len(x)) < 0.06),
    "overdispersed counts": lambda x, rng: rng.negative_binomial(0.15, 1 / (1 + 10 * x)),
    "binary": lambda x, rng: 1 * ((x > 1.5) ^ (rng.random(len(x)) < 0.02)),
    "lognormal noise": lambda x, rng: x + rng.lognormal(0, 1.2, len(x)),
}


@pytest.mark.parametrize("name", TARGETS)
def test_valid_rows_are_kept_and_mean_is_unbiased(name):
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        X = rng.uniform(0, 3, (200, 1))
        y = TARGETS[name](X[:, 0], rng)
        regressor = fit_regressor(X, y, seed)
        assert regressor.outliers_.tolist() == []
        assert abs(compute_bias(regressor, X, y)) <= 1


@pytest.mark.parametrize("has_groups", [False, True])
@pytest.mark.parametrize(
    "noise", [stats.expon(), stats.lognorm(1, scale=np.exp(-0.5))], ids=["exponential", "lognormal"]
)
def test_multiplicative_noise_gives_conditional_mean(noise, has_groups):
    log_ratios = []
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        X = pd.DataFrame({"x": rng.uniform(0, 3, 300)})
        expected = np.exp(5 * X["x"])
        y = expected * noise.rvs(300, random_state=rng)
        X = X.assign(site=["a", "b"] * 150) if has_groups else X
        regressor = fit_regressor(X, y, seed, max_steps=400)
        assert abs(compute_bias(regressor, X, y)) <= 1
        log_ratios.append(np.median(np.log(regressor.predict(X).clip(1e-9) / expected)))
    assert abs(np.mean(log_ratios)) < 0.2


def test_noisy_fit_keeps_intercept_for_unbiased_mean():
    for seed in range(12):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(60, 1))
        noise = rng.normal(size=60)
        y = 0.8 * X[:, 0] + noise - noise.mean() + 0.22  # The intercept is 1.7 standard errors from zero.
        assert abs(compute_bias(fit_regressor(X, y, seed, max_steps=30), X, y)) <= 1


def test_chi_square_includes_excluded_rows():
    x = np.linspace(0, 10, 60)[:, None]
    y = np.random.default_rng(0).normal(2.3 * x[:, 0] + 1.7, 0.1)
    y[25] *= 10
    with pytest.warns(UserWarning, match="outliers_"):
        regressor = wn.WNRegressor(max_steps=150, random_state=0).fit(x, y, sigma=0.1)
    chi_square = np.sum(np.square((regressor.predict(x) - y) / 0.1))
    assert regressor.reduced_chi_square_ == pytest.approx(chi_square / (60 - len(regressor.constants_)))


@pytest.mark.parametrize("power, noise_fraction", [(1, 0.1), (1, 0.8), (2, 0.1)])
def test_supported_trend_is_not_clamped(power, noise_fraction):
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        X = rng.lognormal(0, 0.8, (150, 1))
        signal = 3 * X[:, 0] ** power + 2
        y = rng.normal(signal, noise_fraction * signal.std())
        regressor = fit_regressor(X, y, seed, loss="squared", functions=["mul"], max_size=11, max_steps=20)
        assert regressor.predict([[5 * X.max()]]) > y.max() + 1.01 * np.ptp(y)
        assert "min" not in str(regressor.model_)


ESTIMATORS = [
    wn.WNRegressor(max_steps=40),
    wn.WNRegressor(max_steps=40, output_range=(0, None)),
    wn.MultiGeneRegressor(population_size=20, generations=3),
    wn.EFSRegressor(patience=2),
    wn.FFXRegressor(max_products=5, max_bases=8),
]


@settings(max_examples=20)
@given(
    st.sampled_from(ESTIMATORS),
    st.sampled_from(["3*a + 2", "a/b", "log(a) + sqrt(b)", "exp(-a)*b", "2 + sin(2*a)", "a**b", "a*b**2"]),
    st.sampled_from([0, 0.05, 0.6]),
    st.integers(0, 100),
)
def test_printed_formula_matches_predict_under_extrapolation(estimator, formula, noise_fraction, seed):
    rng = np.random.default_rng(seed)
    X = rng.lognormal(0, 0.5, (60, 2))
    signal = wn.Model.from_text(formula, ["a", "b"]).predict(X)
    estimator = clone(estimator)
    if "random_state" in estimator.get_params():
        estimator.set_params(random_state=seed)
    estimator.fit(X, rng.normal(signal, noise_fraction * signal.std()))
    queries = X.min(axis=0) + np.ptp(X, axis=0) * rng.uniform(-10, 11, (300, 2))
    for model in [estimator.model_, estimator.front_[0]]:
        displayed = wn.Model.from_text(model.infix(), model.names).predict(queries)
        is_finite = np.isfinite(displayed)
        assert_allclose(displayed[is_finite], model.predict(queries)[is_finite], rtol=0.01, atol=0.01 * signal.std())
        assert np.isfinite(wn.Model.from_text(model.infix(), model.names).predict(X)).all()


@pytest.mark.parametrize("formula", ["x", "sqrt(x)", "2*asin(x)/pi", "x**3"])
def test_output_range_holds_on_every_input(formula):
    rng = np.random.default_rng(0)
    X = rng.uniform(0.05, 0.95, (40, 1))
    y = wn.Model.from_text(formula, ["x"]).predict(X)
    regressor = fit_regressor(X, y, output_range=(0, 1), initial_formula=formula.replace("x", "x0"), max_steps=40)
    queries = np.concatenate([np.linspace(-3, 3, 61), [-1e100, -1e6, 1e6, 1e100]])[:, None]
    assert regressor.score(X, y) > 0.999
    for model in regressor.front_:
        predictions = model.predict(queries)
        assert ((predictions >= 0) & (predictions <= 1)).all()


def test_formula_within_output_range_gets_no_clamp():
    X = np.linspace(0, 3, 40)[:, None]
    regressor = fit_regressor(X, 2 * np.exp(-0.5 * X[:, 0]), output_range=(0, None), initial_formula="exp(-x0)")
    assert regressor.model_.infix() == "2*exp(-0.5*x0)"


@pytest.mark.parametrize(
    "formula, functions, node_count",
    [("min(b, 13)", ["min", "max"], 3), ("max(a, b)", ["min", "max"], 3), ("3*sign(a - 7.5)", ["sign"], 7),
     ("hypot(a, b)", ["hypot"], 3), ("abs(a - b)", ["sub", "abs"], 4)],
)  # fmt: skip
def test_scale_factors_that_cancel_are_removed(formula, functions, node_count):
    for seed in SEEDS:
        X = np.random.default_rng(seed).integers(-70, 70, (150, 2))
        y = wn.Model.from_text(formula, ["a", "b"]).predict(X)
        model = fit_regressor(X, y, seed, functions=["add", "mul", *functions], max_steps=400).model_
        assert model.n_nodes <= node_count
        assert_allclose(model.predict(X), y, atol=1e-9)


def test_exponent_is_not_rounded_to_multiple_of_pi():
    X = np.linspace(1, 30, 60)[:, None]
    pset = wn.primitive_set(1, ["add", "mul", "pow"], constants=(-1, 1))
    y = X[:, 0] ** (np.pi / 3) * np.random.default_rng(0).normal(1, 1e-4, 60)
    (tree,) = wn.Tidier(pset, X, y)(wn.parse("x0**1.05", pset))
    assert "pi" not in wn.Model(tree, pset).infix(6)
    assert_allclose(wn.Model(tree, pset).predict(X), y, rtol=1e-3)


def test_noise_free_heavy_tailed_target_has_no_outliers():
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        X = np.column_stack([rng.uniform(-1, 1, 300), rng.standard_cauchy(300).clip(-90, 90)])
        assert fit_regressor(X, X[:, 0] * np.expm1(X[:, 1]), seed, max_steps=300).outliers_.tolist() == []


def test_extreme_outlier_is_excluded_before_first_stage():
    """The step budget ends before the residuals are first checked for outliers."""
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        X = np.sort(rng.uniform(0, 3, (30, 1)), axis=0)
        expected = 50 + np.exp(X[:, 0]) / 4
        y = rng.normal(expected, 0.02)
        y[15] *= 10
        with pytest.warns(UserWarning, match="outliers_"):
            regressor = wn.WNRegressor(max_steps=80, random_state=seed).fit(X, y)
        assert regressor.outliers_.tolist() == [15]
        assert_allclose(regressor.predict(X), expected, atol=0.05)
