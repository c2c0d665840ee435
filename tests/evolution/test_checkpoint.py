import itertools
import json
import math
import operator
import os
import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from deap import base, creator, gp, tools

import deap_wn as wn
from deap_wn.evolution.checkpoints.fingerprints import describe_environment
from deap_wn.evolution.individuals import create_individual_class
from tests.support import X, Y, build_registered_toolbox, build_toolbox, create_seeded_population, summarize_individuals

ALL_OBJECTIVES = ("error", "wn", "age")


def create_pset_with_lambdas():
    pset = wn.primitive_set(1, constants=None)
    pset.addPrimitive(lambda a: a if a > 0 else 0, 1, name="relu")
    with pytest.warns(RuntimeWarning):
        pset.addEphemeralConstant("drawn", lambda: np.random.uniform(-1, 1))
    return pset


@pytest.mark.parametrize("create_halloffame", [wn.Front, lambda _: tools.HallOfFame(5), lambda _: tools.ParetoFront()])
@pytest.mark.filterwarnings("ignore:This process.*multi-threaded")
@pytest.mark.parametrize("killed", [False, True])
def test_resumed_run_equals_uninterrupted_run(tmp_path, create_halloffame, killed):
    def run_evolution(ngen, seed, **options):
        np.random.seed(seed)
        toolbox, _ = build_registered_toolbox(ALL_OBJECTIVES, create_pset_with_lambdas())
        halloffame = create_halloffame(toolbox)
        stats = wn.objective_statistics(toolbox)
        individuals = create_seeded_population(toolbox, seed=seed)
        individuals, logbook = wn.eaFront(individuals, toolbox, ngen, stats, halloffame, checkpoint_every=3, **options)
        return summarize_individuals(individuals), list(logbook), dict(logbook.chapters), list(map(str, halloffame))

    def exit_during_write(descriptor):
        if next(save_counter) == 3:
            os.ftruncate(descriptor, 100)
            os._exit(9)

    save_counter = itertools.count()
    expected = run_evolution(14, seed=0)
    path = tmp_path / "run.checkpoint"
    if not killed:
        run_evolution(7, seed=0, checkpoint=path)
    elif not hasattr(os, "fork"):
        pytest.skip("needs fork")
    elif (child_pid := os.fork()) == 0:
        try:
            os.fsync = exit_during_write
            run_evolution(14, seed=0, checkpoint=path)
        finally:
            os._exit(1)
    else:
        assert os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1]) == 9
    assert run_evolution(14, seed=99, checkpoint=path) == expected


def test_incompatible_file_is_rejected_and_not_modified(tmp_path):
    def run_evolution(path, **options):
        toolbox, _ = build_registered_toolbox(**options)
        wn.eaFront(create_seeded_population(toolbox), toolbox, 1, checkpoint=path)

    saved, truncated, newer, unrelated = (tmp_path / name for name in ("saved", "truncated", "newer", "unrelated"))
    run_evolution(saved)
    truncated.write_bytes(saved.read_bytes()[:500])
    newer.write_bytes(saved.read_bytes().replace(b"checkpoint 2", b"checkpoint 3"))
    unrelated.write_text("user data")
    for path, options, message in (
        (saved, {"y": Y + 1}, "different data"),
        (saved, {"points": 5}, "different WN options"),
        (truncated, {}, "is corrupt"),
        (newer, {}, "version 3, newer than 2; upgrade"),
        (unrelated, {}, "not a deap_wn checkpoint"),
    ):
        original_content = path.read_bytes()
        with pytest.raises(ValueError, match=message):
            run_evolution(path, **options)
        assert path.read_bytes() == original_content


def compute_error(tree, pset, power=2):
    with np.errstate(all="ignore"):
        return (np.sum(abs(wn.predict([tree], pset, X)[0] - Y) ** power),)


