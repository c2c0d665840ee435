"""Protections keep predictions on new rows finite. They are part of the formula, so they are exported and stored."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..functions import EFS_THRESHOLD
from ..machine.programs import Programs
from ..machine.tokens import (
    Input,
    Token,
    Tokens,
    apply_primitive,
    build_weighted_sum,
    fold_tree,
    get_built_in_label,
    get_used_columns,
)
from ..primitives.table import BUILT_INS, MAGNITUDE_VARIANTS
from .extrapolation import BoundsFunction, ExtrapolationRegion

# The normalized error is the RMSE divided by the target's standard deviation. A lower one gets fewer protections.
EXACT_ERROR = 1e-3
"""Below this normalized error, a formula of any size is trusted everywhere, including at its poles."""
LOW_ERROR = 0.03
"""Below this normalized error, a compact formula is trusted everywhere."""
HIGH_ERROR = 0.3
"""Above this normalized error, even a compact formula is only an empirical fit, so a remote pole gets a floor."""
MAX_COMPACT_SIZE = 30
"""The maximum node count of a compact formula."""

_FLOOR_FRACTION_PER_ERROR = 5.0
"""A floor is a fraction of the argument's minimum magnitude within the training ranges: this times the normalized
error. A more accurate formula therefore stays unchanged closer to its pole."""
_MAX_FLOOR_FRACTION = 0.5
_MAX_EXPONENT = 100.0
"""The ceiling on an argument of exp. Several such exponentials can be multiplied without overflow."""
_CLAMP_MARGIN = 1.0
"""The distance of a clamp from the target range. It and the next three limits are in widths of that range."""
_MAX_VALUE_EXCESS = 1.5
"""Clamp an empirical fit whose value on a plausible row exceeds the target range by more than this."""
_MAX_BOUND_EXCESS = 20.0
"""Clamp an empirical fit whose interval bound exceeds the target range by more than this."""
_MAX_SPIKE_EXCESS = 1000.0
"""Clamp any other formula whose interval bound within the training ranges exceeds the target range by more."""

_MAGNITUDE_VARIANTS = {unprotected: BUILT_INS[name] for name, unprotected in MAGNITUDE_VARIANTS.items()}
_THRESHOLD_FREE_VARIANTS = {"efs_div": BUILT_INS["pdiv"], "efs_log": BUILT_INS["plog"]}
"""Replacements that are protected at zero only. EFS's operators jump at a small threshold, which must be printed."""
_LOGARITHMS = ("log", "log_abs", "log2", "log10")
_DIVISIONS = ("div", "inv", "gptips_div")


@np.errstate(all="ignore")
def protect_formula(
    tokens: Tokens, X: np.ndarray | ExtrapolationRegion, *, normalized_error: float = HIGH_ERROR
) -> Tokens:
    """Return a formula that is finite on new rows and has the same values within the ranges of the training inputs.

    Roots, logarithms and fractional powers act on magnitudes. A divisor, a logarithm's argument or the
    base of a negative power gets a floor if it may reach zero, an exponent a ceiling if it may overflow, and the
    argument of an inverse sine or cosine limits if it may leave [-1, 1]. Interval arithmetic shows each of these to be
    inactive within the training ranges. A formula that is trusted everywhere gets only the magnitudes.

    Parameters
    ----------
    tokens : tuple
    X : ndarray of shape (n_samples, n_inputs), or ExtrapolationRegion
        The training inputs. For many formulas, create the `ExtrapolationRegion` once.
    normalized_error : float, optional
        The formula's RMSE divided by the target's standard deviation; see `EXACT_ERROR` and `HIGH_ERROR`.
    """
    region = X if isinstance(X, ExtrapolationRegion) else ExtrapolationRegion(X)
    if _is_trusted(tokens, normalized_error):
        bounds = region.training_bounds
        return fold_tree(tokens, _Protector(bounds, bounds, bounds, 0.0).visit)
    remote_bounds = region.remote_bounds if _is_empirical_fit(tokens, normalized_error) else region.tail_bounds
    floor_fraction = min(_FLOOR_FRACTION_PER_ERROR * normalized_error, _MAX_FLOOR_FRACTION)
    return fold_tree(
        tokens, _Protector(region.training_bounds, region.tail_bounds, remote_bounds, floor_fraction).visit
    )


