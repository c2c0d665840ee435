import operator
import random

import numpy as np
import pytest
from deap import base, gp

import deap_wn as wn
from deap_wn.evolution.generators import GLOBAL_RNG
from deap_wn.evolution.guided.grammar import Grammar
from deap_wn.evolution.guided.operator_probabilities import (
    MAX_SEARCH_PROBABILITY,
    MIN_SEARCH_PROBABILITY,
    WARM_UP_STEP_COUNT,
    compute_search_probability,
    update_adaptive_probability,
)
from deap_wn.evolution.guided.powers.factor_generator import FactorGenerator
from deap_wn.evolution.guided.powers.local_search import PowerProductSearch
from deap_wn.evolution.guided.powers.neighbors import NeighborGenerator
from deap_wn.evolution.guided.powers.products import (
    ONE,
    Product,
    freeze_exponents,
    parenthesize_sum,
    unfreeze_exponents,
)
from deap_wn.evolution.guided.powers.simplification import simplify_sum
from deap_wn.evolution.guided.powers.translation import TranslationError, Translator, get_factor_functions
from deap_wn.evolution.individuals import create_individual_class
from deap_wn.evolution.weighted_sum_codec import WeightedSumCodec
from deap_wn.fitting.dataset import Dataset
from deap_wn.search.primitive_set import DEFAULT_FUNCTIONS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

X = np.random.default_rng(0).uniform([1, 1, 3, -2], [5, 2, 10, 2], (300, 4))
M, V, C, Z = X.T
NUMPY_FUNCTIONS = {"": np.positive, "asin": np.arcsin, "atan": np.arctan}


def evaluate_reference(terms):
    """Return the values of the sum ``terms``, computed directly from its definition."""
    relative = abs(X) / np.exp(np.log(abs(X)).mean(axis=0))
    total = np.zeros(len(X))
    for coefficient, exponents, factors, _ in terms:
        values = coefficient * np.prod([relative[:, c] ** a for c, a in exponents.items()], axis=0)
        for name, argument, power, has_free_power in factors:
            inner = X[:, argument] if isinstance(argument, int) else evaluate_reference(argument)
            factor = (NUMPY_FUNCTIONS.get(name) or getattr(np, name))(inner)
            values = values * np.where(has_free_power & (factor < 0), np.nan, factor) ** power
        total += values
    return total


def generate_random_sums(search: PowerProductSearch, count: int):
    random.seed(0)
    generator = FactorGenerator(search.full_data_fitter.data.X, search.positive_columns, search.functions, GLOBAL_RNG)
    for _ in range(count):
        terms = (Product(1.5, {0: 1.0}),)
        with np.errstate(all="ignore"):
            for _ in range(3):
                terms = NeighborGenerator(
                    unfreeze_exponents(terms, search.positive_columns), generator, search.full_data_fitter
                )()
        if np.abs(evaluate_reference(terms)).max() < 1e6:
            yield terms


@pytest.mark.parametrize("functions", [DEFAULT_FUNCTIONS, ("add", "mul", "div", "sqrt", "exp", "cos")])
def test_encoding_simplification_and_translation_preserve_values(functions):
    pset = wn.primitive_set(4, functions, constants=(-1, 1))
    data = Dataset(X, M)
    grammar = Grammar(WeightedSumCodec(pset), data, None)
    search = PowerProductSearch(data, get_factor_functions(grammar), GLOBAL_RNG)
    translator = Translator(grammar, [node for node, _ in grammar.leaves], search)
    translated_count = 0
    for terms in generate_random_sums(search, 150):
        expected = evaluate_reference(terms)
        tolerances = {"rtol": 1e-6, "atol": 1e-9 * np.abs(expected).max()}
        np.testing.assert_allclose(search.full_data_fitter.evaluate_sum(terms), expected, **tolerances)
        np.testing.assert_allclose(evaluate_reference(simplify_sum(freeze_exponents(terms))), expected, **tolerances)
        try:
            tree = translator.to_tree(simplify_sum(terms))
        except TranslationError:
            continue
        np.testing.assert_allclose(gp.compile(gp.PrimitiveTree(tree), pset)(*X.T), expected, **tolerances)
        np.testing.assert_allclose(evaluate_reference(translator.to_sum(tree)), expected, **tolerances)
        translated_count += 1
    assert translated_count > 80


