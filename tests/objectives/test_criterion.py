from dataclasses import replace

import numpy as np
import pytest

import deap_wn as wn
from deap_wn import penalties

X = np.linspace(1, 3, 40)
NOISE = np.random.default_rng(0).normal(size=40)
Y = 2 * X + NOISE / 10
PSET = wn.primitive_set(1, ["add", "sub", "mul", "div", "sin", "exp", "log", "pow"], (-1, 1), names=["x"])


def compute_penalty(text, penalty, y=Y, **options):
    tree = wn.parse(text, PSET)
    penalized = wn.CriterionObjective(PSET, X, y, penalties=(penalty,), **options)
    unpenalized = wn.CriterionObjective(PSET, X, y, penalties=(), **options)
    return penalized(tree) - unpenalized(tree)


@pytest.mark.parametrize("metric", ["rmse", "mse"])
@pytest.mark.parametrize("scale", [1, 1e-30])
def test_unpenalized_criterion_is_n_log_unexplained_variance(metric, scale):
    value = wn.CriterionObjective(PSET, X, scale * Y, metric, ())(wn.parse(f"{2 * scale}*x", PSET))
    assert value == pytest.approx(40 * np.log(np.mean((2 * X - Y) ** 2) / Y.var()))


def test_criterion_uses_weighted_error_and_variance():
    weights = np.geomspace(1, 1e13, 40)
    value = wn.CriterionObjective(PSET, X, Y, penalties=(), sample_weight=weights)(wn.parse("2*x", PSET))
    variance = np.cov(Y, aweights=weights, bias=True)
    assert value == pytest.approx(40 * np.log(np.average((2 * X - Y) ** 2, weights=weights) / variance))


def test_penalties_match_their_definitions():
    assert compute_penalty("2*x + 1", penalties.size) == pytest.approx(5 * penalties.PRICES.node)
    assert compute_penalty("2*x + 1", penalties.luck) == pytest.approx(1 - 80 * np.log(1 - 1 / 39.5))
    sine_score = wn.wn_score(lambda x: np.sin(40 * x), X, Y, partition="uniform")
    assert compute_penalty("sin(40*x)", penalties.roughness, partition="uniform") == pytest.approx(8 * sine_score)
    assert compute_penalty("4", penalties.overshoot) == pytest.approx(0)
    assert compute_penalty(str(Y.max() + np.ptp(Y)), penalties.overshoot) == pytest.approx(1.1 * 40**0.5 * np.log(2))
    inside, nearby, far = (compute_penalty(f"1/(x - {pole})", penalties.poles) for pole in (2.001, 3.05, 9))
    assert (inside, nearby, far) == pytest.approx((14 * 40 + 6, 6, 0))


def test_too_many_constants_get_prohibitive_penalty():
    assert compute_penalty("+".join(f"{i + 0.5}*x" for i in range(20)), penalties.luck) > 1e6


def test_cauchy_error_approximates_rmse_and_resists_outliers():
    tree = wn.parse("2*x", PSET)
    y_with_outliers = np.where(np.arange(40) < 2, 999, Y)
    clean, rmse = (wn.ErrorObjective(PSET, X, Y, metric)(tree) for metric in ("cauchy", "rmse"))
    assert 0.8 * rmse < clean < rmse
    assert wn.ErrorObjective(PSET, X, y_with_outliers, "cauchy")(tree) < 4 * clean
    assert wn.ErrorObjective(PSET, X, y_with_outliers, "cauchy")(wn.parse("log(x - 2)", PSET)) == wn.FAILED


def test_periodic_penalty_is_higher_for_monotonic_target():
    assert compute_penalty("sin(x) + sin(2*x)", penalties.waves) == pytest.approx(14)
    assert compute_penalty("sin(x) + sin(2*x)", penalties.waves, y=np.sin(6 * X)) == pytest.approx(2)
    assert compute_penalty("sin(x)", penalties.waves, y=(X > 2.9) * 1.0) == pytest.approx(1)
    assert compute_penalty("exp(x)", penalties.waves) == 0


def test_pole_penalty_is_reduced_only_for_compact_accurate_formula():
    ground_truth = "1/(x - 2.001)"
    y = 1 / (X - 2.001) + NOISE / 1000
    assert compute_penalty(ground_truth, penalties.poles, y=y) == pytest.approx(15 + 6)
    assert (
        compute_penalty(ground_truth, penalties.overshoot, y=y)
        == 0
        < compute_penalty(ground_truth, penalties.overshoot)
    )
    assert compute_penalty(ground_truth, penalties.poles, y=y, domain=(1, 3)) == pytest.approx(14 * 40 + 6)
    assert compute_penalty(ground_truth + " + x - x" * 8, penalties.poles, y=y) == pytest.approx(14 * 40 + 6)


