import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import deap_wn as wn
from deap_wn.formulas.forms import find_fitted_indices

SEARCH_ESTIMATORS = {
    "wn": wn.WNRegressor(max_steps=300, random_state=0),
    "multigene": wn.MultiGeneRegressor(functions="mgptips", population_size=40, generations=10, random_state=0),
    "ffx": wn.FFXRegressor(max_products=10, max_bases=20),
    "efs": wn.EFSRegressor(patience=5, random_state=0),
}
LINEAR_ESTIMATOR = wn.FormulaRegressor("a*x + b")

pytestmark = pytest.mark.filterwarnings("ignore:The target has outliers")


def create_table(row_count, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(1, 3, (row_count, 2)), columns=["u", "c0"])
    return X, X.u / X.c0 + 0.1 * rng.standard_t(4, row_count)


def create_linear_data(row_count=12):
    x = np.linspace(0, 1, row_count)
    return x[:, None], 2.3 * x + 1.7 + np.random.default_rng(0).normal(0, 0.1, row_count)


def compute_coverage(estimator, X, y, level=0.9, **options):
    low, high = estimator.predict_interval(X, level, **options).T
    return np.mean((low <= y) & (y <= high))


def compute_interval_widths(estimator, x):
    return np.ptp(estimator.predict_interval(np.reshape(x, (-1, 1))), axis=1)


@pytest.fixture(scope="module", params=SEARCH_ESTIMATORS)
def fitted(request):
    return clone(SEARCH_ESTIMATORS[request.param]).fit(*create_table(400))


@pytest.mark.parametrize("level", [0.5, 0.9, 0.99])
def test_intervals_cover_new_rows_with_heavy_tails(fitted, level):
    assert compute_coverage(fitted, *create_table(5000, seed=1), level) == pytest.approx(
        level, abs=3 * stats.bernoulli.std(level) / 20
    )


def test_form_with_constants_equals_picked_model(fitted):
    X = create_table(20, seed=1)[0].clip(1.1, 2.9)
    fitted = pickle.loads(pickle.dumps(fitted))
    for index in range(len(fitted.front_)):
        constants = fitted.pick(index).constants_
        parametric_model = wn.Model.from_text(fitted.form_, [*X, *constants.index])
        assert_allclose(parametric_model.predict(X.assign(**constants.value)), fitted.predict(X), rtol=1e-9)
        assert constants.standard_error.between(0, np.inf, "neither").all()
        assert_allclose(fitted.predict_interval(X).mean(axis=1), fitted.predict(X))


def test_pickle_size_is_independent_of_row_count():
    small, large = (
        len(pickle.dumps(wn.FFXRegressor(max_bases=2).fit(*create_table(row_count)))) for row_count in (2000, 20_000)
    )
    assert large < 1.5 * small


@pytest.mark.parametrize(
    ("formula", "constants"),
    [
        ("min(9.5, max(-3.5, 2.5*x + 0.7))", [2.5, 0.7]),
        ("2.5/max(0.05, x + 0.3)", [2.5, 0.3]),
        ("2.5*max(0, x - 0.4)*max(0, 0.8 - x)", [2.5]),
        ("2.5*x^1.5 + x^0.77/(1 + 3*x)", [2.5, 0.77, 3]),
        ("1", [1]),
    ],
)
def test_fitted_constants_exclude_limits_thresholds_and_simple_exponents(formula, constants):
    tokens = wn.Model.from_text(formula, ["x"]).tokens
    assert [tokens[index] for index in find_fitted_indices(tokens)] == constants


@pytest.mark.parametrize("row_count", [12, 10_000])
def test_known_linear_form_has_classical_interval(row_count):
    X, y = create_linear_data(row_count)
    x_new = np.array([0.5, 3.0])
    x = X[:, 0]
    reference = stats.linregress(X[:, 0], y)
    residual_std = np.std(y - reference.slope * x, ddof=2)
    leverage = 1 / row_count + (x_new - x.mean()) ** 2 / (row_count * x.var())
    expected = 2 * stats.t.ppf(0.95, row_count - 2) * residual_std * np.sqrt(1 + leverage)
    assert_allclose(compute_interval_widths(clone(LINEAR_ESTIMATOR).fit(X, y), x_new), expected)


def test_subsampled_standard_errors_approximate_classical_ones():
    X, y = create_table(30_000)
    estimator = wn.FFXRegressor(families=(), rational=False).fit(X, y).pick(1)
    assert estimator.model_ != estimator.front_.pick() and len(estimator.constants_) > 1
    known = wn.FormulaRegressor(estimator.form_).fit(X, y)
    assert_allclose(estimator.constants_.standard_error, known.constants_.standard_error, rtol=0.05)


