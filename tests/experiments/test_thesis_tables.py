from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from deap_wn.experiments.published.thesis import PUBLISHED
from deap_wn.experiments.thesis import Report
from deap_wn.experiments.thesis_comparisons import compare, select_stages_at_equal_time
from deap_wn.experiments.thesis_figures import plot_boxes
from deap_wn.experiments.thesis_solutions import count_extrapolation_extrema, has_spike
from deap_wn.experiments.thesis_studies import STUDIES
from deap_wn.experiments.thesis_tables import caption, determine_winner, table

ROOT = Path(__file__).parents[2]


def create_results(study, run_count=10):
    """Return runs whose data sets differ widely. WN is 1% worse in interpolation, and far better in extrapolation."""
    return pd.DataFrame(
        {"method": method, "problem": problem, "noise": noise, "run": run, "generation": 1000}
        | {
            "interpolation": (1 + run) * (1.01 if method == "WN" else 1),
            "extrapolation": run + (1 if method == "WN" else 50),
        }
        for method, problem, noise in STUDIES[study].configurations
        for run in range(run_count)
    )


@pytest.mark.parametrize(
    ("cells", "winner"),
    [("1* 2 4 3*", "WN"), ("2 1** 3*** 4", "AFPO"), ("2 1 3* 4", "WN"), ("1 2 4 3*", "AFPO"), ("1 2 3 4", "tie")],
)
def test_interpolation_error_takes_precedence_over_extrapolation_error(cells, winner):
    assert determine_winner(cells.split(), "WN", "AFPO") == winner


def test_published_table_matches_counts_in_thesis_conclusions():
    rows = PUBLISHED["5.4"]
    assert sum("*" in cells[2] for cells in rows.values()) == 9
    assert [name for name, cells in rows.items() if determine_winner(cells, "WN", "AFPO") == "AFPO"] == [
        "Koza-2",
        "Koza-3",
    ]


def test_table_marks_lower_median_and_shows_published_value():
    row = table(compare(create_results("5.4"), ["5.4"]), "5.4").loc["Koza-2"]
    assert list(row["interpolation"]) == ["5.555 (0.08107)", "5.500 (0.07042***)", "1.010**"]
    assert list(row["extrapolation"])[:2] == ["5.500*** (4.527***)", "54.50 (4.652)"]
    assert row["verdict", ""] == "WN (AFPO)"


def test_study_uses_only_runs_common_to_all_configurations():
    results = create_results("5.6").query("noise == 0.1 or run < 4")
    assert caption(compare(results, ["5.6"]), "5.6").endswith("; 4 runs")
    with pytest.raises(ValueError, match="no runs of WN 10 on Keijzer-1"):
        compare(results, ["5.1"])


def test_infinite_errors_lose_and_tie_with_each_other():
    results = create_results("5.6")
    results.loc[(results["method"] == "AFPO") | (results["run"] == 0), "interpolation"] = np.inf
    row = compare(results, ["5.6"]).iloc[0]
    assert row["p_lower"] < 0.001 and row["p_paired"] < 0.01 and row["ratio"] < 1e-100


def test_equal_time_selects_stage_within_paired_run_time():
    seconds = {("AFPO", 0): [1, 2, 3], ("WN", 0): [1.4, 2.8, 4.2], ("AFPO", 1): [1, 2, 3], ("WN", 1): [4, 8, 12]}
    results = pd.DataFrame(
        {"method": method, "problem": "Koza-1", "noise": 0.1, "run": run, "generation": stage, "cpu_seconds": time}
        for (method, run), times in seconds.items()
        for stage, time in zip((10, 20, 30), times)
    )
    assert list(select_stages_at_equal_time(results)["generation"]) == [30, 20, 30, 10]


def test_spikes_count_inside_interval_and_extrema_outside():
    target = "x0*x0*x0*x0 + x0*x0*x0 + x0*x0 + x0"
    assert has_spike(f"{target} + 0.01/(x0 - 0.30005)", "Koza-1")
    assert not has_spike(f"{target} + 0.01/(x0 - 1.5)", "Koza-1")
    assert count_extrapolation_extrema("sin(6.2832*x0)", "Koza-1") == 4


def test_box_plot_counts_outlier_without_expanding_axis():
    figure, ax = plt.subplots()
    plot_boxes(ax, [pd.Series([*range(10), np.inf]), pd.Series(range(20, 31))], ["low", "high"])
    assert ax.get_ylim()[1] < 40
    assert [text.get_text() for text in (*ax.texts, *ax.get_xticklabels())] == ["↑1", "low***", "high"]
    plt.close(figure)


@pytest.mark.parametrize("name", PUBLISHED)
def test_docs_show_committed_results(name):
    docs = (ROOT / "docs" / "thesis.md").read_text(encoding="utf-8").replace("\\*", "*")
    for label, cells in table(Report.load(ROOT / "results").comparisons, name).iterrows():
        assert " | ".join([label, *cells]) in docs
