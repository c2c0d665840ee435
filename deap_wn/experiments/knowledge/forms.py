"""Convergence of known forms without initial values, and coverage of the constants' confidence intervals."""

import argparse
import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import curve_fit, linear_sum_assignment
from scipy.special import stdtrit

from ...formulas.forms import Form
from ...formulas.model import Model
from ...machine.programs import Programs
from ...regressors.formula import FormulaRegressor
from ...regressors.wn import WNRegressor
from ..datasets import get_data_path
from ..metrics import measure_elapsed_time, rmse
from ..options import add_run_options, create_positive_parser, run_parts
from ..runner import run_study

STARTS = ("none", "start1", "start2")
RSS_RELATIVE_TOLERANCE = 1e-6
RSS_ABSOLUTE_TOLERANCE = 1e-24
"""Needed for Lanczos1, whose certified residual sum of squares consists entirely of round-off."""

GROUND_TRUTHS: dict[str, tuple[dict[str, float], tuple[float, float]]] = {
    "a*x + b": ({"a": 2.37, "b": 4.61}, (0, 10)),
    "a*exp(-k*x) + c": ({"a": 4.37, "k": 0.83, "c": 1.29}, (0, 6)),
    "a*x^p": ({"a": 0.0317, "p": 1.73}, (1, 500)),
    "V*x/(K + x)": ({"V": 3.7e-6, "K": 2.3e-4}, (1e-5, 2e-3)),
    "A*sin(w*x + p)": ({"A": 12.7, "w": 313, "p": 0.63}, (0, 0.05)),
    "A*exp(-(x - m)^2/(2*s^2))": ({"A": 870, "m": 589.3, "s": 2.7}, (580, 600)),
}
"""The true constants and the range of x, by formula."""
ROW_COUNT = 60
NOISE_LEVEL = 0.05
"""As a fraction of the ground truth's standard deviation."""
RECOVERY_TOLERANCE = 1e-6
"""A form can represent the ground truth if it fits it to this fraction of its standard deviation."""


def run_nist(problem: str, start: str) -> dict[str, Any]:
    """Fit one problem from one of `STARTS`. With ``start="none"``, ``curve_fit`` uses its default of all ones."""
    equation = pd.read_csv(get_data_path("nist/equations.csv"), index_col="name").loc[problem]
    X = pd.read_csv(get_data_path(f"nist/{problem}.csv")).astype(float)
    y = np.log(X.pop("y")) if equation["lhs"] == "log(y)" else X.pop("y")
    form = Form.parse(equation["formula"], X.columns)
    constants = (
        pd.read_csv(get_data_path("nist/parameters.csv"), index_col=[0, 1]).loc[problem].loc[list(form.constants)]
    )

    def predict(inputs: np.ndarray, *values: float) -> np.ndarray:
        return Programs.from_tokens([form.substitute_constants(np.array(values))]).predict(inputs)[0]

    def is_certified(values: np.ndarray) -> bool:
        rss = len(y) * rmse(predict(X.to_numpy(), *values), y.to_numpy()) ** 2
        return rss <= equation["certified_rss"] * (1 + RSS_RELATIVE_TOLERANCE) + RSS_ABSOLUTE_TOLERANCE

    initial = None if start == "none" else constants[start].to_dict()
    with measure_elapsed_time() as times:
        estimates = FormulaRegressor(equation["formula"], initial=initial).fit(X, y).constants_.to_numpy()
    with warnings.catch_warnings(action="ignore"):
        try:
            baseline_values = curve_fit(predict, X.to_numpy(), y, constants.get(start, np.ones(len(constants))))[0]
        except RuntimeError:
            baseline_values = np.full(len(constants), np.nan)
    value_digits, error_digits = _count_correct_digits(estimates, constants[["certified", "certified_sd"]].to_numpy())
    reached = {"reached": is_certified(estimates[:, 0]), "curve_fit": is_certified(baseline_values)}
    return reached | {"value digits": value_digits, "error digits": error_digits, "seconds": times["cpu_seconds"]}


