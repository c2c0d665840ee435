"""Islands: the seed determines the result, regardless of the back end and of worker crashes."""

import os
import random
import signal
from functools import partial

import joblib
import numpy as np
import pytest
from deap import base, creator, gp

import deap_wn as wn
from deap_wn.evolution.island_tasks import deserialize_trees, serialize_tree
from tests.support import build_toolbox, create_seeded_population, predict_with_deap

X = np.random.default_rng(0).uniform(1, 3, (60, 3))
Y = X[:, 0] * np.sin(2 * X[:, 1]) + np.log(X[:, 2]) + np.random.default_rng(1).normal(0, 0.05, 60)
create_pset = partial(wn.primitive_set, 3, ["add", "mul", "sin", "log"], constants=(-1, 1))


def make_toolbox(before_each_step=lambda: None):
    def mutate(individual):
        before_each_step()
        return wn.mutGuided(individual, toolbox)

    pset = create_pset()
    toolbox = build_toolbox(pset, 1)
    toolbox.register("mutate", mutate)
    wn.register(toolbox, pset, X, Y, metric="rmse")
    return toolbox


def run_islands(toolbox_factory=make_toolbox, ngen=4, **options):
    initial_population = create_seeded_population(make_toolbox(), 20)
    random.seed(0)
    return wn.eaIslands(initial_population, toolbox_factory, ngen, migrate_every=2, **options)


def to_strings(trees):
    return list(map(str, trees))


def fit_regressor(**options):
    return wn.WNRegressor(max_steps=1100, random_state=0, **options).fit(X, Y)


@pytest.fixture(scope="module")
def serial_results():
    """The archive of `eaIslands` as strings, and the fitted regressor, both without workers."""
    return to_strings(run_islands()), fit_regressor()


def test_serialization_preserves_renamed_inputs_and_literals():
    source_pset, target_pset = create_pset(), create_pset()
    for pset in (source_pset, target_pset):
        pset.renameArguments(x0="mass")
    tree = gp.PrimitiveTree.from_string("add(mul(2.5, mass), sin(x1))", source_pset)
    (restored,) = deserialize_trees(target_pset, [serialize_tree(tree)])
    assert str(restored) == str(tree) and restored[0] is target_pset.mapping["add"]


def test_islands_return_evaluated_trees_of_user_pset():
    front = wn.Front(make_toolbox())
    best = min(run_islands(halloffame=front), key=lambda tree: tree.fitness.values)
    assert best.fitness.values[0] == pytest.approx(
        np.sqrt(np.mean((predict_with_deap(best, create_pset(), X) - Y) ** 2))
    )
    assert front.scores["error"][0] == best.fitness.values[0] < 0.1


@pytest.mark.parametrize("backend", ["loky", "multiprocessing", "sequential", "threading"])
def test_result_is_independent_of_joblib_backend(serial_results, backend):
    with joblib.parallel_config(backend):
        assert to_strings(run_islands(n_jobs=2)) == serial_results[0]
        fitted = fit_regressor(n_jobs=2)
    assert (
        list(fitted.front_) == list(serial_results[1].front_) and fitted.n_steps_ == serial_results[1].n_steps_ == 1100
    )


@pytest.mark.filterwarnings("ignore:A class named")
def test_workers_accept_redefined_creator_class(serial_results):
    creator.create("RedefinedFitness", base.Fitness, weights=(-1.0,))
    creator.create("TreeWithOldFitness", gp.PrimitiveTree, fitness=creator.RedefinedFitness)
    creator.create("RedefinedFitness", base.Fitness, weights=(-1.0,))
    assert to_strings(run_islands(n_jobs=2)) == serial_results[0]


def test_dask_cluster_does_not_change_results(serial_results):
    distributed = pytest.importorskip("distributed")
    cluster = distributed.LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address=None)
    with cluster, distributed.Client(cluster), joblib.parallel_config("dask"), distributed.get_task_stream() as tasks:
        assert list(fit_regressor().front_) == list(serial_results[1].front_)
    assert len(tasks.data) >= 4


def test_task_of_crashed_worker_is_rerun(serial_results, tmp_path):
    def crash_once(parent_pid=os.getpid()):  # noqa: B008
        if os.getpid() != parent_pid and not (tmp_path / "crashed").exists():
            (tmp_path / "crashed").touch()
            os._exit(1)

    assert to_strings(run_islands(partial(make_toolbox, crash_once), n_jobs=2)) == serial_results[0]
    assert (tmp_path / "crashed").exists()


def test_ctrl_c_returns_best_so_far():
    steps = iter(range(10**9))

    def send_interrupt():
        if next(steps) == 200:
            signal.raise_signal(signal.SIGINT)

    archive = run_islands(partial(make_toolbox, send_interrupt), ngen=1000)
    assert next(steps) == 201 and min(tree.fitness.values[0] for tree in archive) < Y.std() / 4


def test_callback_stops_workers_without_warnings(recwarn):
    fitted = fit_regressor(n_jobs=2, callback=lambda status: status.steps > 600)
    assert 600 < fitted.n_steps_ < 1100 and not recwarn.list


def test_invalid_arguments_raise_descriptive_errors():
    with pytest.raises(ValueError, match="was passed to deap_wn.register"):
        run_islands(base.Toolbox)
    with pytest.raises(ValueError, match="islands"):
        run_islands(islands=0)
    with pytest.raises(ValueError, match="n_islands"):
        fit_regressor(n_islands=0)


def test_guided_run_depends_only_on_generator_seed():
    def run_guided(global_seed, generator_seed):
        pset = create_pset()
        toolbox = build_toolbox(pset, 1)
        individuals = create_seeded_population(toolbox, 12)
        toolbox.register("mutate", wn.mutGuided, toolbox=toolbox)
        wn.register(toolbox, pset, X, Y, generator=random.Random(generator_seed))
        random.seed(global_seed)
        state = random.getstate()
        wn.eaFront(individuals, toolbox, 4)
        assert random.getstate() == state
        return to_strings(individuals)

    assert run_guided(0, 0) == run_guided(1, 0) != run_guided(0, 1)
    with pytest.raises(TypeError, match="generator must be a random.Random"):
        wn.register(build_toolbox(pset := create_pset(), 1), pset, X, Y, generator=0)
