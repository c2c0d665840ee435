"""A study's comparisons as a table of text, with the thesis's values where they exist."""

from collections.abc import Sequence

import pandas as pd

from .published.thesis import PUBLISHED
from .significance import format_significance_stars
from .thesis_comparisons import POOLED
from .thesis_studies import ERROR_MEASURES, STUDIES


def determine_winner(cells: Sequence[str], method: str, baseline: str) -> str:
    """Apply section 5.3's rule: significantly lower interpolation error wins; extrapolation error breaks a tie.

    ``cells`` are the starred medians: the interpolation error of both, then their extrapolation error.
    """
    return next((name for name, cell in zip((method, baseline) * 2, cells) if cell.endswith("*")), "tie")


def caption(comparisons: pd.DataFrame, name: str) -> str:
    """Return the study's title and run count."""
    runs = comparisons.loc[comparisons["study"] == name, "runs"].min()
    prefix = "Table " if name in PUBLISHED else ""
    return f"{prefix}{name}: {STUDIES[name].title}; {runs} runs"


def table(comparisons: pd.DataFrame, name: str) -> pd.DataFrame:
    """Format one study of `compare`'s result, with the thesis's entry in brackets after each measured entry.

    Stars on a median say that it is significantly the lower one, by the Mann-Whitney test. Stars on a
    ratio, the first method's value over the second's in paired runs, say that it differs from 1.
    """
    study = STUDIES[name]
    rows = comparisons[comparisons["study"] == name]
    if rows.empty:
        raise ValueError(f"The comparisons have no study {name!r}.")
    if name == "stages":
        rows = rows[rows["problem"] == POOLED]
    headings = ("first", "second") if len(study.pairs) > 1 else study.pairs[0]
    cells_by_label = {}
    for label, measures in rows.groupby(_get_row_labels(rows, name), sort=False):
        first = measures.iloc[0]
        medians = [cell for _, row in measures.iterrows() for cell in _format_medians(row)]
        winner = determine_winner(medians, first["method"], first["rival"]) if medians[0] else ""
        if published := PUBLISHED.get(name, {}).get(label):
            winner += f" ({determine_winner(published, first['method'], first['rival'])})"
            medians = [f"{measured} ({reference})" for measured, reference in zip(medians, published)]
        row_cells: dict[tuple[str, str], str] = {}
        cells = iter(medians)
        for _, row in measures.iterrows():
            row_cells |= {(row["measure"], heading): next(cells) for heading in headings}
            row_cells[row["measure"], "ratio"] = f"{row['ratio']:.3f}{format_significance_stars(row['p_paired'])}"
        if study.measures == ERROR_MEASURES:
            row_cells["verdict", ""] = winner
        cells_by_label[label] = row_cells
    text = pd.DataFrame(cells_by_label.values(), index=list(cells_by_label))
    text.columns = pd.MultiIndex.from_tuples(text.columns)
    return text.loc[:, (text != "").any()]


def _get_row_labels(rows: pd.DataFrame, name: str) -> pd.Series:
    """Return the labels that distinguish a study's rows."""
    if name == "stages":
        return "generation " + rows["generation"].astype(str)
    if len(STUDIES[name].noise_levels) > 1:
        return rows["noise"].map("{:.0%}".format)
    pairs = rows["method"] + " / " + rows["rival"] + ": " if len(STUDIES[name].pairs) > 1 else ""
    return pairs + rows["problem"]


def _format_medians(row: pd.Series) -> list[str]:
    if row["problem"] == POOLED:
        return ["", ""]
    template = "{:g}" if row["measure"].endswith("nodes") else "{:#.4g}"
    return [
        template.format(row["median"]) + format_significance_stars(row["p_lower"]),
        template.format(row["rival_median"]) + format_significance_stars(row["p_higher"]),
    ]
