"""`register` preserves the values, side effects and data of a script's ``evaluate``."""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from deap import algorithms, gp, tools

import deap_wn as wn
from deap_wn.evolution.fit_acceptance import revert_unimproved_fits
from deap_wn.evolution.run import get_run
from tests.support import X, Y, build_toolbox, create_seeded_population, parse_individual

PSET = wn.primitive_set(1, ["add", "sub", "mul"], constants=(-1, 1), names=["x"])
MAX_NODE_COUNT = 17
PENALTY = 1000.0


def compute_mse(tree, X=X, y=Y):
    return (float(np.mean((gp.compile(tree, PSET)(X) - y) ** 2)),)


def create_toolbox(evaluate, weight=-1.0):
    toolbox = build_toolbox(PSET, 1)
    type(toolbox.individual().fitness).weights = (weight,)
    toolbox.register("evaluate", evaluate)
    toolbox.register("select", tools.selTournament, tournsize=3)
    return toolbox


def create_registered_toolbox(evaluate=compute_mse, y=Y, weight=-1.0, **options):
    toolbox = create_toolbox(evaluate, weight)
    wn.register(toolbox, PSET, X, y, **options)
    return toolbox


def evolve(toolbox, seed=0, generation_count=5):
    """Return the last population followed by the hall of fame."""
    halloffame = tools.HallOfFame(10)
    individuals = create_seeded_population(toolbox, 30, seed)
    algorithms.eaSimple(individuals, toolbox, 0.5, 0.4, generation_count, halloffame=halloffame, verbose=False)
    return [*individuals, *halloffame]


def fit_formula(toolbox, formula):
    """Return the tree of ``formula`` after the fit that the first selection applies."""
    tree = parse_individual(toolbox, PSET, formula)
    toolbox.select([tree], 1)
    return tree


def is_feasible(tree):
    return len(tree) <= MAX_NODE_COUNT


def evaluate_with_size_branch(tree):
    return compute_mse(tree) if is_feasible(tree) else (PENALTY,)


def evaluate_with_source_branch(tree):
    return compute_mse(tree) if str(tree).count("(") <= MAX_NODE_COUNT // 2 else (PENALTY,)


def evaluate_with_output_branch(tree):
    (error,) = compute_mse(tree)
    return (error if error > 0.04 else PENALTY,)


PENALIZED_EVALUATES = {
    "DeltaPenalty": tools.DeltaPenalty(is_feasible, PENALTY)(compute_mse),
    "ClosestValidPenalty": tools.ClosestValidPenalty(is_feasible, lambda _: wn.parse("x*9", PSET), 1.0)(compute_mse),
    "size branch": evaluate_with_size_branch,
    "source branch": evaluate_with_source_branch,
    "output branch": evaluate_with_output_branch,
}


@pytest.mark.parametrize("name", PENALIZED_EVALUATES)
def test_penalty_that_no_probe_triggers_applies_to_every_individual(name):
    evaluate = PENALIZED_EVALUATES[name]
    penalized_count = 0
    for seed in range(3):
        toolbox = create_registered_toolbox(evaluate)
        assert get_run(toolbox).evaluator.script_objective.standard is not None
        for tree in evolve(toolbox, seed):
            assert tree.fitness.values == pytest.approx(evaluate(tree))
            penalized_count += evaluate(tree) != compute_mse(tree)
    assert penalized_count > 0


def test_delta_penalty_accepts_infeasible_probes_without_toolbox_individual():
    toolbox = create_toolbox(tools.DeltaPenalty(lambda tree: len(tree) <= 3, PENALTY)(compute_mse))
    tree = parse_individual(toolbox, PSET, "x*x*x")
    toolbox.unregister("individual")
    wn.register(toolbox, PSET, X, Y)
    assert toolbox.evaluate(tree) == (PENALTY,)


@pytest.mark.parametrize("is_decorated_first", [True, False])
def test_fit_that_makes_a_tree_infeasible_is_reverted(is_decorated_first):
    penalty = tools.DeltaPenalty(lambda tree: len(tree) <= MAX_NODE_COUNT, PENALTY)
    toolbox = create_registered_toolbox(penalty(compute_mse) if is_decorated_first else compute_mse)
    if not is_decorated_first:
        toolbox.decorate("evaluate", penalty)
    assert len(fit_formula(toolbox, "x*x*x*x*x + x*x*x + x")) == MAX_NODE_COUNT
    assert fit_formula(toolbox, "x*x*x + x").fitness.values[0] < 0.01


def test_fitness_is_recomputed_after_a_late_mismatch():
    def evaluate(tree):
        (error,) = compute_mse(tree)
        return (PENALTY if error in penalized_errors else error,)

    penalized_errors = set()
    toolbox = create_registered_toolbox(evaluate, linear_scaling=False, fit_constants=False)
    trees = [parse_individual(toolbox, PSET, f"{slope}*x") for slope in range(1, 10)]
    penalized_errors.add(compute_mse(trees[7])[0])
    toolbox.select(trees, 9)
    assert trees[7].fitness.values != (PENALTY,) == toolbox.evaluate(trees[7])
    toolbox.select(trees, 9)
    assert trees[7].fitness.values == (PENALTY,)