def run_script(
    path, ngen, *, weights=(-1.0,), evaluate=None, guided_max_size=None, create_halloffame=wn.Front, cxpb=0.3,
    population_size=20, seed=0, f=math.cos, constants=(-2, 2), depth=2, size_limit=40, mate=gp.cxOnePoint,
    after_register=None, y=Y, **options,
):  # fmt: skip
    pset = wn.primitive_set(1, ["add", "sub", "mul"], constants, names=["u"])
    pset.addPrimitive(f, 1, name="f")
    toolbox = build_toolbox(pset)
    type(toolbox.individual().fitness).weights = weights
    toolbox.register("expr", gp.genGrow, min_=0, max_=depth)
    toolbox.register("mutate", lambda tree: gp.mutUniform(tree, toolbox.expr, pset))
    toolbox.register("mate", mate)
    if guided_max_size:
        toolbox.register("mutate", wn.mutGuided, toolbox=toolbox, max_size=guided_max_size)
    toolbox.decorate("mutate", gp.staticLimit(len, size_limit))
    if evaluate:
        toolbox.register("evaluate", evaluate, pset=pset)
    wn.register(toolbox, pset, X, y, **options)
    if after_register:
        after_register(toolbox)
    halloffame = create_halloffame(toolbox)
    individuals = create_seeded_population(toolbox, population_size, seed)
    individuals, logbook = wn.eaFront(individuals, toolbox, ngen, None, halloffame, cxpb=cxpb, checkpoint=path)
    scores = halloffame.to_frame().to_dict() if create_halloffame is wn.Front else summarize_individuals(halloffame)
    wn_fitnesses = [getattr(tree, "wn_fitness", None) for tree in individuals]
    return (summarize_individuals(individuals), wn_fitnesses, list(logbook), scores), halloffame, pset


CONFIGURATIONS = {
    "one weight": {},
    "two weights": {"weights": (-1.0, -1.0), "create_halloffame": lambda _: tools.ParetoFront()},
    "guided": {"guided_max_size": 30},
    "guided, robust": {"guided_max_size": 30, "metric": "cauchy", "weights": (-1.0, -1.0)},
    "standard evaluate": {"evaluate": compute_error, "create_halloffame": lambda _: tools.HallOfFame(4)},
    "other evaluate": {"evaluate": partial(compute_error, power=1.5)},
    "maximised": {"objectives": ("error", lambda tree: tree.height), "weights": (-1.0, 1.0)},
    "late limit": {
        "after_register": lambda toolbox: toolbox.decorate("mate", gp.staticLimit(operator.attrgetter("height"), 4))
    },
    "user select": {"select": tools.selNSGA2, "weights": (-1.0, -1.0)},
}


@pytest.mark.parametrize("preset", ["default", "thesis"])
@pytest.mark.parametrize("options", CONFIGURATIONS.values(), ids=CONFIGURATIONS)
def test_every_configuration_resumes_exactly(tmp_path, preset, options):
    for ngen in (0, 3, 5):
        run_script(tmp_path / "run", ngen, preset=preset, **options)
    resumed = run_script(tmp_path / "run", 9, seed=1, preset=preset, **options)[0]
    assert resumed == run_script(None, 9, preset=preset, **options)[0]


def test_resumed_front_keeps_objective_signs_and_user_pset(tmp_path):
    options = CONFIGURATIONS["maximised"] | {"f": lambda a: a / (1 + abs(a))}
    run_script(tmp_path / "run", 3, **options)
    _, front, pset = run_script(tmp_path / "run", 3, **options)
    assert front.scores["<lambda>"].tolist() == [model.tree.height for model in front]
    for model in front:
        assert gp.compile(model.tree, pset)(0.5) == pytest.approx(model.predict([0.5])[0]) and model.pset is pset


def create_scaling_function(factor):
    return lambda a: factor * a


