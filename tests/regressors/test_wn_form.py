import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import curve_fit

import deap_wn as wn

ARRHENIUS = "p*exp(-E/T)*f(v)"


def create_table(row_count=120, seed=0):
    rng = np.random.default_rng(seed)
    ranges = {"T": (300, 600), "v": (0.2, 5), "x": (-3, 3), "y": (1, 4), "z": (1, 3)}
    return pd.DataFrame({name: rng.uniform(*limits, row_count) for name, limits in ranges.items()})


X = create_table()
X_TEST = create_table(seed=1)


def compute_rate(table):
    return 3000 * np.exp(-2500 / table["T"]) * table.v**2 / (1 + table.v)


def add_noise(y, noise_fraction):
    return y + noise_fraction * y.std() * np.random.default_rng(2).normal(size=len(y))


def fit_regressor(form, y, X=X, **options):
    return wn.WNRegressor(form=form, **{"random_state": 0, **options}).fit(X, y)


GROUND_TRUTHS = {
    ARRHENIUS: (compute_rate, {"p": 3000, "E": 2500}),
    "f(x) + g(y)": (lambda table: np.sin(2 * table.x) + 1.5 * np.log(table.y), {}),
    "a*x + f(y/z)": (lambda table: 0.7 * table.x + 3 * np.exp(-1.3 * table.y / table.z), {"a": 0.7}),
    "1/(1 + exp(-f(x)))": (lambda table: 1 / (1 + np.exp(2.5 - 1.2 * table.x**2)), {}),
    "f(y) - f(z)": (lambda table: 2.3 * table.y / (1 + table.y) - 2.3 * table.z / (1 + table.z), {}),
    "f(x)*g(y)": (lambda table: np.sin(2 * table.x) * np.exp(-0.8 * table.y), {}),
    "a*x + f(y, z)": (lambda table: 1.7 * table.x + 2.2 * table.y**2 / table.z, {"a": 1.7}),
    "f(y/z**n)": (lambda table: np.tanh(0.8 * table.y / table.z**1.37), {"n": 1.37}),
    "A*sin(w*v) + f(x)": (lambda table: 0.3 * np.sin(4.3 * table.v) + 4 * np.cos(2 * table.x), {"A": 0.3, "w": 4.3}),
}


@pytest.mark.parametrize("form", GROUND_TRUTHS)
def test_ground_truth_and_named_constants_are_recovered(form):
    ground_truth, constants = GROUND_TRUTHS[form]
    fitted = fit_regressor(form, ground_truth(X))
    np.testing.assert_allclose(fitted.predict(X_TEST), ground_truth(X_TEST), rtol=1e-7, atol=1e-9)
    assert fitted.constants_.value[list(constants)].to_dict() == pytest.approx(constants)
    assert fitted.model_.n_nodes <= 16 and fitted.pole_free_


@pytest.mark.parametrize("form", list(GROUND_TRUTHS)[:5])
def test_noisy_fit_error_is_below_noise_level(form):
    ground_truth = GROUND_TRUTHS[form][0]
    fitted = fit_regressor(form, add_noise(ground_truth(X), 0.02), max_steps=600)
    assert np.std(fitted.predict(X_TEST) - ground_truth(X_TEST)) < 0.01 * ground_truth(X).std()


@pytest.fixture(scope="module")
def arrhenius_regressor():
    return fit_regressor(ARRHENIUS, add_noise(compute_rate(X), 0.02), max_steps=400)


def test_every_front_member_matches_form(arrhenius_regressor):
    fitted = pickle.loads(pickle.dumps(arrhenius_regressor))
    assert len(fitted.front_) > 3
    for index in range(len(fitted.front_)):
        p, energy = fitted.pick(index).constants_.value[["p", "E"]]
        f = fitted.unknown_functions_["f"]
        np.testing.assert_allclose(fitted.predict(X_TEST), p * np.exp(-energy / X_TEST["T"]) * f.predict(X_TEST[["v"]]))
        assert fitted.pole_free_


