"""`WNRegressor`'s options combine, because they are all parts of one `Problem`."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import deap_wn as wn

OPTION_NAMES = ("form", "groups", "constraints", "warm_start", "loss")
COMBINATIONS = [names for count in range(6) for names in itertools.combinations(OPTION_NAMES, count)]
AMPLITUDES = {"east": 2.0, "north": 3.5, "west": 6.0}
NOISE_STD = 0.02
STEP_COUNT = 120


def create_data(has_groups, seed, row_count=90):
    """Return inputs, noisy targets and exact targets of ``A*exp(-0.7*t)*sqrt(v)``."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"t": rng.uniform(0, 3, row_count), "v": rng.uniform(1, 4, row_count)})
    amplitude = 3.5
    if has_groups:
        X.insert(1, "site", np.resize(list(AMPLITUDES), row_count))
        amplitude = X.site.map(AMPLITUDES)
    expected = (amplitude * np.exp(-0.7 * X.t) * np.sqrt(X.v)).to_numpy()
    return X, rng.normal(expected, NOISE_STD), expected


def compute_test_error(regressor, has_groups):
    X, _, expected = create_data(has_groups, seed=1000)
    return np.sqrt(np.mean(np.square(regressor.predict(X) - expected)))


@pytest.mark.parametrize("names", COMBINATIONS, ids=lambda names: "+".join(names) or "defaults")
def test_every_combination_fits_noisy_ground_truth(names):
    seed = COMBINATIONS.index(names)
    X, y, _ = create_data("groups" in names, seed)
    regressor = wn.WNRegressor(max_steps=STEP_COUNT, warm_start="warm_start" in names, random_state=seed)
    if "form" in names:
        regressor.set_params(form="A*exp(-k*t)*f(v)")
    if "constraints" in names:
        regressor.set_params(monotonic_cst={"t": -1, "v": 1}, output_range=(0, 20))
    if "loss" in names:
        regressor.set_params(loss="cauchy")
    if "groups" in names:
        regressor.set_params(max_steps=3 * STEP_COUNT)
    regressor.fit(X, y)
    if "warm_start" in names:
        previous_step_count = regressor.n_steps_
        regressor = pickle.loads(pickle.dumps(regressor)).set_params(max_steps=1).fit(X, y)
        assert regressor.n_steps_ == previous_step_count + 1

    assert compute_test_error(regressor, "groups" in names) < NOISE_STD
    assert regressor.loss_ == "cauchy" or "loss" not in names
    assert ("[site]" in regressor.form_) == ("groups" in names)
    if "form" in names:
        assert regressor.constants_.value["k"] == pytest.approx(0.7, rel=0.02)
    if "constraints" in names:
        for model in regressor.front_:
            assert (model.predict(X.assign(t=0.5)) >= model.predict(X.assign(t=2.5))).all()
            assert (model.predict(X.assign(v=1.5)) <= model.predict(X.assign(v=3.5))).all()
            remote_predictions = model.predict(X.assign(t=-30.0))
            assert ((remote_predictions >= 0) & (remote_predictions <= 20)).all()


@pytest.mark.parametrize("has_groups", [False, True])
@pytest.mark.parametrize("options", [{}, {"monotonic_cst": {"t": -1}, "output_range": (0, 20), "loss": "cauchy"}])
def test_initial_formula_is_refitted_with_other_options(has_groups, options):
    X, y, _ = create_data(has_groups, seed=0)
    regressor = wn.WNRegressor(initial_formula="3*exp(-0.5*t)*sqrt(v)", max_steps=1, random_state=0, **options)
    assert compute_test_error(regressor.fit(X, y), has_groups) < NOISE_STD


@pytest.mark.parametrize("seed", range(2))
def test_unknown_function_has_per_level_parameter(seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"site": np.resize(list(AMPLITUDES), 90), "x": rng.normal(size=90), "t": rng.uniform(0, 3, 90)})
    y = rng.normal(1.3 * X.x + X.site.map(AMPLITUDES) * np.exp(-0.7 * X.t), NOISE_STD)
    regressor = wn.WNRegressor(form="a*x + f(t)", max_steps=480, random_state=seed).fit(X, y)
    function = pickle.loads(pickle.dumps(regressor)).unknown_functions_["f"]
    assert function.names == ("t", "site")
    assert_allclose(regressor.constants_.value["a"] * X.x + function.predict(X[["t", "site"]]), regressor.predict(X))
    assert_allclose(function.predict(X[["t", "site"]].assign(t=0.0)), X.site.map(AMPLITUDES), atol=0.05)


@pytest.mark.parametrize("form", [None, "A*exp(-k*t)*f(v)"])
def test_warm_start_matches_levels_by_name(form):
    X, y, _ = create_data(True, seed=0)
    is_old = (X.site != "east").to_numpy()
    regressor = wn.WNRegressor(form=form, max_steps=360, warm_start=True, random_state=0).fit(X[is_old], y[is_old])
    regressor.set_params(max_steps=1).fit(X, y)
    assert compute_test_error(regressor, True) < NOISE_STD


def test_form_contradicting_monotonic_cst_raises_before_search():
    X, y, _ = create_data(False, seed=0)
    regressor = wn.WNRegressor(form="A*exp(-k*t)*f(v)", monotonic_cst={"t": 1}, callback=pytest.fail)
    with pytest.raises(ValueError, match="could be proved to satisfy monotonic_cst"):
        regressor.fit(X, y)
