import itertools
import math
import pickle
import random
import signal

import numpy as np
import pandas as pd
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import curve_fit
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import deap_wn as wn
from deap_wn.formulas.rescaling import rescale_inputs
from deap_wn.regressors.error_bars import UncertaintyEstimator
from deap_wn.search.budget import Budget
from deap_wn.search.protection import CandidateProtector
from deap_wn.search.space import SearchSpace
from tests.support import generate_random_trees

RNG = np.random.default_rng(0)
X = RNG.uniform(1, 5, (150, 4))
NOISE = RNG.normal(size=150)
Y_RATIONAL = X[:, 0] * X[:, 1] / X[:, 2]
Y_PERIODIC = np.sin(2 * X[:, 0]) + np.sqrt(X[:, 1]) * X[:, 2]


def fit_regressor(X, y, sample_weight=None, **options):
    return wn.WNRegressor(**{"max_steps": 600, "random_state": 0} | options).fit(X, y, sample_weight)


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


def get_token_names(model):
    return [str(token) for token in model.tokens if not isinstance(token, float)]


@parametrize_with_checks(
    [wn.WNRegressor(max_steps=40, random_state=0)],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "Repeated rows count as more evidence; weights do not."
    },
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_exact_fit_uses_column_names_and_stops_early():
    regressor = fit_regressor(
        pd.DataFrame(X, columns=["mass", "lambda", "sin", "unused"]), Y_RATIONAL, max_steps=20_000
    )
    a, b, c, _ = regressor.model_.symbols
    assert regressor.model_.sympy() == a * b / c and regressor.n_steps_ < 2000
    assert regressor.pole_free_ and 0 < regressor.wn_score_ < 1


def test_noisy_fit_has_no_redundant_term():
    model = fit_regressor(X, 3 * Y_RATIONAL + 0.2 * NOISE).model_
    factor, rest = model.sympy().as_coeff_Mul()
    assert rest == model.symbols[0] * model.symbols[1] / model.symbols[2] and factor == pytest.approx(3, rel=0.01)


def test_rescaling_changes_only_constants():
    # No constant is near a simple constant, which would be snapped in only one of the two unit systems.
    factors = np.array([1e-6, 37, 1e5, 0.3])
    y = 1.371 * np.sin(2.123 * X[:, 0]) + 0.873 * Y_RATIONAL + 0.1 * NOISE
    unscaled = fit_regressor(X, y)
    scaled = fit_regressor(X * factors, 1e-9 * y)
    assert get_token_names(unscaled.model_) == get_token_names(scaled.model_)
    assert_allclose(scaled.predict(X * factors), 1e-9 * unscaled.predict(X), rtol=1e-6)


@pytest.mark.parametrize("offset", [0, 1e3, 1.7e9])
def test_offset_does_not_reduce_accuracy(offset):
    t = np.linspace(0, 100, 150)
    expected = np.sin(0.3 * t) + 3 * np.exp(-t / 30)
    regressor = fit_regressor((t + offset)[:, None], expected + offset + 0.02 * NOISE, max_steps=1500)
    assert rmse(regressor.predict((t + offset)[:, None]), expected + offset) < 0.01
    sympy_predictions = sympy.lambdify(regressor.model_.symbols, regressor.model_.sympy())(t + offset)
    assert rmse(sympy_predictions, expected + offset) < 0.01


@pytest.mark.parametrize("row_count, input_count", [(20, 1), (150, 4), (10, 30)])
def test_pure_noise_gives_constant(row_count, input_count):
    assert (
        fit_regressor(np.random.default_rng(1).normal(size=(row_count, input_count)), NOISE[:row_count]).model_.n_nodes
        == 1
    )


def test_constant_targets_and_columns_are_handled():
    assert str(fit_regressor(X, np.full(150, 2.5)).model_) == "2.5"
    assert fit_regressor(np.ones((150, 2)), NOISE).predict([[3, 3]]) == pytest.approx(NOISE.mean())
    assert str(fit_regressor(np.column_stack([np.full(150, 0.1), X[:, 0]]), 2 * X[:, 0]).model_) == "2*x1"


