import operator
import random
from functools import partial

import pytest
from deap import gp

import deap_wn as wn


def create_typed_pset():
    pset = gp.PrimitiveSetTyped("main", [float, float], float)
    pset.addPrimitive(operator.add, [float, float], float)
    pset.addPrimitive(operator.lt, [float, float], bool)
    pset.addPrimitive(lambda condition, yes, no: yes if condition else no, [bool, float, float], float, "choose")
    pset.addTerminal(True, bool)
    pset.addEphemeralConstant("typed_constant", partial(random.gauss, 0, 1), float)
    return pset


@pytest.mark.parametrize("pset", [wn.primitive_set(1), wn.primitive_set(5, ["add"], None), create_typed_pset()])
@pytest.mark.parametrize(("min_", "max_"), [(0, 2), (0, 0), (2, 2), (1, 4)])
def test_mut_grow_matches_mut_uniform_trees_and_random_state(pset, min_, max_):
    def run_mutations(mutate):
        random.seed(0)
        tree = gp.PrimitiveTree(gp.genFull(pset, 3, 3))
        return [str(mutate(tree, pset=pset)[0]) for _ in range(100)], random.getstate()

    deap_mutation = partial(gp.mutUniform, expr=partial(gp.genGrow, min_=min_, max_=max_))
    assert run_mutations(partial(wn.mutGrow, min_=min_, max_=max_)) == run_mutations(deap_mutation)


def test_mut_grow_rejects_missing_primitive_and_invalid_heights():
    pset = gp.PrimitiveSetTyped("main", [float], float)
    tree = gp.PrimitiveTree(pset.terminals[float])
    with pytest.raises(IndexError, match="no primitive of type"):
        wn.mutGrow(tree, pset, 1, 1)
    with pytest.raises(ValueError, match="min_ must not exceed max_"):
        wn.mutGrow(tree, pset, 2, 1)
