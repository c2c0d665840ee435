"""Models of how the noise grows with the target, and selection among them by penalised likelihood.

A *wide-range* target spans so many orders of magnitude that unweighted least squares fits only its largest values.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Literal, NamedTuple

import numpy as np

from .loss import MAD_TO_STD, Loss
from .losses import LOSSES, RelativeLoss
from .tangent import TangentModel

Phase = Literal["early", "search", "final"]
"""When the noise is estimated: early in the search, later in it, or for the final fit."""

MAX_SCALE_DEVIATIONS = 3.0
MAX_SCALE_RATIO = 3.0
"""A row's noise scale follows from its prediction, since weights that depend on the observed target bias a fit low.
The formula may be wrong, so the scale is at most this ratio, and `MAX_SCALE_DEVIATIONS` standard deviations of the
logarithmic residuals, below the scale that the observed target implies."""
WIDE_RANGE_RATIO = 1e4
"""The ratio of the 90% to the 10% quantile of the absolute targets above which a target is wide-range."""
FLOOR_QUANTILES = (0.02, 0.25, 0.5, 0.75)
"""The quantiles of the absolute targets that are tried as the floor of proportional noise."""
KIND_PENALTY = 6.0
"""The penalty for a non-additive kind, in twice the log-likelihood. Nearly equal weights are not worth the risk."""
KIND_PENALTY_PER_ROW = 0.15
NODE_PENALTY = 2.0
MIN_PROPORTIONAL_GAIN = 0.6
"""The minimum possible gain per row for proportional noise, which requires targets that span more than a decade. On a
narrower range it would help little to find a ground truth, and would increase the squared error if there is none."""
MAX_NORMALIZED_NOISE = 0.25
"""A formula explains the target if the noise is at most this fraction of the target's standard deviation. With a less
accurate formula, weights would only trade its fit of the large targets for that of the small ones."""
MAX_RELATIVE_NOISE = 0.5
"""Under proportional noise, a formula that explains the target also has at most this relative error."""
MAX_UNEXPLAINED_FRACTION = 0.5
"""For a wide-range target that no formula explains: the maximum noise, relative to the standard deviation of the
stabilised target, at which a formula's predictions still give the weights."""
ROUND_OFF = 1e-7
"""An error below this fraction of the target's standard deviation is round-off, and no evidence of noise."""
MAX_NOISE_TO_SMALL_TARGETS = 30.0
"""Noise above this multiple of the 10% quantile of the absolute targets is inconsistent with such small targets."""
MAX_COUNT = 1e6
"""Larger counts are not detected, since any target is nearly an integer multiple of a small enough unit."""
TRIMMED_FRACTION = 0.02
"""The likelihood of each kind ignores this fraction of the rows, with the largest residuals, as possible outliers."""


