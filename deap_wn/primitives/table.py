"""The table of compiled primitives: name, arity, function, kernel, derivative, interval rule, sympy form.

Rules name the arguments a, b and c, the result r, and sympy's functions s. Booleans are 0 and 1.
"""

import copyreg
import math
import operator
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from .. import functions as fn
from ..functions import EFS_THRESHOLD
from . import interval_rules as rules
from .elementary import cos, exp, log, sin, tanh
from .lanes import Lanes, clamp_max, clamp_min, floor, is_finite, libm, sqrt, where
from .operation import BuiltIn, Operation, Rule


def _sign(a: Lanes) -> Lanes:
    return where(a > 0.0, 1.0, where(a < 0.0, -1.0, a))


def _get_zero_partials(_r: Lanes, *arguments: Lanes) -> tuple[float, ...]:
    return (0.0,) * len(arguments)


def _mask_partials(mask: Lanes, *partials: Lanes) -> tuple[Lanes, ...]:
    return tuple(where(mask, 0.0, derivative) for derivative in partials)


def _replace_inf_by_zero(a: Lanes) -> Lanes:
    return where(abs(a) == math.inf, 0.0, a)


def _ppow(a: Lanes, b: Lanes) -> Lanes:
    return where((b == 0.0) | (abs(a) == 1.0), 1.0, exp(b * log(abs(a))))


def _compute_extremum_partials(r: Lanes, a: Lanes, _b: Lanes) -> tuple[Lanes, Lanes]:
    return where(r == a, 1.0, 0.0), where(r == a, 0.0, 1.0)


def _create_margin_test(threshold: float) -> Rule:
    """Return a predicate: whether all of [low, high] is further than ``threshold`` from zero."""
    return lambda low, high: low > threshold or high < -threshold


def _monotone(
    name: str,
    function: Rule,
    kernel: Rule,
    derivative: Rule,
    symbolic: Rule,
    aliases: tuple[Rule, ...] = (),
    **fields: Any,
) -> BuiltIn:
    """Create an increasing function of one argument."""
    interval = rules.create_increasing_rule(kernel)
    return BuiltIn(name, 1, function, kernel, lambda r, a: (derivative(r, a),), interval, symbolic, aliases, **fields)


def _create_predicate(
    name: str, arity: int, function: Rule, predicate: Rule, symbolic: Rule, *aliases: Rule
) -> BuiltIn:
    def compute_indicator(*arguments: Lanes) -> Lanes:
        return where(predicate(*arguments), 1.0, 0.0)

    return BuiltIn(
        name, arity, function, compute_indicator, _get_zero_partials, rules.bound_predicate, symbolic, aliases
    )


def _create_comparison(name: str, interval: Rule, ufunc: Rule) -> BuiltIn:
    def to_sympy(s: Any, a: Any, b: Any) -> Any:
        return _to_indicator(s, getattr(s, name.title())(a, b))

    compare = getattr(operator, name)
    built_in = _create_predicate(name, 2, getattr(fn, name), compare, to_sympy, compare, ufunc)
    return replace(built_in, interval=interval, strict=False)


def _to_indicator(s: Any, condition: Any) -> Any:
    return s.choose(condition, 1, 0)


def _is_math_error(r: Lanes, *arguments: Lanes) -> Lanes:
    """As in CPython, NaN from non-NaN arguments is a domain error, and infinity from finite ones is an overflow."""
    has_no_nan = reduce(operator.and_, (a == a for a in arguments))
    all_finite = reduce(operator.and_, map(is_finite, arguments))
    return (has_no_nan & (r != r)) | (all_finite & ~is_finite(r))


_tan = partial(libm, "tan")
_pow = partial(libm, "pow")
_hypot = partial(libm, "hypot")
_cosh = partial(libm, "cosh")
_sinh = partial(libm, "sinh")
_acos = partial(libm, "acos")

