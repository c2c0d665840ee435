"""Span arithmetic: rules that bound a primitive's result, given bounds on its arguments, one box per lane.

A NaN or infinite endpoint means that a pole or an undefined value cannot be ruled out.
"""

import math
import operator
from collections.abc import Callable
from functools import reduce

from .lanes import Lanes, clamp_max, clamp_min, floor, where

Interval = tuple[Lanes, Lanes]
Rule = Callable[..., Interval]

_RELATIVE_ANGLE_ERROR = 2.0**-50


def compute_hull(*values: Lanes) -> Interval:
    return reduce(clamp_max, values), reduce(clamp_min, values)


def invalidate_where(mask: Lanes, interval: Interval) -> Interval:
    return where(mask, math.nan, interval[0]), where(mask, math.nan, interval[1])


def create_increasing_rule(function: Callable[..., Lanes]) -> Rule:
    """Return the rule of a function that is nondecreasing in every argument."""
    return lambda *intervals: (function(*(low for low, _ in intervals)), function(*(high for _, high in intervals)))


def create_decreasing_rule(function: Callable[[Lanes], Lanes]) -> Rule:
    return lambda a: (function(a[1]), function(a[0]))


def bound_magnitude(a: Interval) -> Interval:
    return clamp_min(clamp_min(a[0], -a[1]), 0.0), clamp_min(-a[0], a[1])


def create_even_rule(function: Callable[..., Lanes]) -> Rule:
    """Return the rule of a function that increases with the magnitudes of its arguments."""
    return lambda *intervals: create_increasing_rule(function)(*map(bound_magnitude, intervals))


def bound_difference(a: Interval, b: Interval) -> Interval:
    return a[0] - b[1], a[1] - b[0]


def bound_product(*intervals: Interval) -> Interval:
    return reduce(lambda a, b: compute_hull(*(x * y for x in a for y in b)), intervals)


def bound_quotient(a: Interval, b: Interval) -> Interval:
    return invalidate_where((b[0] <= 0.0) & (b[1] >= 0.0), compute_hull(*(x / y for x in a for y in b)))


def bound_reciprocal(a: Interval) -> Interval:
    return bound_quotient((a[0].broadcast(1.0),) * 2, a)


def create_protected_quotient_rule(threshold: float) -> Rule:
    """Return the rule of a quotient that is 1 for divisors within ``threshold`` of zero, and is thus bounded."""

    def bound_result(a: Interval, b: Interval) -> Interval:
        max_magnitude = clamp_min(bound_magnitude(a)[1] / threshold, 1.0)
        is_inactive = bound_magnitude(b)[0] >= threshold
        low, high = bound_quotient(a, b)
        return where(is_inactive, low, -max_magnitude), where(is_inactive, high, max_magnitude)

    return bound_result


def create_protected_log_rule(log: Callable[[Lanes], Lanes], threshold: float) -> Rule:
    """Return the rule of a log|a| that is 0 where |a| < ``threshold``."""

    def bound_result(a: Interval) -> Interval:
        min_magnitude, max_magnitude = bound_magnitude(a)
        high = log(clamp_min(max_magnitude, threshold))
        low = log(clamp_min(min_magnitude, threshold))
        return low, where(min_magnitude < threshold, clamp_min(high, 0.0), high)

    return bound_result


def create_power_rule(function: Callable[[Lanes, Lanes], Lanes]) -> Rule:
    def bound_result(a: Interval, b: Interval) -> Interval:
        # For a base of one sign, the extrema are at the corners. If the base contains 0, they may also be there.
        nearest_to_zero = clamp_max(clamp_min(a[0], 0.0), a[1])
        corners = [function(x, y) for x in (*a, nearest_to_zero) for y in b]
        is_defined = (a[0] >= 0.0) | ((b[0] == b[1]) & (floor(b[0]) == b[0]))
        return invalidate_where(~is_defined, compute_hull(*corners))

    return bound_result


