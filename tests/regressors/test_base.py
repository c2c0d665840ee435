"""Behavior common to the least-squares estimators."""

import itertools
import pickle
import random
import signal
import time

import numpy as np
import pandas as pd
import pytest
import sympy
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import deap_wn as wn
from deap_wn.evolution.generators import GLOBAL_RNG
from deap_wn.fitting.dataset import Dataset
from deap_wn.fitting.losses import LOSSES
from deap_wn.objectives.criterion import Criterion
from deap_wn.objectives.wn_objective import create_scorer
from deap_wn.regressors.efs_features import FeaturePopulation
from deap_wn.regressors.ffx_path import ElasticNetPath

FAST_ESTIMATORS = {
    "multigene": wn.MultiGeneRegressor(functions="mgptips", population_size=40, generations=10, random_state=0),
    "ffx": wn.FFXRegressor(max_products=20, max_bases=40),
    "efs": wn.EFSRegressor(patience=10, random_state=0),
}
STOCHASTIC_ESTIMATORS = [FAST_ESTIMATORS["multigene"], FAST_ESTIMATORS["efs"]]


@pytest.fixture(params=FAST_ESTIMATORS)
def estimator(request):
    return clone(FAST_ESTIMATORS[request.param])


def create_data(row_count=120, seed=0, noise=0.0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(1, 3, (row_count, 3))
    return X, X[:, 0] * X[:, 1] + np.sin(X[:, 2]) + rng.normal(0, noise, row_count)


def get_expected_failures(estimator):
    if not isinstance(estimator, wn.MultiGeneRegressor):
        return {}
    reason = "Weights and repeated rows differ by rounding, which decides tournaments between equal fits."
    return {"check_sample_weight_equivalence_on_dense_data": reason}


@parametrize_with_checks(list(FAST_ESTIMATORS.values()), expected_failed_checks=get_expected_failures)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_grid_search_over_pipelines_runs_on_two_processes():
    pipeline = make_pipeline(StandardScaler(), FAST_ESTIMATORS["efs"])
    seeded = [
        clone(estimator).set_params(random_state=seed) for estimator in STOCHASTIC_ESTIMATORS for seed in range(5)
    ]
    search = GridSearchCV(pipeline, {"efsregressor": [*seeded, FAST_ESTIMATORS["ffx"]]}, cv=2, n_jobs=2).fit(
        *create_data()
    )
    *stochastic_scores, ffx_score = search.cv_results_["mean_test_score"]
    assert np.median(np.reshape(stochastic_scores, (len(STOCHASTIC_ESTIMATORS), -1)), axis=1).min() > 0.95
    assert min(stochastic_scores) > 0.9 and ffx_score > 0.95 and search.best_score_ > 0.99


@pytest.mark.parametrize("labels", [["lambda", "my col", "sin"], [10, 20, 30], ["N", 7, ("a", "b")]])
def test_sympy_formula_matches_predict_for_any_column_name(estimator, labels):
    X, y = create_data()
    table = pd.DataFrame(X, columns=pd.Index(labels, tupleize_cols=False))
    model = estimator.fit(table, y).model_
    assert {symbol.name for symbol in model.sympy().free_symbols} == set(map(str, labels))
    extrapolation_table = 3 * table - 2  # Clipping and floors are active here.
    safe_symbols = sympy.symbols("a b c")  # lambdify would confuse the column sin with the function.
    formula = sympy.lambdify(safe_symbols, model.sympy().xreplace(dict(zip(model.symbols, safe_symbols))))
    np.testing.assert_allclose(
        formula(*extrapolation_table.to_numpy().T), estimator.predict(extrapolation_table), rtol=1e-7
    )


def test_sample_weight_determines_which_rows_are_fitted(estimator):
    X, y = create_data(200)
    corrupted = np.where(np.arange(200) < 100, y, -y)
    assert estimator.fit(X, corrupted, np.repeat([1, 1e-6], 100)).score(X, y) > 0.95
    assert estimator.fit(X, corrupted, np.repeat([1e-6, 1], 100)).score(X, -y) > 0.95
    assert estimator.fit(X, corrupted, np.repeat([1, 0], 100)).model_ == clone(estimator).fit(X[:100], y[:100]).model_


@pytest.mark.parametrize("name", ["ffx", "efs"])
def test_integer_weight_equals_repeated_row(name):
    estimator = clone(FAST_ESTIMATORS[name])
    X, y = create_data(noise=0.1)
    counts = np.random.default_rng(1).integers(1, 4, len(y))
    repeated = clone(estimator).fit(X.repeat(counts, axis=0), y.repeat(counts))
    estimator.fit(X, y, counts)
    np.testing.assert_allclose(estimator.predict(X), repeated.predict(X), rtol=1e-4)


def test_pick_selects_any_front_member(estimator):
    X, y = create_data(30, noise=0.5)
    X_valid, y_valid = create_data(seed=1)
    front = estimator.fit(X, y).front_
    scores = front.scores
    assert len(front) > 2 and estimator.model_ == front.pick()
    np.testing.assert_allclose(scores["error"], front.errors(X, y))
    np.testing.assert_array_equal(estimator.pick(2).predict(X), front[2].predict(X))
    assert estimator.pick(X=X_valid, y=y_valid).model_ == front.best(X_valid, y_valid) != front[0]
    limit = 0.9 * scores["wn"][0]
    assert estimator.pick(max_wn=limit).model_ == front[int(np.argmax(scores["wn"] <= limit))]
    assert estimator.pick(max_size=1).predict(X) == pytest.approx(y.mean())
    assert pickle.loads(pickle.dumps(estimator)).pick().model_ == front[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"index": 999}, "index"),
        ({"max_size": 0}, "No model"),
        ({"y": [1]}, "both"),
        ({"index": 0, "max_wn": 1}, "either"),
    ],
)
def test_invalid_pick_raises_with_cause(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        clone(FAST_ESTIMATORS["efs"]).fit(*create_data()).pick(**arguments)


def test_fit_tolerates_collinear_and_constant_columns(estimator):
    def add_redundant_columns(X):
        return np.column_stack([X, X[:, 0] + 2 * X[:, 1], X[:, 0], np.full(len(X), 0.1)])

    X, y = create_data(noise=0.05)
    X_test, y_test = create_data(seed=1)
    assert estimator.fit(add_redundant_columns(X), y).score(add_redundant_columns(X_test), y_test) > 0.97


@pytest.mark.parametrize("value", [0.0, 0.1, -3e12])
def test_constant_target_gives_constant_model(estimator, value):
    assert estimator.fit(create_data()[0], np.full(120, value)).model_.tokens == (value,)


def test_constant_inputs_give_target_mean(estimator):
    assert estimator.fit([[1, 2]] * 4, [1, 2, 3, 6]).model_.tokens == (3.0,)


@pytest.mark.parametrize(
    "estimator", [wn.MultiGeneRegressor(random_state=0), wn.FFXRegressor(), wn.EFSRegressor(random_state=0)]
)
def test_fit_handles_more_inputs_than_rows(estimator):
    X, X_test = np.random.default_rng(0).normal(size=(2, 25, 40))
    assert estimator.fit(X, 3 * X[:, 7]).score(X_test, 3 * X_test[:, 7]) > 0.8


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1e12, 0), (1, 1e6)])
def test_score_is_invariant_to_target_units(estimator, scale, offset):
    X, y = create_data()
    assert estimator.fit(X, scale * y + offset).score(X, scale * y + offset) > 0.98


