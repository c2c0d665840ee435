import numpy as np
import pytest

from deap_wn.experiments.curves import CURVES, draw


@pytest.mark.parametrize("name", CURVES)
def test_data_sets_have_thesis_sizes_and_bounds(name):
    curve = CURVES[name]
    data = draw(name, seed=0)
    row_count = 40 if name == "Keijzer-2" else 20
    assert [sample.X.shape for sample in data] == [(row_count, 1), (row_count, 1), (1000, 1), (1000, 1)]
    for X, _ in data[:3]:
        assert curve.low <= X.min() and X.max() <= curve.high
    X, y = data.extrapolation
    assert np.all((curve.low > X) | (curve.high <= X)) and np.isfinite(y).all()
    expected_bounds = {"Keijzer-2": (-4, 4), "Nguyen-8": (4, 6)}.get(name, (-2, 2))
    assert (X.min(), X.max()) == pytest.approx(expected_bounds, abs=0.05)


def test_square_root_domain_starts_at_zero():
    assert CURVES["Nguyen-8"].domain == (0, 6)


def test_noise_std_is_fraction_of_training_range():
    clean, noisy = draw("Nguyen-4", 1, noise=0), draw("Nguyen-4", 1, noise=0.2)
    for exact, sample in zip(clean[2:], noisy[2:]):
        assert np.std(sample.y - exact.y) == pytest.approx(0.2 * np.ptp(clean.train.y), rel=0.1)


def test_seed_determines_data():
    np.testing.assert_array_equal(draw("Koza-1", 1).train.y, draw("Koza-1", 1).train.y)
    assert not np.array_equal(draw("Koza-1", 1).train.X, draw("Koza-1", 2).train.X)


def test_invalid_arguments_raise_descriptive_errors():
    with pytest.raises(ValueError, match="Keijzer-1"):
        draw("Koza-9", 0)
    with pytest.raises(ValueError, match="noise"):
        draw("Koza-1", 0, noise=-1)
