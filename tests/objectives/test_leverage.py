import numpy as np
import pytest

import deap_wn as wn
from deap_wn.evolution.parent_selection import find_size_front
from deap_wn.fitting.dataset import Dataset
from deap_wn.fitting.losses import LOSSES
from deap_wn.objectives.leverage import LeverageEstimator

X = np.linspace(1, 3, 41)
Y = 2 * X + np.random.default_rng(0).normal(size=41) / 10
PSET = wn.primitive_set(1, ["add", "sub", "mul", "div", "sin", "exp", "square", "pow"], (-1, 1), names=["x"])
LINE = "2.0*x + 0.01"
SPIKE = "2.0*x + 0.01 + {}*exp(-900.0*(x - 2.0)**2)"


def compute_leverages(text, x=X, weights=None, unlabeled_points=(1.01, 2.52)):
    tree = wn.CriterionObjective(PSET, X, Y).codec.to_programs([wn.parse(text, PSET)], keep_intermediates=True)
    return LeverageEstimator(Dataset(x[:, None], Y, weights), LOSSES["rmse"], np.array(unlabeled_points)[:, None])(tree)


def compute_penalty(text, x=X, y=Y, **options):
    tree = wn.parse(text, PSET)
    penalized = wn.CriterionObjective(PSET, x, y, penalties=[wn.penalties.leverage], **options)
    unpenalized = wn.CriterionObjective(PSET, x, y, penalties=[], **options)
    return penalized(tree) - unpenalized(tree)


def test_leverage_equals_hat_matrix_diagonal_of_jacobian():
    points = np.append(X, [1.01, 2.52])
    J = np.column_stack([np.exp(0.5 * points), points * np.exp(0.5 * points), np.ones(43)])
    expected = np.sum(J @ np.linalg.inv(J[:41].T @ J[:41]) * J, axis=1)
    assert np.concatenate(compute_leverages("2.0*exp(0.5*x) + 1.5")) == pytest.approx(expected)


def test_leverage_uses_sample_weights():
    weights = X**-6 / np.sum(X**-6)
    J = np.sqrt(weights)[:, None] * np.vander(X, 2)
    assert compute_leverages(LINE, weights=weights)[0] == pytest.approx((J @ np.linalg.pinv(J)).diagonal())


@pytest.mark.parametrize(("text", "unit"), [("0.5*(4.0*x + 0.3) + 0.2", 1), (LINE, 1e170), (LINE, 1e-170)])
def test_leverage_is_invariant_to_redundant_constants_and_units(text, unit):
    actual = compute_leverages(text, X * unit, unlabeled_points=(1.01 * unit, 2.52 * unit))
    assert np.concatenate(actual) == pytest.approx(np.concatenate(compute_leverages(LINE)))


@pytest.mark.parametrize("height", [1.0, 10.0])
def test_penalty_exceeds_gain_of_single_row_spike(height):
    criterion = wn.CriterionObjective(PSET, X, Y + height * (X == 2))
    assert criterion(wn.parse(SPIKE.format(height), PSET)) > criterion(wn.parse(LINE, PSET))


def test_penalty_is_small_for_densely_sampled_peak():
    x = np.linspace(1, 3, 2001)
    y = wn.Model.from_text(SPIKE.format(1.0), ["x"]).predict(x) + np.random.default_rng(0).normal(size=2001) / 10
    assert compute_penalty(SPIKE.format(1.0), x, y) < 2


def test_penalty_detects_high_leverage_in_gap_between_rows():
    x = np.append(np.linspace(1, 1.1, 20), np.linspace(2.9, 3, 21))
    cubic = "0.01 + 2.0*x + 0.001*x*x + 0.001*x*x*x"
    assert compute_leverages(cubic, x)[0].max() < 0.2
    assert compute_penalty(cubic, x) > 2 + compute_penalty(LINE, x)


def test_penalty_ignores_segments_outside_training_range():
    assert compute_penalty("2.0*x + 0.01*x*x + 0.1", domain=(-20, 20)) < 1


def test_penalty_is_zero_for_exact_fit_with_remote_row():
    x = np.append(X[:-1], 1e4)
    assert compute_penalty("2.0*x + 0.5", x, 2 * x + 0.5) == 0
    assert compute_penalty("2.0*x + 0.5", x, 2 * x + Y) > 100


def test_lazy_and_eager_penalties_select_same_front():
    objective = wn.CriterionObjective(PSET, X, Y + 30 * (X == 2))
    texts = [*(SPIKE.format(h) for h in (30.0, 29.0, 28.0)), LINE, "2.0*x", "4.5", "2.1*x + 0.3*x*x"]
    criterion = objective.criterion
    programs = objective.to_programs([wn.parse(text, PSET) for text in texts])
    scores = programs, criterion.compute_errors(programs), criterion.compute_wn_scores(programs)

    def select_front(values):
        return find_size_front(values, programs.sizes, criterion.node_penalty)

    eager = criterion(*scores)
    lazy = criterion(*scores, select_front)
    assert list(select_front(lazy)) == list(select_front(eager))
    assert (lazy <= eager).all()
    assert (lazy < eager).any()
    assert lazy[select_front(lazy)] == pytest.approx(eager[select_front(eager)])
