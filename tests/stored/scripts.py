"""The user scripts that wrote the files in ``released/``. They run on the current code and on commit 1352007.

To regenerate the files, run this module with that commit on ``PYTHONPATH``.
"""

import json
import operator
import pickle
import random
import shutil
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from deap import base, creator, gp, tools

import deap_wn as wn

RELEASED_DIRECTORY = Path(__file__).parent / "released"
X = pd.DataFrame(np.random.default_rng(1).uniform(1, 3, (16, 2)), columns=["length (m)", "load"])
Y = X["length (m)"] ** 2 / X.load + np.cos(X.load)
SAVED_GENERATION = 4
LAST_GENERATION = 12

RUNS = {
    "plain": {},
    "own_operators": {"user_operators": True, "metric": "rmse"},
    "own_select": {"select": tools.selNSGA2, "cxpb": 0.5, "create_halloffame": tools.ParetoFront},
    "tournament": {
        "select": partial(tools.selTournament, tournsize=3),
        "create_halloffame": partial(tools.HallOfFame, 1),
    },
    "afpo": {"objectives": ("age", "error", "wn"), "keep": "random", "create_halloffame": partial(tools.HallOfFame, 3)},
    "maximised": {"objectives": ("wn", "error", lambda tree: tree.height, "age"), "weights": (-1.0, -1.0, 1.0, -1.0)},
    "scaled": {"linear_scaling": True},
    "scaled_fame": {"linear_scaling": True, "fit_constants": True, "create_halloffame": partial(tools.HallOfFame, 3)},
    "fitted": {"fit_constants": 3},
}


# Do not rename: the pickles refer to ``primitives.<locals>.<lambda>``.
def primitives():
    pset = wn.primitive_set(2, ["add", "sub", "mul", "pdiv"], constants=(-2, 2))
    pset.addPrimitive(lambda a: a / (1 + abs(a)), 1, name="soft")
    return pset


def create_script_toolbox(pset, weights):
    fitness_class = creator.MetaCreator("Fitness", base.Fitness, {"weights": weights})
    tree_class = creator.MetaCreator("Tree", gp.PrimitiveTree, {"fitness": fitness_class})
    toolbox = base.Toolbox()
    toolbox.register("individual", tools.initIterate, tree_class, partial(gp.genHalfAndHalf, pset, 1, 3))
    toolbox.register("mutate", gp.mutUniform, expr=partial(gp.genGrow, min_=0, max_=2), pset=pset)
    toolbox.register("mate", gp.cxOnePoint)
    return toolbox


def run_script(
    path, ngen, objectives=("error", "wn"), weights=None, user_operators=False, cxpb=0.0, create_halloffame=None,
    **options,
):  # fmt: skip
    random.seed(0)
    pset = primitives()
    toolbox = create_script_toolbox(pset, weights or (-1.0,) * len(objectives))
    if user_operators:
        toolbox.register("evaluate", lambda tree: (len(tree), tree.height))
        toolbox.register("select", tools.selNSGA2)
        toolbox.decorate("mutate", gp.staticLimit(operator.attrgetter("height"), 4))
    objective_arguments = [] if objectives == ("error", "wn") else [objectives]
    wn.register(toolbox, pset, X, Y, *objective_arguments, max_height=6, **options)
    halloffame = create_halloffame() if create_halloffame else wn.Front(toolbox)
    stats = wn.objective_statistics(toolbox)
    population = [toolbox.individual() for _ in range(16)]
    population, logbook = wn.eaFront(population, toolbox, ngen, stats, halloffame, cxpb=cxpb, checkpoint=path)
    return population, logbook, halloffame, pset


def summarize_run(population, logbook, halloffame, _pset):
    return {
        "population": list(map(str, population)),
        "fitness": [list(individual.fitness.values) for individual in population],
        "nevals": logbook.select("nevals"),
        "least errors": logbook.chapters["error"].select("min"),
        "kept": list(map(str, halloffame)),
    }


def store_checkpoints():
    expected = {}
    for name, options in RUNS.items():
        path = RELEASED_DIRECTORY / f"{name}.checkpoint"
        copy_path = RELEASED_DIRECTORY / "copy"
        run_script(path, SAVED_GENERATION, **options)
        expected[name] = summarize_run(*run_script(shutil.copy(path, copy_path), LAST_GENERATION, **options))
        copy_path.unlink()
    return expected


def store_pickles():
    estimators = {
        "wn": wn.WNRegressor(functions=["add", "mul", "div", "cos"], max_steps=100, random_state=0),
        "multigene": wn.MultiGeneRegressor(population_size=20, generations=2, random_state=0),
        "ffx": wn.FFXRegressor(max_bases=3),
        "efs": wn.EFSRegressor(patience=3, random_state=0),
    }
    expected = {name: estimator.fit(X, Y).predict(X).tolist() for name, estimator in estimators.items()}
    joblib.dump(estimators["wn"], RELEASED_DIRECTORY / "wn.joblib")
    objects = estimators | {"unfitted": wn.WNRegressor(max_steps=50), "final front": estimators["efs"].front_}

    for name in ("plain", "maximised", "scaled"):
        front = run_script(None, 1, **RUNS[name])[2]
        later_population = run_script(None, LAST_GENERATION, **RUNS[name])[0]
        objects[name] = pickle.loads(pickle.dumps(front)), later_population
        initial_scores = {key: values.tolist() for key, values in front.scores.items()}
        front.update(later_population)
        expected[name] = {"scores": initial_scores, "updated": [model.predict(X).tolist() for model in front]}

    user_pset = primitives()
    pset = wn.primitive_set(2, ["add", "mul", "pdiv", "psqrt"], constants=(-2, 2))
    tree = wn.parse("pdiv(x0, psqrt(x1)) + 2", pset)
    genes = [tree, wn.parse("x0*x1", pset)]
    weights = np.arange(len(X))
    objects |= {
        "model": wn.Model(wn.parse("soft(x0 - 2)*x1", user_pset), user_pset),
        "toolbox": (create_script_toolbox(pset, (-1.0,)), pset, tree, genes),
        "error": wn.ErrorObjective(pset, X, Y, "mse"),
        "wn objective": wn.WNObjective(pset, X, Y),
        "genes": wn.GeneEvaluator(pset, X, Y, ("error", "complexity", "size", "wn"), sample_weight=weights, points=5),
    }
    random.seed(0)
    expected |= {"error": objects["error"](tree), "wn objective": objects["wn objective"](tree)}
    expected |= {"genes": objects["genes"](genes), "gene model": objects["genes"].model(genes).predict(X).tolist()}
    (RELEASED_DIRECTORY / "objects.pickle").write_bytes(pickle.dumps(objects))
    return expected


if __name__ == "__main__":
    shutil.rmtree(RELEASED_DIRECTORY, ignore_errors=True)
    RELEASED_DIRECTORY.mkdir()
    (RELEASED_DIRECTORY / "expected.json").write_text(
        json.dumps({"runs": store_checkpoints(), "objects": store_pickles()})
    )