@pytest.mark.parametrize(
    ("saved_options", "resumed_options", "changed_key"),
    [
        ({}, {"y": Y[::-1]}, "data"),
        ({}, {"sample_weight": np.arange(1, 26)}, "sample weights"),
        ({}, {"select": tools.selBest}, "select"),
        (
            {},
            {"after_register": lambda toolbox: toolbox.register("select", tools.selTournament, tournsize=2)},
            "select",
        ),
        ({}, {"cxpb": 0.4}, "cxpb"),
        ({}, {"depth": 3}, "mutation"),
        ({}, {"size_limit": 41}, "mutation"),
        ({"guided_max_size": 20}, {"guided_max_size": 21}, "mutation"),
        ({}, {"mate": partial(gp.cxOnePointLeafBiased, termpb=0.1)}, "crossover"),
        ({}, {"f": math.sin}, "primitive 'f'"),
        ({"f": create_scaling_function(2)}, {"f": create_scaling_function(3)}, "primitive 'f'"),
        ({"f": lambda a: math.atan(a)}, {"f": lambda a: math.tanh(a)}, "primitive 'f'"),
        ({}, {"constants": (-3, 3)}, "primitive 'constant'"),
        ({"objectives": ("error", lambda tree: 0)}, {"objectives": ("error", lambda tree: 1)}, "objectives"),
        ({}, {"weights": (-2.0,)}, "fitness weights"),
        ({"evaluate": partial(compute_error, power=3)}, {"evaluate": partial(compute_error, power=4)}, "evaluate"),
        ({}, {"metric": "rmse"}, "loss"),
        ({}, {"penalties": wn.penalties.PENALTIES[1:]}, "penalties"),
        (
            {},
            {"penalties": [penalty for penalty in wn.penalties.PENALTIES if penalty is not wn.penalties.ripple]},
            "prices of spikes and waves",
        ),
        ({}, {"fit_constants": 2}, "fit_constants"),
        ({}, {"max_height": 9}, "max_height"),
        ({}, {"population_size": 21}, "population size"),
        (
            {"create_halloffame": lambda _: tools.HallOfFame(2)},
            {"create_halloffame": lambda _: tools.HallOfFame(3)},
            "halloffame",
        ),
    ],
)
def test_mismatch_error_names_changed_setting(tmp_path, saved_options, resumed_options, changed_key):
    run_script(tmp_path / "run", 0, **saved_options)
    with pytest.raises(ValueError, match=f"is from a run with different {changed_key}\\."):
        run_script(tmp_path / "run", 1, **resumed_options)


def test_run_resumes_with_different_map(tmp_path):
    run_script(tmp_path / "run", 3, evaluate=compute_error)
    with ThreadPoolExecutor(1) as pool:
        resumed = run_script(
            tmp_path / "run",
            6,
            evaluate=compute_error,
            after_register=lambda toolbox: toolbox.register("map", pool.map),
        )
    assert resumed[0] == run_script(None, 6, evaluate=compute_error)[0]


def test_same_toolbox_resumes_repeatedly(tmp_path):
    def run_evolution(*stop_generations, **options):
        toolbox, _ = build_registered_toolbox(
            ("error", "wn", wn.ErrorObjective(wn.primitive_set(1, names=["x"]), X, -Y))
        )
        toolbox.decorate("mutate", gp.staticLimit(len, 30), tools.History().decorator)
        individuals = create_seeded_population(toolbox)
        front = wn.Front(toolbox)
        for ngen in stop_generations:
            wn.eaFront(individuals, toolbox, ngen, halloffame=front, **options)
        return summarize_individuals(individuals), list(front)

    assert run_evolution(2, 4, 6, checkpoint=tmp_path / "run") == run_evolution(6)


