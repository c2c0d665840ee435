"""``register(toolbox, pset, X, y)`` in a script that is otherwise unchanged."""

import math
import multiprocessing
import operator
import random
from functools import partial

import numpy as np
import pytest
from deap import algorithms, base, creator, gp, tools

import deap_wn as wn
from deap_wn.evolution.individuals import create_individual_class
from deap_wn.experiments.scripts.styles import SCRIPTS, divide_or_one, unit_float, unit_integer
from tests.support import (
    X,
    Y,
    build_toolbox,
    create_seeded_population,
    parse_individual,
    predict_with_deap,
    summarize_individuals,
)

METRICS = {
    "mse": lambda residuals: np.mean(residuals**2),
    "sse": lambda residuals: np.sum(residuals**2),
    "rmse": lambda residuals: np.mean(residuals**2) ** 0.5,
    "norm": np.linalg.norm,
    "mae": lambda residuals: np.mean(abs(residuals)),
    "sae": lambda residuals: np.sum(abs(residuals)),
    "1 - R2": lambda residuals: np.mean(residuals**2) / Y.var(),
}


def is_huge_constant(node):
    return isinstance(getattr(node, "value", None), float) and abs(node.value) > 1e12


class Script:
    def __init__(self, metric=METRICS["mse"], weights=(-1.0,), constant=unit_float, product=operator.mul):
        self.pset = gp.PrimitiveSet("MAIN", 1)
        self.metric = metric
        self.call_count = 0
        for function in (operator.add, operator.sub, product, divide_or_one):
            self.pset.addPrimitive(function, 2)
        self.pset.addPrimitive(math.sin, 1)
        self.pset.addEphemeralConstant(constant.__name__, constant)
        self.toolbox = build_toolbox(self.pset, len(weights))
        type(self.toolbox.individual().fitness).weights = weights
        self.toolbox.register("evaluate", self.evaluate_and_count)
        self.toolbox.register("select", tools.selTournament, tournsize=3)

    def compute_error(self, tree):
        return tuple(np.ravel(self.metric(predict_with_deap(tree, self.pset, X) - Y)).tolist())

    def evaluate_and_count(self, tree):
        self.call_count += 1
        return self.compute_error(tree)

    def register(self, **options):
        wn.register(self.toolbox, self.pset, X, Y, **options)
        return self

    def evolve(self, size=60, generation_count=10, stats=None):
        halloffame = tools.HallOfFame(3)
        initial_population = create_seeded_population(self.toolbox, size)
        final_population, log = algorithms.eaSimple(
            initial_population, self.toolbox, 0.5, 0.3, generation_count, stats, halloffame, verbose=False
        )
        return final_population, log, halloffame

    def assert_true_errors(self, individuals):
        # The value of a tree such as sin(1e14*x) is dominated by round-off, which differs between evaluators.
        stable_trees = [tree for tree in individuals if not any(map(is_huge_constant, tree))]
        assert len(stable_trees) > 0.9 * len(individuals)
        for tree in stable_trees:
            assert tree.fitness.values == pytest.approx(self.compute_error(tree), rel=1e-6)


@pytest.mark.parametrize("metric", METRICS)
def test_standard_error_keeps_its_values_and_runs_compiled(metric):
    script = Script(METRICS[metric]).register()
    stats = tools.Statistics(lambda tree: tree.fitness.values)
    stats.register("min", np.min)
    final_population, log, halloffame = script.evolve(200, stats=stats)
    script.assert_true_errors([*final_population, *halloffame])
    assert halloffame[0].fitness.values == script.compute_error(halloffame[0]) == (min(log.select("min")),)
    assert script.call_count < sum(log.select("nevals")) / 8


def test_maximized_r2_keeps_its_values():
    script = Script(lambda residuals: 1 - np.mean(residuals**2) / Y.var(), weights=(1.0,)).register()
    final_population, log, halloffame = script.evolve(200)
    script.assert_true_errors(final_population)
    assert 0.9 < halloffame[0].fitness.values[0] < 1 and script.call_count < sum(log.select("nevals")) / 8


