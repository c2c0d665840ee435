import itertools
import math
import operator
import pickle
import random
from functools import partial

import numpy as np
import pandas as pd
import pytest
from deap import gp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import deap_wn as wn
from deap_wn.machine.encoding import get_codec
from deap_wn.machine.programs import _MIN_WORK_FOR_EXTRACTION
from deap_wn.primitives.table import BUILT_INS
from tests.support import generate_random_trees, predict_with_deap

EDGE_VALUES = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 1e-7, 1e-310, 709.9, -800.0, 1e13, -1e22, 1e200, 1.7e308]
seeds = st.integers(0, 2**32)
rows = st.lists(st.tuples(*[st.sampled_from(EDGE_VALUES) | st.floats(-1e6, 1e6)] * 2), min_size=1, max_size=20)
CALLABLES = [(operation, f) for operation in BUILT_INS.values() for f in (operation.function, *operation.aliases)]
BITWISE = (operator.and_, operator.or_, operator.xor)
DRAW_INTEGER = partial(random.choice, (-1, 0, 1))


def create_single_call_tree(function, arity):
    pset = gp.PrimitiveSet("main", arity)
    pset.addPrimitive(function, arity, name="f")
    return gp.PrimitiveTree([pset.mapping[name] for name in ("f", *pset.arguments)]), pset


@pytest.mark.parametrize("operation, function", [pair for pair in CALLABLES if pair[1] not in BITWISE])
def test_known_callable_is_compiled_and_matches_python(operation, function):
    tree, pset = create_single_call_tree(function, operation.arity)
    X = np.array(list(itertools.product(EDGE_VALUES, repeat=operation.arity)))
    assert wn.primitive_report(pset).compiled == ("f",)
    assert_allclose(wn.predict([tree], pset, X)[0], predict_with_deap(tree, pset, X), rtol=1e-12, atol=1e-320)


@given(seeds, rows)
def test_exactly_rounded_primitives_match_gp_compile_bitwise(seed, X):
    names = "add sub mul div pdiv gptips_div efs_div aq psqrt sqrt square cube neg abs max min add3 mul3 if_then_else"
    pset = wn.primitive_set(2, names.split())
    pset.addTerminal(0.0)
    trees = generate_random_trees(pset, seed)
    assert_array_equal(wn.predict(trees, pset, X), [predict_with_deap(tree, pset, X) for tree in trees])


@given(seeds, rows)
def test_raising_primitive_invalidates_row(seed, X):
    pset = gp.PrimitiveSet("main", 2)
    for function in (operator.truediv, operator.sub, operator.mul, max, min):
        pset.addPrimitive(function, 2)
    pset.addPrimitive(math.sqrt, 1)
    pset.addEphemeralConstant("integer", DRAW_INTEGER)
    trees = generate_random_trees(pset, seed)
    assert_array_equal(wn.predict(trees, pset, X), [predict_with_deap(tree, pset, X) for tree in trees])


@given(seeds, rows)
def test_transcendental_nodes_match_their_functions(seed, X):
    # Compare node by node, because sin(1e20 * exp(x)) amplifies an error of one ULP arbitrarily.
    pset = wn.primitive_set(2, "add mul pdiv sin cos exp log tanh plog".split())
    for tree in generate_random_trees(pset, seed, count=4):
        values = wn.predict([tree[tree.searchSubtree(node)] for node in range(len(tree))], pset, X)
        for node, primitive in enumerate(tree):
            if primitive.arity:
                children = [node + 1, tree.searchSubtree(node + 1).stop][: primitive.arity]
                with np.errstate(all="ignore"):
                    assert_allclose(values[node], pset.context[primitive.name](*values[children]), 1e-15, 1e-322)