@np.errstate(all="ignore")
def clamp_formula(tokens: Tokens, region: ExtrapolationRegion, y: np.ndarray, *, normalized_error: float) -> Tokens:
    """Return the formula clamped to wide limits, if it is an empirical fit that may far exceed the range of ``y``.

    A trend that the data support is not clamped: a linear one however noisy the data are, a sublinear one of a compact
    formula, and any trend of a compact formula up to `HIGH_ERROR`. Unlike a floor, a clamp may act within the
    training ranges, in corners that are far from every row.
    """
    if _is_trusted(tokens, normalized_error):
        return tokens
    low, high = float(y.min()), float(y.max())
    width = high - low
    trend = _fit_linear_trend(tokens, region.sample)
    values, trend_values = Programs.from_tokens([tokens, trend]).predict(region.tail_rows)
    is_linear = np.allclose(values, trend_values, rtol=1e-6, atol=1e-6 * width)

    def exceeds_range(values: ArrayLike, max_excess: float, trend_values: ArrayLike = low) -> bool:
        lower_limits = np.minimum(low, trend_values) - max_excess * width
        upper_limits = np.maximum(high, trend_values) + max_excess * width
        return not np.all(np.greater_equal(values, lower_limits) & np.less_equal(values, upper_limits))

    # Interval bounds detect a spike between the rows, but they are loose, so they get a larger tolerance.
    if is_linear or not _is_empirical_fit(tokens, normalized_error):
        needs_clamp = exceeds_range(region.training_bounds(tokens), _MAX_SPIKE_EXCESS)
    elif len(tokens) <= MAX_COMPACT_SIZE:
        needs_clamp = exceeds_range(values, _MAX_VALUE_EXCESS, trend_values) or exceeds_range(
            region.training_bounds(tokens), _MAX_BOUND_EXCESS
        )
    else:
        needs_clamp = exceeds_range(values, _MAX_VALUE_EXCESS) or exceeds_range(
            region.tail_bounds(tokens), _MAX_BOUND_EXCESS
        )
    return clip_formula(tokens, low - _CLAMP_MARGIN * width, high + _CLAMP_MARGIN * width) if needs_clamp else tokens


def _fit_linear_trend(tokens: Tokens, X: np.ndarray) -> Tokens:
    """Return the least-squares linear approximation of the formula on the rows ``X``."""
    values = Programs.from_tokens([tokens]).predict(X)[0]
    columns = [column for column in get_used_columns(tokens) if np.ptp(X[:, column])]
    if not columns or not np.isfinite(values).all():
        return (float(values[0]),)
    return fit_linear_formula(X, values, columns)


def fit_linear_formula(X: np.ndarray, y: np.ndarray, columns: list[int]) -> Tokens:
    """Return the least-squares linear formula in ``columns``, each of which must vary."""
    lows, widths = X[:, columns].min(axis=0), np.ptp(X[:, columns], axis=0)
    design = np.column_stack([np.ones(len(X)), (X[:, columns] - lows) / widths])
    coefficients = np.linalg.lstsq(design, y)[0]
    slopes = coefficients[1:] / widths
    terms: list[Tokens] = [(Input(column),) for column in columns]
    return build_weighted_sum(float(coefficients[0] - slopes @ lows), slopes.tolist(), terms)


def clip_formula(tokens: Tokens, low: float, high: float) -> Tokens:
    return apply_primitive("min", (high,), apply_primitive("max", (low,), tokens))


def _is_trusted(tokens: Tokens, normalized_error: float) -> bool:
    return normalized_error < (LOW_ERROR if len(tokens) <= MAX_COMPACT_SIZE else EXACT_ERROR)


def _is_empirical_fit(tokens: Tokens, normalized_error: float) -> bool:
    return normalized_error > (HIGH_ERROR if len(tokens) <= MAX_COMPACT_SIZE else LOW_ERROR)


