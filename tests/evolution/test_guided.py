"""The search operators, each tested separately in an ordinary DEAP toolbox."""

import math
import operator
import random

import numpy as np
import pytest
from deap import algorithms, base, gp, tools
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import curve_fit

import deap_wn as wn
from deap_wn.evolution.individuals import create_individual_class
from deap_wn.evolution.run import get_run
from deap_wn.evolution.weighted_sum_codec import WeightedSumCodec
from deap_wn.experiments.scripts.styles import choose, divide_or_one, log_abs_or_zero, unit_float, unit_integer
from tests.support import (
    build_toolbox,
    create_seeded_population,
    generate_random_trees,
    parse_individual,
    predict_with_deap,
)

RNG = np.random.default_rng(0)
X = RNG.uniform(1, 3, (60, 2))
NOISE = RNG.normal(size=60)
Y = 2.5 * X[:, 0] * np.sin(1.7 * X[:, 1]) + 4


def build_custom_pset(constant=unit_float):
    pset = gp.PrimitiveSet("OWN", 2)
    for function in (operator.add, operator.sub, operator.mul, divide_or_one):
        pset.addPrimitive(function, 2)
    for function in (math.sin, log_abs_or_zero):
        pset.addPrimitive(function, 1)
    pset.addTerminal(math.pi, "pi")
    pset.addEphemeralConstant(constant.__name__, constant)
    return pset


def build_typed_pset():
    pset = gp.PrimitiveSetTyped("TYPED", [float, float], float)
    for function in (operator.add, operator.mul):
        pset.addPrimitive(function, [float, float], float)
    pset.addPrimitive(math.sin, [float], float)
    pset.addPrimitive(operator.lt, [float, float], bool)
    pset.addPrimitive(choose, [bool, float, float], float)
    pset.addTerminal(True, bool)
    pset.addEphemeralConstant("typed_float", unit_float, float)
    return pset


def build_guided_toolbox(pset, y=Y, inputs=X, register_options=(), **options):
    toolbox = build_toolbox(pset, 1)
    toolbox.register("mutate", wn.mutGuided, toolbox=toolbox, **options)
    wn.register(toolbox, pset, inputs, y, **{"metric": "rmse", **dict(register_options)})
    return toolbox


def evolve_front(toolbox, generations=25):
    front = wn.Front(toolbox)
    wn.eaFront(create_seeded_population(toolbox), toolbox, generations, halloffame=front)
    return front


@pytest.mark.parametrize(
    "build_pset",
    [build_custom_pset, build_typed_pset, lambda: build_custom_pset(unit_integer)],
    ids=["custom", "typed", "integers"],
)
def test_children_are_well_typed_and_report_correct_error(build_pset):
    pset = build_pset()
    toolbox = build_guided_toolbox(pset, max_size=40)
    parents = create_seeded_population(toolbox)
    children = []
    initial_error = min(toolbox.evaluate(parent)[0] for parent in parents)
    wn.eaFront(parents, toolbox, 10, callback=lambda gen, current: children.extend(current if gen else []))
    for child in children[::5]:
        expected_types = [pset.ret]
        for node in child:
            assert node is pset.mapping[node.name] or type(node) is pset.mapping[node.name]
            assert node.ret is expected_types.pop() and (node.name != "unit_integer" or isinstance(node.value, int))
            expected_types += reversed(getattr(node, "args", []))
        if child.fitness.values[0] < wn.FAILED:
            assert child.fitness.values[0] == pytest.approx(
                np.sqrt(np.mean((predict_with_deap(child, pset, X) - Y) ** 2)), abs=1e-9
            )
    assert min(child.fitness.values[0] for child in children) < initial_error / 2


@pytest.mark.parametrize("scale", [1, 1e-9, 1e7])
def test_script_recovers_ground_truth_at_any_scale(scale):
    model = evolve_front(build_guided_toolbox(build_custom_pset(), scale * Y, scale * X)).pick()
    assert_allclose(model.predict(scale * X), scale * Y, rtol=1e-6)
    assert model.n_nodes <= 14


