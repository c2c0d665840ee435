"""`FormulaRegressor` on forms that gradient steps alone do not fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import deap_wn as wn
from deap_wn.fitting import form_search

YEARS = np.arange(1980.0, 2020.0)[:, None]


def generate_growth(rate):
    return 5 * np.exp(rate * (YEARS[:, 0] - 1980)) * np.random.default_rng(0).normal(1, 0.01, 40)


@pytest.mark.parametrize("rate", [0.02, 0.25, 0.345, -0.25, -0.35])
def test_exponential_of_years_matches_fit_on_shifted_years(rate):
    y = generate_growth(rate)
    actual = wn.FormulaRegressor("a*exp(b*x)").fit(YEARS, y)
    expected = wn.FormulaRegressor("a*exp(b*(x - 1980))").fit(YEARS, y)
    assert_allclose(actual.constants_.loc["b"], expected.constants_.loc["b"], rtol=1e-4)
    assert_allclose(actual.predict_interval(YEARS), expected.predict_interval(YEARS), rtol=1e-3)


@pytest.mark.parametrize("formula", ["a*exp(b*x)", "a*exp(b*x) + c", "a*b**x"])
@pytest.mark.parametrize("rate", [0.4, 0.7, -0.5])
def test_rate_beyond_float64_range_raises_error_with_advice(formula, rate):
    with pytest.raises(ValueError, match="subtract a reference value"):
        wn.FormulaRegressor(formula).fit(YEARS, generate_growth(rate))


@pytest.mark.parametrize(
    "formula, reference",
    [
        ("a*sign(x - b) + c", "15*sign(x - 7.31) + 17"),
        ("a*(sign(x - b) - sign(x - b - w))", "3*(sign(x - 4.1) - sign(x - 9.77))"),
        ("a*floor(x/p)", "2*floor(x/3.3)"),
        ("if_then_else(lt(x, b), a*x, c)", "if_then_else(lt(x, 12.2), 0.5*x, 1)"),
    ],
)
def test_step_function_fits_as_well_as_ground_truth(formula, reference):
    for seed in range(2):
        rng = np.random.default_rng(seed)
        X = rng.uniform(0, 20, (1000, 1))
        signal = wn.Model.from_text(reference, ["x"]).predict(X)
        y = rng.normal(signal, 0.3)
        predictions = wn.FormulaRegressor(formula, random_state=seed).fit(X, y).predict(X)
        assert np.sum((predictions - y) ** 2) <= np.sum((signal - y) ** 2)


def test_thirty_power_terms_converge_in_few_rounds(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 5, (200, 30))
    exponents = rng.uniform(1, 2, 30)
    calls = []
    run_round = form_search._Search.run_round
    monkeypatch.setattr(form_search._Search, "run_round", lambda *arguments: calls.append(1) or run_round(*arguments))
    formula = " + ".join(f"b{index}*x{index}**p{index}" for index in range(30))
    regressor = wn.FormulaRegressor(formula).fit(X, rng.normal((X**exponents).sum(axis=1), 0.01))
    assert_allclose(regressor.constants_.value.filter(like="p"), exponents, atol=0.03)
    assert len(calls) <= 3
