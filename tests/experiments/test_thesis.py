import argparse
import random
import time
from types import SimpleNamespace

import joblib
import pandas as pd
import pytest

from deap_wn.experiments import thesis, thesis_protocol
from deap_wn.experiments.clusters import on_dask
from deap_wn.experiments.datasets import DATA_DIRECTORY_VARIABLE
from deap_wn.experiments.thesis_studies import STUDIES, run_studies
from deap_wn.experiments.thesis_tables import table


def run_command(*arguments):
    parser = argparse.ArgumentParser()
    thesis.add_arguments(parser)
    thesis.main(parser.parse_args(map(str, arguments)))


def run_small_study(store, runs=2, **options):
    results = run_studies(["5.6"], runs, generations=12, store=store, progress=False, **options)
    return results.drop(columns="cpu_seconds")


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return run_small_study(tmp_path_factory.mktemp("store"))


def test_two_workers_match_serial_results(expected, tmp_path):
    pd.testing.assert_frame_equal(run_small_study(tmp_path, workers=2), expected)


def test_dask_matches_serial_results(expected, tmp_path):
    distributed = pytest.importorskip("distributed")
    cluster = distributed.LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, distributed.Client(cluster) as client, on_dask(client):
        pd.testing.assert_frame_equal(run_small_study(tmp_path), expected)

        def is_random_state_unchanged():  # A local function is pickled by value.
            state = random.getstate()
            time.sleep(1.2)  # two heartbeats
            return distributed.get_worker() is not None and random.getstate() == state

        assert joblib.Parallel()([joblib.delayed(is_random_state_unchanged)()]) == [True]


def test_multithreaded_dask_workers_are_rejected():
    client = SimpleNamespace(nthreads=lambda: {"first": 1, "second": 4})
    with pytest.raises(ValueError, match="4 threads"), on_dask(client):
        pass


def test_interrupted_study_resumes_with_same_results(expected, tmp_path, monkeypatch):
    def interrupt_halfway(*_):
        if len(list(tmp_path.rglob("*.pickle"))) == 12:
            raise KeyboardInterrupt
        return []

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(thesis_protocol, "select_nondominated", interrupt_halfway)
        run_small_study(tmp_path)
    resumed = run_small_study(tmp_path)
    # The patch emptied the fronts, which marks the runs that were stored before the interrupt.
    assert (resumed["front_size"] == 0).sum() == 12
    pd.testing.assert_frame_equal(resumed.drop(columns="front_size"), expected.drop(columns="front_size"))


def test_stored_runs_are_reused_only_for_equal_settings(tmp_path):
    def count_stored_runs(names, generations):
        run_studies(names, 1, generations=generations, store=tmp_path, progress=False)
        return len(list(tmp_path.rglob("*.pickle")))

    assert count_stored_runs(["5.4", "5.8", "time"], 1) == 20
    assert count_stored_runs(["5.1"], 1) == 30
    assert count_stored_runs(["5.4"], 2) == 50


def test_command_prints_all_tables_and_saves_report(tmp_path, capsys):
    names = [name for name in STUDIES if name != "real"]
    run_command("--tables", *names, "--runs", 1, "--generations", 2, "--store", tmp_path, "--output", tmp_path / "out")
    printed = capsys.readouterr().out
    report = thesis.Report.load(tmp_path / "out")
    for name in names:
        assert STUDIES[name].title in printed
        assert all(label in printed for label in table(report.comparisons, name).index)
    assert "(0.04152***)" in printed
    assert list(report.examples["figure"]) == ["5.2", "5.3", "5.4", "5.5", "5.7", "5.8"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--runs", 0], "runs must be at least 1"), (["--generations", 0], "generations"), ([], "csv does not exist")],
)
def test_invalid_input_stops_command_before_any_run(arguments, message, tmp_path, monkeypatch):
    monkeypatch.setenv(DATA_DIRECTORY_VARIABLE, str(tmp_path))
    with pytest.raises(SystemExit, match=message):
        run_command("--store", tmp_path, *arguments)
    assert list(tmp_path.iterdir()) == []


def test_invalid_study_names_raise_descriptive_errors(tmp_path):
    with pytest.raises(ValueError, match="got '5.10'"):
        run_studies(["5.10"], store=tmp_path)
    with pytest.raises(ValueError, match="a list of studies"):
        run_studies("5.4", store=tmp_path)