# fmt: off
_ARITHMETIC = [
    _monotone("pos", operator.pos, lambda a: a, lambda r, a: 1.0, lambda s, a: a, aliases=(np.positive,)),
    BuiltIn("add", 2, operator.add, operator.add, lambda r, a, b: (1.0, 1.0),
            rules.create_increasing_rule(operator.add), lambda s, a, b: a + b, (np.add,)),
    BuiltIn("sub", 2, operator.sub, operator.sub, lambda r, a, b: (1.0, -1.0), rules.bound_difference,
            lambda s, a, b: a - b, (np.subtract,)),
    BuiltIn("mul", 2, operator.mul, operator.mul, lambda r, a, b: (b, a), rules.bound_product, lambda s, a, b: a * b,
            (np.multiply,)),
    BuiltIn("div", 2, np.divide, operator.truediv, lambda r, a, b: (1.0 / b, -r * (1.0 / b)), rules.bound_quotient,
            lambda s, a, b: a / b, total=False),
    BuiltIn("neg", 1, operator.neg, operator.neg, lambda r, a: (-1.0,), rules.create_decreasing_rule(operator.neg),
            lambda s, a: -a, (np.negative,)),
    BuiltIn("inv", 1, fn.inv, lambda a: 1.0 / a, lambda r, a: (-r * r,), rules.bound_reciprocal, lambda s, a: 1 / a,
            (np.reciprocal,), total=False),
    BuiltIn("abs", 1, abs, abs, lambda r, a: (_sign(a),), rules.bound_magnitude, lambda s, a: s.Abs(a),
            (operator.abs, math.fabs, np.abs, np.fabs)),
    BuiltIn("square", 1, np.square, lambda a: a * a, lambda r, a: (2.0 * a,), rules.create_even_rule(lambda a: a * a),
            lambda s, a: a**2),
    _monotone("cube", fn.cube, fn.cube, lambda r, a: 3.0 * a * a, lambda s, a: a**3),
    BuiltIn("add3", 3, fn.add3, fn.add3, lambda r, a, b, c: (1.0, 1.0, 1.0), rules.create_increasing_rule(fn.add3),
            lambda s, a, b, c: a + b + c),
    BuiltIn("mul3", 3, fn.mul3, fn.mul3, lambda r, a, b, c: (b * c, a * c, a * b), rules.bound_product,
            lambda s, a, b, c: a * b * c),
    BuiltIn("aq", 2, fn.aq, lambda a, b: a / sqrt(1.0 + b * b),
            lambda r, a, b: (1.0 / sqrt(1.0 + b * b), -r * b / (1.0 + b * b)),
            lambda a, b: rules.bound_quotient(a, rules.create_even_rule(lambda b: sqrt(1.0 + b * b))(b)),
            lambda s, a, b: a / s.sqrt(1 + b**2)),
]

