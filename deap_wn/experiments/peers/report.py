"""The tables of the peers study."""

import numpy as np
import pandas as pd

from ..pmlb import LARGE_TABLES
from ..published.comparison import PUBLISHED, SYMBOLIC_METHODS
from ..significance import compute_wilcoxon_p_value

REAL_PROBLEMS = ["ENC", "ENH", "CCS", "ASN"]
RIDGE_RATIO_THRESHOLD = 1.1
"""A problem is listed if `WNRegressor`'s error exceeds ridge regression's by more than this factor."""


def _geometric_mean(values: pd.Series) -> float:
    return float(np.exp(np.log(values).mean()))


def _compute_medians(results: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Return the median `metric` by problem (rows) and arm (columns). If Operon ran, only its instances count."""
    operon_instances = results.loc[results["method"] == "Operon", "instance"]
    shared = results[results["instance"].isin(operon_instances)] if len(operon_instances) else results
    return shared.pivot_table(index="problem", columns="arm", values=metric, aggfunc="median", sort=False)


def find_best_arm(results: pd.DataFrame, method: str) -> str:
    """Return the arm of `method` with the lowest geometric mean of the median test errors."""
    return _compute_medians(results[results["method"] == method], "test_rmse").apply(_geometric_mean).idxmin()


def tabulate_by_problem(results: pd.DataFrame) -> pd.DataFrame:
    """Tabulate the median test RMSE, with the median size in parentheses. An asterisk marks a held-out problem."""
    errors = _compute_medians(results, "test_rmse")
    sizes = _compute_medians(results, "size")
    error_texts = errors.map("{:.4g}".format, na_action="ignore")
    size_texts = sizes.reindex_like(errors).map(lambda size: "" if np.isnan(size) else f" ({size:.0f})")
    cells = (error_texts + size_texts).loc[results["problem"].unique()]
    if set(errors.index) <= set(PUBLISHED[5].index):
        cells["Table 5: symbolic"] = PUBLISHED[5][list(SYMBOLIC_METHODS)].min(axis=1)
        cells["Table 5: any"] = PUBLISHED[5].min(axis=1)
    held_out = set(results.loc[results["held_out"], "problem"])
    return cells.rename(index=lambda problem: f"{problem} *" if problem in held_out else problem).fillna("")


def tabulate_relative_medians(results: pd.DataFrame, reference: str) -> pd.DataFrame:
    """Tabulate each arm's medians relative to those of `reference`, as geometric means over the problems.

    The last column counts the fits with a catastrophic error, on all instances.
    """
    table = {}
    for title, metric in (("error", "test_rmse"), ("error beyond", "extrapolation_rmse"), ("size", "size")):
        if results[metric].notna().any():
            values = _compute_medians(results, metric)
            table[title] = values.div(values[reference], axis=0).apply(_geometric_mean, result_type="reduce")
    held_out = _compute_medians(results[results["held_out"]], "test_rmse")
    if len(held_out):
        table["error, held out"] = held_out.div(held_out[reference], axis=0).apply(_geometric_mean)
    counts = count_catastrophic_errors(results, "arm")
    return pd.DataFrame(table).round(3).reindex(counts.index).assign(blown=counts)


def count_catastrophic_errors(results: pd.DataFrame, by: str | list[str]) -> pd.Series:
    """Return "k of n" for each group, where k fits have a catastrophic error."""
    fits = results.groupby(by, sort=False)["blown"]
    return fits.sum().astype(str) + " of " + fits.size().astype(str)


def format_baseline_comparisons(results: pd.DataFrame) -> list[str]:
    """Return one line per baseline that compares its median test errors with those of `WNRegressor`."""
    methods = set(results["method"])
    if "WNRegressor" not in methods:
        return []
    errors = _compute_medians(results, "test_rmse")
    wn_arm = find_best_arm(results, "WNRegressor")
    lines = []
    if "Operon" in methods:
        operon = find_best_arm(results, "Operon")
        ratio = _geometric_mean(errors[wn_arm] / errors[operon])
        lines.append(f"Error of {wn_arm} over that of {operon}, on {len(errors)} problems: {ratio:.3f}")
    large_table_errors = errors[errors.index.isin(LARGE_TABLES)]
    if "boosting" in methods and len(large_table_errors):
        ratio = _geometric_mean(large_table_errors[wn_arm] / large_table_errors["boosting"])
        lines.append(f"Error of {wn_arm} over that of boosting, on {len(large_table_errors)} large tables: {ratio:.3f}")
    if "ridge" in methods:
        high_ratios = (errors[wn_arm] / errors["ridge"]).loc[lambda ratios: ratios > RIDGE_RATIO_THRESHOLD]
        names = "".join(f"; {problem} {ratio:.2f}" for problem, ratio in high_ratios.items())
        lines.append(
            f"Over {RIDGE_RATIO_THRESHOLD - 1:.0%} worse than ridge: {len(high_ratios)} of {len(errors)}{names}"
        )
    return lines


def summarize_paired_ratios(results: pd.DataFrame, reference: str, metric: str = "test_rmse") -> pd.DataFrame:
    """Summarize the per-fit ratios of each method's `metric` to that of `reference`, with a p-value for ratios > 1."""
    errors = results.pivot(index=["problem", "instance"], columns="method", values=metric)

    def compute_statistics(ratios: pd.Series) -> dict[str, float]:
        return {
            "pairs": len(ratios),
            "mean": ratios.mean(),
            "geometric mean": _geometric_mean(ratios),
            "median": ratios.median(),
            "worst": ratios.max(),
            "p": compute_wilcoxon_p_value(np.log(ratios)),
        }

    ratios = errors.drop(columns=reference).div(errors[reference], axis=0)
    return pd.DataFrame.from_dict(
        {method: compute_statistics(ratios[method].dropna()) for method in ratios}, orient="index"
    )
