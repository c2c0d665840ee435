"""Current pickles contain only public names and versioned built-in data types."""

import inspect
import itertools
import pickle
import pickletools
import pydoc
import random
from functools import partial

import numpy as np
import pytest
from deap import gp, tools

import deap_wn as wn
from deap_wn.serialization import pickles
from tests.stored.scripts import X, Y, create_script_toolbox, primitives


def find_internal_names(stream):
    """Return the non-public deap_wn names in a pickle and in the pickles nested in it."""
    strings = []
    nested_names = []
    for opcode, argument, _ in pickletools.genops(stream):
        if isinstance(argument, bytes) and argument.startswith(b"\x80\x05\x95"):
            nested_names += find_internal_names(argument)
        if opcode.name == "GLOBAL":
            strings += argument.split()
        elif isinstance(argument, str):
            strings.append(argument)
    modules = {text for text in strings if text.startswith("deap_wn.")} - {"deap_wn.functions"}
    top_level_names = [name for module, name in itertools.pairwise(strings) if module == "deap_wn"]
    return nested_names + [*modules] + [name for name in top_level_names if name not in wn.__all__]


def run_evolution(weights=(-1.0,), genes=False, evaluate=None, **options):
    random.seed(0)
    pset = primitives()
    toolbox = create_script_toolbox(pset, weights)
    if genes:
        genes_class = type(toolbox.individual.args[0])("Genes", list, {"fitness": type(toolbox.individual().fitness)})
        grow = partial(gp.genGrow, pset, 0, 2)
        toolbox.register("individual", tools.initRepeat, genes_class, lambda: gp.PrimitiveTree(grow()), 2)
        toolbox.register("mutate", lambda individual: (toolbox.individual(),))
    if evaluate:
        toolbox.register("evaluate", evaluate, pset=pset)
    wn.register(toolbox, pset, X, Y, **options)
    front = wn.Front(toolbox)
    return toolbox, wn.eaFront([toolbox.individual() for _ in range(20)], toolbox, 2, halloffame=front)[0], front


def compute_r_squared(tree, pset):
    return (1 - np.mean((wn.predict([tree], pset, X.to_numpy())[0] - Y) ** 2) / np.var(Y),)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weights": (1.0,), "evaluate": compute_r_squared},
        {"weights": (-1.0, 1.0), "evaluate": lambda tree, pset: (len(tree), *compute_r_squared(tree, pset))},
        {"objectives": ("error", lambda tree: len(tree) % 3), "weights": (-1.0, 1.0), "sample_weight": np.arange(16)},
        {"metric": "cauchy", "penalties": [wn.penalties.size, lambda models: -9.0 * models.programs.sizes]},
        {"genes": True},
    ],
    ids=["default", "maximized evaluate", "two values", "user objective", "user penalty", "genes"],
)
def test_front_pickle_has_public_names_and_accepts_updates(options):
    toolbox, population, front = run_evolution(**options)
    stream = pickle.dumps((front, population))
    assert find_internal_names(stream) == []
    loaded, loaded_population = pickle.loads(stream)
    expected = [getattr(individual, "wn_fitness", 0) for individual in population]
    assert [getattr(individual, "wn_fitness", 0) for individual in loaded_population] == expected
    assert loaded.to_frame().equals(front.to_frame())
    wn.eaFront(population, toolbox, 5, halloffame=front, callback=lambda _, current: loaded.update(current))
    assert loaded.to_frame().equals(front.to_frame()) and loaded.pick() == front.pick()


@pytest.mark.parametrize(
    "estimator",
    [
        wn.WNRegressor(max_steps=30, loss="cauchy", random_state=0),
        wn.MultiGeneRegressor(population_size=10, generations=1, random_state=0),
        wn.FFXRegressor(max_bases=3),
        wn.EFSRegressor(patience=2, random_state=0),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_estimator_pickle_has_no_internal_names_or_training_data(estimator):
    stream = pickle.dumps(estimator.fit(X, Y))
    assert find_internal_names(stream) == []
    interior_values = [*np.sort(X, axis=0)[1:-1].ravel(), *np.sort(Y)[1:-1]]
    encoders = (np.float64.tobytes, lambda value: value.tobytes()[::-1], lambda value: str(value).encode())
    assert [value for value in interior_values if any(encode(value) in stream for encode in encoders)] == []
    loaded = pickle.loads(stream)
    assert loaded.predict(X).tolist() == estimator.predict(X).tolist() and loaded.front_.pick() == loaded.model_


def test_checkpoint_has_no_internal_names(tmp_path):
    toolbox, population, front = run_evolution(weights=(1.0,), evaluate=compute_r_squared)
    wn.eaFront(population, toolbox, 2, halloffame=front, keep_fronts=True, checkpoint=tmp_path / "run")
    header, _checksum, _metadata, stream = (tmp_path / "run").read_bytes().split(b"\n", 3)
    assert header == b"deap_wn checkpoint 2" and find_internal_names(stream) == []


def test_internal_name_is_detected_in_nested_pickle():
    assert find_internal_names(pickle.dumps([pickle.dumps(wn.selAFPO, 5)])) == ["deap_wn.evolution.selection"]


def test_newer_pickle_version_is_rejected(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(pickles, "VERSION", 3)
        streams = list(map(pickle.dumps, [run_evolution()[2], wn.FFXRegressor(), wn.WNFitness([1.0])]))
    for stream in streams:
        with pytest.raises(ValueError, match="version 3, newer than 2; upgrade deap_wn"):
            pickle.loads(stream)


class UserRegressor(wn.FFXRegressor):
    pass


def test_subclass_loads_with_default_for_missing_parameter():
    estimator = UserRegressor(max_bases=7)
    del estimator.rational
    loaded = pickle.loads(pickle.dumps(estimator))
    assert type(loaded) is UserRegressor and loaded.get_params() == wn.FFXRegressor(max_bases=7).get_params()


@pytest.mark.parametrize("name", [name for name in wn.__all__ if inspect.isclass(getattr(wn, name))])
def test_public_class_has_source_and_help(name):
    assert f"class {name}" in inspect.getsource(getattr(wn, name))
    assert f"class {name}" in pydoc.plain(pydoc.render_doc(getattr(wn, name)))