_ELEMENTARY = [
    BuiltIn("sin", 1, np.sin, sin, lambda r, a: (cos(a),), rules.create_sinusoid_rule(sin, math.pi / 2),
            lambda s, a: s.sin(a)),
    BuiltIn("cos", 1, np.cos, cos, lambda r, a: (-sin(a),), rules.create_sinusoid_rule(cos, 0.0),
            lambda s, a: s.cos(a)),
    BuiltIn("tan", 1, np.tan, _tan, lambda r, a: (1.0 + r * r,), rules.create_tangent_rule(_tan),
            lambda s, a: s.tan(a)),
    _monotone("exp", np.exp, exp, lambda r, a: r, lambda s, a: s.exp(a), total=False),
    _monotone("log", np.log, log, lambda r, a: 1.0 / a, lambda s, a: s.log(a), total=False),
    _monotone("sqrt", np.sqrt, sqrt, lambda r, a: 0.5 / r, lambda s, a: s.sqrt(a), total=False),
    _monotone("tanh", np.tanh, tanh, lambda r, a: 1.0 - r * r, lambda s, a: s.tanh(a), aliases=(math.tanh,)),
    _monotone("log10", np.log10, partial(libm, "log10"), lambda r, a: math.log10(math.e) / a,
              lambda s, a: s.log(a) / s.log(10), total=False),
    _monotone("log2", np.log2, partial(libm, "log2"), lambda r, a: math.log2(math.e) / a,
              lambda s, a: s.log(a) / s.log(2), total=False),
    _monotone("log1p", np.log1p, partial(libm, "log1p"), lambda r, a: 1.0 / (1.0 + a), lambda s, a: s.log(1 + a),
              total=False),
    _monotone("expm1", np.expm1, partial(libm, "expm1"), lambda r, a: r + 1.0, lambda s, a: s.exp(a) - 1, total=False),
    _monotone("sinh", np.sinh, _sinh, lambda r, a: _cosh(a), lambda s, a: s.sinh(a), total=False),
    BuiltIn("cosh", 1, np.cosh, _cosh, lambda r, a: (_sinh(a),), rules.create_even_rule(_cosh), lambda s, a: s.cosh(a),
            total=False),
    _monotone("asin", np.arcsin, partial(libm, "asin"), lambda r, a: 1.0 / sqrt(1.0 - a * a), lambda s, a: s.asin(a),
              total=False),
    BuiltIn("acos", 1, np.arccos, _acos, lambda r, a: (-1.0 / sqrt(1.0 - a * a),), rules.create_decreasing_rule(_acos),
            lambda s, a: s.acos(a), total=False),
    _monotone("atan", np.arctan, partial(libm, "atan"), lambda r, a: 1.0 / (1.0 + a * a), lambda s, a: s.atan(a),
              aliases=(math.atan,)),
    BuiltIn("pow", 2, np.float_power, _pow, lambda r, a, b: (b * _pow(a, b - 1.0), where(a > 0.0, r * log(a), 0.0)),
            rules.create_power_rule(_pow), lambda s, a, b: a**b, (np.power,), total=False),
    BuiltIn("hypot", 2, np.hypot, _hypot, lambda r, a, b: (a / r, b / r), rules.create_even_rule(_hypot),
            lambda s, a, b: s.sqrt(a**2 + b**2), (math.hypot,)),
]

_PROTECTED = [
    BuiltIn("pdiv", 2, fn.pdiv, lambda a, b: where(b == 0.0, 1.0, a / b),
            lambda r, a, b: _mask_partials(b == 0.0, 1.0 / b, -r / b), rules.bound_quotient,
            lambda s, a, b: s.choose(s.Eq(b, 0), 1, a / b), unprotected=("div", _create_margin_test(0.0))),
    BuiltIn("gptips_div", 2, fn.gptips_div, lambda a, b: _replace_inf_by_zero(a / b),
            lambda r, a, b: _mask_partials(b == 0.0, 1.0 / b, -r / b), rules.bound_quotient,
            lambda s, a, b: s.choose(s.Eq(b, 0), s.choose(s.Gt(s.Abs(a), 0), 0, s.nan), s.zero_if_infinite(a / b)),
            total=False, unprotected=("div", _create_margin_test(0.0))),
    BuiltIn("efs_div", 2, fn.efs_div, lambda a, b: where(abs(b) < EFS_THRESHOLD, 1.0, a / b),
            lambda r, a, b: _mask_partials(abs(b) < EFS_THRESHOLD, 1.0 / b, -r / b),
            rules.create_protected_quotient_rule(EFS_THRESHOLD),
            lambda s, a, b: s.choose(s.Lt(s.Abs(b), s.number(EFS_THRESHOLD)), 1, a / b),
            unprotected=("div", _create_margin_test(EFS_THRESHOLD))),
    BuiltIn("psqrt", 1, fn.psqrt, lambda a: sqrt(abs(a)), lambda r, a: _mask_partials(a == 0.0, 0.5 * r / a),
            rules.create_even_rule(sqrt), lambda s, a: s.sqrt(s.Abs(a)),
            unprotected=("sqrt", lambda low, high: low >= 0)),
    BuiltIn("ppow", 2, fn.ppow, _ppow, lambda r, a, b: _mask_partials(a == 0.0, r * b / a, r * log(abs(a))),
            rules.create_magnitude_power_rule(_ppow), lambda s, a, b: s.Abs(a)**b, total=False,
            unprotected=("pow", lambda low, high: low >= 0), guarded_index=0),
    BuiltIn("log_abs", 1, fn.log_abs, lambda a: log(abs(a)), lambda r, a: (1.0 / a,), rules.create_even_rule(log),
            lambda s, a: s.log(s.Abs(a)), total=False, unprotected=("log", lambda low, high: low > 0)),
    BuiltIn("plog", 1, fn.plog, lambda a: _replace_inf_by_zero(log(abs(a))),
            lambda r, a: _mask_partials(a == 0.0, 1.0 / a), rules.create_even_rule(log),
            lambda s, a: s.choose(s.Eq(a, 0), 0, s.zero_if_infinite(s.log(s.Abs(a)))),
            unprotected=("log", lambda low, high: low > 0)),
    BuiltIn("efs_log", 1, fn.efs_log, lambda a: where(abs(a) < EFS_THRESHOLD, 0.0, log(abs(a))),
            lambda r, a: _mask_partials(abs(a) < EFS_THRESHOLD, 1.0 / a),
            rules.create_protected_log_rule(log, EFS_THRESHOLD),
            lambda s, a: s.choose(s.Lt(s.Abs(a), s.number(EFS_THRESHOLD)), 0, s.log(s.Abs(a))),
            unprotected=("log", lambda low, high: low > EFS_THRESHOLD)),
]

