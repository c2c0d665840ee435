"""Test error, catastrophic errors and run time of DEAP scripts with and without `register`."""

import argparse
import math
import random
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ...evolution.registration import register
from ...objectives import penalties
from ..datasets import DataUnavailableError
from ..metrics import has_catastrophic_error, measure_elapsed_time, rmse
from ..options import add_run_options
from ..peers.study import NOISY_PREFIX
from ..runner import Row, run_study
from ..significance import compute_mann_whitney_p_value
from .classifiers import CLASSIFIERS
from .problems import CLASSIFICATION_PROBLEMS, PAGIE, QUARTIC, draw_split
from .styles import SCRIPTS, ConfigureToolbox

TUNING_PROBLEMS = (NOISY_PREFIX + "Keijzer-1", NOISY_PREFIX + "Koza-2", NOISY_PREFIX + "Nguyen-8", "CCS-100", "engel")
HELD_OUT_PROBLEMS = (NOISY_PREFIX + "Nguyen-3", "Gompertz", "drug level", "ENH-50", "statecrime")
INTEGER_SCRIPTS = ("whole_numbers", "integer_terminals")
MAX_SOLVED_RMSE = 1e-9
SIGNIFICANCE_LEVEL = 0.05
BEFORE = "before"
AFTER = "after"

VARIANTS: dict[str, ConfigureToolbox] = {
    BEFORE: lambda *_: None,
    AFTER: register,
    "no WN": partial(register, objectives=("error",)),
    "WN and size alone": partial(register, penalties=(penalties.size, penalties.luck, penalties.roughness)),
    "size alone": partial(register, objectives=("error",), penalties=(penalties.size, penalties.luck)),
    "no guard": partial(register, guard=False),
    "no fitting": partial(register, fit_constants=False, linear_scaling=False),
}


def _evaluate_row(formula: Callable[..., Any], row: list[float]) -> float:
    try:
        return float(formula(*row))
    except ArithmeticError, ValueError:
        return math.nan


def run_script(script: str, problem: str, line: str, seed: int) -> Row:
    """Run `script` with the variant named `line`, and test its best individual as compiled by ``gp.compile``."""
    X, y, X_test, y_test = draw_split(problem, seed)
    classifier = CLASSIFIERS.get(script)
    run = classifier.run_script if classifier else SCRIPTS[script]
    random.seed(seed)
    with measure_elapsed_time() as times:
        formula, tree = run(X, y, VARIANTS[line])
    with np.errstate(all="ignore"):
        predicted = np.array([_evaluate_row(formula, row) for row in X_test.tolist()])
    if classifier:
        test_loss = classifier.compute_test_loss(predicted, y_test)
        is_catastrophic = not np.isfinite(predicted).all()
    else:
        test_loss = rmse(predicted, y_test)
        is_catastrophic = has_catastrophic_error(predicted, y_test, y)
    return {"test_loss": test_loss, "blown": is_catastrophic, "nodes": len(tree), **times}


def _compute_median_ratios(results: pd.DataFrame, metric: str, variant: str, reference: str) -> pd.Series:
    """Return the median `metric` of `variant` divided by that of `reference`, for each script and problem."""
    medians = results.pivot_table(index=["script", "problem"], columns="line", values=metric, aggfunc="median")
    return (medians[variant] / medians[reference]).dropna()


def _compute_p_values(results: pd.DataFrame, better: str, worse: str) -> pd.Series:
    def compute_p_value(runs: pd.DataFrame) -> float:
        return compute_mann_whitney_p_value(
            *(runs.loc[runs["line"] == variant, "test_loss"] for variant in (better, worse))
        )

    return results.groupby(["script", "problem"])[["line", "test_loss"]].apply(compute_p_value)


