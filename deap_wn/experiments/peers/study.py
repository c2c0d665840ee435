"""Test error of `WNRegressor` and of other libraries' regressors, on five suites of problems."""

import argparse
from collections.abc import Collection
from importlib.util import find_spec
from typing import Any, NamedTuple

import pandas as pd

from .. import curves
from ..datasets import DataUnavailableError
from ..metrics import count_sympy_nodes, has_catastrophic_error, measure_elapsed_time, rmse
from ..options import add_run_options, create_positive_parser, parse_output_path
from ..pmlb import PMLB_TABLES, draw_pmlb
from ..problems import PROBLEMS, Split, draw_problem
from ..runner import run_study
from ..small_tables import SMALL_TABLES, draw_table
from . import report
from .lab_curves import LAB_CURVES, draw_lab_curve
from .methods import METHODS, FittedModel
from .toolboxes import ABLATIONS

INSTANCE_COUNT = 10
PMLB_INSTANCE_COUNT = 3
NOISY_PREFIX = "noisy "  # This prefix distinguishes the thesis's Koza-1 from the comparison's.
TIME_LIMITED_METHODS = ("WNRegressor", "slipped", "script", "Operon", "gplearn")
REQUIRED_PACKAGES = {"Operon": "pyoperon", "gplearn": "gplearn", "tables": "statsmodels"}
"""The package of the `peers` extra that a method or suite requires."""
QUICK_SUITES = ("curves", "tables", "pmlb")
QUICK_METHODS = ("WNRegressor", "Operon", "boosting", "ridge")
QUICK_INSTANCE_COUNT = 2
QUICK_SECONDS = 2
EXACT_TOLERANCE = 1e-9
"""An error of at most this fraction of a problem's largest error counts as an exact fit."""


class Suite(NamedTuple):
    """A list of problems, and Operon's time limit on each."""

    problems: tuple[str, ...]
    seconds: float
    held_out_every: int = 3

    @property
    def held_out(self) -> tuple[str, ...]:
        """The problems that were excluded from tuning."""
        return self.problems[self.held_out_every - 1 :: self.held_out_every]


SUITES: dict[str, Suite] = {
    "comparison": Suite(PROBLEMS, 10),
    "curves": Suite(tuple(NOISY_PREFIX + name for name in curves.CURVES), 2),
    "lab": Suite(tuple(LAB_CURVES), 2, held_out_every=1),
    "tables": Suite(tuple(SMALL_TABLES), 2),
    "pmlb": Suite(PMLB_TABLES, 10),
}


def draw_problem_split(problem: str, instance: int) -> Split:
    """Return one instance of a problem of any suite. Curves are tested on interpolation.

    A curve's test targets are free of noise, which would add the same large error to every method.
    """
    if problem.startswith(NOISY_PREFIX):
        name = problem.removeprefix(NOISY_PREFIX)
        data = curves.draw(name, instance)
        return Split(*data.train, data.interpolation.X, curves.CURVES[name].function(data.interpolation.X[:, 0]))
    if problem in PMLB_TABLES:
        return draw_pmlb(problem, instance)
    if problem in LAB_CURVES:
        return draw_lab_curve(problem, instance)
    return draw_table(problem, instance) if problem in SMALL_TABLES else draw_problem(problem, instance)


def run_peer(method: str, problem: str, instance: int, seconds: float) -> list[dict[str, Any]]:
    """Fit one of `METHODS` to one instance, and measure it.

    Returns
    -------
    list of dict
        One per selected model, with the keys ``pick`` (the selection rule, or "" if the method has only one),
        ``test_rmse``, ``blown`` (whether any test error exceeds the range of all the targets), ``wall_seconds`` and
        ``cpu_seconds``. A symbolic model adds ``formula`` and ``size``, in sympy nodes. A curve adds
        ``extrapolation_rmse`` and ``noisy_test_rmse``.
    """
    X_train, y_train, _, _ = draw_problem_split(problem, instance)
    if method in ("WNRegressor", "slipped", "script"):
        METHODS[method](X_train[:10], y_train[:10], 0.001, 0)  # Load the kernels before timing.
    with measure_elapsed_time() as times:
        fitted = METHODS[method](X_train, y_train, seconds, instance)
    picks = fitted if isinstance(fitted, dict) else {"": fitted}
    return [{"pick": name, **_compute_metrics(pick, problem, instance), **times} for name, pick in picks.items()]


