"""Typical DEAP scripts, each changed only in its fitness weights and by one call of `register`."""

import random
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import deap_wn as wn

SCRIPT_DIRECTORY = Path(__file__).with_name("scripts")


@pytest.mark.filterwarnings("ignore:Ephemeral", "ignore:A class named")
@pytest.mark.parametrize("name", ["tutorial", "integer_rows", "vectorised", "typed", "custom_coefficients"])
def test_script_finds_accurate_formula(name):
    random.seed(0)
    np.random.seed(0)
    script = runpy.run_path(str(SCRIPT_DIRECTORY / f"{name}.py"))
    values = wn.predict([script["best"]], script["pset"], script["X"])[0]
    assert np.isfinite(script["best"].fitness.values).all()
    assert abs(np.corrcoef(values, script["y"])[0, 1]) > 0.9


def test_serial_fork_and_spawn_runs_are_identical():
    output = subprocess.run(
        [sys.executable, SCRIPT_DIRECTORY / "pooled.py"], capture_output=True, text=True, timeout=300
    )
    runs = output.stdout.splitlines()
    assert output.returncode == 0, output.stderr
    assert len(runs) >= 3 and len(set(runs)) == 1
