"""`Dataset`: validated data, with cached summary statistics for fitting and scoring."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ..formulas.groups import NO_GROUPS, Groups
from ..formulas.model import Model, compute_column_ranges
from ..machine.tokens import Tokens
from ..validation import check_row_order, get_used_row_mask, normalize_sample_weight, validate_inputs, validate_target

MAX_SIGMA_RATIO = 1e75
"""Limits the ratio of two rows' noise levels, so that the squares in the solver do not underflow."""
_MASKED_WEIGHT = 1e-30


def validate_domain(domain: tuple[ArrayLike, ArrayLike], n_inputs: int) -> np.ndarray:
    """Convert ``(low, high)``, each a number or one number per input, to an array of shape (2, n_inputs)."""
    try:
        low, high = domain
        box = np.array([np.broadcast_to(np.asarray(end, dtype=float), n_inputs) for end in (low, high)])
    except TypeError, ValueError:
        raise ValueError(f"domain must be (low, high), each a number or {n_inputs} of them.") from None
    if not np.isfinite(box).all() or (box[0] > box[1]).any():
        raise ValueError(f"domain must be finite, with low at most high; got {box.tolist()}.")
    return box


def find_extreme_rows(X: np.ndarray) -> np.ndarray:
    """Return the sorted indices of the rows in which some input has its minimum or maximum."""
    return np.unique([X.argmin(axis=0), X.argmax(axis=0)])


@dataclass(frozen=True, eq=False)
class Dataset:
    """Immutable float64 inputs and targets."""

    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None = None
    """Row weights that sum to 1, or None for equal weights."""
    domain: np.ndarray | None = None
    """The lowest and highest inputs at which the user will predict, if specified."""
    sigma: np.ndarray | None = None
    """Each row's noise level, up to a common factor, if it differs by row. ``weights`` already includes it."""

    @classmethod
    def from_user_data(
        cls, X: ArrayLike, y: ArrayLike, names: Sequence[str],
        sample_weight: ArrayLike | None = None, domain: tuple[ArrayLike, ArrayLike] | None = None,
    ) -> Dataset:  # fmt: skip
        """Validate and copy the user's data. Rows of weight zero are dropped, and may have missing values."""
        check_row_order(X, y, sample_weight)
        is_used = get_used_row_mask(X, sample_weight)
        inputs = validate_inputs(X, names, used_mask=is_used)
        target = validate_target(y, len(inputs), is_used)
        box = None if domain is None else validate_domain(domain, len(names))
        if sample_weight is None:
            return cls(inputs.copy(), target.copy(), None, box)
        weights = normalize_sample_weight(sample_weight, len(target))
        return cls(inputs[weights > 0], target[weights > 0], weights[weights > 0], box)

    def __len__(self) -> int:
        return len(self.y)

    @cached_property
    def ranges(self) -> np.ndarray:
        return compute_column_ranges(self.X)

    @cached_property
    def box(self) -> np.ndarray:
        """The region in which a formula must have no pole: the ranges of the inputs, widened to the domain."""
        return self.ranges if self.domain is None else compute_column_ranges(np.vstack([self.ranges, self.domain]))

    @cached_property
    def varying_columns(self) -> np.ndarray:
        """The indices of the columns that are not constant."""
        return np.flatnonzero(self.ranges[0] < self.ranges[1])

    @cached_property
    def unit(self) -> float:
        """A power of two near the largest target. Dividing by it is exact, and keeps squares within range."""
        return float(np.ldexp(1.0, np.frexp(np.abs(self.y).max())[1]))

    @cached_property
    def mean(self) -> float:
        # Subtracting the target of the row with the largest weight makes the mean of a constant target exact.
        offset = self.y[0 if self.weights is None else self.weights.argmax()]
        return float(offset + np.average(self.y - offset, weights=self.weights))

    @cached_property
    def std(self) -> float:
        """The weighted standard deviation of the target."""
        return self.unit * float(np.sqrt(np.average(((self.y - self.mean) / self.unit) ** 2, weights=self.weights)))

    @property
    def scale(self) -> float:
        """The divisor that normalises errors: `std`, or `unit` if the target is constant."""
        return self.std or self.unit

    @property
    def normalized_weights(self) -> np.ndarray:
        """The `weights` as an array, even if they are equal."""
        return np.full(len(self), 1 / len(self)) if self.weights is None else self.weights

    @cached_property
    def tied_fraction(self) -> float:
        """The weight fraction of the rows that repeat the most frequent target, excluding its first occurrence."""
        groups = np.unique(self.y, return_inverse=True)[1]
        counts = np.bincount(groups)
        weights = np.bincount(groups, self.weights)
        return float((weights * (1 - 1 / counts)).max() / weights.sum())

    @cached_property
    def typical_sigma(self) -> float:
        """The weighted RMSE of a model whose absolute error on each row equals its ``sigma``."""
        assert self.sigma is not None
        min_sigma = self.sigma.min()
        return float(min_sigma * np.sqrt(np.average(np.square(self.sigma / min_sigma), weights=self.weights)))

    def create_model(self, tokens: Tokens, names: Sequence[str], groups: Groups = NO_GROUPS) -> Model:
        """Return the `Model` of a formula fitted to these rows, which determine its rounding for display."""
        return Model.from_tokens(tokens, names, self.ranges, rows=self.X, groups=groups, target_std=self.std)

    def apply_sigma(self, sigma: np.ndarray) -> Dataset:
        """Return a copy whose weights are multiplied by the inverse square of ``sigma``."""
        sigma = np.maximum(sigma, sigma.max() / MAX_SIGMA_RATIO)
        return replace(self._scale_weights(np.square(sigma.min() / sigma)), sigma=sigma)

    def mask_targets(self, mask: np.ndarray) -> Dataset:
        """Return the data without any influence of the targets in ``mask``. Their inputs still count for `ranges`."""
        if not mask.any():
            return self
        median = np.quantile(self.y[~mask], 0.5, method="lower")
        return replace(self._scale_weights(np.where(mask, _MASKED_WEIGHT, 1.0)), y=np.where(mask, median, self.y))

    def _scale_weights(self, factors: np.ndarray) -> Dataset:
        weights = factors if self.weights is None else factors * self.weights
        return replace(self, weights=weights / weights.sum())

    def select_rows(self, selection: np.ndarray) -> Dataset:
        """Return a subset of the rows, whose domain is the `box` of all the rows."""
        weights = None if self.weights is None else self.weights[selection] / self.weights[selection].sum()
        sigma = None if self.sigma is None else self.sigma[selection]
        return Dataset(self.X[selection], self.y[selection], weights, self.box, sigma)

    def sample(self, max_row_count: int) -> Dataset:
        """Return at most ``max_row_count`` rows, drawn with a fixed seed: a sorted table's first rows are biased."""
        if len(self) <= max_row_count:
            return self
        return self.select_rows(np.sort(np.random.default_rng(0).choice(len(self), max_row_count, replace=False)))
