"""The speed of complete DEAP runs through `register`."""

import random
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from typing import Any

import numpy as np
from deap import algorithms, base, tools

from ...evolution.loop import eaFront
from ...evolution.registration import register
from ...machine.sets import primitive_set
from ..curves import CURVES
from ..metrics import measure_elapsed_time
from . import baseline
from .timing import Row, create_regression_data, measure_seconds, measure_time_and_memory

SEEDS = range(3)


def _measure_median_seconds(run: Callable[[int], Any]) -> float:
    """Return the median wall time over `SEEDS`, because tree sizes, and therefore times, depend on the seed."""

    def run_seeded(seed: int) -> None:
        random.seed(seed)
        run(seed)

    return median(measure_seconds(partial(run_seeded, seed), budget=1e-9) for seed in SEEDS)


def _modulo_two(a: float) -> float:
    """Return ``a % 2``, as an example of a primitive that cannot be traced."""
    return a % 2.0


def _create_script_toolbox(row_count: int, use_register: bool, untraceable: bool = False) -> base.Toolbox:
    """Return a typical script's toolbox: try/except division, ``staticLimit`` and a row-by-row error function."""
    x = np.random.default_rng(0).uniform(-1, 1, row_count)
    y = CURVES["Nguyen-6"].function(x)
    pset = baseline.create_scalar_pset()
    if untraceable:
        pset.addPrimitive(_modulo_two, 1)
    toolbox = baseline.create_toolbox(pset, 1, static_limit=True)
    toolbox.register("evaluate", baseline.evaluate_row_by_row, pset=pset, rows=list(zip(x.tolist(), y.tolist())))
    toolbox.register("select", tools.selTournament, tournsize=3)
    if use_register:
        register(toolbox, pset, x, y)
    return toolbox


def _run_script(row_count: int, use_register: bool, untraceable: bool, _seed: int) -> None:
    toolbox = _create_script_toolbox(row_count, use_register, untraceable)
    algorithms.eaSimple([toolbox.individual() for _ in range(300)], toolbox, 0.5, 0.1, 40, verbose=False)


def _measure_scoring_seconds(row_count: int, use_register: bool) -> float:
    """Time the first generation, in which the largest number of trees is verified with the user's error function."""
    durations = []
    for _ in range(5):
        random.seed(0)
        toolbox = _create_script_toolbox(row_count, use_register)
        trees = [toolbox.individual() for _ in range(300)]
        with measure_elapsed_time() as timing:
            list(toolbox.map(toolbox.evaluate, trees))
        durations.append(timing["wall_seconds"])
    return min(durations)


def time_scripts() -> Iterator[Row]:
    """A script with custom division, before and after register(): scoring 300 trees, and 40 generations (s)"""
    _run_script(20, True, False, 0)
    for row_count in (20, 200, 2000):
        before, after = (_measure_scoring_seconds(row_count, use_register) for use_register in (False, True))
        yield {"what": "scoring", "rows": row_count, "before": before, "after": after, "times faster": before / after}
    for row_count, untraceable in ((20, False), (200, False), (2000, False), (20, True), (200, True)):
        before, after = (
            _measure_median_seconds(partial(_run_script, row_count, use_register, untraceable))
            for use_register in (False, True)
        )
        label = "run, with an untraceable primitive" if untraceable else "run"
        yield {"what": label, "rows": row_count, "before": before, "after": after, "times faster": before / after}


def _run_ea_front(population_size: int, X: np.ndarray, y: np.ndarray, ngen: int) -> None:
    random.seed(0)
    pset = primitive_set(X.shape[1], constants=(-2.0, 2.0))
    toolbox = baseline.create_toolbox(pset, 2, static_limit=False)
    register(toolbox, pset, X, y, preset="thesis", max_height=17)
    eaFront([toolbox.individual() for _ in range(population_size)], toolbox, ngen)


def time_runs_by_size() -> Iterator[Row]:
    """register and eaFront on error and WN: set-up, the initial evaluation and the given number of generations"""
    for population_size, row_count, input_count, ngen in (
        (100, 1000, 10, 10), (1000, 1000, 10, 10), (10_000, 1000, 10, 10), (1000, 1000, 100, 10),
        (1000, 100_000, 10, 0), (1000, 1_000_000, 10, 0),
    ):  # fmt: skip
        run = partial(_run_ea_front, population_size, *create_regression_data(row_count, input_count), ngen)
        yield {
            "population": population_size,
            "rows": row_count,
            "inputs": input_count,
            "generations": ngen,
        } | measure_time_and_memory(run)
