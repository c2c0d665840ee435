"""Coefficients are fitted inside evaluate, so wn_score is applied to the fitted model instead of the tree."""

import operator

import numpy as np
from deap import algorithms, base, creator, gp, tools

import deap_wn as wn

X = np.linspace(-2, 2, 30)
y = 0.9 * X * np.sin(X) + 0.1
pset = gp.PrimitiveSet("MAIN", 1)
pset.addPrimitive(operator.add, 2)
pset.addPrimitive(operator.mul, 2)
pset.addPrimitive(np.sin, 1)


def fit_model(tree):
    feature = gp.compile(tree, pset)
    weights = np.linalg.lstsq(np.column_stack([feature(X), np.ones_like(X)]), y)[0]
    return lambda x: weights[0] * feature(x) + weights[1]


def evaluate(tree):
    return (np.mean((fit_model(tree)(X) - y) ** 2),)


creator.create("Loss", base.Fitness, weights=(-1.0, -1.0))
creator.create("Feature", gp.PrimitiveTree, fitness=creator.Loss)
toolbox = base.Toolbox()
toolbox.register("individual", lambda: creator.Feature(gp.genFull(pset, 1, 2)))
toolbox.register("mate", gp.cxOnePoint)
toolbox.register("mutate", gp.mutShrink)
wn.register(toolbox, pset, X, y, (evaluate, lambda tree: wn.wn_score(fit_model(tree), X, y)))

halloffame = tools.HallOfFame(3)
algorithms.eaSimple([toolbox.individual() for _ in range(40)], toolbox, 0.7, 0.2, 6, halloffame=halloffame)
best = halloffame[0]