def test_mutation_works_in_easimple_with_crossover_and_static_limit():
    pset = build_custom_pset()
    toolbox = build_toolbox(pset, 1)
    toolbox.register("mutate", wn.mutGuided, toolbox=toolbox)
    for name in ("mate", "mutate"):
        toolbox.decorate(name, gp.staticLimit(len, 25))
    wn.register(toolbox, pset, X, Y)
    halloffame = tools.HallOfFame(1)
    final_population, _ = algorithms.eaSimple(
        create_seeded_population(toolbox, 60), toolbox, 0.2, 0.6, 20, halloffame=halloffame, verbose=False
    )
    assert halloffame[0].fitness.values[0] < 1e-6 and max(map(len, final_population)) <= 25


def test_mutation_uses_given_functions_and_moves():
    def square_subtree(generator, u):
        calls.append(u)
        return [generator.grammar.mul, *u, *u]

    calls = []
    pset = build_custom_pset()
    toolbox = build_guided_toolbox(pset, functions=["add", "mul"], moves={square_subtree: 1}, max_size=30)
    child = parse_individual(toolbox, pset, "ARG0")
    for _ in range(30):
        (child,) = toolbox.mutate(child)
        assert len(child) <= 30 and {node.name for node in child if node.arity} <= {"add", "mul"}
    assert calls and toolbox.evaluate(child)[0] < Y.std() / 2


def test_mutation_rejects_unregistered_toolbox_and_unknown_function():
    pset = build_custom_pset()
    with pytest.raises(ValueError, match="register"):
        wn.mutGuided(wn.parse("ARG0", pset), base.Toolbox())
    with pytest.raises(ValueError, match="'tan'"):
        build_guided_toolbox(pset, functions=["tan"]).mutate(create_individual_class(1)(wn.parse("ARG0", pset)))


@given(st.integers(0, 2**32))
def test_weighted_sum_of_terms_equals_tree_up_to_constant(seed):
    pset = wn.primitive_set(2, ["add", "sub", "neg", "mul", "sin"], (-2, 2))
    sum_codec = WeightedSumCodec(pset)
    for tree in generate_random_trees(pset, seed, count=8):
        genes, weights = sum_codec.split_terms(tree)
        rebuilt = gp.PrimitiveTree(sum_codec.build_weighted_sum(0.0, weights, genes))
        assert np.ptp(predict_with_deap(tree, pset, X) - predict_with_deap(rebuilt, pset, X)) < 1e-6


def test_constant_fitter_matches_scipy_without_modifying_clones():
    pset = build_custom_pset()
    y = Y + NOISE / 10
    tree = wn.parse("ARG0*sin(1.5*ARG1) - ARG1", pset)
    clone = gp.PrimitiveTree(tree)
    assert wn.ConstantFitter(pset, X, y, steps=50, tolerance=1e-14)(tree) == (tree,)

    def predict_reference(X, a, b, c, d):
        return a * X[:, 0] * np.sin(b * X[:, 1]) + c * X[:, 1] + d

    assert_allclose(
        predict_with_deap(tree, pset, X),
        predict_reference(X, *curve_fit(predict_reference, X, y, [2, 1.7, 0, 4])[0]),
        atol=1e-6,
    )
    assert str(clone) == "sub(mul(ARG0, sin(mul(1.5, ARG1))), ARG1)"


def test_constant_fitter_drops_insignificant_intercept():
    pset = build_custom_pset()
    y = 3 * X[:, 0] + NOISE / 10
    (tree,) = wn.ConstantFitter(pset, X, y)(wn.parse("ARG0 + 0.5", pset))
    assert len(tree) == 3 and tree[1].value == pytest.approx(X[:, 0] @ y / (X[:, 0] @ X[:, 0]))


@pytest.mark.parametrize("metric", ["cauchy", "mae"])
def test_constant_fitter_with_robust_loss_ignores_outliers(metric):
    pset = build_custom_pset()
    y = np.where(np.arange(60) < 4, 500, 3 * X[:, 0] + 7)
    (tree,) = wn.ConstantFitter(pset, X, y, metric=metric)(wn.parse("2*ARG0 + 6", pset))
    assert np.abs(predict_with_deap(tree, pset, X) - y)[4:].max() < 0.3


