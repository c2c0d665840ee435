import numpy as np
import pytest

import deap_wn as wn
from deap_wn.fitting.dataset import Dataset
from deap_wn.fitting.least_squares import Fitter
from deap_wn.formulas.protection import protect_formula
from deap_wn.machine.intervals import compute_all_bounds, compute_bounds
from deap_wn.machine.programs import Programs
from deap_wn.objectives.guard import may_have_poles
from tests.support import generate_random_trees

BOX = np.array([[-3.0, 1.0, 0.0], [2.2, 3.0, 6.0]])
THURBER = "1/(1 + 0.966*x + 0.398*x**2 + 0.0497*x**3)"


def parse_formula(text):
    return wn.Model.from_text(text, "xyz").tokens


@pytest.mark.parametrize(
    "text",
    [THURBER, "log(x*x - x + 0.3)", "1/(1.5 + sin(z) + cos(z))", "sqrt(x*x + y*y - x*y*cos(z))", "asin(y/(y + 1))"],
)
def test_pole_free_formula_with_repeated_input_is_bounded(text):
    values = Programs.from_tokens([parse_formula(text)]).predict(np.random.default_rng(0).uniform(*BOX, (10_000, 3)))
    low, high = compute_bounds(parse_formula(text), *BOX)
    assert low <= values.min() and values.max() <= high


@pytest.mark.parametrize(
    "text", ["1/(x*x - x + 0.25)", "1/(x*x - x + 0.2499)", "1/(y*y - x*x)", "sqrt(x*x - x)", f"{THURBER} + 1/(z - 1)"]
)
def test_true_pole_is_always_reported(text):
    assert may_have_poles(Programs.from_tokens([parse_formula(text)]), BOX)[0]


def test_bounds_of_random_trees_enclose_values():
    pset = wn.primitive_set(2, "add sub mul div sqrt log cos".split(), constants=(-2, 2))
    trees = generate_random_trees(pset, 0, count=2000, height=4)
    box = np.array([[0.5, -1.0], [2.0, 1.5]])
    programs = Programs.from_tokens([wn.Model(tree, pset).tokens for tree in trees])
    values = programs.predict(np.random.default_rng(0).uniform(*box, (500, 2)))
    low, high = compute_all_bounds(programs, box)
    is_proved = np.isfinite(low)
    assert is_proved.sum() > 200
    assert (low - 1e-9 <= values.T)[:, is_proved].all()
    assert (high + 1e-9 >= values.T)[:, is_proved].all()


def test_division_cut_off_near_zero_counts_as_pole():
    pset = wn.primitive_set(1, ["add", "mul"], names=["x"])
    pset.addPrimitive(lambda a, b: a / b if abs(b) > 0.01 else 1.0, 2, name="over")
    guard = wn.PoleGuard(pset, [0.0, 1.0])
    assert not guard(wn.parse("over(1, x*x + -1*x + 0.25)", pset)) and guard(wn.parse("over(1, x*x + -1*x + 1)", pset))


def test_rational_formula_is_fitted_under_guard_and_protected():
    X = np.linspace(*BOX, 40)
    y = Programs.from_tokens([parse_formula(THURBER)]).predict(X)[0]
    programs = Programs.from_tokens([parse_formula(THURBER.replace("66", "5"))], True)
    assert Fitter(Dataset(X, y), guarded=True).fit(programs, np.array([[0]]), 30, tolerance=0)[0][0] < 1e-15
    protected_program = Programs.from_tokens([protect_formula(parse_formula(THURBER), X, normalized_error=0.5)])
    assert (protected_program.predict(X)[0] == y).all() and not may_have_poles(protected_program, 100 * BOX)[0]