def test_snapping_recovers_exact_exponents_from_noisy_data():
    y = M / np.sqrt(1 - (V / C) ** 2) * np.random.default_rng(1).normal(1, 1e-4, len(X))
    fitter = PowerProductSearch(Dataset(X, y), (), GLOBAL_RNG).full_data_fitter
    approximation = Product(1.0, {0: 1.2}, (parenthesize_sum((ONE, Product(-0.05, {1: 1.7, 2: -2.3})), -0.7, True),))
    (product,) = fitter.snap_exponents(fitter.fit(unfreeze_exponents((approximation,), [0, 1, 2]), 50)).terms
    assert product.exponents == {0: 1} and product.factors[0].power == -0.5
    assert product.factors[0].argument[1].exponents == {1: 2, 2: -2}


def evolve_best(pset, y, generations):
    toolbox = base.Toolbox()
    toolbox.register("mutate", wn.mutGuided, toolbox=toolbox, descents=1.0)
    wn.register(toolbox, pset, X, y, metric="rmse")
    random.seed(0)
    population = [create_individual_class(1)(gp.genFull(pset, 1, 1)) for _ in range(12)]
    wn.eaFront(
        population,
        toolbox,
        generations,
        callback=lambda _, current: min(tree.fitness.values for tree in current) < (1e-9,),
    )
    return min(population, key=lambda tree: tree.fitness.values)


@pytest.mark.parametrize(
    "y", [M / np.sqrt(1 - (V / C) ** 2), M / np.expm1(M * V / C), np.arcsin(V / C), Z * M**1.37, C * M**V]
)
def test_search_recovers_ground_truth_as_compilable_tree(y):
    pset = wn.primitive_set(4, DEFAULT_FUNCTIONS, constants=(-1, 1))
    np.testing.assert_allclose(gp.compile(evolve_best(pset, y, 40), pset)(*X.T), y, rtol=1e-6)


def test_search_supports_pset_without_power_primitives():
    pset = gp.PrimitiveSet("MAIN", 4)
    for function in (operator.add, operator.mul, operator.truediv):
        pset.addPrimitive(function, 2)
    pset.addEphemeralConstant("fraction", random.random)
    y = M**3 / (C**2 + V)
    np.testing.assert_allclose(gp.compile(evolve_best(pset, y, 40), pset)(*X.T), y, rtol=1e-6)


@pytest.mark.parametrize("seed", range(12))
def test_search_handles_degenerate_data(seed):
    rng = np.random.default_rng(seed)
    functions = {"exp", "expm1", "cosh", "log", "sin", "cos", "tanh", "asin"}
    row_count = rng.choice([2, 3, 7, 200])
    columns = [
        np.arange(row_count) % 2,
        rng.normal(size=row_count),
        10 ** rng.uniform(-90, 90, row_count),
        1e9 + np.arange(row_count),
    ]
    y = [np.arange(row_count) == 1, rng.normal(size=row_count), -(10 ** rng.uniform(-100, 0, row_count))][seed % 3]
    random.seed(seed)
    with np.errstate(all="ignore"):
        for _ in range(4):
            search = PowerProductSearch(Dataset(np.column_stack(columns), y.astype(float)), functions, GLOBAL_RNG)
            log_losses = [fit.log_loss for fit in search(4)]
            assert log_losses == sorted(log_losses, reverse=True)


def test_search_probability_adapts_to_noise_and_success():
    noisy_log_loss, clean_log_loss = np.log(0.3**2), np.log(0.001**2)
    assert compute_search_probability(0, 0.0, noisy_log_loss) == 0
    assert compute_search_probability(0, 0.0, clean_log_loss) == pytest.approx(MAX_SEARCH_PROBABILITY)
    assert compute_search_probability(WARM_UP_STEP_COUNT, 0.0, noisy_log_loss) == MIN_SEARCH_PROBABILITY
    adaptive_probability = update_adaptive_probability(0.0, gain=2.0)
    assert (
        compute_search_probability(WARM_UP_STEP_COUNT, adaptive_probability, noisy_log_loss) == MAX_SEARCH_PROBABILITY
    )
    for _ in range(12):
        adaptive_probability = update_adaptive_probability(adaptive_probability, gain=0.0)
    assert (
        compute_search_probability(WARM_UP_STEP_COUNT, adaptive_probability, noisy_log_loss) == MIN_SEARCH_PROBABILITY
    )


def test_search_weights_are_finite_for_subnormal_squared_targets():
    X = np.linspace(1, 2, 100)[:, None]
    y = np.where(np.arange(100) < 90, 1e-156, 1.0) * X[:, 0]
    for seed in range(5):
        random.seed(seed)
        with np.errstate(all="ignore"):
            fits = PowerProductSearch(Dataset(X, y), ["add", "mul", "pow"], GLOBAL_RNG)(max_rounds=0)
        assert all(np.isfinite(fit.log_loss) for fit in fits)
