import signal
import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_info

from deap_wn.experiments.curves import draw
from deap_wn.experiments.runner import run_study

SETTINGS = [{"name": "Koza-2", "seed": seed} for seed in range(6)]

# Exits without cleanup when it reaches the seed given on the command line.
KILLABLE_STUDY = """
import os, sys
from deap_wn.experiments.curves import draw
from deap_wn.experiments.runner import run_study

def run(name, seed):
    if seed == int(sys.argv[2]):
        os._exit(9)
    print(seed, flush=True)
    return {"mean": draw(name, seed).train.y.mean()}

settings = [{"name": "Koza-2", "seed": seed} for seed in range(6)]
run_study(run, settings, store=sys.argv[1], progress=False).to_pickle(sys.argv[1] + "/table")
"""


@pytest.fixture
def run_function():
    def compute_mean_target(name, seed):  # A local function is pickled by value for the workers.
        return {"mean": draw(name, seed).train.y.mean()}

    return compute_mean_target


@pytest.fixture
def expected(run_function):
    return pd.DataFrame({**setting, **run_function(**setting)} for setting in SETTINGS)


@pytest.mark.parametrize("workers", [1, 2])
def test_results_are_independent_of_worker_count(run_function, expected, workers, tmp_path):
    pd.testing.assert_frame_equal(run_study(run_function, SETTINGS, store=tmp_path, workers=workers), expected)


def test_dask_workers_give_same_results(run_function, expected, tmp_path):
    distributed = pytest.importorskip("distributed")

    def run_on_worker(name, seed):
        return run_function(name, seed) | {"worker": distributed.get_worker().address}

    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        distributed.Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        table = run_study(run_on_worker, SETTINGS, store=tmp_path)
    pd.testing.assert_frame_equal(table.drop(columns="worker"), expected)


def test_killed_study_resumes_from_stored_runs(expected, tmp_path):
    def run_process(exit_seed):
        command = [sys.executable, "-c", KILLABLE_STUDY, str(tmp_path), str(exit_seed)]
        process = subprocess.run(command, capture_output=True, text=True)
        return process.returncode, process.stdout.split()

    assert run_process(3) == (9, ["0", "1", "2"])
    assert run_process(-1) == (0, ["3", "4", "5"])
    pd.testing.assert_frame_equal(pd.read_pickle(tmp_path / "table"), expected)


def test_stored_runs_are_keyed_by_function_and_settings(tmp_path):
    calls = []

    def add(a, b):
        calls.append((a, b))
        return {"value": a + b}

    def multiply(a, b):
        return {"value": a * b}

    run_study(add, [{"a": 2, "b": 3}], store=tmp_path)
    assert list(run_study(add, [{"a": 2, "b": 4}, {"b": 3, "a": 2}], store=tmp_path).value) == [6, 5]
    assert calls == [(2, 3), (2, 4)]
    assert list(run_study(multiply, [{"a": 2, "b": 3}], store=tmp_path).value) == [6]


def test_run_returns_multiple_rows_and_uses_one_thread(tmp_path, capsys):
    def list_steps(count):
        threads = max(pool["num_threads"] for pool in threadpool_info())
        return [{"step": step, "threads": threads} for step in range(count)]

    table = run_study(list_steps, [{"count": 2}, {"count": 1}], store=tmp_path, progress=False)
    np.testing.assert_array_equal(table, [[2, 0, 1], [2, 1, 1], [1, 0, 1]])
    assert capsys.readouterr().err == ""


def run_until_interrupted():
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt:
        return {"partial": True}


def test_interrupted_run_is_not_stored(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run_study(run_until_interrupted, [{}], store=tmp_path, progress=False)
    assert list(tmp_path.rglob("*.pickle")) == []