def test_nonstandard_error_is_called_directly():
    script = Script(lambda residuals: abs(residuals).max()).register()
    final_population, _, halloffame = script.evolve()
    assert all(tree.fitness.values == script.compute_error(tree) for tree in [*final_population, *halloffame])
    assert halloffame[0].fitness.values[0] < 0.25


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_nonstandard_error_works_at_any_scale(scale):
    _, _, halloffame = Script(lambda residuals: scale * abs(residuals).max()).register().evolve()
    assert halloffame[0].fitness.values[0] < 0.25 * scale


def test_error_that_matches_only_on_probes_is_detected():
    script = Script()
    compute_original_error = script.compute_error
    script.compute_error = lambda tree: (
        compute_original_error(tree)[0] + 5 * (compute_original_error(tree)[0] < 0.02),
    )
    final_population, _, halloffame = script.register().evolve(100, 15)
    script.assert_true_errors([*final_population, *halloffame])


def test_metric_or_thesis_preset_replaces_script_error():
    for options in ({"metric": "mae"}, {"preset": "thesis"}):
        script = Script().register(**options)
        tree = parse_individual(script.toolbox, script.pset, "ARG0")
        assert script.toolbox.evaluate(tree) == pytest.approx((np.abs(X - Y).mean(),))


def test_wn_score_is_stored_in_wn_fitness():
    script = Script().register(partition="uniform")
    for tree in script.evolve()[0][:10]:
        score = wn.wn_score(wn.Model(tree, script.pset), X, Y, partition="uniform")
        assert isinstance(tree.wn_fitness, base.Fitness) and tree.wn_fitness.weights == (-1, -1)
        assert tree.wn_fitness.values == pytest.approx((tree.fitness.values[0], score), abs=1e-6)


def test_age_and_objective_statistics_work_with_one_weight():
    script = Script().register(objectives=("error", "wn", "age"))
    final_population, log, _ = script.evolve(stats=wn.objective_statistics(script.toolbox))
    assert log.chapters["age"][-1]["max"] > 3
    assert log.chapters["error"][-1]["min"] == min(tree.fitness.values[0] for tree in final_population)


def test_trees_use_only_nodes_of_the_primitive_set():
    integer_trees = Script(constant=unit_integer).register().evolve()[0]
    assert all(isinstance(node.value, int | str) for tree in integer_trees for node in tree if not node.arity)
    script = Script(product=max).register()
    final_population = script.evolve()[0]
    script.assert_true_errors(final_population)
    assert {node.name for tree in final_population for node in tree} <= set(script.pset.mapping)


@pytest.mark.parametrize("key, max_value", [(operator.attrgetter("height"), 3), (len, 11)])
@pytest.mark.parametrize("is_decorated_first", [True, False])
def test_fitting_respects_static_limits(key, max_value, is_decorated_first):
    script = Script() if is_decorated_first else Script().register()
    script.toolbox.register(
        "individual", tools.initIterate, create_individual_class(1), lambda: gp.genFull(script.pset, 1, 2)
    )
    script.toolbox.register("population", tools.initRepeat, list, script.toolbox.individual)
    for name in ("mate", "mutate"):
        script.toolbox.decorate(name, gp.staticLimit(key, max_value))
    final_population, _, halloffame = (script.register() if is_decorated_first else script).evolve(100)
    assert max_value - 1 <= max(map(key, [*final_population, *halloffame])) <= max_value


def test_child_with_pole_does_not_lead_hall_of_fame():
    script = Script().register()
    script.evolve()
    pole = X[np.argmax(np.abs(Y - (X**3 - X)))] + 1e-9
    formula = f"ARG0*ARG0*ARG0 - ARG0 + divide_or_one(0.000000001, ARG0 - {pole})"
    script.toolbox.register("mutate", lambda tree: (list.__init__(tree, wn.parse(formula, script.pset)) or tree,))
    halloffame = script.evolve()[2]
    assert wn.PoleGuard(script.pset, X)(halloffame[0])


