import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import deap_wn as wn
from deap_wn.fitting.recorded_values import compute_rounding_errors

LINEAR_MODEL = wn.Model.from_text("2.3*x + 1.7", ["x"])


def find_outlier_indices(X, y):
    return wn.choose_noise(LINEAR_MODEL, X, y).outliers.tolist()


@pytest.mark.parametrize("distribution", [stats.t(2), stats.lognorm(1.5), stats.pareto(1.5), stats.nbinom(0.2, 0.05)])
def test_heavy_tailed_noise_rarely_gives_outliers(distribution):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 3, (300, 1))
    false_positives = [bool(find_outlier_indices(X, distribution.rvs(300, random_state=rng))) for _ in range(50)]
    assert sum(false_positives) <= 1


@pytest.mark.parametrize("row_count", [20, 200, 2000])
def test_target_multiplied_by_ten_is_outlier(row_count):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X = np.linspace(0, 3, row_count)[:, None]
        y = rng.normal(LINEAR_MODEL.predict(X), 0.2)
        index = int(rng.integers(1, row_count - 1))
        y[index] *= 10
        assert find_outlier_indices(X, y) == [index]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_small_error_is_outlier_unless_explained_by_rounding(dtype):
    X = np.random.default_rng(0).uniform(0, 3, (50, 1))
    X[20] = 1.1834
    y = LINEAR_MODEL.predict(X)
    rounded, perturbed = y.copy(), y.copy()
    rounded[20], perturbed[20] = 4.4, 4.40123
    assert find_outlier_indices(X, rounded.astype(dtype)) == []
    assert find_outlier_indices(X, perturbed.astype(dtype)) == [20]


def test_rounding_errors_are_half_the_last_digit():
    values = np.array([0.27, -1200, 0.1 + 0.2, 1000, 6.02e23, 0, np.e])
    assert_allclose(compute_rounding_errors(values), [0.005, 50, 0.05, 500, 5e20, 0, 0])


def test_missing_value_code_in_many_rows_is_detected():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 3, (200, 1))
    y = rng.normal(LINEAR_MODEL.predict(X), 0.2)
    y[::10] = -9999
    assert find_outlier_indices(X, y) == list(range(0, 200, 10))
