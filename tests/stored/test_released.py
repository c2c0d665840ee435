"""Pickles from commit 1352007 load completely, and its checkpoints resume with the results of that commit."""

import inspect
import json
import os
import pickle
import random
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pytest
from deap import gp
from numpy.testing import assert_allclose
from sklearn.base import clone

import deap_wn as wn
from tests.stored.scripts import (
    LAST_GENERATION,
    RELEASED_DIRECTORY,
    RUNS,
    SAVED_GENERATION,
    X,
    Y,
    primitives,
    run_script,
    summarize_run,
)

EXPECTED = json.loads((RELEASED_DIRECTORY / "expected.json").read_text())
FULL_SIZE_1352007 = Path(os.environ.get("DEAP_WN_DATA", RELEASED_DIRECTORY)).parent / "released" / "1352007"
FULL_SIZE_17CAB02 = FULL_SIZE_1352007.with_name("17cab02")
ESTIMATORS = ("wn", "multigene", "ffx", "efs")
REFITTED_RUNS = ("scaled", "scaled_fame", "fitted")

pytestmark = pytest.mark.filterwarnings("ignore:A class named")


@pytest.fixture(params=["as stored", "pickled again"])
def objects(request):
    loaded = pickle.loads((RELEASED_DIRECTORY / "objects.pickle").read_bytes())
    return loaded if request.param == "as stored" else pickle.loads(pickle.dumps(loaded))


@pytest.fixture
def copy_checkpoint(tmp_path):
    return lambda name: Path(shutil.copy(RELEASED_DIRECTORY / f"{name}.checkpoint", tmp_path))