def create_magnitude_power_rule(function: Callable[[Lanes, Lanes], Lanes]) -> Rule:
    """Return the rule of |a|^b. A base that changes sign causes a cusp, which is treated as a pole."""
    return lambda a, b: invalidate_where(
        (a[0] < 0.0) & (a[1] > 0.0), create_power_rule(function)(bound_magnitude(a), b)
    )


def _may_contain_angle(a: Interval, angle: float, period: float) -> Lanes:
    # The period is rounded, so the error of a multiple of it is proportional to that multiple.
    margin = bound_magnitude(a)[1] * _RELATIVE_ANGLE_ERROR
    return floor((a[1] + margin - angle) / period) * period + angle >= a[0] - margin


def create_sinusoid_rule(function: Callable[[Lanes], Lanes], argmax: float) -> Rule:
    def bound_result(a: Interval) -> Interval:
        low, high = compute_hull(function(a[0]), function(a[1]))
        return (
            where(_may_contain_angle(a, argmax + math.pi, math.tau), -1.0, low),
            where(_may_contain_angle(a, argmax, math.tau), 1.0, high),
        )

    return bound_result


def create_tangent_rule(function: Callable[[Lanes], Lanes]) -> Rule:
    return lambda a: invalidate_where(_may_contain_angle(a, math.pi / 2, math.pi), create_increasing_rule(function)(a))


def bound_predicate(*intervals: Interval) -> Interval:
    return intervals[0][0].broadcast(0.0), intervals[0][0].broadcast(1.0)


def bound_both_branches(_condition: Interval, a: Interval, b: Interval) -> Interval:
    return compute_hull(*a, *b)


def bound_indicator(is_always_true: Lanes, is_never_true: Lanes) -> Interval:
    """Return the bounds of a value that is 1 where a condition is true, and otherwise 0."""
    return where(is_always_true, 1.0, 0.0), where(is_never_true, 0.0, 1.0)


def _bound_comparison(is_always_true: Lanes, is_never_true: Lanes, a: Interval, b: Interval) -> Interval:
    """In a comparison, an infinite endpoint is a constant, as in ``abs(u) < inf``, and not a pole."""
    return invalidate_where((a[0] != a[0]) | (b[0] != b[0]), bound_indicator(is_always_true, is_never_true))


def create_less_rule(compare: Callable[[Lanes, Lanes], Lanes]) -> Rule:
    """Return the rule of < or <=."""
    return lambda a, b: _bound_comparison(compare(a[1], b[0]), ~compare(a[0], b[1]), a, b)


def create_greater_rule(compare: Callable[[Lanes, Lanes], Lanes]) -> Rule:
    """Return the rule of > or >=."""
    return lambda a, b: _bound_comparison(compare(a[0], b[1]), ~compare(a[1], b[0]), a, b)


def bound_equal(a: Interval, b: Interval) -> Interval:
    return _bound_comparison((a[0] == b[1]) & (a[1] == b[0]), (a[1] < b[0]) | (b[1] < a[0]), a, b)


def bound_not_equal(a: Interval, b: Interval) -> Interval:
    low, high = bound_equal(a, b)
    return 1.0 - high, 1.0 - low


def classify_condition(condition: Interval) -> tuple[Lanes, Lanes]:
    """Return masks of the lanes in which ``condition`` is always true (nonzero), and never true."""
    low, high = condition
    return (low > 0.0) | (high < 0.0), (low == 0.0) & (high == 0.0)


def bound_reachable_branches(condition: Interval, a: Interval, b: Interval) -> Interval:
    """Return the bounds of ``a if condition else b``, ignoring a branch that cannot be taken."""
    is_always_true, is_never_true = classify_condition(condition)
    endpoints = [where(is_never_true, y, x) for x, y in zip(a, b)]
    endpoints += [where(is_always_true, x, y) for x, y in zip(a, b)]
    has_nan = reduce(operator.or_, (x != x for x in (*endpoints, *condition)))
    return invalidate_where(has_nan, compute_hull(*endpoints))


def bound_unless_failed(a: Interval, failure: Interval) -> Interval:
    return invalidate_where((failure[0] != 0.0) | (failure[1] != 0.0), a)
