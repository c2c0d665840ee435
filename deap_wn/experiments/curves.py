"""The ten target functions of the Worst Neighbors thesis (Table 4.1), and their noisy data sets."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

TEST_ROW_COUNT = 1000


class Sample(NamedTuple):
    """Inputs `X` of shape (rows, inputs) and targets `y` of shape (rows,)."""

    X: np.ndarray
    y: np.ndarray


class CurveData(NamedTuple):
    """The four data sets of one run. All but `extrapolation` lie in the curve's interval."""

    train: Sample
    validation: Sample
    interpolation: Sample
    extrapolation: Sample


@dataclass(frozen=True)
class Curve:
    """A function of one input, sampled at `row_count` points of [`low`, `high`] and defined from `domain_min`."""

    function: Callable[[np.ndarray], np.ndarray]
    low: float = -1.0
    high: float = 1.0
    row_count: int = 20
    domain_min: float = -np.inf

    @property
    def domain(self) -> tuple[float, float]:
        """The interval with the same centre and twice the width, clipped below at `domain_min`."""
        margin = (self.high - self.low) / 2
        return max(self.low - margin, self.domain_min), self.high + margin


def _keijzer(x: np.ndarray) -> np.ndarray:
    return 0.3 * x * np.sin(2 * np.pi * x)


CURVES: dict[str, Curve] = {
    "Keijzer-1": Curve(_keijzer),
    "Keijzer-2": Curve(_keijzer, low=-2.0, high=2.0, row_count=40),
    "Koza-1": Curve(lambda x: x**4 + x**3 + x**2 + x),
    "Koza-2": Curve(lambda x: x**5 - 2 * x**3 + x),
    "Koza-3": Curve(lambda x: x**6 - 2 * x**4 + x**2),
    "Nguyen-3": Curve(lambda x: x**5 + x**4 + x**3 + x**2 + x),
    "Nguyen-4": Curve(lambda x: x**6 + x**5 + x**4 + x**3 + x**2 + x),
    "Nguyen-5": Curve(lambda x: np.sin(x**2) * np.cos(x) - 1),
    "Nguyen-6": Curve(lambda x: np.sin(x) + np.sin(x + x**2)),
    "Nguyen-8": Curve(np.sqrt, low=0.0, high=4.0, domain_min=0.0),
}


def draw(name: str, seed: int, noise: float = 0.1) -> CurveData:
    """Draw the training, validation, interpolation and extrapolation sets of one run.

    Parameters
    ----------
    name : str
        A key of `CURVES`.
    seed : int
        Fixes the points and the noise. The points do not depend on `noise`.
    noise : float, default=0.1
        The standard deviation of the Gaussian noise on all four sets, as a fraction of the range of
        the noise-free training targets.

    Returns
    -------
    CurveData
        Four ``(X, y)`` pairs, each `X` of shape (rows, 1). The two test sets have 1,000 rows.
    """
    if name not in CURVES:
        raise ValueError(f"Unknown curve {name!r}; choose from {', '.join(CURVES)}.")
    if not noise >= 0:
        raise ValueError(f"noise must be at least 0, not {noise!r}.")
    curve = CURVES[name]
    rng = np.random.default_rng(seed)
    points = [rng.uniform(curve.low, curve.high, count) for count in (curve.row_count, curve.row_count, TEST_ROW_COUNT)]
    points.append(_draw_extrapolation_points(curve, rng))
    noise_std = noise * np.ptp(curve.function(points[0]))
    return CurveData(*(Sample(x[:, None], rng.normal(curve.function(x), noise_std)) for x in points))


def _draw_extrapolation_points(curve: Curve, rng: np.random.Generator) -> np.ndarray:
    """Draw uniformly from the curve's domain, excluding its training interval."""
    start, end = curve.domain
    width = curve.high - curve.low
    x = rng.uniform(start, end - width, TEST_ROW_COUNT)
    return np.where(x < curve.low, x, x + width)
