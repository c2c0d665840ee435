"""math functions, try/except division, a lambda constant, staticLimit, a tournament, whole-tuple statistics."""

import math
import operator
import random

import numpy
from deap import algorithms, base, creator, gp, tools

import deap_wn as wn


def protectedDiv(left, right):
    try:
        return left / right
    except ZeroDivisionError:
        return 1


pset = gp.PrimitiveSet("MAIN", 1)
for function in (operator.add, operator.sub, operator.mul, protectedDiv):
    pset.addPrimitive(function, 2)
for function in (operator.neg, math.cos, math.sin):
    pset.addPrimitive(function, 1)
pset.addEphemeralConstant("unit", lambda: random.randint(-1, 1))
pset.renameArguments(ARG0="x")
X = [i / 10 for i in range(-10, 10)]
y = [x**3 + x**2 + x for x in X]

creator.create("FitnessMin", base.Fitness, weights=(-1.0, -1.0))
creator.create("Individual", gp.PrimitiveTree, fitness=creator.FitnessMin)
toolbox = base.Toolbox()
toolbox.register("expr", gp.genHalfAndHalf, pset=pset, min_=1, max_=2)
toolbox.register("individual", tools.initIterate, creator.Individual, toolbox.expr)
toolbox.register("evaluate", lambda tree: (sum((gp.compile(tree, pset)(a) - b) ** 2 for a, b in zip(X, y)),))
toolbox.register("select", tools.selTournament, tournsize=3)
toolbox.register("mate", gp.cxOnePoint)
toolbox.register("mutate", gp.mutUniform, expr=toolbox.expr, pset=pset)
toolbox.decorate("mate", gp.staticLimit(key=operator.attrgetter("height"), max_value=17))
toolbox.decorate("mutate", gp.staticLimit(key=operator.attrgetter("height"), max_value=17))
wn.register(toolbox, pset, X, y)

stats = tools.MultiStatistics(fitness=tools.Statistics(lambda tree: tree.fitness.values), size=tools.Statistics(len))
stats.register("std", numpy.std)
halloffame = tools.HallOfFame(1)
algorithms.eaSimple(
    [toolbox.individual() for _ in range(100)], toolbox, 0.5, 0.1, 20, stats=stats, halloffame=halloffame
)
best = halloffame[0]
