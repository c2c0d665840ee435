import math
import operator

import numpy as np
import pytest
from deap import gp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import deap_wn as wn
from deap_wn.evolution.simplification import find_shortest_equivalent
from deap_wn.fitting.simple_constants import is_simple_constant
from deap_wn.formulas.simplification.allowed_primitives import AllowedPrimitives
from deap_wn.formulas.simplification.normal_form import Algebra
from deap_wn.formulas.simplification.rewriting import find_shortest_form
from deap_wn.formulas.simplification.tree_builder import TreeBuilder
from deap_wn.machine.programs import Programs
from deap_wn.primitives.table import BUILT_INS
from deap_wn.search.primitive_set import resolve_operations
from tests.support import generate_random_trees

RNG = np.random.default_rng(0)
NAMES = list("abcdsu")
X = np.column_stack([RNG.uniform(1, 3, (300, 4)), RNG.uniform(-2, 2, 300), RNG.uniform(4, 6, 300)])
NOISE = RNG.normal(size=300)
FUNCTIONS = "add sub mul div neg inv square cube sqrt pow exp log sin cos tanh abs asin".split()


def evaluate_text(text):
    return wn.Model.from_text(text, NAMES).predict(X)


def simplify_text(text, y=None, functions=FUNCTIONS, **options):
    pset = wn.primitive_set(6, functions, constants=(-1, 1), names=NAMES)
    (tree,) = wn.Tidier(pset, X, evaluate_text(text) if y is None else y, **options)(wn.parse(text, pset))
    return wn.Model(tree, pset)


