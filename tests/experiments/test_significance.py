import pytest

from deap_wn.experiments.significance import (
    apply_bonferroni_correction,
    compute_mann_whitney_p_value,
    format_significance_stars,
)


def test_mann_whitney_p_value_is_one_sided():
    assert compute_mann_whitney_p_value([1, 2, 3], [4, 5, 6]) == pytest.approx(1 / 20)  # one of the C(6, 3) orders
    assert compute_mann_whitney_p_value([4, 5, 6], [1, 2, 3]) == 1


def test_significance_stars_and_bonferroni_correction():
    assert [format_significance_stars(p) for p in (0.05, 0.04, 0.009, 0.0009)] == ["", "*", "**", "***"]
    assert [apply_bonferroni_correction(p, 4) for p in (0.01, 0.5)] == [0.04, 1]