class _Protector(NamedTuple):
    """Insert protections that are active only outside the training ranges."""

    training_bounds: BoundsFunction
    tail_bounds: BoundsFunction
    remote_bounds: BoundsFunction
    """Bounds on the region in which poles get a floor, in addition to that of `tail_bounds`."""
    floor_fraction: float
    """0 for a formula that is trusted everywhere."""

    def visit(self, token: Token, arguments: list[Tokens]) -> Tokens:
        name = get_built_in_label(token)
        if name in _DIVISIONS + _LOGARITHMS:
            arguments[-1] = self.bound_away_from_zero(arguments[-1])
        elif name in ("pow", "ppow") and not self.tail_bounds(arguments[1])[0] >= 0:
            arguments[0] = self.bound_away_from_zero(arguments[0])
        elif name == "exp":
            arguments[0] = self.limit_exponent(arguments[0])
        elif name in ("asin", "acos"):
            arguments[0] = self.limit_to_unit_interval(arguments[0])
        if name in _THRESHOLD_FREE_VARIANTS and self.is_beyond_threshold(arguments[-1]):
            token = _THRESHOLD_FREE_VARIANTS[name]
        elif name == "ppow" and self.is_trusted_variable_power(*arguments):
            token = BUILT_INS["pow"]
        elif name in _MAGNITUDE_VARIANTS and (name != "pow" or self.needs_positive_base(*arguments)):
            token = _MAGNITUDE_VARIANTS[name]
        elif name in ("log2", "log10"):
            arguments[0] = apply_primitive("abs", arguments[0])
        return sum(arguments, (token,))

    def is_beyond_threshold(self, argument: Tokens) -> bool:
        low, high = self.training_bounds(argument)
        return low > EFS_THRESHOLD or high < -EFS_THRESHOLD

    def needs_positive_base(self, base: Tokens, exponent: Tokens) -> bool:
        """Return whether the power is undefined for a negative base, and has none within the training ranges."""
        if isinstance(exponent[0], float):
            return not exponent[0].is_integer()
        return self.training_bounds(base)[0] >= 0 and not self.is_trusted_variable_power(base, exponent)

    def is_trusted_variable_power(self, base: Tokens, exponent: Tokens) -> bool:
        """Return whether this power of a trusted formula has a variable exponent and a non-negative training base.

        It stays unprotected: ``abs(a)**b`` differs from ``a**b`` at an odd ``b``, so printing could not omit ``abs``.
        """
        return not self.floor_fraction and not isinstance(exponent[0], float) and self.training_bounds(base)[0] >= 0

    def bound_away_from_zero(self, tree: Tokens) -> Tokens:
        # Bounding the reciprocal triggers subdivision, whereas bounds on `tree` that span zero would not be refined.
        reciprocal = apply_primitive("inv", tree)
        extreme = max(self.training_bounds(reciprocal), key=abs)
        if not abs(extreme) > 0 or not np.isnan(self.tail_bounds(reciprocal)[0] + self.remote_bounds(reciprocal)[0]):
            return tree
        # The floor is heuristic, so two significant digits are enough.
        floor = float(f"{self.floor_fraction / extreme:.2g}")
        return apply_primitive("max" if extreme > 0 else "min", (floor,), tree)

    def limit_exponent(self, exponent: Tokens) -> Tokens:
        if self.training_bounds(exponent)[1] < _MAX_EXPONENT and not self.tail_bounds(exponent)[1] < _MAX_EXPONENT:
            return apply_primitive("min", (_MAX_EXPONENT,), exponent)
        return exponent

    def limit_to_unit_interval(self, argument: Tokens) -> Tokens:
        if not self.floor_fraction:
            return argument
        low, high = self.tail_bounds(argument)
        remote_low, remote_high = self.remote_bounds(argument)
        if not (low >= -1 and remote_low >= -1):
            argument = apply_primitive("max", (-1.0,), argument)
        if not (high <= 1 and remote_high <= 1):
            argument = apply_primitive("min", (1.0,), argument)
        return argument
