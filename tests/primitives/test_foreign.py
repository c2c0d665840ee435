import math
import operator
import random
from functools import partial

import numba
import numpy as np
import pytest
from deap import gp
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import deap_wn as wn
from tests.support import build_registered_toolbox, generate_random_trees, predict_with_deap

X = np.array([0.0, 1.0, -1.0, 0.0005, 2.5, -3.0, 800.0, 1e200])


def try_division(a, b):
    try:
        return a / b
    except ZeroDivisionError:
        return 1


def log_quotient_with_bare_except(a, b):
    try:
        return math.log(a) / b
    except:  # noqa: E722
        return 7


def threshold_division(a, b):
    return 1000 if abs(b) < 0.001 else a / b


def any_zero_division(a, b):
    return a * 0 + 1 if np.any(b == 0) else a / b


def power(a, b):
    return a**b


def five_argument_function(a, b, c, d, e):
    return a - b + c * d if e > 0 else e


def create_pset(function, arity):
    pset = gp.PrimitiveSet("main", 1)
    pset.addPrimitive(operator.sub, 2)
    pset.addPrimitive(function, arity, name="div")
    pset.addTerminal(1.0)
    return pset


@pytest.mark.parametrize(
    "function", [try_division, threshold_division, any_zero_division, five_argument_function, lambda a, b: a % b]
)
@given(seed=st.integers(0, 2**32))
def test_primitive_matches_python_floats_regardless_of_name(function, seed):
    pset = create_pset(function, function.__code__.co_argcount)
    trees = generate_random_trees(pset, seed, count=5, height=3)
    assert_array_equal(wn.predict(trees, pset, X), [predict_with_deap(tree, pset, X) for tree in trees])


LOG_MODEL = wn.Model.from_text("log(x)", ["x"])


def compute_kernel_log(a):
    """Return the kernel's logarithm, after asserting its documented accuracy of 1 unit in the last place."""
    expected = math.log(a)
    if not math.isfinite(expected):
        return expected
    actual = LOG_MODEL.predict([a]).item()
    assert abs(actual - expected) <= math.ulp(expected)
    return actual


def divide_kernel_log(a, b):
    try:
        return compute_kernel_log(a) / b
    except ValueError, ZeroDivisionError:
        return 7


@given(seed=st.integers(0, 2**32))
@example(seed=20682)
def test_traced_logarithm_differs_only_by_documented_kernel_error(seed):
    """A tree can amplify that error without bound, so the reference uses the kernel's value at each logarithm."""
    pset = create_pset(log_quotient_with_bare_except, 2)
    reference_pset = create_pset(divide_kernel_log, 2)
    trees = generate_random_trees(pset, seed, count=5, height=3)
    assert_array_equal(wn.predict(trees, pset, X), [predict_with_deap(tree, reference_pset, X) for tree in trees])


def test_overflow_and_complex_results_fail_the_row():
    pset = create_pset(power, 2)
    tree = gp.PrimitiveTree.from_string("div(div(ARG0, ARG0), 0.0)", pset)
    assert_array_equal(wn.predict([tree], pset, [2.0, -0.5, 1e200])[0], [1, np.nan, np.nan])


def masked_division(a, b):
    quotient = a / b
    quotient[~np.isfinite(quotient)] = 1
    return quotient


@pytest.mark.parametrize("function", [masked_division, lambda a, b: np.where(abs(b) > 0, a / b, 1.0)])
@pytest.mark.parametrize("is_traceable", [True, False])
def test_array_primitives_use_column_semantics(function, is_traceable):
    pset = create_pset(function if is_traceable else lambda a, b: function(a, b).round(9), 2)
    tree = gp.PrimitiveTree.from_string("div(sub(ARG0, 1.0), ARG0)", pset)
    assert wn.primitive_report(pset).traced == (("div",) if is_traceable else ())
    assert wn.predict([tree], pset, [0, 2, 4]).tolist() == [[1, 0.5, 0.75]]


def test_primitive_cannot_overwrite_data():
    def clip_in_place(a):
        a[a < 0] = 0
        return a

    pset = create_pset(clip_in_place, 1)
    data = np.array([-1.0, 2.0])
    tree = gp.PrimitiveTree.from_string("sub(ARG0, div(ARG0))", pset)
    assert wn.predict([tree], pset, data).tolist() == [[-1, 0]]
    assert data.tolist() == [-1, 2]
    with pytest.raises(TypeError, match="takes 1 arguments, not 2"):
        wn.predict([], create_pset(np.sin, 2), data)


def test_primitive_that_mixes_rows_is_rejected():
    with pytest.raises(TypeError, match="mixes rows"):
        wn.predict([], create_pset(lambda a: a - a.mean(), 1), X)


def test_unexpected_exception_in_primitive_propagates():
    def raise_name_error_at_12345(a):
        return a if a != 12345 else undefined_name  # noqa: F821

    pset = create_pset(raise_name_error_at_12345, 1)
    with pytest.raises(NameError):
        wn.predict([gp.PrimitiveTree.from_string("div(ARG0)", pset)], pset, [1, 12345])


def test_typed_set_with_booleans_matches_deap():
    def choose(condition, a, b):
        assert isinstance(condition, bool)
        return a if condition else b

    pset = gp.PrimitiveSetTyped("main", [float], float)
    pset.addPrimitive(choose, [bool, float, float], float)
    pset.addPrimitive(operator.mul, [float, float], float)
    pset.addPrimitive(operator.not_, [bool], bool)
    for function in (operator.lt, operator.eq):
        pset.addPrimitive(function, [float, float], bool)
    for function in (operator.and_, operator.or_, operator.xor):
        pset.addPrimitive(function, [bool, bool], bool)
    pset.addTerminal(True, bool)
    pset.addTerminal(False, bool)
    pset.addEphemeralConstant("any", partial(random.uniform, -1, 1), float)
    trees = generate_random_trees(pset, 0, count=100)
    assert wn.primitive_report(pset).traced == ("choose",)
    assert_array_equal(wn.predict(trees, pset, X), [predict_with_deap(tree, pset, X) for tree in trees])
    for tree in trees[:20]:
        model = wn.Model.from_json(wn.Model(tree, pset).to_json(), pset)
        assert_array_equal(model.predict(X), predict_with_deap(tree, pset, X))


def test_numba_vectorize_enables_column_calls_as_reported():
    assert "numba.vectorize" in repr(wn.primitive_report(create_pset(lambda a, b: a % b, 2)))
    pset = create_pset(numba.vectorize(threshold_division), 2)
    assert wn.primitive_report(pset).on_columns == ("div",)
    assert_allclose(wn.predict([wn.parse("div(1, ARG0)", pset)], pset, [0, 4]), [[1000, 0.25]])


def test_adfs_and_multiple_trees_are_rejected_with_advice():
    pset = wn.primitive_set(1)
    with pytest.raises(TypeError, match="several trees.*wn_score"):
        wn.predict([generate_random_trees(pset, 0, count=2)], pset, X)
    pset.addADF(gp.PrimitiveSet("ADF0", 1))
    with pytest.raises(TypeError, match="ADF.*wn_score"):
        build_registered_toolbox(pset=pset)
