import argparse
import os
import sys

import numpy as np
import pandas as pd
import pytest
import sympy

from deap_wn.experiments.laws import study
from deap_wn.experiments.laws.algebra import simplify_with_call_limit
from deap_wn.experiments.laws.judge import contains_ground_truth, judge
from deap_wn.experiments.laws.methods import METHODS
from deap_wn.experiments.laws.problem import Problem, create_measured_problem, log_uniform, simulated, uniform
from deap_wn.experiments.laws.srbench import is_srbench_solution
from deap_wn.experiments.laws.suites import HELD_OUT_SUITES, SUITES, make_problem

needs_data = pytest.mark.skipif("DEAP_WN_DATA" not in os.environ, reason="needs the real data")
INPUTS = {"m": uniform(1, 5), "v": uniform(-2, 2), "c": uniform(3, 10)}
RELATIVISTIC_MASS = "m/sqrt(1 - v**2/c**2)"


def create_problem(ground_truth, noise=0.0):
    return simulated(ground_truth, INPUTS, noise, 0)


@pytest.mark.parametrize(
    ("ground_truth", "formula", "is_found", "is_exact"),
    [
        (RELATIVISTIC_MASS, "m*c/sqrt(c**2 - v**2)", True, True),
        (RELATIVISTIC_MASS, "1.02*m*(0.99 - 1.1*(v/c)**2)**-0.48", True, True),
        (RELATIVISTIC_MASS, "m*(1 + 0.5*(v/c)**2 + 0.4*(v/c)**4)", False, False),
        (RELATIVISTIC_MASS, "m", False, False),
        ("3*v**4*m", "2.9*v**4*m**1.01", True, True),
        ("6.6e-34*m/c", "7e-34*m/c**1.1", True, True),
        ("m*v", "m*v*(sin(c)**2 + cos(c)**2)", False, True),
        ("m*v", "m*v + 1e-5*c**2/(1 + m)", False, True),
        ("m*v + 1e-5*c", "1.0001*m*v", False, False),
        ("m*v", "2*m*sqrt(v)**2", False, False),
        ("m*v", "min(9, m*v)", True, True),
        ("m*v", "0", False, False),
    ],
)
def test_judge_refits_constants_and_limits_size(ground_truth, formula, is_found, is_exact):
    assert judge(formula, create_problem(ground_truth, noise=0.1))[:2] == (is_found, is_exact)


@pytest.mark.parametrize(
    ("formula", "is_found"),
    [("362*a**1.505", True), ("365*a*sqrt(a)", True), ("365*a**1.5 + 3", False), ("365*a**1.5 + 1e-8*a**9", False)],
)
def test_judge_rejects_redundant_term_on_measured_data(formula, is_found):
    X = pd.DataFrame({"a": [0.4, 1.0, 9.5]})
    assert judge(formula, create_measured_problem("365.25*a**1.5", X, 360 * X["a"] ** 1.5))[:2] == (is_found, True)


def test_judge_rejects_interpolant_of_few_rows():
    X = pd.DataFrame({"a": [1.0, 2.0]})
    problem = create_measured_problem("3*a**1.5", X, 3 * X["a"] ** 1.5)
    assert not contains_ground_truth(["5.485*a - 2.485"], problem) and contains_ground_truth(
        ["5.485*a - 2.485", "3.1*a**1.4"], problem
    )


def test_judge_compares_logarithms_when_target_spans_decades():
    X = pd.DataFrame({"x": np.linspace(1, 60, 20)})
    ground_truth = "exp(-x) + 1e-15"
    y = np.exp(-X["x"])
    assert judge("2*exp(-x)", create_measured_problem(ground_truth, X, y)).is_found
    assert not contains_ground_truth(["2*exp(-x)"], create_measured_problem(ground_truth, X, y, spans_decades=True))
    assert contains_ground_truth(["2*exp(-x) + 2e-15"], create_measured_problem(ground_truth, X, y, spans_decades=True))


@pytest.mark.parametrize(
    ("ground_truth", "formula", "expected"),
    [
        (RELATIVISTIC_MASS, "1.0002*m*(1 - 0.9998*v**2/c**2)**-0.5001", True),
        (RELATIVISTIC_MASS, "m/sqrt(1 - 0.99*v**2/c**2)", False),
        ("m*v/(4*pi)", "0.08*m*v", True),
        ("m*v", "m*v + 7", True),
        ("m*v", "2*m*v + 7", False),
        ("m*v", "m*v + 0.0004*c", True),
        ("m*v", "m*v + 0.002*c", False),
        ("m*(v + c)**2", "m*v**2 + 2*m*v*c + m*c**2", True),
        ("m*sin(v)*cos(v)", "0.5*m*sin(2*v)", True),
        ("m/(1 - v/30)", "0.207*m*(4.831 + v*(0.161 + 0.005*v))", False),
        ("m*v", "0", False),
        ("m*v", "m*v/(1e-9*c + 1e-9)", False),
        ("m*(1 + 1e-9*v)", "m", False),
    ],
)
def test_srbench_criterion_rounds_and_simplifies(ground_truth, formula, expected):
    assert is_srbench_solution(formula, create_problem(ground_truth)) == expected


