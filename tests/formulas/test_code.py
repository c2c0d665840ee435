"""Exported code reproduces the model's predictions."""

import inspect
import itertools
import json
import math
import re

import numpy as np
import pandas as pd
import pytest
from deap import gp
from numpy.testing import assert_allclose

import deap_wn as wn
from deap_wn.machine.tokens import Input
from deap_wn.primitives.table import BUILT_INS, PUBLIC_BUILT_INS
from tests.formulas.engines import compile_python_function, evaluate_in_c, evaluate_in_calc, evaluate_in_python
from tests.primitives.protected import TRACEABLE
from tests.support import generate_random_trees

TYPICAL_INPUTS = np.array(list(itertools.product([0.0, 1.0, -1.0, 2.5, -8.0, 0.2, 1000.0, 1e-6, -1e-7], repeat=2)))
EXTREME_INPUTS = np.array(list(itertools.product([0.0, 1.0, -0.5, 1e-200, -1e200, 800.0], repeat=2)))
RANDOM_INPUTS = np.random.default_rng(0).uniform(-3, 3, (20, 2))
EDGE_CASE_FORMULAS = [
    "-a**2", "(-a)**2", "-(a**2) - b", "2**-a", "2**b**2", "(2**b)**2", "(-2)**floor(a)", "a - (b - 1)", "a/(b*3)",
    "a/(b/3)", "a*(-b)", "-(-a)", "a - -2", "a + -2*b", "a + (-b + 1)", "1/2*a", "a**0.2", "a**(-1/3)", "a**0",
    "a**1.5", "1e-7*a + 2e22*b", "2.5", "a", "1/0", "pdiv(a, 0)", "a**101", "0.01**b", "log(2)*floor(log10(a))",
    "lt(a, b) + lt(b, 1)", "eq(lt(a, b), 1)", "-gt(a, 0)", "if_then_else(lt(a, b), a, b)", "if_then_else(a, 2, 3)/2",
    "0.01*((a + 1700000000) - 1700000000.123456789)", "min(9, max(-9, a/max(0.05, b)))", "gptips_div(sqrt(a), b)",
]  # fmt: skip
EDGE_CASE_NAMES = [
    "lambda", "model", "sin", "numpy", "np", "abs", "float", "double", "int", "NAN", "M_PI", "linux", "errno", "I",
    "t1", "t2", "__debug__", "_Bool", "None", "a b", "a_b", "a-b", "a_b_2", "a_b_", "", " ", "1", "x1", "x", "größe",
    "中", "µ", "μ", "ﬁ", "fi", "ｉｆ", "it's", '"""', "a\nraise SystemExit", "a\rb", "*/ oops /*", "a\\", "a??/", "{0}",
    "=cmd|' /C calc'!A0", "\0", "\ud800", "\u202e", "coding: rot13",
]  # fmt: skip


def parse_models(*texts, names="ab"):
    return [wn.Model.from_text(text, names) for text in texts]


def create_built_in_models(*arguments):
    trees = [model.tokens for model in parse_models(*arguments)]
    return [wn.Model.from_tokens(sum(trees[: operation.arity], (operation,)), "ab") for operation in BUILT_INS.values()]


def create_user_primitive_model(function, formula="f({})"):
    arity = sum(p.default is p.empty for p in inspect.signature(function).parameters.values())
    pset = wn.primitive_set(2, ["add", "sub", "max", "lt"], names=["a", "b"])
    pset.addPrimitive(function, arity, name="f")
    return wn.Model(wn.parse(formula.format(", ".join(["a", "b", "a - b", "2"][:arity])), pset), pset)


def create_random_models(functions):
    pset = wn.primitive_set(2, functions, constants=(-3, 3))
    return [wn.Model(tree, pset) for tree in generate_random_trees(pset, 0, count=60, height=4)]


def create_common_models():
    protected = "add sub mul pdiv efs_div aq psqrt plog efs_log square cube neg tanh max".split()
    functions = [*TRACEABLE.values(), lambda a: np.clip(a, 0, np.inf), lambda a: a if a > -math.inf else 1.0]
    return [
        *create_built_in_models("a", "b", "a - b"),
        *parse_models(*EDGE_CASE_FORMULAS),
        *map(create_user_primitive_model, functions),
        *create_random_models(protected),
    ]


