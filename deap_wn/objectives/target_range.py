"""`TargetRange`: how far a formula exceeds the range of the targets near the training rows."""

import numpy as np

from ..fitting.dataset import Dataset
from ..fitting.noise_kinds import WIDE_RANGE_RATIO
from ..fitting.proximity import compute_column_ranks
from ..formulas.extrapolation import ExtrapolationRegion
from ..machine.programs import Programs

MAX_PENALTY_ROW_COUNT = 20_000
"""The size of the sample on which the penalties analyze a larger data set."""
MIN_TREND_CORRELATION = 0.9
"""The target counts as monotonic in an input if the magnitude of their rank correlation exceeds this."""


def _has_monotonic_trend(X: np.ndarray, y: np.ndarray) -> bool:
    """Return whether ``y`` is monotonic in some input, up to noise, by Spearman's correlation."""
    # scipy.stats is slow to import.
    centered = compute_column_ranks(np.column_stack([X, y])) - float(len(y))
    norms = np.linalg.norm(centered, axis=0)
    return bool((abs(centered[:, -1] @ centered[:, :-1]) > MIN_TREND_CORRELATION * norms[:-1] * norms[-1]).any())


def _find_log_threshold(y: np.ndarray) -> float | None:
    """Return the magnitude above which ``y`` is compared on a log scale, or None unless it spans many decades."""
    magnitudes = abs(y[y != 0])
    low, median, high = np.quantile(magnitudes, [0.1, 0.5, 0.9]) if len(magnitudes) else (0.0, 0.0, 0.0)
    return median if high / WIDE_RANGE_RATIO > low else None


class TargetRange:
    """The range of the targets, and the region in which predictions are compared with it.

    Attributes
    ----------
    region : ExtrapolationRegion
    has_monotonic_trend : bool
        Whether the target is monotonic in some input.
    """

    def __init__(self, data: Dataset) -> None:
        sample = data.sample(MAX_PENALTY_ROW_COUNT)
        self.region = ExtrapolationRegion(sample.X, data.box)
        self.has_monotonic_trend = _has_monotonic_trend(sample.X, sample.y)
        self._log_threshold = _find_log_threshold(sample.y)
        self.low, self.high = self._transform_values(np.array([data.y.min(), data.y.max()]))
        # Far from the rows in a user's domain, linear or quadratic growth beyond the target range is legitimate.
        self._probe_scales = ((self.high - self.low) or 1.0) * (1 + 2 * self.region.probe_distances) ** 2

    def _transform_values(self, values: np.ndarray) -> np.ndarray:
        """Compress a target that spans many decades, where a correct power law far exceeds its range near the rows."""
        return values if self._log_threshold is None else np.arcsinh(values / self._log_threshold)

    @np.errstate(all="ignore")
    def compute_overshoot(self, programs: Programs) -> np.ndarray:
        """Return how far each tree exceeds the target range on the probes, in widths of that range, up to 1e6."""
        values = self._transform_values(programs.predict(self.region.probes))
        values -= (self.high + self.low) / 2
        excess = np.abs(values, out=values)
        excess -= (self.high - self.low) / 2
        excess /= self._probe_scales
        return np.fmin(excess.max(axis=1, initial=0.0), 1e6)
