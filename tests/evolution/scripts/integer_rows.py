"""Rows of Python ints, primitives that overflow, a custom evaluate, and eaMuPlusLambda with NSGA-II."""

import math
import operator

from deap import algorithms, base, creator, gp, tools

import deap_wn as wn

X = [(a, b) for a in range(1, 6) for b in range(5)]
y = [a * b + a for a, b in X]
pset = gp.PrimitiveSet("area", 2)
pset.addPrimitive(operator.add, 2)
pset.addPrimitive(operator.mul, 2)
pset.addPrimitive(lambda a, b: a / b if abs(b) > 0.001 else 1000, 2, name="div")
pset.addPrimitive(math.exp, 1)
pset.addPrimitive(math.pow, 2)
pset.addTerminal(math.pi, name="pi")
pset.renameArguments(ARG0="width", ARG1="height")


def compute_squared_error(tree):
    formula = gp.compile(tree, pset)
    return (sum((formula(*row) - target) ** 2 for row, target in zip(X, y)),)


creator.create("Fit", base.Fitness, weights=(-1.0, -1.0))
creator.create("Tree", gp.PrimitiveTree, fitness=creator.Fit)
toolbox = base.Toolbox()
toolbox.register("individual", lambda: creator.Tree(gp.genGrow(pset, 1, 3)))
toolbox.register("evaluate", compute_squared_error)
toolbox.register("select", tools.selNSGA2)
toolbox.register("mate", gp.cxOnePointLeafBiased, termpb=0.1)
toolbox.register("mutate", gp.mutNodeReplacement, pset=pset)
wn.register(toolbox, pset, X, y, (toolbox.evaluate, "wn"), select=toolbox.select)

front = tools.ParetoFront()
algorithms.eaMuPlusLambda([toolbox.individual() for _ in range(50)], toolbox, 50, 80, 0.6, 0.3, 12, halloffame=front)
best = front[0]
