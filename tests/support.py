"""Data and helper functions that several test modules use."""

import random
from functools import partial

import numpy as np
from deap import base, gp, tools

import deap_wn as wn
from deap_wn.evolution.individuals import create_individual_class

X = np.random.default_rng(0).uniform(-1, 1, 25)
Y = X**3 - X + np.random.default_rng(1).normal(0, 0.05, 25)


def build_toolbox(pset, objective_count=2):
    toolbox = base.Toolbox()
    generate_nodes = partial(gp.genHalfAndHalf, pset, 1, 3)
    toolbox.register("individual", tools.initIterate, create_individual_class(objective_count), generate_nodes)
    toolbox.register("population", tools.initRepeat, list, toolbox.individual)
    toolbox.register("mutate", gp.mutUniform, expr=partial(gp.genGrow, min_=0, max_=2), pset=pset)
    toolbox.register("mate", gp.cxOnePoint)
    return toolbox


def build_registered_toolbox(objectives=("error", "wn"), pset=None, X=X, y=Y, **options):
    pset = pset or wn.primitive_set(1, constants=(-2, 2), names=["x"])
    toolbox = build_toolbox(pset, len(objectives))
    wn.register(toolbox, pset, X, y, objectives, **options)
    return toolbox, pset


def parse_individual(toolbox, pset, formula):
    return toolbox.individual.args[0](wn.parse(formula, pset))


def create_seeded_population(toolbox, size=30, seed=0):
    random.seed(seed)
    return toolbox.population(size)


def summarize_individuals(individuals):
    return [(str(tree), tree.fitness.values) for tree in individuals]


def generate_random_trees(pset, seed, count=20, height=4):
    random.seed(seed)
    return [gp.PrimitiveTree(gp.genHalfAndHalf(pset, 0, height)) for _ in range(count)]


def predict_with_deap(tree, pset, X):
    """Return the reference values: ``gp.compile`` on Python floats, row by row, with NaN where it fails."""
    function = gp.compile(tree, pset)
    values = []
    for row in np.reshape(X, (len(X), -1)).tolist():
        try:
            with np.errstate(all="ignore"):
                value = function(*row)
            values.append(np.nan if isinstance(value, complex) else float(value))
        except ArithmeticError, ValueError:
            values.append(np.nan)
    return np.array(values)
