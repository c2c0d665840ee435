import itertools
import math
import random

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist
from sklearn.linear_model import LinearRegression

import deap_wn as wn
from deap_wn.machine.encoding import get_codec
from deap_wn.objectives.neighbors import _find_default_pairs
from deap_wn.objectives.partitions import draw_partitions
from deap_wn.objectives.wn import SegmentSet
from deap_wn.objectives.wn_objective import WNScorer
from tests.support import generate_random_trees

SEEDS = st.integers(0, 2**32)
RNG = np.random.default_rng(0)
GRID = np.array(list(itertools.product(np.linspace(0, 10, 60), np.linspace(0, 10, 5))))
DATASETS = {
    "grid": GRID,
    "clusters": RNG.uniform(0, 10, (12, 3)).repeat(30, axis=0) + RNG.normal(0, 0.03, (360, 3)),
    "duplicates": RNG.uniform(0, 10, (40, 2)).repeat(6, axis=0),
    "near duplicates": RNG.uniform(0, 10, (40, 2)).repeat(6, axis=0) + RNG.normal(0, 1e-13, (240, 2)),
    "one input": RNG.uniform(0, 10, (30, 1)).repeat(3, axis=0) + RNG.normal(0, 1e-13, (90, 1)),
    "many rows": RNG.uniform(0, 10, (50_000, 2)),
}


def sinusoid(X):
    return np.sin(5 * X[:, 0]) * np.cos(X[:, -1])


def compute_reference_angle(f, p, q, partition):
    """Evaluate equation 3.2 of the thesis directly, in its notation."""

    def phi(x):
        return np.append(x, f(x[None]))

    points = [phi((1 - s) * p + s * q) for s in partition]
    v = phi(q) - phi(p)
    subchords = np.diff(points, axis=0)
    return max(math.acos(min(1, v @ u / (np.linalg.norm(v) * np.linalg.norm(u)))) for u in subchords)


@given(SEEDS, st.sampled_from(["random", "semi-uniform", "uniform"]), st.sampled_from([np.max, np.mean]))
def test_univariate_score_matches_equation_3_2(seed, partition, aggregate):
    t = np.random.default_rng(seed).uniform(-2, 2, (12, 1))
    partitions = draw_partitions(partition, 11, 25, np.random.default_rng(1))
    ordered = np.sort(t, axis=0)
    expected = aggregate(
        [compute_reference_angle(sinusoid, *segment) for segment in zip(ordered, ordered[1:], partitions)]
    )
    options = {"points": 25, "partition": partition, "aggregate": aggregate.__name__, "rng": 1}
    assert wn.wn_score(sinusoid, t, scale=False, **options) == pytest.approx(expected, abs=1e-7)


@given(SEEDS, st.integers(1, 4), st.sampled_from([np.max, np.mean]))
def test_multivariate_score_matches_section_3_2_2(seed, k, aggregate):
    X = np.random.default_rng(seed).uniform(-2, 2, (10, 3))
    nearest = np.argsort(cdist(X, X))[:, 1 : k + 1]
    partition = np.linspace(0, 1, 10)
    expected = aggregate(
        [compute_reference_angle(sinusoid, X[i], X[j], partition) for i in range(10) for j in nearest[i]]
    )
    score = wn.wn_score(sinusoid, X, scale=False, neighbors=k, partition="uniform", aggregate=aggregate.__name__)
    assert score == pytest.approx(expected, abs=1e-7)


def test_partitions_match_section_3_1():
    kinds = ("uniform", "semi-uniform", "random", "jittered")
    uniform, semi_uniform, random_uniform, jittered = (
        draw_partitions(kind, 200, 6, np.random.default_rng(0)) for kind in kinds
    )
    for partitions in (uniform, semi_uniform, random_uniform, jittered):
        assert (partitions[:, [0, -1]] == [0, 1]).all() and (np.diff(partitions) > 0).all()
    assert_allclose(np.diff(uniform), 0.2)
    assert (np.floor(semi_uniform[:, 1:-1] * 4) == np.arange(4)).all()
    assert np.diff(random_uniform).min() < 0.01 and 0.04 < abs(jittered - uniform).max() <= 0.05
    assert wn.wn_score(sinusoid, GRID, points=2) == 0


@pytest.mark.parametrize("name", DATASETS)
def test_score_detects_injected_poles(name):
    X = DATASETS[name]
    y = X.sum(axis=1)
    for axis, fraction in itertools.product({0, X.shape[1] - 1}, (0.31, 0.62)):
        pole = X[:, axis].min() + fraction * np.ptp(X[:, axis])
        score = wn.wn_score(lambda Z, a=axis, p=pole: Z.sum(axis=1) + 1 / (Z[:, a] - p), X, y, rng=0)
        assert score > 1.5


def test_score_detects_peak_between_grid_levels():
    assert wn.wn_score(lambda Z: Z[:, 0] + 30 * np.exp(-4 * (Z[:, 1] - 6.25) ** 2) * (Z[:, 0] > 5), GRID, rng=0) > 1


@pytest.mark.parametrize("name", list(DATASETS)[:-1])
@pytest.mark.parametrize("offset, width", [(0, 1), (1.7e9, 1e4), (1.7e9, 0.1), (1.7e18, 1e12)])
@pytest.mark.parametrize("scale", [True, False])
def test_planes_score_zero(name, offset, width, scale):
    X = offset + width * DATASETS[name]
    slopes = np.array([3.0, -2.0, 0.5])[: DATASETS[name].shape[1]]
    for plane in (lambda Z: Z @ slopes + 1, lambda Z: (Z - offset) @ slopes):
        assert wn.wn_score(plane, X, plane(X), scale=scale, rng=0) < 1e-6