def test_models_have_no_pole_in_domain():
    x = np.r_[np.linspace(-2, -0.5, 15), np.linspace(0.5, 2, 15)][:, None]
    dense = np.linspace(-2, 2, 100_001)[:, None]
    assert not fit_regressor(x, 1 / x[:, 0], initial_formula="1/x0").pole_free_
    regressor_with_gap = fit_regressor(x, 1 / x[:, 0], domain=(-2, 2))
    assert regressor_with_gap.pole_free_ and all(
        np.isfinite(model.bounds()).all() for model in regressor_with_gap.front_
    )
    assert np.isfinite(regressor_with_gap.predict(dense)).all()
    assert fit_regressor(x[15:], 1 / x[15:, 0]).model_.infix() == "1/x0"
    regressor_with_wide_domain = fit_regressor(x[15:], 1 / x[15:, 0], domain=(-2, 2))
    assert regressor_with_wide_domain.pole_free_ and np.isfinite(regressor_with_wide_domain.predict([[0.0]])).all()


def test_wide_domain_preserves_linear_fit():
    regressor = fit_regressor(X[:40, :1], 2 * X[:40, 0] + 0.5 * NOISE[:40], domain=(0, 1000))
    assert regressor.predict([[1000]]) == pytest.approx(2000, rel=0.1)


def test_functions_and_max_size_restrict_front():
    largest_sizes = []
    for seed in range(3):
        front = fit_regressor(
            X, Y_PERIODIC, functions=["add", "mul"], max_size=21, max_steps=300, random_state=seed
        ).front_
        assert {name for model in front for name in get_token_names(model) if "Input" not in name} == {"add", "mul"}
        largest_sizes.append(front.scores["size"].max())
    assert np.median(largest_sizes) > 15 and max(largest_sizes) <= 21


def saw(a):
    return a / (1 + abs(a))


def test_custom_primitive_is_used_and_pickled():
    y = 4 * np.vectorize(saw)(3 * (X[:, 0] - 2))
    regressor = pickle.loads(pickle.dumps(fit_regressor(X[:, :1], y, functions=["add", saw], max_steps=100)))
    assert "saw" in str(regressor.model_) and regressor.pole_free_
    assert_allclose(regressor.predict(X[:, :1]), y, atol=1e-6)


def test_weights_or_cauchy_loss_suppress_outliers():
    y = Y_RATIONAL + 0.05 * NOISE
    outliers = np.arange(150) % 10 == 0
    y[outliers] += 60
    assert rmse(fit_regressor(X, y, loss="squared").predict(X), Y_RATIONAL) > 2
    assert rmse(fit_regressor(X, y, np.where(outliers, 1e-9, 1)).predict(X), Y_RATIONAL) < 0.05
    assert rmse(fit_regressor(X, y, loss="cauchy").predict(X), Y_RATIONAL) < 0.05


def test_dominant_weight_does_not_mask_other_rows():
    assert_allclose(fit_regressor(X, Y_RATIONAL, np.r_[1e6, np.ones(149)]).predict(X), Y_RATIONAL)


def test_initial_formula_is_refitted():
    y = 5 * np.sin(41.3 * X[:, 0] * X[:, 1]) * np.exp(-0.4 * X[:, 2]) - 2 * X[:, 3]
    regressor = fit_regressor(X, y, initial_formula="sin(41.28*x0*x1)*exp(-0.5*x2) - x3", max_steps=1)
    assert_allclose(regressor.predict(X), y, atol=1e-7)


def test_warm_start_continues_search():
    regressor = fit_regressor(X, Y_PERIODIC + 0.01 * NOISE, max_steps=20, warm_start=True)
    errors = [rmse(regressor.fit(X, Y_PERIODIC + 0.01 * NOISE).predict(X), Y_PERIODIC) for _ in range(12)]
    assert errors[-1] < 0.01 and regressor.n_steps_ >= 13 * 20
    with pytest.raises(ValueError, match="inputs"):
        regressor.fit(X[:, :2], Y_PERIODIC)


def test_fit_is_reproducible_and_silent(capsys):
    fit_regressor(X, Y_PERIODIC, max_steps=1)
    capsys.readouterr()
    initial_states = random.getstate(), np.random.get_state()[1].tobytes()
    fronts = [
        list(fit_regressor(X, Y_PERIODIC + NOISE / 10, n_jobs=n_jobs, max_steps=300).front_) for n_jobs in (None, -1)
    ]
    assert (
        fronts[0] == fronts[1] != list(fit_regressor(X, Y_PERIODIC + NOISE / 10, max_steps=300, random_state=1).front_)
    )
    assert (random.getstate(), np.random.get_state()[1].tobytes()) == initial_states and capsys.readouterr() == ("", "")