@pytest.mark.parametrize("name", SCRIPTS)
def test_each_script_style_fits_noisy_cubic(name):
    random.seed(0)
    formula, _ = SCRIPTS[name](X[:, None], Y, wn.register)
    assert np.std([formula(x) - (x**3 - x) for x in np.linspace(-0.9, 0.9, 50).tolist()]) < 0.05


@pytest.mark.parametrize("has_user_objectives", [False, True])
def test_nsga2_loop_keeps_script_fitness_values(has_user_objectives):
    script = Script(weights=(-1.0, -1.0))
    if has_user_objectives:
        script.toolbox.register("evaluate", lambda tree: (*script.compute_error(tree), len(tree)))
    script.toolbox.register("select", tools.selNSGA2)
    toolbox = script.register().toolbox
    individuals = create_seeded_population(toolbox, 40)
    for generation in range(8):
        if generation:
            individuals += algorithms.varAnd(tools.selTournamentDCD(individuals, 40), toolbox, 0.7, 0.3)
        unevaluated = [tree for tree in individuals if not tree.fitness.valid]
        for tree, values in zip(unevaluated, toolbox.map(toolbox.evaluate, unevaluated)):
            tree.fitness.values = values
        individuals = toolbox.select(individuals, 40)
    assert all(tree.fitness.values[0] == pytest.approx(script.compute_error(tree)[0]) for tree in individuals)
    assert all((tree.fitness.values[1] == len(tree)) == has_user_objectives for tree in individuals)
    assert min(tree.fitness.values[0] for tree in individuals) < 0.02


@pytest.mark.parametrize("size", [47, 48])
def test_sel_tournament_dcd_keeps_population_size(size):
    script = Script(weights=(-1.0, -1.0)).register(select=tools.selTournamentDCD)
    assert len(script.evolve(size)[0]) == size


def test_lexicase_selection_keeps_per_case_errors():
    script = Script(abs, weights=(-1.0,) * len(X))
    script.toolbox.register("select", tools.selAutomaticEpsilonLexicase)
    final_population = script.register().evolve()[0]
    script.assert_true_errors(final_population)
    assert min(np.mean(tree.fitness.values) for tree in final_population) < 0.1


@pytest.mark.parametrize("is_decorated_first", [True, False])
@pytest.mark.parametrize("weights", [(-1.0,), (-1.0,) * 3])
def test_delta_penalty_applies_to_offspring_and_immigrants(is_decorated_first, weights):
    def is_feasible(tree):
        return all(node.name != "sin" for node in tree)

    script = Script(weights=weights)
    options = {"objectives": ("error", "wn", "age")}
    if is_decorated_first:
        script.toolbox.register("evaluate", lambda tree: script.compute_error(tree) if is_feasible(tree) else (9.0,))
        script.register(**options)
    else:
        script.register(**options).toolbox.decorate("evaluate", tools.DeltaPenalty(is_feasible, 9.0))
    history = []
    wn.eaFront(
        create_seeded_population(script.toolbox),
        script.toolbox,
        15,
        callback=lambda _, current: history.extend(summarize_individuals(current)),
    )
    assert all((values[0] == 9) == ("sin" in text) for text, values in history)
    assert any("sin" in text for text, _ in history)


def test_operators_accept_extra_arguments_and_keywords():
    script = Script()
    script.toolbox.register("mutate", gp.mutEphemeral)
    toolbox = script.register().toolbox
    tree, other_tree = (parse_individual(toolbox, script.pset, text) for text in ("0.5*ARG0", "sin(ARG0)"))
    assert toolbox.mutate(tree, "one")[0][1].value != 0.5 and len(toolbox.mutate(individual=tree, mode="all")) == 1
    assert len(toolbox.mate(ind1=tree, ind2=other_tree)) == 2
    assert len(toolbox.select(individuals=[tree, other_tree], k=5, tournsize=7)) == 5
    assert toolbox.evaluate(individual=tree) == pytest.approx(script.compute_error(tree))


