"""The runs required for each of the thesis's tables and open questions."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from ..validation import check_choice, check_count
from .curves import CURVES
from .runner import DEFAULT_STORE, run_study
from .thesis_problems import REAL_DATASETS, SURFACES, data_of
from .thesis_protocol import evolve

GENERATIONS = 1000
PARAMETERS = {"population_size": 100, "max_height": 17}
"""Table 4.2. Its primitives and constants are `primitive_set`'s defaults."""
NOISE = 0.1
NOISE_LEVELS = (0.05, 0.1, 0.15, 0.2, 0.25, 0.3)
ERROR_MEASURES = ("interpolation", "extrapolation")

_WN_OPTIONS = {
    "objectives": "error+wn", "keep": "random", "scale": False, "partition": "random", "per_individual": True,
    "points": 25, "extra_data": True, "aggregate": "max",
}  # fmt: skip
_SCALED_OPTIONS = {"scale": True, "partition": "jittered", "per_individual": False}
VARIANTS = {
    "WN 10": _WN_OPTIONS | {"points": 10, "extra_data": False},
    "WN 10 extra": _WN_OPTIONS | {"points": 10},
    "WN 25": _WN_OPTIONS | {"extra_data": False},
    "WN": _WN_OPTIONS,
}
"""The four settings of Tables 5.1 to 5.4. "WN" is the thesis's final choice."""
METHODS: dict[str, dict[str, Any]] = {
    "AFPO": {"objectives": "error+age"},
    **VARIANTS,
    **{f"{name} mean": options | {"aggregate": "mean"} for name, options in VARIANTS.items()},
    "WN and age": _WN_OPTIONS | {"objectives": "error+wn+age"},
    "derivative": {"objectives": "error+derivative", "keep": "random"},
    "size": {"objectives": "error+size", "keep": "random"},
    "WN best": _WN_OPTIONS | {"keep": "best"},
    "WN scaled": _WN_OPTIONS | _SCALED_OPTIONS,
    "WN scaled best": _WN_OPTIONS | _SCALED_OPTIONS | {"keep": "best"},
    "WN 64 segments": _WN_OPTIONS | _SCALED_OPTIONS | {"keep": "best", "points": 10, "max_segments": 64},
}


class Study(NamedTuple):
    """Pairs of `METHODS`, compared on each problem at each noise level."""

    title: str
    pairs: Sequence[tuple[str, str]] = (("WN", "AFPO"),)
    problems: Sequence[str] = tuple(CURVES)
    runs: int = 30
    measures: Sequence[str] = ERROR_MEASURES
    noise_levels: Sequence[float] = (NOISE,)

    @property
    def configurations(self) -> list[tuple[str, str, float]]:
        """Each combination of method, problem and noise level that requires runs."""
        methods = dict.fromkeys(method for pair in self.pairs for method in pair)
        return list(product(methods, self.problems, self.noise_levels))


_MEAN_AGGREGATE_PROBLEMS = ("Keijzer-1", "Koza-1", "Nguyen-3", "Nguyen-4", "Nguyen-6")
# The functions that chapter 5 analyses in detail. In the thesis, WN wins on only the first two.
_FEATURED_PROBLEMS = ("Keijzer-1", "Koza-1", "Koza-3", "Nguyen-5")
_AGGREGATE_PAIRS = [(name, f"{name} mean") for name in VARIANTS]
_OBJECTIVE_PAIRS = [("WN", baseline) for baseline in ("AFPO", "WN and age", "derivative", "size")]
_OPTION_PAIRS = [
    ("WN best", "WN"), ("WN scaled", "WN"),
    ("WN scaled best", "WN scaled"), ("WN scaled best", "WN"), ("WN scaled best", "AFPO"),
]  # fmt: skip

STUDIES = {
    "5.1": Study("10 elements, no extra data", [("WN 10", "AFPO")]),
    "5.2": Study("10 elements, extra data", [("WN 10 extra", "AFPO")]),
    "5.3": Study("25 elements, no extra data", [("WN 25", "AFPO")]),
    "5.4": Study("25 elements, extra data", runs=100),
    "5.5": Study("maximum against mean", [("WN", "WN mean")], _MEAN_AGGREGATE_PROBLEMS),
    "5.6": Study("noise on Nguyen-5", problems=["Nguyen-5"], noise_levels=NOISE_LEVELS),
    "5.7": Study("noise on Koza-3", problems=["Koza-3"], noise_levels=NOISE_LEVELS),
    "5.8": Study("nodes after simplification", runs=100, measures=["simplified_nodes"]),
    "5.9": Study("nodes before simplification", runs=100, measures=["nodes"]),
    "aggregates": Study("maximum against mean in all four settings", _AGGREGATE_PAIRS, ["Keijzer-1"]),
    "time": Study("WN stopped at AFPO's CPU time", runs=100),
    "stages": Study("WN against AFPO at each stage of a run", runs=100),
    "rivals": Study("WN against other objectives", _OBJECTIVE_PAIRS, _FEATURED_PROBLEMS, runs=20),
    "options": Study("register's options against the thesis's", _OPTION_PAIRS, _FEATURED_PROBLEMS, runs=20),
    "inputs": Study("two inputs", [("WN 64 segments", "AFPO")], tuple(SURFACES), runs=20),
    "real": Study("real data", [("WN 64 segments", "AFPO")], REAL_DATASETS, runs=20, measures=["interpolation"]),
}


def run_studies(
    names: Sequence[str], runs: int | None = None, *,
    generations: int = GENERATIONS, store: str | Path = DEFAULT_STORE, workers: int = 1, progress: bool = True,
) -> pd.DataFrame:  # fmt: skip
    """Execute the runs of the named `STUDIES`. A run that several studies require is executed once.

    Parameters
    ----------
    names : sequence of str
        Keys of `STUDIES`, such as ``["5.4", "rivals"]``.
    runs : int, optional
        Runs of each method on each problem; by default the study's ``runs``. The thesis has 100.
    generations : int
    store, workers, progress
        As in `run_study`.

    Returns
    -------
    DataFrame
        A row per stage of each run: its method, its settings, and the columns of `evolve`.
    """
    if isinstance(names, str) or len(names) == 0:
        raise ValueError(f"names must be a list of studies, such as ['5.4']; got {names!r}.")
    for name in names:
        check_choice("A study", name, STUDIES)
    check_count("generations", generations, 1)
    if runs is not None:
        check_count("runs", runs, 1)
    studies = [STUDIES[name] for name in names]
    for problem in {problem for study in studies for problem in study.problems}:
        data_of(problem, 0)  # Raise for a missing data file before any run starts.

    # Sort by run index, so that an interrupted study has paired runs on every problem.
    plan = sorted(
        {(run, *config) for study in studies for run in range(runs or study.runs) for config in study.configurations}
    )
    settings = [
        {"problem": problem, "noise": noise, "run": run, "generations": generations} | PARAMETERS | METHODS[method]
        for run, method, problem, noise in plan
    ]
    results = run_study(evolve, settings, store=store, workers=workers, progress=progress)
    stage_count = len(results) // len(plan)
    results.insert(0, "method", [method for _, method, _, _ in plan for _ in range(stage_count)])
    return results