@pytest.mark.parametrize("name", list(DATASETS)[:-1])
@pytest.mark.parametrize("aggregate", ["max", "mean"])
def test_scaled_score_is_invariant_to_units(name, aggregate):
    X = DATASETS[name]
    factors = np.array([1e-6, 37.0, 1e5])[: X.shape[1]]
    box = np.array([[-3.0], [14.0]])
    expected = wn.wn_score(sinusoid, X, sinusoid(X), aggregate=aggregate, domain=box, rng=0)
    rescaled = wn.wn_score(
        lambda Z: 1e-9 * sinusoid(Z / factors - 5), (X + 5) * factors, 1e-9 * sinusoid(X),
        aggregate=aggregate, domain=(box + 5) * factors, rng=0,
    )  # fmt: skip
    assert rescaled == pytest.approx(expected, abs=1e-7)


def test_score_converges_to_ideal_score():
    t = np.linspace(-1, 2, 6)
    ideal = wn.ideal_wn_score(sinusoid, t, scale=False)
    gaps = [ideal - wn.wn_score(sinusoid, t, scale=False, points=points, rng=0) for points in (5, 50, 5000)]
    assert gaps[0] > gaps[1] > gaps[2] > -1e-7 and gaps[2] < 1e-3


def test_ideal_score_matches_closed_form():
    assert wn.ideal_wn_score(lambda X: X**2, [0, 1], scale=False) == pytest.approx(math.pi / 4)
    assert wn.ideal_wn_score(np.sin, [1, 1 + math.tau], scale=False, derivative=np.cos) == pytest.approx(math.pi / 4)


def test_domain_points_match_section_4_2():
    starts, ends, _ = wn.wn_angles(sinusoid, [0.0, 0.2, 1.0], scale=False, domain=(-1.2, 2))
    assert_allclose(np.unique([starts, ends]), [-1, -0.5, 0, 0.2, 1, 1.5, 2])


@pytest.mark.parametrize("input_count", [1, 3])
def test_score_detects_pole_outside_data_only_with_domain(input_count):
    X = np.random.default_rng(0).random((40, input_count))

    def predict_with_pole(Z):
        return Z[:, 0] + 0.05 / (Z[:, 0] - 1.4)

    assert wn.wn_score(predict_with_pole, X, rng=0) < 0.1
    assert wn.wn_score(predict_with_pole, X, domain=(0, 2), rng=0) > 1.5


@pytest.mark.parametrize("aggregate", ["max", "mean"])
def test_non_finite_model_scores_pi(aggregate):
    for non_finite in (np.nan, np.inf):
        model = lambda X, non_finite=non_finite: np.where(abs(X[:, 0] - 1.5) < 0.2, non_finite, 0)  # noqa: E731
        assert wn.wn_score(model, [0, 1, 2, 3], aggregate=aggregate) == math.pi


def test_binary_columns_are_held_fixed():
    X = np.column_stack([np.linspace(0, 1, 40), np.arange(40) % 2])
    assert wn.wn_score(lambda Z: Z[:, 0] + 5 * (Z[:, 1] > 0.5), X) < 1e-9


def test_segments_are_capped_and_include_the_spanning_tree():
    for input_count, options in itertools.product((1, 4), ({}, {"neighbors": 3}, {"domain": (-1e6, 1e6)})):
        assert 20 < len(wn.wn_angles(sinusoid, RNG.random((500, input_count)), max_segments=50, **options)[2]) <= 50
    points = RNG.random((60, 3))
    a, b = points[_find_default_pairs(points, 59).T]
    assert np.linalg.norm(a - b, axis=1).sum() == pytest.approx(minimum_spanning_tree(cdist(points, points)).sum())


@pytest.mark.filterwarnings("error")
def test_sklearn_model_receives_its_feature_names():
    frame = pd.DataFrame(GRID, columns=["a b", "c"])
    assert wn.wn_score(LinearRegression().fit(frame, sinusoid(GRID)).predict, frame) < 1e-9


def test_random_seed_determines_score():
    scores = [random.seed(seed) or wn.wn_score(sinusoid, GRID) for seed in (1, 1, 2)]
    assert scores[0] == scores[1] != scores[2]


@given(SEEDS, st.sampled_from(["max", "mean"]), st.sampled_from([3, 10, 300]))
def test_population_kernel_matches_wn_score(seed, aggregate, points):
    pset = wn.primitive_set(2, "add mul pdiv sin sqrt".split(), (-3, 3))
    X = DATASETS["duplicates"]
    trees = generate_random_trees(pset, seed, 5)
    options = {"partition": "uniform", "aggregate": aggregate, "points": points}
    scores = WNScorer(SegmentSet(X, sinusoid(X), RNG, **options))(get_codec(pset).to_programs(trees), seed)
    assert_allclose(scores, [wn.wn_score(wn.Model(tree, pset), X, sinusoid(X), **options) for tree in trees], atol=1e-9)


@pytest.mark.parametrize(
    "X, options, message",
    [
        ([1, 1, 1], {}, "two distinct"), ([1, np.inf], {}, "NaN or inf"), ([1, 2], {"y": [1]}, "lengths"),
        ([1, 2], {"points": 1}, "points"), ([1, 2], {"partition": "even"}, "partition"),
        ([1, 2], {"domain": (3, 0)}, "domain"), ([1, 2], {"neighbors": 0}, "neighbors"),
    ],
)  # fmt: skip
def test_invalid_input_raises_descriptive_error(X, options, message):
    with pytest.raises(ValueError, match=message):
        wn.wn_score(sinusoid, X, **options)
