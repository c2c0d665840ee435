import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import least_squares

import deap_wn as wn
from deap_wn.fitting.dataset import Dataset
from deap_wn.fitting.least_squares import Fitter
from deap_wn.machine.interpreter import CONSTANT
from deap_wn.machine.programs import Programs
from deap_wn.primitives.table import PUBLIC_BUILT_INS
from tests.support import generate_random_trees

x = np.linspace(0.2, 0.8, 300)
OPERATIONS = list(PUBLIC_BUILT_INS.values())
SMOOTH_OPERATIONS = [
    operation
    for operation in OPERATIONS
    if operation.partials.__name__ != "_get_zero_partials" and operation.name != "if_then_else"
]


def fit_formulas(formulas, y, max_steps, weights=None, box=None, **options):
    """Return the loss, the linear weights and the nonlinear constants."""
    trees = [formula if isinstance(formula, tuple) else wn.Model.from_text(formula, "x").tokens for formula in formulas]
    programs = Programs.from_tokens(trees, True)
    is_constant = programs.symbols == CONSTANT
    fitter = Fitter(Dataset(x[:, None], y, weights, box), box is not None)
    losses, linear = fitter.fit(programs, np.arange(len(formulas))[None], max_steps, tolerance=1e-14, **options)
    return losses[0], linear[0], programs.values[:-1][is_constant]


@pytest.mark.parametrize(
    "operation, argument_index",
    [(operation, i) for operation in SMOOTH_OPERATIONS for i in range(operation.arity)],
    ids=repr,
)
def test_each_derivative_gives_convergence_in_few_steps(operation, argument_index):
    def format_formula(p):
        arguments = ["x", "(1 - x)", "(x + 1)"][: operation.arity]
        arguments[argument_index] += f"*{p}"
        return f"{operation.name}({', '.join(arguments)})"

    y = wn.Model.from_text(format_formula(0.9), "x").predict(x)
    assert fit_formulas([format_formula(0.95)], y, 6, linear=False)[0] < 1e-18


def test_weighted_variable_projection_matches_scipy():
    rng = np.random.default_rng(0)
    y = 1 + 2 * np.sin(9 * x) + 3 * np.exp(-4 * x) + rng.normal(0, 0.05, 300)
    weights = rng.uniform(0.5, 2, 300)
    loss, linear, nonlinear = fit_formulas(["sin(8.5*x)", "exp(-3*x)"], y, 50, weights)

    def compute_residuals(p):
        return (p[0] + p[1] * np.sin(p[3] * x) + p[2] * np.exp(p[4] * x) - y) * np.sqrt(weights / weights.sum())

    reference = least_squares(compute_residuals, [1, 2, 3, 9, -4], xtol=1e-14, ftol=1e-14)
    assert loss == pytest.approx(2 * reference.cost, rel=1e-9)
    assert_allclose([*linear, *nonlinear], reference.x, rtol=1e-4)


def test_collinear_trees_get_zero_weights():
    loss, linear, _ = fit_formulas(["x", "x + x", "3"], 2 * x + 1, 0)
    assert loss < 1e-28
    assert_allclose(linear, [1, 2, 0, 0], atol=1e-12)


def test_guard_keeps_pole_outside_box():
    y = 1 / (x - 0.1)
    assert fit_formulas(["1/(x + 0.3)"], y, 40)[2][1] == pytest.approx(-0.1)
    assert 0 < fit_formulas(["1/(x + 0.3)"], y, 40, box=np.array([[0.0], [1.0]]))[2][1] < 0.3


def test_constants_inside_user_primitive_are_fitted():
    pset = wn.primitive_set(1, names=["x"])
    pset.addPrimitive(lambda a: a / (1 + abs(a)), 1, name="soft")
    tokens = wn.Model(wn.parse("soft(2*x)", pset), pset).tokens
    assert fit_formulas([tokens], 5 * x / (1 + 5 * x), 20)[2][0] == pytest.approx(5)


@given(st.integers(0, 2**32), st.sampled_from(OPERATIONS))
def test_interval_bounds_enclose_all_values_in_box(seed, operation):
    rng = np.random.default_rng(seed)
    pset = wn.primitive_set(2, ["add", "mul", "sin", operation.name], constants=(-2, 2))
    low, high = np.sort(rng.uniform(-3, 3, (2, 2)), axis=0)
    X = np.vstack([low, high, rng.uniform(low, high, (300, 2))])
    for tree in generate_random_trees(pset, seed, count=8, height=2):
        model = wn.Model(tree, pset)
        lower, upper = model.bounds(low, high)
        values = model.predict(X)
        tolerance = 1e-12 * max(abs(lower), abs(upper), 1)
        assert np.isnan(lower) or (lower - tolerance <= values.min() and values.max() <= upper + tolerance)


def test_bounds_detect_poles_and_accept_nonzero_divisors():
    for text in ("1/(x - 0.3)", "sin(pdiv(1, x))", "tan(2*x)", "log(x)", "sqrt(x - 0.1)"):
        assert np.isnan(wn.Model.from_text(text, "x").bounds(0, 1)).all()
    assert wn.Model.from_text("1/(x*x - x + 0.3)", "x").bounds(0, 1) == pytest.approx((1 / 0.3, 20), rel=0.1)
