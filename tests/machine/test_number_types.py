import itertools
import math
import operator
import random
from functools import partial

import numpy as np
import pytest
from deap import gp
from numpy.testing import assert_allclose

import deap_wn as wn
from deap_wn.primitives.table import BUILT_INS, PUBLIC_BUILT_INS
from tests.support import generate_random_trees, predict_with_deap

X = np.array([-1.5, 0.25, 2.0])
DRAW_INTEGER = partial(random.randint, -2, 2)


def create_pset(functions, *constants):
    pset = gp.PrimitiveSet("main", 1)
    for index, (function, arity) in enumerate(functions):
        pset.addPrimitive(function, arity, name=f"f{index}")
    for index, constant in enumerate(constants):
        pset.addTerminal(constant, name=f"c{index}")
    return pset


def assert_matches_gp_compile(trees, pset):
    for tree, values in zip(trees, wn.predict(trees, pset, X)):
        expected = predict_with_deap(tree, pset, X)
        assert_allclose(values[np.isfinite(values)], expected[np.isfinite(values)], rtol=1e-9, err_msg=str(tree))


@pytest.mark.parametrize("constants", [(3, -2, 1), (True, False), (np.True_, np.False_), (np.float32(0.1),)], ids=str)
def test_known_callable_matches_gp_compile_or_is_rejected(constants):
    for operation in BUILT_INS.values():
        for function in {operation.function, *operation.aliases} - {operator.and_, operator.or_, operator.xor}:
            pset = create_pset([(function, operation.arity)], *constants)
            leaf_combinations = itertools.product(pset.terminals[object], repeat=operation.arity)
            try:
                assert_matches_gp_compile(
                    [gp.PrimitiveTree([pset.mapping["f0"], *arguments]) for arguments in leaf_combinations], pset
                )
            except TypeError as error:
                assert "Primitive 'f0'" in str(error)
                assert function not in (math.sin, operator.truediv) or not isinstance(constants[0], int)


@pytest.mark.parametrize(
    "functions, constants, message",
    [
        ([(np.reciprocal, 1)], [2], r"f0\(2\) gives np.int64\(0\), not 0.5"),
        ([(np.power, 2)], [2], "negative integer powers"),
        ([(np.less, 2), (np.add, 2)], [], "'f1'"),
        ([(np.less, 2), (operator.add, 2)], [], "'f1'"),
        ([(operator.lt, 2), (np.negative, 1)], [], "'f1'.*TypeError"),
        ([(lambda a: a > 0, 1), (np.sin, 1)], [], "float16"),
        ([(np.add, 2), (operator.pow, 2)], [1], "'f1'"),
        ([(lambda a: np.reciprocal(a), 1)], [2], "'f0'"),
    ],
)
def test_type_error_shows_mismatching_call(functions, constants, message):
    with pytest.raises(TypeError, match=message + ".*Make the constants floats"):
        wn.predict([], create_pset(functions, *constants), X)


def test_integer_ephemerals_are_detected_without_random_draws():
    pset = create_pset([(np.power, 2)])
    pset.addEphemeralConstant("integer", DRAW_INTEGER)
    trees = generate_random_trees(pset, 0)
    state = random.getstate()
    for evaluate_trees in (partial(wn.predict, trees, pset, X), lambda: [wn.Model(tree, pset) for tree in trees]):
        with pytest.raises(TypeError, match="integers"):
            evaluate_trees()
    assert random.getstate() == state


def protected_division(a, b):
    with np.errstate(all="ignore"):
        quotient = np.divide(a, b)
        return float(quotient) if np.isfinite(quotient) else 1


@pytest.mark.parametrize(
    "functions",
    [
        [(np.add, 2), (np.subtract, 2), (np.multiply, 2), (np.negative, 1), (np.sin, 1), (np.cos, 1)],
        [(operator.add, 2), (operator.lt, 2), (operator.neg, 1), (math.tanh, 1), (max, 2)],
        [(np.add, 2), (np.float_power, 2), (wn.functions.inv, 1), (wn.functions.lt, 2), (np.sin, 1)],
    ],
)
def test_typical_psets_are_compiled_and_match_gp_compile(functions):
    pset = create_pset([*functions, (protected_division, 2)])
    pset.addEphemeralConstant("integer", DRAW_INTEGER)
    assert_matches_gp_compile(generate_random_trees(pset, 0, count=100, height=3), pset)
    assert len(wn.primitive_report(pset).compiled) == len(functions) + 1


def test_built_in_psets_accept_integers_and_comparison_results():
    pset = wn.primitive_set(1, list(PUBLIC_BUILT_INS), constants=None)
    pset.addTerminal(2)
    assert_matches_gp_compile(generate_random_trees(pset, 0, count=300, height=2), pset)


def test_typed_pset_separating_booleans_is_accepted():
    pset = gp.PrimitiveSetTyped("main", [float], float)
    pset.addPrimitive(np.less, [float, float], bool)
    pset.addPrimitive(np.where, [bool, float, float], float)
    pset.addPrimitive(np.sin, [float], float)
    pset.addTerminal(True, bool)
    pset.addTerminal(0.5, float)
    assert_matches_gp_compile(generate_random_trees(pset, 0), pset)
