import argparse

import numpy as np
import pandas as pd
import pytest

import deap_wn as wn
from deap_wn.experiments import safety


@pytest.fixture
def run_command(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).uniform(1, 3, (80, 2)), columns=["a b", "c"])
    (tmp_path / "pmlb").mkdir()
    table.assign(target=table.prod(axis=1)).to_csv(tmp_path / "pmlb" / "product.csv.gz", index=False)
    parser = argparse.ArgumentParser()
    safety.add_arguments(parser)
    common_arguments = ["--data", tmp_path, "--store", tmp_path, "--estimators", "FFX", "--splits", 0]
    return lambda *arguments: safety.main(parser.parse_args(list(map(str, [*common_arguments, *arguments]))))


def test_study_passes_with_accurate_fit(run_command, tmp_path, capsys):
    run_command("--output", tmp_path / "fits.csv", "--max-rows", 50)
    [fit] = pd.read_csv(tmp_path / "fits.csv").itertuples()
    assert fit.r2 > 0.999 > fit.r2_ridge and "median R²" in capsys.readouterr().out


@pytest.mark.parametrize("bad_prediction", [np.nan, 100.0])
def test_study_fails_on_one_bad_prediction(run_command, monkeypatch, bad_prediction):
    monkeypatch.setattr(
        wn.FFXRegressor, "predict", lambda self, X: np.append(bad_prediction, self.model_.predict(X)[1:])
    )
    with pytest.raises(SystemExit, match="FFX +product"):
        run_command()


def test_study_fails_on_inaccurate_displayed_formula(run_command, monkeypatch):
    monkeypatch.setattr(wn.Model, "infix", lambda self: f"1.01*({self})")
    with pytest.raises(SystemExit, match="FFX +product"):
        run_command()


def test_unknown_table_is_reported_before_fitting(run_command):
    with pytest.raises(SystemExit, match="lacks sum. It has product"):
        run_command("--tables", "sum")
