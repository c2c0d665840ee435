import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import deap_wn as wn
from deap_wn.experiments import comparison
from deap_wn.experiments.comparison_figures import plot_problem
from deap_wn.experiments.comparison_methods import count_basis_nodes
from deap_wn.experiments.comparison_tables import compute_ranks


def run_command(*arguments):
    parser = argparse.ArgumentParser()
    comparison.add_arguments(parser)
    comparison.main(parser.parse_args(list(map(str, arguments))))


def create_runs(**errors):
    return pd.DataFrame(
        {"problem": "S1", "method": method, "instance": instance, "test_rmse": error, "nodes": 10}
        for method, values in errors.items()
        for instance, error in enumerate(values)
    )


def test_command_prints_tables_and_writes_runs(tmp_path, capsys):
    output = tmp_path / "runs.csv"
    run_command(
        "--problems", "S1", "--methods", "EFS", "FFX", "SVR", "--instances", 2, "--store", tmp_path, "--output", output
    )
    printed = capsys.readouterr().out
    assert all(f"Table {number}" in printed for number in range(5, 10))
    assert "0.0600 (0.0600)" in printed
    assert list(pd.read_csv(output)["method"]) == ["EFS", "EFS", "FFX", "SVR"]


def test_missing_data_stops_study_before_any_run(tmp_path, monkeypatch):
    monkeypatch.setenv("DEAP_WN_DATA", "restored after the test")
    with pytest.raises(SystemExit, match="energy_efficiency.csv does not exist"):
        run_command("--data", tmp_path, "--store", tmp_path / "runs")
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("formula", "nodes"),
    [
        ("7", 1),
        ("2*max(0, x - 1) + 3*(x*x) + 4", 8),
        ("min(9, max(1, 2*(x + 3*x) + 4))", 5),
        ("(2*x + 1) / max(0.5, 3*sin(x) + 1) + 6", 3),
    ],
)
def test_basis_node_count_follows_paper_definition(formula, nodes):
    assert count_basis_nodes(wn.Model.from_text(formula, ["x"])) == nodes


def test_methods_without_significant_difference_get_same_rank_range():
    errors = np.linspace(0, 1, 20)
    table = compute_ranks(create_runs(GPTIPS=errors + 2, EFS=errors + 2.01, FFX=[0.5], LR=[9]), "test_rmse")
    assert table.loc["S1"].to_dict() == {"GPTIPS": "2-3 L", "EFS": "2-3 L", "FFX": "1 GEL", "LR": "4"}


def test_outlier_does_not_expand_axis_limits():
    figure, ax = plt.subplots()
    plot_problem(create_runs(EFS=[*np.linspace(0.1, 0.3, 20), 1e6], LR=[0.3]), "S1", ax)
    plt.close(figure)
    assert 0.3 < ax.get_ylim()[1] < 1


@pytest.fixture(scope="module")
def stored_runs():
    return pd.read_csv(Path(__file__).parents[2] / "results" / "comparison.csv", index_col=[0, 1, 2]).sort_index()


@pytest.mark.parametrize(("problem", "method"), [("UB", "FFX"), ("S1", "EFS")])
def test_stored_run_is_reproduced(problem, method, stored_runs):
    expected = stored_runs.loc[problem, method, 0]
    run = comparison.run_method(method, problem, 0)
    assert run["test_rmse"] == pytest.approx(expected["test_rmse"], rel=1e-4)
    assert run["nodes"] == expected["nodes"]


@pytest.mark.parametrize(("problem", "node_tolerance"), [("Koza-1", 1), ("S1", 15)])
def test_gptips_reproduces_stored_distribution_over_seeds(problem, node_tolerance, stored_runs):
    # A single GP run depends on processor-specific round-off, so compare statistics over seeds.
    # node_tolerance is about three standard errors of the median node count.
    expected = stored_runs.loc[problem, "GPTIPS"]
    actual = pd.DataFrame(comparison.run_method("GPTIPS", problem, seed) for seed in range(15))
    assert actual["nodes"].median() == pytest.approx(expected["nodes"].median(), abs=node_tolerance)
    # Most runs converge to the same polynomial, which has the median error.
    assert np.isclose(actual["test_rmse"], expected["test_rmse"].median(), rtol=1e-4, atol=1e-12).sum() >= 5
