"""The infix, LaTeX and sympy forms of a model match its predictions."""

import copy
import itertools
import math
import pickle

import numpy as np
import pytest
import sympy
from deap import gp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import deap_wn as wn
from deap_wn.primitives.table import PUBLIC_BUILT_INS
from tests.formulas.engines import typeset_latex
from tests.formulas.latex_reader import evaluate_latex

X = np.vstack([[[0, 0], [0, 1], [2, 0], [1, 1]], np.random.default_rng(0).uniform(-3, 3, (20, 2))])
NAMES = ["x", "x1", "x12", "1", "2", "1.5", "e", "pi", "E", "I", "a+b", "age>65", "α", "größe", "mass", "-x", "sin"]
CONSTANTS = [2.5, 1.5, 3, -1, -2, 0.5, 0, 1, 2e-7, -3e-5, 2e16, -0.75]


def create_formula_strategy(functions):
    def create_call_strategy(inner):
        return st.sampled_from(functions).flatmap(
            lambda name: st.tuples(*[inner] * PUBLIC_BUILT_INS[name].arity).map(
                lambda parts: f"{name}({', '.join(parts)})"
            )
        )

    return st.recursive(
        st.sampled_from(["a", "b"]) | st.sampled_from(CONSTANTS).map(str), create_call_strategy, max_leaves=8
    )


def create_model(text, names="ab", rows=None):
    ranges = None if rows is None else [rows.min(axis=0), rows.max(axis=0)]
    return wn.Model.from_tokens(wn.Model.from_text(text, "ab").tokens, names, ranges, rows=rows)


def evaluate_model_latex(model, X):
    symbols = [create_model(column, model.names).latex() for column in "ab"]
    return evaluate_latex(model.latex(), symbols, X)


def assert_latex_matches_predict(model):
    values = model.predict(X)
    # Skip rows that are sensitive to the last bit of a constant, where two correct evaluations may differ.
    perturbed_trees = [
        tuple(token * (1 + step) if isinstance(token, float) and abs(token) > 3 else token for token in model.tokens)
        for step in (-1e-15, 1e-15)
    ]
    stable_masks = [
        np.isclose(wn.Model.from_tokens(tokens, "ab").predict(X), values, rtol=1e-9, atol=0)
        for tokens in perturbed_trees
    ]
    subtrees = [model.tree[model.tree.searchSubtree(node)] for node in range(model.n_nodes)]
    row_mask = np.all([*stable_masks, *np.isfinite(wn.predict(subtrees, model.pset, X))], axis=0)
    assert_allclose(
        evaluate_model_latex(model, X)[row_mask], values[row_mask], rtol=1e-7, atol=1e-12, err_msg=model.latex()
    )


@settings(max_examples=300)
@given(
    create_formula_strategy("add sub mul mul div neg pow square exp".split())
    | create_formula_strategy(list(PUBLIC_BUILT_INS)),
    st.permutations(NAMES),
)
def test_latex_of_random_formulas_matches_predict(text, names):
    assert_latex_matches_predict(create_model(text, names[:2]))


@pytest.mark.parametrize(
    "text",
    ["3*2.5**a", "2*exp(a - 2.5)", "2e10**a", "2e-7**a", "2*(1/a)", "(-2)**floor(a)", "(a**2)**3", "a - (b - 1)/-2"]
    + [
        f"2*{operation.name}({', '.join(['-a', 'b - 1', 'a*b'][: operation.arity])})**2"
        for operation in PUBLIC_BUILT_INS.values()
    ],
)
def test_latex_of_primitives_and_edge_cases_matches_predict(text):
    assert_latex_matches_predict(create_model(text))


def test_latex_of_user_form_is_unambiguous():
    pset = wn.primitive_set(1, names=["a"])
    pset.addPrimitive(lambda u: 3 * 2.5**u + 2e-7**u * u, 1, name="f")
    model = wn.Model(wn.parse("2*f(a - 1)", pset), pset)
    latex = model.latex(forms={"f": pset.context["f"]})
    assert_allclose(evaluate_latex(latex, ["a"], X[:, :1]), model.predict(X[:, :1]))


def test_pdftex_typesets_all_names_and_primitives(tmp_path):
    characters = [chr(code) for code in (*range(0x500), *range(0x1E00, 0x2190), 0x4E2D, 0x1F600, 0x1D6FC, 0xD800)]
    names = [
        *NAMES,
        "rho_0",
        "T_max_α",
        "Omega",
        "epsilon",
        "",
        "x²'",
        "é²³",
        *("".join(characters[i : i + 8]) for i in range(0, len(characters), 8)),
    ]
    texts = [create_model("2*a**2/b", [name, "y"]).latex() for name in names]
    texts += [
        create_model(f"{operation.name}({', '.join('aba'[: operation.arity])})**2").latex()
        for operation in PUBLIC_BUILT_INS.values()
    ]
    typeset_latex("\n\n".join(f"${text}$" for text in texts), tmp_path)


