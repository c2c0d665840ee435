import copy
import multiprocessing
import operator
import pickle
import random

import numpy as np
import pandas as pd
import pytest
from deap import algorithms, base, gp, tools

import deap_wn as wn

PSET = wn.primitive_set(2, ["add", "sub", "mul", "div", "sin"], constants=(-10, 10))
X = np.random.default_rng(0).uniform(-1, 1, (50, 2))
Y = 3 + 2 * X[:, 0] * X[:, 1] - np.sin(2 * X[:, 1])


@pytest.fixture(autouse=True)
def set_random_seed():
    random.seed(0)


def parse_genes(*texts):
    return [gp.PrimitiveTree.from_string(text, PSET) for text in texts]


def test_variation_respects_limits_and_never_modifies_genes():
    population = [wn.genGenes(PSET, 3, 2) for _ in range(20)]
    assert {len(individual) for individual in population} == {1, 2, 3}
    originals = [gene for individual in population for gene in individual]
    texts = list(map(str, originals))
    for _ in range(500):
        first, second = random.sample(population, 2)
        for child in (*wn.cxGenes(first, second, 3, 2), *wn.mutGene(first, PSET, 2)):
            assert 1 <= len(child) <= 3 and all(gene.height <= 2 for gene in child)
    assert list(map(str, originals)) == texts
    assert {str(gene) for individual in population for gene in individual} - set(texts)


def test_high_level_crossover_exchanges_entire_genes():
    first, second = wn.cxGenes(parse_genes("x0", "sin(x0)"), parse_genes("x1", "sin(x1)"), high_level=1)
    assert sorted(map(str, first + second)) == ["sin(x0)", "sin(x1)", "x0", "x1"]
    assert "x1" in str(first[-1]) and "x0" in str(second[-1])


def test_constant_probability_is_independent_of_input_count():
    pset = wn.primitive_set(100)
    leaves = [node for _ in range(400) for gene in wn.genGenes(pset) for node in gene if not node.arity]
    assert np.mean([isinstance(leaf.value, float) for leaf in leaves]) == pytest.approx(0.1, abs=0.02)


def test_error_matches_weighted_least_squares():
    weights = np.random.default_rng(1).uniform(0, 2, 50)
    evaluator = wn.GeneEvaluator(PSET, X, Y, ("error", "size", "complexity"), sample_weight=weights)
    individual = parse_genes("mul(x0, x1)", "x1", "add(x1, x1)", "sin(2.0)")  # The last two are redundant.
    design = np.column_stack([np.ones(50), X.prod(axis=1), X[:, 1]])
    fitted = design @ np.linalg.lstsq(design * weights[:, None] ** 0.5, Y * weights**0.5)[0]
    assert evaluator(individual) == pytest.approx((np.average((fitted - Y) ** 2, weights=weights) ** 0.5, 9, 14))
    np.testing.assert_allclose(evaluator.model(individual).predict(X), fitted)
    assert str(evaluator.model(individual)).count("*") == 3
    assert pickle.loads(pickle.dumps(evaluator))(individual) == evaluator(individual)


def test_gene_with_pole_fails_unless_poles_are_allowed():
    with_pole = parse_genes("div(x0, x1)")
    assert wn.GeneEvaluator(PSET, X, Y, ("error", "wn"))(with_pole) == (wn.FAILED, np.pi)
    unguarded = wn.GeneEvaluator(PSET, X, Y, allow_poles=True)
    assert unguarded(with_pole)[0] < Y.std() and unguarded(parse_genes("div(x0, sub(x1, x1))"))[0] == wn.FAILED


def test_full_cache_does_not_change_results(monkeypatch):
    population = [wn.genGenes(PSET) for _ in range(50)]
    expected = wn.GeneEvaluator(PSET, X, Y).many(population)
    monkeypatch.setattr("deap_wn.fitting.weighted_sums.MAX_CACHE_SIZE", 2)
    np.testing.assert_allclose(list(map(wn.GeneEvaluator(PSET, X, Y), population)), expected)


