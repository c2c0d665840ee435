"""Proofs of shape constraints, checked against dense sampling and sympy's derivatives."""

import math
import random

import numpy as np
import pytest
import sympy
from deap import gp
from hypothesis import given, settings
from hypothesis import strategies as st

import deap_wn as wn
from deap_wn.machine.encoding import get_codec
from deap_wn.machine.programs import Programs
from deap_wn.machine.proofs import VALUE, Claim, find_unverified_point
from deap_wn.machine.tokens import Input
from deap_wn.primitives.slope_rules import SLOPES
from deap_wn.primitives.table import BUILT_INS, OPCODES

INCREASING = Claim(0, 1.0, 0.0)
DECREASING = Claim(0, -1.0, 0.0)
NONNEGATIVE = Claim(VALUE, 1.0, 0.0)


def is_proved(tokens, box, claim):
    box = np.array(box, dtype=float).reshape(2, -1)
    return find_unverified_point(Programs.from_tokens([tokens], keep_intermediates=True), box, claim) is None


def parse_formula(text):
    return wn.Model.from_text(text, ["x", "z"]).tokens


def sample_lines(tokens, box, column, rng, line_count=12):
    """Return the values and difference quotients on lines along input ``column``. Some lines are edges of ``box``."""
    low, high = box
    starts = low + (high - low) * np.clip(rng.uniform(-0.5, 1.5, (line_count, len(low))), 0, 1)
    points = np.repeat(np.clip(starts, low, high)[:, None], 201, axis=1)
    coordinates = np.linspace(*box[:, column], 201)
    points[..., column] = coordinates
    values = Programs.from_tokens([tokens]).predict(points.reshape(-1, len(low))).reshape(line_count, -1)
    with np.errstate(all="ignore"):
        return values, np.diff(values) / np.diff(coordinates)


def assert_no_false_proof(tokens, box, column, rng):
    """Assert that no limit is proved which a sample violates."""
    values, slopes = sample_lines(tokens, box, column, rng)
    for quantity, samples in ((VALUE, values), (column, slopes)):
        for sign in (1.0, -1.0):
            if np.isfinite(values).all():
                worst = (sign * samples).min()
                limit = worst + 1e-6 * (1 + abs(worst) + abs(values).max())
            else:
                limit = -1e200
            assert not is_proved(tokens, box, Claim(quantity, sign, sign * limit)), (tokens, box, quantity, sign)


def draw_box(rng, input_count):
    """Return a box whose endpoints are often integers, where kinks, steps and domain boundaries lie."""
    low = rng.uniform(-2, 2, input_count)
    width = rng.choice([0.05, 0.5, 1, 3], input_count)
    low = np.where(rng.random(input_count) < 0.4, low.round(), low)
    return np.array([low, low + width])


def test_every_primitive_has_slope_rule():
    assert set(SLOPES) == {operation.label for operation in OPCODES}


@pytest.mark.parametrize("operation", BUILT_INS.values(), ids=str)
def test_false_claims_about_primitives_are_not_proved(operation):
    rng = np.random.default_rng(0)
    for _ in range(25):
        arguments = [Input(k) if rng.random() < 0.8 else float(rng.integers(-2, 4)) for k in range(operation.arity)]
        assert_no_false_proof(
            (operation, *arguments), draw_box(rng, operation.arity), int(rng.integers(operation.arity)), rng
        )


def leaky_relu(a):
    return a if a > 0 else 0.1 * a


def sawtooth(a, b):
    return a - 1 if a > b else a


def protected_sqrt(a):
    return math.sqrt(a) if a >= 0 else -1.0


def protected_division(a, b):
    return a / b if abs(b) > 0.1 else 1.0


def create_pset(*functions):
    pset = wn.primitive_set(2, "add sub mul div abs max min floor sign psqrt square exp sin".split(), constants=(-2, 2))
    for function in functions:
        pset.addPrimitive(function, function.__code__.co_argcount)
    return pset