@pytest.mark.parametrize("seed", range(3))
def test_standard_errors_match_instantiated_form(seed):
    y = add_noise(compute_rate(X), 0.02)
    regressor = fit_regressor(ARRHENIUS, y, max_steps=400, loss="squared", random_state=seed)
    constants = regressor.constants_
    model = wn.Model.from_text(regressor.form_, [*X, *constants.index])

    def evaluate_formula(_, *values):
        return model(X.assign(**dict(zip(constants.index, values))))

    values, covariance = curve_fit(evaluate_formula, None, y, constants.value)
    rounding_offsets = constants.value - values  # Zero unless a constant was snapped.
    assert (abs(rounding_offsets) < constants.standard_error / 2).all()
    expected_errors = np.hypot(np.sqrt(covariance.diagonal()), rounding_offsets)
    np.testing.assert_allclose(constants.standard_error, expected_errors, rtol=0.02)
    assert abs(constants.value["E"] - 2500) < 3 * constants.standard_error["E"]


@pytest.mark.parametrize(
    "form, ground_truth, constants",
    [
        ("a + f(y)", lambda table: 4.2 + 1.3 * np.log(table.y), {"a": 4.2, "c0": 1.3}),
        ("a*f(k*y)", lambda table: 4.2 * np.exp(-1.3 * table.y), {"a": 4.2, "k": -1.3}),
        ("a*exp(f(y))", lambda table: 4.2 * np.exp(-0.37 * table.y**2), {"a": 4.2, "c0": -0.37}),
    ],
)
def test_named_constant_absorbs_redundant_slot_constant(form, ground_truth, constants):
    fitted_constants = fit_regressor(form, ground_truth(X)).constants_
    assert fitted_constants.value.abs().to_dict() == pytest.approx(
        {name: abs(value) for name, value in constants.items()}
    )
    assert np.isfinite(fitted_constants.standard_error).all()


def test_form_without_slots_matches_formula_regressor():
    x = np.linspace(0.1, 5, 40)[:, None]
    y = add_noise(2.5 * (1 - np.exp(-0.7 * x[:, 0])), 0.05)
    form = "b1*(1 - exp(-b2*x))"
    fitted = fit_regressor(form, y, x, loss="squared")
    reference = wn.FormulaRegressor(form).fit(x, y)
    pd.testing.assert_frame_equal(fitted.constants_, reference.constants_, rtol=1e-5)
    np.testing.assert_allclose(fitted.predict_interval(x), reference.predict_interval(x), rtol=1e-5)
    assert len(fitted.front_) == 1 and fitted.unknown_functions_ == {}


def test_pole_in_form_is_preserved():
    y = 2 / (X.x - 0.31) + np.sqrt(X.y)
    fitted = fit_regressor("a/(x - b) + f(y)", y)
    assert fitted.constants_.value[["a", "b"]].tolist() == pytest.approx([2, 0.31])


def test_slot_adds_no_pole_in_domain():
    table = X[["x", "y"]]
    fitted = fit_regressor(
        "a*x + f(y)", table.x + 1 / (4.5 - table.y), table, domain=([-3, 1], [3, 6]), loss="squared", max_steps=300
    )
    assert all(np.isfinite(model.bounds([-3, 1], [3, 6])).all() for model in fitted.front_)


def test_multiplicative_noise_selects_relative_loss():
    y = compute_rate(X) * np.exp(0.02 * np.random.default_rng(3).normal(size=len(X)))
    fitted = fit_regressor(ARRHENIUS, y, max_steps=600)
    assert fitted.loss_ == "relative"
    np.testing.assert_allclose(fitted.predict(X), compute_rate(X), rtol=0.04)


