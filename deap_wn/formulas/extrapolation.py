"""`ExtrapolationRegion`: where new rows may fall, between the training rows and beyond their ranges.

The region has two margins. The criterion penalizes a formula by its behaviour within the *expected* margin, which a
test set is likely to reach. Protections must hold within the *tail* margin, which allows for heavy-tailed inputs.
"""

from collections.abc import Callable
from functools import cache, cached_property, partial

import numpy as np

from ..machine.intervals import compute_bounds
from ..machine.tokens import Tokens
from .model import compute_column_ranges

PROBE_COUNT = 256
_GAPS_BEYOND_RANGE = 3
"""Uniformly distributed values end within this many mean gaps of their true limit, with probability 0.95."""
_MAX_GAPS_TO_ZERO = 4.0
"""Values that are uniform from zero up leave a wider gap than this many mean gaps with probability 0.02."""
_EDGE_PROBABILITY = 0.15
"""Approximately the fraction of a probe's moved inputs that land on each edge of the box."""
_RESAMPLING_PROBABILITY = 0.3
"""The fraction of a probe's moved inputs that take the value of another row."""
_MIN_END_FRACTION = 0.5
"""An expected margin towards zero stops at this fraction of the range's end."""
_MIN_END_FRACTION_NEAR_ZERO = 0.125
_NEAR_ZERO_WIDTHS = 0.05
"""A range is near zero if it ends within this many of its widths from zero."""
_MAX_SKEW = 4.0
"""For one end's margin, the range is at most this multiple of that end's distance from the median distinct value."""
_MAX_TAIL_GROWTH = 30.0
"""The limit of a tail margin, in lengths of the outermost decile."""
_MIN_TAIL_MARGIN_WIDTHS = 0.1
_REMOTE_WIDTHS = 1000.0
_SAMPLE_ROW_COUNT = 256
_PARTIAL_STRETCH_COUNT = 4

BoundsFunction = Callable[[Tokens], tuple[float, float]]


def find_binary_columns(X: np.ndarray) -> np.ndarray:
    """Return the mask of the columns that have at most two distinct values."""
    # Column by column, so that a large table is not copied.
    return np.array([((column == column.min()) | (column == column.max())).all() for column in X.T])


