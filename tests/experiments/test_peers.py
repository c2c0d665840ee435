import argparse

import numpy as np
import pandas as pd
import pytest
import sympy

from deap_wn.experiments.peers import methods, report, study
from deap_wn.experiments.peers.methods import METHODS, select_operon_tree
from deap_wn.experiments.peers.study import SUITES, draw_problem_split, list_peer_settings, run_peer, run_suite


@pytest.mark.parametrize(("method", "package", "seconds"), [("Operon", "pyoperon", 1), ("gplearn", "gplearn", 0.3)])
def test_peer_formula_matches_predictions(method, package, seconds):
    pytest.importorskip(package)
    X = np.random.default_rng(0).uniform([100, -3], [200, 0], (60, 2))
    fitted = METHODS[method](X, 1000 + X[:, 0] * X[:, 1], seconds, 0)
    for pick in fitted.values() if method == "Operon" else [fitted]:
        formula = sympy.lambdify(sympy.symbols("x:2", real=True), pick.formula())
        np.testing.assert_allclose(formula(*X.T), pick.predict(X), rtol=1e-3)


def test_operon_reselection_matches_fit_with_known_noise():
    SymbolicRegressor = pytest.importorskip("pyoperon.sklearn").SymbolicRegressor
    rng = np.random.default_rng(0)
    X = np.asfortranarray(rng.normal(size=(40, 2)))
    y = X[:, 0] * X[:, 1] + rng.normal(0, 0.5, 40)
    settings = {"objectives": ["r2", "length"], "population_size": 100, "generations": 15, "random_state": 0}
    default_operon = SymbolicRegressor(**settings).fit(X, y)
    lengths = []
    for noise in (0.02, 0.5):
        noise_aware_operon = SymbolicRegressor(uncertainty=[noise], **settings).fit(X, y)
        tree = select_operon_tree(default_operon, X, y, noise)
        np.testing.assert_array_equal(default_operon.evaluate_model(tree, X), noise_aware_operon.predict(X))
        lengths.append(tree.Length)
    assert lengths[0] > lengths[1]


def test_operon_has_an_arm_for_each_function_set_and_selection_rule(tmp_path):
    pytest.importorskip("pyoperon")
    results = run_suite(
        "tables", list_peer_settings("tables", instances=1, only=["diabetes", "Operon"]), store=tmp_path, progress=False
    )
    rules = ["training", "out-of-bag", "lowest error"]
    expected = [f"Operon 2 s, {functions}, {rule}" for functions in ["basic", "extended"] for rule in rules]
    assert results["arm"].tolist() == expected


def test_operon_has_an_accurate_arm_on_noise_free_data():
    pytest.importorskip("pyoperon")
    X = np.random.default_rng(0).uniform(-1, 1, (20, 1))
    y = X[:, 0] ** 2 + 0.02 * X[:, 0]
    errors = {name: np.std(model.predict(X) - y) for name, model in METHODS["Operon"](X, y, 1, 0).items()}
    assert errors["basic, lowest error"] < 1e-3
    assert errors["basic, lowest error"] <= errors["basic, training"] + 1e-6


def test_best_arm_has_lowest_geometric_mean_error():
    errors = {"worse": [1.0, 50.0], "better": [0.1, 100.0], "WN": [0.1, 1.0]}
    rows = [(arm, problem, error) for arm in errors for problem, error in enumerate(errors[arm])]
    results = pd.DataFrame(rows, columns=["arm", "problem", "test_rmse"])
    results = results.assign(method=np.where(results["arm"] == "WN", "WN", "Operon"), instance=0)
    assert report.find_best_arm(results, "Operon") == "better"


def test_curve_run_reports_interpolation_and_extrapolation_errors():
    (result,) = run_peer("Gaussian process", "noisy Koza-1", instance=0, seconds=1)
    assert result["test_rmse"] < draw_problem_split("noisy Koza-1", 0).y_test.std() < result["extrapolation_rmse"]
    assert not result["blown"]


def test_report_uses_shared_instances_but_counts_all_failures():
    rows = [
        ("Operon", "a", 0, 2.0, 10, False), ("Operon", "b", 0, 1.0, 10, False),
        ("WN", "a", 0, 0.5, 20, False), ("WN", "b", 0, 1.0, 5, False), ("WN", "b", 1, 99.0, 5, True),
    ]  # fmt: skip
    results = pd.DataFrame(rows, columns=["method", "problem", "instance", "test_rmse", "size", "blown"])
    results = results.assign(arm=results["method"], held_out=results["problem"] == "a", extrapolation_rmse=np.nan)
    assert report.tabulate_relative_medians(results, "Operon").loc["WN"].tolist() == [0.5, 1.0, 0.25, "1 of 3"]
    assert report.tabulate_by_problem(results)["WN"].to_dict() == {"a *": "0.5 (20)", "b": "1 (5)"}