@pytest.mark.parametrize(
    "text, expected",
    [
        ("a*b/b + c - c", "a"),
        ("2*a*b + b*a*3", "5*a*b"),
        ("a*a*a/b/b", "a**3/b**2"),
        ("exp(a)*exp(b)/exp(c)", "exp(a + b - c)"),
        ("exp(2*log(a) - log(b))", "a**2/b"),
        ("exp(b*log(a + 1) - c)", "(a + 1)**b*exp(-c)"),
        ("((a + b)**1.5)**(-2/3*c)", "(a + b)**-c"),
        ("log(a*exp(b))", "b + log(a)"),
        ("c*log(a) - c*log(b)", "c*log(a/b)"),
        ("sqrt(a**2)", "a"),
        ("sqrt(s**2)", "abs(s)"),
        ("sin(s + 13.5*pi)", "-cos(s)"),
        ("cos(pi/2 - 3*s)", "sin(3*s)"),
        ("cos(a)*cos(b) + sin(a)*sin(b)", "cos(a - b)"),
        ("c*sin(a)**2 + c*cos(a)**2", "c"),
        ("a*sqrt(1 + b**2/a**2)", "sqrt(a**2 + b**2)"),
        ("a*u/sqrt(u**2 - b**2)/2", "0.5*a/sqrt(1 - (b/u)**2)"),
        ("a**2 - 2*a*b + b**2", "(a - b)**2"),
        ("1/(a*a + u*u + c*c + s*s - 2*a*u - 2*c*s)", "1/((a - u)**2 + (c - s)**2)"),
        ("a**3 + 3*a*a*b + 3*a*b*b + b**3", "(a + b)**3"),
        ("a*c + a*d + b*c + b*d", "(a + b)*(c + d)"),
        ("(a + b)**2 - (a - b)**2", "4*a*b"),
        ("1 + a/(u - a)", "u/(u - a)"),
        ("1e6*(a*1e-6 + 3) - 3e6", "a"),
        ("6/(3*exp(a + 1)*exp(-1) - 3)", "2/(exp(a) - 1)"),
        ("a*(b*c/(a*d) + 1)/(b/d + 1)", "(a*d + b*c)/(b + d)"),
        ("sqrt(a)*sqrt(b)*sqrt(abs(c**2/(a*b*u**2) - 8))", "sqrt(8*a*b - (c/u)**2)"),
        ("(a**2*(1 + a/b)**-2)**0.5", "a*b/(a + b)"),
        ("a*(1 + u)**-1 + b*(1 + u)**-1", "(a + b)/(1 + u)"),
        ("(-2/a**2 + 4/a**2/(1 + b/u))**-0.5", "a*sqrt(0.5*(u + b)/(u - b))"),
        ("asin(0 - a/u)*-2", "2*asin(a/u)"),
    ],
)
def test_exact_formula_simplifies_to_reference_size(text, expected):
    model = simplify_text(text)
    assert model.n_nodes <= wn.Model.from_text(expected, NAMES).n_nodes, model
    assert_allclose(model.predict(X), evaluate_text(expected), rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize(
    "approximation, ground_truth",
    [
        ("1.01*a**2.02*b**0.49/c**0.98 + 0.01", "a**2*sqrt(b)/c"),
        ("0.08*a/(b + 0.01)**2.01", "a/(4*pi*b**2)"),
        ("1.1*sin(0.99*s + 42.4)", "-cos(s)"),
        ("0.67*a + 0.01*b + 6.3*c", "2/3*a + 2*pi*c"),
        ("2.1*a/(3.9 - 4.1*b**2.1/u**2.1)**0.52", "a/sqrt(1 - (b/u)**2)"),
    ],
)
@pytest.mark.parametrize("metric", ["mse", "cauchy"])
def test_constants_snap_under_noise(approximation, ground_truth, metric):
    y_true = evaluate_text(ground_truth)
    model = simplify_text(approximation, y_true + 1e-3 * y_true.std() * NOISE, metric=metric)
    assert_allclose(model.predict(X), y_true, rtol=1e-12, atol=1e-12)


def test_non_simple_common_factor_is_extracted():
    model = simplify_text("0.37*a**2 - 0.74*a*b + 0.38*b**2", 0.37123 * evaluate_text("(a - b)**2") + 1e-3 * NOISE)
    assert model.n_nodes == 6 and model.tokens[1] == pytest.approx(0.37123, rel=1e-3)


def test_constant_significantly_different_from_integer_is_kept():
    y = 2.004 * X[:, 0] + 0.005 * NOISE
    assert simplify_text("2.1*a", y).tokens[1] == pytest.approx(np.linalg.lstsq(X[:, :1], y)[0][0], rel=1e-6)


def test_arbitrary_constant_rarely_snaps_to_pi_multiple():
    rng = np.random.default_rng(1)
    snapped_constants = []
    for noise in np.geomspace(1e-3, 3, 200):
        snapped_constants.append(simplify_text("1.3*a", rng.uniform(2, 9) * X[:, 0] + noise * NOISE).tokens[1])
    snapped_constants = np.array(snapped_constants)
    has_pi = is_simple_constant(snapped_constants) & ~np.isclose(
        snapped_constants * 50_400 % 1 * (1 - snapped_constants * 50_400 % 1), 0, atol=1e-6
    )
    assert has_pi.mean() < 0.05 and not has_pi[-30:].any()


def test_simplifier_uses_only_pset_primitives():
    assert str(simplify_text("a*a*b*a + -1*c*c*b", functions=["add", "mul"])) == "b*(a*a*a - c*c)"
    assert simplify_text("sin(s + 2.5*pi)", functions=["add", "mul", "sin"]).infix(4) == "sin(s + pi/2)"


def test_simplifier_recognizes_user_protected_division():
    def protectedDiv(left, right):
        return left / right if right else 1

    pset = gp.PrimitiveSet("MAIN", 2)
    for function in (operator.add, operator.mul, protectedDiv):
        pset.addPrimitive(function, 2)
    pset.addPrimitive(math.cos, 1)
    tree = gp.PrimitiveTree.from_string("mul(protectedDiv(ARG0, mul(ARG1, ARG1)), mul(ARG1, cos(0)))", pset)
    wn.Tidier(pset, X[:, :2], X[:, 0] / X[:, 1])(tree)
    assert str(tree) == "protectedDiv(ARG0, ARG1)"


def test_snapping_introduces_no_pole_in_domain():
    y = 1 / X[:, 0] + 0.01 * NOISE
    assert str(simplify_text("1/(a + 0.002)", y)) == "1/a"
    assert np.isfinite(simplify_text("1/(a + 0.002)", y, domain=(0, 6)).bounds(0, 6)).all()


@settings(max_examples=30)
@given(st.integers(0, 2**32))
def test_algebra_preserves_function_without_verification(seed):
    names = "add sub mul div neg square cube psqrt log_abs exp sin cos tanh abs max".split()
    pset = wn.primitive_set(3, names, constants=(-2, 2))
    rows = X[:40, 3:] / 2
    allowed_primitives = AllowedPrimitives(BUILT_INS[name] for name in [*names, "pow", "ppow"])
    for tree in generate_random_trees(pset, seed, count=10, height=4):
        tokens = wn.Model(tree, pset).tokens
        expected, perturbed = (Programs.from_tokens([tokens]).predict(rows * factor)[0] for factor in (1, 1 + 1e-13))
        if np.isfinite(wn.Model(tree, pset).bounds(rows[0], rows[0])).all() and np.all(
            abs(perturbed - expected) < 1e-9
        ):
            builder = TreeBuilder(Algebra(rows, allowed_primitives))
            with np.errstate(all="ignore"):
                terms = builder.algebra.to_normal_form(tokens)
                forms = [builder.build_tree(terms), builder.build_tree(find_shortest_form(builder, terms))]
            assert_allclose(Programs.from_tokens(forms).predict(rows), [expected] * 2, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("text", ["exp(-3*x1*(x0 + 1e-310))", "(1e-310*x1 - 700*x0)**3", "log(1e160/1e-300*(x1 + 1))"])
def test_overflow_in_algebra_leaves_formula_unchanged(text):
    formula = wn.Model.from_text(text, ["x0", "x1"]).tokens
    rows = np.random.default_rng(0).uniform(1, 2, (9, 2))
    with np.errstate(all="ignore"):
        assert find_shortest_equivalent(formula, rows, resolve_operations(None)) == formula
