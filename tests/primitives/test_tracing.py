import inspect
import math
import operator
import pickle
import random
from functools import cache

import numpy as np
import pytest
import sympy
from deap import gp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import deap_wn as wn
from deap_wn.fitting.dataset import Dataset
from deap_wn.fitting.least_squares import Fitter
from deap_wn.machine.encoding import get_codec
from deap_wn.machine.interpreter import CONSTANT
from deap_wn.machine.programs import Programs
from deap_wn.machine.tokens import Input
from deap_wn.primitives.table import BUILT_INS
from tests.primitives import protected
from tests.primitives.protected import TRACEABLE
from tests.support import generate_random_trees, predict_with_deap

THRESHOLDS = [0.0, 1e-5, 0.001, 0.25, 1.0, 2.0, 3.0, 5.0, 50.0, 100.0, 709.0, 710.0, 1e13, 1e155, 1e308, math.inf]
EDGE_CASES = [
    sign * math.nextafter(x, direction) for x in THRESHOLDS for direction in (0, x, math.inf) for sign in (1, -1)
]
any_float = st.sampled_from([*EDGE_CASES, math.nan]) | st.floats() | st.floats(-4, 4)
parametrize_traceable = pytest.mark.parametrize("name", TRACEABLE)


def create_pset(function, n_inputs=1):
    arity = sum(parameter.default is parameter.empty for parameter in inspect.signature(function).parameters.values())
    pset = wn.primitive_set(n_inputs, ["add", "sub", "mul"], (-2, 2), list("xyzw"[:n_inputs]))
    pset.addPrimitive(function, arity, name="custom")
    return pset


@cache
def create_tree_and_pset(name):
    pset = create_pset(TRACEABLE[name], 4)
    return wn.parse(f"custom({', '.join('xyzw'[: pset.mapping['custom'].arity])})", pset), pset


def create_model(function, text, ranges=None):
    pset = create_pset(function)
    return wn.Model(wn.parse(text, pset), pset, ranges=ranges)


@parametrize_traceable
@settings(max_examples=15)
@given(rows=st.lists(st.tuples(*[any_float] * 4), min_size=8, max_size=8))
def test_trace_agrees_with_function_on_any_floats(name, rows):
    tree, pset = create_tree_and_pset(name)
    assert wn.primitive_report(pset).traced == ("custom",)
    X = np.vstack([rows, np.random.default_rng(0).choice(EDGE_CASES, (100, 4))])
    values = get_codec(pset).to_programs([tree]).predict(X)[0]
    assert_allclose(values, predict_with_deap(tree, pset, X), rtol=1e-12, atol=1e-320)


@pytest.mark.parametrize(
    "function",
    [
        protected.try_division,
        protected.threshold_division,
        protected.square_or_raise,
        TRACEABLE["unprotected_division"],
        TRACEABLE["first"],
        TRACEABLE["choice"],
    ],
)
@pytest.mark.parametrize("keep", [False, True])
def test_trees_of_traced_primitives_agree_with_deap(function, keep):
    pset = create_pset(function, 2)
    pset.addPrimitive(protected.try_division, 2)
    pset.addPrimitive(lambda a: a % 2, 1, name="untraced")
    pset.addTerminal(0.0)
    trees = generate_random_trees(pset, 0, count=100)
    X = np.random.default_rng(0).choice([0, 1, -2, 0.001, 4, 1e200], (20, 2))
    assert_array_equal(
        get_codec(pset).to_programs(trees, keep).predict(X), [predict_with_deap(tree, pset, X) for tree in trees]
    )


@parametrize_traceable
def test_bounds_enclose_the_function(name):
    tree, pset = create_tree_and_pset(name)
    model = wn.Model(tree, pset)
    rng = np.random.default_rng(0)
    bounded_count = 0
    for _ in range(25):
        box = np.sort(rng.choice([-7, -1, -1e-4, 0, 1e-4, 0.3, 1, 2, 4, 800], (2, 4)), axis=0)
        low, high = model.bounds(*box)
        if not math.isnan(low):
            values = predict_with_deap(tree, pset, np.vstack([box, np.clip(0, *box), rng.uniform(*box, (20, 4))]))
            assert low - 1e-12 * abs(low) <= values.min() and values.max() <= high + 1e-12 * abs(high)
            bounded_count += 1
    assert bounded_count