def _count_correct_digits(estimates: np.ndarray, certified: np.ndarray) -> np.ndarray:
    """Return the minimum number of correct digits in each column of `estimates`.

    Rows are matched to those of `certified` by their first column, because interchangeable terms have no fixed
    order.
    """
    relative_errors = np.abs(estimates[:, None] / certified - 1)
    return -np.log10(relative_errors[linear_sum_assignment(relative_errors[..., 0])].max(axis=0).clip(min=1e-11))


def run_law(estimator: str, law: str, trial: int, max_steps: int | None) -> list[dict[str, Any]]:
    """Return, for each constant, whether its 95% interval covers the true value.

    If the form found by a search cannot represent the ground truth, return a single row with NaN.
    """
    true_constants, x_range = GROUND_TRUTHS[law]
    rng = np.random.default_rng([list(GROUND_TRUTHS).index(law), trial])
    X = pd.DataFrame({"x": rng.uniform(*x_range, ROW_COUNT)})
    y_true = Model.from_text(law, ["x", *true_constants]).predict(X.assign(**true_constants))
    search = WNRegressor(random_state=trial, max_steps=max_steps or WNRegressor().max_steps)
    regressor = FormulaRegressor(law) if estimator == "known form" else search
    estimates = regressor.fit(X, rng.normal(y_true, NOISE_LEVEL * y_true.std())).constants_
    kind = estimator if len(estimates) <= len(true_constants) else f"{estimator}, needless terms"
    if regressor is search:
        # A search may parameterize the formula differently. The true values are then those of a noise-free fit.
        reference = FormulaRegressor(regressor.form_, initial=estimates["value"].to_dict()).fit(X, y_true)
        if rmse(reference.predict(X), y_true) > RECOVERY_TOLERANCE * y_true.std():
            return [{"kind": kind, "covered": np.nan}]
        true_constants = reference.constants_["value"].to_dict()
    errors = abs(estimates["value"] - pd.Series(true_constants)[estimates.index])
    half_widths = stdtrit(ROW_COUNT - len(estimates), 0.975) * estimates["standard_error"]
    return [{"kind": kind, "covered": float(error <= half_width)} for error, half_width in zip(errors, half_widths)]


def _report_nist(args: argparse.Namespace) -> None:
    problems = pd.read_csv(get_data_path("nist/equations.csv"))["name"]
    run_nist(problems[0], "none")  # Load the kernels before any fit is timed.
    settings = [{"problem": problem, "start": start} for start in STARTS for problem in problems]
    fits = run_study(run_nist, settings, store=args.store, workers=args.workers)
    print(fits.set_index(["start", "problem"]).to_string(float_format="{:.2f}".format), end="\n\n")
    aggregations = {
        "reached": "sum",
        "curve_fit": "sum",
        "value digits": "min",
        "error digits": "min",
        "seconds": "max",
    }
    print(f"Counts out of {len(problems)}, and worst cases:\n{fits.groupby('start').agg(aggregations).round(2)}\n")


def _report_coverage(args: argparse.Namespace) -> None:
    settings = [
        {"estimator": estimator, "law": law, "trial": trial, "max_steps": args.max_steps}
        for estimator, trial_count in {"known form": args.trials, "WN": args.searches}.items()
        for law in GROUND_TRUTHS
        for trial in range(trial_count)
    ]
    constants = run_study(run_law, settings, store=args.store, workers=args.workers)
    coverage = constants.pivot_table("covered", "law", "kind", margins=True)
    table = coverage.drop(columns="All").to_string(float_format="{:.1%}".format)
    print(f"True constants within the 95% interval:\n{table}")
    print(f"WN's columns exclude {constants['covered'].isna().sum()} searches whose form cannot fit the ground truth.")


PARTS = {"nist": _report_nist, "laws": _report_coverage}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of ``benchmarks.py forms``."""
    add = parser.add_argument
    add("--only", nargs="+", choices=PARTS, default=tuple(PARTS))
    add(
        "--trials",
        type=create_positive_parser(int),
        default=200,
        help="known-form fits per formula (default %(default)s)",
    )
    add(
        "--searches",
        type=create_positive_parser(int),
        default=30,
        help="WNRegressor fits per formula (default %(default)s)",
    )
    add("--max-steps", type=create_positive_parser(int), help="WNRegressor's max_steps")
    add_run_options(parser)


def main(args: argparse.Namespace) -> None:
    """Run the study and print its tables."""
    run_parts(PARTS, args)
