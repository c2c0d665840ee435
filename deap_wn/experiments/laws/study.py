"""Recovery rates of ground-truth formulas, with and without noise."""

import argparse
import math
import tempfile
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pandas as pd

from ...regressors.wn import WNRegressor
from ..datasets import DataUnavailableError
from ..metrics import measure_elapsed_time
from ..options import add_run_options, create_positive_parser, parse_output_path
from ..published.laws import PUBLISHED
from ..runner import run_study
from . import report
from .judge import contains_ground_truth, judge, passes_numeric_test
from .methods import METHODS
from .srbench import is_srbench_solution
from .suites import MEASURED_SUITES, NUMERIC_TEST_SUITES, SUITES, make_problem

NOISE_LEVELS = (0.0, 0.01, 0.1)
QUICK_STRIDES = {"feynman": 4, "strogatz": 4, "srsd": 12, "historical": 1, "historical-raw": 1, "nist": 4}
"""The suites of ``--quick``, which runs every nth problem of each."""
QUICK_NOISE_LEVELS = (0.0, 0.01)
QUICK_SECONDS = 2.5


@cache
def _load_kernels() -> None:
    WNRegressor(max_steps=1, random_state=0).fit([[1], [2], [3], [4]], [1, 3, 2, 5])


def run_search(
    method: str, suite: str, problem: str, noise: float, instance: int, seconds: float | None
) -> dict[str, Any]:
    """Run one search. Formulas are returned as displayed text, so that stored runs can be checked again."""
    data = make_problem(suite, problem, noise, instance)
    _load_kernels()
    with measure_elapsed_time() as times:
        fitted = METHODS[method](data.X, data.y, seconds, instance)
    front = tuple(model.infix() for model in fitted.front)
    result = {"formula": fitted.pick.infix(), "front": front, "outlier_count": fitted.outlier_count, **times}
    if suite in NUMERIC_TEST_SUITES:
        result["numeric"] = passes_numeric_test(fitted.pick, make_problem(suite, problem, 0.0, instance + 1))
    return result


def run_judges(
    suite: str, problem: str, noise: float, instance: int, formula: str, front: Sequence[str]
) -> dict[str, Any]:
    """Apply the recovery criteria to one search. SRBench's needs exact constants, which measured data lacks."""
    data = make_problem(suite, problem, noise, instance)
    verdict = judge(formula, data)
    result = {"found": verdict.is_found, "exact": verdict.is_exact, "size": verdict.size, "limit": verdict.size_limit}
    if data.is_measured:
        return result | {"on_front": contains_ground_truth(front, data)}
    return result | {"srbench": is_srbench_solution(formula, data)}


def run_recovery_study(
    problems: Mapping[str, Sequence[str]], methods: Sequence[str], noise_levels: Sequence[float], instance_count: int,
    seconds: float | None, *, store: Path, workers: int,
) -> pd.DataFrame:  # fmt: skip
    """Return one row per fit of `problems`, which maps suite names to problem names.

    Searches are stored. Verdicts are not, so they always come from the current criteria.
    """
    settings = [
        {"method": method, "suite": suite, "problem": name, "noise": noise, "instance": instance, "seconds": seconds}
        for suite, names in problems.items()
        for method in methods
        for noise in ([0.0] if suite in MEASURED_SUITES + NUMERIC_TEST_SUITES else noise_levels)
        for instance in range(instance_count)
        for name in names
    ]
    searches = run_study(run_search, settings, store=store, workers=workers)
    cases = searches[["suite", "problem", "noise", "instance", "formula", "front"]]
    with tempfile.TemporaryDirectory() as temporary_store:
        verdicts = run_study(run_judges, cases.to_dict("records"), store=temporary_store, workers=workers)
    return searches.drop(columns="front").join(verdicts.drop(columns=cases.columns))


def _parse_noise_level(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"must be at least 0, not {text}")
    return float(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--quick", action="store_true", help="five minutes: a subset of the problems, none held out, with a time limit")
    add("--suites", nargs="+", choices=SUITES, help="default: all")
    add("--every", type=create_positive_parser(int), metavar="N", help="every Nth problem of each suite")
    add("--only", nargs="+", default=(), metavar="NAME", help="problem names, such as I.10.7 or kepler")
    add("--methods", nargs="+", choices=METHODS, default=["WNRegressor"])
    add(
        "--noise",
        nargs="+",
        type=_parse_noise_level,
        help="fractions of the target's root mean square (default 0 0.01 0.1)",
    )
    add("--instances", type=create_positive_parser(int), default=1, help="samples and seeds per problem")
    add(
        "--seconds",
        type=create_positive_parser(float),
        help="time limit per fit (default: none for WNRegressor, 10 for RILS-ROLS)",
    )
    add("--output", type=parse_output_path, help="also write every fit, with its formula, to this CSV file")
    add_run_options(parser)


def _select_problems(strides: Mapping[str, int], only: Collection[str]) -> dict[str, list[str]]:
    """Return the problem names by suite. Each problem is created once, to detect a missing file before any search."""
    problems = {}
    for suite, stride in strides.items():
        factories = SUITES[suite]()
        problems[suite] = [name for name in factories if name in only] if only else list(factories)[::stride]
        for name in problems[suite]:
            factories[name](0.0, 0)
    if unknown := set(only).difference(*problems.values()):
        raise SystemExit(f"No problem in {', '.join(strides)} is named {', '.join(sorted(unknown))}.")
    return problems


def main(args: argparse.Namespace) -> None:
    strides = QUICK_STRIDES if args.quick else dict.fromkeys(SUITES, 1)
    if excluded := set(args.suites or ()) - set(strides):
        raise SystemExit(f"--quick excludes other-fields and the held-out suites, so it cannot run {excluded.pop()}.")
    if "RILS-ROLS" in args.methods and not find_spec("rils_rols"):
        raise SystemExit("RILS-ROLS needs: pip install pybind11 wheel && pip install --no-build-isolation rils-rols")
    try:
        problems = _select_problems(
            {suite: args.every or strides[suite] for suite in args.suites or strides}, args.only
        )
    except DataUnavailableError as error:
        raise SystemExit(f"{error} docs/laws.md lists the files. --suites other-fields needs none.") from None
    noise_levels = QUICK_NOISE_LEVELS if args.quick else NOISE_LEVELS
    seconds = QUICK_SECONDS if args.quick else None
    results = run_recovery_study(
        problems, args.methods, args.noise or noise_levels, args.instances, args.seconds or seconds,
        store=args.store, workers=args.workers,
    )  # fmt: skip
    if args.output:
        results.to_csv(args.output, index=False, float_format="%.5g")

    is_measured = results["suite"].isin(MEASURED_SUITES)
    for suite, fits in results[is_measured].groupby("suite", sort=False):
        print(f"\n{suite}\n{report.tabulate_measured_problems(fits).to_string()}")
    if failures := report.list_unrecovered_problems(results[~is_measured]):
        print("\nNot recovered", *failures, sep="\n")
    print(f"\nRecovery rates\n{report.tabulate_recovery_rates(results).to_string()}")
    print(f"\nPublished, in percent, by SRBench's criterion on Feynman and Strogatz\n{PUBLISHED.to_string(na_rep='')}")