@pytest.mark.parametrize("name", [name for name in TRACEABLE if "division" in name])
def test_protected_division_has_pole_where_divisor_spans_zero(name):
    model = create_model(TRACEABLE[name], "custom(1, x - 0.3)")
    assert np.isnan(model.bounds(0, 1)).all()
    assert_allclose(model.bounds(0.8, 1.3), (1, 2))
    assert np.isfinite(create_model(TRACEABLE[name], "custom(1, x*x - x + 1)").bounds(-2, 2)).all()


def test_bounds_ignore_unreachable_branches():
    assert create_model(protected.try_log, "custom(x)").bounds(-2, -1) == (0, 0)
    assert create_model(protected.threshold_division, "custom(1, x)").bounds(-1e-4, 1e-4) == (1000, 1000)
    assert create_model(protected.signed_sqrt, "custom(x)").bounds(-4, 9) == (-2, 3)
    assert np.isnan(create_model(protected.square_or_raise, "custom(x)").bounds(0, 4)).all()
    assert np.isnan(create_model(lambda a, b: a if a > 0 else 1 / b, "custom(1, custom(-1, x))").bounds(-1, 2)).all()


@parametrize_traceable
def test_sympy_expression_agrees_with_function(name):
    tree, pset = create_tree_and_pset(name)
    model = wn.Model(tree, pset)
    X = np.random.default_rng(0).choice([0, 1e-4, -0.5, 2, -3, 7], (40, 4))
    expected = predict_with_deap(tree, pset, X)
    with np.errstate(all="ignore"):
        values = np.broadcast_to(sympy.lambdify(model.symbols, model.sympy())(*X.T), len(X))
    assert_allclose(values[~np.isnan(expected)], expected[~np.isnan(expected)], rtol=1e-12)


def test_display_omits_only_inactive_protections():
    x = sympy.Symbol("x")
    model = create_model(protected.threshold_division, "custom(2, x)", [[1], [2]])
    assert (model.infix(), str(model)) == ("custom(2, x)", "custom(2, x)")  # Near zero, 2/x is finite and differs.
    assert model.sympy().has(sympy.Piecewise) and model.sympy({"custom": operator.truediv}) == 2 / x
    assert create_model(protected.try_division, "custom(2, x)", [[1], [2]]).infix() == "2/x"
    assert create_model(protected.try_division, "custom(2, x)", [[-1], [2]]).infix() == "custom(2, x)"
    assert create_model(protected.square_or_raise, "custom(x)").sympy().subs(x, 4) is sympy.nan
    assert create_model(lambda a, b: a * b, "custom(2, x)").infix() == "2*x"


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: a * a / b + math.sin(a) * b if b > 0.5 else a,
        lambda a, b: math.sqrt(b) * a if b > 0 else a * a + b * b,
        lambda a, b: a * a,
    ],
)
def test_fit_converges_at_rate_of_exact_derivatives(function):
    pset = create_pset(function)
    x = np.linspace(-2, 2, 41)[:, None]
    y = predict_with_deap(wn.parse("custom(x + 0.7, custom(0.4 + x, x) * x)", pset), pset, x)
    programs = get_codec(pset).to_programs(
        [wn.parse("custom(x + 0.69, custom(0.4001 + x, x) * x)", pset)], keep_intermediates=True
    )
    loss = Fitter(Dataset(x, y)).fit(programs, np.array([[0]]), 6, linear=False, tolerance=0)[0]
    assert loss[0] < 1e-20
    assert_allclose(programs.values[:-1][programs.symbols == CONSTANT][0], 0.7)