def test_constant_fitter_fits_integers_only_on_request():
    pset = build_custom_pset(unit_integer)
    tree = wn.parse("ARG0*1", pset)
    y = 2.5 * X[:, 0]
    assert str(wn.ConstantFitter(pset, X, y)(tree)[0]) == "mul(ARG0, 1.0)"
    assert wn.ConstantFitter(pset, X, y, whole_numbers=True)(tree)[0][2].value == pytest.approx(2.5)


def test_pole_guard_works_as_delta_penalty_feasibility_function():
    pset = wn.primitive_set(2, ["add", "sub", "div"])
    inside, outside = (create_individual_class(1)(wn.parse(f"1/(x0 - {pole})", pset)) for pole in (2, 4))
    toolbox = base.Toolbox()
    toolbox.register("evaluate", lambda tree: (1.0,))
    toolbox.decorate("evaluate", tools.DeltaPenalty(wn.PoleGuard(pset, X), wn.FAILED))
    assert (toolbox.evaluate(inside), toolbox.evaluate(outside)) == ((wn.FAILED,), (1.0,))
    assert not wn.PoleGuard(pset, X, domain=(0, 5))(outside)


def test_criterion_selection_prefers_compact_accurate_model():
    pset = build_custom_pset()
    y = 2 * X[:, 0] + NOISE / 10
    texts = ("2*ARG0", "2*ARG0 + 0.01*sin(40*ARG1)*sin(ARG0*ARG1*9 + 1)*ARG0*ARG1 - 0.001*ARG0", "ARG1*ARG1")
    trees = [wn.parse(text, pset) for text in texts]
    random.seed(0)
    selected = wn.selCriterion(trees + trees[2:] * 50, 1000, wn.CriterionObjective(pset, X, y))
    compact_count, bloated_count, inaccurate_count = (sum(parent is tree for parent in selected) for tree in trees)
    assert len(selected) == 1000 and compact_count > 1.5 * bloated_count > 1.5 * inaccurate_count


def test_front_pick_avoids_overfitted_model():
    toolbox = build_guided_toolbox(build_custom_pset(), 2 * X[:, 0] + NOISE / 3)
    front = evolve_front(toolbox)
    true_errors = front.errors(X, 2 * X[:, 0])
    assert front.pick() in front and front.pick().n_nodes < front.best().n_nodes
    assert true_errors[front.index(front.pick())] < true_errors[0] / 2


def mutate_with_guidance(tree, toolbox):
    return wn.mutGuided(tree, toolbox)


@pytest.mark.parametrize(
    ("mutation", "option", "expected"),
    [(wn.mutGuided, None, True), (mutate_with_guidance, None, True), (wn.mutGuided, False, False),
     (lambda tree, toolbox: (tree,), None, False), (lambda tree, toolbox: (tree,), True, True)],
)  # fmt: skip
def test_criterion_follows_registered_mutation_and_not_calls(mutation, option, expected):
    toolbox = build_guided_toolbox(build_custom_pset(), register_options={"guided": option})
    toolbox.register("mutate", mutation, toolbox=toolbox)
    toolbox.decorate("mutate", gp.staticLimit(len, 50))
    parents = toolbox.select([toolbox.individual() for _ in range(8)], 8)
    encoder = get_run(toolbox).evaluator.encoder
    criterion = encoder.criterion
    assert criterion.is_unguided != expected
    wn.mutGuided(toolbox.clone(parents[0]), toolbox)
    assert encoder.criterion is criterion


def test_criterion_follows_mutation_registered_during_run():
    toolbox = build_guided_toolbox(build_custom_pset())
    toolbox.register("mutate", gp.mutShrink)
    parents = toolbox.select([toolbox.individual() for _ in range(8)], 8)
    encoder = get_run(toolbox).evaluator.encoder
    assert encoder.criterion.is_unguided
    toolbox.register("mutate", wn.mutGuided, toolbox=toolbox)
    toolbox.select(parents, 8)
    assert not encoder.criterion.is_unguided
