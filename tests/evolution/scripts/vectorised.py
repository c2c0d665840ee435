"""NumPy primitives, a DataFrame, an individual that carries its set, and eaMuCommaLambda with age."""

import numpy as np
import pandas as pd
from deap import algorithms, base, creator, gp, tools

import deap_wn as wn


def safe_divide(a, b):
    with np.errstate(all="ignore"):
        quotient = np.atleast_1d(np.divide(a, b))
    quotient[~np.isfinite(quotient)] = 1
    return quotient


X = pd.DataFrame(np.random.uniform(1, 2, (60, 2)), columns=["flow rate", "lambda"])
y = X["flow rate"] ** 2 / X["lambda"]
pset = gp.PrimitiveSet("MAIN", 2)
for function, arity in ((np.add, 2), (np.multiply, 2), (safe_divide, 2), (np.cos, 1)):
    pset.addPrimitive(function, arity, name="v" + function.__name__)
pset.addEphemeralConstant("normal", lambda: np.float64(np.random.normal()))

creator.create("Fitness", base.Fitness, weights=(-1.0, -1.0))
creator.create("Formula", gp.PrimitiveTree, fitness=creator.Fitness, pset=pset)
toolbox = base.Toolbox()
toolbox.register("individual", tools.initIterate, creator.Formula, lambda: gp.genHalfAndHalf(pset, 1, 3))
toolbox.register("select", tools.selBest)
toolbox.register("mate", gp.cxOnePoint)
toolbox.register("mutate", gp.mutInsert, pset=pset)
wn.register(toolbox, pset, X, y, ("error", "age"))

population = tools.initRepeat(list, toolbox.individual, 30)
population, _ = algorithms.eaMuCommaLambda(population, toolbox, 30, 90, 0.5, 0.4, 15)
(best,) = tools.selBest(population, 1)