@pytest.mark.parametrize("engine", [evaluate_in_python, evaluate_in_c])
def test_exported_function_matches_predict_including_nonfinite_values(engine, tmp_path):
    models = [
        *create_common_models(),
        *create_built_in_models("sqrt(a)", "1/b", "b"),
        *create_built_in_models("1/a", "log(b)", "2"),
    ]
    models += [
        *create_built_in_models("0", "b", "-1"),
        create_user_primitive_model(TRACEABLE["square_or_raise"], "lt(f({}), 1)"),
        create_user_primitive_model(lambda a: math.exp(a)),
    ]
    models += parse_models("aq(a, 1e200)")
    X = np.vstack([TYPICAL_INPUTS, EXTREME_INPUTS, RANDOM_INPUTS])
    for model, values in zip(models, engine(models, X, tmp_path), strict=True):
        assert_allclose(values, model.predict(X), rtol=1e-12, err_msg=str(model))


def test_spreadsheet_matches_predict_or_returns_error(tmp_path):
    models = [*create_common_models(), *parse_models("sin(" * 64 + "a" + ")" * 64, " + ".join(["a"] * 1638))]
    X = np.vstack([TYPICAL_INPUTS, RANDOM_INPUTS, EXTREME_INPUTS])
    for model, values in zip(models, evaluate_in_calc(models, X, tmp_path), strict=True):
        subtrees = [model.tree[model.tree.searchSubtree(node)] for node in range(min(model.n_nodes, 99))]
        # An error is allowed only where an intermediate value is outside the range of floats.
        may_fail = ~np.isfinite(wn.predict(subtrees, model.pset, X)).all(axis=0) | np.isin(X, [1e-200, -1e200]).any(1)
        row_mask = ~(may_fail & np.isnan(values))
        assert_allclose(values[row_mask], model.predict(X)[row_mask], rtol=1e-12, atol=1e-190, err_msg=str(model))


@pytest.mark.parametrize("engine", [evaluate_in_python, evaluate_in_c, evaluate_in_calc])
def test_exported_code_accepts_arbitrary_input_names(engine, tmp_path):
    tokens = (PUBLIC_BUILT_INS["sin"], Input(0))
    for column in range(1, len(EDGE_CASE_NAMES)):
        tokens = (
            PUBLIC_BUILT_INS["add"],
            *tokens,
            PUBLIC_BUILT_INS["pdiv"],
            float(column),
            PUBLIC_BUILT_INS["abs"],
            Input(column),
        )
    models = [wn.Model.from_tokens(tokens, names) for names in (EDGE_CASE_NAMES, EDGE_CASE_NAMES[::-1])]
    X = np.random.default_rng(0).uniform(1, 2, (3, len(EDGE_CASE_NAMES)))
    assert_allclose(engine(models, X, tmp_path), [model.predict(X) for model in models], rtol=1e-12)


def test_python_function_accepts_scalars_and_arrays_by_keyword():
    (model,) = parse_models("pdiv(größe, `a b`)**-1 + a_b", names=["größe", "a b", "a_b"])
    function = compile_python_function(model)
    assert function(größe=4, a_b_2=2, a_b=1) == 1.5 and '# a_b_2: "a b"' in model.code("python")
    assert function(pd.Series([4, 8]), [2, 0], 1).tolist() == [1.5, 2]
    assert all(
        isinstance(compile_python_function(model)(1, 0), float) for model in parse_models("pdiv(a, b)", "2", "a")
    )


@pytest.mark.parametrize("engine", [evaluate_in_python, evaluate_in_c])
def test_code_length_is_linear_in_node_count(engine, tmp_path):
    models = parse_models("sin(" * 3000 + "a" + ")" * 3000, "pdiv(a, b + " * 200 + "a" + ")" * 200)
    assert all(len(model.code(language)) < 30 * model.n_nodes for model in models for language in ("python", "c"))
    X = np.abs(RANDOM_INPUTS)
    assert_allclose(engine(models, X, tmp_path), [model.predict(X) for model in models], rtol=1e-12)