@pytest.mark.parametrize("seed", range(3))
def test_predictions_are_finite_throughout_the_training_ranges(estimator, seed):
    X = np.random.default_rng(seed).uniform(-1, 1, (60, 2))
    estimator.fit(X, X[:, 0] / X[:, 1] + np.log(np.abs(X[:, 0])))  # The target has poles.
    grid_values = [[low, high, 0, 1e-300, -1e-5, 1e-5, 0.5] for low, high in zip(X.min(axis=0), X.max(axis=0))]
    for model in estimator.front_:
        assert np.isfinite(model.bounds()).all()
        assert np.isfinite(model.predict(list(itertools.product(*grid_values)))).all()


@pytest.mark.parametrize("estimator", STOCHASTIC_ESTIMATORS)
def test_random_state_determines_fit_and_preserves_global_state(estimator):
    def fit_model(caller_seed, random_state):
        random.seed(caller_seed)
        initial_states = random.getstate(), np.random.get_state()[1].tolist()
        model = clone(estimator).set_params(random_state=random_state).fit(*create_data()).model_
        assert (random.getstate(), np.random.get_state()[1].tolist()) == initial_states
        return model

    assert fit_model(1, 0) == fit_model(2, 0) != fit_model(1, 1)


@pytest.mark.parametrize("estimator", STOCHASTIC_ESTIMATORS)
def test_max_time_overrides_generation_limit(estimator):
    default_generation_count = clone(estimator).fit(*create_data()).n_generations_
    start = time.monotonic()
    timed = clone(estimator).set_params(max_time=0.5).fit(*create_data())
    assert 0.5 <= time.monotonic() - start < 3 and timed.n_generations_ > default_generation_count