def test_interval_widens_in_gaps_and_under_extrapolation():
    X, y = create_linear_data(300)
    is_outside_gap = np.abs(X[:, 0] - 0.5) > 0.25
    width_inside, width_in_gap, width_outside = compute_interval_widths(
        clone(SEARCH_ESTIMATORS["wn"]).fit(X[is_outside_gap], y[is_outside_gap]), [0.1, 0.5, 2]
    )
    assert 1.3 * width_inside < width_in_gap < width_outside / 1.3


@pytest.mark.parametrize("loss", ["relative", "poisson", "auto"])
def test_interval_follows_noise_model_of_loss(loss):
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 30, 4400)
    y = rng.poisson(5 * x**2) if loss == "poisson" else 5 * x**2 * rng.normal(1, 0.05, len(x))
    estimator = clone(SEARCH_ESTIMATORS["wn"]).set_params(loss=loss).fit(x[:400, None], y[:400])
    for row_mask in (x < 8, x > 23):
        assert 0.85 < compute_coverage(estimator, x[row_mask, None], y[row_mask]) < 0.95


@pytest.mark.parametrize("loss", ["cauchy", "mae", "auto"])
def test_outliers_do_not_inflate_robust_standard_errors(loss):
    X, y = create_linear_data(200)
    reference = stats.linregress(X[:, 0], y)
    corrupted = y + 50 * np.isin(np.arange(200), [7, 31, 98, 120, 183])
    estimator = clone(SEARCH_ESTIMATORS["wn"]).set_params(loss=loss).fit(X, corrupted).pick(max_size=5)
    assert_allclose(estimator.constants_.standard_error, [reference.stderr, reference.intercept_stderr], rtol=0.1)


@pytest.mark.parametrize("estimator", [LINEAR_ESTIMATOR, SEARCH_ESTIMATORS["wn"], SEARCH_ESTIMATORS["efs"]])
def test_sigma_weights_rows_and_gives_chi_square(estimator):
    rng = np.random.default_rng(0)
    X = rng.random((3200, 1))
    sigma = rng.choice([0.02, 0.4], 3200)
    y = rng.normal(2.3 * X[:, 0] + 1.7, sigma)
    estimator = clone(estimator).fit(X[:200], y[:200], sigma=sigma[:200])
    squares = np.square((estimator.predict(X) - y) / sigma)[:200]
    assert estimator.reduced_chi_square_ == pytest.approx(squares.sum() / (200 - len(estimator.constants_)))
    for row_mask in (sigma < 0.1, sigma > 0.1):
        assert 0.8 < compute_coverage(estimator, X[row_mask], y[row_mask], sigma=sigma[row_mask]) < 0.95


def test_underestimated_sigma_does_not_narrow_interval():
    without_sigma, too_small, too_large = (
        clone(LINEAR_ESTIMATOR).fit(*create_linear_data(), sigma=sigma) for sigma in (None, 1e-3, 10)
    )
    assert_allclose(compute_interval_widths(too_small, [0.5]), compute_interval_widths(without_sigma, [0.5]))
    assert_allclose(compute_interval_widths(too_large, [0.5]), 2 * stats.norm.ppf(0.95) * 10 * np.sqrt(1 + 1 / 12))
    assert not hasattr(without_sigma, "reduced_chi_square_")


def test_zero_degrees_of_freedom_give_infinite_errors():
    estimator = clone(LINEAR_ESTIMATOR).fit(*create_linear_data(2))
    assert (
        np.isinf(estimator.constants_.standard_error).all()
        and np.isinf(compute_interval_widths(estimator, [0.5])).all()
    )


@pytest.mark.parametrize("sigma", [0, -1, np.nan, np.inf, [1, 2], np.ones((12, 2)), "big"])
def test_invalid_sigma_raises(sigma):
    with pytest.raises((ValueError, TypeError), match="sigma"):
        clone(LINEAR_ESTIMATOR).fit(*create_linear_data(), sigma=sigma)


def test_invalid_calls_raise_with_cause():
    X, y = create_table(9)
    with pytest.raises(ValueError, match="sigma has the index"):
        clone(SEARCH_ESTIMATORS["ffx"]).fit(X, y, sigma=X.u[::-1])
    with pytest.raises(TypeError, match="not both"):
        clone(SEARCH_ESTIMATORS["ffx"]).fit(X, y, X.u, sigma=1)
    with pytest.raises(NotFittedError):
        clone(LINEAR_ESTIMATOR).predict_interval([[0]])
    with pytest.raises(ValueError, match="level"):
        clone(LINEAR_ESTIMATOR).fit(*create_linear_data()).predict_interval([[0]], 90)
    with pytest.raises(TypeError, match="only after"):
        clone(LINEAR_ESTIMATOR).fit(*create_linear_data()).predict_interval([[0]], sigma=1)
