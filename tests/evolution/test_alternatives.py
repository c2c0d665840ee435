import numpy as np
import pytest
from numpy.testing import assert_allclose

import deap_wn as wn
from deap_wn.fitting.alternatives.factorization import propose_factorizations
from deap_wn.fitting.alternatives.substitution import propose_substitutions
from deap_wn.fitting.dataset import Dataset
from deap_wn.machine.tokens import check_tokens
from deap_wn.search.primitive_set import DEFAULT_FUNCTIONS

RNG = np.random.default_rng(0)
NAMES = list("abcs")
X = RNG.uniform([4, 0.5, 0.2, -3], [9, 3, 2, 3], (600, 4))
X_EXTRAPOLATION = RNG.uniform([10, 0.1, 2, -5], [20, 4, 3, 5], (50, 4))
NOISE = RNG.normal(size=len(X))


def parse_model(text):
    return wn.Model.from_text(text, NAMES)


def simplify_approximation(approximation, ground_truth, functions=(*DEFAULT_FUNCTIONS, "sub", "neg"), **options):
    y_true = parse_model(ground_truth).predict(X)
    pset = wn.primitive_set(4, functions, constants=(-1, 1), names=NAMES)
    (tree,) = wn.Tidier(pset, X, y_true + 0.003 * y_true.std() * NOISE, **options)(wn.parse(approximation, pset))
    return wn.Model(tree, pset)


@pytest.mark.parametrize(
    "approximation, ground_truth",
    [
        ("2*tanh(0.01*a*b)/0.01 + 0.01*sin(5*c)", "2*a*b"),
        ("a*b*(1 + 0.7*(b/a)**2)", "a*b/sqrt(1 - (b/a)**2)"),
        ("a/(0.02*b*exp(-c) + 1)**50", "a*exp(-b*exp(-c))"),
        ("1.9*a/(1.8*c/b + (c/b)**0.2) - 3*s", "a*log(1 + b/c) - 3*s"),
        ("0.83*a**0.43*b**0.56 + 0.17*a", "(a - b)/log(a/b)"),
        ("c*b**0.3*(0.9 - 0.8/a)**3*b**-0.3", "c*((a - 1)/(a + 1))**2"),
    ],
)
def test_simplifier_recovers_ground_truth_from_approximation(approximation, ground_truth):
    assert_allclose(
        simplify_approximation(approximation, ground_truth, rivals=True).predict(X_EXTRAPOLATION),
        parse_model(ground_truth).predict(X_EXTRAPOLATION),
        rtol=1e-9,
    )


def test_simplifier_without_alternatives_keeps_structure():
    assert "log" not in str(simplify_approximation("0.83*a**0.43*b**0.56 + 0.17*a", "(a - b)/log(a/b)"))


def test_simplifier_keeps_ground_truth_unchanged():
    assert simplify_approximation("a*exp(-b*c) + s", "a*exp(-b*c) + s", rivals=True).n_nodes == 9


def test_alternatives_use_only_pset_primitives():
    assert "sqrt" not in str(
        simplify_approximation("a*b*(1 + 0.2*b)", "a*b/sqrt(1 - (b/a)**2)", ["add", "mul"], rivals=True)
    )


@pytest.mark.parametrize("text", ["3.5", "a - a", "a*s", "exp(80*a)", "tanh(s)/tanh(s)", "b*(1 + sqrt(1e-160*a*c))**2"])
@pytest.mark.parametrize("inputs", [X, X.round(), X[:3], 1e-155 * X], ids=["regular", "zeros", "few_rows", "tiny"])
@pytest.mark.parametrize("noise", [0, 0.01])
def test_degenerate_formulas_and_inputs_yield_valid_trees(text, inputs, noise):
    formula = parse_model(text)
    data = Dataset(inputs, np.nan_to_num(formula.predict(inputs), posinf=0) * (1 + noise * NOISE[: len(inputs)]))
    for tokens in [
        *propose_substitutions(formula.tokens, data),
        *propose_factorizations(formula.tokens, data, [0, 1, 2, 3]),
    ]:
        check_tokens(tokens)


@pytest.mark.parametrize(
    "periodic_formula, peak",
    [
        ("0.00105*exp(8.06*cos(0.0827*x))", lambda x: 3.3 * np.exp(-(((x - 532) / 6.1) ** 2))),
        ("0.1/(1.03 + sin(0.04429*x))", lambda x: 3.3 / (1 + ((x - 532) / 5.5) ** 2)),
    ],
)
def test_offset_peak_is_not_extrapolated_periodically(periodic_formula, peak):
    x = np.linspace(490, 570, 40)
    x_extrapolation = np.linspace(570, 720, 200)
    pset = wn.primitive_set(1, (*DEFAULT_FUNCTIONS, "sub"), constants=(-1, 1), names=["x"])
    tree = wn.parse(periodic_formula, pset)
    y = peak(x) + np.random.default_rng(0).normal(0, 0.1, 40)
    wn.Tidier(pset, x, y, rivals=True)(tree)
    assert abs(wn.Model(tree, pset).predict(x_extrapolation) - peak(x_extrapolation)).max() < 0.1
