"""multiprocessing.Pool, registered before or after wn.register. Prints one line per configuration, on one seed."""

import math
import multiprocessing
import operator
import random
from functools import partial

from deap import algorithms, base, creator, gp, tools

import deap_wn as wn


def draw_constant():
    return random.uniform(-1, 1)


def get_height(tree):
    return (tree.height,)


X = [i / 10 for i in range(-10, 11)]
y = [x * math.sin(3 * x) for x in X]
pset = gp.PrimitiveSet("MAIN", 1)
pset.addPrimitive(operator.add, 2)
pset.addPrimitive(operator.mul, 2)
pset.addPrimitive(lambda a, b: a / b if b else 1.0, 2, name="div")
pset.addPrimitive(math.sin, 1)
pset.addEphemeralConstant("c", draw_constant)
creator.create("PooledScores", base.Fitness, weights=(-1.0,) * 4)
creator.create("Pooled", gp.PrimitiveTree, fitness=creator.PooledScores)


def run_evolution(pool, is_pool_registered_first):
    toolbox = base.Toolbox()
    toolbox.register("individual", lambda: creator.Pooled(gp.genHalfAndHalf(pset, 1, 3)))
    toolbox.register("mate", gp.cxOnePoint)
    toolbox.register("mutate", gp.mutUniform, expr=partial(gp.genFull, min_=0, max_=2), pset=pset)
    if pool and is_pool_registered_first:
        toolbox.register("map", pool.map)
    wn.register(toolbox, pset, X, y, ("error", "wn", "age", get_height), per_individual=True, linear_scaling=True)
    if pool and not is_pool_registered_first:
        toolbox.register("map", pool.map)
    random.seed(5)
    population = [toolbox.individual() for _ in range(20)]
    algorithms.eaSimple(population, toolbox, 0.5, 0.3, 4, halloffame=tools.HallOfFame(1), verbose=False)
    wn.eaFront(population, toolbox, 4)
    print([(str(tree), tree.fitness.values) for tree in population])


if __name__ == "__main__":
    run_evolution(None, False)
    for method in {"fork", "forkserver", "spawn"} & set(multiprocessing.get_all_start_methods()):
        with multiprocessing.get_context(method).Pool(2) as pool:
            run_evolution(pool, is_pool_registered_first=True)
            run_evolution(pool, is_pool_registered_first=False)
