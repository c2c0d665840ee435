"""Reproduce Žegklitz and Pošík's comparison of GPTIPS, FFX and EFS (arXiv:1701.03641)."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.base import clone

from ..validation import check_choice, check_count
from .comparison_methods import BASELINES, SYMBOLIC_REGRESSORS, count_basis_nodes
from .comparison_tables import TITLES, beside_published
from .datasets import DATASETS, DataUnavailableError, load_dataset
from .metrics import measure_elapsed_time, rmse
from .options import add_data_option, add_run_options, create_positive_parser, parse_output_path, set_data_directory
from .problems import GRID_PROBLEMS, PROBLEMS, draw_problem
from .published.comparison import METHODS
from .runner import DEFAULT_STORE, run_study

COLUMNS = ["problem", "method", "instance", "train_rmse", "test_rmse", "nodes", "cpu_seconds"]
DETERMINISTIC_METHODS = ("FFX", "LR", "SVR")

# The grid searches on Korns-11's 10,000 rows would take longer than all the rest of the study.
GRID_SEARCH_ROW_COUNT = 1200
KORNS_GRID_SEARCH_COUNT = 5


def run_method(
    method: str, problem: str, instance: int, search_rows: int | None = None, parameters: dict[str, Any] | None = None
) -> dict[str, Any]:
    """Fit one method to one instance, which is also its seed, and measure it.

    A baseline searches its grid on the first `search_rows` rows; a symbolic method takes `parameters`.
    """
    X_train, y_train, X_test, y_test = draw_problem(problem, instance)
    with measure_elapsed_time() as times:
        if method in BASELINES:
            model = BASELINES[method](X_train, y_train, instance, search_rows)
        else:
            seed = {} if method in DETERMINISTIC_METHODS else {"random_state": instance}
            estimator = clone(SYMBOLIC_REGRESSORS[method]).set_params(**(parameters or {}) | seed).fit(X_train, y_train)
            model = estimator.front_.best()  # The paper selects the lowest training error.
    size = {"nodes": count_basis_nodes(model)} if method in SYMBOLIC_REGRESSORS else {}
    return {
        "train_rmse": rmse(model.predict(X_train), y_train),
        "test_rmse": rmse(model.predict(X_test), y_test),
        **size,
        **times,
    }


def run_comparison(
    instances: int = 30, *, problems: Sequence[str] = PROBLEMS, methods: Sequence[str] = METHODS,
    full_grids: bool = False, store: str | Path = DEFAULT_STORE, workers: int = 1, progress: bool = True,
) -> pd.DataFrame:  # fmt: skip
    """Run every method on every problem.

    Parameters
    ----------
    instances : int, default=30
        Samples or splits of each problem; the paper has 100. A deterministic method runs once on the
        fixed grids of S1 and S2.
    problems, methods : sequence of str
    full_grids : bool, default=False
        Search the grids of RF and SVR on all rows of all instances of Korns-11, as the paper does, and
        not on 1,200 rows of five. No other problem has more training rows.
    store, workers, progress
        As in `run_study`.

    Returns
    -------
    DataFrame
        One row per run: problem, method, instance, train_rmse, test_rmse, nodes and cpu_seconds.
    """
    check_count("instances", instances, 1)
    for method in methods:
        check_choice("A method", method, METHODS)
    for problem in problems:
        check_choice("A problem", problem, PROBLEMS)
        if problem in DATASETS:
            load_dataset(problem)  # Raise for missing data before any run starts.

    settings = [
        {"method": method, "problem": problem, "instance": instance} | _get_method_options(method, full_grids)
        for problem in problems
        for method in methods
        for instance in range(_count_runs(method, problem, instances, full_grids))
    ]
    return run_study(run_method, settings, store=store, workers=workers, progress=progress).reindex(columns=COLUMNS)


def _get_method_options(method: str, full_grids: bool) -> dict[str, Any]:
    if method in SYMBOLIC_REGRESSORS:
        # The parameters are part of a stored run's key, so a changed default invalidates the run.
        return {"parameters": SYMBOLIC_REGRESSORS[method].get_params()}
    return {"search_rows": None if full_grids else GRID_SEARCH_ROW_COUNT}


def _count_runs(method: str, problem: str, instances: int, full_grids: bool) -> int:
    if method in DETERMINISTIC_METHODS and problem in GRID_PROBLEMS:
        return 1
    if method in ("RF", "SVR") and problem == "Korns-11" and not full_grids:
        return min(instances, KORNS_GRID_SEARCH_COUNT)
    return instances


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of ``benchmarks.py comparison``."""
    add = parser.add_argument
    add(
        "--instances",
        type=create_positive_parser(int),
        default=30,
        help="instances per problem (default 30; the paper has 100)",
    )
    add("--problems", nargs="+", choices=PROBLEMS, default=PROBLEMS)
    add("--methods", nargs="+", choices=METHODS, default=METHODS)
    add("--full-grids", action="store_true", help="search RF's and SVR's grids on all of Korns-11, which is slow")
    add("--output", type=parse_output_path, help="also write every run to this CSV file")
    add_data_option(parser)
    add_run_options(parser)


def main(args: argparse.Namespace) -> None:
    """Run the study, and print Tables 5 to 9."""
    set_data_directory(args)
    try:
        results = run_comparison(
            args.instances, problems=args.problems, methods=args.methods,
            full_grids=args.full_grids, store=args.store, workers=args.workers,
        )  # fmt: skip
    except DataUnavailableError as error:
        raise SystemExit(f"{error} Or leave the real problems out with --problems.") from None
    if args.output:
        results.to_csv(args.output, index=False, float_format="%.5g")
    for number, title in TITLES.items():
        if number not in (7, 8) or results["nodes"].notna().any():
            print(f"\nTable {number}: {title} (the paper's in brackets)")
            print(beside_published(results, number).to_string())