def _compute_metrics(fitted: FittedModel, problem: str, instance: int) -> dict[str, Any]:
    _, y_train, X_test, y_test = draw_problem_split(problem, instance)
    predicted = fitted.predict(X_test)
    result: dict[str, Any] = {
        "test_rmse": rmse(predicted, y_test),
        "blown": has_catastrophic_error(predicted, y_test, y_train),
    }
    if fitted.formula:
        formula = fitted.formula()
        result |= {"size": count_sympy_nodes(formula), "formula": str(formula)}
    if problem.startswith(NOISY_PREFIX):
        name = problem.removeprefix(NOISY_PREFIX)
        data = curves.draw(name, instance)
        X_extrapolation = data.extrapolation.X
        result["extrapolation_rmse"] = rmse(
            fitted.predict(X_extrapolation), curves.CURVES[name].function(X_extrapolation[:, 0])
        )
        result["noisy_test_rmse"] = rmse(predicted, data.interpolation.y)
    return result


def _list_arms(suite: str, ablation: bool, slip: bool) -> list[tuple[str, float, int]]:
    """Return ``(method, fraction of Operon's time limit, instance count)`` for each arm."""
    count = PMLB_INSTANCE_COUNT if suite == "pmlb" else INSTANCE_COUNT
    if ablation:
        return [(name, 0.15, 3) if suite in ("comparison", "pmlb") else (name, 0.4, count) for name in ABLATIONS]
    if slip:
        return [("WNRegressor", 0.5, count), ("slipped", 0.5, count)]
    arms = [("WNRegressor", 0.1, count)] if suite == "comparison" else []
    arms.append(("WNRegressor", 0.5, count))
    if suite == "pmlb":
        arms.append(("Operon", 1.0, count))
    else:
        arms += [("script", 0.5, count), ("Operon", 1.0, count), ("gplearn", 1.0, 3), ("forest", 1.0, count)]
    baselines = ["Gaussian process"] if suite in ("curves", "lab") else ["boosting", "ridge"]
    return arms + [(name, 1.0, count) for name in baselines]


def list_peer_settings(
    suite: str, ablation: bool = False, instances: int | None = None, only: Collection[str] = (),
    *, slip: bool = False, seconds: float | None = None, quick: bool = False,
) -> list[dict[str, Any]]:  # fmt: skip
    """List the arguments of `run_peer` for `suite`.

    `only` restricts the problems and methods. `seconds` is Operon's time limit.
    """
    default_methods = QUICK_METHODS if quick and not (ablation or slip) else METHODS
    methods = set(only) & set(METHODS) or default_methods
    problems = set(only) - set(METHODS) or set(SUITES[suite].problems)
    if quick:
        problems -= set(SUITES[suite].held_out)
        instances = instances or QUICK_INSTANCE_COUNT
        seconds = seconds or QUICK_SECONDS
    seconds = float(seconds or SUITES[suite].seconds)
    return [
        {"method": method, "problem": problem, "instance": instance, "seconds": time_fraction * seconds}
        for method, time_fraction, default_count in _list_arms(suite, ablation, slip)
        for instance in range(instances or default_count)
        for problem in SUITES[suite].problems
        if method in methods and problem in problems
    ]


