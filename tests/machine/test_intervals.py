import math

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import deap_wn as wn
from deap_wn.machine.intervals import compute_bounds
from deap_wn.machine.programs import Programs
from deap_wn.machine.tokens import Input
from deap_wn.primitives.table import BUILT_INS

SPECIAL_VALUES = [
    0.0, 1.0, -1.0, 2.0, -2.0, 3.0, 0.5, 1e-6, -1e-6, 1e-7, math.pi / 2, math.pi, 1e-300, 700.0, 1e15, -1e200
]  # fmt: skip
intervals = st.lists(st.sampled_from(SPECIAL_VALUES) | st.floats(-10, 10), min_size=2, max_size=2).map(sorted)


@settings(max_examples=150)
@given(st.lists(intervals | intervals.map(lambda pair: pair[:1] * 2), min_size=3, max_size=3))
def test_interval_rules_enclose_their_primitives(box):
    axes = [np.unique(np.clip([*np.linspace(low, high, 9), *SPECIAL_VALUES], low, high)) for low, high in box]
    X = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 3)
    trees = [(operation, *map(Input, range(operation.arity))) for operation in BUILT_INS.values()]
    for tree, values in zip(trees, Programs.from_tokens(trees).predict(X)):
        lower, upper = compute_bounds(tree, *np.transpose(box))
        if not math.isnan(lower):
            assert lower - 1e-13 * abs(lower) <= values.min() and values.max() <= upper + 1e-13 * abs(upper), tree


@settings(max_examples=100)
@given(st.integers(-(10**15), 10**15) | st.integers(-1000, 1000))
def test_tangent_poles_are_detected_despite_rounding(k):
    with mpmath.workdps(50):
        pole = (k + mpmath.mpf(0.5)) * mpmath.pi
        box = sorted([float(pole), math.nextafter(float(pole), math.inf if pole > float(pole) else -math.inf)])
    assert np.isnan(wn.Model.from_text("tan(x)", "x").bounds(*box)).all()


def test_untraced_primitive_bounds_are_estimated_but_not_proven():
    pset = wn.primitive_set(1, names=["x"])
    pset.addPrimitive(lambda a, b: round(a / b, 9) if b else 1.0, 2, name="over")
    for text in ("over(1, x - 0.3)", "sin(over(1, x*x - 0.3))"):
        model = wn.Model(wn.parse(text, pset), pset)
        assert np.isnan(model.bounds(0, 1)).all()
        assert np.isfinite(compute_bounds(model.tokens, np.zeros(1), np.ones(1))).all()
    assert wn.Model(wn.parse("x*over(1, 1 + over(6, 2))", pset), pset).bounds(0, 1) == (0, 0.25)


def test_inverted_box_raises():
    with pytest.raises(ValueError, match="at most high"):
        wn.Model.from_text("1/x", "x").bounds(1, -1)