def test_ablation_runs_each_arm(tmp_path):
    only = ["noisy Nguyen-8", "whole", "no constant fitting"]
    results = run_suite(
        "curves", list_peer_settings("curves", ablation=True, instances=1, only=only), store=tmp_path, progress=False
    )
    assert results["arm"].tolist() == only[1:] and (results["test_rmse"] < 0.2).all()


def run_command(*arguments):
    parser = argparse.ArgumentParser()
    study.add_arguments(parser)
    study.main(parser.parse_args(list(map(str, arguments))))


def test_quick_mode_excludes_held_out_problems():
    held_out = "1089 192 210 228 503 537 557 606 690".split()
    assert [name.partition("_")[0] for name in SUITES["pmlb"].held_out] == held_out
    for name, suite in SUITES.items():
        quick = {setting["problem"] for setting in list_peer_settings(name, quick=True)}
        assert quick == set(suite.problems) - set(suite.held_out)


def test_operon_time_limit_is_twice_wn_regressor_limit():
    seconds = {setting["method"]: setting["seconds"] for setting in list_peer_settings("pmlb", seconds=6)}
    assert (seconds["WNRegressor"], seconds["Operon"]) == (3, 6)


def test_summary_lines_compare_with_each_baseline():
    errors = {"WNRegressor": [1, 2, 4], "Operon": [2, 4, 8], "boosting": [0.5, 4, 99], "ridge": [1, 1.9, 2]}
    problems = ["503_wind", "537_houses", "210_cloud"]
    rows = [(arm, arm, *cell, 0) for arm in errors for cell in zip(problems, errors[arm])]
    results = pd.DataFrame(rows, columns=["method", "arm", "problem", "test_rmse", "instance"])
    operon, boosting, ridge = report.format_baseline_comparisons(results)
    assert operon.endswith("3 problems: 0.500") and boosting.endswith("2 large tables: 1.000")
    assert ridge.endswith("1 of 3; 210_cloud 2.00")


def test_paired_ratios_detect_small_difference_across_scales():
    factors = {"whole": 1, "worse": 1.1, "same": 1, "better": 0.9}
    rows = [(method, "a", i, factor * 10.0**i) for method, factor in factors.items() for i in range(6)]
    table = report.summarize_paired_ratios(
        pd.DataFrame(rows, columns=["method", "problem", "instance", "test_rmse"]), "whole"
    )
    assert table["p"].to_dict() == pytest.approx({"worse": 2**-6, "same": 1, "better": 1})
    assert table.loc["worse", "mean"] == pytest.approx(1.1)


def test_outlier_injection_changes_one_target_in_copy(monkeypatch):
    monkeypatch.setattr(methods, "fit_wn_regressor", lambda X, y, seconds, seed: y)
    y = np.ones(5)
    assert sorted(METHODS["slipped"](None, y, 1, 0)) == [1, 1, 1, 1, 10] and y.sum() == 5


def test_baselines_run_on_pmlb_table(tmp_path, monkeypatch):
    table = pd.DataFrame(np.random.default_rng(0).uniform(-1, 1, (120, 2)), columns=["a", "b"])
    (tmp_path / "pmlb").mkdir()
    table.assign(target=table["a"].abs()).to_csv(tmp_path / "pmlb/210_cloud.csv.gz", index=False)
    monkeypatch.setenv("DEAP_WN_DATA", str(tmp_path))
    output = tmp_path / "fits.csv"
    run_command("--only", "210_cloud", "boosting", "ridge", "--instances", 1, "--store", tmp_path, "--output", output)
    boosting, ridge = pd.read_csv(output)["test_rmse"]
    assert boosting < 0.05 and 0.2 < ridge < 0.4
    with pytest.raises(SystemExit, match="lacks pmlb/503_wind.csv.gz"):
        run_command("--only", "503_wind", "ridge", "--store", tmp_path)
    with pytest.raises(SystemExit, match="Nothing to run"):
        run_command("--suites", "curves", "--only", "ridge", "--store", tmp_path)
