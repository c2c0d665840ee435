import copy
import math
import operator
import os
import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from deap import algorithms, creator, gp, tools
from scipy.stats import mannwhitneyu

import deap_wn as wn
from deap_wn.evolution.individuals import create_individual_class
from tests.support import (
    X,
    Y,
    build_registered_toolbox,
    build_toolbox,
    create_seeded_population,
    parse_individual,
    predict_with_deap,
    summarize_individuals,
)


def run_manual_loop(pop, toolbox, ngen, halloffame=None):
    for _ in range(ngen):
        pop = algorithms.varAnd(toolbox.select(pop, len(pop)), toolbox, 0.5, 0.5)
        for tree in pop:
            if not tree.fitness.valid:
                tree.fitness.values = toolbox.evaluate(tree)
        if halloffame is not None:
            halloffame.update(pop)
    return pop, None


LOOPS = {
    "eaFront": wn.eaFront,
    "eaSimple": lambda pop, toolbox, ngen, **options: algorithms.eaSimple(
        pop, toolbox, 0.5, 0.5, ngen, verbose=False, **options
    ),
    "plus": lambda pop, toolbox, ngen, **options: algorithms.eaMuPlusLambda(
        pop, toolbox, len(pop), len(pop), 0.3, 0.5, ngen, verbose=0, **options
    ),
    "comma": lambda pop, toolbox, ngen, **options: algorithms.eaMuCommaLambda(
        pop, toolbox, len(pop), len(pop), 0.3, 0.7, ngen, verbose=0, **options
    ),
    "varAnd": run_manual_loop,
}
OBJECTIVES = [("error", "wn"), ("error", "age"), ("error", "wn", "age"), ("size", "error", "wn", "age"), ("error",)]


@pytest.mark.parametrize("metric, power", [("mae", 1), ("mse", 2)])
def test_fitness_values_match_objectives(metric, power):
    toolbox, pset = build_registered_toolbox(
        ("size", "error", "age", "wn", lambda tree: (7,)), metric=metric, partition="uniform"
    )
    tree = parse_individual(toolbox, pset, "sin(9*x)*x")
    error = np.mean(np.abs(predict_with_deap(tree, pset, X) - Y) ** power)
    score = wn.wn_score(lambda Z: np.sin(9 * Z) * Z, X, Y, partition="uniform")
    assert toolbox.evaluate(tree) == pytest.approx((6, error, 0, score, 7))
    assert toolbox.map(toolbox.evaluate, [tree]) == [toolbox.evaluate(tree)]
    assert list(toolbox.map(len, [tree])) == [6]


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("objectives", OBJECTIVES, ids="+".join)
@pytest.mark.parametrize("size", [2, 5, 40])
@pytest.mark.parametrize("select", [None, tools.selNSGA2], ids=["front", "NSGA2"])
def test_loop_keeps_size_best_individual_and_valid_fitness(loop, objectives, size, select):
    toolbox, _ = build_registered_toolbox(objectives, select=select)
    halloffame = tools.ParetoFront()
    error_index = objectives.index("error")
    pop = LOOPS[loop](create_seeded_population(toolbox, size), toolbox, 8, halloffame=halloffame)[0]
    assert len(pop) == size
    for tree in pop:
        assert tree.fitness.values == pytest.approx(toolbox.evaluate(tree))
    if select is None or size == 40:
        survivors = toolbox.select(pop, size)
        assert min(tree.fitness.values[error_index] for tree in survivors) <= min(
            tree.fitness.values[error_index] for tree in halloffame
        )


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("objectives", OBJECTIVES[:3], ids="+".join)
def test_repeated_run_or_registration_is_reproducible(loop, objectives):
    def evolve(toolbox, seed=3):
        return summarize_individuals(LOOPS[loop](create_seeded_population(toolbox, seed=seed), toolbox, 6)[0])

    toolbox, pset = build_registered_toolbox(objectives, max_height=4)
    first = evolve(toolbox)
    assert evolve(toolbox, seed=4) != first == evolve(toolbox)
    wn.register(toolbox, pset, X, Y, objectives, max_height=4)
    assert evolve(toolbox) == first


def test_run_from_same_individuals_is_reproducible():
    toolbox, _ = build_registered_toolbox(("error", "wn", "age"), preset="thesis")  # Fitting would change them.
    initial_population = create_seeded_population(toolbox)
    runs = []
    for _ in range(2):
        random.seed(1)
        runs.append(summarize_individuals(wn.eaFront(list(initial_population), toolbox, 6)[0]))
    assert runs[0] == runs[1]


