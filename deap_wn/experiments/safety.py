"""Worst-case test error of the estimators' default fits on real tables, and accuracy of the displayed formulas."""

import argparse
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import r2_score
from sklearn.model_selection import train_test_split

from ..formulas.model import Model
from ..regressors.efs import EFSRegressor
from ..regressors.ffx import FFXRegressor
from ..regressors.multigene import MultiGeneRegressor
from ..regressors.wn import WNRegressor
from .datasets import DATA_DIRECTORY_VARIABLE
from .metrics import measure_elapsed_time
from .options import add_run_options
from .peers.methods import create_ridge_pipeline
from .pmlb import TABLE_SUFFIX
from .runner import run_study

ESTIMATORS = {"WN": WNRegressor, "multigene": MultiGeneRegressor, "FFX": FFXRegressor, "EFS": EFSRegressor}
MAX_ERROR_IN_RANGES = 3.0
"""A fit fails if its largest absolute test error is at least this multiple of the range of the table's target."""
MAX_DISPLAY_ERROR = 1e-3
"""A fit fails if `_compute_display_error` exceeds this on the training rows."""


def run_fit(estimator: str, table: str, split: int, max_rows: int | None, directory: str) -> dict[str, Any]:
    """Fit an estimator at its defaults to 75% of a table (at most `max_rows` rows), and test it on the other 25%."""
    frame = pd.read_csv(Path(directory) / f"{table}{TABLE_SUFFIX}").astype(float)
    X, X_test, y, y_test = train_test_split(frame.drop(columns="target"), frame["target"], random_state=split)
    X, y = X.iloc[:max_rows], y.iloc[:max_rows]
    regressor = ESTIMATORS[estimator]()
    if "random_state" in regressor.get_params():
        regressor.set_params(random_state=split)
    with measure_elapsed_time() as times:
        regressor.fit(X, y)
    predicted = regressor.predict(X_test)
    low, high = regressor.predict_interval(X_test).T
    return {
        "miss": _compute_max_abs(predicted - y_test) / np.ptp(frame["target"]),
        "display": _compute_display_error(regressor.model_, X),
        "covered": np.mean((low <= y_test) & (y_test <= high)),
        "r2": _compute_r2(y_test, predicted),
        "r2_lowest_error": _compute_r2(y_test, regressor.front_.best().predict(X_test)),
        "r2_ridge": create_ridge_pipeline().fit(X, y).score(X_test, y_test),
        "nodes": regressor.model_.n_nodes,
        **times,
    }


def _compute_max_abs(differences: np.ndarray) -> float:
    return float(np.abs(differences).max()) if np.isfinite(differences).all() else np.inf


def _compute_r2(y: pd.Series, predicted: np.ndarray) -> float:
    return r2_score(y, predicted) if np.isfinite(predicted).all() else -np.inf


def _compute_display_error(model: Model, X: pd.DataFrame) -> float:
    """Return the largest difference between `model` and its parsed ``infix()`` text, in standard deviations.

    For a constant model, the unit is the magnitude of the constant, or 1 if that is zero.
    """
    predicted = model.predict(X)
    displayed = Model.from_text(model.infix(), model.names).predict(X)
    scale = predicted.std() if np.ptp(predicted) else abs(predicted[0]) or 1.0
    return _compute_max_abs(displayed - predicted) / scale


def summarize_fits(fits: pd.DataFrame) -> pd.DataFrame:
    """Return a table of statistics with one column per estimator."""

    def compute_statistics(group: pd.DataFrame) -> dict[str, float]:
        return {
            "fits": len(group),
            "NaN or infinite": np.isinf(group["miss"]).sum(),
            f"error of {MAX_ERROR_IN_RANGES:g} ranges or more": (group["miss"] >= MAX_ERROR_IN_RANGES).sum(),
            "largest error, in ranges": group["miss"].max(),
            f"display error above {MAX_DISPLAY_ERROR:.1%}": (group["display"] > MAX_DISPLAY_ERROR).sum(),
            "within the 90% interval": group["covered"].mean(),
            "median R²": group["r2"].median(),
            "  of the lowest-error pick": group["r2_lowest_error"].median(),
            "  of ridge regression": group["r2_ridge"].median(),
            "R² below 0": (group["r2"] < 0).sum(),
            "  with the lowest-error pick": (group["r2_lowest_error"] < 0).sum(),
            "  with ridge regression": (group["r2_ridge"] < 0).sum(),
            "median nodes": group["nodes"].median(),
        }

    return pd.DataFrame({name: compute_statistics(group) for name, group in fits.groupby("estimator", sort=False)})


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of ``benchmarks.py safety``."""
    add = parser.add_argument
    add("--estimators", nargs="+", choices=ESTIMATORS, default=tuple(ESTIMATORS))
    add("--tables", nargs="+", help="such as 503_wind (default: every table)")
    add("--splits", nargs="+", type=int, default=range(3), metavar="SEED", help="the splits' seeds (default 0 1 2)")
    add("--max-rows", type=int, help="train on at most this many rows")
    add(
        "--data",
        type=Path,
        default=os.environ.get(DATA_DIRECTORY_VARIABLE),
        help=f"contains pmlb/ (default ${DATA_DIRECTORY_VARIABLE})",
    )
    add_run_options(parser)
    add("--output", type=Path, help="also write every fit to this CSV file")


def main(args: argparse.Namespace) -> None:
    """Run the study and print its summary. Exit with a list of the fits that exceed either error limit, if any."""
    directory = (args.data or Path()).expanduser().resolve() / "pmlb"
    available = sorted(path.name.removesuffix(TABLE_SUFFIX) for path in directory.glob(f"*{TABLE_SUFFIX}"))
    if not available:
        raise SystemExit(
            f"{directory} has no *{TABLE_SUFFIX} tables. "
            f"Set its parent directory with --data or {DATA_DIRECTORY_VARIABLE}."
        )
    if unknown := set(args.tables or ()) - set(available):
        raise SystemExit(f"{directory} lacks {', '.join(sorted(unknown))}. It has {', '.join(available)}.")
    if args.max_rows is not None and args.max_rows < 2:
        raise SystemExit(f"--max-rows must be at least 2, not {args.max_rows}.")
    if args.output and not args.output.parent.is_dir():
        raise SystemExit(f"The directory of --output {args.output} does not exist.")
    settings = [
        {"estimator": estimator, "table": table, "split": split, "max_rows": args.max_rows, "directory": str(directory)}
        for table in args.tables or available
        for estimator in args.estimators
        for split in args.splits
    ]
    fits = run_study(run_fit, settings, store=args.store, workers=args.workers).drop(columns="directory")
    if args.output:
        fits.to_csv(args.output, index=False, float_format="%.5g")
    print(summarize_fits(fits).to_string(float_format="{:.3g}".format))
    failed = fits[(fits["miss"] >= MAX_ERROR_IN_RANGES) | (fits["display"] > MAX_DISPLAY_ERROR)]
    if len(failed):
        raise SystemExit(
            f"\nFailed:\n{failed[['estimator', 'table', 'split', 'miss', 'display']].to_string(index=False)}"
        )
