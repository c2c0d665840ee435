"""Subtree insertion and deletion, checked against NumPy's least squares and directly computed values."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import deap_wn as wn
from deap_wn.evolution.generators import GLOBAL_RNG
from deap_wn.evolution.guided import screening
from tests.support import build_toolbox, parse_individual

X = np.random.default_rng(0).uniform(1, 3, (200, 6))
NAMES = [f"x{column}" for column in range(6)]
PSET = wn.primitive_set(6, "add mul div pow log exp sin".split(), constants=(-1, 1))


def evaluate_formula(text):
    return wn.Model.from_text(text, NAMES).predict(X)


@given(st.integers(0, 2**32))
def test_screening_gains_and_slopes_match_least_squares(seed):
    rng = np.random.default_rng(seed)
    derivatives = rng.normal(size=(4, 50)) * 1e3
    effects = rng.normal(size=(2, 50))
    features = rng.normal(size=(3, 50))
    residual = rng.normal(size=50)
    gains, slopes = screening.estimate_product_gains(derivatives, residual, effects, features, GLOBAL_RNG)
    initial_sse = np.linalg.lstsq(derivatives.T, residual)[1][0]
    for e, f in np.ndindex(2, 3):
        weights, final_sse, *_ = np.linalg.lstsq(np.vstack([derivatives, effects[e] * features[f]]).T, residual)
        assert gains[e, f] == pytest.approx((initial_sse - final_sse[0]) / (residual @ residual), rel=0.01, abs=1e-5)
        assert slopes[e, f] == pytest.approx(weights[-1], rel=0.01, abs=1e-4)


@np.errstate(all="ignore")
def test_screening_isolates_zero_and_non_finite_vectors():
    rng = np.random.default_rng(0)
    derivatives = rng.normal(size=(3, 900)) * [[1], [0], [1e-200]]
    features = rng.normal(size=(3, 900))
    residual = 2 * features[0]
    features[1] = 0.0
    features[2] = np.inf
    gains, _ = screening.estimate_product_gains(derivatives, residual, np.ones((1, 900)), features, GLOBAL_RNG)
    assert gains[0, 0] == pytest.approx(1, abs=0.2) and np.isnan(gains[0, 1:]).all()


@pytest.mark.parametrize(
    "parent, ground_truth",
    [
        ("x0*sin(1.5*x1)", "x0*sin(1.5*x1 + 0.1*x4)"),
        ("x0*sin(1.5*x1) + x2", "x0*sin(1.5*x1)*x5**0.3 + x2"),
        ("exp(0.5*x1 + 0.3*x2*x3)", "exp(0.5*x1 + 0.3*x2*x3*(1 + 0.1*x4))"),
        ("x0*x1", "x0*x1 + 0.2*x3"),
    ],
)
def test_insertion_finds_missing_input_at_any_depth(parent, ground_truth):
    toolbox = build_toolbox(PSET, 1)
    y = evaluate_formula(ground_truth)
    toolbox.register("mutate", wn.mutGuided, toolbox=toolbox, grafts=1, descents=0)
    wn.register(toolbox, PSET, X, y, metric="rmse")
    random.seed(0)
    children = [toolbox.mutate(parse_individual(toolbox, PSET, parent))[0] for _ in range(12)]
    assert sum(toolbox.evaluate(child)[0] < 1e-4 * y.std() for child in children) >= 3