def test_multigene_run_resumes(tmp_path):
    def run_evolution(ngen, **options):
        random.seed(0)
        pset = wn.primitive_set(1, constants=(-2, 2))
        toolbox = base.Toolbox()
        fitness_class = creator.MetaCreator("Fitness", base.Fitness, {"weights": (-1.0,)})
        genes_class = creator.MetaCreator("Genes", list, {"fitness": fitness_class})
        toolbox.register("individual", lambda: genes_class(gp.PrimitiveTree(gp.genGrow(pset, 0, 2)) for _ in range(2)))
        toolbox.register("mutate", lambda genes: (genes_class([genes[1], toolbox.individual()[0]]),))
        wn.register(toolbox, pset, X, Y)
        front = wn.Front(toolbox)
        individuals = [toolbox.individual() for _ in range(20)]
        individuals, _ = wn.eaFront(individuals, toolbox, ngen, halloffame=front, **options)
        summaries = [(list(map(str, genes)), genes.fitness.values) for genes in individuals]
        return summaries, [str(model.tree) for model in front]

    run_evolution(3, checkpoint=tmp_path / "run")
    assert run_evolution(7, checkpoint=tmp_path / "run") == run_evolution(7)


def test_unpickled_front_accepts_updates():
    toolbox, _ = build_registered_toolbox(("error", "wn", lambda tree: 0), create_pset_with_lambdas())
    front = wn.Front(toolbox)
    individuals, _ = wn.eaFront(create_seeded_population(toolbox), toolbox, 3, halloffame=front)
    loaded = pickle.loads(pickle.dumps(front))
    random.seed(0)
    wn.eaFront(individuals, toolbox, 10, halloffame=front, callback=lambda _, current: loaded.update(current))
    assert loaded.to_frame().equals(front.to_frame())


def test_default_penalties_fingerprint_matches_earliest_v2_checkpoints(tmp_path):
    toolbox = base.Toolbox()
    x = np.linspace(1, 2, 9)
    pset = wn.primitive_set(1, ["add", "mul"], constants=(-1, 1))
    toolbox.register("mutate", wn.mutGuided, toolbox=toolbox)
    wn.register(toolbox, pset, x, x**2)
    wn.eaFront([create_individual_class(1)(gp.genFull(pset, 1, 1))], toolbox, 0, checkpoint=tmp_path / "run")
    metadata = json.loads((tmp_path / "run").read_bytes().splitlines()[2])
    assert metadata["identity"]["penalties"] == "c73e1cfb932ce693185b3120ba426000"


def test_other_python_version_skips_only_bytecode_fingerprints(tmp_path, monkeypatch):
    def run_evolution(relu, ngen, **options):
        pset = wn.primitive_set(1)
        pset.addPrimitive(relu, 1, name="relu")
        toolbox, _ = build_registered_toolbox(ALL_OBJECTIVES, pset, **options)
        return wn.eaFront(create_seeded_population(toolbox), toolbox, ngen, checkpoint=tmp_path / "run")[1]

    first_logbook = run_evolution(lambda a: a if a > 0 else 0, 2)
    with pytest.raises(ValueError, match="different primitive 'relu'"):
        run_evolution(lambda a: max(a, 0), 4)
    monkeypatch.setitem(describe_environment(), "python", "3.99")
    with pytest.raises(ValueError, match="different loss"):
        run_evolution(lambda a: max(a, 0), 4, metric="cauchy")
    assert list(run_evolution(lambda a: max(a, 0), 4))[:3] == list(first_logbook)


def test_package_operator_with_other_options_is_rejected(tmp_path):
    def run_evolution(steps, ngen):
        pset = wn.primitive_set(1)
        toolbox, _ = build_registered_toolbox(ALL_OBJECTIVES, pset)
        toolbox.register("mutate", wn.ConstantFitter(pset, [1, 2, 3], [2, 4, 7], steps=steps))
        return wn.eaFront(create_seeded_population(toolbox), toolbox, ngen, checkpoint=tmp_path / "run")[1]

    run_evolution(2, ngen=1)
    with pytest.raises(ValueError, match="different mutation"):
        run_evolution(3, ngen=2)
    assert len(run_evolution(2, ngen=2)) == 3