_PIECEWISE = [
    BuiltIn("max", 2, np.maximum, lambda a, b: where(b != b, b, clamp_min(a, b)), _compute_extremum_partials,
            rules.create_increasing_rule(clamp_min), lambda s, a, b: s.Max(a, b)),
    BuiltIn("min", 2, np.minimum, lambda a, b: where(b != b, b, clamp_max(a, b)), _compute_extremum_partials,
            rules.create_increasing_rule(clamp_max), lambda s, a, b: s.Min(a, b)),
    BuiltIn("sign", 1, np.sign, _sign, _get_zero_partials, rules.create_increasing_rule(_sign), lambda s, a: s.sign(a)),
    BuiltIn("floor", 1, np.floor, floor, _get_zero_partials, rules.create_increasing_rule(floor),
            lambda s, a: s.floor(a)),
    BuiltIn("if_then_else", 3, fn.if_then_else, lambda c, a, b: where(c != 0.0, a, b),
            lambda r, c, a, b: (0.0, where(c != 0.0, 1.0, 0.0), where(c != 0.0, 0.0, 1.0)), rules.bound_both_branches,
            lambda s, c, a, b: s.choose(s.Ne(c, 0), a, b), (np.where,)),
    _create_comparison("lt", rules.create_less_rule(operator.lt), np.less),
    _create_comparison("le", rules.create_less_rule(operator.le), np.less_equal),
    _create_comparison("gt", rules.create_greater_rule(operator.gt), np.greater),
    _create_comparison("ge", rules.create_greater_rule(operator.ge), np.greater_equal),
    _create_comparison("eq", rules.bound_equal, np.equal),
    _create_comparison("ne", rules.bound_not_equal, np.not_equal),
    _create_predicate("not_", 1, fn.not_, lambda a: a == 0.0, lambda s, a: _to_indicator(s, s.Eq(a, 0)), operator.not_,
                      np.logical_not),
    _create_predicate("and_", 2, fn.and_, lambda a, b: (a != 0.0) & (b != 0.0),
                      lambda s, a, b: s.choose(s.Ne(a, 0), _to_indicator(s, s.Ne(b, 0)), 0), operator.and_,
                      np.logical_and),
    _create_predicate("or_", 2, fn.or_, lambda a, b: (a != 0.0) | (b != 0.0),
                      lambda s, a, b: s.choose(s.Ne(a, 0), 1, _to_indicator(s, s.Ne(b, 0))), operator.or_,
                      np.logical_or),
    _create_predicate("xor", 2, fn.xor, lambda a, b: (a != 0.0) ^ (b != 0.0),
                      lambda s, a, b: s.choose(s.Ne(a, 0), _to_indicator(s, s.Eq(b, 0)), _to_indicator(s, s.Ne(b, 0))),
                      operator.xor, np.logical_xor),
]
# fmt: on

