"""Bounds on each primitive's slope in each argument, given intervals of its result r and its arguments a, b and c.

A slope is a difference quotient between any two points of the intervals. The chain rule is exact for slopes, and
they exist where derivatives do not: a kink has the slopes of both sides, and an upward jump has all from 0 to infinity.
An endpoint may thus be infinite. A NaN endpoint is unknown.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce

from ..functions import EFS_THRESHOLD
from .interval_rules import (
    Interval,
    bound_difference,
    bound_indicator,
    bound_magnitude,
    classify_condition,
    compute_hull,
    invalidate_where,
)
from .lanes import Lanes, where
from .operation import BuiltIn
from .table import BUILT_INS

Factor = Interval | float


def _widen_nan(a: Interval) -> Interval:
    return where(a[0] != a[0], -math.inf, a[0]), where(a[1] != a[1], math.inf, a[1])


def _multiply(result: Interval, *factors: Factor) -> Interval:
    """Multiply with 0 * inf = 0, since an infinite endpoint represents large but finite numbers."""
    for factor in factors:
        endpoints = [result[0].broadcast(factor)] if isinstance(factor, float) else _widen_nan(factor)
        corners = [where((x == 0.0) | (y == 0.0), 0.0, x * y) for x in _widen_nan(result) for y in endpoints]
        result = compute_hull(*corners)
    return result


def _bound(name: str, *intervals: Interval) -> Interval:
    return BUILT_INS[name].interval(*intervals)


def _add_constant(number: float, a: Interval) -> Interval:
    return number + a[0], number + a[1]


def _bound_one_minus_square(a: Interval) -> Interval:
    return _add_constant(1.0, _bound("neg", _bound("square", a)))


def _bound_abs_slopes(a: Interval) -> Interval:
    return where(a[0] >= 0.0, 1.0, -1.0), where((a[0] < 0.0) & (a[1] <= 0.0), -1.0, 1.0)


def _invert(a: Interval) -> Interval:
    """Return the reciprocal of an interval that may have zero as an endpoint."""
    sign = _bound_abs_slopes(a)[0]
    return invalidate_where((a[0] < 0.0) & (a[1] > 0.0), (sign / abs(a[1]), sign / abs(a[0])))


def _bound_jump_slopes(is_constant: Lanes) -> Interval:
    return where(is_constant, 0.0, 0.0), where(is_constant, 0.0, math.inf)


def _create_jump_rule(*directions: float) -> Callable[..., list[Interval]]:
    """Return the rule of a step function that jumps up (1.0) or down (-1.0) as each argument increases."""
    return lambda r, *_: [_multiply(_bound_jump_slopes(r[0] == r[1]), direction) for direction in directions]


def _bound_logic_slopes(r: Interval, *arguments: Interval) -> list[Interval]:
    max_slope = _bound_jump_slopes(r[0] == r[1])[1]
    return [(-max_slope, max_slope)] * len(arguments)


def _bound_quotient_slopes(r: Interval, _a: Interval, b: Interval) -> list[Interval]:
    return [_invert(b), _multiply(r, _invert(b), -1.0)]


def _invalidate_near_zero(divisor: Interval, slopes: list[Interval]) -> list[Interval]:
    return [invalidate_where(bound_magnitude(divisor)[0] < EFS_THRESHOLD, slope) for slope in slopes]


def _bound_power_slopes(r: Interval, a: Interval, b: Interval) -> list[Interval]:
    return [
        _multiply(b, _bound("pow", a, _add_constant(-1.0, b))),
        _multiply(r, invalidate_where(a[0] < 0.0, _bound("log", a))),
    ]


def _bound_magnitude_power_slopes(r: Interval, a: Interval, b: Interval) -> list[Interval]:
    base_slopes, exponent_slopes = _bound_power_slopes(r, bound_magnitude(a), b)
    return [_multiply(base_slopes, _bound_abs_slopes(a)), exponent_slopes]


def _bound_analytic_quotient_slopes(r: Interval, _a: Interval, b: Interval) -> list[Interval]:
    damping = _invert(_add_constant(1.0, _bound("square", b)))
    return [_bound("sqrt", damping), _multiply(r, b, damping, -1.0)]


def _bound_max_slopes(_r: Interval, a: Interval, b: Interval) -> list[Interval]:
    return [bound_indicator(a[0] > b[1], a[1] < b[0]), bound_indicator(b[0] > a[1], b[1] < a[0])]


def _bound_conditional_slopes(_r: Interval, c: Interval, a: Interval, b: Interval) -> list[Interval]:
    always, never = classify_condition(c)
    # Where the condition becomes nonzero, the result jumps from b to a.
    condition_slopes = _multiply(_bound_jump_slopes(always | never), _bound_abs_slopes(c), bound_difference(a, b))
    return [condition_slopes, bound_indicator(always, never), bound_indicator(never, always)]


SLOPES: dict[str, Callable[..., Sequence[Factor]]] = {
    **dict.fromkeys(["pos", "fan_out", "add", "add3"], lambda r, *arguments: [1.0] * len(arguments)),
    **dict.fromkeys(["depend", "fail"], lambda r, a, b: [1.0, 0.0]),
    **dict.fromkeys(["div", "pdiv", "gptips_div"], _bound_quotient_slopes),
    **dict.fromkeys(["log", "log_abs", "plog"], lambda r, a: [_invert(a)]),
    **dict.fromkeys(["sqrt", "psqrt"], lambda r, a: [_multiply(_invert(r), _bound_abs_slopes(a), 0.5)]),
    **dict.fromkeys(["if_then_else", "select"], _bound_conditional_slopes),
    **dict.fromkeys(["sign", "floor"], _create_jump_rule(1.0)),
    **dict.fromkeys(["lt", "le"], _create_jump_rule(-1.0, 1.0)),
    **dict.fromkeys(["gt", "ge"], _create_jump_rule(1.0, -1.0)),
    **dict.fromkeys(["eq", "ne", "not_", "and_", "or_", "xor"], _bound_logic_slopes),
    "sub": lambda r, a, b: [1.0, -1.0],
    "neg": lambda r, a: [-1.0],
    "mul": lambda r, a, b: [b, a],
    "mul3": lambda r, a, b, c: [_multiply(b, c), _multiply(a, c), _multiply(a, b)],
    "inv": lambda r, a: [_bound("neg", _bound("square", r))],
    "abs": lambda r, a: [_bound_abs_slopes(a)],
    "square": lambda r, a: [_multiply(a, 2.0)],
    "cube": lambda r, a: [_multiply(_bound("square", a), 3.0)],
    "aq": _bound_analytic_quotient_slopes,
    "sin": lambda r, a: [_bound("cos", a)],
    "cos": lambda r, a: [_bound("neg", _bound("sin", a))],
    "tan": lambda r, a: [_add_constant(1.0, _bound("square", r))],
    "exp": lambda r, a: [r],
    "expm1": lambda r, a: [_bound("exp", a)],
    "log10": lambda r, a: [_multiply(_invert(a), math.log10(math.e))],
    "log2": lambda r, a: [_multiply(_invert(a), math.log2(math.e))],
    "log1p": lambda r, a: [_invert(_add_constant(1.0, a))],
    "sinh": lambda r, a: [_bound("cosh", a)],
    "cosh": lambda r, a: [_bound("sinh", a)],
    "tanh": lambda r, a: [_bound_one_minus_square(r)],
    "asin": lambda r, a: [_invert(_bound("sqrt", _bound_one_minus_square(a)))],
    "acos": lambda r, a: [_bound("neg", _invert(_bound("sqrt", _bound_one_minus_square(a))))],
    "atan": lambda r, a: [_invert(_add_constant(1.0, _bound("square", a)))],
    "pow": _bound_power_slopes,
    "ppow": _bound_magnitude_power_slopes,
    "hypot": lambda r, a, b: [_multiply(a, _invert(r)), _multiply(b, _invert(r))],
    "efs_div": lambda r, a, b: _invalidate_near_zero(b, _bound_quotient_slopes(r, a, b)),
    "efs_log": lambda r, a: _invalidate_near_zero(a, [_invert(a)]),
    "max": _bound_max_slopes,
    "min": lambda r, a, b: _bound_max_slopes(r, b, a),
}
"""The slope rule for each built-in's label."""


def _bound_unknown_slopes(r: Interval, *arguments: Interval) -> list[Interval]:
    return [(r[0].broadcast(math.nan),) * 2] * len(arguments)


def get_slope_rule(built_in: BuiltIn) -> Callable[..., Sequence[Factor]]:
    """A built-in that is not in `SLOPES` may have any slope."""
    return SLOPES.get(built_in.label, _bound_unknown_slopes)


def apply_chain_rule(
    built_in: BuiltIn, result: Interval, arguments: Sequence[Interval], slopes: Sequence[Interval]
) -> Interval:
    """Return the slopes of ``result`` along a line, given the ``slopes`` of the ``arguments`` along that line."""
    terms = list(map(_multiply, slopes, get_slope_rule(built_in)(result, *arguments)))
    return _widen_nan(reduce(lambda a, b: _bound("add", a, b), terms))