@pytest.mark.parametrize(
    "name, latex",
    [
        ("x12", "x_{12}"), ("E", "E"), ("Δt", r"\mathrm{\Delta t}"), ("µ", r"\mu"), ("rho", r"\rho"),
        ("E_a", "E_{a}"), ("theta0", r"\theta_{0}"), ("Ω_m", r"\Omega_{m}"), ("T_max_2", r"T_{\mathrm{max},2}"),
        ("v_phi", r"v_{\phi}"), ("x1_a", "x_{1,a}"), ("rhombus", r"\mathrm{rhombus}"), ("a_", r"\mathrm{a\_}"),
        ("mass_kg", r"\mathrm{mass\_kg}"), ("CO2", r"\mathrm{CO2}"),
        ("größe", r"\mathrm{gr\ddot{o}sse}"), ("1", r'{\texttt{"}\mathrm{1}\texttt{"}}'),
        ("age>65", r'{\texttt{"}\mathrm{age{>}65}\texttt{"}}'), ("中", r"\mathrm{{[U{+}4E2D]}}"),
    ],
)  # fmt: skip
def test_latex_formats_names(name, latex):
    assert create_model("a", [name, "b"]).latex() == latex


def test_notebook_shows_unicode_and_similar_names_are_distinct():
    assert "中" in create_model("a", ["中", "b"])._repr_latex_()
    for names in (["größe", "grösse"], ["µ", "μ"], ["a b", "a\tb"], ["\u00e9", "e\u0301"]):
        assert create_model("a", names).latex() != create_model("b", names).latex()
    for names in (["x1", "x_1"], ["rho", "ρ"]):
        assert create_model("a", names).latex() != create_model("b", names).latex()
    assert create_model("b", ["speed", "v"]).latex(symbols={"speed": "v"}) != "v"


@pytest.mark.parametrize(
    "symbol, latex",
    [
        (r"\dot{m}", r"2 \dot{m}^{2}"), ("v_{i-1}", "2 v_{i-1}^{2}"), ("x^*", r"2 \left(x^*\right)^{2}"),
        ("T - T_0", r"2 \left(T - T_0\right)^{2}"),
    ],
)  # fmt: skip
def test_user_symbol_is_parenthesized_where_required(symbol, latex):
    assert create_model("2*a**2", ["mass flow", "b"]).latex(symbols={"mass flow": symbol}) == latex


@pytest.mark.parametrize(
    "symbols, message", [({"c": "x"}, r"has \['c'\]"), ({"a": "x", "b": "x"}, "two names"), (["x", "y"], "must map")]
)
def test_latex_rejects_invalid_symbols(symbols, message):
    with pytest.raises((TypeError, ValueError), match=message):
        create_model("a").latex(symbols=symbols)


@pytest.mark.parametrize("name", ["1", "1.5", "1e3", "-2", "pi", "e", "E", "I", "nan", "½", "a+b"])
def test_names_resembling_numbers_or_formulas_are_quoted(name):
    model = create_model("3*a", [name, "b"])
    assert model.infix() == str(model) == str(model.sympy()) == f"3*`{name}`"
    assert '"' in model.latex() or name in "EI"
    assert model.sympy() == 3 * sympy.Symbol(name) and model.sympy().subs(sympy.Symbol(name), 2) == 6
    assert pickle.loads(pickle.dumps(model.sympy())).diff(model.symbols[0]) == 3


@pytest.mark.parametrize("name", ["sin", "e", "pi", "abs", "1"])
@pytest.mark.parametrize("options", [{}, {"dummify": True}])
def test_input_name_does_not_shadow_function_in_lambdify(name, options):
    model = create_model("sin(a) + abs(b) + exp(b - 40.5)", [name, "b"])
    assert_allclose(sympy.lambdify(model.symbols, model.sympy(), **options)(*X.T), model.predict(X))


EDGE_CASE_INPUTS = np.array(list(itertools.product([0.0, 1.0, -1.0, 2.5, 1e-6, -1e-7, 1e-200, -1e200], repeat=2)))
CONDITIONAL_PRIMITIVES = [
    name for name, operation in PUBLIC_BUILT_INS.items() if operation.unprotected
] + "max min and_ or_ xor".split()


@pytest.mark.parametrize("name", CONDITIONAL_PRIMITIVES)
@pytest.mark.parametrize(
    "arguments",
    ["a b", "1/a b", "a log(b)", "sqrt(a) b", "ppow(a,b) b", "a 0", "a/0 b", "1/plog(a) b", "0**-a b", "0 b", "a a"],
)
def test_sympy_matches_predict_in_protected_cases(name, arguments):
    model = create_model(f"{name}({', '.join(arguments.split()[: PUBLIC_BUILT_INS[name].arity])})")
    values = model.predict(EDGE_CASE_INPUTS)
    with np.errstate(all="ignore"):
        exported = np.broadcast_to(
            sympy.lambdify(model.symbols, model.sympy(), "numpy")(*EDGE_CASE_INPUTS.T), len(EDGE_CASE_INPUTS)
        )
    assert_allclose(exported[np.isfinite(values)], values[np.isfinite(values)], rtol=1e-12, atol=1e-300)