@pytest.mark.parametrize(
    ("name", "parameter", "value"),
    [
        ("multigene", "functions", "GPTIPS2"),
        ("multigene", "max_genes", 0),
        ("multigene", "elite_fraction", 1),
        ("multigene", "max_time", 0),
        ("ffx", "families", "hinges"),
        ("ffx", "max_bases", 2.5),
        ("efs", "max_correlation", 95),
        ("efs", "max_time", "1 min"),
    ],
)
def test_invalid_parameter_is_named_in_error(name, parameter, value):
    with pytest.raises((ValueError, TypeError), match=parameter):
        clone(FAST_ESTIMATORS[name]).set_params(**{parameter: value}).fit(*create_data())


@pytest.mark.parametrize("weights", [[1, 2], -np.ones(120), np.zeros(120), np.full(120, np.nan)])
def test_invalid_sample_weight_raises(weights):
    with pytest.raises(ValueError, match="sample_weight"):
        clone(FAST_ESTIMATORS["ffx"]).fit(*create_data(), weights)


def test_target_whose_square_overflows_raises():
    X, y = create_data()
    with pytest.raises(ValueError, match="y has values beyond"):
        clone(FAST_ESTIMATORS["ffx"]).fit(X, 1e200 * y)


def patch_with_sigint(monkeypatch, owner, method, call_number):
    original = getattr(owner, method)
    call_counter = itertools.count(1)

    def call_with_sigint(*arguments):
        if next(call_counter) == call_number:
            signal.raise_signal(signal.SIGINT)
        return original(*arguments)

    monkeypatch.setattr(owner, method, call_with_sigint)


@pytest.mark.parametrize(
    ("name", "owner", "method", "call_number"),
    [
        ("multigene", wn.MultiGeneRegressor, "_create_offspring", 5),
        ("multigene", wn.GeneEvaluator, "model", 2),
        ("efs", FeaturePopulation, "run_generation", 8),
        ("ffx", ElasticNetPath, "_compute_moments", 3),
    ],
)
def test_ctrl_c_keeps_best_model(monkeypatch, name, owner, method, call_number):
    patch_with_sigint(monkeypatch, owner, method, call_number)
    try:
        estimator = clone(FAST_ESTIMATORS[name]).fit(*create_data())
    except KeyboardInterrupt:
        pytest.fail("KeyboardInterrupt propagated from fit.")
    assert estimator.score(*create_data(seed=1)) > 0.9
    assert name == "ffx" or method == "model" or estimator.n_generations_ == call_number


def test_front_deduplicates_formulas_with_nearly_equal_constants():
    x = np.linspace(1, 3, 20)[:, None]
    data = Dataset(x, 2 * x[:, 0] ** 1.5 + np.resize([-0.1, 0.1], 20))
    # A smaller coefficient gives a higher error and a lower WN score, so none of these dominates another.
    texts = ["1.9*x**1.4", "1.8999999*x**1.4", "1.5*x**1.4", "1.4999999*x**1.4"]
    models = [wn.Model.from_text(text, "x") for text in texts]
    criterion = Criterion(data, LOSSES["rmse"], create_scorer(data))
    front = wn.Front.from_models(models, criterion, pick=1)
    assert list(map(str, front)) == texts[1:3] and front.pick() is models[1]


@pytest.mark.parametrize(
    "estimator",
    [
        wn.WNRegressor(max_steps=300, random_state=0),
        wn.WNRegressor(form="a*f(x0) + x1", max_steps=50, random_state=0),
        wn.MultiGeneRegressor(generations=3, random_state=0),
        wn.EFSRegressor(patience=1, random_state=0),
    ],
)
def test_fit_neither_seeds_nor_draws_from_the_global_generators(estimator, monkeypatch):
    X = np.random.default_rng(0).uniform(1, 5, (40, 2))
    python_state = random.getstate()
    numpy_state = np.random.get_state()[1].copy()
    for owner, name in [(GLOBAL_RNG, "seed"), (GLOBAL_RNG, "setstate"), (np.random, "seed"), (np.random, "set_state")]:
        monkeypatch.setattr(owner, name, lambda *_, name=name: pytest.fail(f"fit called {name}"))
    estimator.fit(X, X[:, 0] * np.sin(X[:, 1]) + X[::-1, 0] / 10)
    assert random.getstate() == python_state
    np.testing.assert_array_equal(np.random.get_state()[1], numpy_state)