class Fitness(base.Fitness):
    weights = (-1.0, -1.0, -1.0)


class Individual(list):
    def __init__(self, genes):
        super().__init__(genes)
        self.fitness = Fitness()


@pytest.mark.parametrize("loop", ["eaFront", "eaMuPlusLambda"])
def test_operators_work_with_wn_and_age_objectives(loop):
    evaluator = wn.GeneEvaluator(PSET, X, Y, ("error", "wn", "age"))
    toolbox = base.Toolbox()
    toolbox.register("individual", tools.initIterate, Individual, lambda: wn.genGenes(PSET))
    toolbox.register("evaluate", evaluator)
    toolbox.register("mate", wn.inherit_age(wn.cxGenes))
    toolbox.register("mutate", wn.inherit_age(wn.mutGene), pset=PSET)
    toolbox.register("select", wn.selAFPO, toolbox=toolbox)
    population = [toolbox.individual() for _ in range(40)]
    initial_error = evaluator.front(copy.deepcopy(population)).scores["error"][0]
    if loop == "eaFront":
        wn.eaFront(population, toolbox, 20, cxpb=0.5)
    else:
        algorithms.eaMuPlusLambda(population, toolbox, 40, 40, 0.5, 0.5, 20, verbose=False)
    front = evaluator.front(population)
    assert front.objectives == ("error", "size", "wn") and front.scores["error"][0] < initial_error / 2
    assert max(individual.fitness.values[2] for individual in population) > 5
    assert front.scores["wn"][0] == pytest.approx(wn.wn_score(front[0], X, Y), rel=0.2)


def test_evaluator_rejects_invalid_objective_and_individual():
    with pytest.raises(ValueError, match="objective"):
        wn.GeneEvaluator(PSET, X, Y, ("error", "height"))
    with pytest.raises(TypeError, match="list of one or more"):
        wn.GeneEvaluator(PSET, X, Y)(parse_genes("sin(x0)")[0])


def test_evaluator_rejects_mismatched_row_order():
    with pytest.raises(ValueError, match="order"):
        wn.GeneEvaluator(PSET, pd.DataFrame(X, columns=["x0", "x1"]), pd.Series(Y)[::-1])


def test_exact_fits_drop_redundant_terms_and_tie():
    evaluator = wn.GeneEvaluator(PSET, X, 3 * X.prod(axis=1))
    redundant = parse_genes("sin(x0)", "mul(x0, x1)", "x1")
    minimal = parse_genes("mul(x1, x0)")
    assert evaluator.model(redundant).n_nodes == 5 and evaluator(redundant)[0] == evaluator(minimal)[0]


@pytest.mark.parametrize(("scale", "offset"), [(1e-60, 0), (1e60, 0), (1, 1e9)])
def test_fit_is_invariant_to_scale_and_offset(scale, offset):
    error = wn.GeneEvaluator(PSET, X * scale + offset, Y * scale + offset)(parse_genes("x0", "x1"))[0]
    assert error == pytest.approx(scale * compute_rmse(parse_genes("x0", "x1")), rel=1e-5, abs=0)


def compute_rmse(individual):
    columns = [np.broadcast_to(gp.compile(gene, PSET)(*X.T), len(X)) for gene in individual]
    design = np.column_stack([np.ones(len(X)), *columns])
    design /= np.abs(design).max(axis=0, initial=1e-300)  # Otherwise lstsq would treat small columns as zero.
    return np.sqrt(np.mean((design @ np.linalg.lstsq(design, Y)[0] - Y) ** 2))


class ErrorFitness(base.Fitness):
    weights = (-1.0,)


class ErrorOnlyIndividual(list):
    def __init__(self, genes):
        super().__init__(genes)
        self.fitness = ErrorFitness()