def run_suite(suite: str, settings: list[dict[str, Any]], **options: Any) -> pd.DataFrame:
    """Run the `settings` from `list_peer_settings`, and return one row per model. `options` go to `run_study`."""
    results = run_study(run_peer, settings, **options)
    seconds = results["seconds"].map(" {:g} s".format).where(results["method"].isin(TIME_LIMITED_METHODS), "")
    pick = (", " + results["pick"]).where(results["pick"] != "", "")
    return results.reindex(columns=results.columns.union(["extrapolation_rmse", "size"], sort=False)).assign(
        suite=suite,
        arm=results["method"] + seconds + pick,
        held_out=results["problem"].isin(SUITES[suite].held_out),
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_exclusive = parser.add_mutually_exclusive_group().add_argument
    add("--quick", action="store_true", help="five minutes: the main methods, short runs, no held-out problems")
    add("--suites", nargs="+", choices=SUITES, help="default: all")
    add_exclusive("--ablation", action="store_true", help="disable parts of the search, instead of running the peers")
    add_exclusive("--slip", action="store_true", help="multiply one target by 10, instead of running the peers")
    add("--instances", type=create_positive_parser(int), help="samples or splits of each problem, for every method")
    add(
        "--seconds",
        type=create_positive_parser(int),
        help="Operon's time limit, twice WNRegressor's (default: 2 or 10)",
    )
    names = [*METHODS, *(problem for suite in SUITES.values() for problem in suite.problems)]
    add("--only", nargs="+", choices=names, default=(), metavar="NAME", help="problem and method names")
    add("--output", type=parse_output_path, help="also write every fit to this CSV file")
    add_run_options(parser)


def _check_requirements(settings_by_suite: dict[str, list[dict[str, Any]]]) -> None:
    """Exit before any fit if there is nothing to run, or if a package or a table is missing."""
    settings = [setting for suite_settings in settings_by_suite.values() for setting in suite_settings]
    if not settings:
        raise SystemExit("Nothing to run: these suites do not have the methods and problems that --only names.")
    used = {setting["method"] for setting in settings} | set(settings_by_suite)
    if missing := [package for name, package in REQUIRED_PACKAGES.items() if name in used and not find_spec(package)]:
        raise SystemExit(f'This study needs {", ".join(missing)}: pip install ".[peers]"')
    try:
        for problem in dict.fromkeys(setting["problem"] for setting in settings):
            draw_problem_split(problem, 0)
    except DataUnavailableError as error:
        raise SystemExit(f"{error} Or run --suites curves alone.") from None


def _drop_solved_problems(results: pd.DataFrame) -> pd.DataFrame:
    """Drop the problems that some method solves exactly, whose ratios of round-off errors would dominate the means."""
    errors = results.groupby(["problem", "arm"])["test_rmse"].median().unstack()
    solved = errors.index[errors.min(axis=1) <= EXACT_TOLERANCE * errors.max(axis=1)]
    return results[~results["problem"].isin([*solved, "Koza-1"])]


def _print_suite(suite: str, results: pd.DataFrame, reference_method: str) -> None:
    print(f"\n{suite}: median test RMSE (size); * held out\n{report.tabulate_by_problem(results).to_string()}")
    inexact = _drop_solved_problems(results)
    if reference_method in set(inexact["method"]):
        # The reference method's best arm differs between real tables and synthetic problems.
        is_real = inexact["problem"].isin(report.REAL_PROBLEMS)
        for title, group in {"On the real problems, relative": inexact[is_real], "Relative": inexact[~is_real]}.items():
            if len(group):
                reference_arm = report.find_best_arm(group, reference_method)
                table = report.tabulate_relative_medians(group, reference_arm)
                print(f"\n{title} to {reference_arm}\n{table.to_string()}")
    print("", *report.format_baseline_comparisons(inexact), sep="\n")


def _print_paired_ratios(results: pd.DataFrame, reference: str) -> None:
    for title, metric in (("Test error", "test_rmse"), ("Extrapolation error", "extrapolation_rmse")):
        fits = _drop_solved_problems(results).dropna(subset=metric)
        # Individual exact fits also give meaningless ratios.
        fits = fits[fits[metric] > EXACT_TOLERANCE * fits.groupby("problem")[metric].transform("max")]
        if {reference} < set(fits["method"]):
            table = report.summarize_paired_ratios(fits, reference, metric).to_string(float_format="{:.3g}".format)
            print(f"\n{title} over that of {reference}, per fit, in all suites\n{table}")


def main(args: argparse.Namespace) -> None:
    options = {name: getattr(args, name) for name in ("ablation", "instances", "only", "slip", "seconds", "quick")}
    suites = args.suites or (QUICK_SUITES if args.quick else SUITES)
    settings_by_suite = {suite: settings for suite in suites if (settings := list_peer_settings(suite, **options))}
    _check_requirements(settings_by_suite)
    if args.ablation:
        reference_method = "whole"
    elif args.slip:
        reference_method = "WNRegressor"
    else:
        reference_method = "Operon"
    tables = []
    for suite, settings in settings_by_suite.items():
        tables.append(run_suite(suite, settings, store=args.store, workers=args.workers))
        _print_suite(suite, tables[-1], reference_method)
    results = pd.concat(tables, ignore_index=True)
    if args.output:
        results.to_csv(args.output, index=False, float_format="%.5g")
    if args.ablation or args.slip:
        _print_paired_ratios(results, reference_method)
    error_counts = report.count_catastrophic_errors(results, ["method", "pick"])
    print(f"\nCatastrophic errors, in all suites\n{error_counts.to_string()}")