def test_population_is_reevaluated_after_data_changes():
    toolbox, pset = build_registered_toolbox()
    pop = wn.eaFront(create_seeded_population(toolbox), toolbox, 3)[0]
    wn.register(toolbox, pset, X, Y + 100)
    assert all(tree.fitness.values == toolbox.evaluate(tree) for tree in toolbox.select(pop, 30))


def test_second_register_keeps_user_operators_and_resets_options():
    calls = []
    pset = wn.primitive_set(1)
    toolbox = build_toolbox(pset)
    toolbox.register("evaluate", lambda tree: calls.append(tree) or (1.0,))
    wn.register(toolbox, pset, X, Y, (toolbox.evaluate, "wn"), max_height=1)
    toolbox.decorate("mutate", gp.staticLimit(operator.attrgetter("height"), 5))
    wn.register(toolbox, pset, X, Y, (toolbox.evaluate, "wn"))
    tree = create_seeded_population(toolbox, 1)[0]
    heights = set()
    for _ in range(300):
        (tree,) = toolbox.mutate(tree)
        heights.add(tree.height)
    assert max(heights) == 5 and toolbox.evaluate(tree)[0] == 1 and len(calls) == 1


def test_ages_increase_and_immigrants_are_counted():
    toolbox, pset = build_registered_toolbox(("error", "age"), y=X)
    pop = [parse_individual(toolbox, pset, "x"), *create_seeded_population(toolbox, 9)]
    ages = []
    _, log = wn.eaFront(
        pop, toolbox, 3, callback=lambda _, current: ages.append([tree.fitness.values for tree in current])
    )
    assert ages[1].count((0, 1)) >= 1 and {age for _, age in ages[1]} == {0, 1}
    assert all(min(age for _, age in generation) == 0 for generation in ages)
    assert log.select("nevals")[:2] == [10, 9]  # One survivor, one immigrant, eight children.


def test_crossover_inherits_max_age_and_respects_max_height():
    toolbox, _ = build_registered_toolbox(("error", "age"), max_height=3)
    first, second = create_seeded_population(toolbox, 2)
    first.age, second.age = 2, 6
    for _ in range(100):
        first, second = toolbox.mate(*toolbox.mutate(first), second)
        assert (first.age, second.age) == (6, 6) and max(first.height, second.height) <= 3


@pytest.mark.parametrize("per_individual", [False, True])
def test_partitions_change_each_generation_and_are_shared_by_default(per_individual):
    toolbox, pset = build_registered_toolbox(per_individual=per_individual)
    equivalent_trees = [parse_individual(toolbox, pset, text) for text in ("sin(30*x)", "sin(x*30)")]
    assert (toolbox.evaluate(equivalent_trees[0]) != toolbox.evaluate(equivalent_trees[1])) == per_individual
    assert len({toolbox.select(equivalent_trees[:1], 1)[0].fitness.values[1] for _ in range(5)}) == 5


def test_fitness_is_always_finite():
    def compute_unstable_objective(tree):
        if len(tree) < 6:
            return 1 / (len(tree) - 3)
        if len(tree) < 8:
            return math.nan
        return math.inf if len(tree) < 10 else 0

    def check_fitness(_, pop):
        assert np.isfinite(np.std([tree.fitness.values for tree in pop], axis=0)).all()
        failures.extend(tree for tree in pop if tree.fitness.values[0] == wn.FAILED)

    failures = []
    toolbox, _ = build_registered_toolbox(
        ("error", "wn", compute_unstable_objective), wn.primitive_set(1, "mul div exp log square".split())
    )
    front = wn.Front(toolbox)
    wn.eaFront(create_seeded_population(toolbox, 50), toolbox, 15, halloffame=front, callback=check_fitness)
    assert failures and front.scores["error"].max() < wn.FAILED


def test_user_objective_may_be_maximized():
    pset = wn.primitive_set(1)
    toolbox = build_toolbox(pset)
    toolbox.individual.args[0]([]).fitness.__class__.weights = (2.0, -0.5)
    wn.register(toolbox, pset, X, Y, (lambda tree: -abs(len(tree) - 15), "wn"))
    front = wn.Front(toolbox)
    wn.eaFront(create_seeded_population(toolbox), toolbox, 20, halloffame=front)
    assert front.best().n_nodes == 15 and front.scores["<lambda>"].max() == 0 > front.scores["<lambda>"].min()


def test_clone_shares_no_mutable_state():
    toolbox, _ = build_registered_toolbox()
    (tree,) = create_seeded_population(toolbox, 1)
    tree.fitness.values = 1, 2
    duplicate = toolbox.clone(tree)
    del duplicate.fitness.values, duplicate[0]
    tree.notes = []
    toolbox.clone(tree).notes.append("changed")
    assert tree.fitness.values == (1, 2) and len(tree) == len(duplicate) + 1 and tree.notes == []