def test_thesis_trees_match_gp_compile():
    pset = wn.primitive_set(3, constants=(-2, 2))
    X = np.random.default_rng(0).normal(size=(700, 3))
    trees = generate_random_trees(pset, 0, count=100)
    expected = [np.broadcast_to(gp.compile(tree, pset)(*X.T), 700) for tree in trees]
    assert_allclose(wn.predict(trees, pset, X), expected, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("input_count, n_jobs", [(3, 1), (3, 2), (200, 1)])
def test_common_call_extraction_preserves_values(input_count, n_jobs):
    pset = wn.primitive_set(input_count, "add mul pdiv sin exp log neg lt".split(), constants=(-2, 2))
    pset.addPrimitive(math.sqrt, 1, name="root")
    pset.addPrimitive(lambda a: a % 1, 1, name="fraction")
    texts = ["exp(x2)", "x1", "sin(2.5)", "mul(log(x0), add(1.5, log(x1)))", "lt(root(x0), 1.0)", "fraction(x0)"]
    trees = [*generate_random_trees(pset, 0), *(gp.PrimitiveTree.from_string(text, pset) for text in texts * 3)]
    row_count = 3 + _MIN_WORK_FOR_EXTRACTION // sum(map(len, trees))
    X = np.random.default_rng(0).normal(size=(max(row_count, 2051), input_count))
    assert_array_equal(wn.predict(trees, pset, X, n_jobs), [wn.predict([tree], pset, X)[0] for tree in trees])


def test_names_resolve_as_in_gp_compile():
    pset = gp.PrimitiveSet("main", 2)
    for _ in range(3):
        pset.addPrimitive(operator.sub, 2, name="add")
    pset.addTerminal(math.pi, name="pi")
    pset.addTerminal(1)
    pset.renameArguments(ARG0="b", ARG1="ARG0")
    trees = generate_random_trees(pset, 1)
    X = np.random.default_rng(0).random((5, 2))
    for batch in (trees, pickle.loads(pickle.dumps(trees))):
        assert_array_equal(wn.predict(batch, pset, X), [predict_with_deap(tree, pset, X) for tree in trees])
        assert [get_codec(pset).table.compute_height(tree) for tree in batch] == [tree.height for tree in trees]


def test_modified_pset_is_encoded_again():
    pset = wn.primitive_set(1)
    pset.addTerminal(2.0, name="k")
    tree = gp.PrimitiveTree([pset.mapping["k"]])
    assert wn.predict([tree], pset, [0, 1]).tolist() == [[2, 2]]
    pset.context["k"] = 3.0
    assert wn.predict([tree], pset, [0, 1]).tolist() == [[3, 3]]


def test_predict_is_independent_of_container_and_thread_count():
    pset = wn.primitive_set(2, names=["a", "b"])
    X = np.arange(6000).reshape(-1, 2)
    trees = generate_random_trees(pset, 2)
    expected = wn.predict(trees, pset, X.astype(float))
    for data in (X, X.tolist(), np.asfortranarray(X, "f4"), pd.DataFrame({"b": X[:, 1], "note": "", "a": X[:, 0]})):
        assert_array_equal(wn.predict(trees, pset, data), expected)
    assert_array_equal(wn.predict(trees, pset, X, n_jobs=2), expected)
    assert wn.predict([], pset, X).shape == (0, 3000)


def test_predict_handles_deep_left_and_right_trees():
    pset = wn.primitive_set(1)
    add, x = pset.mapping["add"], pset.mapping["x0"]
    trees = [gp.PrimitiveTree([add] * 1000 + [x] * 1001), gp.PrimitiveTree([add, x] * 1000 + [x])]
    assert wn.predict(trees, pset, [2.0]).tolist() == [[2002], [2002]]


def test_invalid_input_raises_descriptive_error():
    pset = wn.primitive_set(1)
    add, x = pset.mapping["add"], pset.mapping["x0"]
    for trees, X, message in (
        ([[add, x]], [1], "malformed"),
        ([[x, x]], [1], "malformed"),
        ([[]], [1], "malformed"),
        ([[add] * 50_000 + [x] * 50_001], [1], "limit"),
        ([[gp.Primitive("other", [object], object), x]], [1], "'other'.*not in the primitive set"),
        ([[x]], [[1, 2]], "2 columns"),
        ([[x]], [1, np.nan], "NaN or inf at row 1"),
        ([[x]], ["one"], "numbers"),
    ):
        with pytest.raises(ValueError, match=message):
            wn.predict(trees, pset, X)
