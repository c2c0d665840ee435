import math
import pickle

import numpy as np
import pandas as pd
import pytest
import sympy
from deap import gp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import deap_wn as wn
from deap_wn.primitives.table import PUBLIC_BUILT_INS
from tests.support import generate_random_trees, predict_with_deap

seeds = st.integers(0, 2**32)
X = np.vstack([[[0, 0], [0, 1], [2, 0], [1, 1]], np.random.default_rng(0).uniform(-3, 3, (20, 2))])
PROTECTED = "add sub mul pdiv efs_div aq psqrt plog efs_log square neg sin cos tanh max".split()
NAMES = ["lambda", "my col", "sin", "N", "E", "I", "gamma", "pi", "1", "a`b", "$x_$", "größe", "__import__('os')", ""]


def predict_with_sympy(model, X, **options):
    function = sympy.lambdify(model.symbols, model.sympy(**options), "numpy", dummify=True)
    with np.errstate(all="ignore"):
        return np.broadcast_to(function(*X.T), len(X))


def create_random_models(seed, functions=PROTECTED, **options):
    pset = wn.primitive_set(2, functions, constants=(-3, 3))
    return [wn.Model(tree, pset, **options) for tree in generate_random_trees(pset, seed, count=3, height=3)]


@given(seeds, st.permutations(NAMES))
def test_sympy_matches_predict_including_protections(seed, names):
    for model in create_random_models(seed, names=names[:2], ranges=[[1, 1], [2, 2]]):
        assert_allclose(predict_with_sympy(model, X), model.predict(X), rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("primitive", PUBLIC_BUILT_INS.values(), ids=repr)
def test_sympy_matches_predict_for_each_primitive(primitive):
    model = wn.Model.from_text(f"{primitive.name}({', '.join(['a', 'b', 'a - b'][: primitive.arity])})", ["a", "b"])
    finite_rows = X[np.isfinite(model.predict(X))]
    assert_allclose(predict_with_sympy(model, finite_rows), model.predict(finite_rows), rtol=1e-12, atol=1e-15)
    assert model.latex()


def test_sympy_handles_timestamps_and_nested_protections():
    t = 1.7e9 + np.linspace(0, 1e4, 9)[:, None]
    model = wn.Model.from_text("3*t*exp(-0.001*(t - 1700000000.5))*sin(0.01*(t - 1700000123.456789))", ["t"])
    assert_allclose(predict_with_sympy(model, t), model.predict(t), rtol=1e-6)
    nested = wn.Model.from_text("pdiv(a, b + " * 4 + "a" + ")**2" * 4, ["a", "b"])
    assert_allclose(predict_with_sympy(nested, X), nested.predict(X))
    for module in ("math", "mpmath", None):
        assert sympy.lambdify(nested.symbols, nested.sympy(), module)(1.0, 2.0) == pytest.approx(nested([[1, 2]])[0])
    assert "choose" not in nested.latex() and nested.sympy().diff(nested.symbols[0]) != 0
    assert float(nested.sympy().subs(dict(zip(nested.symbols, (1.0, 2.0))))) == pytest.approx(nested.predict([[1, 2]]))


@given(seeds, st.permutations(NAMES))
def test_model_text_round_trip_preserves_predictions(seed, names):
    for model in create_random_models(seed, [*PROTECTED, "div", "inv", "cube", "pow", "add3", "mul3"], names=names[:2]):
        assert_array_equal(wn.Model.from_text(str(model), model.names).predict(X), model.predict(X))


@given(seeds)
def test_simplify_preserves_predictions(seed):
    pset = wn.primitive_set(2, "add sub mul div pdiv neg log sin".split(), constants=None)
    pset.addTerminal(0.0)
    pset.addTerminal(1.0)
    for tree in generate_random_trees(pset, seed, count=10):
        model = wn.Model(tree, pset)
        assert model.simplify().n_nodes <= model.n_nodes
        # After an unprotected division by zero, even the sign of that zero would matter.
        subtrees = [tree[tree.searchSubtree(node)] for node in range(len(tree))]
        row_mask = ~np.isinf(wn.predict(subtrees, pset, X)).any(axis=0)
        assert_array_equal(model.simplify().predict(X)[row_mask], model.predict(X)[row_mask])


def test_simplify_removes_redundant_nodes():
    assert str(wn.Model.from_text("(sin(x) - sin(x)) + (2 - 1)*x + 0*cos(x)", ["x"]).simplify()) == "x"


@pytest.mark.parametrize(
    "text",
    ["-x**2", "2**-x", "x - -3", "x/2/4", "x - 1 - 2", "2**x**2", "-(x + 1)*3", "+x*-x", "1e-3*x + .5", "sin(x)**2/pi"],
)
def test_operator_precedence_matches_python(text):
    expected = eval(text, {"x": 1.5, "sin": math.sin, "pi": math.pi})
    assert wn.Model.from_text(text, ["x"]).predict([1.5])[0] == pytest.approx(expected, rel=1e-15)


def test_parsed_tree_uses_primitive_set_nodes():
    pset = wn.primitive_set(1, names=["x"])
    tree = wn.parse("-x^3 + 1/x − 2*sin(x)", pset)
    assert all(node is pset.mapping.get(node.name) or isinstance(node.value, float) for node in tree if node.arity)
    assert_allclose(predict_with_deap(tree, pset, [0.0, 2.0]), [1, -7.5 - 2 * math.sin(2)])
    assert gp.mutEphemeral(gp.PrimitiveTree(tree), "all")[0] != tree


@given(st.text("x1.e+-*/^(), sin`", max_size=15) | st.text(max_size=10))
def test_arbitrary_text_parses_or_raises_value_error(text):
    try:
        model = wn.Model.from_text(text, ["x"])
    except ValueError as error:
        assert str(error).startswith("Cannot read the formula")
    else:
        assert_array_equal(wn.Model.from_text(str(model), ["x"]).predict([0.7]), model.predict([0.7]))


@pytest.mark.parametrize(
    "text, message",
    [
        ("2 x", "character 3.*operator"), ("(x", "never closed"), ("x)", "never opened"), ("y", "'y' is not one of"),
        ("sin(x, x)", "takes 1"), ("1,5", "decimals"), ("", "missing"), ("exp(x)", "no primitive for 'exp'"),
        ("__import__('os')", "no primitive"), ("1e999", "too large"), ("x**1e9", "limit"),
        ("(" * 200_000, "limit"), ("sin(" * 10_001 + "x" + ")" * 10_001, "deeper"),
    ],
    ids=lambda text: text[:12],
)  # fmt: skip
def test_parse_errors_name_the_cause(text, message):
    with pytest.raises(ValueError, match=message):
        wn.parse(text, wn.primitive_set(1, names=["x"]))


def test_display_omits_only_inactive_protections():
    tokens = wn.Model.from_text("pdiv(1.23456789, a) + pdiv(a, b) + plog(a + 1)", ["a", "b"]).tokens
    model = wn.Model.from_tokens(tokens, ["a", "b"], [[1, -1], [2, 1]])
    assert model.infix() == "1.23456789/a + pdiv(a, b) + log(a + 1)"
    assert model.latex().count("begin{cases}") == 1


@pytest.mark.parametrize(
    "text, expected",
    [
        ("ppow(a, 1.5) + ppow(b, 1.5)", "a**1.5 + abs(b)**1.5"),
        ("psqrt(a) + log_abs(a) + log_abs(a + 1)", "sqrt(a) + log(abs(a)) + log(a + 1)"),
        ("b/max(0.05, a + 1) + b/max(0.05, a)", "b/max(0.05, a + 1) + b/max(0.05, a)"),
        ("min(9, max(-9, a*b))", "min(9, max(-9, a*b))"),
        ("abs(a + 1) + ppow(a, 3) + ppow(a + 1, b) + ppow(2, b)", "abs(a + 1) + abs(a)**3 + abs(a + 1)**b + 2**b"),
        ("pdiv(b, a + 1) + tanh(pdiv(b, a + 1))", "b/(a + 1) + tanh(pdiv(b, a + 1))"),
        ("tanh(psqrt(a)) + lt(psqrt(a), b)", "tanh(sqrt(a)) + lt(sqrt(abs(a)), b)"),
        ("efs_div(b, a + 1)", "efs_div(b, a + 1)"),
        ("max(a + 5, b) + max(5, b)", "max(a + 5, b) + max(5, b)"),
    ],
)
def test_display_equals_model_wherever_finite(text, expected):
    exact_model = wn.Model.from_text(text, "ab")
    model = wn.Model.from_tokens(exact_model.tokens, "ab", [[0, -1], [2, 1]])
    assert model.infix() == expected and model.latex() == wn.Model.from_text(expected, "ab").latex()
    assert str(model) == str(exact_model) and model.sympy() == exact_model.sympy()


def test_latex_escapes_input_names():
    latex = wn.Model.from_text(r"`\input{a}_$ %` * gamma", [r"\input{a}_$ %", "gamma"])._repr_latex_()
    assert r"\mathrm{\backslash input\{a\}\_\$\ \%}" in latex and r"\cdot \gamma" in latex


def test_user_primitive_exports_by_name_or_custom_form():
    pset = wn.primitive_set(2)
    pset.addPrimitive(lambda a: a / (1 + abs(a)), 1, name="soft_sign")
    model = wn.Model(wn.parse("soft_sign(x0) * x1", pset), pset)
    assert not model.sympy().atoms(sympy.core.function.AppliedUndef)
    assert r"\mathrm{soft\_sign}" in model.latex()
    assert_allclose(predict_with_sympy(model, X, forms={"soft_sign": lambda a: a / (1 + abs(a))}), model.predict(X))
    unpickled = pickle.loads(pickle.dumps(model))
    assert_allclose(predict_with_deap(unpickled.tree, unpickled.pset, X), model.predict(X))


def test_deep_model_serializes_but_exceeds_sympy_limits():
    model = wn.Model.from_text("sin(" * 1000 + "x" + ")" * 1000, ["x"])
    assert pickle.loads(pickle.dumps(model)) == wn.Model.from_text(str(model), ["x"]) == model.simplify()
    with pytest.raises(ValueError, match="sympy's limits"):
        model.sympy()
    assert wn.Model.from_text("sin(x*" * 49 + "x" + ")" * 49, ["x"]).latex()


def test_dataframe_columns_are_matched_by_name():
    model = wn.Model.from_text("a - b", ["a", "b"])
    assert model.predict(pd.DataFrame({"b": [1], "a": [5]})).tolist() == [4]
    with pytest.raises(ValueError, match=r"lacks the columns \['a'\]"):
        model.predict(pd.DataFrame({"b": [1], "c": [5]}))
