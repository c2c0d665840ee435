"""A named terminal has the value that ``gp.compile`` gives it."""

import operator

import pytest
from deap import gp

import deap_wn as wn


def create_sum_tree(terminal_name):
    """Return the tree ``ARG0 + terminal`` and its primitive set, in which the terminal was added with the value 5."""
    pset = gp.PrimitiveSet("MAIN", 1)
    pset.addPrimitive(operator.add, 2)
    pset.addTerminal(3.0, "three")
    pset.addTerminal(5, terminal_name)
    return gp.PrimitiveTree([pset.mapping[name] for name in ("add", "ARG0", terminal_name)]), pset


@pytest.mark.parametrize("name", ["five", "4", "-1", "3.14", "1e3", "1/2", "True", "2*three", "add(1, 1)", " 7"])
def test_terminal_value_matches_gp_compile(name):
    tree, pset = create_sum_tree(name)
    expected = gp.compile(tree, pset)(1.0)
    assert wn.predict([tree], pset, [1.0])[0, 0] == wn.Model(tree, pset).predict([1.0])[0] == expected


@pytest.mark.parametrize("name", ["my constant", "pi/2"])
def test_name_that_gp_compile_cannot_evaluate_keeps_its_value(name):
    tree, pset = create_sum_tree(name)
    assert wn.predict([tree], pset, [1.0])[0, 0] == 6


def test_name_that_reads_an_input_raises():
    tree, pset = create_sum_tree("ARG0**2")
    with pytest.raises(ValueError, match=r"'ARG0\*\*2' as a function of \['ARG0'\]"):
        wn.predict([tree], pset, [1.0])