def create_gene_toolbox(individual_type=ErrorOnlyIndividual):
    toolbox = base.Toolbox()
    toolbox.register("individual", tools.initIterate, individual_type, lambda: wn.genGenes(PSET))
    toolbox.register("mate", wn.cxGenes)
    toolbox.register("mutate", wn.mutGene, pset=PSET)
    return toolbox


def run_evolution(toolbox, loop="eaFront", ngen=10):
    random.seed(1)
    population = [toolbox.individual() for _ in range(40)]
    front = wn.Front(toolbox)
    if loop == "eaFront":
        wn.eaFront(population, toolbox, ngen, halloffame=front, cxpb=0.5)
    else:
        sizes = () if loop == "eaSimple" else (40, 40)
        getattr(algorithms, loop)(population, toolbox, *sizes, 0.5, 0.5, ngen, halloffame=front, verbose=False)
    return population, front


@pytest.mark.parametrize("loop", ["eaFront", "eaSimple", "eaMuPlusLambda", "eaMuCommaLambda"])
@pytest.mark.parametrize("preset", ["default", "thesis"])
@pytest.mark.parametrize(
    ("individual_type", "third_objective"),
    [(ErrorOnlyIndividual, "size"), (Individual, "age"), (Individual, "complexity")],
)
def test_register_and_front_accept_gene_lists(loop, preset, individual_type, third_objective):
    toolbox = create_gene_toolbox(individual_type)
    wn.register(toolbox, PSET, X, Y, ("error", "wn", third_objective), preset=preset, metric="rmse")
    initial_error = run_evolution(toolbox, loop, ngen=0)[1].scores["error"][0]
    population, front = run_evolution(toolbox, loop)
    best = min(population, key=lambda individual: individual.fitness.values[0])
    assert best.fitness.values[0] == pytest.approx(compute_rmse(best), abs=1e-8)
    assert front.scores["error"][0] < initial_error and front.pick() in front
    np.testing.assert_allclose(front.errors(X, Y), front.scores["error"], atol=1e-12)
    assert [model.n_nodes for model in front] == front.scores["size"].tolist()


def test_complexity_excludes_gene_weights_and_intercept():
    toolbox, tree_toolbox = create_gene_toolbox(Individual), base.Toolbox()
    for current_toolbox in (toolbox, tree_toolbox):
        wn.register(current_toolbox, PSET, X, Y, ("error", "size", "complexity"))
    individual = Individual(parse_genes("mul(sin(x0), x1)", "x1"))
    assert toolbox.evaluate(individual)[1:] == (4 + 1 + 2 * 3 + 1, (4 + 2 + 1 + 1) + 1)
    assert tree_toolbox.evaluate(individual[0])[1:] == (4, 4 + 2 + 1 + 1)


@pytest.mark.parametrize(("options", "fails"), [({}, True), ({"guard": False}, False), ({"preset": "thesis"}, False)])
def test_gene_with_pole_fails_only_with_guard(options, fails):
    toolbox = create_gene_toolbox()
    wn.register(toolbox, PSET, X, Y, **options)
    assert (toolbox.evaluate(ErrorOnlyIndividual(parse_genes("x0", "div(x0, x1)"))) == (wn.FAILED,)) == fails


def test_default_preset_fits_constants_inside_genes():
    toolbox = create_gene_toolbox()
    wn.register(toolbox, PSET, X, Y, metric="rmse")
    individual = ErrorOnlyIndividual([wn.parse(text, PSET) for text in ("mul(x0, x1)", "sin(mul(1.7, x1))")])
    wn.eaFront([individual], toolbox, 0)
    assert individual[1][2].value == pytest.approx(2) and individual.fitness.values[0] < 1e-6


