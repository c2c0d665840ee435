import numpy as np
import pytest

import deap_wn as wn
from deap_wn.fitting.alternatives.target_transforms import TransformedTargetFitter, select_monomial_columns
from deap_wn.fitting.dataset import Dataset
from deap_wn.fitting.noise import NoiseEstimate, estimate_noise
from deap_wn.fitting.noise_kinds import ProportionalNoise, find_plausible_kinds
from deap_wn.machine.programs import Programs

X, X_TEST = np.random.default_rng(0).uniform([1, 1, 3, -1], [5, 2, 9, 1], (2, 100, 4))


def compute_min_relative_error(formulas, inputs, expected):
    return np.nanmin(abs(Programs.from_tokens(formulas).predict(inputs) / expected - 1).max(axis=1))


@pytest.mark.parametrize("scale", [1.0, 1e-25])
@pytest.mark.parametrize(
    "ground_truth",
    [
        lambda a, b, c, d: a / np.sqrt(1 - (b / c) ** 2),
        lambda a, b, c, d: -3 / (1 / a + 2 * b / c),
        lambda a, b, c, d: (a * b - 4 * c * d) ** 3,
        lambda a, b, c, d: 2 * a**0.7 * np.exp(-c / b),
        lambda a, b, c, d: 2 * np.log(a) - np.log(c) + d**2 + 9,
        lambda a, b, c, d: 7 - np.log(1 / b**2 - 1 / c**2),
        lambda a, b, c, d: np.arcsin(b / c),
        lambda a, b, c, d: np.arctan(a * d / c),
    ],
)
def test_linearizable_formula_is_recovered_at_any_scale(ground_truth, scale):
    y = ground_truth(*X.T)
    formulas = TransformedTargetFitter(Dataset(scale * X, y), range(4), y).fit_formulas()
    assert compute_min_relative_error(formulas, scale * X_TEST, ground_truth(*X_TEST.T)) < 1e-6


def test_residuals_correct_approximate_predictions():
    y = X[:, 0] / (1 + X[:, 1] / X[:, 2])
    formulas = TransformedTargetFitter(Dataset(X, y), range(4), y * (1 + 0.01 * X[:, 3])).fit_formulas()
    assert compute_min_relative_error(formulas, X, y) < 2e-4


def test_wide_data_uses_only_relevant_columns():
    wide_data = Dataset(np.tile(X, 3), X[:, 0])
    assert select_monomial_columns(wide_data, [1, 7]) == [1, 7]
    assert select_monomial_columns(wide_data, range(12)) == select_monomial_columns(Dataset(X[:6], X[:6, 0]), []) == []


def test_proportional_noise_is_detected_despite_poorly_fitted_small_targets():
    x = np.geomspace(0.01, 12, 40)
    y = np.exp(-x) / x * np.random.default_rng(0).lognormal(0, 0.05, len(x))
    kinds = find_plausible_kinds(y, np.ones(len(y)))
    approximation = wn.Model.from_text("1/(x*(1 + 2*x))", ["x"]).tokens
    kind = estimate_noise(
        NoiseEstimate.create_initial(kinds, y), [approximation], Dataset(x[:, None], y), kinds, None
    ).kind
    assert isinstance(kind, ProportionalNoise) and kind.floor < np.quantile(y, 0.1)