def set_attribute(tree):
    tree.errors = [*compute_mse(tree)]
    return (tree.errors[0],)


def append_to_attribute(tree):
    values = compute_mse(tree)
    vars(tree).setdefault("errors", []).extend(values)
    return values


@pytest.mark.parametrize("evaluate", [set_attribute, append_to_attribute])
@pytest.mark.parametrize("uses_threads", [False, True])
def test_attributes_that_evaluate_sets_match_the_fitness(evaluate, uses_threads):
    toolbox = create_registered_toolbox(evaluate)
    with ThreadPoolExecutor(1) as pool:
        if uses_threads:
            toolbox.register("map", pool.map)
        for tree in evolve(toolbox):
            assert (tree.errors[-1],) == tree.fitness.values


def test_attribute_that_only_accurate_trees_get_is_set_on_all_of_them():
    def evaluate(tree):
        (error,) = compute_mse(tree)
        if error < 0.04:
            tree.accepted_error = error
        return (error,)

    accurate_trees = [tree for tree in evolve(create_registered_toolbox(evaluate)) if tree.fitness.values[0] < 0.04]
    assert len(accurate_trees) > 10
    assert all(tree.accepted_error == tree.fitness.values[0] for tree in accurate_trees)


def test_evaluate_that_logs_its_argument_receives_every_individual():
    def evaluate(tree):
        logged_trees.append(tree)
        return compute_mse(tree)

    logged_trees = []
    toolbox = create_registered_toolbox(evaluate)
    trees = create_seeded_population(toolbox)
    toolbox.map(toolbox.evaluate, trees)
    assert logged_trees[-30:] == trees
    assert {type(tree) for tree in logged_trees} == {type(trees[0])}


@pytest.mark.parametrize("message", ["expected a square matrix", "expected an array", "math domain of x is unknown"])
def test_unrelated_value_error_propagates(message):
    def evaluate(_tree):
        raise ValueError(message)

    with pytest.raises(ValueError, match=message):
        create_registered_toolbox(evaluate)


@pytest.mark.parametrize(
    "function, argument",
    [
        *[(function, -3.0) for function in (math.sqrt, math.log, math.log2, math.log10, math.log1p, math.lgamma)],
        *[(function, -3.0) for function in (math.acos, math.asin, math.acosh, math.atanh, math.gamma)],
        *[(function, math.inf) for function in (math.cos, math.tan, partial(math.fmod, math.inf))],
        (math.log, 0),
        (partial(math.pow, 0.0), -1.0),
        (math.exp, 1e9),
    ],
)
def test_math_error_fails_the_individual(function, argument):
    toolbox = create_registered_toolbox(lambda _tree: (function(argument),))
    assert toolbox.evaluate(toolbox.individual()) == (wn.FAILED,)


@pytest.mark.parametrize("has_run", [False, True])
@pytest.mark.parametrize("passes_installed_evaluate", [False, True])
def test_evaluate_registered_again_on_fewer_rows_raises(has_run, passes_installed_evaluate):
    toolbox = create_registered_toolbox()
    individuals = evolve(toolbox) if has_run else create_seeded_population(toolbox)
    toolbox.register("evaluate", toolbox.evaluate if passes_installed_evaluate else compute_mse, X=X[:15], y=Y[:15])
    for call in (partial(toolbox.select, individuals, 30), partial(toolbox.mutate, individuals[0])):
        with pytest.raises(ValueError, match="evaluate was replaced.*Call deap_wn.register again"):
            call()


def test_register_on_the_new_rows_ignores_the_held_out_targets():
    def evolve_on_fold(held_out_offset):
        toolbox = create_registered_toolbox(y=Y + held_out_offset * (np.arange(len(Y)) >= 15))
        toolbox.register("evaluate", compute_mse, X=X[:15], y=Y[:15])
        wn.register(toolbox, PSET, X[:15], Y[:15])
        return list(map(str, evolve(toolbox)))

    assert evolve_on_fold(0) == evolve_on_fold(10)


def test_evaluate_may_be_wrapped_or_replaced_by_an_error_on_the_same_rows():
    toolbox = create_registered_toolbox()
    installed_evaluate = toolbox.evaluate
    for evaluate in (lambda tree: (installed_evaluate(tree)[0] + len(tree) / 1e4,), lambda tree: compute_mse(tree)):
        toolbox.register("evaluate", evaluate)
        assert fit_formula(toolbox, "x*x*x + x").fitness.values[0] < 0.01


