"""The tables of the recovery study."""

import pandas as pd

from .suites import HELD_OUT_SUITES

_VERDICT_TITLES = {
    "found": "found",
    "srbench": "by SRBench's criterion",
    "numeric": "by the numeric test",
    "exact": "exact at any size",
    "on_front": "on the front",
}


def tabulate_recovery_rates(results: pd.DataFrame) -> pd.DataFrame:
    """Tabulate the fits that each criterion accepts, and the mean CPU time, by suite, method and noise level."""

    def format_rate(verdicts: pd.Series) -> str:
        return "" if verdicts.isna().all() else f"{verdicts.sum():.0f} ({verdicts.mean():.0%})"

    groups = results.groupby(["suite", "method", "noise"], sort=False)
    columns = {
        title: groups[verdict].agg(format_rate) for verdict, title in _VERDICT_TITLES.items() if verdict in results
    }
    table = pd.DataFrame({"fits": groups.size(), **columns, "mean CPU s": groups["cpu_seconds"].mean().round(1)})
    table["with outliers"] = groups["outlier_count"].agg(lambda counts: counts.gt(0).sum())
    return table.rename(index="{:.0%}".format, level="noise")


def tabulate_measured_problems(results: pd.DataFrame) -> pd.DataFrame:
    """Count the fits that select the ground truth, and those that have it on the front, by problem and method."""
    verdicts = results.rename(columns={"found": "is the pick", "on_front": "is on the front"})
    counts = verdicts.groupby(["problem", "method"], sort=False)[["is the pick", "is on the front"]].sum()
    return counts.astype(int).unstack("method", sort=False)


def list_unrecovered_problems(results: pd.DataFrame) -> list[str]:
    """Return one line of unrecovered problems per suite, method and noise level. Held-out suites are omitted."""
    failures = results[~results["found"] & ~results["suite"].isin(HELD_OUT_SUITES)]
    return [
        f"{suite}, {method}, noise {noise:.0%}: {' '.join(fits['problem'].unique())}"
        for (suite, method, noise), fits in failures.groupby(["suite", "method", "noise"], sort=False)
    ]