@pytest.mark.parametrize("name", [name for name in RUNS if name not in REFITTED_RUNS])
@pytest.mark.parametrize("stop_generations", [[], [SAVED_GENERATION, 7]], ids=["directly", "through version 2"])
def test_v1_checkpoint_resumes_with_identical_results(copy_checkpoint, name, stop_generations):
    path = copy_checkpoint(name)
    expected = EXPECTED["runs"][name]
    for ngen in [*stop_generations, LAST_GENERATION]:
        actual = summarize_run(*run_script(path, ngen, **RUNS[name]))
    for key in ("population", "nevals", "kept"):
        assert actual[key] == expected[key]
    for key in ("fitness", "least errors"):
        assert_allclose(actual[key], expected[key], rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("name", REFITTED_RUNS)
@pytest.mark.parametrize("ngen", [SAVED_GENERATION, LAST_GENERATION])
def test_v1_checkpoint_with_refitting_resumes_with_correct_errors(copy_checkpoint, name, ngen):
    population, logbook, halloffame, pset = run_script(copy_checkpoint(name), ngen, **RUNS[name])
    saved_errors = EXPECTED["runs"][name]["least errors"][: SAVED_GENERATION + 1]
    assert len(logbook) == ngen + 1 and logbook.chapters["error"].select("min")[: SAVED_GENERATION + 1] == saved_errors

    def compute_error(tree):
        return np.mean(abs(np.vectorize(gp.compile(tree, pset))(*X.to_numpy().T) - Y))

    is_front = isinstance(halloffame, wn.Front)
    trees = [*population, *([] if is_front else halloffame)]
    assert_allclose([tree.fitness.values[0] for tree in trees], list(map(compute_error, trees)), rtol=1e-9)
    if is_front:
        assert_allclose(halloffame.scores["error"], [compute_error(model.tree) for model in halloffame], rtol=1e-9)
        assert halloffame.scores["size"].tolist() == [model.n_nodes for model in halloffame]
        assert halloffame.scores["error"][0] <= min(saved_errors)


@pytest.mark.parametrize(
    ("options", "changed_key"),
    [
        ({"metric": "mse"}, "objectives"),
        ({"guard": True}, "options"),
        ({"points": 4}, "WN options"),
        ({"sample_weight": np.arange(1, 17)}, "data"),
    ],
)
def test_v1_checkpoint_rejects_different_run(copy_checkpoint, options, changed_key):
    with pytest.raises(ValueError, match=f"with different {changed_key}\\."):
        run_script(copy_checkpoint("plain"), LAST_GENERATION, **options)


def test_pickles_load_in_new_process():
    """Python 3.11 compiled the lambda in them, so loading requires its definition, and nothing else."""
    program = "import pickle, sys; print(len(pickle.load(open(sys.argv[1], 'rb'))))"

    def load_in_subprocess(preamble):
        command = [sys.executable, "-c", preamble + program, RELEASED_DIRECTORY / "objects.pickle"]
        return subprocess.run(command, capture_output=True, text=True)

    assert load_in_subprocess(inspect.getsource(primitives)).stdout == "14\n"
    assert "your function primitives.<locals>.<lambda>" in load_in_subprocess("").stderr


def check_estimator(estimator, X, y):
    front = estimator.front_
    assert front.pick() == estimator.model_ and front.metric == "rmse" and len(front.to_frame()) == len(front)
    assert_allclose(front.errors(X, y), front.scores["error"], atol=1e-9)
    if isinstance(estimator, wn.WNRegressor):
        assert estimator.pole_free_ and 0 < estimator.wn_score_ < np.pi
    assert estimator.pick(-1).model_ is front[-1] and estimator.pick(X=X, y=y).model_ is front.best(X, y)
    assert clone(estimator).get_params() == estimator.get_params()


@pytest.mark.parametrize("name", ESTIMATORS)
def test_loaded_estimator_predicts_picks_and_refits(objects, name):
    estimator = objects[name]
    assert_allclose(estimator.predict(X), EXPECTED["objects"][name], rtol=1e-12)
    check_estimator(estimator, X, Y)
    assert estimator.fit(X, -Y).score(X, -Y) > 0.5


@pytest.mark.parametrize("name", ESTIMATORS)
def test_loaded_estimator_requires_refit_for_uncertainty(objects, name):
    with pytest.raises(AttributeError, match="call fit again"):
        objects[name].predict_interval(X)
    assert not hasattr(objects[name], "constants_")
    assert np.isfinite(objects[name].fit(X, Y).predict_interval(X)).all()


def test_loaded_estimator_warm_starts_from_its_front(objects):
    estimator = objects["wn"]
    step_count = estimator.n_steps_
    error = estimator.front_.scores["error"][0]
    estimator.set_params(warm_start=True, max_steps=1).fit(X, Y)
    assert estimator.n_steps_ > step_count and estimator.front_.scores["error"][0] <= error + 1e-9
    assert objects["unfitted"].get_params() == wn.WNRegressor(max_steps=50, loss="squared", max_size=72).get_params()


def test_joblib_file_loads():
    assert_allclose(joblib.load(RELEASED_DIRECTORY / "wn.joblib").predict(X), EXPECTED["objects"]["wn"], rtol=1e-12)


@pytest.mark.parametrize("name", ["plain", "maximised", "scaled"])
def test_loaded_front_updates_and_picks(objects, name):
    front, later_population = objects[name]
    expected = EXPECTED["objects"][name]
    assert {key: values.tolist() for key, values in front.scores.items()} == expected["scores"]
    front.update(later_population)
    assert_allclose(front.best().predict(X), expected["updated"][0], rtol=1e-9)
    assert_allclose(front.errors(X, Y), front.scores["error"], rtol=1e-9)
    assert front.pick() in front and front.pick().names == tuple(X.columns)
    if name != "scaled":  # With linear scaling, the size now includes the scaling's nodes.
        assert_allclose([model.predict(X) for model in front], expected["updated"], rtol=1e-12)


def test_loaded_model_keeps_user_primitive(objects):
    assert objects["model"].predict([[5.0, 2.0]]) == 3 / 4 * 2


def test_loaded_psets_toolboxes_and_objectives_are_usable(objects):
    toolbox, pset, tree, genes = objects["toolbox"]
    expected = EXPECTED["objects"]
    assert gp.compile(tree, pset)(6.0, -4.0) == 5 and wn.primitive_report(pset).row_by_row == ()
    wn.register(toolbox, pset, X, Y)
    wn.eaFront([toolbox.individual() for _ in range(10)], toolbox, 2)
    random.seed(0)
    assert objects["error"](tree) == pytest.approx(expected["error"])
    assert objects["wn objective"](tree) == pytest.approx(expected["wn objective"])
    assert objects["genes"](genes)[:3] == pytest.approx(expected["genes"][:3])
    assert objects["genes"](genes)[3] == pytest.approx(expected["genes"][3], abs=0.1)
    assert_allclose(objects["genes"].front([genes])[0].predict(X), expected["gene model"])


@pytest.mark.skipif(
    not (FULL_SIZE_1352007 / "make.py").exists(), reason="needs the directory released beside DEAP_WN_DATA"
)
def test_full_size_files_of_1352007_load(tmp_path):
    script = runpy.run_path(FULL_SIZE_1352007 / "make.py")
    expected = json.loads((FULL_SIZE_1352007 / "expected.json").read_text())
    objects = pickle.loads((FULL_SIZE_1352007 / "objects.pickle").read_bytes())
    X = script["X"]
    for name in ESTIMATORS:
        assert_allclose(objects[name].predict(X[:5]), expected[name], rtol=1e-12)
        check_estimator(objects[name], X, script["y"])
    for model in (objects["model"], wn.Model.load(FULL_SIZE_1352007 / "model.json")):
        assert_allclose(model.predict(X[:5]), expected["wn"], rtol=1e-12)

    path = shutil.copyfile(FULL_SIZE_1352007 / "run.checkpoint", tmp_path / "run")
    population, _, resumed_front = script["resume"](path, 10)
    assert list(map(str, population)) == expected["population"]
    for front in (resumed_front, objects["front"]):
        assert_allclose([model.predict(X.to_numpy()[:5]) for model in front], expected["front"], rtol=1e-12)
    population, logbook, _ = script["resume"](path, 20)
    objects["front"].update(population)
    assert len(logbook) == 21 and objects["front"].pick() in objects["front"]


@pytest.mark.skipif(not FULL_SIZE_17CAB02.exists(), reason="needs the directory released beside DEAP_WN_DATA")
def test_full_size_files_of_17cab02_load(tmp_path):
    directory = FULL_SIZE_17CAB02
    script = runpy.run_path(directory / "make.py")
    expected = json.loads((directory / "expected.json").read_text())
    estimators = pickle.loads((directory / "objects.pickle").read_bytes())
    stored_front = estimators.pop("front")
    for name, estimator in estimators.items():
        assert_allclose(estimator.predict(script["get_inputs"](name)), expected[name]["predictions"], rtol=1e-12)
        assert len(estimator.front_) == expected[name]["front_size"]
    for name, file_name in {"free": "model_v2.json", "grouped_formula": "model_v3.json"}.items():
        assert wn.Model.load(directory / file_name) == estimators[name].model_

    population, _, resumed_front = script["resume_run"](shutil.copy(directory / "run.checkpoint", tmp_path), 8)
    assert list(map(str, population)) == expected["population"]
    for front in (stored_front, resumed_front):
        assert_allclose([model.predict(script["X"].to_numpy()[:6]) for model in front], expected["front"], rtol=1e-12)
