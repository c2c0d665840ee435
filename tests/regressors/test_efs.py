from random import Random

import numpy as np
import pytest
from sklearn.linear_model import Lasso

import deap_wn as wn
from deap_wn.regressors.base import TrainingSet
from deap_wn.regressors.efs_features import FeaturePopulation
from deap_wn.regressors.efs_lasso import LassoPath, compute_lasso_path

X = np.random.default_rng(0).uniform(-2, 2, (150, 2))
Y = X[:, 0] * X[:, 1] + np.cos(X[:, 0])


def test_lasso_path_matches_coordinate_descent():
    Z = np.column_stack([X, X**2, X[:, 0] * X[:, 1] ** 3])
    Z = (Z - Z.mean(axis=0)) / Z.std(axis=0)
    y = (Y - Y.mean()) / Y.std()
    path = compute_lasso_path(Z.T @ Z / 150, Z.T @ y / 150, 1e-4)
    assert not path.weights[0].any() and 30 < len(path.r2) < 100
    for point in (5, 30):
        reference = Lasso(np.abs(Z.T @ y / 150).max() * 1e-4 ** (point / 99), tol=1e-10).fit(Z, y)
        np.testing.assert_allclose(path.weights[point], reference.coef_, atol=1e-6)
        assert path.r2[point] == pytest.approx(reference.score(Z, y))


def test_dropped_feature_has_exactly_zero_weight():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        correlation = np.corrcoef(rng.normal(size=(13, 13)) @ rng.normal(size=(13, 50)))
        weights = compute_lasso_path(correlation[1:, 1:], correlation[0, 1:], 1e-4).weights
        assert np.abs(weights[weights != 0]).min() > 1e-14


def test_importance_sums_r2_over_active_points():
    path = LassoPath(np.array([[1, 0, 1], [1, 1, 0]]), np.array([0.25, 0.5]))
    assert list(path.importance) == [0.75, 0.5, 0]


def test_population_keeps_inputs_and_respects_limits():
    data = TrainingSet(X, Y, np.full(150, 1 / 150), ("a", "b"))
    population = FeaturePopulation(data, archive_size=6, max_nodes=4, max_correlation=0.95, rng=Random(0))
    for _ in range(100):
        population.run_generation()
        texts = [str(wn.Model.from_tokens(feature.tokens, data.names)) for feature in population.features]
        assert texts[:2] == ["a", "b"] and len(set(texts)) == len(texts) <= 8
        assert all(len(feature.tokens) <= 4 for feature in population.features)
        assert not {"psqrt(a)", "efs_log(b)"} & set(texts)  # undefined on the negative rows
    assert len(texts) == 8


def test_correlation_filter_rejects_child_correlated_with_parent():
    X_narrow = np.linspace(1, 1.5, 50)[:, None]  # where x squared and x correlate almost perfectly

    def evolve_primitive_names(max_correlation):
        data = TrainingSet(X_narrow, X_narrow[:, 0] ** 2, np.full(50, 1 / 50), ("x",))
        population = FeaturePopulation(data, 20, 2, max_correlation, Random(0))
        for _ in range(100):
            population.run_generation()
        return {feature.tokens[0].name for feature in population.features[1:]}

    assert evolve_primitive_names(0.95) == {"cos"}  # The filter uses the signed correlation, and cos decreases.
    assert "square" in evolve_primitive_names(1.0)


def test_efs_finds_features_and_clips_only_if_enabled():
    clipped, unclipped = (wn.EFSRegressor(clip=clip, random_state=0).fit(X, Y) for clip in (True, False))
    assert clipped.score(X, Y) > 0.999
    assert clipped.predict([[4, 4]]) == Y.max() < unclipped.predict([[4, 4]])