def test_evaluate_that_reads_other_rows_through_a_variable_raises():
    rows = np.arange(len(X))
    toolbox = create_registered_toolbox(lambda tree: compute_mse(tree, X[rows], Y[rows]))
    best = evolve(toolbox)[-1]
    rows = rows[:15]
    assert toolbox.evaluate(best) == compute_mse(best, X[:15], Y[:15])
    with pytest.raises(ValueError, match="data that evaluate reads changed"):
        evolve(toolbox)


LABELS = 1.0 * (X > 0.3)
CLASSIFIER_OBJECTIVES = {
    "log loss": (lambda scores: np.mean(np.logaddexp(0, scores) - LABELS * scores), LABELS, -1.0),
    "accuracy": (lambda scores: np.mean((scores > 0) == LABELS), LABELS, 1.0),
    "error rate at 0.5": (lambda scores: np.mean((scores > 0.5) != LABELS), LABELS, -1.0),
    "hinge": (lambda scores: np.mean(np.maximum(0, 1 - (2 * LABELS - 1) * scores)), 2 * LABELS - 1, -1.0),
}


@pytest.mark.parametrize("name", CLASSIFIER_OBJECTIVES)
def test_fit_never_worsens_a_classifier(name):
    compute_score, labels, weight = CLASSIFIER_OBJECTIVES[name]

    def evaluate(tree):
        return (float(compute_score(gp.compile(tree, PSET)(X))),)

    toolbox = create_registered_toolbox(evaluate, labels, weight)
    trees = [*create_seeded_population(toolbox), parse_individual(toolbox, PSET, "50*x - 15")]
    unfitted_scores = np.ravel(list(map(evaluate, trees)))
    node_counts = list(map(len, trees))
    toolbox.select(trees, len(trees))
    assert list(map(len, trees)) == node_counts
    improvements = weight * (np.ravel(list(map(evaluate, trees))) - unfitted_scores)
    assert improvements.min() == 0 < improvements.max()


@pytest.mark.parametrize("labels", [LABELS, LABELS - 0.5, np.digitize(X, [-0.3, 0.3])])
def test_classifier_keeps_its_selection(labels):
    toolbox = create_toolbox(lambda tree: (np.mean(np.round(gp.compile(tree, PSET)(X)) != labels),))
    trees = create_seeded_population(toolbox)
    toolbox.register("select", lambda _individuals, k: [trees[7]] * k)
    wn.register(toolbox, PSET, X, labels)
    assert toolbox.select(trees, 30) == [trees[7]] * 30


def test_maximized_objective_ranks_parents_and_not_the_squared_error():
    toolbox = create_registered_toolbox(lambda tree: (1 / (1 + compute_mse(tree, y=Y + 5)[0]),), weight=1.0)
    preferred, accurate = (parse_individual(toolbox, PSET, formula) for formula in ("x*x*x - x + 5", "x*x*x - x"))
    evaluator = get_run(toolbox).evaluator
    values = np.ravel([toolbox.evaluate(tree) for tree in (preferred, accurate)])
    losses = evaluator.convert_to_losses(evaluator.encoder.to_programs([preferred, accurate]), values)
    assert losses[0] < losses[1]


@pytest.mark.parametrize(
    "fitted_scores, unfitted_scores, is_kept",
    [
        ([2], [1], True),
        ([1], [1], False),
        ([math.nan], [1], False),
        ([1], [math.nan], True),
        ([2, -9], [1, -5], True),
        ([2, 0, 0], [1, 1, 1], False),
    ],
)
def test_fit_acceptance_compares_all_fitness_values(fitted_scores, unfitted_scores, is_kept):
    def score(trees):
        return np.array([fitted_scores if len(tree) == 3 else unfitted_scores for tree in trees], float)

    tree = wn.parse("2*x", PSET)
    revert_unimproved_fits([tree], [list(wn.parse("x", PSET))], score)
    assert len(tree) == (3 if is_kept else 1)


def test_integer_terminals_reach_a_lower_error_than_with_the_guard():
    inputs = np.random.default_rng(0).uniform(-5, 5, (100, 2))
    targets = np.sum(1 / (1 + inputs**-4), axis=1)
    pset = wn.primitive_set(2, ["add", "sub", "mul", "pdiv", "sin", "cos"], constants=None)
    pset.addTerminal(1)
    pset.addTerminal(2)

    def measure_error(seed, **options):
        toolbox = build_toolbox(pset, 1)
        wn.register(toolbox, pset, inputs, targets, metric="rmse", **options)
        individuals = create_seeded_population(toolbox, 100, seed)
        algorithms.eaSimple(individuals, toolbox, 0.85, 0.15, 25, verbose=False)
        return min(tree.fitness.values[0] for tree in individuals)

    default_errors = [measure_error(seed) for seed in range(4)]
    guarded_errors = [measure_error(seed, guard=True) for seed in range(4)]
    assert np.mean(default_errors) < np.mean(guarded_errors)
