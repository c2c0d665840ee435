import random
from functools import partial

import pytest
from deap import base, gp
from hypothesis import given
from hypothesis import strategies as st

import deap_wn as wn
from deap_wn.evolution.individuals import create_individual_class
from deap_wn.evolution.selection import select_nondominated


def create_named_individuals(**values):
    individuals = []
    for name, fitness in values.items():
        individuals.append(create_individual_class(len(fitness))([name]))
        individuals[-1].fitness.values = fitness
    return individuals


def get_names(individuals):
    return [individual[0] for individual in individuals]


# The front's scores range from 1 to 2, so the edge between two bins is 1.5. e is dominated, and f has failed.
POPULATION = create_named_individuals(a=(1, 2.0), b=(2, 1.6), c=(3, 1.4), d=(4, 1.0), e=(5, 3.0), f=(wn.FAILED, 0.0))


def test_bins_span_front_and_keep_best_member():
    assert get_names(wn.selBinnedFront(POPULATION, 5, keep="best")) == ["a", "c", "a", "c", "a"]
    assert set(get_names(wn.selBinnedFront(POPULATION, 100))) == set("abcd")


def test_default_keeps_random_member_of_each_bin():
    random.seed(0)
    assert {"".join(get_names(wn.selBinnedFront(POPULATION, 2, bins=2))) for _ in range(60)} == {"ac", "ad", "bc", "bd"}


def test_newer_individual_survives_fitness_tie():
    assert get_names(wn.selBinnedFront(create_named_individuals(old=(1, 1), new=(1, 1), worse=(1, 2)), 2)) == [
        "new",
        "new",
    ]


def test_selection_returns_k_when_all_failed():
    assert len(wn.selBinnedFront(create_named_individuals(a=(wn.FAILED, 3), b=(wn.FAILED, 3)), 4)) == 4


@given(st.integers(1, 4).flatmap(lambda m: st.lists(st.tuples(*[st.integers(0, 3)] * m), min_size=1, max_size=12)))
def test_front_matches_deap_dominance_for_any_objective_count(values):
    individuals = create_named_individuals(**{f"i{index}": value for index, value in enumerate(values)})
    expected_names = {
        individual.fitness.values: individual[0]
        for individual in individuals
        if not any(other.fitness.dominates(individual.fitness) for other in individuals)
    }
    assert sorted(get_names(select_nondominated(individuals))) == sorted(expected_names.values())


def test_afpo_increments_age_once_and_adds_evaluated_immigrant():
    errors = {"old": 1, "young": 5, "dominated": 6, "new": 9}
    toolbox = base.Toolbox()
    toolbox.register("individual", create_individual_class(2), ["new"])
    toolbox.register("evaluate", lambda individual: (errors[individual[0]], wn.age(individual)))
    old, young, dominated, failed = create_named_individuals(
        old=(1, 3), young=(5, 1), dominated=(6, 2), failed=(wn.FAILED, 0)
    )
    old.age, young.age, dominated.age = 3, 1, 2

    selected = wn.selAFPO([old, old, young, dominated, failed], 4, toolbox)
    assert [(individual[0], individual.fitness.values) for individual in selected] == [
        ("old", (1, 4)), ("young", (5, 2)), ("new", (9, 0)), ("old", (1, 4)),
    ]  # fmt: skip
    assert selected[0] is selected[3] is old and dominated.age == 2


@pytest.mark.parametrize("limit", [0, 17])
def test_children_inherit_maximum_age_through_static_limit(limit):
    pset = wn.primitive_set(1)
    parents = [create_individual_class(2)(gp.genFull(pset, 2, 2)) for _ in range(2)]
    parents[0].age, parents[1].age = 2, 7
    mate = wn.inherit_age(gp.staticLimit(lambda tree: tree.height, limit)(gp.cxOnePoint))
    mutate = wn.inherit_age(partial(gp.mutUniform, expr=partial(gp.genFull, min_=0, max_=1), pset=pset))
    assert mutate(parents[0])[0].age == 2
    assert [child.age for child in mate(*parents)] == [7, 7]
