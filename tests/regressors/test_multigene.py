import numpy as np
import pytest

import deap_wn as wn
from deap_wn.experiments.problems import draw_problem


@pytest.mark.parametrize("functions", ["gptips", ["add", "mul", "square"]])
def test_koza_1_is_fitted_exactly(functions):
    X, y, X_test, y_test = draw_problem("Koza-1", 0)
    regressor = wn.MultiGeneRegressor(functions=functions, random_state=0).fit(X, y)
    np.testing.assert_allclose(regressor.predict(X_test), y_test, atol=1e-8)
    assert regressor.n_generations_ == 150


def test_max_genes_and_max_height_limit_model():
    X, y, _, _ = draw_problem("UB", 0)
    regressor = wn.MultiGeneRegressor(max_genes=2, max_height=0, generations=5, random_state=0).fit(X, y)
    model = regressor.front_.best()
    assert len(model.sympy().free_symbols) == 2 and model.n_nodes == 9
