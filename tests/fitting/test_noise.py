import random

import numpy as np
import pytest
from deap import base, gp
from numpy.testing import assert_allclose
from sklearn.metrics import mean_pinball_loss, mean_poisson_deviance

import deap_wn as wn
from deap_wn.evolution.individuals import create_individual_class
from deap_wn.evolution.noise_choice import choose_noise
from deap_wn.fitting.losses import RelativeLoss
from deap_wn.fitting.outliers import find_outliers
from deap_wn.fitting.proximity import compute_column_ranks, find_clustered_rows
from deap_wn.fitting.tangent import TangentModel

X = np.linspace(0, 10, 100)[:, None]
NOISE = np.random.default_rng(0).normal(size=100)
GROWTH = 2 * np.exp(0.6 * X[:, 0])
COUNTS = np.random.default_rng(0).poisson(GROWTH)
PSET = wn.primitive_set(1, ["add", "mul", "exp"], constants=(-1, 1))


def parse_model(text):
    return wn.Model.from_text(text, ["x0"])


def pinball_loss(y_true, y_pred):
    return mean_pinball_loss(y_true, y_pred, alpha=0.8)


@pytest.mark.parametrize(
    "metric, reference",
    [
        ("squared", lambda y, p: np.sqrt(np.mean((y - p) ** 2))),
        ("relative", lambda y, p: np.sqrt(np.mean((p / y - 1) ** 2))),
        (RelativeLoss(9), lambda y, p: np.sqrt(np.mean((p - y) ** 2 / (y**2 + 81)))),
        ("poisson", mean_poisson_deviance),
        (pinball_loss, pinball_loss),
        (lambda y, p: 5 + abs(y - p), lambda y, p: np.mean(abs(y - p))),
    ],
)
def test_metric_matches_definition_and_nonfinite_tree_fails(metric, reference):
    y = COUNTS + (metric != "poisson")
    error = wn.ErrorObjective(PSET, X, y, metric)
    assert error(wn.parse("2*exp(0.6*x0)", PSET)) == pytest.approx(reference(y, GROWTH))
    assert error(wn.parse("exp(exp(x0))", PSET)) == wn.FAILED


@pytest.mark.parametrize("metric", ["relative", "poisson", lambda y, p: np.log(p / y) ** 2])
def test_script_with_relative_metric_fits_small_targets(metric):
    random.seed(0)
    toolbox = base.Toolbox()
    y = 50 * GROWTH * (1 + 0.01 * NOISE)
    toolbox.register("mutate", wn.mutGuided, toolbox=toolbox)
    wn.register(toolbox, PSET, X, y, metric=metric)
    front = wn.Front(toolbox)
    wn.eaFront([create_individual_class(1)(gp.genFull(PSET, 1, 2)) for _ in range(20)], toolbox, 15, halloffame=front)
    assert_allclose(front.pick().predict(X), 50 * GROWTH, rtol=0.03)


@pytest.mark.parametrize(
    "y, name", [(GROWTH + 3 * NOISE, "rmse"), (GROWTH * (1 + NOISE / 20), "relative"), (COUNTS / 7, "poisson")]
)
def test_choose_noise_selects_true_kind_despite_outlier(y, name):
    y = np.where(np.arange(100) == 60, 10 * y, y)
    weights = np.arange(100) > 1
    choice = choose_noise(parse_model("1.9*exp(0.6*x0)"), X, y, weights)
    assert choice.loss.name == name and choice.outliers.tolist() == [60]
    assert np.flatnonzero(choice.sample_weight == 0).tolist() == [0, 1, 60]


def test_tangent_refit_matches_least_squares_and_leverage():
    sqrt_weights = 1 + X[:, 0]
    design = np.column_stack([np.ones(100), X])
    fitted, leverage = TangentModel(parse_model("3*x0 + 1").tokens, X).refit_predictions(
        GROWTH, sqrt_weights, np.ones(100, bool)
    )
    assert_allclose(fitted, np.polyval(np.polyfit(X[:, 0], GROWTH, 1, w=sqrt_weights), X[:, 0]))
    assert_allclose(leverage, np.square(np.linalg.qr(design * sqrt_weights[:, None])[0]).sum(axis=1))


def test_smaller_formula_detects_outlier_masked_by_spike():
    y = 2 * X[:, 0] + NOISE / 10 + 30 * (np.arange(100) == 0)
    spike, line = (TangentModel(parse_model(text).tokens, X) for text in ("2*x0 + 30*exp(-200*x0)", "2*x0"))
    masks = [find_outliers(formulas, y, np.ones(100), np.zeros(100, bool)) for formulas in ([spike], [spike, line])]
    assert [np.flatnonzero(mask).tolist() for mask in masks] == [[], [0]]


def test_cluster_test_detects_slice_but_rarely_random_rows():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(300, 4))
    assert sum(find_clustered_rows(compute_column_ranks(inputs), rng.random(300) < 0.05).any() for _ in range(100)) <= 4
    in_slice = abs(inputs[:, 2] - 0.3) < 0.04
    assert in_slice.sum() >= 4 and (find_clustered_rows(compute_column_ranks(inputs), in_slice) == in_slice).all()


def find_outlier_indices(formulas, inputs, y):
    tangents = [TangentModel(wn.Model.from_text(text, ["x0", "x1"]).tokens, inputs) for text in formulas]
    return np.flatnonzero(find_outliers(tangents, y, np.ones(100), np.zeros(100, bool))).tolist()


@pytest.mark.parametrize("extreme_column, residual, is_outlier", [(0, 8.0, False), (0, 1.0, True), (1, 8.0, True)])
def test_only_large_residual_at_relevant_boundary_is_kept(extreme_column, residual, is_outlier):
    inputs = np.random.default_rng(0).uniform(0, 10, (100, 2))
    inputs[7] = 5.0
    inputs[7, extreme_column] = 11.0
    y = 2 * inputs[:, 0] + NOISE / 100 + residual * (np.arange(100) == 7)
    assert find_outlier_indices(["2*x0 + 0.1"], inputs, y) == ([7] if is_outlier else [])


def test_ill_conditioned_refit_does_not_mask_outlier(monkeypatch):
    inputs = np.hstack([X, X])
    original_refit = TangentModel.refit_predictions

    def refit_with_negative_leverage(tangent, *arguments):
        values, leverage = original_refit(tangent, *arguments)
        return values, leverage - 5 * (len(tangent.formula) > 3)

    monkeypatch.setattr(TangentModel, "refit_predictions", refit_with_negative_leverage)
    y = 2 * X[:, 0] + NOISE / 10 + 30 * (np.arange(100) == 50)
    assert find_outlier_indices(["2*x0 + 0.1", "2*x0"], inputs, y) == [50]
