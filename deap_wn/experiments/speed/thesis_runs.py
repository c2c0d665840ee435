"""The speed of the thesis's runs, compared with the same protocol in unmodified DEAP."""

import random
from collections.abc import Iterator
from functools import partial
from statistics import fmean
from typing import Any

from deap import gp

from ...evolution.front import Front
from ...evolution.loop import eaFront
from ...evolution.statistics import objective_statistics
from ...machine.sets import primitive_set
from ..curves import CURVES
from ..metrics import measure_elapsed_time
from ..thesis_problems import compute_seed, data_of
from ..thesis_protocol import MUTATION_HEIGHTS, thesis_toolbox
from ..thesis_studies import GENERATIONS, METHODS, PARAMETERS
from . import baseline
from .timing import Row

RUN_INDEX = 0
"""The run of the thesis study that is timed on each curve."""


def _run_deap_wn(method: str, curve: str, ngen: int, variant: str = "") -> list[Any]:
    """Return the final population of a thesis run. ``variant`` is "", "mutUniform", "stats" or "Front"."""
    pset = primitive_set(1)
    options: dict[str, Any] = METHODS[method] | PARAMETERS
    objectives = options.pop("objectives").split("+")
    population_size = options.pop("population_size")
    domain = CURVES[curve].domain if options.pop("extra_data", False) else None
    toolbox = thesis_toolbox(pset, data_of(curve, RUN_INDEX).train, objectives, domain=domain, **options)
    if variant == "mutUniform":
        min_height, max_height = MUTATION_HEIGHTS
        generate_subtree = partial(gp.genGrow, min_=min_height, max_=max_height)
        toolbox.register("mutate", gp.mutUniform, expr=generate_subtree, pset=pset)
    stats = objective_statistics(toolbox) if variant == "stats" else None
    front = Front(toolbox) if variant == "Front" else None
    random.seed(compute_seed(curve, RUN_INDEX))
    return eaFront(toolbox.population(population_size), toolbox, ngen, stats, front)[0]


def _run_baseline(method: str, curve: str) -> list[Any]:
    X, y = data_of(curve, RUN_INDEX).train
    random.seed(compute_seed(curve, RUN_INDEX))
    return baseline.run_thesis_protocol(
        "wn" if method == "WN" else "age", X[:, 0], y, CURVES[curve].domain, GENERATIONS
    )


def _time_run(run: Any, *arguments: Any) -> tuple[float, float]:
    """Return the wall time in seconds, and the mean tree size of the last generation, on which it depends."""
    with measure_elapsed_time() as times:
        population = run(*arguments)
    return times["wall_seconds"], fmean(map(len, population))


def _compare_with_baseline(method: str) -> Iterator[Row]:
    """Yield one row per curve, then a row of means, whose speedups are ratios of the mean times."""
    _run_deap_wn(method, next(iter(CURVES)), 2)  # Loads the kernels.
    rows: dict[str, Row] = {}
    for curve in CURVES:
        row = rows[curve] = {}
        row["plain DEAP"], baseline_node_count = _time_run(_run_baseline, method, curve)
        row["deap_wn"], node_count = _time_run(_run_deap_wn, method, curve, GENERATIONS)
        row["with mutUniform"] = _time_run(_run_deap_wn, method, curve, GENERATIONS, "mutUniform")[0]
        row |= {"nodes, plain": baseline_node_count, "nodes": node_count}
    rows["mean"] = {column: fmean(rows[curve][column] for curve in CURVES) for column in row}
    for curve, row in rows.items():
        row["times faster"] = row["plain DEAP"] / row["deap_wn"]
        row["times faster, mutUniform"] = row["plain DEAP"] / row["with mutUniform"]
        yield {"curve": curve} | row


def time_wn_runs() -> Iterator[Row]:
    """The thesis's WN: 1,000 generations of 100 trees, random partitions of 25 for each tree, extra points (s)"""
    return _compare_with_baseline("WN")


def time_afpo_runs() -> Iterator[Row]:
    """The thesis's AFPO: 1,000 generations of 100 trees (s)"""
    return _compare_with_baseline("AFPO")


def time_monitoring_overhead() -> Iterator[Row]:
    """The thesis's runs on Keijzer-1, without and with statistics or a Front (s)"""
    variants = {"alone": "", "with stats": "stats", "with a Front": "Front"}
    for method in ("WN", "AFPO"):
        run = partial(_run_deap_wn, method, "Keijzer-1")
        run(2, "Front")  # Loads the kernels.
        yield {"run": method} | {label: _time_run(run, GENERATIONS, variant)[0] for label, variant in variants.items()}