def test_max_time_overrides_max_steps_and_progress_is_shown(capsys):
    assert fit_regressor(X, NOISE, max_steps=10**12, max_time=0.05, progress=True).n_steps_ < 10**6
    assert "%" in capsys.readouterr().err


@pytest.mark.parametrize(
    "owner, method",
    [
        (Budget, "check_stage_end"),
        (SearchSpace, "refine_formulas"),
        (CandidateProtector, "__init__"),
        (UncertaintyEstimator, "__init__"),
    ],
)
def test_ctrl_c_keeps_best_model_in_every_phase(monkeypatch, owner, method):
    def call_with_sigint(self, *arguments):
        if owner is not Budget or self.steps >= 200:
            signal.raise_signal(signal.SIGINT)
        return original(self, *arguments)

    original = getattr(owner, method)
    monkeypatch.setattr(owner, method, call_with_sigint)
    assert (
        fit_regressor(X, Y_PERIODIC + NOISE / 10, max_steps=10**9 if owner is Budget else 200).score(X, Y_PERIODIC)
        > 0.9
    )


@pytest.mark.parametrize("unit, factor", [(1e-120, 3e-170), (1e100, 3e140)])
def test_fit_handles_terms_whose_squares_overflow(unit, factor):
    assert_allclose(fit_regressor(unit * X, factor * X[:, 0] ** 2).predict(unit * X), factor * X[:, 0] ** 2, rtol=1e-9)


def test_sorted_grid_recovers_ground_truth():
    grid = np.array(list(itertools.product(np.linspace(0, 2, 5), np.linspace(1, 3, 30), np.linspace(1, 3, 80))))
    model = fit_regressor(grid, 4 * grid[:, 0] + grid[:, 1] * grid[:, 2]).model_
    a, b, c = model.symbols
    assert model.sympy() == 4 * a + b * c


def test_term_absent_from_first_sample_is_found():
    inputs = np.random.default_rng(0).uniform(1, 2, (12_000, 3))
    inputs[:, 2] = 0
    inputs[:3, 2] = -1, 1, 0.5  # Every sample has the extremes, where x**3 - x is zero.
    y = inputs[:, 0] * inputs[:, 1] + inputs[:, 2] ** 3 - inputs[:, 2]
    assert fit_regressor(inputs, y, max_steps=4000, loss="squared").front_.scores["error"][0] < 1e-6


@settings(max_examples=8)
@given(st.integers(0, 2**32), st.sampled_from(["x0*x1/x2", "x0 + 2*sin(x1)", "floor(x0)"]))
def test_fit_is_invariant_to_row_order(seed, formula):
    y = wn.Model.from_text(formula, ["x0", "x1", "x2", "x3"]).predict(X)
    order = np.random.default_rng(seed).permutation(150)
    assert fit_regressor(X[order], y[order], max_steps=100).model_ == fit_regressor(X, y, max_steps=100).model_


def test_wide_weight_range_recovers_ground_truth():
    t = np.linspace(0, 10, 40)
    y = 100 * np.exp(-3 * t) * (1 + 0.03 * NOISE[:40])
    assert_allclose(
        fit_regressor(t[:, None], y, 1 / y**2, max_steps=1500).predict(t[:, None]), 100 * np.exp(-3 * t), rtol=0.05
    )


def test_cauchy_loss_ranks_front():
    x = np.linspace(1, 5, 30)
    regressor = fit_regressor(x[:, None], np.where(np.arange(30) % 10 == 4, 999, 2 * x), loss="cauchy")
    assert regressor.model_.infix() == "2*x0" and regressor.front_.metric == "cauchy"


def test_constants_match_least_squares():
    def form(x, a, b, c, d, e):
        return a * np.exp(-b * x) + c * np.exp(-((x - d) ** 2) / e)

    x = np.linspace(0, 10, 150)
    y = form(x, 9, 0.3, 6, 5, 2) + NOISE / 5
    initial_formula = "exp(-0.25*x0) + exp(-(x0 - 5.2)**2/2.5)"
    front = fit_regressor(x[:, None], y, initial_formula=initial_formula, max_steps=1).front_
    assert_allclose(front.best().predict(x), form(x, *curve_fit(form, x, y, [9, 0.3, 6, 5, 2])[0]), rtol=1e-4)


def test_prediction_is_defined_just_outside_training_range():
    x = np.linspace(0.01, 10, 150)[:, None]
    regressor = fit_regressor(x, np.sqrt(x[:, 0]) + NOISE / 50)
    assert abs(regressor.predict([[-0.05], [0.0]])).max() < 0.6 and "abs" not in regressor.model_.infix()


