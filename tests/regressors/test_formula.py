import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import curve_fit, least_squares
from sklearn.utils.estimator_checks import parametrize_with_checks

import deap_wn as wn


def create_data(formula, true_constants, x, noise=0.02):
    X = pd.DataFrame({"x": x})
    exact = wn.Model.from_text(formula, ["x", *true_constants]).predict(X.assign(**true_constants))
    return X, exact + noise * exact.std() * np.random.default_rng(0).normal(size=len(x))


@parametrize_with_checks([wn.FormulaRegressor("a*x0 + b"), wn.FormulaRegressor("a*tanh(k*x0)", bounds={"k": (0.5, 2)})])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("formula", "true_constants", "x"),
    [
        ("A*exp(-E/(8.314*x))", {"A": 1e13, "E": 9e4}, np.linspace(300, 400, 100)),
        ("lo + (hi - lo)/(1 + (K/x)^n)", {"lo": 100, "hi": 5e3, "K": 3e-8, "n": 1.7}, np.geomspace(1e-10, 1e-4, 40)),
        ("a*g^2/((x - m)^2 + g^2)", {"a": 2e-12, "g": 1e5, "m": 1.0003e10}, np.linspace(9.99e9, 1.001e10, 300)),
        ("A*sin(w*x + p) + c", {"A": 5, "w": 7e3, "p": -2, "c": 280}, np.linspace(0, 0.05, 20_000)),
        ("A*sin(p + 2*pi*x/T)", {"A": 2, "p": -2.1, "T": 4.7}, np.arange(12.0)),
        ("4*eps*((s/x)^12 - (s/x)^6)", {"eps": 1.6e-21, "s": 3.4e-10}, np.linspace(3.2e-10, 9e-10, 30)),
        ("1 - e^(-(x/s)^k)", {"s": 4e5, "k": 3.1}, np.geomspace(1e3, 1e7, 50)),
        ("a - arctan(b/(x - c))/pi", {"a": 0.2, "b": 1200, "c": -180}, np.linspace(-5000, -400, 25)),
        ("A*(Tc - x)^beta", {"A": 3, "Tc": 1043, "beta": 0.36}, np.linspace(600, 1040, 50)),
        ("exp(a + b*x)", {"a": -46, "b": 1e-5}, np.linspace(1e5, 5e5, 30)),
        ("a + b*x", {"a": -5.1e9, "b": 3}, 1.7e9 + np.arange(60.0)),
    ],
)
def test_constants_are_found_without_initial_values_at_any_scale(formula, true_constants, x):
    constants = wn.FormulaRegressor(formula).fit(*create_data(formula, true_constants, x)).constants_
    assert list(constants.index) == list(true_constants)
    assert (abs(constants.value - pd.Series(true_constants)) < 4 * constants.standard_error).all()
    assert (constants.standard_error < 0.5 * abs(constants.value)).all()


@pytest.mark.parametrize(
    ("formula", "true_constants"), [("sqrt(D*x)", {"D": 3}), ("a*exp(-(x/s)^b)", {"a": 3, "s": 2, "b": 0.6})]
)
def test_fit_tolerates_row_with_undefined_derivative(formula, true_constants):
    regressor = wn.FormulaRegressor(formula).fit(*create_data(formula, true_constants, np.linspace(0, 5, 30), noise=0))
    assert_allclose(regressor.constants_.value, list(true_constants.values()), rtol=1e-10)


def test_term_whose_square_overflows_is_fitted():
    years = np.arange(1971.0, 2020)[:, None]
    regressor = wn.FormulaRegressor("a*exp(k*x)").fit(years, np.exp(0.34 * (years[:, 0] - 1971)))
    assert regressor.constants_.value["k"] == pytest.approx(0.34)


@pytest.mark.parametrize("weighting", ["equal", "sample_weight", "sigma"])
def test_values_and_standard_errors_match_curve_fit(weighting):
    X, y = create_data("a*b*x/(1 + b*x)", {"a": 400, "b": 0.3}, np.linspace(1, 20, 15))
    sigma = np.ones(15) if weighting == "equal" else np.linspace(0.5, 5, 15)
    options = {"equal": {}, "sample_weight": {"sample_weight": 7 / sigma**2}, "sigma": {"sigma": sigma}}[weighting]
    regressor = wn.FormulaRegressor("a*b*x/(1 + b*x)").fit(X, y, **options)
    values, covariance = curve_fit(
        lambda x, a, b: a * b * x / (1 + b * x), X.x, y, [400, 1], sigma, weighting == "sigma"
    )
    assert_allclose(regressor.constants_, np.column_stack([values, np.sqrt(covariance.diagonal())]), rtol=1e-4)


@pytest.mark.parametrize("bounds", [{"k": (None, 0.5)}, {"a": (0, 2.5)}, {"c": (1.2, None), "k": (0.1, 0.7)}])
def test_bounded_optimum_matches_scipy(bounds):
    X, y = create_data("a*exp(-k*x) + c", {"a": 3, "k": 0.8, "c": 1}, np.linspace(0, 5, 40))
    limits = np.array([bounds.get(name, (None, None)) for name in "akc"], float).T
    limits = np.where(np.isnan(limits), [[-np.inf], [np.inf]], limits)
    reference = least_squares(lambda v: v[0] * np.exp(-v[1] * X.x) + v[2] - y, [2, 0.4, 1.5], bounds=limits, ftol=1e-14)
    regressor = wn.FormulaRegressor("a*exp(-k*x) + c", bounds=bounds).fit(X, y)
    assert_allclose(regressor.constants_.value, reference.x, rtol=1e-5)