@pytest.mark.parametrize(
    "text, message",
    [("sin(" * 65 + "a" + ")" * 65, "64 levels"), ("pdiv(a, b + " * 200 + "a" + ")" * 200, "8,192 characters")],
    ids=["deep", "long"],
)
def test_spreadsheet_rejects_formula_exceeding_limits(text, message):
    with pytest.raises(ValueError, match=message):
        parse_models(text)[0].code("spreadsheet")


def test_spreadsheet_formula_has_conventional_syntax():
    assert parse_models("-a**2 + -3*log(b)/2")[0].code("spreadsheet") == "=-(A2^2) - 3*LN(B2)/2"


@pytest.mark.parametrize("language", ["python", "c", "spreadsheet"])
def test_export_rejects_untraced_primitive_with_reason(language):
    pset = gp.PrimitiveSet("main", 1)
    pset.addPrimitive(lambda a: a % 1, 1, name="fraction")
    with pytest.raises(ValueError, match="'fraction'.*applies mod"):
        wn.Model(wn.parse("fraction(ARG0)", pset), pset).code(language)


def create_grouped_model(levels, names=("x", "group")):
    """``k[group]*x``, where k is 1 for the first level, 2 for the second, and so on."""
    document = {
        "format": "deap_wn.model", "version": 3, "inputs": names, "ranges": None, "digits": 17, "primitives": {},
        "nodes": [{"function": "mul"}, {"by_level": 0}, {"input": 0}], "levels": [None, levels],
        "by_level": [{"name": "k", "input": 1, "values": list(range(1, len(levels) + 1))}],
    }  # fmt: skip
    return wn.Model.from_json(json.dumps(document))


def test_grouped_python_function_accepts_arbitrary_input_names():
    for name in [*EDGE_CASE_NAMES, "str", "level", "dict"]:
        for names in (name, "other"), ("other", name):
            function = compile_python_function(create_grouped_model(["a", "b"], names))
            assert function([3, 5], ["b", "a"]).tolist() == [6, 5]


def test_python_function_matches_categories_by_text():
    intervals = pd.cut([7, 2], [0, 5, 10])
    assert compile_python_function(create_grouped_model(["(0, 5]", "(5, 10]"]))(1, intervals).tolist() == [2, 1]


@pytest.mark.parametrize("level", ["a" * 300, '"' * 300, "\U0001f600" * 200, "a\r\n\tb", "(" * 100, "{0}", ""], ids=len)
def test_spreadsheet_encodes_levels_as_valid_literals(level):
    formula = create_grouped_model([level]).code("spreadsheet")
    expression = formula[formula.index("EXACT(B2, ") : formula.index(")*(1)")]
    parts = re.findall(r'"((?:[^"]|"")*)"|CHAR\((\d+)\)', expression)
    assert "".join(chr(int(code)) if code else literal.replace('""', '"') for literal, code in parts) == level
    assert all(len(literal.encode("utf-16-le")) <= 2 * 255 and literal.isprintable() for literal, _ in parts)


def test_spreadsheet_nesting_check_ignores_parentheses_in_levels():
    document = json.loads(create_grouped_model([")" * 100]).to_json())
    document["nodes"][2:] = [{"function": "sin"}] * 65 + [{"input": 0}]
    with pytest.raises(ValueError, match="64 levels"):
        wn.Model.from_json(json.dumps(document)).code("spreadsheet")


@pytest.mark.parametrize(
    ("language", "levels", "message"),
    [
        ("c", ["a", "a\0b"], "null character"),
        ("c", [2**60, 2**60 + 1], "same number"),
        ("spreadsheet", ["a\0b"], "cannot store"),
        ("spreadsheet", ["\ud800"], "cannot store"),
        ("spreadsheet", [10**15 + 1, 10**15 + 2], "same number"),
    ],
)
def test_export_rejects_unrepresentable_levels(language, levels, message):
    with pytest.raises(ValueError, match=message):
        create_grouped_model(levels).code(language)


def test_export_rejects_unknown_language():
    with pytest.raises(ValueError, match="'python', 'c', 'spreadsheet'; got 'excel'"):
        parse_models("a")[0].code("excel")