@pytest.mark.filterwarnings("ignore:The target has outliers")
@pytest.mark.parametrize("loss", ["auto", "cauchy", "mae"])
def test_fit_is_robust_to_outliers(loss):
    y = add_noise(0.7 * X.x + np.log(X.y), 0.01)
    y[[5, 17]] += 9
    fitted = fit_regressor("a*x + f(y)", y, loss=loss, max_steps=300)
    np.testing.assert_allclose(fitted.predict(X_TEST), 0.7 * X_TEST.x + np.log(X_TEST.y), atol=0.03)
    assert fitted.outliers_.tolist() == ([5, 17] if loss == "auto" else [])


def test_large_table_is_fitted_on_all_rows():
    table = create_table(7000)
    y = add_noise(0.7 * table.x + 1.9 * table.y**2, 0.05)
    fitted = fit_regressor("a*x + f(y)", y, table, max_steps=100, functions=["add", "mul", "square"])
    assert abs(np.dot(fitted.predict(table) - y, table.x)) < 1e-6 * len(table)


def test_warm_start_continues_only_with_same_form(arrhenius_regressor):
    fitted = pickle.loads(pickle.dumps(arrhenius_regressor))
    y = add_noise(compute_rate(X), 0.02)
    fitted.set_params(warm_start=True, max_steps=1).fit(X, y)
    assert fitted.n_steps_ == arrhenius_regressor.n_steps_ + 1
    assert fitted.score(X, y) == pytest.approx(arrhenius_regressor.score(X, y), abs=1e-4)
    with pytest.raises(ValueError, match="warm_start needs the form"):
        fitted.set_params(form="p*f(v, T)").fit(X, y)


def test_limits_apply_to_complete_formula():
    fitted = fit_regressor(
        "f(x) + g(y/z)", add_noise(np.sin(2 * X.x) + np.log(X.y / X.z), 0.1), max_size=17, max_steps=300
    )
    assert max(model.n_nodes for model in fitted.front_) <= 17 and fitted.n_steps_ == 300
    assert fit_regressor(ARRHENIUS, add_noise(compute_rate(X), 0.1), max_time=1e-3).constants_.value[
        "E"
    ] == pytest.approx(2500, rel=0.1)


def test_slot_of_constant_column_needs_no_search():
    fitted = fit_regressor("a*x + f(z)", add_noise(2 * X.x + 3.3, 0.01), X.assign(z=1.5))
    assert fitted.n_steps_ == 0
    assert fitted.constants_.value.tolist() == pytest.approx([2, 3.3], rel=0.01)


@pytest.mark.parametrize("y", [0 * X.x, 0 * X.x + 2.5])
def test_constant_target_is_fitted(y):
    np.testing.assert_allclose(fit_regressor("a*f(x)*g(k*y)", y, max_steps=50).predict(X_TEST), y, atol=1e-9)


@pytest.mark.parametrize(
    "form, hint",
    [
        ("sqr(y)", "Did you mean 'sqrt'"),
        ("Exp(y)*f(z)", "read as the built-in 'exp'"),
        ("lgamma(y)", "put that in functions"),
        ("f(y)/Temprature", "Did you mean 'temperature'"),
    ],
)
def test_misspelled_name_warns(form, hint):
    with pytest.warns(UserWarning, match=hint):
        fit_regressor(form, X.y, X.rename(columns={"T": "temperature"}), max_steps=1)


@pytest.mark.parametrize(
    "form, options, cause",
    [
        ("a*x(1 - y)", {}, "calls 'x', which is an input"),
        ("a(x) + a", {}, "calls 'a', which is a constant"),
        ("f(x) + f(x, y)", {}, "f takes 1 arguments, not 2"),
        ("x + f()", {}, "Cannot read the formula"),
        ("a*f(speed)", {}, "uses none of the inputs"),
        ("log(x)*f(y)", {}, "finite on every row"),
        (ARRHENIUS, {"max_size": 5}, "form needs 9 nodes"),
        (ARRHENIUS, {"initial_formula": "v"}, "cannot be combined with initial_formula"),
    ],
)
def test_invalid_form_raises_before_search(form, options, cause):
    with pytest.raises(ValueError, match=cause):
        fit_regressor(form, X.y, callback=pytest.fail, **options)
