from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import deap_wn as wn
from deap_wn.experiments import thesis_protocol
from deap_wn.experiments.curves import Sample
from deap_wn.experiments.thesis_problems import SURFACES, data_of, get_domain
from deap_wn.experiments.thesis_protocol import DerivativeError, evolve, pick
from deap_wn.experiments.thesis_solutions import parse_model
from deap_wn.experiments.thesis_studies import GENERATIONS, METHODS, PARAMETERS

PSET = wn.primitive_set(1)


def run_short_evolution(method, problem="Koza-1", run=0, generations=30):
    return evolve(problem, run, 0.1, generations=generations, **PARAMETERS, **METHODS[method])


def parse_trees(*formulas):
    return [wn.parse(formula, PSET) for formula in formulas]


@pytest.mark.parametrize("method", METHODS)
def test_stored_formula_reproduces_reported_errors(method):
    last_stage = run_short_evolution(method, generations=12)[-1]
    model = parse_model(last_stage["formula"])
    for name, (X, y) in data_of("Koza-1", 0)._asdict().items():
        assert last_stage[name] == pytest.approx(np.abs(model.predict(X) - y).mean())
    assert last_stage["simplified_nodes"] <= last_stage["nodes"]


@pytest.mark.parametrize("method", ["WN", "AFPO"])
def test_stage_reporting_does_not_change_result(method, monkeypatch):
    staged = run_short_evolution(method, generations=60)
    monkeypatch.setattr(thesis_protocol, "STAGES", ())
    (direct,) = run_short_evolution(method, generations=60)
    assert [row["generation"] for row in staged] == [10, 25, 50, 60]
    assert staged[-1]["formula"] == direct["formula"] != staged[0]["formula"]


def test_paired_runs_have_same_initial_population(monkeypatch):
    initial_populations = []
    original_ea_front = wn.eaFront

    def record_initial_population(population, toolbox, ngen):
        if ngen == 0:
            initial_populations.append(list(map(str, population)))
        return original_ea_front(population, toolbox, ngen)

    monkeypatch.setattr(wn, "eaFront", record_initial_population)
    for method, run in [("WN", 0), ("AFPO", 0), ("WN", 1)]:
        run_short_evolution(method, run=run, generations=1)
    assert initial_populations[0] == initial_populations[1] != initial_populations[2]


def test_interrupted_run_raises_keyboard_interrupt(monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("deap_wn.mutGrow", interrupt)
    with pytest.raises(KeyboardInterrupt):
        run_short_evolution("AFPO")


def test_pick_selects_lowest_finite_validation_error():
    x = np.array([[1.0], [2.0], [1e200]])
    population = parse_trees("x0*x0 - x0*x0", "x0 + x0", "x0", "3.0")
    assert pick(population, PSET, Sample(x, x[:, 0])) is population[2]


def test_derivative_error_compares_derivatives_with_data_slopes():
    x = np.array([3.0, 0.0, 1.0])
    objective = DerivativeError(PSET, Sample(x[:, None], x**2))  # slopes 1 and 4, from 0 and 1
    np.testing.assert_allclose(objective.many(parse_trees("x0*x0", "7.0")), [1.5, 2.5], rtol=1e-6)
    assert objective(*parse_trees("x0")) == pytest.approx(1.5)
    with pytest.raises(ValueError, match="one input"):
        run_short_evolution("derivative", "Nguyen-10")


@pytest.mark.parametrize("problem", SURFACES)
def test_surface_extrapolation_set_lies_between_box_and_domain(problem):
    data = data_of(problem, 0)
    half_width = SURFACES[problem].half_width
    distance = np.abs(data.extrapolation.X).max(axis=1)
    assert len(distance) == 1000
    assert np.abs(data.train.X).max() <= half_width < distance.min() < distance.max() <= get_domain(problem)[1]


def test_real_data_has_three_splits_and_no_extrapolation_error():
    rows = np.vstack([sample.X for sample in data_of("diabetes", 0)])
    assert len(np.unique(rows, axis=0)) == len(rows) == 442
    last_stage = run_short_evolution("WN 64 segments", "diabetes", generations=3)[-1]
    assert np.isfinite(last_stage["interpolation"]) and np.isnan(last_stage["extrapolation"])


@pytest.mark.parametrize("method", ["WN", "AFPO", "WN and age"])
def test_thesis_preset_reproduces_stored_run(method):
    stored = pd.read_csv(Path(__file__).parents[2] / "results/thesis_runs.csv")
    row = stored[(stored["method"] == method) & (stored["problem"] == "Keijzer-1")].iloc[0]
    last_stage = evolve(row.problem, int(row.run), row.noise, generations=GENERATIONS, **PARAMETERS | METHODS[method])[
        -1
    ]
    assert (last_stage["interpolation"], last_stage["nodes"]) == pytest.approx((row.interpolation, row.nodes), rel=1e-5)
