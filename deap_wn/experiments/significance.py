"""Rank tests and significance levels for the studies."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import mannwhitneyu, wilcoxon

SIGNIFICANCE_LEVELS = (0.05, 0.01, 0.001)


def compute_mann_whitney_p_value(sample: ArrayLike, other: ArrayLike) -> float:
    """Return the p-value of the one-sided Mann-Whitney U test that `sample` is smaller than `other`."""
    return float(mannwhitneyu(sample, other, alternative="less").pvalue)


def compute_wilcoxon_p_value(differences: ArrayLike) -> float:
    """Return the p-value of the one-sided Wilcoxon signed-rank test that paired `differences` are positive."""
    return float(wilcoxon(differences, alternative="greater").pvalue) if np.any(differences) else 1.0


def apply_bonferroni_correction(p_value: float, test_count: int) -> float:
    """Return `p_value` with the Bonferroni correction for `test_count` comparisons."""
    return min(1.0, p_value * test_count)


def format_significance_stars(p_value: float) -> str:
    """Return one asterisk for each of `SIGNIFICANCE_LEVELS` that `p_value` is below."""
    return "*" * sum(p_value < level for level in SIGNIFICANCE_LEVELS)
