import os

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

from deap_wn.experiments.datasets import DATA_DIRECTORY_VARIABLE, DATASETS
from deap_wn.experiments.metrics import rmse
from deap_wn.experiments.problems import draw_problem, split_randomly


@pytest.mark.parametrize(
    ("name", "published", "tolerance"),
    [
        ("Koza-1", 0.6140, 0.05),
        ("Korns-11", 7.7979, 0.003),
        ("S1", 0.3022, 2e-4),
        ("S2", 1.0066, 1e-4),
        ("UB", 0.1882, 0.02),
        ("ENC", 3.2516, 0.04),
        ("ENH", 2.9256, 0.04),
        ("CCS", 10.523, 0.04),
        ("ASN", 4.8160, 0.04),
    ],
)
def test_linear_regression_matches_published_error(name, published, tolerance):
    if name in DATASETS and DATA_DIRECTORY_VARIABLE not in os.environ:
        pytest.skip(f"set {DATA_DIRECTORY_VARIABLE} to the directory of the real data")
    splits = (draw_problem(name, instance) for instance in range(30))
    errors = [rmse(LinearRegression().fit(X, y).predict(X_test), y_test) for X, y, X_test, y_test in splits]
    assert np.median(errors) == pytest.approx(published, rel=tolerance)


def test_split_uses_each_row_once():
    split = split_randomly(np.arange(10)[:, None], -np.arange(10), 7, np.random.default_rng(0))
    assert len(split.y_train) == 7
    assert sorted([*split.X_train[:, 0], *split.X_test[:, 0]]) == list(range(10))
    np.testing.assert_array_equal(split.y_test, -split.X_test[:, 0])
