import os

import numpy as np
import pandas as pd
import pytest

from deap_wn.experiments.datasets import get_data_path
from deap_wn.experiments.knowledge import forms


@pytest.mark.skipif(not os.environ.get("DEAP_WN_DATA"), reason="NIST's problems are read from DEAP_WN_DATA.")
@pytest.mark.parametrize("start", ["none", "start1"])
def test_nist_fits_reach_certified_values(start):
    problems = pd.read_csv(get_data_path("nist/equations.csv"))["name"]
    fits = pd.DataFrame([forms.run_nist(problem, start) for problem in problems], index=problems)
    assert list(fits.query("~reached or `value digits` < 4 or `error digits` < 2").index) == []


def test_known_form_intervals_cover_true_constants():
    rows = [row for trial in range(100) for row in forms.run_law("known form", "V*x/(K + x)", trial, None)]
    assert 0.9 <= np.mean([row["covered"] for row in rows]) < 1