def test_traced_primitive_is_one_node_with_linear_nesting_cost():
    operation = get_codec(create_pset(protected.threshold_division)).operations["custom"]
    shallow, deep = (
        Programs.from_tokens([(operation, 2.0) * depth + (Input(0),)], keep_intermediates=True) for depth in (10, 1000)
    )
    assert deep.sizes.tolist() == [2001] and deep.starts[-1] == 100 * shallow.starts[-1]
    assert deep.predict(np.array([[4.0]])).tolist() == [[4]]


def test_wrapper_maps_to_built_in_and_keeps_user_node():
    pset = gp.PrimitiveSet("main", 1)
    wrappers = {"add": lambda a, b: a + b, "operator.div": lambda a, b: a / b, "pdiv": protected.try_division}
    others = [lambda a, b: b - a, lambda a, b: (math.log(a), a / b)[1]]
    for index, function in enumerate([*wrappers.values(), *others]):
        pset.addPrimitive(function, 2, name=f"f{index}")
    operations = list(get_codec(pset).operations.values())
    assert [operation.canonical for operation in operations] == [*map(BUILT_INS.get, wrappers), *operations[3:]]
    model = wn.Model(wn.parse("f0(ARG0, f2(1, ARG0))", pset), pset)
    assert str(model.tree) == "f0(ARG0, f2(1.0, ARG0))"
    assert model == pickle.loads(pickle.dumps(model)) == wn.Model.from_json(model.to_json(), pset)
    assert str(get_codec(pset).to_tree((BUILT_INS["add"], Input(0), Input(0)))) == "f0(ARG0, ARG0)"


def test_primitive_set_retraces_after_external_values_change(monkeypatch):
    shift = 0.0
    pset = create_pset(lambda a: protected.threshold_log(a) + shift)
    trees = [wn.parse("custom(x)", pset)]
    assert_allclose(wn.predict(trees, pset, [0.01]), -2)
    shift = 5.0
    assert_allclose(wn.predict(trees, pset, [0.01]), 3)
    monkeypatch.setitem(protected.SETTINGS, "threshold", 0.1)
    assert_allclose(wn.predict(trees, pset, [0.01]), 5 + math.log(2**-52))
    monkeypatch.setattr(protected, protected.threshold_log.__name__, abs)
    assert_allclose(wn.predict(trees, pset, [-1.0]), 6)
    assert wn.primitive_report(pset).traced == ("custom",)


def test_decorated_and_package_functions_are_traced():
    for function in (protected.masked_division, lambda a, b: wn.functions.pdiv(a, b) * 1):
        model = create_model(function, "custom(3, x)")
        assert wn.primitive_report(model.pset).traced == ("custom",)
        assert model.predict([0, 2]).tolist() == [1, 1.5]


call_count = 0
seen_arguments = []


def count_calls(a):
    global call_count
    call_count += 1
    return a


def halve_repeatedly(a):
    while 1 < a < math.inf:
        a /= 2
    return a


def add_noise_with_bare_except(a):
    try:
        return a + 1e-30 * random.random()
    except:  # noqa: E722
        return a


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (count_calls, "stores state in call_count"),
        (lambda a: seen_arguments.append(a) or a, "calls seen_arguments.append"),
        (add_noise_with_bare_except, "calls random.random"),
        (lambda a: a + np.random.normal(), "calls np.random.normal"),
        (halve_repeatedly, "loops on a value"),
        (lambda a: sum(1 for k in range(8) if a * k > 1), "more than 64 paths"),
        (lambda a: math.erf(a), "calls math.erf"),
        (lambda a: a / 2 if type(a) is float else a, "calls type"),
        (lambda a: 1.0 if (a > 0) is True else a, "differs from it at"),
    ],
)
def test_untraceable_function_runs_in_python_with_reported_reason(function, reason):
    report = wn.primitive_report(create_pset(function))
    assert reason in report.reasons["custom"] and reason in repr(report)
    assert "custom" in report.row_by_row + report.on_columns and "custom" not in report.compiled
    assert all(type(value) in (int, float, np.ndarray) for value in seen_arguments)


def test_untraceable_function_is_undefined_function_in_sympy():
    assert create_model(halve_repeatedly, "custom(x)").sympy() == sympy.Function("custom")(sympy.Symbol("x"))