BUILT_INS = {built_in.name: built_in for built_in in _ARITHMETIC + _ELEMENTARY + _PROTECTED + _PIECEWISE}
PUBLIC_BUILT_INS: dict[str, Operation] = dict(BUILT_INS)
"""The built-ins that users can request by name. The variants below are found only by their function's identity."""


def _add_variant(module: str, name: str, function: Rule, aliases: tuple[Rule, ...] = (), **changes: Any) -> None:
    variant = replace(BUILT_INS[name], name=f"{module}.{name}", function=function, aliases=aliases, **changes)
    BUILT_INS[variant.name] = variant


# Python's functions raise where NumPy's return inf or NaN, and its max and min ignore NaN as the second argument.
for _name in "sin cos tan exp log sqrt log10 log2 log1p expm1 sinh cosh asin acos".split():
    _add_variant("math", _name, getattr(math, _name), raises=_is_math_error)
_add_variant("math", "pow", math.pow, raises=_is_math_error, aliases=(operator.pow, pow))
_add_variant("operator", "div", operator.truediv, raises=lambda r, a, b: b == 0.0)
_add_variant("builtins", "max", max, kernel=clamp_min,
             symbolic=lambda s, a, b: s.choose(s.Lt(a, b), b, a) if s.may_be_nan(b) else s.Max(a, b))  # fmt: skip
_add_variant("builtins", "min", min, kernel=clamp_max,
             symbolic=lambda s, a, b: s.choose(s.Gt(a, b), b, a) if s.may_be_nan(b) else s.Min(a, b))  # fmt: skip

MAGNITUDE_VARIANTS = {"psqrt": "sqrt", "ppow": "pow", "log_abs": "log"}
"""Maps each primitive f(|a|, ...) to the name of f."""
EXPONENTS = {"square": 2.0, "cube": 3.0, "sqrt": 0.5, "inv": -1.0}
"""The exponent of each primitive that is a fixed power."""

# Only traced primitives use these built-ins.
SELECT = replace(BUILT_INS["if_then_else"], name="select", interval=rules.bound_reachable_branches, strict=False)
"""A conditional expression. Python does not evaluate the branch that is not taken, so that branch causes no pole."""
FAN_OUT = replace(BUILT_INS["pos"], name="fan_out", partials=lambda r, a: (1.0,))
"""A copy, whose adjoint is added to the original's."""
DEPEND = replace(BUILT_INS["add"], name="depend", kernel=lambda a, b: a, partials=lambda r, a, b: (1.0, 0.0),
                 interval=lambda a, b: a)  # fmt: skip
"""The first argument, but unbounded if the second is unbounded."""
FAIL = replace(DEPEND, name="fail", interval=rules.bound_unless_failed, raises=lambda r, a, b: b != 0.0)
"""The first argument. The data row fails if the second is true."""

OPCODES = {built_in: opcode for opcode, built_in in enumerate([*BUILT_INS.values(), SELECT, FAN_OUT, DEPEND, FAIL])}

_BY_IDENTITY = {
    (id(function), built_in.arity): built_in
    for built_in in BUILT_INS.values()
    for function in (built_in.function, *built_in.aliases)
}


def _by_name(name: str) -> BuiltIn:
    return BUILT_INS[name]


# Built-ins are compared by identity, so copying or unpickling one must return the same object.
copyreg.pickle(BuiltIn, lambda built_in: (_by_name, (built_in.name,)))


def find_built_in(function: Rule, argument_types: tuple[type, ...]) -> BuiltIn | None:
    """Look up ``function`` by identity, since scripts use the same name for different functions."""
    is_bitwise = function in (operator.and_, operator.or_, operator.xor)
    if is_bitwise and {int, object} & set(argument_types):
        return None
    return _BY_IDENTITY.get((id(function), len(argument_types)))
