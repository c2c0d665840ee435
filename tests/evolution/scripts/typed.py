"""A typed set with booleans and if-then-else, and a hand-written loop."""

import operator
import random

from deap import base, creator, gp, tools

import deap_wn as wn


def if_then_else(condition, if_true, if_false):
    return if_true if condition else if_false


X = [random.uniform(-2, 2) for _ in range(40)]
y = [x * x if x < 0 else x for x in X]
pset = gp.PrimitiveSetTyped("MAIN", [float], float, "IN")
pset.addPrimitive(operator.add, [float, float], float)
pset.addPrimitive(operator.mul, [float, float], float)
pset.addPrimitive(operator.lt, [float, float], bool)
pset.addPrimitive(operator.and_, [bool, bool], bool)
pset.addPrimitive(if_then_else, [bool, float, float], float)
pset.addTerminal(0.0, float)
pset.addTerminal(True, bool)

creator.create("Scores", base.Fitness, weights=(-1.0, -1.0, -1.0))
creator.create("Program", gp.PrimitiveTree, fitness=creator.Scores)
toolbox = base.Toolbox()
toolbox.register("expr", gp.genHalfAndHalf, pset=pset, min_=0, max_=3)
toolbox.register("individual", tools.initIterate, creator.Program, toolbox.expr)
toolbox.register("select", tools.selTournament, tournsize=4)
toolbox.register("mate", gp.cxOnePoint)
toolbox.register("mutate", gp.mutUniform, expr=toolbox.expr, pset=pset)
wn.register(toolbox, pset, X, y, ("error", "wn", "age"))

population = [toolbox.individual() for _ in range(80)]
for _ in range(20):
    unevaluated = [tree for tree in population if not tree.fitness.valid]
    for tree, values in zip(unevaluated, map(toolbox.evaluate, unevaluated)):
        tree.fitness.values = values
    (best,) = tools.selBest(population, 1)
    population = list(map(toolbox.clone, toolbox.select(population, len(population))))
    for first, second in zip(population[::2], population[1::2]):
        if random.random() < 0.5:
            toolbox.mate(first, second)
            del first.fitness.values, second.fitness.values
    for tree in population:
        if random.random() < 0.3:
            toolbox.mutate(tree)
            del tree.fitness.values