@pytest.mark.parametrize("limit", ["max_height", "staticLimit"])
def test_height_limit_holds_with_in_place_gene_mutation(limit):
    def mutate(individual):
        gp.mutUniform(random.choice(individual), lambda pset, type_: gp.genFull(pset, 2, 3), PSET)
        return (individual,)

    toolbox = create_gene_toolbox()
    toolbox.register("mutate", mutate)
    if limit == "staticLimit":
        toolbox.decorate("mutate", gp.staticLimit(lambda individual: max(gene.height for gene in individual), 3))
    wn.register(toolbox, PSET, X, Y, metric="rmse", max_height=3 if limit == "max_height" else None)
    population, _ = run_evolution(toolbox)
    assert max(gene.height for individual in population for gene in individual) == 3
    valid = [individual for individual in population if individual.fitness.values[0] < wn.FAILED]
    np.testing.assert_allclose(
        [individual.fitness.values[0] for individual in valid], list(map(compute_rmse, valid)), atol=1e-6
    )


def test_clone_shares_no_mutable_state():
    toolbox = create_gene_toolbox()
    wn.register(toolbox, PSET, X, Y)
    individual = ErrorOnlyIndividual(parse_genes("x0", "sin(x1)"))
    clone = toolbox.clone(individual)
    assert clone == individual and type(clone) is ErrorOnlyIndividual
    assert not any(map(operator.is_, [clone.fitness, *clone], [individual.fitness, *individual]))


def test_user_evaluate_remains_the_error_objective():
    toolbox = create_gene_toolbox()
    toolbox.register(
        "evaluate", lambda individual: (len(X) * compute_rmse(individual) ** 2,) if is_finite(individual) else (1e6,)
    )
    wn.register(toolbox, PSET, X, Y)
    population, front = run_evolution(toolbox)
    best = tools.selBest(population, 1)[0]
    assert best.fitness.values[0] == pytest.approx(len(X) * compute_rmse(best) ** 2)
    assert np.isfinite(front.errors(X, Y)).all()


@np.errstate(all="ignore")
def is_finite(individual):
    return np.isfinite(wn.predict(individual, PSET, X)).all()


def test_process_pool_does_not_change_results():
    toolbox, pool_toolbox = create_gene_toolbox(), create_gene_toolbox()
    with multiprocessing.Pool(1) as pool:
        pool_toolbox.register("map", pool.map)
        for current_toolbox in (toolbox, pool_toolbox):
            wn.register(current_toolbox, PSET, X, Y)
        population, front = run_evolution(toolbox, ngen=3)
        assert list(map(str, run_evolution(pool_toolbox, ngen=3)[1])) == list(map(str, front))
        with_pole = ErrorOnlyIndividual(parse_genes("div(x0, x1)"))
        assert pool.map(toolbox.evaluate, [population[0], with_pole]) == [population[0].fitness.values, (wn.FAILED,)]


def test_register_rejects_adfs_and_undeclared_gene_lists():
    main, adf = wn.primitive_set(2), wn.primitive_set(2)
    adf.name = "ADF0"
    main.addADF(adf)
    toolbox = base.Toolbox()
    toolbox.register(
        "individual", lambda: ErrorOnlyIndividual(gp.PrimitiveTree(gp.genFull(pset, 3, 3)) for pset in (main, adf))
    )
    for pset in (main, [main, adf], adf):
        with pytest.raises((TypeError, ValueError), match="ADF"):
            wn.register(toolbox, pset, X, Y)
    toolbox = base.Toolbox()
    wn.register(toolbox, PSET, X, Y)
    with pytest.raises(TypeError, match="toolbox.individual"):
        toolbox.evaluate(ErrorOnlyIndividual(parse_genes("x0")))


def test_model_has_tree_when_pset_lacks_addition():
    pset = wn.primitive_set(2, ["sin"])
    model = wn.GeneEvaluator(pset, X, 2 * np.sin(X[:, 0]) + 1).model([wn.parse("sin(x0)", pset)])
    np.testing.assert_allclose(gp.compile(model.tree, model.pset)(*X.T), 2 * np.sin(X[:, 0]) + 1)
