import itertools

import numpy as np
import pytest

import deap_wn as wn
from deap_wn.fitting.dataset import Dataset
from deap_wn.fitting.losses import LOSSES
from deap_wn.machine.intervals import compute_bounds
from deap_wn.objectives.criterion import Criterion
from deap_wn.problem.candidate import Candidate
from deap_wn.problem.problem import Problem
from deap_wn.problem.template import Template
from deap_wn.search.postprocessing import protect_candidates
from deap_wn.search.primitive_set import resolve_operations
from deap_wn.search.simplification_pool import SimplificationPool

RNG = np.random.default_rng(0)
X = RNG.uniform(1, 5, (200, 3))
NOISE = RNG.normal(size=200)
ENERGY_LEVELS = np.array(list(itertools.combinations(range(1, 9), 2)) * 2, dtype=float)
RYDBERG = -16.2 - np.log(ENERGY_LEVELS[:, 0] ** -2 - ENERGY_LEVELS[:, 1] ** -2)
X_WITH_GAP = np.r_[np.linspace(-2, -0.3, 30), np.linspace(0.3, 2, 30)][:, None]


def fit_regressor(X, y, **options):
    return wn.WNRegressor(**{"max_steps": 400, "random_state": 0} | options).fit(X, y)


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


def test_noisy_fit_recovers_exact_constants():
    ground_truth = X[:, 0] * X[:, 1] / (4 * np.pi * X[:, 2])
    assert fit_regressor(X, ground_truth + 0.002 * NOISE).model_.infix() == "1/(4*pi)*x0*x1/x2"


@pytest.mark.parametrize("functions, expected", [(None, "2*x0*(1 - sin(x1))"), (["mul", "sin"], "-2*x0*(sin(x1) - 1)")])
def test_subtraction_is_used_only_with_default_functions(functions, expected):
    y = 2 * X[:, 0] * (1 - np.sin(X[:, 1]))
    initial_formula = "2*x0 + -2*x0*sin(x1)"
    assert fit_regressor(X, y, functions=functions, initial_formula=initial_formula).model_.infix() == expected
    texts = [fit_regressor(X, y, functions=functions, random_state=seed).model_.infix() for seed in range(5)]
    assert texts.count(expected) >= 3, texts


def test_exact_exponential_has_no_constant():
    x = np.arange(80.0)[:, None]
    assert fit_regressor(x, np.exp(x[:, 0])).model_.infix() == "exp(x0)"


def test_initial_formula_with_polynomial_denominator_is_proved_pole_free():
    x = np.linspace(-3, 2.2, 37)
    y = (13 + 15 * x + 6 * x**2) / (1 + 0.966 * x + 0.398 * x**2 + 0.0497 * x**3)
    initial_formula = "(12 + 15*x0 + 6*x0**2)/(1 + 0.95*x0 + 0.39*x0**2 + 0.05*x0**3)"
    regressor = fit_regressor(x[:, None], y, initial_formula=initial_formula, max_steps=1)
    assert regressor.pole_free_ and rmse(regressor.predict(x[:, None]), y) < 1e-8


@pytest.mark.parametrize("noise", [0, 0.01, 0.2])
def test_initial_formula_may_have_pole_between_rows(noise):
    initial_formula = "-16 - 0.9*log(1/x0**2 - 1/x1**2)"
    regressor = fit_regressor(ENERGY_LEVELS, RYDBERG + noise * NOISE[:56], initial_formula=initial_formula, max_steps=1)
    assert not regressor.pole_free_ and rmse(regressor.predict(ENERGY_LEVELS), RYDBERG) < 1e-9 + noise / 2


def test_initial_formula_is_preferred_to_shorter_worse_formula():
    t = np.arange(100.0)
    initial_formula = "sin(0.5*x0) + 0.17*sin(0.23*x0 + 1) + 0.17*sin(0.14*x0 + 1) + 0.17*sin(0.83*x0 + 1)"
    ground_truth = wn.Model.from_text(initial_formula, ["x0"]).predict(t)
    y = ground_truth + 0.4 * NOISE[:100]
    regressor = fit_regressor(t[:, None], y, initial_formula=initial_formula, max_steps=100)
    assert rmse(regressor.predict(t[:, None]), y) < rmse(ground_truth, y)


def refine_formulas(X, y, search_texts, domain=None, user_texts=()):
    """Return the candidates for the front if the search had found ``search_texts``, and the data."""
    names = [f"x{i}" for i in range(X.shape[1])]
    data = Dataset(X, y, domain=domain)
    criterion = Criterion(data, LOSSES["rmse"], None)
    search_formulas = [wn.Model.from_text(text, names).tokens for text in search_texts]
    user_formulas = [wn.Model.from_text(text, names).tokens for text in user_texts]
    pool = SimplificationPool(criterion, resolve_operations(None), search_formulas, user_formulas, [(data.mean,)])
    pool.simplify_best(step_count=0)
    return pool.get_valid_formulas(), data


@pytest.mark.parametrize(
    "noise, domain, is_kept", [(0.01, None, True), (0.01, np.array([[-2.0], [2.0]]), False), (1.5, None, False)]
)
def test_search_formula_with_pole_is_kept_only_if_best(noise, domain, is_kept):
    y = 1 / X_WITH_GAP[:, 0] + noise * NOISE[:60]
    formulas, data = refine_formulas(
        X_WITH_GAP, y, ["1.00123456/x0", "0.9/x0 + 0.1*x0**3", "x0/(x0**2 + 0.05)"], domain
    )
    with_poles = [tokens for tokens, _ in formulas if np.isnan(compute_bounds(tokens, *data.box)[0])]
    assert [str(wn.Model.from_tokens(tokens, "x")) for tokens in with_poles] == (["1/x"] if is_kept else [])


def test_protection_preserves_true_pole_and_initial_formula():
    y = 1 / X_WITH_GAP[:, 0] + 0.05 * NOISE[:60]
    formulas, data = refine_formulas(X_WITH_GAP, y, ["1/x0", "1/(x0 + 3)"], user_texts=["1/(x0 + 3.5)"])
    template = Template.create_free(["x"], {})
    problem = Problem(data, template, LOSSES["squared"], max_size=5)
    candidates = [Candidate.from_template(template, {template.slots[0]: tokens}, origin) for tokens, origin in formulas]
    members = protect_candidates(problem, problem.criterion, candidates)
    texts = {str(wn.Model.from_tokens(member.formula.tokens, "x")) for member in members}
    assert {"1/x", "1/(x + 3.5)", str(data.mean)} <= texts
    assert "1/(x + 3)" not in texts  # It needs a clamped denominator, which exceeds max_size.