def test_front_keeps_pick_dominated_by_spike():
    y = Y + 30 * (np.arange(40) == 20)
    texts = [f"2.0*x + 30.0*exp(-1500.0*(x - {X[20]})**2)", "2.0*x + 0.75" + " + x - x" * 4]
    models = [wn.Model.from_text(text, ["x"]) for text in texts]
    front = wn.Front.from_models(models, replace(wn.CriterionObjective(PSET, X, y).criterion, wn=None))
    assert list(front) == models and front.pick() is models[1]


def test_overshoot_is_small_for_power_law_over_many_decades():
    y = X**30 * np.exp(NOISE / 10)
    assert (
        compute_penalty("x**30", penalties.overshoot, y=y)
        < 1.1 * 40**0.5 * np.log(1.3)
        < compute_penalty("x**60", penalties.overshoot, y=y)
    )


def test_oscillation_penalty_exceeds_gain_of_subsample_oscillation():
    oscillating = "2*x + 0.1*sin(390.0*x)"
    y = Y + 0.1 * np.sin(390 * X)
    criterion = wn.CriterionObjective(PSET, X, y, penalties=[penalties.ripple])
    unpenalized = wn.CriterionObjective(PSET, X, y, penalties=[])
    assert unpenalized(wn.parse(oscillating, PSET)) < unpenalized(wn.parse("2*x", PSET)) - 5
    assert criterion(wn.parse(oscillating, PSET)) > criterion(wn.parse("2*x", PSET))


@pytest.mark.parametrize("text", ["sin(20.0*x)", "1/(1 + exp(300.0*(2.01 - x)))", "log(x - 0.999)", "1/(x - 2.001)"])
def test_oscillation_penalty_ignores_resolved_sine_step_and_pole(text):
    y = wn.Model.from_text(text, ["x"]).predict(X) + NOISE / 100
    assert compute_penalty(text, penalties.ripple, y=y) < 1


def test_oscillation_penalty_detects_aliasing_on_discrete_input():
    rng = np.random.default_rng(0)
    inputs = np.column_stack([rng.integers(5, size=500), rng.random(500)])
    pset = wn.primitive_set(2, ["add", "mul", "sin"])
    y = np.sin(inputs[:, 0]) + inputs[:, 1] + rng.normal(size=500) / 10
    criterion = wn.CriterionObjective(pset, inputs, y, penalties=[penalties.ripple])
    low_frequency, aliased = (
        criterion(wn.parse(f"sin({1 + 2 * np.pi * period_count}*x0) + x1", pset)) for period_count in (0, 4)
    )
    assert aliased - low_frequency == pytest.approx(penalties.PRICES.max_oscillation, abs=0.1)


@pytest.mark.parametrize(("row_count", "initial_weight", "later_weight"), [(40, 1.75, 0.75), (2000, 3, 3)])
def test_size_penalty_discounts_later_nodes_only_on_few_rows(row_count, initial_weight, later_weight):
    x = np.linspace(1, 3, row_count)
    penalized, unpenalized = (
        wn.CriterionObjective(PSET, x, x**2, penalties=penalty_list) for penalty_list in ([penalties.size], [])
    )
    tree = wn.parse(" + ".join(["x"] * 13), PSET)
    assert penalized(tree) - unpenalized(tree) == pytest.approx(15 * initial_weight + 10 * later_weight)


@pytest.mark.parametrize(("x_min", "is_unguided", "expected"), [(0.05, True, 6), (0.05, False, 0), (0.5, True, 0)])
def test_unguided_criterion_penalizes_pole_at_nearby_zero(x_min, is_unguided, expected):
    objective = wn.CriterionObjective(PSET, np.linspace(x_min, 3, 40), Y)
    penalized, unpenalized = (
        replace(objective.criterion, penalties=p, is_unguided=is_unguided) for p in ([penalties.poles], [])
    )
    scores = objective.to_programs([wn.parse("log(x)", PSET)]), np.ones(1), np.zeros(1)
    assert penalized(*scores) - unpenalized(*scores) == pytest.approx(expected)