def compare_variants(results: pd.DataFrame, variant: str, reference: str) -> dict[str, Any]:
    """Compare `variant` with `reference`: geometric means of median ratios, and counts of significant differences."""
    results = results[results["line"].isin([variant, reference])]
    error_ratios = _compute_median_ratios(results, "test_loss", variant, reference)
    time_ratios = _compute_median_ratios(results, "cpu_seconds", variant, reference)
    failure_counts = results.groupby("line")["blown"].sum()
    return {
        "error": np.exp(np.log(error_ratios).mean()),
        "error, held out": np.exp(
            np.log(error_ratios[error_ratios.index.isin(HELD_OUT_PROBLEMS, level="problem")]).mean()
        ),
        "better": (_compute_p_values(results, variant, reference) < SIGNIFICANCE_LEVEL).sum(),
        "worse": (_compute_p_values(results, reference, variant) < SIGNIFICANCE_LEVEL).sum(),
        "of": len(error_ratios),
        "blown": f"{failure_counts[variant]} against {failure_counts[reference]} of {len(results) // 2}",
        "nodes": np.exp(np.log(_compute_median_ratios(results, "nodes", variant, reference)).mean()),
        "time": np.exp(np.log(time_ratios).mean()),
        "time, worst": time_ratios.max(),
    }


def list_problems(script: str) -> tuple[str, ...]:
    """Return the names of the problems on which ``script`` is compared."""
    if script in CLASSIFIERS:
        return tuple(CLASSIFICATION_PROBLEMS)
    if script in INTEGER_SCRIPTS:
        return *TUNING_PROBLEMS, *HELD_OUT_PROBLEMS, PAGIE
    return *TUNING_PROBLEMS, *HELD_OUT_PROBLEMS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    scripts = [*SCRIPTS, *CLASSIFIERS]
    problems = [*TUNING_PROBLEMS, *HELD_OUT_PROBLEMS, PAGIE, *CLASSIFICATION_PROBLEMS]
    add("--scripts", nargs="+", choices=scripts, default=scripts)
    add("--problems", nargs="+", choices=problems, default=problems, metavar="NAME")
    add("--ablation", action="store_true", help="disable parts of register(), instead of omitting the call")
    add("--seeds", type=int, default=20)
    add_run_options(parser)


def main(args: argparse.Namespace) -> None:
    try:
        for problem in args.problems:
            draw_split(problem, 0)
    except (DataUnavailableError, ImportError) as error:
        raise SystemExit(
            f'{error} The tables need pip install ".[peers,data]"; or name curves with --problems.'
        ) from None
    variants = [variant for variant in VARIANTS if variant != BEFORE] if args.ablation else [BEFORE, AFTER]
    cases = [(script, problem) for script in args.scripts for problem in list_problems(script)]
    cases = [(script, problem) for script, problem in cases if problem in args.problems]
    if not cases:
        raise SystemExit(f"None of the scripts {args.scripts} runs on any of the problems {args.problems}.")
    if "whole_numbers" in args.scripts:
        cases.append(("whole_numbers", QUARTIC))
    settings = [
        {"script": script, "problem": problem, "line": variant, "seed": seed}
        for seed in range(args.seeds)
        for script, problem in cases
        for variant in variants
    ]
    results = run_study(run_script, settings, store=args.store, workers=args.workers)
    quartic = results[results["problem"] == QUARTIC]
    results = results[results["problem"] != QUARTIC]
    if args.ablation:
        table = {variant: compare_variants(results, variant, AFTER) for variant in variants if variant != AFTER}
    else:
        groups = dict(list(results.groupby("script", sort=False)))
        float_results = results[~results["script"].isin([*INTEGER_SCRIPTS, *CLASSIFIERS])]
        if len(float_results):
            groups["all with floats"] = float_results
        table = {name: compare_variants(runs, AFTER, BEFORE) for name, runs in groups.items()}
        print(
            _compute_median_ratios(results, "test_loss", AFTER, BEFORE).unstack("script").round(2).to_string(),
            end="\n\n",
        )
    print(pd.DataFrame.from_dict(table, orient="index").round(2).to_string())
    if len(quartic):
        solved = (quartic["test_loss"] < MAX_SOLVED_RMSE).groupby(quartic["line"], sort=False).sum()
        print(f"\nRuns that solve the quartic with integer constants, of {args.seeds}: {solved.to_dict()}")