def test_simplification_stops_at_call_limit():
    x = sympy.Symbol("x")
    trace = sys.gettrace()
    identity = sympy.sin(x) ** 2 + sympy.cos(x) ** 2
    assert simplify_with_call_limit(identity, max_call_count=50) == identity and sys.gettrace() is trace
    assert simplify_with_call_limit(identity) == 1


def test_noise_scales_with_rms_and_preserves_inputs():
    clean, noisy = create_problem("m + 20"), create_problem("m + 20", noise=0.1)
    assert clean.X.equals(noisy.X) and np.array_equal(clean.y, clean.X["m"] + 20)
    assert np.std(noisy.y - clean.y) == pytest.approx(2.3, rel=0.1)


def test_rows_with_non_finite_targets_are_redrawn():
    problem = simulated("sqrt(x - 1)*exp(x)", {"x": log_uniform(0.01, 1000)}, 0.0, 0)
    assert len(problem.y) == 1000 and (problem.X["x"].between(1, 88)).all()


@pytest.mark.parametrize(
    ("suite", "count"),
    [("other-fields", 30)]
    + [
        pytest.param(*case, marks=needs_data)
        for case in {
            "feynman": 120,
            "strogatz": 14,
            "srsd": 120,
            "historical": 10,
            "historical-raw": 10,
            "nist": 27,
        }.items()
    ],
)
def test_judge_accepts_every_ground_truth(suite, count):
    problems: dict[str, Problem] = {name: factory(0.0, 0) for name, factory in SUITES[suite]().items()}
    assert len(problems) == count
    assert [name for name, problem in problems.items() if not judge(str(problem.ground_truth), problem).is_found] == []


@needs_data
def test_held_out_suites_have_expected_sizes():
    assert {suite: len(SUITES[suite]()) for suite in HELD_OUT_SUITES} == {"phybench": 90, "densities": 33}


@needs_data
def test_ground_truths_fit_measured_data():
    certified = pd.read_csv(os.environ["DEAP_WN_DATA"] + "/nist/equations.csv", index_col="name")["certified_rss"]
    for name, rss in certified.items():
        problem = make_problem("nist", name)
        assert np.sum((problem.ground_truth(problem.X) - problem.y) ** 2) == pytest.approx(rss, rel=1e-6, abs=1e-18)
    for name in "newton planck schechter ideal_gas rydberg".split():
        logarithmic = make_problem("historical", name)
        raw = make_problem("historical-raw", f"{name}_raw")
        assert np.std(logarithmic.ground_truth(logarithmic.X) - logarithmic.y) < 0.25
        np.testing.assert_allclose(
            raw.ground_truth(raw.X), np.exp(logarithmic.ground_truth(logarithmic.X)), rtol=0.01, atol=1e-300
        )


def test_rils_rols_finds_a_product_in_named_columns():
    pytest.importorskip("rils_rols")
    problem = create_problem("m*v")
    assert judge(METHODS["RILS-ROLS"](problem.X[:100], problem.y[:100], 1, 0).pick.infix(), problem).is_found


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    (tmp_path / "laws").mkdir()
    (tmp_path / "laws/feynman.csv").write_text("name,formula,inputs\nOhm,I*R,I:1:5 R:1:5\n")
    (tmp_path / "first_principles").mkdir()
    (tmp_path / "first_principles/hubble.csv").write_text(
        "D,target\n" + "".join(f"{d},{70 * d}\n" for d in range(1, 20))
    )
    monkeypatch.setenv("DEAP_WN_DATA", str(tmp_path))
    parser = argparse.ArgumentParser()
    study.add_arguments(parser)
    return lambda *arguments: study.main(parser.parse_args(["--store", *map(str, [tmp_path, *arguments])]))


def test_stored_formulas_are_rechecked_without_search(run_command, tmp_path, monkeypatch, capsys):
    output = tmp_path / "fits.csv"
    arguments = "--suites", "feynman", "historical", "--only", "Ohm", "hubble", "--noise", 0, "--output", output
    run_command(*arguments)
    ohm, hubble = pd.read_csv(output).itertuples()
    assert ohm.found and ohm.srbench is True and hubble.found and hubble.on_front is True
    assert "1 (100%)" in capsys.readouterr().out

    monkeypatch.setitem(METHODS, "WNRegressor", None)
    monkeypatch.setattr("deap_wn.experiments.laws.judge.EXACT_TOLERANCE", -1)
    run_command(*arguments)
    assert not pd.read_csv(output)["found"].any() and "noise 0%: Ohm" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--suites", "nist"], "lacks nist/parameters.csv"),
        (["--suites", "historical"], "lacks first_principles/kepler.csv"),
        (["--suites", "feynman", "--only", "Hooke"], "is named Hooke"),
        (["--quick", "--suites", *HELD_OUT_SUITES], "held-out"),
    ],
)
def test_invalid_arguments_are_reported_before_search(run_command, arguments, message):
    with pytest.raises(SystemExit, match=message):
        run_command(*arguments)


def test_missing_data_directory_is_reported(run_command, monkeypatch):
    monkeypatch.delenv("DEAP_WN_DATA")
    with pytest.raises(SystemExit, match="Set the environment variable DEAP_WN_DATA"):
        run_command()
