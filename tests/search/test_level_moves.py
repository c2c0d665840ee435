"""The local-search moves on a parametric formula."""

import numpy as np
import pytest

from deap_wn.formulas.forms import Form
from deap_wn.machine.programs import Programs
from deap_wn.problem.parametric import ParametricFormula
from deap_wn.search.level_moves import propose_extensions, propose_reductions, propose_saturating_forms

LEVELS = {1: ("a", "b", "c")}
X = np.column_stack([np.linspace(1, 4, 9), np.arange(9) % 3])


def create_shared_formula(text, *values):
    return ParametricFormula.from_form(Form.parse(text, ["x", "g"]), np.array(values))


def predict_formula(formula):
    return Programs.from_tokens([formula.tokens]).predict(X)[0]


def test_extension_initially_equals_original_formula():
    original = create_shared_formula("c0*sqrt(x) + exp(c1*x)^2", 2.0, -0.3)
    extensions = list(propose_extensions(original, LEVELS))
    assert {"c0*x**c2 + exp(c1*x)**2", "c0*sqrt(x + c2) + exp(c1*(x + c2))**2"} <= {
        str(formula.form) for formula in extensions
    }
    for formula in extensions:
        np.testing.assert_allclose(predict_formula(formula), 2 * np.sqrt(X[:, 0]) + np.exp(-0.6 * X[:, 0]))


def test_reduction_removes_one_parameter():
    forms = {str(formula.form) for formula in propose_reductions(create_shared_formula("a*x^p + b", 2.0, 1.1, 0.1))}
    assert forms == {"x**p + b", "a*x + b", "a*x**p"}


@pytest.mark.parametrize("sign", "+-")
def test_saturating_form_differs_from_hyperbola_by_constant(sign):
    hyperbola = create_shared_formula(f"a {sign} b/(x + k)", 1.0, 6.0, 2.0)
    (saturating,) = propose_saturating_forms(hyperbola)
    assert str(saturating.form) == "a + b*x/(x + k)"
    np.testing.assert_allclose(predict_formula(hyperbola) - predict_formula(saturating), float(f"{sign}3"))
