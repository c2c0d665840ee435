import pickle
import sys

import numpy as np
import pytest
from deap import gp

import deap_wn as wn
from deap_wn.machine import node_table
from deap_wn.machine.encoding import get_codec
from tests.support import generate_random_trees


@pytest.mark.parametrize(
    ("owner", "name", "value", "message"),
    [
        (node_table, "id", lambda _object: 16, "not an address"),
        (sys.implementation, "name", "pypy", "needs CPython"),
        (sys, "_is_gil_enabled", lambda: False, "PYTHON_GIL=1"),
    ],
)
def test_unsupported_interpreter_raises(monkeypatch, owner, name, value, message):
    pset = wn.primitive_set(1)
    tree = gp.PrimitiveTree.from_string("add(x0, x0)", pset)
    pset.addTerminal(2.0)  # A changed set gets a new table.
    monkeypatch.setattr(owner, name, value, raising=False)
    with pytest.raises(RuntimeError, match=message):
        wn.predict([tree], pset, [1.0, 2.0])


def test_height_matches_deap_for_any_arity_and_depth():
    pset = wn.primitive_set(2)
    pset.addPrimitive(lambda a, b, c, d: a + b + c + d, 4, name="sum4")
    trees = generate_random_trees(pset, 0, count=100, height=5)
    trees.append(gp.PrimitiveTree([pset.mapping["add"]] * 300 + [pset.mapping["x0"]] * 301))
    trees.append(pickle.loads(pickle.dumps(max(generate_random_trees(wn.primitive_set(2), 0), key=len))))
    assert list(map(get_codec(pset).table.compute_height, trees)) == [tree.height for tree in trees]


@pytest.mark.parametrize("constant", [0.25, 3, True, np.float64(1.5)])
def test_constants_are_read_without_leaking_references(constant):
    pset = wn.primitive_set(1, ["sub"])
    number = float("2.75")
    tree = gp.PrimitiveTree([pset.mapping["sub"], *(gp.Terminal(value, False, object) for value in (number, constant))])
    reference_count = sys.getrefcount(number)
    assert wn.predict([tree], pset, [0.0]).item() == 2.75 - float(constant)
    assert sys.getrefcount(number) == reference_count
