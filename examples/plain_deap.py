"""Symbolic regression with eaSimple, as most DEAP scripts do it."""

import math
import operator
import random
from functools import partial

from deap import algorithms, base, creator, gp, tools


def protectedDiv(left, right):
    try:
        return left / right
    except ZeroDivisionError:
        return 1


def evaluate_mean_error(individual):
    formula = gp.compile(individual, pset)
    return (math.fsum(abs(formula(a) - b) for a, b in zip(X, y)) / len(X),)


random.seed(0)
X = [random.uniform(-1, 1) for _ in range(30)]
y = [x**3 + x**2 + x + random.gauss(0, 0.1) for x in X]

pset = gp.PrimitiveSet("MAIN", 1)
for function in (operator.add, operator.sub, operator.mul, protectedDiv):
    pset.addPrimitive(function, 2)
pset.addPrimitive(math.sin, 1)
pset.addEphemeralConstant("constant", partial(random.uniform, -1, 1))
pset.renameArguments(ARG0="x")

creator.create("Fitness", base.Fitness, weights=(-1.0,))
creator.create("Individual", gp.PrimitiveTree, fitness=creator.Fitness)

toolbox = base.Toolbox()
toolbox.register("expr", gp.genHalfAndHalf, pset=pset, min_=1, max_=2)
toolbox.register("individual", tools.initIterate, creator.Individual, toolbox.expr)
toolbox.register("evaluate", evaluate_mean_error)
toolbox.register("select", tools.selTournament, tournsize=3)
toolbox.register("mate", gp.cxOnePoint)
toolbox.register("mutate", gp.mutUniform, expr=toolbox.expr, pset=pset)
toolbox.decorate("mate", gp.staticLimit(operator.attrgetter("height"), 17))
toolbox.decorate("mutate", gp.staticLimit(operator.attrgetter("height"), 17))

population = [toolbox.individual() for _ in range(200)]
halloffame = tools.HallOfFame(1)
algorithms.eaSimple(population, toolbox, cxpb=0.5, mutpb=0.2, ngen=30, halloffame=halloffame, verbose=False)
print(halloffame[0], halloffame[0].fitness.values)