def test_evaluate_with_extra_arguments_calls_user_function():
    script = Script()
    script.toolbox.register(
        "evaluate", lambda tree, points: (np.mean((predict_with_deap(tree, script.pset, points) - Y) ** 2),), points=X
    )
    tree = parse_individual(script.register().toolbox, script.pset, "ARG0")
    assert script.toolbox.evaluate(tree, points=X + 1) == pytest.approx((np.mean((X + 1 - Y) ** 2),))


def get_height(tree):
    return tree.height


@pytest.mark.filterwarnings("ignore:Ephemeral", "ignore:This process.*multi-threaded", "ignore:A class named")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_pool_supports_custom_objective_and_lambda_constant():
    creator.create("PooledFitness", base.Fitness, weights=(-1.0, -1.0))
    creator.create("PooledTree", gp.PrimitiveTree, fitness=creator.PooledFitness)
    pset = wn.primitive_set(1, constants=None)
    pset.addEphemeralConstant("by_lambda", lambda: random.random())
    toolbox = base.Toolbox()
    toolbox.register("individual", tools.initIterate, creator.PooledTree, partial(gp.genFull, pset, 1, 3))
    with multiprocessing.get_context("fork").Pool(2) as pool:
        toolbox.register("map", pool.map)
        wn.register(toolbox, pset, X, Y, ("error", get_height))
        trees = [toolbox.individual() for _ in range(20)]
        assert toolbox.map(toolbox.evaluate, trees) == list(map(toolbox.evaluate, trees))


def test_primitive_set_may_change_after_register():
    script = Script().register()
    front = wn.Front(script.toolbox)
    script.pset.renameArguments(ARG0="t")
    script.pset.addPrimitive(math.cos, 1)
    script.pset.addPrimitive(max, 2)
    final_population, _ = wn.eaFront(create_seeded_population(script.toolbox, 60), script.toolbox, 5, halloffame=front)
    script.assert_true_errors(final_population)
    assert front[0].names == ("t",) and any("cos" in str(tree) for tree in final_population)
    assert front.errors(X, Y) == pytest.approx(front.scores["error"])


def test_error_is_recomputed_after_objective_modifies_tree():
    def redraw_constants(tree):
        gp.mutEphemeral(tree, "all")
        return len(tree)

    script = Script(weights=(-1.0, -1.0)).register(objectives=("error", redraw_constants), metric="mse")
    assert all(tree.fitness.values[0] == pytest.approx(script.compute_error(tree)[0]) for tree in script.evolve()[0])


def test_harm_loop_finds_accurate_model():
    script = Script().register()
    halloffame = tools.HallOfFame(1)
    gp.harm(
        create_seeded_population(script.toolbox, 60),
        script.toolbox,
        0.5,
        0.3,
        6,
        0.05,
        10,
        0.25,
        0.9,
        200,
        halloffame=halloffame,
    )
    script.assert_true_errors(halloffame)
    assert halloffame[0].fitness.values[0] < 0.01


def test_individual_evaluation_matches_batch_evaluation():
    def evolve_with(mapper):
        script = Script().register()
        script.toolbox.register("evaluate_all", mapper or script.toolbox.map, script.toolbox.evaluate)
        individuals = create_seeded_population(script.toolbox)
        for _ in range(5):
            individuals = algorithms.varAnd(script.toolbox.select(individuals, 30), script.toolbox, 0.5, 0.5)
            unevaluated = [tree for tree in individuals if not tree.fitness.valid]
            for tree, values in zip(unevaluated, script.toolbox.evaluate_all(unevaluated)):
                tree.fitness.values = values
        script.assert_true_errors(individuals)
        return list(map(str, individuals))

    assert evolve_with(map) == evolve_with(None)