@dataclass(frozen=True)
class AdditiveNoise:
    """Noise with the same variance on every row, and the base class of the other kinds."""

    floor: float = 0.0
    """In the target's units: the magnitude below which the noise decreases no further."""

    @property
    def loss(self) -> Loss:
        return LOSSES["squared"]

    def compute_scales(self, values: np.ndarray) -> np.ndarray:
        """Return the standard deviation of the noise at ``values``, up to a common factor."""
        return np.ones_like(values)

    def stabilize_variance(self, values: np.ndarray) -> np.ndarray:
        """Apply the transform under which the noise is additive: the integral of the reciprocal noise scale."""
        return values

    @np.errstate(all="ignore")
    def estimate_sigma(self, y: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        """Return each row's noise scale; see `MAX_SCALE_RATIO`."""
        observed, predicted = self.compute_scales(y), self.compute_scales(predictions)
        log_ratios = np.nan_to_num(np.log(observed / predicted), posinf=0, neginf=0)
        log_std = MAD_TO_STD * np.median(abs(log_ratios - np.median(log_ratios)))
        max_ratio = MAX_SCALE_RATIO * np.exp(MAX_SCALE_DEVIATIONS * log_std)
        return np.fmin(np.fmax(predicted, observed / max_ratio), observed.max() * MAX_SCALE_RATIO)


@dataclass(frozen=True)
class ProportionalNoise(AdditiveNoise):
    @property
    def loss(self) -> Loss:
        return RelativeLoss(self.floor)

    def compute_scales(self, values: np.ndarray) -> np.ndarray:
        return self.loss.compute_noise_scales(values)

    def stabilize_variance(self, values: np.ndarray) -> np.ndarray:
        return np.arcsinh(values / (self.floor or np.finfo(float).tiny ** 0.5))


@dataclass(frozen=True)
class PoissonNoise(AdditiveNoise):
    """Poisson noise, stabilised by Anscombe's transform."""

    @classmethod
    def from_count_unit(cls, count_unit: float) -> PoissonNoise:
        return cls(3 / 8 * count_unit)

    @property
    def loss(self) -> Loss:
        return LOSSES["poisson"]

    def compute_scales(self, values: np.ndarray) -> np.ndarray:
        return np.sqrt(np.maximum(values, 0.0) + self.floor)

    def stabilize_variance(self, values: np.ndarray) -> np.ndarray:
        return 2 * self.compute_scales(values) + np.minimum(values, 0.0) / math.sqrt(self.floor)


def _find_count_unit(y: np.ndarray) -> float | None:
    """Return the value of one count, or None if the targets are not counts in any unit."""
    levels = np.unique(np.append(y, 0.0))
    if levels[0] < 0 or levels[-1] > MAX_COUNT * np.diff(levels).min():
        return None
    unit = levels[-1] / np.round(levels[-1] / np.diff(levels).min())
    return float(unit) if np.allclose(levels / unit, np.round(levels / unit), rtol=0, atol=0.01) else None


def find_plausible_kinds(y: np.ndarray, sqrt_weights: np.ndarray) -> list[AdditiveNoise]:
    """Return the kinds whose gain in likelihood could exceed their penalty on ``y``.

    An exact fit counts only under the first kind. That is additive or, for a wide-range target, has the lowest floor.
    """
    if not y.any():
        return [AdditiveNoise()]
    magnitudes = abs(y[y != 0])
    floors = np.unique(np.quantile(magnitudes, FLOOR_QUANTILES, method="higher"))
    candidates: list[AdditiveNoise] = [ProportionalNoise(floor) for floor in floors]
    if count_unit := _find_count_unit(y):
        candidates.append(PoissonNoise.from_count_unit(count_unit))
    kinds = []
    for kind in candidates:
        scales = kind.compute_scales(y)
        variances = np.square(scales / scales.max()).clip(1e-300)
        # The gain per row is at most the log ratio of the arithmetic to the geometric mean of the variances.
        max_gain = np.log(variances.mean()) - np.log(variances).mean()
        if max_gain > (MIN_PROPORTIONAL_GAIN if isinstance(kind, ProportionalNoise) else KIND_PENALTY_PER_ROW):
            kinds.append(kind)
    low, median, high = np.quantile(magnitudes * sqrt_weights[y != 0], [0.1, 0.5, 0.9])
    # Small targets alone do not imply a wide range: any smooth function has them where it crosses zero.
    is_wide_range = (
        high > WIDE_RANGE_RATIO * low and high > math.sqrt(WIDE_RANGE_RATIO) * median and 2 * len(magnitudes) > len(y)
    )
    return [*kinds, AdditiveNoise()] if is_wide_range else [AdditiveNoise(), *kinds]


def _is_wide_range(kinds: Sequence[AdditiveNoise]) -> bool:
    """Return whether ``kinds`` are the `find_plausible_kinds` of a wide-range target."""
    return len(kinds) > 1 and kinds[0] != AdditiveNoise()


def select_initial_kind(kinds: Sequence[AdditiveNoise], y: np.ndarray) -> tuple[AdditiveNoise, np.ndarray]:
    """Return the kind and the predictions to assume until a formula explains the target.

    For a wide-range target, the floor is the median magnitude. The small targets may be pure noise, and under a low
    floor, zero fits better than any formula that is not nearly correct.
    """
    predictions = np.where(y == 0, abs(y).max(), y)  # A zero may be a missing value, whose noise is unknown.
    if not _is_wide_range(kinds):
        return kinds[0], predictions
    return ProportionalNoise(np.quantile(abs(y[y != 0]), 0.5, method="higher")), predictions


class _Fit(NamedTuple):
    """A formula, refitted under a kind of noise."""

    kind: AdditiveNoise
    predictions: np.ndarray
    noise_std: float
    """The standard deviation of the stabilised residuals."""
    score: float
    """Minus twice the log-likelihood, plus the penalties."""
    is_exact: bool
    explains_target: bool
    unexplained_fraction: float


def _fit_kind(
    kind: AdditiveNoise, formula: TangentModel, y: np.ndarray, sqrt_weights: np.ndarray, is_used: np.ndarray
) -> _Fit:
    """Refit ``formula`` under ``kind``, and score it.

    The likelihood is Box and Cox's: Gaussian in the stabilised target, times the derivative of that transform.
    """
    predictions = formula.refit_predictions(y, sqrt_weights / kind.estimate_sigma(y, formula.values), is_used)[0]
    targets = kind.stabilize_variance(y)
    target_std = np.std(targets[is_used])
    row_count = np.count_nonzero(is_used)
    squares = np.sort(np.square((targets - kind.stabilize_variance(predictions)) * sqrt_weights)[is_used])
    kept_count = row_count - math.ceil(TRIMMED_FRACTION * row_count) or 1
    noise_std = np.sqrt(squares[:kept_count].mean())
    # A zero would be infinitely likely under a low floor, so it counts as a typical row.
    log_scale = np.log(kind.compute_scales(y[y != 0])).mean()
    penalty = NODE_PENALTY * len(formula.formula)
    if kind != AdditiveNoise():
        penalty += KIND_PENALTY + KIND_PENALTY_PER_ROW * row_count
    score = 2 * row_count * (np.log(noise_std) + log_scale) + penalty
    max_noise = min(
        MAX_NORMALIZED_NOISE * target_std, MAX_RELATIVE_NOISE if isinstance(kind, ProportionalNoise) else math.inf
    )
    is_exact = np.sqrt(squares.mean()) <= ROUND_OFF * target_std
    return _Fit(kind, predictions, noise_std, score, is_exact, noise_std <= max_noise, noise_std / target_std)


@np.errstate(all="ignore")
def select_most_likely_kind(
    kinds: Sequence[AdditiveNoise], formulas: Sequence[TangentModel], y: np.ndarray, sqrt_weights: np.ndarray,
    is_used: np.ndarray, phase: Phase,
) -> tuple[AdditiveNoise, np.ndarray]:  # fmt: skip
    """Return the kind under which a refitted formula best explains the rows in ``is_used``, and its predictions."""
    if list(kinds) == [AdditiveNoise()] or not y.any():
        return kinds[0], formulas[0].values
    fits = [_fit_kind(kind, formula, y, sqrt_weights, is_used) for kind in kinds for formula in formulas]
    for fit in fits:
        if fit.is_exact and fit.kind == kinds[0]:
            return fit.kind, fit.predictions
    if not _is_wide_range(kinds):
        fits = [fit for fit in fits if fit.kind == kinds[0] or fit.explains_target]
    elif any(fit.explains_target for fit in fits):
        max_noise = MAX_NOISE_TO_SMALL_TARGETS * np.quantile(abs(y[y != 0]), 0.1, method="higher")
        fits = [
            fit
            for fit in fits
            if fit.kind == kinds[0] or fit.noise_std * fit.kind.compute_scales(np.zeros(())) < max_noise
        ]
    elif phase == "early":
        fits = []
    else:
        fits = [
            fit for fit in fits if fit.kind != AdditiveNoise() and fit.unexplained_fraction <= MAX_UNEXPLAINED_FRACTION
        ]
    # A fit that is exact under any kind but the first matches only the larger targets.
    fits = [fit for fit in fits if not fit.is_exact and fit.score < math.inf]
    if fits:
        best = min(fits, key=attrgetter("score"))
        return best.kind, best.predictions
    if phase == "final" and _is_wide_range(kinds):
        # The initial kind takes its weights from the observed targets, so its fit would not estimate their mean.
        return AdditiveNoise(), formulas[0].values
    return select_initial_kind(kinds, y)
