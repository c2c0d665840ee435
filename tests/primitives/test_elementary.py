import math
import os
import pickle
import subprocess
import sys

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_array_equal

MAX_ULPS = {"exp": 1, "log": 1, "sin": 2, "cos": 2, "tanh": 3, "floor": 0}
PROGRAM = """
import pickle, sys, deap_wn as wn
names, x = pickle.load(sys.stdin.buffer)
pset = wn.primitive_set(1, [*names, "div"])
trees = [wn.parse(f"{name}({argument})", pset) for argument in ("x0", "div(x0, 0.0)") for name in names]
pickle.dump(wn.predict(trees, pset, x).reshape(2, len(names), -1), sys.stdout.buffer)
"""

rng = np.random.default_rng(0)
EDGE_CASES = np.array([0.0, 5e-324, 2.0**-1022, 0.5, 0.5**0.5, 1.0, 2**0.5, 709.782712893384, 745.13, 2.0**26, 2.0**52])
# The first two are among the floats that are nearest to a multiple of pi / 2.
NEAR_ZEROS = np.r_[45.553093477052, 14461176.67027838, np.floor(2 ** rng.uniform(0, 44, 1000)) * math.pi / 2]
X = np.concatenate([
    NEAR_ZEROS, EDGE_CASES, -EDGE_CASES, np.nextafter(EDGE_CASES, np.inf), np.nextafter(EDGE_CASES, -np.inf),
    [sys.float_info.max],
    *(rng.normal(size=10_000) * scale for scale in (1e-3, 1, 10, 300, 1e6, 6e7, 4e12)),
    np.exp(rng.uniform(-745, 709, 20_000)), 1 + rng.normal(size=2000) * 1e-4, np.arange(5000) * math.pi / 2,
])  # fmt: skip


@pytest.fixture(scope="module", params=[{}, {"NUMBA_CPU_NAME": "generic"}], ids=["native", "generic"])
def values(request):
    """Each function's values on `X` and on ``X / 0``. The generic x86 processor has no fused multiply-add."""
    pickled_input = pickle.dumps((list(MAX_ULPS), X))
    environment = os.environ | request.param
    pickled_output = subprocess.check_output([sys.executable, "-c", PROGRAM], input=pickled_input, env=environment)
    return dict(zip(MAX_ULPS, pickle.loads(pickled_output).swapaxes(0, 1)))


def assert_within_ulps(ulps, actual, expected):
    is_finite = np.isfinite(expected)
    assert_array_equal(actual[~is_finite], expected[~is_finite])
    assert np.all(
        np.abs(actual[is_finite] - expected[is_finite]) <= ulps * np.array([*map(math.ulp, expected[is_finite])])
    )


@pytest.mark.parametrize("name", MAX_ULPS)
def test_vector_functions_meet_documented_accuracy(values, name):
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(np.array([X, X / 0], np.longdouble)).astype(float)
    assert_within_ulps(MAX_ULPS[name], values[name], expected)


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_sin_and_cos_are_accurate_near_their_zeros(values, name):
    with mpmath.workprec(200):
        expected = np.array([float(getattr(mpmath, name)(x)) for x in NEAR_ZEROS])
    assert_within_ulps(MAX_ULPS[name], values[name][0, : len(expected)], expected)


def test_values_that_trigger_protections_are_exact(values):
    points = {"sin": (0, 0), "cos": (0, 1), "exp": (0, 1), "log": (1, 0), "tanh": (0, 0)}
    assert all(set(values[name][0, x == X]) == {y} for name, (x, y) in points.items())
    assert_array_equal(np.signbit(values["floor"][0]), np.signbit(X))
