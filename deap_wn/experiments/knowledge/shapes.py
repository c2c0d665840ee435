"""Shape constraints: violations and test error on a real table, and test error on small noisy samples."""

import argparse
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...formulas.model import Model
from ...regressors.wn import WNRegressor
from ..datasets import get_data_path
from ..metrics import measure_elapsed_time, rmse
from ..options import add_run_options, create_positive_parser, run_parts
from ..runner import run_study

TRAIN_FRACTION = 0.75
BOX_POINT_COUNT = 1_000_000
MONOTONICITY_TOLERANCE = 1e-9
"""A smaller decrease in the yacht's resistance, whose maximum is 62, does not count as a violation."""
TRAIN_ROW_COUNT = 20
TEST_ROW_COUNT = 2000
MAX_STEPS = 500
NOISE_LEVEL = 0.3
"""As a fraction of the ground truth's standard deviation."""


class GroundTruth(NamedTuple):
    """A formula on the unit box, and the constraints that it satisfies there."""

    formula: str
    monotonic_cst: tuple[int, ...]
    output_range: tuple[float | None, float | None]


GROUND_TRUTHS = {
    "saturation": GroundTruth("x0/(0.15 + x0)", (1,), (0, 1)),
    "decay": GroundTruth("exp(-5*x0)", (-1,), (0, None)),
    "dose": GroundTruth("1/(1 + exp(6 - 12*x0))", (1,), (0, 1)),
    "drag": GroundTruth("x0**3*(0.5 + x1)", (1, 1), (0, None)),
    "gas": GroundTruth("(0.2 + x0)*(1 + x1)/(0.5 + x2)", (1, 1, -1), (0, None)),
}


def run_yacht(constrained: bool, split: int) -> dict[str, Any]:
    """Measure the test error, and count points where the resistance is negative or decreases with Froude number."""
    X = pd.read_csv(get_data_path("yacht.csv"))
    rng = np.random.default_rng(split)
    y = X.pop("resistance")
    train_indices, test_indices = np.split(rng.permutation(len(y)), [int(TRAIN_FRACTION * len(y))])
    constraints: dict[str, Any] = {"monotonic_cst": {"froude": 1}, "output_range": (0, None)} if constrained else {}
    with measure_elapsed_time() as times, warnings.catch_warnings(action="ignore", category=UserWarning):
        regressor = WNRegressor(random_state=split, **constraints).fit(X.iloc[train_indices], y.iloc[train_indices])
    low, high = X.iloc[train_indices].min(), X.iloc[train_indices].max()
    points = pd.DataFrame(rng.uniform(low, high, (BOX_POINT_COUNT, len(low))), columns=X.columns)
    increments = (high["froude"] - points["froude"]) * rng.random(BOX_POINT_COUNT) ** 4
    shifted_points = points.assign(froude=points["froude"] + increments)
    values = regressor.predict(points)
    return {
        "test error": rmse(regressor.predict(X.iloc[test_indices]), y.iloc[test_indices].to_numpy()),
        "negative": np.count_nonzero(values < 0),
        "falling": np.count_nonzero(regressor.predict(shifted_points) < values - MONOTONICITY_TOLERANCE),
        "seconds": times["cpu_seconds"],
    }


def run_law(constrained: bool, law: str, trial: int) -> dict[str, Any]:
    """Measure the RMSE against the ground truth on the unit box, as a fraction of its standard deviation."""
    formula, directions, output_range = GROUND_TRUTHS[law]
    rng = np.random.default_rng([list(GROUND_TRUTHS).index(law), trial])
    ground_truth = Model.from_text(formula, [f"x{column}" for column in range(len(directions))])
    X = rng.random((TRAIN_ROW_COUNT, len(directions)))
    X_test = rng.random((TEST_ROW_COUNT, len(directions)))
    y_test = ground_truth.predict(X_test)
    constraints: dict[str, Any] = {"monotonic_cst": directions, "output_range": output_range} if constrained else {}
    regressor = WNRegressor(domain=(0, 1), max_steps=MAX_STEPS, random_state=trial, **constraints)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        regressor.fit(X, rng.normal(ground_truth.predict(X), NOISE_LEVEL * y_test.std()))
    return {"test error": rmse(regressor.predict(X_test), y_test) / y_test.std()}


def _report_yacht(args: argparse.Namespace) -> None:
    get_data_path("yacht.csv")  # Raises before any fit if the file is unavailable.
    settings = [
        {"constrained": constrained, "split": split} for split in range(args.splits) for constrained in (False, True)
    ]
    fits = run_study(run_yacht, settings, store=args.store, workers=args.workers)
    print(fits.set_index(["split", "constrained"]).round(3), end="\n\n")
    means = fits.drop(columns="split").groupby("constrained").mean()
    ratio = means["test error"][True] / means["test error"][False]
    print(f"Yacht means, with counts out of {BOX_POINT_COUNT:,} points:\n{means.round(3)}\nRatio: {ratio:.2f}\n")


def _report_synthetic(args: argparse.Namespace) -> None:
    settings = [
        {"constrained": constrained, "law": name, "trial": trial}
        for name in GROUND_TRUTHS
        for trial in range(args.trials)
        for constrained in (False, True)
    ]
    fits = run_study(run_law, settings, store=args.store, workers=args.workers)
    errors = fits.pivot_table("test error", "law", "constrained")
    errors.loc["mean"] = errors.mean()
    table = errors.assign(ratio=errors[True] / errors[False]).round(3)
    print(f"Mean test error from {TRAIN_ROW_COUNT} noisy rows:\n{table}")


PARTS = {"yacht": _report_yacht, "laws": _report_synthetic}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of ``benchmarks.py shapes``."""
    add = parser.add_argument
    add("--only", nargs="+", choices=PARTS, default=tuple(PARTS))
    add("--splits", type=create_positive_parser(int), default=4, help="of the yacht table (default %(default)s)")
    add("--trials", type=create_positive_parser(int), default=8, help="per formula (default %(default)s)")
    add_run_options(parser)


def main(args: argparse.Namespace) -> None:
    """Run the study and print its tables."""
    run_parts(PARTS, args)