NONSMOOTH_PSET = create_pset(leaky_relu, sawtooth, protected_sqrt, protected_division)
SMOOTH_PSET = wn.primitive_set(
    2, "add sub mul div square cube exp log sqrt sin cos tanh atan".split(), constants=(-2, 2)
)


def draw_tree(pset, seed):
    random.seed(seed)
    return get_codec(pset).to_tokens(gp.PrimitiveTree(gp.genHalfAndHalf(pset, 1, 3)))


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.integers(0, 2**32 - 1))
def test_false_claims_about_nonsmooth_trees_are_not_proved(seed):
    rng = np.random.default_rng(seed)
    assert_no_false_proof(draw_tree(NONSMOOTH_PSET, seed), draw_box(rng, 2), 0, rng)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 2**32 - 1))
def test_proved_minimum_slope_matches_sympy(seed):
    rng = np.random.default_rng(seed)
    tokens = draw_tree(SMOOTH_PSET, seed)
    low = rng.uniform(0.2, 2, 2)
    box = np.array([low, low + 0.05])
    expression = wn.Model.from_tokens(tokens, ["x", "z"]).sympy()
    symbols = {symbol.name: symbol for symbol in expression.free_symbols}
    if "x" in symbols and is_proved(tokens, box, Claim(0, 1.0, -1e3)):
        slope = sympy.lambdify([symbols["x"], symbols.get("z", sympy.Dummy())], expression.diff(symbols["x"]))
        min_slope = np.min(slope(*np.meshgrid(*np.linspace(*box, 40).T)))
        assert not is_proved(tokens, box, Claim(0, 1.0, min_slope + 1e-6 * (1 + abs(min_slope))))
        assert is_proved(tokens, box, Claim(0, 1.0, min_slope - 0.05 * (1 + abs(min_slope))))


@pytest.mark.parametrize(
    "text, low, high, claim",
    [
        ("x**2", 0, 1, INCREASING), ("x**2", -1, 0, DECREASING), ("x*x", -1, 2, NONNEGATIVE),
        ("x*x*x", -1, 2, INCREASING), ("x - x*x", 0, 1, NONNEGATIVE), ("x + sin(x)", 0, 50, INCREASING),
        ("sqrt(x)", 0, 1, INCREASING), ("x**0.3", 0, 1, INCREASING), ("x**1.5*z", 0, 1, INCREASING),
        ("abs(x)", 0, 1, INCREASING), ("max(0, x) + floor(x) + sign(x)", -3, 3, INCREASING),
        ("x*x - x + 0.2501", 0, 1, NONNEGATIVE), ("x/(1 + x)", 0, 100, INCREASING), ("x*exp(-x)", 1.01, 9, DECREASING),
        ("x + floor(z)*sin(z)", -5, 5, INCREASING), ("asin(x)", -1, 1, INCREASING), ("3", 0, 1, DECREASING),
    ],
)  # fmt: skip
def test_true_claims_are_proved_even_with_zero_margin(text, low, high, claim):
    assert is_proved(parse_formula(text), [[low, low], [high, high]], claim)


@pytest.mark.parametrize(
    "text",
    ["x - floor(x)", "x - 1e-9*sign(x - 0.3)", "-1/(x - 0.3)", "tan(x)", "x + 1e-6*exp(-1e14*(x - 0.3)**2)", "log(x)"],
)
def test_narrow_decrease_or_pole_prevents_proof(text):
    assert not is_proved(parse_formula(text), [[0, 0], [2, 2]], INCREASING)


def test_proof_covers_traced_but_not_untraced_functions():
    def unit_jump(a):
        return a + 1 if a > 0.3 else a

    def untraceable(a):
        return float(str(a))

    pset = create_pset(unit_jump, untraceable)
    name = pset.arguments[0]
    traced, untraced = (get_codec(pset).to_tokens(wn.parse(f"{f}({name})", pset)) for f in ("unit_jump", "untraceable"))
    box = [[0, 0], [1, 1]]
    assert is_proved(traced, box, INCREASING)
    assert not is_proved(untraced, box, INCREASING) and not is_proved(untraced, box, Claim(VALUE, 1.0, -10.0))