@pytest.mark.parametrize("function", [max, min])
def test_sympy_matches_python_max_and_min_on_nan(function):
    pset = gp.PrimitiveSet("main", 1)
    pset.addPrimitive(function, 2, name="f")
    pset.addPrimitive(np.log, 1)
    model = wn.Model(wn.parse("f(0.5, log(ARG0))", pset), pset)
    with np.errstate(all="ignore"):
        exported = sympy.lambdify(model.symbols, model.sympy(), "numpy")(np.array([-1, 1, math.e]))
    assert_allclose(exported, model.predict([-1, 1, math.e]))


def create_inputs(kind):
    a, b = np.random.default_rng(0).uniform(1, 5, (2, 5000))
    if kind == "one row near a pole":
        a[-1] = 0.76543211
    return np.column_stack({"collinear": (a, a + 1e-5 * b), "timestamps": (1.7e9 + 100 * a, b)}.get(kind, (a, b)))


@pytest.mark.parametrize(
    "text, kind",
    [
        ("100000.123456*b - 100000.654321*a", "collinear"),
        ("sin(0.0123456789*(a - 1700000123.456))*b", "timestamps"),
        ("1.23456789/(a - 0.7654321) + b", "one row near a pole"),
        ("psqrt(a - 0.76543210999) + b/max(0.0123456789, b)", "one row near a pole"),
        ("1234567.891 + 1.23456789e-3*a", "uniform"),
        ("1.23456789e-200*a + 9.87654321e-199", "uniform"),
        ("1.23456789e200*a + 9.87654321e204", "uniform"),
        ("1234567.891", "uniform"),
    ],
)
def test_displayed_formula_is_accurate_after_serialization(text, kind):
    rows = create_inputs(kind)
    model = create_model(text, rows=rows)
    values = model.predict(rows)
    without_rows = wn.Model.from_tokens(model.tokens, "ab", model.ranges)
    copies = [pickle.loads(pickle.dumps(model)), wn.Model.from_json(model.to_json()).simplify(), copy.deepcopy(model)]
    assert {restored.infix() for restored in copies} == {model.infix()}
    for variant in (model, without_rows):
        for displayed_values in (
            wn.Model.from_text(variant.infix(), "ab").predict(rows),
            evaluate_model_latex(variant, rows),
        ):
            assert np.abs(displayed_values - values).max() <= 1e-3 * np.ptp(values)


def test_displays_round_constants_and_pickles_omit_rows():
    rows = create_inputs("uniform")
    model = create_model("1.23456789*a + b", rows=rows)
    assert model.infix() == "1.2346*a + b" and model.latex() == "1.2346 a + b" and model.infix(2) == "1.2*a + b"
    assert len(pickle.dumps(model)) < 1000
    assert_array_equal(rows, create_inputs("uniform"))
    with pytest.raises(ValueError, match="digits"):
        model.infix(-1)


@pytest.mark.parametrize(
    "text",
    [
        "2*pi*x",
        "1/(4*pi)*x",
        "x - 3*pi/2",
        "-pi*x",
        "x**(2/3)",
        "1/sqrt(2*pi)*x",
        "pi**2/6*x",
        "x/sqrt(2*pi)",
        "(pi**2)**x",
        "0.25*x + 3.14",
    ],
)
def test_infix_shows_fractions_and_multiples_of_pi(text):
    assert wn.Model.from_text(text, "x").infix(4) == text


@pytest.mark.parametrize(
    "text, latex",
    [
        ("2*pi*a", r"2 \pi a"), ("b - 4/3*pi*a**3", r"b - \frac{4 \pi}{3} \cdot a^{3}"), ("-pi*a", r"-\pi a"),
        ("a**(2/3)", r"a^{\frac{2}{3}}"), ("(2*pi)**a", r"\left(2 \pi\right)^{a}"),
        ("a*(-pi**2)", r"a \cdot \left(-\pi^{2}\right)"),
        ("a/sqrt(2*pi)", r"\frac{a}{\sqrt{2 \pi}}"), ("(1/(4*pi))**a", r"\left(\frac{1}{4 \pi}\right)^{a}"),
    ],
)  # fmt: skip
def test_latex_shows_fractions_and_multiples_of_pi(text, latex):
    assert create_model(text).latex(4) == latex
    assert_latex_matches_predict(create_model(text))


def test_input_named_pi_is_distinct_from_constant():
    assert wn.Model.from_text("3.141592653589793*`pi`", ["pi"]).infix(4) == "3.142*`pi`"
    assert create_model("pi*a").latex(4, symbols={"a": r"\pi"}) == r"3.142 \pi"


@pytest.mark.parametrize("mean, expected", [(4.0600392, "4.06"), (1700000123.4567, "1700000123.457")])
def test_constant_formula_is_rounded_by_target_std(mean, expected):
    model = wn.FormulaRegressor("c").fit(X, mean + np.resize([-1.0, 1.0], len(X))).model_
    assert model.infix() == model.simplify().infix() == pickle.loads(pickle.dumps(model)).infix() == expected