class ExtrapolationRegion:
    """The region around the training inputs ``X``. A box has shape (2, inputs): the lower and the upper limits.

    Parameters
    ----------
    X : ndarray of shape (rows, inputs)
    box : ndarray of shape (2, inputs), optional
        The training ranges, if they are wider than those of ``X``.
    """

    def __init__(self, X: np.ndarray, box: np.ndarray | None = None) -> None:
        self._X = X
        self._box = compute_column_ranges(X) if box is None else box
        self._quantiles = np.array([np.percentile(column, [0, 10, 50, 90, 100]) for column in X.T]).T

    @cached_property
    def expected_box(self) -> np.ndarray:
        """The training ranges with the expected margin."""
        return compute_column_ranges(np.vstack([self._add_expected_margin(1), self._box]))

    @cached_property
    def expected_box_with_zero(self) -> np.ndarray:
        """`expected_box`, extended to zero where the rows may stop short of zero by chance."""
        max_gap = _MAX_GAPS_TO_ZERO * (self._box[1] - self._box[0]) / len(self._X)
        reaches_zero = abs(self._box).min(axis=0) < max_gap
        return compute_column_ranges(np.vstack([self.expected_box, np.where(reaches_zero, 0.0, self.expected_box[0])]))

    @cached_property
    def probes(self) -> np.ndarray:
        """Training rows in which some inputs are moved: to another row's value, into the margin, or to its edge."""
        X = self._X
        low, high = compute_column_ranges(np.vstack([self._probe_box, self._box]))
        rng = np.random.default_rng(0)
        shape = (PROBE_COUNT, X.shape[1])
        rows, other_rows = X[rng.integers(len(X), size=(2, PROBE_COUNT))]
        fractions = np.clip(rng.uniform(-_EDGE_PROBABILITY, 1 + _EDGE_PROBABILITY, shape), 0, 1)
        is_moved = rng.random(shape) < 1 / X.shape[1]
        is_moved[np.arange(PROBE_COUNT), rng.integers(X.shape[1], size=PROBE_COUNT)] = True
        is_resampled = rng.random(shape) < _RESAMPLING_PROBABILITY
        if X.shape[1] > 1:
            is_resampled |= find_binary_columns(X)
        return np.where(is_moved, np.where(is_resampled, other_rows, low + fractions * (high - low)), rows)

    @cached_property
    def probe_distances(self) -> np.ndarray:
        """How far a user's domain takes each probe beyond the rows' margin, in widths of the ranges."""
        low, high = self._probe_box
        widths = np.where(high > low, high - low, np.inf)
        return (abs(self.probes - self.probes.clip(low, high)) / widths).max(axis=1)

    @cached_property
    def training_bounds(self) -> BoundsFunction:
        """A formula's interval bounds on the training ranges."""
        return _create_bounds_function(*self._box)

    @cached_property
    def tail_bounds(self) -> BoundsFunction:
        """A formula's interval bounds within the tail margin."""
        low, high = self._box
        below, above = np.maximum(self._tail_margins, _MIN_TAIL_MARGIN_WIDTHS * (high - low))
        return _create_bounds_function(low - below, high + above)

    @cached_property
    def remote_bounds(self) -> BoundsFunction:
        """A formula's interval bounds far beyond the training ranges. A nonnegative input stays nonnegative."""
        low, high = self._box
        margin = _REMOTE_WIDTHS * (high - low)
        return _create_bounds_function(np.where(low >= 0, np.maximum(low - margin, 0), low - margin), high + margin)

    @cached_property
    def sample(self) -> np.ndarray:
        """A sample of the training rows that includes extreme ones."""
        X = self._X
        rng = np.random.default_rng(0)
        extreme_indices = [find(column) for column in X.T for find in (np.argmin, np.argmax)]
        random_indices = rng.choice(len(X), min(len(X), _SAMPLE_ROW_COUNT), replace=False)
        return X[np.union1d(rng.permutation(extreme_indices)[:_SAMPLE_ROW_COUNT], random_indices)]

    @cached_property
    def tail_rows(self) -> np.ndarray:
        """The `sample`, with outer deciles stretched over the tail margin.

        New rows resemble the training rows, so the corners of a box would overstate a product of inputs.
        """
        below, above = self._tail_margins
        quantiles = self._quantiles
        stretched_quantiles = np.vstack([quantiles[0] - below, quantiles[1:-1], quantiles[-1] + above])
        stretched = np.array(list(map(np.interp, self.sample.T, quantiles.T, stretched_quantiles.T))).T
        masks = np.random.default_rng(0).random((_PARTIAL_STRETCH_COUNT, *stretched.shape)) < 0.5
        return np.vstack([stretched, *np.where(masks, stretched, self.sample)])

    @cached_property
    def _probe_box(self) -> np.ndarray:
        # With one input the trend at each end is well determined, and a wider margin would bias it.
        return self._add_expected_margin(1 if self._X.shape[1] == 1 else 2)

    def _add_expected_margin(self, scale: float) -> np.ndarray:
        """Return the rows' ranges with a margin that grows with few rows and long tails, but never crosses zero."""
        low, lower_decile, _, upper_decile, high = self._quantiles
        middle = np.array([np.median(np.unique(column)) for column in self._X.T])
        widths = np.minimum(high - low, _MAX_SKEW * np.array([middle - low, high - middle]))
        gaps = widths * min(0.5, _GAPS_BEYOND_RANGE / len(self._X))
        below, above = scale * np.maximum(gaps, 1.5 * np.array([lower_decile - low, high - upper_decile]))
        is_near_zero = np.minimum(abs(low), abs(high)) < _NEAR_ZERO_WIDTHS * (high - low)
        end_fraction = np.where(is_near_zero, _MIN_END_FRACTION_NEAR_ZERO, _MIN_END_FRACTION)
        new_low = np.where(low >= 0, np.maximum(low - below, end_fraction * low), low - below)
        new_high = np.where(high <= 0, np.minimum(high + above, end_fraction * high), high + above)
        return np.array([new_low, new_high])

    @cached_property
    def _tail_margins(self) -> np.ndarray:
        """Below and above each range. A tail continues to grow by its ratio to the quantile interval before it."""
        low, lower_decile, median, upper_decile, high = self._quantiles
        tails = np.array([lower_decile - low, high - upper_decile])
        with np.errstate(all="ignore"):
            margins = tails * np.fmin(tails / [median - lower_decile, upper_decile - median], _MAX_TAIL_GROWTH)
        gaps = (high - low) * min(_GAPS_BEYOND_RANGE / len(self._X), _MIN_TAIL_MARGIN_WIDTHS)
        # The rarer value of an indicator is not a tail.
        return np.maximum(gaps, margins) * ~find_binary_columns(self._X)


def _create_bounds_function(low: np.ndarray, high: np.ndarray) -> BoundsFunction:
    return cache(partial(compute_bounds, low=low, high=high))
