"""`WNRegressor`'s search as a DEAP script. Each arm of the ablation configures its toolbox differently."""

import math
import random
import sys
import time
from typing import Any

import numpy as np
from deap import base, gp

import deap_wn as wn

from ...evolution.individuals import create_individual_class
from ...evolution.run import get_run
from ...objectives.penalties import PENALTIES, leverage, luck, overshoot, poles, size
from ...search.primitive_set import DEFAULT_FUNCTIONS

POPULATION_SIZE = 24

ABLATIONS: dict[str, dict[str, Any]] = {
    "whole": {},
    "no WN": {"objectives": ("error",)},
    "no guard": {"guard": False, "penalties": [p for p in PENALTIES if p not in (overshoot, poles)]},
    "no leverage": {"penalties": [p for p in PENALTIES if p is not leverage]},
    "size alone": {"objectives": ("error",), "guard": False, "penalties": (size, luck)},
    "no constant fitting": {"tune": False, "fit_constants": False},
    "with age": {"objectives": ("error", "size", "wn", "age")},
}
"""The options of `register`, and `mutGuided`'s ``tune``."""


def run_guided_script(
    X: np.ndarray, y: np.ndarray, seed: int, *,
    seconds: float = math.inf, steps: float = math.inf, tune: bool = True, **options: Any,
) -> wn.Model:  # fmt: skip
    """Evolve with `mutGuided` on unscaled data until `seconds` or `steps` is reached, and pick from the front."""
    deadline = time.monotonic() + seconds
    step_count = 0
    pset = wn.primitive_set(X.shape[1], DEFAULT_FUNCTIONS, constants=(-1, 1))
    Individual = create_individual_class(1)

    def mutate(individual: gp.PrimitiveTree) -> tuple[gp.PrimitiveTree]:
        nonlocal step_count
        offspring = wn.mutGuided(individual, toolbox, tune=tune)
        step_count += get_run(toolbox).guidance.last_step_cost
        return offspring

    toolbox = base.Toolbox()
    toolbox.register("individual", lambda: Individual(gp.genHalfAndHalf(pset, 1, 2)))
    toolbox.register("mutate", mutate)
    wn.register(toolbox, pset, X, y, metric="rmse", **options)

    random.seed(seed)
    front = wn.Front(toolbox)
    population = [toolbox.individual() for _ in range(POPULATION_SIZE)]
    wn.eaFront(
        population, toolbox, sys.maxsize, halloffame=front,
        callback=lambda *_: step_count >= steps or time.monotonic() >= deadline,
    )  # fmt: skip
    return front.pick()