@pytest.mark.parametrize("initial", [{"j": 0.4, "k": 4}, {"j": 4, "k": 0.4}, {"j": 4}, {"k": 4}])
def test_initial_values_select_among_equal_optima(initial):
    formula = "a*exp(-j*x) + b*exp(-k*x)"
    data = create_data(formula, {"a": 1, "j": 0.5, "b": 2, "k": 3}, np.linspace(0, 6, 60), noise=0)
    values = wn.FormulaRegressor(formula, initial=initial).fit(*data).constants_.value
    assert_allclose(values[list(initial)], [3 if start > 1 else 0.5 for start in initial.values()])


def test_infeasible_initial_value_is_overridden():
    data = create_data("a*ln(x - b)", {"a": 2, "b": 0.9}, np.linspace(1, 3, 20), noise=0)
    assert_allclose(wn.FormulaRegressor("a*ln(x - b)", initial={"b": 50}).fit(*data).constants_.value, [2, 0.9])


def test_form_is_preserved_despite_poor_fit_and_poles():
    x = np.linspace(-1, 1, 20)
    regressor = wn.FormulaRegressor("a/x + 1*sqrt(x + 2) + 0*x").fit(x[:, None], np.cos(9 * x))
    (a,) = regressor.constants_.value
    x_new = np.array([1e-9, 1e6, -3])
    assert regressor.form_ == regressor.formula and list(regressor.front_) == [regressor.model_]
    with np.errstate(invalid="ignore"):
        assert_allclose(regressor.predict(x_new[:, None]), a / x_new + np.sqrt(x_new + 2))


def test_unidentifiable_constants_have_infinite_errors_but_finite_intervals():
    X, y = create_data("a*x + c", {"a": 6, "c": 1}, np.arange(10.0))
    redundant, identifiable = (wn.FormulaRegressor(formula).fit(X, y) for formula in ("a*b*x + c", "a*x + c"))
    assert_allclose(redundant.constants_.standard_error, [np.inf, np.inf, identifiable.constants_.standard_error["c"]])
    assert_allclose(redundant.predict_interval(X), identifiable.predict_interval(X))


def test_formula_without_constants_has_chi_square():
    regressor = wn.FormulaRegressor("2*x").fit([[1], [2]], [2.1, 3.7], sigma=0.1)
    assert regressor.constants_.empty and regressor.reduced_chi_square_ == pytest.approx(5)


def test_constants_inside_custom_function_are_fitted():
    def bump(u):
        return 1 / (1 + u**4)

    x = np.linspace(0, 100, 50)
    regressor = wn.FormulaRegressor("a*bump((x - x0)/s)", functions=[bump]).fit(x[:, None], 3 * bump((x - 61) / 7))
    assert_allclose(regressor.constants_.value, [3, 61, 7])


def test_pickle_references_no_internal_modules():
    X, y = create_data("a*x^p", {"a": 2, "p": 1.5}, np.arange(1.0, 9))
    regressor = wn.FormulaRegressor("a*x^p").fit(X, y)
    stored = pickle.dumps(regressor)
    assert b"deap_wn.regressors" not in stored and b"deap_wn.f" not in stored
    assert pickle.loads(stored).constants_.equals(regressor.constants_)


TABLE = pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (9, 4)), columns=["temperature", "P", "mass (kg)", "v"])


@pytest.mark.parametrize(
    ("formula", "suggestion"),
    [
        ("a*v + temprature", "temperature"),
        ("a*v*p", "P"),
        ("v/mass", r"mass \(kg\)"),
        ("temperature*tempreature", "te"),
    ],
)
def test_misspelled_column_warns(formula, suggestion):
    with pytest.warns(UserWarning, match=f"Did you mean '{suggestion}"):
        wn.FormulaRegressor(formula).fit(TABLE, TABLE.v)


def test_one_based_column_name_warns():
    with pytest.warns(UserWarning, match="'x2' is not a column.*'x0'"):
        wn.FormulaRegressor("a*x1 + b*x2").fit(TABLE.to_numpy()[:, :2], TABLE.v)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("formula", "initial"), [("V*v/(K + v)", None), ("temperature - temperature_0", None), ("p*v", {"p": 1})]
)
def test_intended_constant_does_not_warn(formula, initial):
    wn.FormulaRegressor(formula, initial=initial).fit(TABLE, TABLE.v)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("a*x + b", {}, "none of the inputs.*temperature"),
        ("a*expo(v)", {}, "expo"),
        (None, {}, "string"),
        ("a*log(-v)", {}, "finite on every row"),
        ("+".join(f"b{n}*v^{n}" for n in range(10)), {}, "10 constants need"),
        ("+".join(["a*v"] * 200), {}, "nodes"),
        ("a*v", {"initial": [1]}, "dict"),
        ("a*v", {"initial": {"b": 1}}, r"initial has \['b'\]"),
        ("a*v", {"initial": {"a": np.nan}}, "finite"),
        ("a*v", {"initial": {"a": 3}, "bounds": {"a": (0, 1)}}, "from 0 to 1"),
        ("a*v", {"bounds": {"a": (1, 0)}}, "low below high"),
        ("a*v", {"bounds": {"a": 1}}, r"\(low, high\)"),
    ],
)
def test_invalid_options_raise_with_cause(formula, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        wn.FormulaRegressor(formula, **options).fit(TABLE, TABLE.v)
