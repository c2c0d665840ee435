import pickle
import random
import tracemalloc

import numpy as np
import pytest
from sklearn.linear_model import ElasticNet

import deap_wn as wn
from deap_wn.regressors import ffx_path, ffx_screening
from deap_wn.regressors.base import TrainingSet
from deap_wn.regressors.ffx_bases import FAMILIES, create_product_bases, create_univariate_bases

X = np.random.default_rng(0).uniform(1, 3, (200, 2))


def format_trees(trees):
    return [str(wn.Model.from_tokens(tree, ["x"])) for tree in trees]


@pytest.mark.parametrize(
    "estimator",
    [
        wn.FFXRegressor(max_bases=3),
        wn.EFSRegressor(patience=2, random_state=0),
        wn.MultiGeneRegressor(population_size=10, generations=1, random_state=0),
        wn.FormulaRegressor("k*x0*x1"),
        wn.WNRegressor(max_steps=20, random_state=0),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_fit_preserves_global_random_state(estimator):
    def get_states():
        return pickle.dumps((np.random.get_state(), random.getstate()))

    expected = get_states()
    estimator.fit(X, X[:, 0] * X[:, 1] + 0.1 * np.sin(50 * X[:, 0]))
    assert get_states() == expected


@pytest.mark.parametrize(("values", "count"), [([1, 2, 5], 5), ([0, 2, 5], 2), ([-1, 2, 5], 2), ([-5, -2, -1], 3)])
def test_univariate_bases_have_no_pole_in_range(values, count):
    column = np.array(values, float)[:, None]
    assert len(create_univariate_bases(column, ("powers", "functions"))) == count
    assert len(create_univariate_bases(column, FAMILIES)) == count + 10
    for basis in create_univariate_bases(column, FAMILIES):
        assert np.isfinite(wn.Model.from_tokens(basis, ["x"]).bounds(min(values), max(values))).all()


def test_two_function_bases_are_never_multiplied():
    bases = create_univariate_bases(X[:, :1], ["hinges"])
    pairs = format_trees(create_product_bases(list(bases), bases, limit=100))
    assert len(pairs) == 11 and all(pair.count("max") < 2 for pair in pairs)


def test_path_matches_scikit_learn_elastic_net(monkeypatch):
    monkeypatch.setattr(ffx_path, "BLOCK_ROWS", 64)
    y = 5 * X[:, 0] - X[:, 1] ** 2
    data = TrainingSet(X, y, np.full(200, 1 / 200), ("a", "b"))
    model = ffx_path.ElasticNetPath(list(create_univariate_bases(X, ())), data, rational=False, max_bases=9).models[11]
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    target = (y - y.mean()) / y.std()
    alpha = np.abs(Z.T @ target / 200).max() / 0.95 * ffx_path.RELATIVE_PENALTIES[1, 0]
    reference = ElasticNet(alpha, l1_ratio=0.95).fit(Z, target)
    np.testing.assert_allclose(model.numerator * X.std(axis=0) / y.std(), reference.coef_, rtol=1e-3)


def test_quotient_target_needs_rational_option():
    y = (1 + X[:, 0]) / (X[:, 0] + 2 * X[:, 1] - 2.5)
    sums, quotients = (wn.FFXRegressor(families=(), max_products=0, rational=r).fit(X, y) for r in (False, True))
    assert sums.score(X, y) < 0.8 and quotients.score(X, y) > 0.999


def test_product_is_found_without_marginal_effects():
    grid = np.array([(a, b) for a in range(-3, 4) for b in range(-3, 4)])
    assert wn.FFXRegressor().fit(grid, grid.prod(axis=1)).score(grid, grid.prod(axis=1)) > 0.999


def test_max_bases_limits_basis_count():
    model = (
        wn.FFXRegressor(families=["hinges"], max_products=0, rational=False, max_bases=3)
        .fit(X, np.sin(4 * X[:, 0]))
        .model_
    )
    assert 1 <= str(model).count("x0") + str(model).count("x1") <= 3


def test_wide_table_has_bounded_memory():
    X_train, X_test = np.random.default_rng(0).uniform(1, 3, (2, 100, 400))
    regressor = wn.FFXRegressor(families=["hinges"], rational=False, max_bases=20).fit(X, X[:, 0])  # Compiles.
    tracemalloc.start()
    regressor.fit(X_train, X_train[:, 5] * X_train[:, 399])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 4400**2 / 2  # half of one matrix of all the bases' covariances
    assert regressor.score(X_test, X_test[:, 5] * X_test[:, 399]) > 0.99


def test_screening_finds_input_masked_by_correlated_inputs(monkeypatch):
    monkeypatch.setattr(ffx_screening, "EXTRA_SCREENED_BASIS_COUNT", 10)
    rng = np.random.default_rng(0)
    strong, weak = rng.normal(size=(2, 300))
    table = np.column_stack([strong, strong[:, None] + rng.normal(size=(300, 40)), 1e9 + weak])
    data = TrainingSet(table, 5 * strong + weak, np.full(300, 1 / 300), tuple(map(str, range(42))))
    path = ffx_screening.fit_screened_path(list(create_univariate_bases(table, ())), data, rational=False, max_bases=10)
    assert path.models[-1].error < 0.01  # The weak input explains 0.04 of the variance