def test_register_leaves_random_state_and_creator_unchanged():
    initial_state = random.getstate(), set(vars(creator))
    build_registered_toolbox(("error", "wn", "age"), domain=(-2, 2))
    assert (random.getstate(), set(vars(creator))) == initial_state


def test_wn_objective_lowers_wn_scores_in_ea_simple():
    def get_final_scores(objective, seed):
        toolbox, pset = build_registered_toolbox(("error", objective), preset="thesis", max_height=8)
        pop = algorithms.eaSimple(create_seeded_population(toolbox, 200, seed), toolbox, 0.5, 0.3, 40, verbose=False)[0]
        scorer = wn.WNObjective(pset, X, Y)
        return np.median([scorer(tree) for tree in pop]), toolbox.select(pop, 1)[0].fitness.values[0]

    with_wn, without_wn = (
        np.array([get_final_scores(objective, seed) for seed in range(20)]) for objective in ("wn", lambda _: 0)
    )
    assert mannwhitneyu(with_wn[:, 0], without_wn[:, 0], alternative="less").pvalue < 0.01
    assert np.median(with_wn[:, 1]) < 1.3 * np.median(without_wn[:, 1])


def test_linear_scaling_and_fitting_recover_true_constants():
    y = 100 + 7 * np.sin(2.3 * X)
    toolbox, pset = build_registered_toolbox(y=y, linear_scaling=True, fit_constants=True)
    tree = parse_individual(toolbox, pset, "sin(2*x)")
    front = wn.Front(toolbox)
    original = copy.deepcopy(tree)
    wn.eaFront([tree], toolbox, 0, halloffame=front)
    assert front[0].infix(5) == "7*sin(2.3*x) + 100" and tree.fitness.values[0] < 1e-9
    assert original[2].value == 2
    scaled_only, _ = build_registered_toolbox(y=y, pset=pset, linear_scaling=True, fit_constants=False, metric="mse")
    residual = np.polyfit(np.sin(2 * X), y, 1, full=True)[1][0]
    wn.eaFront([original], scaled_only, 0)
    assert original.fitness.values[0] == pytest.approx(residual / len(X))
    assert np.mean((predict_with_deap(original, pset, X) - y) ** 2) == pytest.approx(residual / len(X))


def test_defaults_outperform_median_baseline_on_concrete():
    data_directory = Path(os.environ.get("DEAP_WN_DATA", "no directory"))
    if not (data_directory / "concrete.csv").exists():
        pytest.skip("DEAP_WN_DATA does not name a directory with concrete.csv")
    table = pd.read_csv(data_directory / "concrete.csv").sample(frac=1, random_state=0)
    train, test = table[:700], table[700:]
    toolbox, _ = build_registered_toolbox(pset=wn.primitive_set(8), X=train.drop(columns="strength"), y=train.strength)
    front = wn.Front(toolbox)
    wn.eaFront(create_seeded_population(toolbox, 100), toolbox, 200, halloffame=front)
    error = (front.best().predict(test) - test.strength).abs().mean()
    assert error < 0.75 * (train.strength.median() - test.strength).abs().mean()


@pytest.mark.parametrize(
    "options, message",
    [
        ({"X": np.append(X[1:], np.nan)}, "X has NaN or inf at row 24"),
        ({"y": np.append(Y[1:], np.inf)}, "y has NaN or inf"),
        ({"y": Y[1:]}, "25 rows but y has 24"),
        ({"X": np.column_stack([X, X])}, "2 columns.*1 inputs"),
        ({"X": np.ones(25)}, "two distinct points"),
        ({"X": pd.date_range("2020", periods=25)}, "dates"),
        ({"objectives": ("error", "smooth")}, "'smooth'"),
        ({"objectives": ("wn", "size")}, "include 'error'"),
        ({"objectives": "error"}, "tuple"),
        ({"point": 3}, "unknown option 'point'"),
        ({"metric": "r2"}, "metric"),
        ({"max_height": 2.5}, "max_height"),
    ],
)
def test_invalid_input_raises_in_register(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build_registered_toolbox(**options)


@pytest.mark.parametrize("weights, message", [((-1.0,) * 3, "3 weights"), ((-1.0, 1.0), "'wn' is 1.0.*negative")])
def test_weights_that_mismatch_objectives_raise(weights, message):
    pset = wn.primitive_set(1)
    tree_class = create_individual_class(2)
    type(tree_class([]).fitness).weights = weights
    toolbox = build_toolbox(pset)
    toolbox.register("individual", lambda: tree_class(gp.genFull(pset, 1, 1)))
    with pytest.raises(ValueError, match=message):
        wn.register(toolbox, pset, X, Y)