def test_warm_start_keeps_lowest_error_across_column_orders():
    table = pd.DataFrame(X, columns=list("abcd"))
    y = Y_PERIODIC + NOISE / 10
    regressor = wn.WNRegressor(max_steps=100, warm_start=True, random_state=0)
    errors = [regressor.fit(table[list(order)], y).front_.scores["error"][0] for order in ("abcd", "dcba") * 3]
    assert (np.diff(errors) < 1e-9).all()


def test_failed_refit_preserves_previous_fit():
    table = pd.DataFrame(X, columns=list("abcd"))
    regressor = fit_regressor(table, Y_RATIONAL, warm_start=True)
    with pytest.raises(ValueError, match="inputs"):
        regressor.fit(table.add_prefix("other "), Y_RATIONAL)
    assert regressor.score(table, Y_RATIONAL) == pytest.approx(1)


def test_functions_accepts_python_builtins():
    regressor = fit_regressor(
        X, np.maximum(X[:, 0], X[:, 1]) + np.log(X[:, 2]), functions=["add", "mul", math.log, max]
    )
    assert {"max", "log_abs"} <= set(get_token_names(regressor.model_))


def test_reported_wn_score_matches_wn_score_function():
    regressor = fit_regressor(X[:, :1], np.sin(3 * X[:, 0]) + NOISE / 10)
    scores = [wn.wn_score(regressor.model_, X[:, :1], np.sin(3 * X[:, 0]), max_segments=512, rng=i) for i in range(9)]
    assert regressor.wn_score_ == pytest.approx(np.median(scores), rel=0.15)


def test_large_data_is_refitted_on_all_rows():
    rng = np.random.default_rng(2)
    X = rng.uniform(1, 2, (60_000, 2))
    y = 2.137 + 3.071 * X[:, 0] * X[:, 1] + rng.normal(0, 0.1, 60_000)
    reference = np.polyval(np.polyfit(X[:, 0] * X[:, 1], y, 1), X[:, 0] * X[:, 1])
    assert_allclose(fit_regressor(X, y).predict(X), reference, rtol=1e-9)


def test_regressor_works_in_pipeline_and_grid_search():
    pipeline = make_pipeline(StandardScaler(), wn.WNRegressor(max_steps=100, random_state=0))
    search = GridSearchCV(pipeline, {"wnregressor__max_size": [1, 30]}, cv=2).fit(X, Y_RATIONAL)
    assert search.best_params_ == {"wnregressor__max_size": 30} and search.best_score_ > 0.9


@given(st.integers(0, 2**32))
def test_unit_rescaling_preserves_function(seed):
    names = "add sub mul div neg inv square cube psqrt log_abs exp sin tanh max".split()
    pset = wn.primitive_set(2, names, constants=(-2, 2))
    factors = np.array([0.3, 1.7])
    rows = np.random.default_rng(0).uniform([0.1, -1], [1, 1], (9, 2))
    for tree in generate_random_trees(pset, seed, count=10, height=3):
        expected = wn.predict([tree], pset, rows * factors)[0]
        if np.all(np.abs(expected) < 1e6) and np.isfinite(wn.Model(tree, pset).bounds(rows[0], rows[0])).all():
            tokens = rescale_inputs(wn.Model(tree, pset).tokens, factors, np.array([True, False])).to_tokens()
            assert_allclose(wn.Model.from_tokens(tokens, "ab").predict(rows), expected, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"functions": ["sine"]}, "'sine'"), ({"functions": "sin"}, "list"), ({"functions": [lambda a: a]}, "name"),
        ({"max_size": 0}, "max_size"), ({"loss": "l1"}, "loss"), ({"max_time": -1}, "max_time"),
        ({"domain": ([0, 0], [1, 1])}, "domain"), ({"n_jobs": 0}, "n_jobs"), ({"initial_formula": "x9"}, "'x9'"),
        ({"initial_formula": "sqrt(x0 - 3)"}, "rows"), ({"initial_formula": "x0*x1", "max_size": 3}, "max_size"),
    ],
)  # fmt: skip
def test_invalid_parameter_is_named_in_error(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit_regressor(X, Y_RATIONAL, **options)


def test_custom_function_may_have_undefined_annotations():
    def soft(a: OnlyForTypeCheckers):  # noqa: F821
        return a / (1 + abs(a))

    assert str(fit_regressor(X, soft(X[:, 0]), functions=[soft], max_steps=100).model_) == "soft(x0)"
