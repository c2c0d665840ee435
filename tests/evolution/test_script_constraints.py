"""Shape constraints that a script passes to `register`."""

import pickle
import random

import numpy as np
import pandas as pd
import pytest
from deap import algorithms, tools
from scipy.optimize import lsq_linear

import deap_wn as wn
from deap_wn.evolution.individuals import create_individual_class
from deap_wn.evolution.run import get_run
from deap_wn.machine.encoding import get_codec
from deap_wn.objectives.repair import solve_constrained_least_squares
from tests.support import (
    X,
    Y,
    build_registered_toolbox,
    build_toolbox,
    create_seeded_population,
    parse_individual,
    predict_with_deap,
    summarize_individuals,
)

CONSTRAINTS = {"monotonic_cst": [-1], "output_range": (-0.2, None)}
GRID = np.linspace(X.min(), X.max(), 2001)


def is_feasible(values):
    return values.min() >= -0.2 and np.diff(values).max() <= 1e-12


@pytest.mark.parametrize("options", [{}, {"preset": "thesis"}, {"guided": True}])
def test_front_satisfies_constraints_that_data_violates(options):
    toolbox, _ = build_registered_toolbox(**CONSTRAINTS, preset=options.get("preset", "default"))
    if "guided" in options:
        toolbox.register("mutate", wn.mutGuided, toolbox=toolbox)
    individuals = create_seeded_population(toolbox)
    front = wn.Front(toolbox)
    wn.eaFront(individuals, toolbox, 8, halloffame=front)
    assert all(is_feasible(model.predict(GRID)) for model in front)
    assert np.abs(front[0].predict(X) - Y).mean() < 0.8 * np.abs(Y - np.median(Y)).mean()


def test_hall_of_fame_satisfies_constraints_with_user_evaluate():
    pset = wn.primitive_set(1, constants=(-2, 2))
    toolbox = build_toolbox(pset, 1)
    toolbox.register("evaluate", lambda tree: (np.abs(predict_with_deap(tree, pset, X) - Y).max(),))
    wn.register(toolbox, pset, X, Y, **CONSTRAINTS)
    halloffame = tools.HallOfFame(5)
    algorithms.eaSimple(create_seeded_population(toolbox), toolbox, 0.5, 0.3, 5, halloffame=halloffame, verbose=0)
    assert all(is_feasible(predict_with_deap(tree, pset, GRID)) for tree in halloffame)


def test_multigene_individual_fails_if_it_violates_constraints():
    pset = wn.primitive_set(1, constants=(-2, 2))
    toolbox = build_toolbox(pset)
    genes_class = type("Genes", (list,), {"__init__": _initialize_genes})
    toolbox.register(
        "individual", lambda: genes_class(wn.parse(text, pset) for text in random.choice([["x0"], ["x0*x0"]]))
    )
    wn.register(toolbox, pset, X, -X, monotonic_cst=[-1])
    linear, quadratic = (genes_class([wn.parse(text, pset)]) for text in ("x0", "x0*x0"))
    assert toolbox.evaluate(linear)[0] < 1e-9 and toolbox.evaluate(quadratic)[0] == wn.FAILED


def _initialize_genes(self, genes):
    list.__init__(self, genes)
    self.fitness = create_individual_class(2)([]).fitness


def test_unpickled_front_rejects_infeasible_tree():
    toolbox, pset = build_registered_toolbox(**CONSTRAINTS)
    front = pickle.loads(pickle.dumps(wn.Front(toolbox)))
    trees = [parse_individual(toolbox, pset, text) for text in ("x*x*x - x", "0.5 - 0.1*x")]
    for error, tree in enumerate(trees):
        tree.fitness.values = error, 0.0
    front.update(trees)
    assert [is_feasible(model.predict(GRID)) for model in front] == [True]


def test_checkpoint_resumes_only_with_same_constraints(tmp_path):
    def evolve(ngen, path, **constraints):
        toolbox, _ = build_registered_toolbox(**constraints)
        return summarize_individuals(
            wn.eaFront(create_seeded_population(toolbox), toolbox, ngen, checkpoint=tmp_path / path)[0]
        )

    evolve(2, "resumed", **CONSTRAINTS)
    assert evolve(4, "resumed", **CONSTRAINTS) == evolve(4, "uninterrupted", **CONSTRAINTS)
    with pytest.raises(ValueError, match="different constraints"):
        evolve(5, "resumed", monotonic_cst=[-1])


def test_only_clamp_at_output_limit_has_reduced_penalty():
    toolbox, pset = build_registered_toolbox(
        pset=wn.primitive_set(1, ["add", "mul", "max"], names=["x"]), output_range=(-0.2, None)
    )
    criterion = get_run(toolbox).evaluator.encoder.criterion
    programs = get_codec(pset).to_programs(
        [wn.parse(text, pset) for text in ("x", "max(-0.2, x)", "max(-0.1, x)", "2")]
    )
    unclamped_value, at_limit_value, off_limit_value, _ = criterion(programs, np.full(4, 0.1), np.zeros(4))
    assert 0 < at_limit_value - unclamped_value < 1 < off_limit_value - unclamped_value


def test_constrained_least_squares_matches_scipy():
    rng = np.random.default_rng(0)
    columns, target = rng.normal(size=(30, 5)), rng.normal(size=30)
    unconstrained_weights = np.linalg.lstsq(columns, target)[0]
    r_factor = np.linalg.qr(columns, mode="r")
    expected = lsq_linear(columns, target, bounds=(0.02, np.inf), method="bvls").x
    assert unconstrained_weights.min() < 0
    assert solve_constrained_least_squares(
        r_factor, unconstrained_weights, np.eye(5), np.full(5, 0.02)
    ) == pytest.approx(expected)


def test_untraceable_primitive_warns_and_fails_constraints():
    pset = wn.primitive_set(1, constants=(-2, 2), names=["x"])
    pset.addPrimitive(lambda a: float(str(a)), 1, name="opaque")
    with pytest.warns(UserWarning, match="opaque"):
        toolbox, _ = build_registered_toolbox(pset=pset, monotonic_cst=[1])
    assert toolbox.evaluate(parse_individual(toolbox, pset, "opaque(x)"))[0] == wn.FAILED


@pytest.mark.parametrize(
    "options, message",
    [
        ({"monotonic_cst": [1, 0]}, "one entry for each of the 1 inputs"),
        ({"monotonic_cst": 1}, "one entry for each"),
        ({"monotonic_cst": [2]}, "got 2 for 'x'"),
        ({"monotonic_cst": ["up"]}, "increasing"),
        ({"monotonic_cst": {"z": 1}}, "names 'z'"),
        ({"monotonic_cst": pd.Series({"z": 1})}, "names 'z'"),
        ({"output_range": 0}, r"\(low, high\)"),
        ({"output_range": ("0", None)}, r"\(low, high\)"),
        ({"output_range": (1, 0)}, "low below high"),
        ({"output_range": (np.nan, 1)}, "low below high"),
        ({"output_range": (5, None)}, "all the targets lie on one side"),
    ],
)
def test_invalid_constraints_raise(options, message):
    with pytest.raises(ValueError, match=message):
        build_registered_toolbox(**options)
