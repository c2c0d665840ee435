"""Scripts whose defaults or operator internals have changed. Run on commit 17cab02, it writes their checkpoints."""

import json
import random
from functools import partial
from pathlib import Path

import numpy as np
from deap import base, creator, gp, tools

import deap_wn as wn

DIRECTORY = Path(__file__).parent / "17cab02"
NAMES = ["integer_terminals", "classifier", "package_operators"]
SAVED_GENERATION = 3
X = np.random.default_rng(0).uniform(-2, 2, (30, 2))


def run_script(name, path, generation_count):
    random.seed(0)
    is_classifier = name == "classifier"
    pset = wn.primitive_set(2, ["add", "sub", "mul"], constants=None if name == "integer_terminals" else (-2, 2))
    pset.addTerminal(1)
    y = 1.0 * (X[:, 0] > X[:, 1]) if is_classifier else X[:, 0] * X[:, 1] ** 2 + 1

    def compute_error(tree):
        outputs = gp.compile(tree, pset)(*X.T)
        return (float(np.mean(np.logaddexp(0, (1 - 2 * y) * outputs) if is_classifier else (outputs - y) ** 2)),)

    fitness_class = creator.MetaCreator("Fitness", base.Fitness, {"weights": (-1.0,)})
    tree_class = creator.MetaCreator("Tree", gp.PrimitiveTree, {"fitness": fitness_class})
    toolbox = base.Toolbox()
    toolbox.register("individual", tools.initIterate, tree_class, partial(gp.genHalfAndHalf, pset, 1, 3))
    toolbox.register("evaluate", compute_error)
    toolbox.register("select", tools.selTournament, tournsize=3)
    toolbox.register("mutate", gp.mutUniform, expr=partial(gp.genGrow, min_=0, max_=2), pset=pset)
    if name == "package_operators":
        toolbox.register("mutate", wn.ConstantFitter(pset, X, y))
        toolbox.decorate("evaluate", tools.DeltaPenalty(wn.PoleGuard(pset, X), 1e9))
    wn.register(toolbox, pset, X, y)
    population = [toolbox.individual() for _ in range(12)]
    population, logbook = wn.eaFront(population, toolbox, generation_count, checkpoint=path)
    return population, logbook, compute_error


if __name__ == "__main__":
    DIRECTORY.mkdir(exist_ok=True)
    populations = {name: run_script(name, DIRECTORY / f"{name}.checkpoint", SAVED_GENERATION)[0] for name in NAMES}
    (DIRECTORY / "expected.json").write_text(json.dumps({name: list(map(str, populations[name])) for name in NAMES}))
