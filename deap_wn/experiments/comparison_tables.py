"""Tables 5 to 9 of the comparison, from a table of runs."""

import numpy as np
import pandas as pd

from .published.comparison import METHODS, PUBLISHED
from .significance import apply_bonferroni_correction, compute_mann_whitney_p_value

SIGNIFICANCE_LEVEL = 0.05
TITLES = {
    5: "median test RMSE",
    6: "rank by test RMSE, and the initials of the methods that it significantly beats",
    7: "median number of nodes in the bases",
    8: "rank by nodes, and the initials of the methods that are significantly larger",
    9: "median CPU seconds of a fit",
}


def _compute_medians(results: pd.DataFrame, measure: str) -> pd.DataFrame:
    """Return the median of a column of `results`, with a row per problem and a column per method."""
    return _sort_as_published(results.pivot_table(measure, "problem", "method", aggfunc="median"))


def compute_ranks(results: pd.DataFrame, measure: str) -> pd.DataFrame:
    """Rank the methods on each problem by one-sided Mann-Whitney tests of every ordered pair.

    A cell such as ``"2-3 GL"`` says that one method is significantly better, and that this one is
    significantly better than the methods with the initials G and L. The Bonferroni correction counts
    the pairs within a problem.
    """
    problems = results.dropna(subset=measure).groupby("problem")
    return _sort_as_published(pd.DataFrame({problem: _rank_methods(runs, measure) for problem, runs in problems}).T)


def beside_published(results: pd.DataFrame, number: int) -> pd.DataFrame:
    """Return Table `number` (5 to 9) as text, with the paper's entry in brackets after each measured entry."""
    measure = {5: "test_rmse", 6: "test_rmse", 7: "nodes", 8: "nodes", 9: "cpu_seconds"}[number]
    format_cell = {5: "{:.4f}", 7: "{:g}", 9: "{:.2f}"}.get(number, "{}").format
    measured = (compute_ranks if number in (6, 8) else _compute_medians)(results, measure)
    published = PUBLISHED[number].loc[measured.index, measured.columns]
    return measured.map(format_cell) + " (" + published.map(format_cell) + ")"


def _rank_methods(runs: pd.DataFrame, measure: str) -> dict[str, str]:
    instance_count = runs["instance"].nunique()
    samples = {}
    for method in METHODS:
        values = runs.loc[runs["method"] == method, measure].to_numpy().round(8)  # Rounding makes exact fits tie.
        if len(values):
            # A deterministic method on a fixed grid runs once, because every instance gives the same result.
            samples[method] = np.repeat(values, instance_count) if len(values) == 1 else values
    pairs = [(a, b) for a in samples for b in samples if a != b]
    wins = [
        (a, b)
        for a, b in pairs
        if apply_bonferroni_correction(compute_mann_whitney_p_value(samples[a], samples[b]), len(pairs))
        < SIGNIFICANCE_LEVEL
    ]

    cells = {}
    for method in samples:
        loser_initials = "".join(loser[0] for winner, loser in wins if winner == method)
        best_rank = 1 + sum(loser == method for _, loser in wins)
        worst_rank = len(samples) - len(loser_initials)
        rank = str(best_rank) if best_rank == worst_rank else f"{best_rank}-{worst_rank}"
        cells[method] = f"{rank} {loser_initials}".strip()
    return cells


def _sort_as_published(table: pd.DataFrame) -> pd.DataFrame:
    problems = [problem for problem in PUBLISHED[5].index if problem in table.index]
    table = table.loc[problems, [method for method in METHODS if method in table]]
    return table.rename_axis(index=None, columns=None)
