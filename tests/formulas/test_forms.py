import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from deap_wn.fitting.form_fitter import find_linear_constants, split_linear_terms
from deap_wn.formulas.forms import Form
from deap_wn.formulas.model import Model

INPUTS = ("x", "flow rate")
X = np.random.default_rng(0).uniform(0.5, 2, (5, 2))
VALUES = {"a": 0.7, "b_1": -1.3, "E": 0.4, "λ": 1.9}
LEAF_VALUES = {"x": X[:, 0], "`flow rate`": X[:, 1], "2": 2.0, ".5e1": 5.0, "pi": math.pi} | VALUES
FUNCTIONS = {
    "-": np.negative,
    "sin": np.sin,
    "arctan": np.arctan,
    "Tanh": np.tanh,
    "e^cos": lambda u: np.exp(np.cos(u)),
}
OPERATORS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/(2 + sin": lambda a, b: a / (2 + np.sin(b))}


def build_call(name, argument):
    return f"{name}({argument[0]})", FUNCTIONS[name](argument[1])


def build_binary_operation(a, symbol, b):
    return f"({a[0]}){symbol}({b[0]}){')' * symbol.count('(')}", OPERATORS[symbol](a[1], b[1])


forms = st.recursive(
    st.sampled_from(list(LEAF_VALUES.items())),
    lambda subforms: (
        st.builds(build_call, st.sampled_from(list(FUNCTIONS)), subforms)
        | st.builds(build_binary_operation, subforms, st.sampled_from(list(OPERATORS)), subforms)
    ),
    max_leaves=8,
)
"""Pairs of a form's text and its values computed with NumPy."""


def evaluate_form(form: Form, tokens):
    substituted = form._replace(tokens=tokens).substitute_constants([VALUES[name] for name in form.constants])
    return Model.from_tokens(substituted, INPUTS).predict(X)


@given(forms)
def test_form_matches_numpy_and_round_trips_through_text(example):
    text, expected = example
    form = Form.parse(text, INPUTS)
    reparsed = Form.parse(str(form), INPUTS)
    assert form.constants == reparsed.constants and set(form.constants) <= set(VALUES)
    for candidate in (form, reparsed):
        assert_allclose(evaluate_form(candidate, candidate.tokens), expected, rtol=1e-8, atol=1e-8)
    assert Form.from_tokens(form.substitute_constants(np.ones(4)), INPUTS, form.occurrences, form.constants) == form


@given(forms)
def test_form_equals_weighted_sum_of_its_terms(example):
    form = Form.parse(example[0], INPUTS)
    terms = split_linear_terms(form, find_linear_constants(form, list(range(len(form.constants)))))
    weights = {None: 1.0} | {constant: VALUES[name] for constant, name in enumerate(form.constants)}
    total = sum(weights[constant] * evaluate_form(form, term) for constant, term in terms.items())
    assert_allclose(total, example[1], rtol=1e-8, atol=1e-8)


@given(st.text("xa1.e+-*/^(), ln`²⁻=", max_size=15) | st.text(max_size=10))
def test_arbitrary_text_parses_or_raises_value_error(text):
    try:
        form = Form.parse(text, INPUTS)
    except ValueError as error:
        assert "Cannot read the formula" in str(error)
    else:
        assert not set(form.constants) & set(INPUTS)


@pytest.mark.parametrize(
    ("text", "constants"),
    [
        ("a*e^(-k*x)", "ak"),
        ("e ** -x", ""),
        ("d*x + e*x^4", "de"),
        ("a*(1 - e^2)", "ae"),
        ("1e3*E*pi", "E"),
        ("y = a*np.exp(math.e*x)", "a"),
    ],
)
def test_e_is_euler_number_only_as_exponential_base(text, constants):
    assert Form.parse(text, INPUTS).constants == tuple(constants)


@pytest.mark.parametrize(
    ("text", "canonical_text"),
    [
        ("a*x + b*x²", "a*x + b*x^2"),
        ("-(x - a)²/(2*s²)", "-(x - a)^2/(2*s^2)"),
        ("2^x³ + a*x⁻¹²", "2^(x^3) + a*x^(-12)"),
        ("sin(x)²*`flow rate`⁴", "sin(x)^2*`flow rate`^4"),
        ("v(x, `flow rate`) = a*x", "a*x"),
        ("`rate (1/s)` = a*x", "a*x"),
    ],
)
def test_superscripts_and_left_side_parse_as_canonical_text(text, canonical_text):
    assert Form.parse(text, INPUTS) == Form.parse(canonical_text, INPUTS)


def test_superscript_in_column_name_is_not_an_exponent():
    assert Form.parse("a*R² + R³*e^x", ["R²", "x"]) == Form.parse("a*`R²` + R^3*exp(x)", ["R²", "x"])


@pytest.mark.parametrize("text", ["log(y) = a*x", "ln(x) = a", "1/y = a*x", "y² = a*x", "logit(y) = a*x"])
def test_transformed_target_is_rejected(text):
    with pytest.raises(ValueError, match="only the right side|no primitive for 'logit'"):
        Form.parse(text, INPUTS)


@pytest.mark.parametrize(
    ("text", "expected_names"), [("(x - b)*a", "a"), ("a*b*x/(1 + b*x)", "a"), ("b + (t - b)/(k + x)", "bt")]
)
def test_linear_constants_are_detected(text, expected_names):
    form = Form.parse(text, INPUTS)
    assert {form.constants[c] for c in find_linear_constants(form, list(range(len(form.constants))))} == set(
        expected_names
    )
